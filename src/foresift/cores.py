"""How many workers the machine has room for, and an ordered map over threads."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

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


def in_batches(values: Iterable[T], size: int) -> Iterator[list[T]]:
    """Cut a stream into lists of `size`, the last of which may be shorter."""
    remaining = iter(values)
    while batch := list(islice(remaining, size)):
        yield batch
