"""Find the files that another program listed, perhaps on another machine or before their folder was moved."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from itertools import islice, takewhile
from urllib.parse import unquote

from foresift.sources.folders import walk_with_folders
from foresift.sources.media.formats import printable
from foresift.sources.tables.finding import Finder
from foresift.tree.taxonomy import fold

MOST_SEARCHED = 2_000_000
_BESIDE_THE_MEDIA = re.compile(
    r"annotations?|labels?|results?|outputs?|selections?|tables|tracks", re.IGNORECASE
)
"""A folder of such a name holds tables, and the media are beside it."""

Spellings = tuple[str, ...]
_Folders = tuple[str, ...]
_Index = dict[str, dict[_Folders, str]]
"""For each file name, and each without its ending, the folders that hold it and its path there."""


def locate(
    listed: Collection[Spellings], folder: str, pattern: re.Pattern[str]
) -> dict[Spellings, list[str]]:
    """Give for each file the paths that it may have: one if it is found, and several if it is not plain which.

    A path is tried as it is written, from `folder`, from the folder above and from here. Failing that, the file is
    sought by name among those below `folder` that match `pattern`.
    """
    above = os.path.normpath(os.path.join(folder, os.pardir))
    finders = [Finder(each, pattern) for each in (folder, "" if above == os.curdir else above, "")]

    @cache
    def finders_of(parent: str) -> list[Finder]:
        parent = os.fsdecode(parent.encode())
        return (
            [each for each in finders if os.path.isdir(os.path.join(each.folder, parent))]
            if parent
            else finders[:1]
        )

    found: dict[Spellings, list[str]] = {}
    for spellings in listed:
        paths = (
            each.find(path) for path in map(_plain, spellings) for each in finders_of(os.path.dirname(path))
        )
        found[spellings] = [path] if (path := next(filter(None, paths), None)) else []
    if all(found.values()):
        return found
    index = _index(
        above if _BESIDE_THE_MEDIA.fullmatch(os.path.basename(os.path.abspath(folder))) else folder, pattern
    )
    for turn in range(max(map(len, listed))):
        written = {spellings: _split(spellings[turn]) for spellings in listed if turn < len(spellings)}
        matches = _match(written.values(), index)
        for spellings, key in written.items():
            if len(found[spellings]) != 1:
                found[spellings] = matches.get(key) or found[spellings]
    return found


def _plain(written: str) -> str:
    if written.startswith("file://"):
        written = re.sub(r"^/(?=[A-Za-z]:)", "", unquote(written.removeprefix("file://")))
    return written.replace("\\", "/")


def _key(name: str) -> str:
    """Services store a name with underscores for its spaces."""
    return fold(name).replace(" ", "_")


def _split(written: str) -> tuple[_Folders, str]:
    *folders, name = map(_key, _plain(written).split("/"))
    return tuple(filter(None, folders)), name


def _index(top: str, pattern: re.Pattern[str]) -> _Index:
    index: _Index = defaultdict(dict)
    own = printable(os.path.basename(os.path.abspath(top)))
    keys = cache(lambda names: tuple(map(_key, (own, *names))))
    for item, names in islice(walk_with_folders(top or os.curdir), MOST_SEARCHED):
        if item.path and pattern.fullmatch(name := _key(os.path.basename(item.id))):
            for key in (name, name.rpartition(".")[0]):
                index[key].setdefault(keys(names), item.path.removeprefix(os.curdir + os.sep))
    return index


def _match(written: Iterable[tuple[_Folders, str]], index: _Index) -> dict[tuple[_Folders, str], list[str]]:
    """Match files by name, and among those of one name by the folders that the two paths share.

    Every camera has an IMG_0001.JPG. So a folder on disk answers only to the written folders that are most like it,
    and a file that two of them could mean is given to neither.
    """
    writers = defaultdict(set)
    for folders, name in written:
        if name in index:
            writers[name].add(folders)
    theirs = set().union(*writers.values())
    likest, likeness, homes = {}, {}, defaultdict(set)
    for home in {home for name in writers for home in index[name]}:
        scores = {folders: _likeness(folders, home) for folders in theirs}
        likeness[home] = max(scores.values())
        likest[home] = {folders for folders, score in scores.items() if score == likeness[home]}
        for folders in likest[home]:
            homes[folders].add(home)
    matches = {}
    for name, all_folders in writers.items():
        holders = set(index[name])
        for folders in all_folders:
            own = [home for home in homes[folders] & holders if len(likest[home] & all_folders) == 1]
            best = max(map(likeness.__getitem__, own), default=None)
            matches[folders, name] = sorted(index[name][home] for home in own if likeness[home] == best)
    return matches


def _likeness(written: _Folders, home: _Folders) -> tuple[int, int]:
    """How many folder names two paths share, and how many of them at their ends."""
    return len(set(written) & set(home)), shared_start([written[::-1], home[::-1]])


def shared_start(paths: Iterable[_Folders]) -> int:
    """How many names at their start all these paths share."""
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False)))
