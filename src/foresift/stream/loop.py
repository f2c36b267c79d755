"""The loop: take batches from the sources in turn, keep the engine busy, and record verdicts in order."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from foresift.engines.engine import Engine
from foresift.model.classifying import ActivePolicy
from foresift.model.step import BATCHES_PER_WORKER, Batch, OrderedStep
from foresift.model.verdict import Verdict
from foresift.sources.item import WHOLE, Item
from foresift.sources.source import BACKLOG_SECONDS, Arrival, Source
from foresift.stream.checkpoint import RunOutput
from foresift.stream.overload import Overload
from foresift.stream.recorder import Channel, Recorder

FLIGHT_SECONDS, LIVE_FLIGHT_SECONDS = 8.0, 0.9
"""Batches start at one item and grow while each is back within these seconds. Larger ones cost less per item."""
MAX_BYTES = 64 * 2**20
"""Undecoded messages that may wait in one queue. Frames are small, and bounded by their number."""


class Lane:
    """A bounded queue between one source's thread and the loop.

    When it is full the source waits or, if it cannot, its oldest item is dropped and counted.
    """

    def __init__(self, channel: Channel, length: int, wake: threading.Event) -> None:
        self.channel, self.source = channel, channel.source
        self.received = 0
        self.dropped = 0
        self.error: Exception | None = None
        self._length = self.source.backlog or length
        self._wake = wake
        self._queue: deque[tuple[Arrival, float]] = deque()
        self._bytes = 0
        self._lock = threading.Lock()
        self._room = threading.Condition(self._lock)
        self._open = True

    @property
    def oldest(self) -> float | None:
        """The `time.monotonic` at which the oldest waiting arrival came, if there is one."""
        with self._lock:
            return self._queue[0][1] if self._queue else None

    @property
    def exhausted(self) -> bool:
        return not self._open and not self._queue

    @property
    def left(self) -> int | None:
        """How many arrivals remain, once the source has given its last."""
        return None if self._open else len(self._queue)

    def start(self, step: OrderedStep) -> None:
        threading.Thread(target=self._fill, args=(step,), daemon=True).start()

    def take(self, path: str | None = None) -> Arrival | None:
        """The oldest arrival, if there is one, and it is from `path`. Call `make_room` after the last of a batch."""
        with self._lock:
            if not self._queue or path not in (None, self._queue[0][0].path):
                return None
            taken = self._queue.popleft()[0]
            self._bytes -= _weight(taken)
            return taken

    def make_room(self) -> None:
        """Wake the source if it waits. For each arrival, the two threads would spend their time taking turns."""
        with self._lock:
            self._room.notify()

    def shut(self) -> None:
        """Accept no more. What a camera still has queued is dropped; other sources will give theirs again."""
        with self._lock:
            self._open = False
            if self.source.backlog:
                self.dropped += sum(arrival.item is not None for arrival, _ in self._queue)
            self._queue.clear()
            self._room.notify()

    def _fill(self, step: OrderedStep) -> None:
        try:
            arrivals = self.source.arrivals()
            for arrival in step.with_backgrounds(self.channel.track, arrivals, live=self.source.endless):
                if not self._put(arrival):
                    break
        except Exception as error:
            if self._open:
                self.error = error
        finally:
            self._open = False
            self._wake.set()

    def _put(self, arrival: Arrival) -> bool:
        with self._lock:
            while self._open and self._is_full():
                if self.source.backlog:
                    self._drop_oldest()
                else:
                    self._room.wait()
            if not self._open:
                return False
            self._queue.append((arrival, time.monotonic()))
            self._bytes += _weight(arrival)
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


def _weight(arrival: Arrival) -> int:
    """The bytes of an undecoded message."""
    content = arrival.item.content if arrival.item is not None else None
    return len(content) if isinstance(content, bytes) else 0


class _Flight(NamedTuple):
    """A batch of a lane, with the `time.monotonic` at which its first item `arrived`, and at which it was `sent`."""

    lane: Lane
    batch: Batch
    arrived: float
    sent: float


class Loop:
    """Runs in one thread, which the sources and the engine wake when they have something for it."""

    def __init__(self, engine: Engine, recorder: Recorder, largest_batch: int) -> None:
        self._engine, self._recorder, self._step = engine, recorder, recorder.step
        self._overload = Overload(recorder.step.steering.cheaper)
        self._wake = threading.Event()
        self.lanes = tuple(Lane(each, 4 * largest_batch, self._wake) for each in recorder.channels)
        self._turns = deque(self.lanes)
        self._flights: deque[_Flight] = deque()
        for lane in self.lanes:
            lane.channel.track.submit = partial(_submit, engine, lane.source)
        self._size, self._largest = 1, largest_batch
        is_live = any(lane.source.backlog or lane.source.prompt for lane in self.lanes)
        self._flight_seconds = LIVE_FLIGHT_SECONDS if is_live else FLIGHT_SECONDS

    def run(self, output: RunOutput, stopping: Callable[[], bool]) -> bool:
        """Go on until the sources end, one fails, or `stopping` says so. Return whether they ended."""
        try:
            for lane in self.lanes:
                lane.start(self._step)
            ended = self._turn_over(output, stopping)
        finally:
            for lane in self.lanes:
                lane.shut()
        errors = [lane.error for lane in self.lanes if lane.error]
        finished = ended and not errors and not any(lane.source.endless for lane in self.lanes)
        self._recorder.conclude(output, finished)
        if errors:
            raise errors[0]
        return finished

    def by_source(self) -> dict[str, tuple[int, int]]:
        """Each source's counts of items received and dropped."""
        counts: dict[str, tuple[int, int]] = {}
        for lane in self.lanes:
            received, dropped = counts.get(lane.source.name, (0, 0))
            counts[lane.source.name] = received + lane.received, dropped + lane.dropped
        return counts

    def _turn_over(self, output: RunOutput, stopping: Callable[[], bool]) -> bool:
        while True:
            self._wake.clear()
            self._collect(output)
            # The verdicts before a source's failure are still written.
            leaving = stopping() or any(lane.exhausted and lane.error for lane in self.lanes)
            if not leaving:
                self._feed()
            ended = all(lane.exhausted for lane in self.lanes)
            busy = {flight.lane for flight in self._flights}
            for lane in self.lanes:
                if lane.oldest is None and lane not in busy:
                    self._recorder.rest(output, lane.channel, lane.exhausted)
            if not self._flights and (leaving or ended):
                return ended
            self._recorder.commit_if_due(output)
            self._wake.wait(0.1)

    def _collect(self, output: RunOutput) -> None:
        while self._flights and self._flights[0].batch.verdicts.done():
            flight, now = self._flights.popleft(), time.monotonic()
            self._recorder.record(output, flight.lane.channel, self._step.judge(flight.batch))
            self._recorder.tally.lag, size = now - flight.arrived, len(flight.batch.items)
            if now - flight.sent > self._flight_seconds:
                self._size = max(1, min(self._size, size * 3 // 4))
            elif now - flight.sent < self._flight_seconds / 2:
                self._size = min(self._largest, max(self._size, 2 * size))

    def _feed(self) -> None:
        idle = 0
        while idle < len(self._turns) and len(self._flights) < BATCHES_PER_WORKER * self._engine.workers:
            lane, arrived = self._turns[0], self._turns[0].oldest
            if arrived is not None:
                # Only frames that skip the engine take a batch past its size.
                batch = self._step.open(lane.channel.track, 2 * self._largest, self._lowered(lane, arrived))
                if batch is None:
                    return
                self._fill(lane, batch)
                lane.make_room()
                self._step.send(batch)
                batch.verdicts.add_done_callback(lambda _: self._wake.set())
                self._flights.append(_Flight(lane, batch, arrived, time.monotonic()))
            self._turns.rotate(-1)
            idle = idle + 1 if arrived is None else 0

    def _fill(self, lane: Lane, batch: Batch) -> None:
        held, size = 0, self._step.steering.batch_size(self._engine.workers, self._size)
        if (left := lane.left) is not None:  # Small batches at the end let the workers finish together.
            size = min(size, max(4, left // self._engine.workers))
        arrival = lane.take()
        while arrival is not None:
            batch.add(arrival)
            held += _weight(arrival)
            if batch.is_full or held >= MAX_BYTES // 4:
                return
            if len(batch.items) < size:
                arrival = lane.take()
            else:  # The boxes or zones of one picture share its decoding, if they are in one batch.
                is_part = batch.items[-1].path and batch.items[-1].part != WHOLE
                arrival = lane.take(arrival.path) if is_part else None

    def _lowered(self, lane: Lane, arrived: float) -> int:
        """The steps by which a batch's budget is lowered. Only cameras need that: files and brokers can wait."""
        if not lane.source.backlog:
            return 0
        before, now = self._overload.level, time.monotonic()
        self._recorder.tally.overload = level = self._overload.update(now - arrived, now)
        if level < before:  # A still scene must not keep the verdict that it got in haste.
            for other in self.lanes:
                if other.source.backlog:
                    other.channel.track.reuse.expire()
        return level


def _submit(
    engine: Engine, source: Source, items: Sequence[Item], policy: ActivePolicy
) -> Future[list[Verdict]]:
    return engine.submit(items, policy, source.cached)
