"""The kinds of data that a model can take, and how each gets its items from files.

A source is listed into entries (files or rows), which is cheap and decodes nothing. An entry is expanded into
items (itself, or its frames, windows or rows), which a caller may do in another process. An item is decoded for
the views.
"""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from foresift.errors import ForesiftError, ItemError, UsageError
from foresift.sources.folders import TABLE_ENDINGS, walk
from foresift.sources.item import Item, Picture, Row, Sound
from foresift.sources.media.formats import identify, printable
from foresift.sources.media.images import decode_image
from foresift.sources.media.sound import MAX_CLIP_SECONDS, decode_sound, read_windows
from foresift.sources.tables.table import open_table, table_of_object

MAX_FRAMES = 64
"""The most frames that training and evaluation take from one video, which bounds the time spent on it."""
_MOST_COUNTED = 200_000


@dataclass(frozen=True)
class Reading:
    """How files and streams become a model's items.

    Pictures are decoded to a smaller side of at least `size` (0 for full size), video gives `fps` frames a second,
    and sound is cut into windows of `window` seconds that start `hop` seconds apart (None: end to end).
    `reuse` asks for a signature with each video frame.
    """

    kind: Kind
    size: int = 0
    window: float = 5.0
    fps: float = 2.0
    reuse: bool = False
    hop: float | None = None

    def __post_init__(self) -> None:
        if not (self.fps > 0 and math.isfinite(self.fps)):
            raise UsageError(
                f"fps is {self.fps}. Give a number of frames a second above 0, such as 2 or 0.1."
            )
        if not 0.01 <= self.window <= MAX_CLIP_SECONDS / 2:
            raise UsageError(
                f"window is {self.window}. Give a number of seconds from 0.01 to {MAX_CLIP_SECONDS // 2}."
            )

    def items(self, source: str) -> Iterator[Item]:
        """Give the items of a file or folder, in one fixed order."""
        return (item for entry in self.kind.entries(source) for item in self.expand(entry))

    def expand(self, entry: Item, skip: int = 0) -> Iterator[Item]:
        """Give the items of an entry, less the first `skip`. What cannot be read is an error item."""
        if not isinstance(entry.content, str | bytes):
            return islice([entry], skip, None)
        return self.kind.expand(entry, entry.content, self, skip)


class Kind(ABC):
    """A kind of data. A video gives frames to a model of pictures, and its sound track to a model of sound."""

    name: str
    """As models store it."""
    noun: str
    """As messages say it."""
    batch = 16
    """Items enough for matrix products to pay, and few enough to hold decoded."""
    tabular = False
    """Whether the items are the rows of tables, not files."""

    def __reduce__(self) -> tuple[Any, ...]:
        return kind_named, (self.name,)

    def entries(self, source: str) -> Iterator[Item]:
        """Give the files or rows of a source, undecoded. `ForesiftError` if it is missing or a bad table."""
        if os.path.isdir(source):
            return walk(source)
        _require(source)
        return _listed_files(source) if is_table(source) else iter([Item(printable(source), source)])

    def count(self, source: str) -> int | None:
        """Count what `entries` would give, or give None where that would take long."""
        if not os.path.isdir(source):
            return None if is_table(source) else 1
        count = sum(1 for _ in islice(walk(source), _MOST_COUNTED + 1))
        return count if count <= _MOST_COUNTED else None

    @abstractmethod
    def expand(self, entry: Item, content: str | bytes, reading: Reading, skip: int) -> Iterator[Item]:
        """Do `Reading.expand` for a file's path or bytes."""

    def examples(self, entry: Item, reading: Reading) -> Iterator[Item]:
        """Give the items that a label on the whole entry applies to."""
        yield entry

    @abstractmethod
    def decode(self, item: Item, reading: Reading) -> Any:
        """Give what the views take, or raise `ItemError`."""

    def is_one(self, array: np.ndarray) -> bool:
        """Whether an array of numbers is one item, not a stack of them."""
        return array.ndim == 1


