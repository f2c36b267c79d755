"""Name the encoding of a text file."""

from __future__ import annotations

_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]


def find_encoding(content: bytes) -> str | None:
    """Give the first of the encodings above that the bytes are valid in, or None.

    The library's own ranking, by how much a text looks like prose, takes some valid UTF-8 for cp1252.
    """
    from charset_normalizer import from_bytes

    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1e9, preemptive_behaviour=False)
    valid = [name for match in matches for name in match.could_be_from_charset]
    return min(valid, key=_ENCODINGS.index, default=None)
