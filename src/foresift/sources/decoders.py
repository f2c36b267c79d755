"""Decode video and sound in child processes, so a file that crashes or hangs FFmpeg costs one verdict."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from foresift.columnar import packed
from foresift.cores import in_batches
from foresift.errors import ItemError
from foresift.processes import PATIENCE, Child, ChildFailure, blame
from foresift.sources.item import Item
from foresift.sources.kinds import Reading

Piece: TypeAlias = tuple[Item, np.ndarray | None]
"""A frame or a window of sound and, for a frame that may be reused, its signature."""
GRID = 96
"""A signature holds the mean colour of each cell of a grid with this many cells a side."""
_SMALL_JSON = 2**20
"""A row up to this size is read in the caller's process, since a child's round trip would take longer."""


class Decoders:
    """Children are started as they are needed, one for each thread that is decoding, and `most` at most."""

    def __init__(self, reading: Reading, most: int, patience: float = PATIENCE) -> None:
        self.reading = reading
        self._patience = patience
        self._all: list[Child] = []
        self._idle: list[Child] = []
        self._lock = threading.Lock()
        self._places = threading.Semaphore(most)
        self._closed = False

    def expand(self, item: Item, skip: int = 0) -> Iterator[Piece]:
        """The pieces of a video or a sound, given as a path or as bytes, without the first `skip`."""
        failed_at, failures = None, 0
        with self._borrowed() as child:
            while True:
                try:
                    for items, signatures in child.call(_messages, item, skip):
                        skip += len(items)
                        yield from zip(items, signatures, strict=True)
                    return
                except ChildFailure as failure:  # One crash may be a kill from outside: go on from there.
                    failed_at, failures = skip, failures + 1 if failed_at == skip else 1
                    if error := blame("decoder", failure, failures):
                        yield replace(item, content=None, error=error), None
                        return

    def unpack(self, id: str, data: bytes) -> Generator[Piece, None, None]:
        """The items in an upload or a message. A still picture stays undecoded, for the engine."""
        item, kind = Item(id, data), self.reading.kind
        if kind.is_still(data):
            yield from ((each, None) for each in self.reading.in_zones(item))
        elif kind.tabular and len(data) <= _SMALL_JSON and data.lstrip().startswith(b"{"):
            try:
                yield from list(_pieces(self.reading, item, 0))
            except Exception as error:  # One message must not end the run, to be delivered again for ever.
                yield Item(id, error=f"Cannot read this JSON: {error}."), None
        else:
            yield from self.expand(item)

    def can_read(self, item: Item) -> bool:
        """Whether a file decodes to its end without an error, as a half-written one does not."""
        with self._borrowed() as child:
            try:
                return all(list(child.call(_readable, item)))
            except ChildFailure:
                return False

    def prepare(self) -> None:
        """Start a child now, so that the first file need not wait for one."""
        with self._borrowed() as child:
            child.start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for child in self._all:
            child.close()

    @contextmanager
    def _borrowed(self) -> Iterator[Child]:
        self._places.acquire()
        with self._lock:
            if not self._idle:
                self._idle.append(Child(partial(_perform, self.reading), self._patience))
                self._all.append(self._idle[0])
            child = self._idle.pop()
            if self._closed:
                child.close()
        try:
            yield child
        finally:
            self._idle.append(child)
            self._places.release()


def signature_of(picture: Any) -> np.ndarray:
    """Reduce a Pillow image or an array of RGB pixels to the grid that frames are compared on."""
    from PIL import Image

    image = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    return np.asarray(image.convert("RGB").resize((GRID, GRID), Image.Resampling.BOX))


def with_signature(reading: Reading, item: Item) -> Piece:
    is_frame = reading.kind.has_frames and item.time is not None and isinstance(item.content, np.ndarray)
    return item, signature_of(item.content) if reading.reuse and is_frame else None


def _perform(reading: Reading, task: Callable[..., Iterator[Any]], *arguments: Any) -> Iterator[Any]:
    return task(reading, *arguments)


def _pieces(reading: Reading, item: Item, skip: int) -> Iterator[Piece]:
    return (with_signature(reading, piece) for piece in reading.expand(item, skip))


def _messages(reading: Reading, item: Item, skip: int) -> Iterator[tuple[Any, Any]]:
    """The pieces as lists of items and of signatures. A message takes longer than reading ten rows, so they share."""
    for pieces in in_batches(_pieces(reading, item, skip), reading.kind.batch if reading.kind.tabular else 1):
        items, signatures = zip(*pieces, strict=True)
        yield packed(items), signatures


def _readable(reading: Reading, item: Item) -> Iterator[bool]:
    for piece in reading.expand(item):
        is_encoded = isinstance(piece.content, str | bytes)
        yield not (piece.error or (is_encoded and isinstance(reading.decode([piece])[0], ItemError)))
