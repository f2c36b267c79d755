"""The loop: take batches from the sources in turn, keep the engine busy, and record verdicts in order."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING

from foresift.engines.engine import Engine
from foresift.model.verdict import Verdict
from foresift.sources.item import Item
from foresift.sources.source import Arrival
from foresift.stream.lane import MAX_BYTES, weight
from foresift.stream.output import Output
from foresift.stream.recorder import Recorder, Track
from foresift.stream.steering import Overload

if TYPE_CHECKING:
    from foresift.model.classifying import ActivePolicy

BATCHES_PER_WORKER = 3
FLIGHT_SECONDS = 8.0
CAMERA_FLIGHT_SECONDS = 0.9
"""Batches start at one item and grow, as long as each is back within these seconds."""


@dataclass(frozen=True)
class _Flight:
    track: Track
    batch: list[tuple[Arrival, bool]]
    size: int
    verdicts: Future[list[Verdict]]
    arrived: float
    submitted: float


class Loop:
    """Runs in one thread. The sources and the engine set `wake` when they have something for it."""

    def __init__(
        self,
        engine: Engine,
        recorder: Recorder,
        output: Output,
        overload: Overload,
        wake: threading.Event,
        largest_batch: int,
    ) -> None:
        self._engine, self._recorder, self._output, self._overload = engine, recorder, output, overload
        self._wake = wake
        self._turns = deque(recorder.tracks)
        self._flights: deque[_Flight] = deque()
        self._submitted = recorder.count
        self._size, self._largest = 1, largest_batch
        has_camera = any(track.lane.source.backlog for track in recorder.tracks)
        self._flight_seconds = CAMERA_FLIGHT_SECONDS if has_camera else FLIGHT_SECONDS

    def run(self, stopping: Callable[[], bool]) -> bool:
        """Go on until the sources end, one fails, or `stopping` says so. Return whether they ended."""
        lanes = [track.lane for track in self._turns]
        while True:
            self._wake.clear()
            self._collect()
            # The verdicts before a source's failure are still written.
            leaving = stopping() or any(lane.exhausted and lane.error for lane in lanes)
            if not leaving:
                self._feed()
            ended = all(lane.exhausted for lane in lanes)
            if not self._flights and (leaving or ended):
                break
            self._recorder.commit_if_due(self._output)
            self._wake.wait(0.1)
        errors = [lane.error for lane in lanes if lane.error]
        finished = ended and not errors and not any(lane.source.endless for lane in lanes)
        for lane in lanes:
            lane.shut()
        self._recorder.conclude(self._output, finished)
        if errors:
            raise errors[0]
        return finished

    def _collect(self) -> None:
        while self._flights and self._flights[0].verdicts.done():
            flight, now = self._flights.popleft(), time.monotonic()
            self._recorder.record(self._output, flight.track, flight.batch, flight.verdicts.result())
            self._recorder.tally.lag = now - flight.arrived
            if now - flight.submitted > self._flight_seconds:
                self._size = max(1, min(self._size, flight.size * 3 // 4))
            elif now - flight.submitted < self._flight_seconds / 2:
                self._size = min(self._largest, max(self._size, 2 * flight.size))

    def _feed(self) -> None:
        idle = 0
        while idle < len(self._turns) and len(self._flights) < BATCHES_PER_WORKER * self._engine.workers:
            if not (room := self._room()):
                return
            self._turns.rotate(-1)
            idle = 0 if self._submit(self._turns[-1], room) else idle + 1

    def _room(self) -> int:
        """How many items the next batch may hold: none while draining before a turn of the steering."""
        steering = self._recorder.steering
        if steering.next_turn is not None and steering.next_turn <= self._submitted and not self._flights:
            before = steering.policy
            steering.turn()
            if steering.policy is not before:
                for track in self._turns:
                    track.reuse.expire(drained=True)
        most = 2 * self._largest  # Only frames that skip the engine take a batch past its size.
        return most if steering.next_turn is None else max(0, min(most, steering.next_turn - self._submitted))

    def _submit(self, track: Track, room: int) -> bool:
        if (taken := track.lane.take()) is None:
            return False
        arrived, now = taken[1], time.monotonic()
        policy = self._policy(track, now - arrived, now)
        batch: list[tuple[Arrival, bool]] = []
        items: list[Item] = []
        held, size = 0, self._size
        if (left := track.lane.left) is not None:  # Small batches at the end let the workers finish together.
            size = min(size, max(4, left // self._engine.workers))
        while taken is not None:
            arrival = taken[0]
            batch.append((arrival, skipped := track.reuse.can_skip(arrival)))
            held += weight(arrival)
            self._submitted += arrival.item is not None
            if arrival.item is not None and not skipped:
                items.append(arrival.item)
            full = len(items) >= size or len(batch) >= room or held >= MAX_BYTES // 4
            taken = None if full else track.lane.take()
        if items:
            verdicts = self._engine.submit(items, policy)
        else:
            verdicts = Future[list[Verdict]]()
            verdicts.set_result([])
        verdicts.add_done_callback(lambda _: self._wake.set())
        self._flights.append(_Flight(track, batch, len(items), verdicts, arrived, now))
        return True

    def _policy(self, track: Track, waited: float, now: float) -> ActivePolicy:
        """Only cameras get a lower budget: files and brokers can wait."""
        usual, level = self._recorder.steering.policy, self._overload.level
        if not track.lane.source.backlog:
            return usual
        policy = self._overload.choose(usual, waited, now)
        if self._overload.level < level:
            for other in self._turns:
                if other.lane.source.backlog:
                    other.reuse.expire(drained=False)
        return policy
