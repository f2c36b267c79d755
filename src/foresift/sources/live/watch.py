"""Find the files in a growing folder that have stopped changing.

It polls: notifications from the system do not cross network shares, where such folders often are.
"""

from __future__ import annotations

import base64
import hashlib
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from foresift.sources.decoders import Decoders, Piece
from foresift.sources.file_source import folder_entries
from foresift.sources.item import Item
from foresift.sources.kinds import ROWS, Reading, is_timed
from foresift.sources.media.formats import printable
from foresift.sources.source import Arrival, Source

KEY_BYTES = 10


@dataclass(frozen=True)
class Sighting:
    """One version of one file. `key` changes with its path, size or time of writing.

    `quiet` is the seconds for which we have seen it unchanged, and `age` those since its time of writing.
    """

    item: Item
    key: bytes
    quiet: float
    age: float


class Watcher:
    """Remembers since when each waiting file has been as it is."""

    def __init__(self) -> None:
        self._since: dict[bytes, float] = {}

    def scan(self, files: Iterable[Item], taken: set[bytes]) -> tuple[list[Sighting], set[bytes]]:
        """Give the files whose keys are not yet `taken`, and the taken keys that are still there."""
        waiting, present = [], set()
        since: dict[bytes, float] = {}
        for item in files:
            try:
                key, written = version_of(item)
            except OSError:  # Renamed or removed since the folder was listed.
                continue
            if key in taken:
                present.add(key)
            elif key not in since:
                now = time.monotonic()
                since[key] = self._since.get(key, now)
                waiting.append(Sighting(item, key, now - since[key], time.time() - written))
        self._since = since
        return waiting, present


def version_of(item: Item) -> tuple[bytes, float]:
    """A file's key, and its time of writing."""
    size = written = 0
    if isinstance(item.content, str):
        status = os.stat(item.content)
        size, written = status.st_size, status.st_mtime_ns
    text = f"{item.id}\0{size}\0{written}".encode(errors="backslashreplace")
    return hashlib.blake2b(text, digest_size=KEY_BYTES).digest(), written / 1e9


SCAN_SECONDS = 0.25
QUIET_SECONDS = 1.0
"""How long a picture must be unchanged before it is tried."""
LONG_QUIET_SECONDS = 5.0
"""The same for video, sound and tables, where half a file can look whole."""
BROKEN_SECONDS = 15.0
"""How long a file that does not decode must be unchanged before it counts as broken, not half-written."""


class WatchSource(Source):
    """A position is a file's key with the count of its pieces done, or with None once they all are."""

    def __init__(self, folder: str, own: Sequence[str], decoders: Decoders) -> None:
        self.name = printable(folder)
        self._folder, self._own, self._decoders = folder, own, decoders
        self._kind = decoders.reading.kind
        self._done: set[bytes] = set()
        self._begun: tuple[bytes, int] | None = None
        self._unreadable: set[bytes] = set()
        self._closed = threading.Event()

    def arrivals(self) -> Iterator[Arrival]:
        watcher, taken, begun = Watcher(), set(self._done), self._begun
        while not self._closed.is_set():
            started = time.monotonic()
            waiting, present = watcher.scan(folder_entries(self._folder, self._kind, self._own), taken)
            pause = max(SCAN_SECONDS, 4 * (time.monotonic() - started))
            # Forget files that were removed, unless all were: that is how an unmounted share looks.
            if (gone := taken - present) and (present or any(seen.item.error is None for seen in waiting)):
                taken -= gone
                self._done -= gone
            self._unreadable &= {sighting.key for sighting in waiting}
            if begun is not None:
                taken.add(begun[0])
                yield from self._finish(begun, waiting)
                begun = None
            for sighting in waiting:
                if sighting.key not in taken and self._is_ready(sighting):
                    taken.add(sighting.key)
                    yield from self._read(sighting, 0)
            self._closed.wait(pause)

    def close(self) -> None:
        self._closed.set()

    def written(self, position: Any) -> None:
        key, pieces = position
        self._begun = None if pieces is None else position
        if pieces is None:
            self._done.add(key)

    def state(self) -> Any:
        begun = self._begun and (self._begun[0].hex(), self._begun[1])
        return {"done": base64.b64encode(b"".join(self._done.copy())).decode(), "begun": begun}

    def restore(self, state: Any) -> None:
        keys = base64.b64decode(state["done"])
        self._done = {keys[start : start + KEY_BYTES] for start in range(0, len(keys), KEY_BYTES)}
        self._begun = state["begun"] and (bytes.fromhex(state["begun"][0]), int(state["begun"][1]))

    def _finish(self, begun: tuple[bytes, int], waiting: list[Sighting]) -> Iterator[Arrival]:
        """Go on first with the file that an earlier run was in, if it is still there."""
        key, pieces = begun
        found = [sighting for sighting in waiting if sighting.key == key]
        yield from self._read(found[0], pieces) if found else [Arrival(None, (key, None))]

    def _is_ready(self, sighting: Sighting) -> bool:
        path = sighting.item.content
        if sighting.quiet < QUIET_SECONDS:
            return False
        if not isinstance(path, str):
            return sighting.quiet >= BROKEN_SECONDS
        untouched = max(sighting.quiet, sighting.age)
        if untouched < LONG_QUIET_SECONDS and (self._kind.tabular or is_timed(path)):
            return False
        to_test = untouched < BROKEN_SECONDS and not self._kind.tabular
        if to_test and (sighting.key in self._unreadable or not self._decoders.can_read(sighting.item)):
            self._unreadable.add(sighting.key)
            return False
        try:  # The scan may be long past, when many files were waiting.
            return version_of(sighting.item)[0] == sighting.key
        except OSError:
            return False

    def _read(self, sighting: Sighting, skip: int) -> Iterator[Arrival]:
        item, key = sighting.item, sighting.key
        path = item.content if isinstance(item.content, str) else None
        pieces: Iterator[Piece]
        if self._kind.tabular:
            pieces, path = ((row, None) for row in Reading(ROWS).expand(item, skip=skip)), None
        elif path is not None and is_timed(path):
            pieces = self._decoders.expand(item, skip)
        else:
            yield Arrival(item, (key, None), path=path)
            return
        for done, (piece, signature) in enumerate(pieces, skip + 1):
            yield Arrival(piece, (key, done), False, signature, path)
        yield Arrival(None, (key, None))
