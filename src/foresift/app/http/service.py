"""Classify uploads for many requests at once, on one engine."""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from foresift.engines.engine import Engine
from foresift.model.classifying import ActivePolicy
from foresift.model.verdict import Verdict
from foresift.sources.decoders import Decoders
from foresift.sources.item import Item
from foresift.stream.drift.feedback import Label
from foresift.stream.steering import Fixed, Steering
from foresift.stream.tally import Tally

if TYPE_CHECKING:
    from foresift.model.model import Model


class Feedback(Protocol):
    def accept(self, labels: Sequence[Label]) -> int:
        """Take late labels, and give how many belong to known items. `UsageError` for an unknown concept."""


class TooManyItems(Exception):
    """One request holds more frames, windows or rows than its limit."""


class Service:
    """Any thread may call it. The steering and the feedback are called by one thread at a time."""

    def __init__(
        self,
        model: Model,
        engine: Engine,
        fps: float = 2.0,
        steering: Steering | None = None,
        feedback: Feedback | None = None,
    ) -> None:
        self.tally = Tally(model.tree.gates)
        self.workers = engine.workers
        self._engine, self._batch = engine, model.kind.batch
        self._decoders = Decoders(replace(model.reading, fps=fps), engine.workers)
        self._steering, self._feedback = steering or Fixed(ActivePolicy(model.policy)), feedback
        self._lock = threading.Lock()

    def classify(self, uploads: Iterable[tuple[str, bytes]], most_items: int) -> list[Verdict]:
        """The verdicts on named files, in order. A video, a sound or a table gives several."""
        began = time.monotonic()
        flights: deque[Future[list[Verdict]]] = deque()
        verdicts: list[Verdict] = []
        with closing(self._items(uploads, most_items)) as items:
            while batch := list(itertools.islice(items, self._batch)):
                flights.append(self._engine.submit(batch, self._steering.policy))
                if len(flights) > self.workers:
                    verdicts += flights.popleft().result()
        for flight in flights:
            verdicts += flight.result()
        self._observe(verdicts, time.monotonic() - began)
        return verdicts

    def take_feedback(self, labels: Sequence[Label]) -> int | None:
        """How many of the labels were of use, or None if nothing here learns from them."""
        with self._lock:
            return None if self._feedback is None else self._feedback.accept(labels)

    def close(self) -> None:
        self._decoders.close()
        self._engine.close()

    def _items(self, uploads: Iterable[tuple[str, bytes]], most: int) -> Generator[Item, None, None]:
        count = itertools.count(1)
        for name, data in uploads:
            with closing(self._decoders.unpack(name, data)) as pieces:  # Closing frees its decoder.
                for item, _ in pieces:
                    if next(count) > most:
                        raise TooManyItems
                    yield item

    def _observe(self, verdicts: Sequence[Verdict], lag: float) -> None:
        with self._lock:
            self.tally.lag = lag
            for verdict in verdicts:
                self.tally.add(verdict)
                self._steering.observe(verdict)
                if self._steering.next_turn is not None and self._steering.next_turn <= self.tally.items:
                    self._steering.turn()
