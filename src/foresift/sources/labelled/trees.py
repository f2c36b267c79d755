"""Read the labels of a folder tree: from its folders, its photos' keywords, or the tracks beside its recordings."""

from __future__ import annotations

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from foresift.errors import ForesiftError, name_some
from foresift.sources.annotations.tracks import read_tracks
from foresift.sources.folders import CARD_FOLDER, walk_with_folders
from foresift.sources.item import Example, Item
from foresift.sources.labelled.keywords import keyword_labels, read_keywords
from foresift.sources.labelled.listed import read_rows
from foresift.sources.labelled.names import Labels, is_declared, split_labels
from foresift.sources.layout import Layout
from foresift.sources.media.formats import printable
from foresift.sources.splits import Use, choose_splits, split_named
from foresift.sources.tables.finding import TIMED_NAME
from foresift.tree.taxonomy import fold

log = logging.getLogger(__name__)

Folders = tuple[str, ...]

_STATION = re.compile(
    r"(?i:station|stn|site|camera|cam|ct|location|loc|plot|transect|trap|deployment)(?:[\W_].+|[A-Z\d].*)"
    f"|{CARD_FOLDER}"
)
_CATCH_ALLS = frozenset(
    {"other", "others", "misc", "miscellaneous", "unknown", "unidentified", "general", "rest"}
)
_KEYWORD_SAMPLE = 40


@dataclass(frozen=True)
class _File:
    """A file with the folders above it, and those of them that are its label, its group and its split."""

    item: Item
    folders: Folders
    label: Folders = ()
    group: str | None = None
    split: str | None = None

    @property
    def path(self) -> str | None:
        return self.item.path


def read_tree(folder: str, layout: Layout, use: Use) -> list[Example]:
    """Give an example for each labelled file below `folder`, or for each file if no labels are wanted."""
    data = printable(folder)
    files = [_File(item, names) for item, names in walk_with_folders(folder)]
    if not files:
        raise ForesiftError(f"{data} holds no files to read.")
    if use == "unlabelled":
        return [_example(data, _placed(file, layout.levels), ()) for file in files]
    if tracked := _from_tracks(folder, files, layout, use):
        return tracked
    if layout.keywords:
        if tagged := _from_keywords(data, files, layout, use):
            return tagged
        if use == "train":
            raise ForesiftError(
                f"{data}: no photo has an XMP or IPTC keyword that is a label. Drop --keywords."
            )
    return _from_folders(data, files, layout, use)


def _from_folders(data: str, files: list[_File], layout: Layout, use: Use) -> list[Example]:
    levels, paths = layout.levels, {file.folders for file in files} - {()}
    if levels and "label" not in levels and use == "train":
        raise ForesiftError(f"folders is {layout.folders!r}. End it with 'label', or give --keywords.")
    fits = "label" in levels and (use == "train" or max(map(len, paths), default=0) > levels.index("label"))
    levels = levels if fits else _guess_levels(data, paths, layout)
    placed = _in_split(data, [_placed(file, levels) for file in files], use)
    labelled = [file for file in placed if file.label]
    if not fits:
        _check_labels(data, labelled, files, layout)
    if not labelled:
        advice = (
            f"No file lies as deep as {layout.folders!r} says"
            if fits
            else "Put each concept's files in a folder of its name"
        )
        raise ForesiftError(f"{data} holds no labelled files. {advice}.")
    if loose := [file.item.id for file in placed if not file.label]:
        log.warning("Left out, because no folder gives them a label: %s.", name_some(loose))
    if not fits and (groups := sorted({file.group for file in labelled if file.group})):
        log.info(
            "%s: read as --folders %s, with the groups %s. If they are concepts, give --folders label.",
            *(data, "/".join(levels), name_some(groups, 5)),
        )
    return [
        _example(data, file, tuple((*file.label[:-1], *last) for last in _last_names(file.label[-1], layout)))
        for file in labelled
    ]


def _last_names(name: str, layout: Layout) -> Labels:
    return split_labels(name, layout) or ((name,),)


