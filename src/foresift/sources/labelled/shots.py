"""Tell which files are one shot: a Live Photo's still and clip, or a raw file and its JPEG."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import replace

from foresift.sources.item import WHOLE, Example
from foresift.sources.media.formats import RAW_ENDINGS

_STILLS = (".jpg", ".jpeg", ".heic", ".heif", ".hif")
_CLIPS = (".mov", ".mp4")
_ENDINGS = _STILLS + _CLIPS + RAW_ENDINGS


def shot_of(path: str) -> str:
    """Give a name that the files of one shot share: their path without its ending. Other files keep their path."""
    stem, ending = os.path.splitext(path)
    return stem if ending.lower() in _ENDINGS else path


def shot_mates(path: str) -> list[str]:
    """Give the other files of this file's shot, stills first."""
    stem, own = os.path.splitext(path)
    mates = []
    for ending in _ENDINGS if own.lower() in _ENDINGS else ():
        spellings = (stem + ending.upper(), stem + ending) if ending != own.lower() else ()
        mates += [mate for mate in spellings if os.path.isfile(mate)][:1]
    return mates


def with_shots(examples: list[Example]) -> list[Example]:
    """Mark the files that share a shot. A raw file beside its still is dropped, as it shows nothing more."""
    files: dict[str, set[str]] = defaultdict(set)
    for example in examples:
        if (path := example.item.path) and example.item.part == WHOLE:
            files[shot_of(path)].add(path)
    marked = []
    for example in examples:
        path = example.item.path
        if path is None or len(shot := files.get(shot_of(path), ())) < 2:
            marked.append(example)
        elif not (
            path.lower().endswith(RAW_ENDINGS) and any(mate.lower().endswith(_STILLS) for mate in shot)
        ):
            marked.append(replace(example, shot=shot_of(path)))
    return marked
