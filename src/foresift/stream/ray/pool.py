"""Ray actors that all apply one function to batches of items: the whole model, or only its views."""

from __future__ import annotations

import itertools
import logging
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from queue import PriorityQueue
from typing import Any

from foresift.errors import ForesiftError
from foresift.model.policy import Policy
from foresift.model.verdict import Verdict
from foresift.sources.item import Item
from foresift.stream.child import PATIENCE, Child, ChildFailure
from foresift.stream.ray.actors import Actor, Lost, Troupe, Vigil, restart, store
from foresift.stream.ray.parcels import pack

log = logging.getLogger(__name__)

_WAITING_FOR = "a Ray worker, which needs a free CPU and memory for the model"

Handler = Callable[[Sequence[Item], Policy], list[Any]]
"""Gives one result for each item. That of a bad item is an error verdict."""


class Worker(Actor):
    """Its cargo is the handler. Calls are plain pickles: Ray's own are slow for many small arrays."""

    def work(self, call: bytes) -> bytes:
        handler = self.cargo
        try:
            reply = handler(*pickle.loads(call))
        except ForesiftError as error:
            reply = ForesiftError(str(error))
        except Exception as error:
            reply = ChildFailure(f"failed ({type(error).__name__}: {error})")
        return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)


@dataclass(frozen=True)
class _Batch:
    items: Sequence[Item]
    policy: Policy
    future: Future[list[Any]] = field(default_factory=Future)
    results: dict[int, Any] = field(default_factory=dict)


@dataclass(frozen=True, order=True)
class _Piece:
    """Some items of a batch. The oldest goes first. `failures` counts the calls that it did not survive."""

    number: int
    start: int
    stop: int = field(compare=False, default=0)
    batch: _Batch | None = field(compare=False, default=None)
    failures: int = field(compare=False, default=0)


class Pool:
    """Each worker has one call at a time, so a crash has few suspects.

    They go back to the queue one by one, for any worker. An item is blamed when it has twice, alone, ended a
    worker that had just answered, which neither a kill nor the loss of a machine brings about.
    """

    def __init__(self, handler: Handler, workers: int, patience: float = PATIENCE) -> None:
        self.workers = workers
        self._patience = patience
        self._troupe = Troupe()
        self._here = Child(partial(_once, handler), patience)
        self._queue: PriorityQueue[_Piece] = PriorityQueue()
        self._numbers = itertools.count()
        self._lock, self._here_lock = threading.Lock(), threading.Lock()
        self._open: set[Future[list[Any]]] = set()
        self._failure: Exception | None = None
        self._started = threading.Event()
        self._ready, self._vigil = 0, Vigil(_WAITING_FOR)
        self._stored = [store(handler)]
        actors = [self._troupe.spawn(Worker, num_cpus=1) for _ in range(workers)]
        self._threads = [threading.Thread(target=self._attend, args=(each,), daemon=True) for each in actors]
        for thread in self._threads:
            thread.start()

    def wait_until_ready(self) -> None:
        """Return when the first worker is up. The others join as the cluster finds room."""
        self._started.wait()
        if self._failure is not None:
            raise self._failure

    def submit(self, items: Sequence[Item], policy: Policy) -> Future[list[Any]]:
        batch = _Batch(items, policy)
        with self._lock:
            if self._failure is not None:
                batch.future.set_exception(self._failure)
            elif not items:
                batch.future.set_result([])
            else:
                self._open.add(batch.future)
                self._queue.put(_Piece(next(self._numbers), 0, len(items), batch))
        return batch.future

    def close(self) -> None:
        self._fail(ForesiftError("The workers have been shut down."))
        self._troupe.close()
        self._here.close()
        for _ in self._threads:
            self._queue.put(_Piece(-1, 0))
        for thread in self._threads:
            thread.join(5)

    def _fail(self, error: Exception) -> None:
        with self._lock:
            self._failure = self._failure or error
            abandoned, self._open = self._open, set()
        self._started.set()
        for future in abandoned:
            with suppress(InvalidStateError):  # Cancelled.
                future.set_exception(self._failure)

    def _attend(self, actor: Any) -> None:
        try:
            while self._failure is None:
                with suppress(Lost):
                    loaded = actor.load.options(max_task_retries=-1).remote(self._stored)
                    self._troupe.wait(loaded, tick=self._tick)
                    self._count_ready(+1)
                    while (piece := self._queue.get()).batch and self._work(actor, piece.batch, piece):
                        pass
                    self._count_ready(-1)
                self._troupe.closed.wait(0.1)
        except Exception as error:
            self._fail(error)

    def _count_ready(self, change: int) -> None:
        with self._lock:
            self._ready += change
            self._vigil = Vigil(_WAITING_FOR)
        self._started.set()

    def _tick(self) -> None:
        with self._lock:
            if not self._ready:
                self._vigil.tick()

    def _work(self, actor: Any, batch: _Batch, piece: _Piece) -> bool:
        """Do the first parcel of a piece. Return whether the actor is still to be trusted."""
        parcel = pack(batch.items[piece.start : piece.stop])
        if (stop := piece.start + max(1, len(parcel))) < piece.stop:
            self._queue.put(replace(piece, start=stop))
            piece = replace(piece, stop=stop)
        if piece.failures and not self._answers(actor):
            self._queue.put(piece)
            return False
        try:
            if parcel:
                results = self._call(actor, parcel, batch.policy)
            else:
                with self._here_lock:
                    (results,) = self._here.call([batch.items[piece.start]], batch.policy)
        except ChildFailure as failure:
            self._retry(batch, piece, failure)
            return False
        self._finish(batch, piece.start, results)
        return True

    def _answers(self, actor: Any) -> bool:
        try:
            self._troupe.wait(actor.load.remote(self._stored), self._patience)
        except (Lost, TimeoutError):
            return False
        return True

    def _call(self, actor: Any, parcel: list[Item], policy: Policy) -> list[Any]:
        answer = actor.work.remote(pickle.dumps((parcel, policy), pickle.HIGHEST_PROTOCOL))
        try:
            reply = pickle.loads(self._troupe.wait(answer, self._patience))
        except Lost as error:
            raise ChildFailure("crashed") from error
        except TimeoutError as error:
            restart(actor)
            raise ChildFailure(f"gave no answer in {self._patience:g} seconds", hung=True) from error
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _retry(self, batch: _Batch, piece: _Piece, failure: ChildFailure) -> None:
        if piece.failures == 2:
            item = batch.items[piece.start]
            error = f"The worker {failure} on this item. It may be damaged."
            self._finish(batch, piece.start, [Verdict(item.id, time=item.time, error=error)])
            return
        if not piece.failures:
            log.warning("A worker %s. Its items are tried again, one at a time.", failure)
        for start in range(piece.start, piece.stop):
            self._queue.put(replace(piece, start=start, stop=start + 1, failures=piece.failures + 1))

    def _finish(self, batch: _Batch, start: int, results: list[Any]) -> None:
        with self._lock:
            batch.results.update(enumerate(results, start))
            if len(batch.results) < len(batch.items) or batch.future not in self._open:
                return
            self._open.remove(batch.future)
        with suppress(InvalidStateError):  # Cancelled.
            batch.future.set_result([batch.results[index] for index in range(len(batch.items))])


def _once(handler: Handler, items: Sequence[Item], policy: Policy) -> Iterator[list[Any]]:
    """For a child process beside the driver, which does the files that cannot travel."""
    yield handler(items, policy)
