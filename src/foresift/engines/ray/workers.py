"""The pool's workers as Ray actors. They cannot see the driver's disk, so files travel as bytes."""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from foresift.engines.pool import Handler, LocalWorker, Pool, Receive
from foresift.engines.ray.actors import Actor, ActorGroup, Lost, Timeout, restart, store
from foresift.errors import ForesiftError, ItemError
from foresift.processes import PATIENCE, ChildFailure
from foresift.sources.item import Item, Sound
from foresift.sources.media.formats import open_file

_WAITING_FOR = "a Ray worker, which needs a free CPU and memory for the model"

CALL_BYTES = 16 * 2**20
"""A call takes no further item once it holds this much."""
MAX_FILE_BYTES = 64 * 2**20
"""A larger file does not travel."""


def ray_pool(handler: Handler, workers: int, patience: float = PATIENCE) -> Pool:
    """Start a pool on the cluster that this process has joined. Workers join as the cluster finds room."""
    shared = _Shared(handler, patience)
    return Pool([_RemoteWorker(shared) for _ in range(workers)])


class Worker(Actor):
    """Its payload is the handler. Calls are plain pickles: Ray's own are slow for many small arrays."""

    def work(self, call: bytes) -> bytes:
        handler = self.payload
        try:
            reply = handler(*pickle.loads(call))
        except ForesiftError as error:
            reply = ForesiftError(str(error))
        except Exception as error:
            reply = ChildFailure(f"failed ({type(error).__name__}: {error})")
        return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)


class _Shared:
    """What a pool's workers have in common. One child process beside the driver does the files that cannot travel."""

    def __init__(self, handler: Handler, patience: float) -> None:
        self.group, self.stored, self.patience = ActorGroup(), [store(handler)], patience
        self._local, self._local_lock = LocalWorker(handler, patience), threading.Lock()
        self._ready: set[object] = set()
        self._timeout, self._lock = Timeout(_WAITING_FOR), threading.Lock()

    def mark(self, worker: object, ready: bool) -> None:
        with self._lock:
            if ready != (worker in self._ready):
                self._ready ^= {worker}
                self._timeout = Timeout(_WAITING_FOR)

    def check(self) -> None:
        """Waiting is a fault only while no worker at all is ready."""
        with self._lock:
            if not self._ready:
                self._timeout.check()

    def call_here(self, items: Sequence[Item], arguments: tuple[Any, ...]) -> list[Any]:
        with self._local_lock:
            return self._local.call(items, arguments)

    def close(self) -> None:
        self.group.close()
        self._local.close()


class _RemoteWorker:
    """The driver's side of one actor."""

    depth = 2  # One call under way and one on its way, so that it never waits for a transfer.

    def __init__(self, shared: _Shared) -> None:
        self._shared, self._group = shared, shared.group
        self._actor = self._group.spawn(Worker, num_cpus=1)

    def start(self) -> None:
        self._shared.mark(self, ready=False)
        while not self._group.closed.is_set():
            with suppress(Lost):
                loaded = self._actor.load.options(max_task_retries=-1).remote(self._shared.stored)
                self._group.wait(loaded, check=self._shared.check)
                self._shared.mark(self, ready=True)
                return
            self._group.closed.wait(0.1)

    def is_healthy(self) -> bool:
        try:
            self._group.wait(self._actor.load.remote(self._shared.stored), self._shared.patience)
        except (Lost, TimeoutError):
            return False
        return True

    def send(self, items: Sequence[Item], arguments: tuple[Any, ...]) -> tuple[int, Receive]:
        if not (packed := pack(items)):
            return 1, partial(self._shared.call_here, items[:1], arguments)
        answer = self._actor.work.remote(pickle.dumps((packed, *arguments), pickle.HIGHEST_PROTOCOL))
        return len(packed), partial(self._receive, answer)

    def close(self) -> None:
        self._shared.close()

    def _receive(self, answer: Any) -> list[Any]:
        try:
            reply = pickle.loads(self._group.wait(answer, self._shared.patience))
        except Lost as error:
            raise ChildFailure("crashed") from error
        except TimeoutError as error:
            restart(self._actor)
            raise ChildFailure(f"gave no answer in {self._shared.patience:g} seconds") from error
        if isinstance(reply, Exception):
            raise reply
        return reply


def pack(items: Iterable[Item]) -> list[Item]:
    """As many of the first items as fit one call, with their files' bytes. Empty if the first cannot travel."""
    packed: list[Item] = []
    # The parts of one file share its bytes, which a pickle then holds once.
    files: dict[str, Item | None] = {}
    held = 0
    for item in items:
        if held >= CALL_BYTES:
            break
        if not isinstance(path := item.content, str):
            held += _size(item)
        else:
            if path not in files:
                files[path] = _load(item, path)
                held += _size(files[path])
            if (file := files[path]) is None:
                break
            item = replace(item, content=file.content, error=file.error)
        packed.append(item)
    return packed


def _size(item: Item | None) -> int:
    content = item and (item.content.samples if isinstance(item.content, Sound) else item.content)
    return len(content) if isinstance(content, bytes) else getattr(content, "nbytes", 0)


def _load(item: Item, path: str) -> Item | None:
    try:
        with open_file(path) as file:
            size = os.fstat(file.fileno()).st_size
            # A file that is longer than it says, or still grows, is better read in place as well.
            if size > MAX_FILE_BYTES or len(data := file.read(size + 1)) > size:
                return None
    except ItemError as error:
        return replace(item, content=None, error=str(error))
    except OSError:
        return None
    return replace(item, content=data)
