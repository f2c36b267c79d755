"""Name the encoding of a text file."""

from __future__ import annotations

_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]


def find_encoding(content: bytes) -> str | None:
    """Give the first of the encodings above that the bytes are valid in, or None.

    The library's own ranking, by how much a text looks like prose, takes some valid UTF-8 for cp1252. Nearly
    any bytes are valid cp1252, so that one must also pass the library's usual test of looking like text.
    """
    from charset_normalizer import from_bytes

    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1e9, preemptive_behaviour=False)
    valid = [
        name
        for match in matches
        for name in match.could_be_from_charset
        if name != "cp1252" or match.chaos < 0.2
    ]
    return min(valid, key=_ENCODINGS.index, default=None)
