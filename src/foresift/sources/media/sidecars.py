"""Find the notes that programs keep beside a photo or a clip, such as IMG_1.xmp or Google Takeout's JSON."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

_ENDINGS = (".xmp", ".XMP", ".aae", ".AAE", ".json", ".pp3", ".dop", ".srt", ".SRT")
_TAKEOUT_ENDING = ".supplemental-metadata"
_TAKEOUT_LENGTH = 46
"""Takeout cuts a sidecar's name to this many characters, and then adds any `(1)` and `.json`."""
_NUMBER = re.compile(r"\(\d+\)$")


def sidecars_of(shot: Sequence[str]) -> dict[str, str]:
    """Give the sidecars of files that share a stem, each with what follows the stem if the files are renamed."""
    stem = os.path.splitext(shot[0])[0]
    found: dict[str, str] = {}
    for base in (stem, *shot):
        # A file system that ignores letter case finds each sidecar twice.
        found |= {name.lower(): name for ending in _ENDINGS[::-1] if os.path.isfile(name := base + ending)}
    endings = {name: name[len(stem) :] for name in found.values() if name not in shot}
    for file in shot:
        if sidecar := takeout_sidecar(file):
            endings.setdefault(sidecar, f"{file[len(stem) :]}{_TAKEOUT_ENDING}.json")
    return dict(sorted(endings.items()))


def takeout_sidecar(path: str) -> str | None:
    """Give a file's sidecar in a Google Takeout. That of `a(1).jpg` is `a.jpg.supplemental-metadata(1).json`."""
    folder, name = os.path.split(path)
    stem, ending = os.path.splitext(name)
    plain = _NUMBER.sub("", stem)
    names = dict.fromkeys(
        f"{(start + middle)[:length]}{last}.json"
        for start, last in ((name, ""), (plain + ending, stem[len(plain) :]))
        for middle in (_TAKEOUT_ENDING, "")
        for length in (None, _TAKEOUT_LENGTH)
    )
    return next(filter(os.path.isfile, (os.path.join(folder, name) for name in names)), None)
