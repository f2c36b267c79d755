"""The loop: take batches from the sources in turn, keep the engine busy, and record verdicts in order."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass

from foresift.engines.engine import Engine
from foresift.model.classifying import ActivePolicy
from foresift.model.verdict import Verdict
from foresift.sources.item import Item
from foresift.sources.source import BACKLOG_SECONDS, Arrival
from foresift.stream.checkpoint import Output
from foresift.stream.recorder import Recorder, Track

BATCHES_PER_WORKER = 3
"""In flight at once, so that a worker has its next batch while an earlier, slower one is awaited."""
FLIGHT_SECONDS, LIVE_FLIGHT_SECONDS = 8.0, 0.9
"""Batches start at one item and grow while each is back within these seconds. Larger ones cost less per item."""
MAX_BYTES = 64 * 2**20
"""Undecoded messages that may wait in one queue. Frames are small, and bounded by their number."""


class Lane:
    """A bounded queue between one source's thread and the loop.

    When it is full the source waits or, if it cannot, its oldest item is dropped and counted.
    """

    def __init__(self, track: Track, length: int, wake: threading.Event) -> None:
        self.track, self.source = track, track.source
        self.received = 0
        self.dropped = 0
        self.error: Exception | None = None
        self._length = self.source.backlog or length
        self._wake = wake
        self._queue: deque[tuple[Arrival, float]] = deque()
        self._bytes = 0
        self._room = threading.Condition()
        self._open = True

    @property
    def is_empty(self) -> bool:
        return not self._queue

    @property
    def exhausted(self) -> bool:
        return not self._open and not self._queue

    @property
    def left(self) -> int | None:
        """How many arrivals remain, once the source has given its last."""
        return None if self._open else len(self._queue)

    def start(self) -> None:
        threading.Thread(target=self._fill, daemon=True).start()

    def take(self, path: str | None = None) -> tuple[Arrival, float] | None:
        """The oldest arrival and the `time.monotonic` at which it came, if there is one, and it is from `path`."""
        with self._room:
            if not self._queue or path not in (None, self._queue[0][0].path):
                return None
            taken = self._queue.popleft()
            self._bytes -= _weight(taken[0])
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


@dataclass(frozen=True)
class _Flight:
    """A `batch` of arrivals, each with whether it skips the engine, and the `verdicts` of the `size` others.

    It is `hasty` if overload has lowered its `policy`.
    """

    track: Track
    batch: list[tuple[Arrival, bool]]
    size: int
    policy: ActivePolicy
    hasty: bool
    verdicts: Future[list[Verdict]]
    arrived: float
    submitted: float


class Loop:
    """Runs in one thread, which the sources and the engine wake when they have something for it."""

    def __init__(self, engine: Engine, recorder: Recorder, largest_batch: int) -> None:
        self._engine, self._recorder, self._steering = engine, recorder, recorder.steering
        self._wake = threading.Event()
        self.lanes = tuple(Lane(track, 4 * largest_batch, self._wake) for track in recorder.tracks)
        self._turns = deque(self.lanes)
        self._flights: deque[_Flight] = deque()
        self._submitted = recorder.steering.count
        self._size, self._largest = 1, largest_batch
        is_live = any(lane.source.backlog or lane.source.prompt for lane in self.lanes)
        self._flight_seconds = LIVE_FLIGHT_SECONDS if is_live else FLIGHT_SECONDS

    def run(self, output: Output, stopping: Callable[[], bool]) -> bool:
        """Go on until the sources end, one fails, or `stopping` says so. Return whether they ended."""
        try:
            for lane in self.lanes:
                lane.start()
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

    def _turn_over(self, output: Output, stopping: Callable[[], bool]) -> bool:
        while True:
            self._wake.clear()
            self._collect(output)
            # The verdicts before a source's failure are still written.
            leaving = stopping() or any(lane.exhausted and lane.error for lane in self.lanes)
            if not leaving:
                self._feed()
            ended = all(lane.exhausted for lane in self.lanes)
            busy = {id(flight.track) for flight in self._flights}
            for lane in self.lanes:
                if lane.is_empty and id(lane.track) not in busy:
                    self._recorder.rest(output, lane.track, lane.exhausted)
            if not self._flights and (leaving or ended):
                return ended
            self._recorder.commit_if_due(output)
            self._wake.wait(0.1)

    def _collect(self, output: Output) -> None:
        while self._flights and self._flights[0].verdicts.done():
            flight, now = self._flights.popleft(), time.monotonic()
            self._recorder.record(output, flight.track, self._judged(flight), flight.hasty)
            self._recorder.tally.lag = now - flight.arrived
            if now - flight.submitted > self._flight_seconds:
                self._size = max(1, min(self._size, flight.size * 3 // 4))
            elif now - flight.submitted < self._flight_seconds / 2:
                self._size = min(self._largest, max(self._size, 2 * flight.size))

    def _judged(self, flight: _Flight) -> Iterator[tuple[Arrival, Verdict | None]]:
        """Pair each arrival with its own verdict, or with the one that it reuses."""
        fresh, reuse = iter(flight.verdicts.result()), flight.track.reuse
        for arrival, skipped in flight.batch:
            if arrival.item is None or not skipped:
                reuse.remember(arrival, verdict := None if arrival.item is None else next(fresh))
            elif (verdict := reuse.recall(arrival.item.part)) is None:
                (verdict,) = self._engine.submit([arrival.item], flight.policy).result()
                reuse.mend(verdict)
            yield arrival, verdict

    def _feed(self) -> None:
        idle = 0
        while idle < len(self._turns) and len(self._flights) < BATCHES_PER_WORKER * self._engine.workers:
            # Only frames that skip the engine take a batch past its size.
            if not (room := self._steering.room(self._submitted, 2 * self._largest)):
                return
            self._turns.rotate(-1)
            idle = 0 if self._submit(self._turns[-1], room) else idle + 1

    def _submit(self, lane: Lane, room: int) -> bool:
        if (taken := lane.take()) is None:
            return False
        arrived, now = taken[1], time.monotonic()
        usual = self._steering.policy(self._submitted)
        policy = self._steering.policy(self._submitted, self._overload(lane, now - arrived, now))
        batch: list[tuple[Arrival, bool]] = []
        items: list[Item] = []
        held, size = 0, self._steering.batch_size(self._engine.workers, self._size)
        if (left := lane.left) is not None:  # Small batches at the end let the workers finish together.
            size = min(size, max(4, left // self._engine.workers))
        while taken is not None:
            arrival = taken[0]
            batch.append((arrival, skipped := lane.track.reuse.can_skip(arrival, policy.version)))
            held += _weight(arrival)
            self._submitted += arrival.item is not None
            if arrival.item is not None and not skipped:
                items.append(arrival.item)
            if len(batch) >= room or held >= MAX_BYTES // 4:
                break
            if len(items) < size:
                taken = lane.take()
            else:  # The boxes of one picture share its decoding, if they are in one batch.
                is_box = isinstance(items[-1].content, str) and items[-1].part.box
                taken = lane.take(arrival.path) if is_box else None
        if items:
            verdicts = self._engine.submit(items, policy, lane.source.cached)
        else:
            verdicts = Future[list[Verdict]]()
            verdicts.set_result([])
        verdicts.add_done_callback(lambda _: self._wake.set())
        self._flights.append(
            _Flight(lane.track, batch, len(items), policy, policy is not usual, verdicts, arrived, now)
        )
        return True

    def _overload(self, lane: Lane, waited: float, now: float) -> int:
        """The steps by which a batch's budget is lowered. Only cameras need that: files and brokers can wait."""
        if not lane.source.backlog:
            return 0
        overload = self._steering.overload
        before, level = overload.level, overload.update(waited, now)
        if level < before:  # A still scene must not keep the verdict that it got in haste.
            for other in self.lanes:
                if other.source.backlog:
                    other.track.reuse.expire()
        self._recorder.tally.overload = level
        return level
