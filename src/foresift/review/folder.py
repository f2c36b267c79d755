"""The folder that is being labelled: its files, the ids of their items, and which items are neighbours.

The page never sends a path. An id is a hash of a listed file's path, followed by the part of the file, if any. It
stays the same from one run to the next, so a page that outlives its server can still save its labels.
"""

from __future__ import annotations

import contextlib
import hashlib
import logging
import math
import os
import statistics
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np

from foresift.errors import ForesiftError, ItemError
from foresift.model.pooling import THUMBNAIL, grey_thumbnail
from foresift.review.queue import RANDOM_EVERY
from foresift.sources.folders import walk
from foresift.sources.item import WHOLE, Item, Part
from foresift.sources.kinds import MAX_FRAMES, Reading, commonest_kind, is_timed
from foresift.sources.ledger import version_of
from foresift.sources.media.formats import printable
from foresift.sources.origin import described, in_folder
from foresift.sources.sequences import Capture, number_sequences
from foresift.sources.tables.cells import as_text
from foresift.views.catalogue import kind_of
from foresift.views.features import Features

log = logging.getLogger(__name__)

NEIGHBOURS = 4
"""How many are shown on each side."""
_FIRST_FILES = 200
"""The files that tell what kind of data the folder holds."""
_TIMED_FILES = 20
"""The recordings that tell how long a sound item is."""
_NAMED_FILES = 20


class UnknownItem(ForesiftError):
    """An id names nothing in the folder."""


def file_id(id: str) -> str:
    """The id of the whole file that an item is part of."""
    return id.partition("_")[0]


def is_reserved(id: str) -> bool:
    """Whether an item is kept for random checks, and so is in no group.

    A check drawn from whatever happened to be left over would be harder than the folder, not like it.
    """
    return int.from_bytes(hashlib.blake2b(id.encode(), digest_size=4).digest()) % RANDOM_EVERY == 0


@lru_cache(4096)
def _real_folder(path: str) -> str:
    return os.path.realpath(path)


