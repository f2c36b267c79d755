"""Files, folders and tables as one source, in the order given."""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import threading
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from foresift.errors import ForesiftError
from foresift.sources.decoders import Decoders, Piece
from foresift.sources.folders import walk
from foresift.sources.item import Item
from foresift.sources.kinds import ROWS, Kind, Reading, is_timed
from foresift.sources.source import START_AGAIN, Arrival, Source

PIECES_AHEAD = 64
"""Frames that each decoder may have ready, so that short clips are decoded side by side."""
ENTRIES_AHEAD = 64


class FileSource(Source):
    """A position is the count of entries (files or rows) done, and of the frames done of the next one.

    `own` names the files and folders that the run writes, which are never items.
    """

    name = "files"
    endless = False

    def __init__(self, paths: Sequence[str], own: Sequence[str], decoders: Decoders, at_once: int) -> None:
        self._paths, self._own, self._decoders, self._at_once = paths, own, decoders, at_once
        self._kind = decoders.reading.kind
        self._position = (0, 0)
        self._survey: Future[dict[str, int]] | None = None
        self._closed = False

    def arrivals(self) -> Iterator[Arrival]:
        start, skip = self._position
        ahead: deque[tuple[Iterable[Arrival], bool]] = deque()
        decoding = 0
        for number, entry in enumerate(itertools.islice(self._entries(), start, None), start):
            path = entry.content if isinstance(entry.content, str) else None
            if timed := path is not None and is_timed(path):
                ahead.append((self._decode_ahead(entry, number, skip if number == start else 0), timed))
            else:
                ahead.append(([Arrival(entry, (number + 1, 0), path=path)], timed))
            decoding += timed
            while ahead and (not ahead[0][1] or decoding >= self._at_once or len(ahead) > ENTRIES_AHEAD):
                arrivals, timed = ahead.popleft()
                yield from arrivals
                decoding -= timed
        for arrivals, _ in ahead:
            yield from arrivals

    def close(self) -> None:
        self._closed = True

    def written(self, position: Any) -> None:
        self._position = position

    def state(self) -> Any:
        return {"position": self._position, "survey": self.survey().result()}

    def restore(self, state: Any) -> None:
        then, now = state["survey"], self.survey().result()
        if now != then:
            if now["files"] != then["files"]:
                change = f"it had {then['files']:,} files and now has {now['files']:,}"
            else:
                change = f"a file was {'renamed' if now['names'] != then['names'] else 'written again'}"
            raise ForesiftError(
                f"Cannot resume: the input changed since the run began: {change}. {START_AGAIN}"
            )
        entries, frames = map(int, state["position"])
        self._position = entries, frames

    def survey(self) -> Future[dict[str, int]]:
        """Count the files and sum up their names, sizes and times: once, and beside the run."""
        if self._survey is None:
            self._survey = survey = Future[dict[str, int]]()

            def look() -> None:
                try:
                    survey.set_result(self._look())
                except Exception as error:
                    survey.set_exception(error)

            threading.Thread(target=look, daemon=True).start()
        return self._survey

    def _look(self) -> dict[str, int]:
        count = names = versions = 0
        for path in self._files():
            count += 1
            names = zlib.crc32(os.fsencode(path) + b"\0", names)
            with contextlib.suppress(OSError, ValueError):
                status = os.stat(path)
                versions = zlib.crc32(f"{status.st_size} {status.st_mtime_ns} ".encode(), versions)
        return {"files": count, "names": names, "versions": versions}

    def _files(self) -> Iterator[str]:
        for source in self._paths:
            if os.path.isdir(source):
                entries = folder_entries(source, self._kind, self._own)
            else:
                yield source
                entries = iter(()) if self._kind.tabular else self._kind.entries(source)
            named = (entry.content if isinstance(entry.content, str) else entry.id for entry in entries)
            yield from (path for path in named if path != source)

    def _entries(self) -> Iterator[Item]:
        for source in self._paths:
            if not os.path.isdir(source):
                yield from self._kind.entries(source)
                continue
            for entry in folder_entries(source, self._kind, self._own):
                yield from Reading(ROWS).expand(entry) if self._kind.tabular else (entry,)

    def _decode_ahead(self, entry: Item, number: int, skip: int) -> Iterator[Arrival]:
        ready: queue.Queue[Piece | Exception | None] = queue.Queue(PIECES_AHEAD)

        def put(value: Piece | Exception | None) -> None:
            while not (self._closed and ready.full()):
                with contextlib.suppress(queue.Full):
                    return ready.put(value, timeout=0.5)
            return None

        def decode() -> None:
            try:
                for piece in self._decoders.expand(entry, skip):
                    put(piece)
                put(None)
            except Exception as error:
                put(error)

        def arrivals() -> Iterator[Arrival]:
            for done, value in enumerate(iter(ready.get, None), skip + 1):
                if isinstance(value, Exception):
                    raise value
                yield Arrival(value[0], (number, done), False, value[1], str(entry.content))
            yield Arrival(None, (number + 1, 0))

        threading.Thread(target=decode, daemon=True).start()
        return arrivals()


def folder_entries(folder: str, kind: Kind, own: Sequence[str]) -> Iterator[Item]:
    """The files below a folder, without those of `own` and what lies below them."""
    top = Path(folder).resolve()
    places = (Path(name).resolve() for name in own)
    names = {os.path.join(folder, place.relative_to(top)) for place in places if place.is_relative_to(top)}
    folders = tuple(name + os.sep for name in names)
    for entry in walk(folder, kind.tabular):
        path = entry.content if isinstance(entry.content, str) else entry.id
        if path not in names and not path.startswith(folders):
            yield entry