class _Pictures(Kind):
    name, noun = "image", "pictures"

    def expand(self, entry: Item, content: str | bytes, reading: Reading, skip: int) -> Iterator[Item]:
        found = identify(content)
        if found is None or found.medium == "image":
            return islice([entry], skip, None)
        if found.medium == "sound":
            wrong = Item(entry.id, error="This is a sound file, and the model takes images.")
            return islice([wrong], skip, None)

        from foresift.sources.media.video import read_video

        frames = read_video(entry.id, content, fps=reading.fps, size=reading.size, skip=skip)
        return _or_error(entry.id, frames, reported=skip > 0)

    def examples(self, entry: Item, reading: Reading) -> Iterator[Item]:
        kept: list[Item] = []
        stride = 1
        for index, frame in enumerate(reading.expand(entry)):
            if frame.error is not None:
                yield frame
            elif index % stride == 0:
                kept.append(frame)
                if len(kept) > MAX_FRAMES:
                    kept, stride = kept[::2], 2 * stride
        yield from kept

    def decode(self, item: Item, reading: Reading) -> Picture:
        """What the decoder could not shrink is shrunk here, so that a batch of huge pictures stays small."""
        content: Any = item.content
        image, size = decode_image(content, reading.size), reading.size
        factors = max(1, image.width // (2 * size)), max(1, image.height // (2 * size))
        return Picture(image.reduce(factors) if max(factors) > 1 else image)

    def is_one(self, array: np.ndarray) -> bool:
        return array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))


class _Sounds(Kind):
    name = noun = "sound"

    def expand(self, entry: Item, content: str | bytes, reading: Reading, skip: int) -> Iterator[Item]:
        return islice(_or_error(entry.id, read_windows(entry.id, content, window=reading.window)), skip, None)

    def decode(self, item: Item, reading: Reading) -> Sound:
        content: Any = item.content
        return decode_sound(content)


class _Rows(Kind):
    name, noun, batch, tabular = "row", "rows of a table", 256, True

    def entries(self, source: str) -> Iterator[Item]:
        if os.path.isdir(source):
            return (row for table in walk(source, tables=True) for row in Reading(self).expand(table))
        _require(source)
        if identify(source) is None:
            return _feature_rows(source)
        error = "This is an image, a video or a sound, and the model takes rows of a table."
        return iter([Item(printable(source), error=error)])

    def count(self, source: str) -> None:
        return None

    def expand(self, entry: Item, content: str | bytes, reading: Reading, skip: int) -> Iterator[Item]:
        return islice(_rows_or_error(entry.id, content), skip, None)

    def decode(self, item: Item, reading: Reading) -> Row:
        if not isinstance(item.content, Row):
            raise ItemError("The model takes rows of a table, and this is not one.")
        return item.content


PICTURES, SOUND, ROWS = _Pictures(), _Sounds(), _Rows()


def kind_named(name: str) -> Kind:
    return {kind.name: kind for kind in (PICTURES, SOUND, ROWS)}[name]


def is_timed(path: str) -> bool:
    """Whether a file is a video or a sound, by its first bytes."""
    found = identify(path)
    return found is not None and found.medium != "image"


def is_table(path: str) -> bool:
    """Whether a file that the user named is meant as a table."""
    return path.lower().endswith((*TABLE_ENDINGS, ".txt", ".json")) and identify(path) is None


def _require(source: str) -> None:
    if not os.path.lexists(source):
        raise ForesiftError(f"There is no file or folder {printable(source)}.")


def _or_error(id: str, items: Iterator[Item], reported: bool = False) -> Iterator[Item]:
    try:
        yield from items
    except ItemError as error:
        if not reported:
            yield Item(id, error=str(error))


def _listed_files(path: str) -> Iterator[Item]:
    with open_table(path) as table:
        yield from (row.item for row in table.files())


def _feature_rows(path: str) -> Iterator[Item]:
    with open_table(path) as table:
        yield from (row.item for row in table.features())


def _rows_or_error(id: str, content: str | bytes) -> Iterator[Item]:
    """The rows of one table among many, where a table that cannot be read must not end the run.

    One JSON object is a row with its own `id`, or else this one.
    """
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
