"""Ray actors that all apply one function to batches of items: the whole model, or only its views."""

from __future__ import annotations

import itertools
import logging
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from queue import Empty, PriorityQueue
from typing import Any

from foresift.engines.ray.actors import Actor, Lost, Troupe, Vigil, restart, store
from foresift.engines.ray.parcels import pack
from foresift.errors import ForesiftError
from foresift.model.classifying import ActivePolicy
from foresift.model.verdict import Verdict
from foresift.processes import PATIENCE, Child, ChildFailure
from foresift.sources.item import Item

log = logging.getLogger(__name__)

_WAITING_FOR = "a Ray worker, which needs a free CPU and memory for the model"

Handler = Callable[[Sequence[Item], ActivePolicy], list[Any]]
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
    policy: ActivePolicy
    future: Future[list[Any]] = field(default_factory=Future)
    results: dict[int, Any] = field(default_factory=dict)


@dataclass(frozen=True, order=True)
class _Piece:
    """Some items of a batch. The oldest goes first. `failures` counts the calls that it did not survive."""

    number: int
    start: int
    stop: int = field(compare=False)
    batch: _Batch = field(compare=False)
    failures: int = field(compare=False, default=0)

    @property
    def items(self) -> Sequence[Item]:
        return self.batch.items[self.start : self.stop]


class Pool:
    """Each worker has one call under way and one on its way, so it never waits for a transfer.

    After a crash the items go back to the queue one by one, for any worker. An item is blamed when it has
    twice, alone, ended a worker that had just answered, which neither a kill nor a lost machine brings about.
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

    def submit(self, items: Sequence[Item], policy: ActivePolicy) -> Future[list[Any]]:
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
                    self._serve(actor)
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

    def _serve(self, actor: Any) -> None:
        """Keep an actor busy until it fails, or the pool does."""
        sent: deque[tuple[_Piece, Callable[[], list[Any]]]] = deque()
        sound = True
        while self._failure is None and (sound or sent):
            if sound and (piece := self._take([piece for piece, _ in sent])):
                if piece.failures and not self._answers(actor):
                    self._queue.put(piece)
                    return
                sent.append(self._send(actor, piece))
            elif sent:
                piece, receive = sent.popleft()
                try:
                    self._finish(piece, receive())
                except ChildFailure as failure:
                    if sound:
                        self._retry(piece, failure)
                    else:  # It was only waiting behind the call that failed.
                        self._queue.put(piece)
                    sound = False

    def _take(self, sent: list[_Piece]) -> _Piece | None:
        """The next piece, if there is one that may follow those sent. A suspect has its worker to itself."""
        if len(sent) > 1 or (sent and sent[0].failures):
            return None
        try:
            piece = self._queue.get(block=not sent, timeout=0.25)
        except Empty:
            return None
        if sent and piece.failures:
            self._queue.put(piece)
            return None
        return piece

    def _send(self, actor: Any, piece: _Piece) -> tuple[_Piece, Callable[[], list[Any]]]:
        """Start on a piece's first parcel, and put the rest back. Give that part and a way to its results."""
        parcel = pack(piece.items)
        if (stop := piece.start + max(1, len(parcel))) < piece.stop:
            self._queue.put(replace(piece, start=stop))
            piece = replace(piece, stop=stop)
        if not parcel:
            return piece, partial(self._do_here, piece)
        answer = actor.work.remote(pickle.dumps((parcel, piece.batch.policy), pickle.HIGHEST_PROTOCOL))
        return piece, partial(self._receive, actor, answer)

    def _do_here(self, piece: _Piece) -> list[Any]:
        with self._here_lock:
            (results,) = self._here.call(piece.items, piece.batch.policy)
        return results

    def _answers(self, actor: Any) -> bool:
        try:
            self._troupe.wait(actor.load.remote(self._stored), self._patience)
        except (Lost, TimeoutError):
            return False
        return True

    def _receive(self, actor: Any, answer: Any) -> list[Any]:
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

    def _retry(self, piece: _Piece, failure: ChildFailure) -> None:
        if piece.failures == 2:
            (item,) = piece.items
            error = f"The worker {failure} on this item. It may be damaged."
            self._finish(piece, [Verdict.failed(item, error)])
            return
        if not piece.failures:
            log.warning("A worker %s. Its items are tried again, one at a time.", failure)
        for start in range(piece.start, piece.stop):
            self._queue.put(replace(piece, start=start, stop=start + 1, failures=piece.failures + 1))

    def _finish(self, piece: _Piece, results: list[Any]) -> None:
        batch = piece.batch
        with self._lock:
            batch.results.update(enumerate(results, piece.start))
            if len(batch.results) < len(batch.items) or batch.future not in self._open:
                return
            self._open.remove(batch.future)
        with suppress(InvalidStateError):  # Cancelled.
            batch.future.set_result([batch.results[index] for index in range(len(batch.items))])


def _once(handler: Handler, items: Sequence[Item], policy: ActivePolicy) -> Iterator[list[Any]]:
    """For a child process beside the driver, which does the files that cannot travel."""
    yield handler(items, policy)
