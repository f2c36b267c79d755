"""A watched folder as a source: each version of each file once, after it has been written to its end."""

from __future__ import annotations

import base64
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from foresift.sources import files
from foresift.sources.formats import printable
from foresift.sources.live.watch import KEY_BYTES, Sighting, Watcher, version_of
from foresift.stream.decoders import Decoders, Piece
from foresift.stream.file_source import folder_entries
from foresift.stream.source import Arrival, Source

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
        if untouched < LONG_QUIET_SECONDS and (self._kind == "row" or files.is_timed(path)):
            return False
        to_test = untouched < BROKEN_SECONDS and self._kind != "row"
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
        if self._kind == "row":
            pieces, path = ((row, None) for row in files.expand(item, "row", skip=skip)), None
        elif path is not None and files.is_timed(path):
            pieces = self._decoders.expand(item, skip)
        else:
            yield Arrival(item, (key, None), path=path)
            return
        for done, (piece, signature) in enumerate(pieces, skip + 1):
            yield Arrival(piece, (key, done), False, signature, path)
        yield Arrival(None, (key, None))