def _example(data: str, file: _File, labels: Labels) -> Example:
    return Example(file.item, labels, os.path.join(data, *file.folders), file.group)


def _placed(file: _File, levels: Sequence[str]) -> _File:
    """A level that means nothing else is a split if it is named like one."""
    named = list(zip(levels, file.folders, strict=False))
    start = levels.index("label") if "label" in levels else len(file.folders)
    return replace(
        file,
        label=file.folders[start : None if start == len(levels) - 1 else start + 1],
        group="/".join(name for level, name in named if level == "group") or None,
        split=next((name for level, name in named if level == "-" and split_named(name)), None),
    )


def _in_split(data: str, files: list[_File], use: Use) -> list[_File]:
    names = {file.split for file in files if file.split}
    if not names:
        return files
    chosen = choose_splits(data, names, use)
    return [file for file in files if file.split in chosen or (file.split is None and use != "test")]


def _guess_levels(data: str, paths: set[Folders], layout: Layout) -> tuple[str, ...]:
    """Peel off the levels above the labels, from the top. Only one of them becomes the group."""
    levels: list[str] = []
    peeled = 0  # A folder that only wraps the others goes if a level below it does.
    while below := _subfolders(paths):
        tops, inner = {path[0] for path in paths}, set().union(*below.values())
        declared = _most([is_declared((name,), layout) for name in tops])
        is_declared_inside = any(is_declared((name,), layout) for name in inner)
        if not declared and _are_splits(tops):
            level = "-"
        elif not declared and len(tops) == 1:
            levels.append("-")
            paths = {path[1:] for path in paths if path[1:]}
            continue
        elif (
            not is_declared_inside
            and not _are_stations(tops)
            and (_are_stations(inner) or _are_splits(inner))
        ):
            return (*levels, "label", "group" if _are_stations(inner) else "-")
        elif not declared and (_are_stations(tops) or _recurs(data, below, is_declared_inside)):
            level = "-" if "group" in levels else "group"
        else:
            break
        levels.append(level)
        peeled, paths = len(levels), {path[1:] for path in paths if path[1:]}
    return (*levels[:peeled], "label")


def _subfolders(paths: Collection[Folders]) -> dict[str, set[str]]:
    below = defaultdict(set)
    for path in paths:
        if len(path) > 1:
            below[path[0]].add(path[1])
    return below


def _most(tests: Sequence[bool]) -> bool:
    return sum(tests) > len(tests) / 2


def _are_splits(names: Collection[str]) -> bool:
    """`train` among `bus` and `car` is a concept."""
    splits = [split for name in names if (split := split_named(name))]
    return len(splits) == len(names) or (
        len(set(splits)) > 1 and "train" in splits and len(names) <= len(splits) + 2
    )


def _are_stations(names: Collection[str]) -> bool:
    return len(names) > 1 and _most([bool(_STATION.fullmatch(name)) for name in names])


def _are_numbered(names: Collection[str]) -> bool:
    return _most([any(map(str.isdigit, name)) for name in names])


def _recurs(data: str, below: dict[str, set[str]], are_labels: bool) -> bool:
    """Whether so many names recur under the top folders that those cannot be concepts.

    In a real taxonomy only a catch-all such as `other`, or one name with two meanings such as `crane`, does.
    """
    counts = Counter(name for names in below.values() for name in set(map(fold, names)) - _CATCH_ALLS)
    again = sorted(name for name, count in counts.items() if count > 1)
    if not again:
        return False
    mostly = sum(counts[name] for name in again) >= counts.total() / 2
    if mostly and _are_numbered(counts) and not _are_numbered(below) and not are_labels:
        raise ForesiftError(
            f"{data}: {name_some(again, 3)} recur under {name_some(sorted(below), 3)}. Say which are the labels: "
            "--folders label/group for the upper ones, --folders group/label for the lower, --folders label for both."
        )
    if are_labels or _are_numbered(below) or (mostly and (len(again) > 1 or max(counts.values()) > 2)):
        return True
    log.warning(
        "%s: under each top folder, %s is a concept of its own. If the top folders are sites, give "
        "--folders group/label.",
        *(data, name_some(again, 5)),
    )
    return False


