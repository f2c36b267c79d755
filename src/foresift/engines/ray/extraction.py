"""Spread the computing of training's views over a cluster.

The driver lists the items, decodes video and owns the view cache, as it does on one machine. Items whose views
the cache lacks go to the workers, which send the cache's entries back. All else is the local code reading those
entries, so the model is the same.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from foresift.cores import in_batches, usable_cores
from foresift.engines.pool import Pool
from foresift.engines.ray.actors import resources
from foresift.engines.ray.cluster import connect
from foresift.engines.ray.workers import ray_pool
from foresift.sources.item import Item
from foresift.sources.kinds import Reading
from foresift.training.data.dataset import Dataset, FeaturesOf
from foresift.training.data.sampling import Extract
from foresift.views.cache import ViewCache
from foresift.views.features import Features
from foresift.views.runtime import fetch_networks
from foresift.views.view import View

T = TypeVar("T")
R = TypeVar("R")

_THREADS_PER_WORKER = 3  # Two calls are in flight, and a third is being read.


@contextmanager
def extract_on_ray(address: str | None = None, workers: int | None = None) -> Iterator[Extract]:
    """Join the cluster at `address`, or start a private one, and give the `extract` argument of `train`."""
    with connect(address, workers or usable_cores()):
        workers = workers or max(1, int(resources().get("CPU", 0)))
        yield partial(Dataset.with_views, spread=partial(_spread, workers=workers))


def _spread(
    function: Callable[[T, FeaturesOf], R],
    inputs: Iterable[T],
    reading: Reading,
    views: Sequence[View],
    cache: ViewCache,
    *,
    workers: int,
) -> Iterator[R]:
    """Yield `function(input, features_of)` in order. `features_of(items)` has `views` ready to take."""
    extractor = _Extractor(reading, views, cache, workers)
    # On an interrupt the extractor closes first, which frees the threads that wait for it.
    with ThreadPoolExecutor(_THREADS_PER_WORKER * workers) as threads, closing(extractor):
        yield from threads.map(lambda each: function(each, extractor.features_of), inputs)


@dataclass(frozen=True)
class _Computed:
    """A worker's result for one item. The first item of a call carries the new cache entries of them all."""

    error: str | None
    entries: dict[bytes, np.ndarray]


class _Extractor:
    """Starts its workers at the first item that needs them, so that training again from the cache starts none."""

    def __init__(self, reading: Reading, views: Sequence[View], cache: ViewCache, workers: int) -> None:
        self._reading, self._views, self._cache, self._workers = reading, views, cache, workers
        self._pool: Pool | None = None
        self._lock = threading.Lock()

    def features_of(self, items: Sequence[Item]) -> Features:
        held = _HeldEntries(self._cache)
        features, missing = Features(items, self._reading, held), []
        for row in range(len(items)):
            try:
                features.take(self._views, [row])
            except _NotCached:
                missing.append(row)
        calls = [
            (rows, self._started().submit([items[row] for row in rows], dict(held.entries)))
            for rows in in_batches(missing, self._reading.kind.batch)
        ]
        held.behind = None
        for rows, call in calls:
            for row, result in zip(rows, call.result(), strict=True):
                if isinstance(result, _Computed):  # Or else the pool's error verdict.
                    held.put(result.entries)
                    self._cache.put(result.entries)
                    features.computed.add(row)
                if result.error is not None:
                    features.errors[row] = result.error
        return features

    def close(self) -> None:
        with self._lock:
            self._pool = self._pool or Pool(())  # Once closed, it refuses any thread that comes late.
        self._pool.close()

    def _started(self) -> Pool:
        with self._lock:
            if self._pool is None:
                fetch_networks(self._views, pack=True)
                self._pool = ray_pool(partial(_compute, self._reading, self._views), self._workers)
            return self._pool


class _NotCached(Exception):
    pass


class _HeldEntries(ViewCache):
    """Cache entries in memory. While there is a cache `behind` it, it takes from that or raises `_NotCached`."""

    def __init__(self, behind: ViewCache | None) -> None:
        self.behind = behind
        self.entries: dict[bytes, np.ndarray] = {}

    def __bool__(self) -> bool:
        return True

    def get(self, key: bytes) -> np.ndarray | None:
        if self.behind is not None and key not in self.entries:
            if (vector := self.behind.get(key)) is None:
                raise _NotCached
            self.entries[key] = vector
        return self.entries.get(key)

    def put(self, vectors: Mapping[bytes, np.ndarray]) -> None:
        self.entries |= vectors


def _compute(
    reading: Reading, views: Sequence[View], items: Sequence[Item], known: dict[bytes, np.ndarray]
) -> list[_Computed]:
    held = _HeldEntries(None)
    held.put(known)
    features = Features(items, reading, held)
    features.take(views)
    new = {key: vector for key, vector in held.entries.items() if key not in known}
    return [_Computed(features.errors.get(row), {} if row else new) for row in range(len(items))]
