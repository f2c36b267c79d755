"""The items of a file or a folder: images, frames, windows of sound, or the rows of tables.

Listing is cheap and decodes nothing. `expand` does the decoding of videos and sounds, so that a caller can
run it in another process.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from foresift.errors import ForesiftError, ItemError, UsageError
from foresift.sources.folders import TABLE_ENDINGS, walk
from foresift.sources.formats import HEAD_BYTES, identify, identify_file, printable
from foresift.sources.item import Item, Kind, Row
from foresift.sources.sound import MAX_CLIP_SECONDS, read_windows
from foresift.sources.tables import open_table, table_of_object

_MOST_COUNTED = 200_000


def read_items(
    source: str, kind: Kind, *, fps: float = 2.0, window: float = 5.0, size: int = 0, skip: int = 0
) -> Iterator[Item]:
    """Give the items of a file or folder for a model of `kind`, in one fixed order, less the first `skip`."""
    for entry in list_entries(source, kind):
        items = expand(entry, kind, fps=fps, window=window, size=size)
        skip -= sum(1 for _ in islice(items, skip))
        yield from items


def list_entries(source: str, kind: Kind) -> Iterator[Item]:
    """Give the files or rows of a source, undecoded. `ForesiftError` if it is missing or a bad table."""
    if os.path.isdir(source):
        return _folder_rows(source) if kind == "row" else walk(source, kind)
    if not os.path.lexists(source):
        raise ForesiftError(f"There is no file or folder {printable(source)}.")
    if is_table(source) or (kind == "row" and identify_file(source) is None):
        return _table_entries(source, kind)
    return iter([_no_table(printable(source)) if kind == "row" else Item(printable(source), source)])


def count_entries(source: str, kind: Kind) -> int | None:
    """Count what `list_entries` would give, or give None where that would take long."""
    if not os.path.isdir(source):
        return None if kind == "row" or is_table(source) else 1
    if kind == "row":
        return None
    count = sum(1 for _ in islice(walk(source, kind), _MOST_COUNTED + 1))
    return count if count <= _MOST_COUNTED else None


def is_timed(path: str) -> bool:
    """Whether a file is a video or a sound, by its first bytes."""
    found = identify_file(path)
    return found is not None and found.medium != "image"


def is_table(path: str) -> bool:
    """Whether a file that the user named is meant as a table."""
    return path.lower().endswith((*TABLE_ENDINGS, ".txt", ".json")) and identify_file(path) is None


def expand(
    item: Item, kind: Kind, *, fps: float = 2.0, window: float = 5.0, size: int = 0, skip: int = 0
) -> Iterator[Item]:
    """Give the frames or windows of an entry, less the first `skip`. Any other entry is its own one item.

    Frames are RGB arrays, scaled down to a smaller side of `size` if that is not 0. What cannot be read is an
    error item.
    """
    _check_rates(fps, window)
    content = item.content
    if not isinstance(content, str | bytes):
        return islice([item], skip, None)
    if kind == "row":
        return islice(_table_rows(item.id, content), skip, None)
    if kind == "sound":
        return islice(_or_error(item.id, read_windows(item.id, content, window=window)), skip, None)
    found = identify_file(content) if isinstance(content, str) else identify(content[:HEAD_BYTES])
    if found is None or found.medium == "image":
        return islice([item], skip, None)
    if found.medium == "sound":
        return islice([Item(item.id, error="This is a sound file, and the model takes images.")], skip, None)

    from foresift.sources.video import read_video

    return _or_error(item.id, read_video(item.id, content, fps=fps, size=size, skip=skip), reported=skip > 0)


def items_from_bytes(
    id: str, data: bytes, kind: Kind, *, fps: float = 2.0, window: float = 5.0, size: int = 0
) -> Iterator[Item]:
    """Give the items of an upload or a message. No path inside it is ever opened.

    One JSON object is a row with its own `id`, or else this one. What cannot be read is an error item.
    """
    return expand(Item(id, data), kind, fps=fps, window=window, size=size)


def _check_rates(fps: float, window: float) -> None:
    if not (fps > 0 and math.isfinite(fps)):
        raise UsageError(f"fps is {fps}. Give a number of frames a second above 0, such as 2 or 0.1.")
    if not 0.01 <= window <= MAX_CLIP_SECONDS / 2:
        raise UsageError(
            f"window is {window}. Give a number of seconds from 0.01 to {MAX_CLIP_SECONDS // 2}."
        )


def _or_error(id: str, items: Iterator[Item], reported: bool = False) -> Iterator[Item]:
    try:
        yield from items
    except ItemError as error:
        if not reported:
            yield Item(id, error=str(error))


def _table_entries(path: str, kind: Kind) -> Iterator[Item]:
    with open_table(path) as table:
        for row in table.features() if kind == "row" else table.files():
            yield row.item


def _folder_rows(folder: str) -> Iterator[Item]:
    for entry in walk(folder, "row"):
        yield from _table_rows(entry.id, entry.content) if isinstance(entry.content, str) else [entry]


def _table_rows(id: str, content: str | bytes) -> Iterator[Item]:
    """The rows of one table among many, where a table that cannot be read must not end the run."""
    try:
        if isinstance(content, bytes) and (single := table_of_object(id, content)):
            for row in single.features():
                has_id = "id" in single.header.reserved and isinstance(row.item.content, Row)
                yield row.item if has_id else replace(row.item, id=id)
            return
        with open_table(content) if isinstance(content, str) else open_table(id, content) as table:
            rows = (row.item for row in table.features())
            yield next(rows, Item(id, error=f"{id} has no rows below its header."))
            yield from rows
    except ForesiftError as error:
        yield Item(id, error=str(error))


def _no_table(id: str) -> Item:
    return Item(id, error="This is an image, a video or a sound, and the model takes rows of a table.")