def _check_labels(data: str, labelled: list[_File], files: list[_File], layout: Layout) -> None:
    """Stop where the folders that would be the labels plainly are none."""
    names = {file.label[0] for file in labelled}
    if any(is_declared((name,), layout) for name in names):
        return
    if len(names) > 1 and _are_splits(names):
        raise ForesiftError(
            f"{data}: {name_some(sorted(names))} look like splits, but hold no folders to name the concepts. Give "
            "the sheet of labels instead, or --folders label if they are the concepts."
        )
    if names and not (_are_stations(names) or _are_numbered(names)):
        return
    sample = [file for file in files[:: len(files) // _KEYWORD_SAMPLE + 1] if file.path]
    words = {word[-1] for file in sample for word in read_keywords(str(file.path))}
    if len(words) > 1 and not layout.keywords and (not names or _are_stations(names)):
        seen = (
            f"the folders {name_some(sorted(names), 3)} look like stations"
            if names
            else "there are no folders"
        )
        raise ForesiftError(
            f"{data}: {seen}, and the photos have keywords such as {name_some(sorted(words), 3)}. To learn those, "
            f"give --keywords{'; to learn the folders, --folders label' if names else ''}."
        )
    if len(words) > 1 and not layout.keywords:
        log.info(
            "%s: the labels are the folders. To learn the photos' keywords instead, give --keywords.", data
        )
    elif _are_stations(names):
        log.warning("%s: the labels are %s, which look like stations.", data, name_some(sorted(names), 3))


def _from_keywords(data: str, files: list[_File], layout: Layout, use: Use) -> list[Example]:
    """Unless `folders` says otherwise, the top folders are the groups, if some label is in more than one."""
    tops = {file.folders[0] for file in files if file.folders}
    levels = layout.levels or (("-", "group") if tops and _are_splits(tops) else ("group",))
    files = _in_split(data, [_placed(file, levels) for file in files], use)
    found = list(zip(files, keyword_labels(data, [file.path for file in files], layout), strict=True))
    examples = [_example(data, file, labels) for file, labels in found if labels]
    if examples and (bare := [file.item.id for file, labels in found if not labels]):
        log.warning("Left out, because no keyword gives them a label: %s.", name_some(bare))
    pairs = {(label, example.group) for example in examples for label in example.labels}
    if not layout.levels and len(pairs) == len({label for label, _ in pairs}):
        return [replace(example, group=None) for example in examples]
    if groups := sorted({example.group for example in examples if example.group}):
        log.info("%s: the groups are the folders %s.", data, name_some(groups, 5))
    return examples


def _from_tracks(folder: str, files: list[_File], layout: Layout, use: Use) -> list[Example]:
    """Read the tables of spans in a folder, unless most recordings have none and folders can label them."""
    recordings = [file for file in files if file.path and TIMED_NAME.fullmatch(file.path)]
    if not recordings or "label" in layout.levels:
        return []
    tracks = read_tracks(folder, [str(file.path) for file in recordings], layout)
    if all(row.item.time is None for rows in tracks.values() for row in rows) or (
        len(tracks) < len(recordings) / 2 and all(file.folders for file in recordings)
    ):
        return []
    data, tops = printable(folder), {file.folders[0] for file in recordings if file.folders}
    levels = layout.levels or (("-",) if tops and _are_splits(tops) else ())
    chosen = _in_split(data, [_placed(file, levels) for file in recordings], use)
    groups = {file.path: file.group or file.path for file in chosen}
    rows = [row for file in chosen for row in tracks.get(str(file.path), ())]
    log.info("%s: the labels are the spans in the tracks of %s recordings.", data, f"{len(tracks):,}")
    if bare := [file.item.id for file in chosen if file.path not in tracks]:
        log.warning("Left out, because they have no track of labels: %s.", name_some(bare))
    return [replace(each, group=groups.get(each.item.path)) for each in read_rows(data, rows, layout, "add")]