class Folder:
    """`files` grows until `listed` is set, and later by new files.

    `reading` has the kind of its items, and the length of a sound's.
    """

    def __init__(self, path: Path, views: Sequence[str] | None) -> None:
        if not path.is_dir():
            raise ForesiftError(f"There is no folder {printable(str(path))}.")
        self.root = os.path.realpath(path)
        self.name = printable(os.path.basename(self.root))
        self.files: list[Item] = []
        self.listed = threading.Event()
        self.left_out: dict[str, str] = {}
        self._inside = os.path.join(self.root, "")
        self._by_id: dict[str, Item] = {}
        self._by_path: dict[str, Item] = {}
        self._arriving: dict[str, str] = {}
        first = [
            each.content for each in islice(walk(self.root), _FIRST_FILES) if isinstance(each.content, str)
        ]
        if not first:
            raise ForesiftError(f"{printable(str(path))} holds no photos, videos or sounds.")
        self.reading = Reading(kind_of(views) or commonest_kind(first))
        if self.is_sound and (lengths := list(filter(None, map(_seconds, first[:_TIMED_FILES])))):
            window = min(self.reading.window, max(0.25, round(statistics.median(lengths), 2)))
            self.reading = replace(self.reading, window=window)

    @property
    def is_sound(self) -> bool:
        return not self.reading.kind.has_frames

    def list_files(self) -> None:
        """Walk the folder, in the background. After the first time, a new file is taken once it has stopped growing."""
        first, arriving = not self.listed.is_set(), {}
        files = self.files if first else []
        try:
            for entry in walk(self.root):
                if (path := entry.path) is None:
                    self.leave_out(entry.id, str(entry.error))
                    continue
                if path not in self._by_path and path not in self.left_out:
                    if not first:
                        arriving[path] = version_of(path)
                    if first or arriving[path] == self._arriving.get(path):
                        self._take(path)
                if path in self._by_path:
                    files.append(self._by_path[path])
            if files != self.files:
                self.files = files
        finally:
            self._arriving = arriving
            self.listed.set()

    def _take(self, path: str) -> None:
        if not self._holds(path):
            self.leave_out(path, "It is a link that leads out of the folder.")
        elif as_text(path) != path:
            self.leave_out(path, "A table cannot hold this path. Rename the file or its folder.")
        else:
            file = in_folder(self.item_at(path), self.root)
            self._by_path[path] = self._by_id[file.id] = file

    def leave_out(self, path: str, reason: str) -> None:
        if path not in self.left_out and len(self.left_out) < _NAMED_FILES:
            log.warning("%s is left out. %s", printable(path), reason)
        self.left_out[path] = reason

    def item_at(self, path: str, part: Part = WHOLE) -> Item:
        """The item for a path, which need not lie in the folder."""
        above, name = os.path.split(path)
        path = os.path.join(_real_folder(above), name)
        id = hashlib.blake2b(os.fsencode(self._relative(path)), digest_size=10).hexdigest()
        if part != WHOLE:
            numbers = (part.time, part.end, *(part.box or ()))
            id += "".join("_" if number is None else f"_{float(number)!r}" for number in numbers)
        return Item(id, path, part)

    def __contains__(self, id: str) -> bool:
        return file_id(id) in self._by_id

    def find(self, id: str) -> Item:
        """The item of an id, if its file is in the folder. `UnknownItem` if not."""
        if id not in self:
            self.listed.wait()
        with contextlib.suppress(KeyError, ValueError):
            file = self._by_id[file_id(id)]
            path = str(file.content)
            time, end, *box = [float(text) if text else None for text in id.split("_")[1:]] or [None, None]
            sides = tuple(side for side in box if side is not None)
            sane = all(0 <= number < 1e9 for number in (time or 0, end or 0, *sides)) and len(sides) in (0, 4)
            if sane and self._holds(path):
                return replace(self.item_at(path, Part(time, end, sides or None)), origin=file.origin)
        raise UnknownItem("That file is not in the folder.")

    def name_of(self, item: Item) -> str:
        return printable(self._relative(str(item.content)))

    def items_of(self, file: Item, most: int) -> list[Item]:
        """A photo or a short sound itself, or up to `most` frames or windows spread evenly over the file."""
        steps = self._steps(file)
        if not steps:
            return [file]
        count = min(most, steps, MAX_FRAMES)
        return [self._step(file, (2 * place + 1) * steps // (2 * count)) for place in range(count)]

    def neighbours(self, item: Item) -> list[Item]:
        """The item among those just before and after it: in its own file, or else in its sequence."""
        if item.time is not None and (steps := self._steps(item)):
            own = round(item.time * self.reading.per_second)
            around = range(max(0, own - NEIGHBOURS), min(max(steps, own + 1), own + NEIGHBOURS + 1))
            return [item if step == own else self._step(item, step) for step in around]
        files, file = self.files, self._by_id[file_id(item.id)]
        place = next((place for place, each in enumerate(files) if each is file), None)
        near = [] if place is None else files[max(0, place - NEIGHBOURS) : place + NEIGHBOURS + 1]
        near = [described(item if each is file else self.items_of(each, 1)[0]) for each in near] or [item]
        thumbnails: dict[int, np.ndarray] = {}
        if not self.is_sound:
            good, views = Features(near, replace(self.reading, size=THUMBNAIL.size)).take([THUMBNAIL])
            thumbnails = dict(zip(good, map(grey_thumbnail, views[THUMBNAIL.name]), strict=True))
        numbers = list(
            number_sequences(Capture(each.origin, thumbnails.get(row)) for row, each in enumerate(near))
        )
        own = numbers[[each.id for each in near].index(item.id)]
        return [each for each, number in zip(near, numbers, strict=True) if number == own]

    def _steps(self, item: Item) -> int:
        """How many frames or windows its file has; 0 if it is one item."""
        steps = math.floor(_seconds(str(item.content)) * self.reading.per_second)
        if self.is_sound:
            return steps if steps > 2 else 0
        return max(steps, 1) if is_timed(str(item.content)) else 0

    def _step(self, item: Item, step: int) -> Item:
        start = round(step / self.reading.per_second, 3)
        end = round(start + self.reading.window, 3) if self.is_sound else None
        return replace(self.item_at(str(item.content), Part(start, end)), origin=item.origin)

    def _relative(self, path: str) -> str:
        return path.removeprefix(self._inside).replace(os.sep, "/")

    def _holds(self, path: str) -> bool:
        above, name = os.path.split(path)
        real = os.path.realpath(path) if os.path.islink(path) else os.path.join(_real_folder(above), name)
        return real.startswith(self._inside)


def _seconds(path: str) -> float:
    """The length of a video or a sound; 0 for a photo, or a file that cannot be read."""
    if not is_timed(path):
        return 0.0
    from foresift.sources.media.containers import duration

    try:
        return duration(path) or 0.0
    except ItemError:
        return 0.0
