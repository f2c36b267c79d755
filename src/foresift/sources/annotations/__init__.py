"""Read the files of other programs. Each format has one reader, which knows it by its own marks.

A reader has a `NAME` for messages, and a pair of functions for a table, for JSON or for both: one tells whether the
input is its own, and the other gives the annotations. A table that no reader knows is a general sheet.
"""

from __future__ import annotations

import glob
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from types import ModuleType

from foresift.errors import ForesiftError
from foresift.sources.annotations import (
    birdnet,
    camtrap_dp,
    coco,
    label_studio,
    megadetector,
    raven,
    speciesnet,
    timelapse,
    wildlife_insights,
    yolo,
)
from foresift.sources.annotations.annotation import Annotation, records
from foresift.sources.annotations.listing import Listing
from foresift.sources.folders import walk
from foresift.sources.item import Item, Origin
from foresift.sources.layout import AUTOMATIC, Layout
from foresift.sources.media.formats import printable
from foresift.sources.tables.finding import MEDIA_NAME, TIMED_NAME
from foresift.sources.tables.grids import read_json
from foresift.sources.tables.table import Table, open_table

log = logging.getLogger(__name__)

TRACK_READERS = (birdnet, raven)
_TABLE_READERS = (camtrap_dp, wildlife_insights, label_studio, timelapse, *TRACK_READERS)
_JSON_READERS = (camtrap_dp, speciesnet, coco, megadetector, label_studio)
_PACKAGE = "datapackage.json"
_IN_FOLDERS = (
    *(_PACKAGE, "observations.csv", "images.csv", "images_*.csv"),
    *("annotations/instances_*.json", "_annotations.coco.json", "*/_annotations.coco.json"),
)
"""Where Camtrap DP, Wildlife Insights and COCO put their labels in the folder of a data set."""


@contextmanager
def open_listing(path: str, layout: Layout) -> Iterator[Listing | Table]:
    """Open a file as the format that it is, or else as a general table. `ForesiftError` if it is neither."""
    path = os.path.join(path, _PACKAGE) if os.path.isdir(path) else path
    if path.lower().endswith((".yaml", ".yml")):
        if not (found := _of_yolo(os.path.dirname(path), layout, path)):
            raise ForesiftError(
                f"{printable(path)} is no YOLO data set with `names`, pictures and their labels."
            )
        yield found
    elif path.lower().endswith(".json") and (found := _of_json(path, layout)):
        yield found
    else:
        with open_table(path, layout=layout) as table:
            yield listing_of(table) or table


def listed_items(path: str, layout: Layout) -> Iterator[Item]:
    """Give the files, spans or boxes that a file of any format lists, undecoded."""
    with open_listing(path, layout) as found:
        yield from found.items() if isinstance(found, Listing) else (row.item for row in found.files())


def is_bare_package(folder: str) -> bool:
    """Whether a folder holds a package whose files all lie elsewhere, as `export` writes it."""
    return os.path.isfile(os.path.join(folder, _PACKAGE)) and next(walk(folder), None) is None


def stated_origin(folder: str, path: str) -> Origin | None:
    """What the Camtrap DP package in a source `folder` says of a file there: its station, event and time."""
    try:
        written = os.stat(package := os.path.join(folder, _PACKAGE)).st_mtime_ns
    except (OSError, ValueError):
        return None
    return _origins(os.path.abspath(package), written).get(os.path.abspath(path))


@lru_cache(maxsize=8)
def _origins(package: str, _written: int) -> dict[str, Origin]:
    try:
        listing = _of_json(package, AUTOMATIC)
        return {
            os.path.abspath(item.path): item.origin
            for item in (listing.items() if listing else ())
            if item.path
        }
    except ForesiftError as error:
        log.warning("%s Its stations and times are not used.", error)
        return {}


def listings_in(folder: str, layout: Layout) -> list[Listing]:
    """Read the folder of a data set. The list is empty if it is an ordinary folder."""
    for pattern in _IN_FOLDERS:
        paths = (os.path.join(folder, name) for name in sorted(glob.glob(pattern, root_dir=folder)))
        if listings := [found for path in paths if (found := _if_named(path, layout))]:
            return listings
    return list(filter(None, [_of_yolo(folder, layout)]))


def listing_of(table: Table, readers: Sequence[ModuleType] = _TABLE_READERS) -> Listing | None:
    """Read an open table with the first reader that knows it. Features that the user asks for make it a general one."""
    reader = next((reader for reader in readers if reader.is_table(table)), None)
    if reader is None or table.header.given("features"):
        return None
    broken: list[Annotation] = []
    annotations = [*reader.read_table(table, records(table, broken)), *broken]
    media = TIMED_NAME if reader in TRACK_READERS else MEDIA_NAME
    return Listing(table.name, reader.NAME, table.folder, annotations, table.layout, media, table)


def _if_named(path: str, layout: Layout) -> Listing | None:
    """A file that merely has the name of a format's own must not stop the reading of its folder."""
    if path.endswith(".json"):
        return _of_json(path, layout)
    with ExitStack() as stack:
        try:
            table = stack.enter_context(open_table(path, layout=layout))
        except ForesiftError:
            return None
        return listing_of(table, (camtrap_dp, wildlife_insights))


def _of_json(path: str, layout: Layout) -> Listing | None:
    name, document = printable(path), read_json(path)
    reader = next((reader for reader in _JSON_READERS if reader.is_json(document)), None)
    if reader is None:
        return None
    try:
        annotations = list(reader.read_json(document, path, layout))
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ForesiftError(f"{name} is {reader.NAME}, but not a whole one: {fault}.") from error
    return Listing(name, reader.NAME, os.path.dirname(path), annotations, layout)


def _of_yolo(folder: str, layout: Layout, settings: str | None = None) -> Listing | None:
    annotations = yolo.read_folder(folder, settings, layout)
    return Listing(printable(settings or folder), yolo.NAME, "", annotations, layout) if annotations else None
