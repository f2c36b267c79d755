"""A YOLO data set: a text file of boxes for each picture, and the classes' names in data.yaml or classes.txt."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

from ruamel.yaml import YAML, YAMLError

from foresift.errors import ForesiftError
from foresift.sources.annotations.annotation import EMPTY, FRACTIONS, Annotation, enclosing
from foresift.sources.folders import walk_with_folders
from foresift.sources.layout import Layout
from foresift.sources.media.formats import printable
from foresift.sources.splits import split_named
from foresift.sources.tables.finding import STILL_NAME
from foresift.sources.tables.grids import read_text

NAME = "a YOLO data set"
_NAME_LISTS = ("classes.txt", "*.names", "labels/classes.txt", "*/classes.txt", "*/_darknet.labels")
_LINE = re.compile(r"\s*\d+(?:\.0*)?(?:\s+-?[\d.]+(?:[eE][+-]?\d+)?){4,}\s*")
_MOST_SETTINGS_BYTES = 1_000_000


def read_folder(folder: str, settings_file: str | None, layout: Layout) -> list[Annotation]:
    """Give the annotations of the data set in `folder`, or none if it is not one."""

    def found(*patterns: str) -> list[str]:
        names = (name for pattern in patterns for name in sorted(glob.glob(pattern, root_dir=folder or None)))
        return [os.path.join(folder, name) for name in names]

    settings = next(
        filter(None, map(_settings, [settings_file] if settings_file else found("*.yaml", "*.yml"))), {}
    )
    lists = found(*_NAME_LISTS)
    if not (settings or lists or (found("labels", "*/labels") and found("images", "*/images"))):
        return []
    names = settings.get("names") or (read_text(lists[0]).splitlines() if lists else [])
    names = dict(names.items() if isinstance(names, dict) else enumerate(names))
    names = {str(number): str(name).strip() for number, name in names.items()}
    if os.path.isdir(root := os.path.join(folder, str(settings.get("path") or ""))):
        folder = os.path.normpath(root)
    splits = _listed_splits(folder, settings)
    outside = [
        each
        for each in splits
        if os.path.isdir(each) and not Path(each).is_relative_to(os.path.abspath(folder))
    ]
    pictures = {
        item.path.removeprefix(os.curdir + os.sep): folders
        for top in (folder or os.curdir, *outside)
        for item, folders in walk_with_folders(top)
        if item.path and STILL_NAME.fullmatch(item.path)
    }
    texts = {path: text for path in pictures if (text := _label_file(path))}
    if not any(_LINE.match(read_text(text)) for text in texts.values()):
        return []
    labelled = {os.path.dirname(path) for path in texts}
    annotations: list[Annotation] = []
    for path, folders in pictures.items():
        above = (os.path.abspath(path), *map(str, Path(path).absolute().parents))
        split = next(filter(None, (*map(splits.get, above), *map(split_named, folders))), "")
        whole = Annotation((path,), printable(path), split=split)
        if path in texts:
            boxes = _boxes(whole, texts[path], names, "kpt_shape" in settings, layout.min_confidence)
            annotations += list(boxes) or [whole._replace(label=EMPTY)]
        elif os.path.dirname(path) in labelled:
            # Ultralytics lets a picture with no object go without a file.
            annotations.append(whole._replace(label=EMPTY if settings else ""))
        elif split and "images" in PurePath(path).parts:
            annotations.append(whole)
    return annotations


def _settings(path: str) -> dict[str, Any]:
    """The base loader keeps the class `no` a name. Other YAML, such as a project file, gives nothing."""
    if os.path.getsize(path) > _MOST_SETTINGS_BYTES or not re.search(
        r"(?:^|[\r\n])\W?names\W?\s*:", text := read_text(path)
    ):
        return {}
    try:
        settings = YAML(typ="base", pure=True).load(text)
    except (YAMLError, RecursionError) as error:
        raise ForesiftError(f"{printable(path)} is not valid YAML: {' '.join(str(error).split())}") from error
    return settings if isinstance(settings, dict) and isinstance(settings.get("names"), list | dict) else {}


def _label_file(picture: str) -> str | None:
    """It is in `labels` where the picture is in `images`, or else beside it."""
    beside = os.path.splitext(picture)[0] + ".txt"
    apart = re.sub(
        r"^(.*[/\\])?images(?=[/\\])", lambda match: f"{match[1] or ''}labels", beside, flags=re.DOTALL
    )
    return next(filter(os.path.isfile, (apart, beside)), None)


def _listed_splits(folder: str, settings: Mapping[str, Any]) -> dict[str, str]:
    """The split of each folder or picture that data.yaml names, itself or in a list such as train.txt."""
    splits: dict[str, str] = {}
    for split in ("test", "val", "train"):  # Small data sets name one folder for all three, and train on it.
        entries = settings.get(split) or []
        for entry in (str(each) for each in (entries if isinstance(entries, list) else [entries])):
            path = os.path.join(folder, entry)
            lines = (
                read_text(path).splitlines()
                if PurePath(entry).suffix == ".txt" and os.path.isfile(path)
                else [entry]
            )
            splits |= {
                os.path.abspath(os.path.join(folder, line.strip())): split for line in lines if line.strip()
            }
    return splits


def _boxes(
    whole: Annotation, path: str, names: Mapping[str, str], has_keypoints: bool, min_confidence: float
) -> Iterator[Annotation]:
    """A line is a class and a box by its centre, which keypoints or a confidence may follow, or else a polygon."""
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        own = whole._replace(place=f"{printable(path)}, line {number}")
        try:
            kind, *values = map(float, line.split())
            label = names[f"{kind:g}"] if names else f"{kind:g}"
            if len(values) >= 6 and not has_keypoints:
                box = enclosing(list(zip(values[::2], values[1::2], strict=False)))
            else:
                x, y, width, height = values[:4]
                box = x - width / 2, y - height / 2, width, height
        except (ValueError, KeyError):
            yield own._replace(error=f"{line[:60]!r} is not the number of a named class, and a box.")
            continue
        if len(values) != 5 or values[4] >= min_confidence:
            yield own._replace(label=label, box=box, scale=FRACTIONS)
