"""The loop of `run`, fed by callers in this process: what `serve` puts behind HTTP."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING

from foresift.engines.engine import Engine
from foresift.errors import ForesiftError
from foresift.model.model import CoreModel
from foresift.model.steering import Steering
from foresift.model.step import OrderedStep, Track
from foresift.records import Record
from foresift.sources.item import Item
from foresift.sources.source import Arrival, Source
from foresift.stream.checkpoint import RunOutput
from foresift.stream.loop import Loop
from foresift.stream.metrics import make_registry
from foresift.stream.recorder import Channel, Recorder

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


class _Requests(Source):
    """An endless source of callers' items, and the sink that answers each: records come in the items' order."""

    name = "requests"

    def __init__(self) -> None:
        self._items: queue.SimpleQueue[Item | None] = queue.SimpleQueue()
        self._answers: deque[Future[Record]] = deque()
        self._lock = threading.Lock()
        self._failure: Exception | None = None

    def put(self, item: Item) -> Future[Record]:
        with self._lock:
            if self._failure is not None:
                raise self._failure
            self._answers.append(answer := Future[Record]())
            self._items.put(item)
        return answer

    def arrivals(self) -> Iterator[Arrival]:
        return map(Arrival, iter(self._items.get, None))

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            self._answers.popleft().set_result(record)

    def sync(self) -> None:
        """An answer is the caller's to keep."""

    def close(self, failure: Exception | None = None) -> None:
        with self._lock:
            self._failure = failure or ForesiftError("The server is stopping.")
        self._items.put(None)
        while self._answers:
            self._answers.popleft().set_exception(self._failure)


class RequestLoop:
    """Runs the loop in a thread of its own. Any thread may call it. The engine stays the caller's to close."""

    def __init__(self, model: CoreModel, engine: Engine, adapt: bool = False) -> None:
        self._engine, self._largest = engine, model.kind.batch
        self._adapter = None
        if adapt:  # It needs SciPy and the tuning code, which other servers do not load.
            from foresift.stream.adapting import Adapter

            self._adapter = Adapter(model, late_labels=True)
        self._requests = _Requests()
        self._recorder = Recorder(OrderedStep(model, Steering(model, self._adapter)), [])
        self._closed = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def classify(self, items: Iterable[Item]) -> list[Record]:
        """The items' verdicts as JSON data, in order. `ForesiftError` if the engine cannot go on.

        Only enough items to keep the workers busy are taken at a time, so other callers get their turn.
        """
        requests, ahead = self._requests, 2 * self._largest * self._engine.workers
        answers: list[Future[Record]] = []
        for item in items:
            answers.append(requests.put(item))
            if len(answers) > ahead:
                answers[-ahead - 1].result()
        return [answer.result() for answer in answers]

    def feedback(self, labels: Sequence[tuple[str, str]]) -> int | None:
        """Take pairs of an id and a label. Give how many were of use, or None if nothing learns from them."""
        with self._recorder.step.steering.lock:
            return self._adapter.accept(labels) if self._adapter else None

    def registry(self) -> CollectorRegistry:
        return make_registry(self._recorder.tally)

    def close(self) -> None:
        """Finish the batches in flight. Requests that are still waiting fail."""
        self._closed = True
        self._thread.join()
        self._requests.close()

    def _run(self) -> None:
        while not self._closed:
            requests = self._requests
            self._recorder.channels = [Channel(requests, track=Track(backgrounds=None))]
            try:
                Loop(self._engine, self._recorder, self._largest).run(
                    RunOutput(requests), lambda: self._closed
                )
            except Exception as error:  # It fails the requests under way; later ones may find a worker again.
                self._recorder.step.abandon()
                self._requests = _Requests()
                requests.close(error)
