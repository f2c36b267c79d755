"""How many workers the machine has room for, an ordered map over threads, and BLAS held to one thread each."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    """Count the cores that this process may use, within its affinity mask and a container's CPU quota."""
    from joblib import cpu_count  # scikit-learn brings it. The standard library knows no quota.

    return int(cpu_count())


def map_on_threads(
    function: Callable[[T], R], inputs: Iterable[T], workers: int | None = None
) -> Iterator[R]:
    """Map lazily and in order, reading only a little ahead. Decoders and networks release the GIL."""
    workers = workers or usable_cores()
    pool = ThreadPoolExecutor(workers)
    waiting: deque[Future[R]] = deque()
    try:
        for value in inputs:
            waiting.append(pool.submit(function, value))
            while waiting and (len(waiting) > 3 * workers or waiting[0].done()):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class _OneBlasThread:
    """Holds NumPy's BLAS to one thread while any thread is inside, and then gives the process its own setting back.

    Where items run in parallel, BLAS's threads only spin, which triples the CPU time. `threadpool_limits` would look
    for the libraries at each use, for a millisecond, and two uses that overlap would leave the limit in force.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._limit = threading.Lock(), 0, ExitStack()

    @cached_property
    def _blas(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside and any(each.num_threads != 1 for each in self._blas.lib_controllers):
                # Only the thread that set a limit may lift it, and the first to come need not be the last to leave.
                keeper = self._limit.enter_context(ThreadPoolExecutor(1))
                limiter = keeper.submit(lambda: self._blas.limit(limits=1).__enter__()).result()
                self._limit.callback(keeper.submit, limiter.__exit__, None, None, None)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.close()


ONE_BLAS_THREAD = _OneBlasThread()


def in_batches(values: Iterable[T], size: int) -> Iterator[list[T]]:
    """Cut a stream into lists of `size`, the last of which may be shorter."""
    remaining = iter(values)
    while batch := list(islice(remaining, size)):
        yield batch
