"""Share batches out among workers that may crash or hang. Both engines are this pool, with their own workers.

Each item gets exactly one result. After a failure, the items of the call go back to the queue one by one, for
any worker, until each has a result or `processes.blame` gives it an error.
"""

from __future__ import annotations

import itertools
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cache, partial
from queue import Empty, PriorityQueue
from typing import Any, Protocol

from foresift.columnar import packed
from foresift.errors import ForesiftError
from foresift.model.classifying import ActivePolicy
from foresift.model.verdict import Verdict
from foresift.processes import PATIENCE, Child, ChildFailure, Process, blame
from foresift.sources.item import Item
from foresift.sources.kinds import Kind
from foresift.views.cache import ViewCache

log = logging.getLogger(__name__)

Handler = Callable[..., list[Any]]
"""Takes items and the other arguments of `Pool.submit`, and gives one result for each item."""
Receive = Callable[[], list[Any]]
"""Waits for a call's results. Raises the handler's `ForesiftError`, or `ChildFailure` for any other fault."""


class CachingHandler:
    """The handler behind `Engine.submit`. It calls `work(items, policy, cache=)` with its own process's view cache."""

    def __init__(self, work: Handler, kind: Kind) -> None:
        self._work = work
        # Read in the driver, so that it also turns the cache off on other machines.
        self._allowed = not kind.tabular and os.environ.get("FORESIFT_CACHE_MB") != "0"

    def __call__(self, items: Sequence[Item], policy: ActivePolicy, cached: bool = False) -> list[Any]:
        return self._work(items, policy, cache=_process_cache() if cached and self._allowed else None)


class Worker(Protocol):
    """One process that holds the handler. One thread of the pool calls it."""

    depth: int
    """How many calls may be sent before the first is received."""

    def start(self) -> None:
        """Wait until it can take calls, at first and after each failure. An exception ends the pool."""

    def is_healthy(self) -> bool:
        """Whether a failure of the next call would be that call's doing."""

    def send(self, items: Sequence[Item], arguments: tuple[Any, ...]) -> tuple[int, Receive]:
        """Begin a call on the first items, one at least. Give their number."""

    def close(self) -> None:
        """End the process. Safe from any thread: a call under way fails."""


class LocalWorker:
    """A worker in a child process, which may have been `launched` ahead by `processes.head_start`."""

    depth = 1

    def __init__(self, handler: Handler, patience: float = PATIENCE, launched: Process | None = None) -> None:
        self._child = Child(partial(_yield_once, handler), patience, launched)

    def start(self) -> None:
        try:
            self._child.start()
        except (ForesiftError, OSError):
            return  # Each call tries again and reports the error, so a server outlives a shortage of memory.

    def is_healthy(self) -> bool:
        return True  # A call starts a new process if the last one is gone.

    def send(self, items: Sequence[Item], arguments: tuple[Any, ...]) -> tuple[int, Receive]:
        return len(items), partial(self.call, items, arguments)

    def call(self, items: Sequence[Item], arguments: tuple[Any, ...]) -> list[Any]:
        (results,) = self._child.call(packed(items), *arguments)
        return results

    def close(self) -> None:
        self._child.close()


@dataclass(frozen=True)
class _Batch:
    items: Sequence[Item]
    arguments: tuple[Any, ...]
    future: Future[list[Any]] = field(default_factory=Future)
    results: dict[int, Any] = field(default_factory=dict)


@dataclass(frozen=True, order=True)
class _Slice:
    """Some items of a batch; the oldest goes first. A `suspect` is one item of a call that failed."""

    number: int
    start: int
    stop: int = field(compare=False)
    batch: _Batch = field(compare=False)
    suspect: bool = field(compare=False, default=False)
    failures_alone: int = field(compare=False, default=0)

    @property
    def items(self) -> Sequence[Item]:
        return self.batch.items[self.start : self.stop]


