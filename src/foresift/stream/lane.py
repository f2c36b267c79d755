"""A bounded queue between one source's thread and the loop."""

from __future__ import annotations

import math
import threading
import time
from collections import deque

from foresift.sources.source import BACKLOG_SECONDS, Arrival, Source

MAX_BYTES = 64 * 2**20
"""Undecoded messages that may wait in one queue. Frames are small, and bounded by their number."""


class Lane:
    """When the queue is full the source waits or, if it cannot, its oldest item is dropped and counted."""

    def __init__(self, source: Source, length: int, wake: threading.Event) -> None:
        self.source = source
        self.received = 0
        self.dropped = 0
        self.error: Exception | None = None
        self._length = source.backlog or length
        self._wake = wake
        self._queue: deque[tuple[Arrival, float]] = deque()
        self._bytes = 0
        self._room = threading.Condition()
        self._open = True

    @property
    def exhausted(self) -> bool:
        return not self._open and not self._queue

    @property
    def left(self) -> int | None:
        """How many arrivals remain, once the source has given its last."""
        return None if self._open else len(self._queue)

    def start(self) -> None:
        threading.Thread(target=self._fill, daemon=True).start()

    def take(self) -> tuple[Arrival, float] | None:
        """The oldest arrival and the `time.monotonic` at which it came, if there is one."""
        with self._room:
            if not self._queue:
                return None
            taken = self._queue.popleft()
            self._bytes -= weight(taken[0])
            self._room.notify()
            return taken

    def shut(self) -> None:
        """Accept no more. What a camera still has queued is dropped; other sources will give theirs again."""
        with self._room:
            self._open = False
            if self.source.backlog:
                self.dropped += sum(arrival.item is not None for arrival, _ in self._queue)
            self._queue.clear()
            self._room.notify()

    def _fill(self) -> None:
        try:
            for arrival in self.source.arrivals():
                if not self._put(arrival):
                    break
        except Exception as error:
            if self._open:
                self.error = error
        finally:
            self._open = False
            self._wake.set()

    def _put(self, arrival: Arrival) -> bool:
        with self._room:
            while self._open and self._is_full():
                if self.source.backlog:
                    self._drop_oldest()
                else:
                    self._room.wait()
            if not self._open:
                return False
            self._queue.append((arrival, time.monotonic()))
            self._bytes += weight(arrival)
            self.received += arrival.item is not None
            if len(self._queue) == 1:
                self._wake.set()
            return True

    def _is_full(self) -> bool:
        if len(self._queue) >= self._length or self._bytes >= MAX_BYTES:
            return True
        if not self.source.backlog:
            return False
        # By age too, since a camera may send far fewer frames than were asked for.
        times = (came for waiting, came in self._queue if waiting.item is not None)
        return time.monotonic() - next(times, math.inf) > BACKLOG_SECONDS

    def _drop_oldest(self) -> None:
        oldest = self._queue.popleft()
        if oldest[0].item is None and self._queue:  # Keep the mark of a lost connection.
            oldest, self._queue[0] = self._queue[0], oldest
        self.dropped += oldest[0].item is not None


def weight(arrival: Arrival) -> int:
    """The bytes of an undecoded message."""
    content = arrival.item.content if arrival.item is not None else None
    return len(content) if isinstance(content, bytes) else 0