class Pool:
    """Keeps each worker busy from a thread of its own. The result of a blamed item is an error verdict."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self.workers = len(workers)
        self._workers = workers
        self._queue: PriorityQueue[_Slice] = PriorityQueue()
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._open: set[Future[list[Any]]] = set()
        self._failure: Exception | None = None
        self._started = threading.Event()
        self._threads = [threading.Thread(target=self._attend, args=(each,), daemon=True) for each in workers]
        for thread in self._threads:
            thread.start()

    def wait_until_ready(self) -> None:
        """Return when the first worker is up. The others join as they can."""
        self._started.wait()
        if self._failure is not None:
            raise self._failure

    def submit(self, items: Sequence[Item], *arguments: Any) -> Future[list[Any]]:
        """Queue a batch. The future gives `handler(items, *arguments)`, and can be cancelled until work begins."""
        batch = _Batch(items, arguments)
        with self._lock:
            if self._failure is not None:
                batch.future.set_exception(self._failure)
            elif not items:
                batch.future.set_result([])
            else:
                self._open.add(batch.future)
                self._queue.put(_Slice(next(self._numbers), 0, len(items), batch))
        return batch.future

    def close(self) -> None:
        self._fail(ForesiftError("The workers have been shut down."))
        for worker in self._workers:
            worker.close()
        for thread in self._threads:  # None may be inside Ray when it shuts down.
            thread.join(5)

    def _fail(self, error: Exception) -> None:
        with self._lock:
            self._failure = self._failure or error
            abandoned = list(self._open)
        self._started.set()
        for _ in self._workers:  # A slice of no open batch only wakes a thread.
            self._queue.put(_Slice(-1, 0, 0, _Batch((), ())))
        for future in abandoned:
            if self._begin(future) and self._claim(future):
                future.set_exception(self._failure)

    def _begin(self, future: Future[list[Any]]) -> bool:
        """Mark a batch as running, unless it is over or cancelled."""
        with self._lock:
            if future in self._open and not (future.running() or future.set_running_or_notify_cancel()):
                self._open.remove(future)
            return future in self._open

    def _claim(self, future: Future[list[Any]]) -> bool:
        """Whether the caller is the one to complete a running batch."""
        with self._lock:
            was_open = future in self._open
            self._open.discard(future)
            return was_open

    def _attend(self, worker: Worker) -> None:
        try:
            while self._failure is None:
                worker.start()
                self._started.set()
                self._feed(worker)
        except Exception as error:
            self._fail(error)

    def _feed(self, worker: Worker) -> None:
        """Keep a worker busy until it fails, or the pool does."""
        sent: deque[tuple[_Slice, Receive]] = deque()
        healthy = True
        while self._failure is None and (healthy or sent):
            if healthy and len(sent) < worker.depth and (part := self._take(sent[0][0] if sent else None)):
                if part.suspect and not worker.is_healthy():
                    self._queue.put(part)
                    return
                count, receive = worker.send(part.items, part.batch.arguments)
                if count < len(part.items):
                    self._queue.put(replace(part, start=part.start + count))
                sent.append((replace(part, stop=part.start + count), receive))
            elif sent:
                part, receive = sent.popleft()
                try:
                    self._finish(part, receive())
                except ChildFailure as failure:
                    if healthy:
                        self._retry(part, failure)
                    else:  # It was only waiting behind the call that failed.
                        self._queue.put(part)
                    healthy = False
                except Exception as error:
                    if self._claim(part.batch.future):
                        part.batch.future.set_exception(error)

    def _take(self, ahead: _Slice | None) -> _Slice | None:
        """The next slice, if there is one that may follow that `ahead`. A suspect has its worker to itself."""
        if ahead and ahead.suspect:
            return None
        try:
            part = self._queue.get(block=not ahead)
        except Empty:
            return None
        if ahead and part.suspect:
            self._queue.put(part)
            return None
        return part if self._begin(part.batch.future) else None

    def _retry(self, part: _Slice, failure: ChildFailure) -> None:
        failures = part.failures_alone + part.suspect
        if error := blame("worker", failure, failures):
            self._finish(part, [Verdict.failed(item, error) for item in part.items])
            return
        if not part.suspect and self._failure is None:
            log.warning("A worker %s. Its items are tried again, one at a time.", failure)
        for start in range(part.start, part.stop):
            self._queue.put(replace(part, start=start, stop=start + 1, suspect=True, failures_alone=failures))

    def _finish(self, part: _Slice, results: list[Any]) -> None:
        batch = part.batch
        with self._lock:
            batch.results.update(enumerate(results, part.start))
            whole = len(batch.results) == len(batch.items)
        if whole and self._claim(batch.future):
            batch.future.set_result([batch.results[index] for index in range(len(batch.items))])


@cache
def _process_cache() -> ViewCache:
    return ViewCache()


def _yield_once(handler: Handler, *arguments: Any) -> Iterator[list[Any]]:
    yield packed(handler(*arguments))
