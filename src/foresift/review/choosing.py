"""Choose the items most worth labelling next: those of high expected cost, and some unfamiliar ones."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.cores import in_batches, map_on_threads
from foresift.errors import ForesiftError, UsageError
from foresift.model.model import Model
from foresift.model.verdict import Verdict
from foresift.progress import progress
from foresift.sources.item import Item
from foresift.sources.tables.cells import as_text
from foresift.training.scaling import SampleScale
from foresift.views.cache import ViewCache
from foresift.views.features import Features

log = logging.getLogger(__name__)

MAX_PICKS = 2_000
UNFAMILIAR_SHARE = 0.2
_ROUND = 128
_NAMED_ERRORS = 20


@dataclass(frozen=True, eq=False)
class Pick:
    """An item worth labelling. `entry` is its file or row; the verdict's `time` says where in it."""

    entry: Item
    verdict: Verdict
    expected_cost: float


@dataclass(frozen=True, eq=False)
class Review:
    """The picks, the most useful first, out of `items` that were read. `errors` counts the others."""

    picks: list[Pick]
    items: int
    errors: int


def choose_for_review(
    model: Model, sources: Sequence[str], count: int, fps: float, workers: int | None
) -> Review:
    """Classify files, folders or tables, and keep `count` items. Memory does not grow with the sources."""
    if not 1 <= count <= MAX_PICKS:
        raise UsageError(f"The number of items is {count:,}. Give 1 to {MAX_PICKS:,}.")
    if any("://" in source and not os.path.lexists(source) for source in sources):
        raise UsageError("A sheet points to files, so a camera or a broker cannot be reviewed. Give files.")
    listings = [model.kind.entries(source) for source in sources]
    sizes = [model.kind.count(source) for source in sources]
    model.prepare()
    with (
        closing(ViewCache()) as cache,
        threadpool_limits(1),
        progress("Reviewing", None if None in sizes else sum(filter(None, sizes))) as advance,
    ):
        chooser = _Chooser(model, count, cache, workers)
        batches = _batches(model, listings, fps, advance)
        for judged in map_on_threads(chooser.judge, batches, workers):
            for item, pick in judged:
                chooser.consider(item, pick)
        return chooser.finish()


def _batches(
    model: Model, listings: Sequence[Iterator[Item]], fps: float, advance: Callable[[float], None]
) -> Iterator[list[tuple[Item, Item]]]:
    """Batches of items, each with the entry that it came from."""

    def pairs() -> Iterator[tuple[Item, Item]]:
        for listing in listings:
            for entry in listing:
                if isinstance(entry.content, str) and not _can_be_listed(entry.content):
                    entry = Item(
                        entry.id, error="A sheet cannot hold this path. Rename the file or its folder."
                    )
                for item in replace(model.reading, fps=fps).expand(entry):
                    yield entry, item
                advance(1)

    return in_batches(pairs(), model.kind.batch)


def _can_be_listed(path: str) -> bool:
    """A table's reader takes only UTF-8, and strips spaces."""
    text = "./" + os.fsencode(path).decode(errors="surrogateescape")
    return as_text(text) == text


@dataclass(eq=False)
class _Chooser:
    """Candidates wait in rounds, so that the outcome does not depend on the number of workers."""

    model: Model
    count: int
    cache: ViewCache
    workers: int | None
    items: int = 0
    errors: int = 0
    waiting: list[tuple[Item, Pick]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._scale = SampleScale(self.model.trained)
        reach = reach_of_copies(self._scale.sample)
        self._lists = {unfamiliar: Shortlist[Pick](self.count, reach) for unfamiliar in (False, True)}

    def judge(self, batch: Sequence[tuple[Item, Item]]) -> list[tuple[Item, Pick]]:
        verdicts = self.model.classify_batch([item for _, item in batch], cache=self.cache)
        return [
            (item, Pick(entry, replace(verdict, trace=None), self._expected_cost(verdict)))
            for (entry, item), verdict in zip(batch, verdicts, strict=True)
        ]

    def consider(self, item: Item, pick: Pick) -> None:
        if pick.verdict.error is not None:
            self._fail(item, pick.verdict.error)
            return
        self.items += 1
        if self._lists[pick.verdict.unfamiliar].wants(pick.expected_cost):
            self.waiting.append((item, pick))
        if len(self.waiting) >= max(_ROUND, self.count // 4):
            self._settle()

    def finish(self) -> Review:
        self._settle()
        if not self.items:
            raise ForesiftError("No item could be read." if self.errors else "The sources hold no items.")
        doubtful, unfamiliar = self._lists[False].picks, self._lists[True].picks
        # Each list's turns are spread evenly, so any top part of the sheet is a good sheet too.
        turns = [((rank + 1) / (1 - UNFAMILIAR_SHARE), pick) for rank, pick in enumerate(doubtful)]
        turns += [((rank + 1) / UNFAMILIAR_SHARE - 0.5, pick) for rank, pick in enumerate(unfamiliar)]
        picks = [pick for _, pick in sorted(turns, key=lambda turn: turn[0])]
        return Review(picks[: self.count], self.items, self.errors)

    def _expected_cost(self, verdict: Verdict) -> float:
        trace = verdict.trace
        return float(self.model.costs.expected(trace.probabilities[None])[0]) if trace else 0.0

    def _settle(self) -> None:
        """Compare the waiting candidates in the model's dearest views, which most have been through."""
        candidates = []
        rows = map_on_threads(self._row, [item for item, _ in self.waiting], self.workers)
        for (item, pick), row in zip(self.waiting, rows, strict=True):
            if isinstance(row, str):
                self.items -= 1
                self._fail(item, row)
            else:
                candidates.append((pick, pick.expected_cost, row))
        for unfamiliar, shortlist in self._lists.items():
            shortlist.offer([each for each in candidates if each[0].verdict.unfamiliar == unfamiliar])
        self.waiting.clear()

    def _row(self, item: Item) -> np.ndarray | str:
        features = Features([item], self.model.reading, self.cache)
        good, views = features.take(self._scale.views)
        return self._scale.rows(views)[0] if good else features.errors[0]

    def _fail(self, item: Item, error: str) -> None:
        self.errors += 1
        if self.errors <= _NAMED_ERRORS:
            log.warning("%s: %s", item.id, error)


T = TypeVar("T")

_LEAST_VALUE = 1e-12
_PAIRED_ROWS = 500
_SAME = 1e-9


def reach_of_copies(rows: np.ndarray) -> float:
    """The squared distance under which items count as alike: half the 5th percentile of all pairs."""
    some = rows[:: len(rows) // _PAIRED_ROWS + 1].astype(np.float64)
    lengths = np.square(some).sum(axis=1)
    distances = lengths[:, None] + lengths - 2 * some @ some.T
    apart = distances[distances > _SAME]
    return float(np.quantile(apart, 0.05)) / 2 if len(apart) else 1.0


class Shortlist(Generic[T]):
    """`picks` holds at most `size` candidates, the best first. Rows are scaled to a usual length of 1."""

    def __init__(self, size: int, reach: float) -> None:
        self.picks: list[T] = []
        self._size, self._reach = size, reach
        self._values: list[float] = []
        self._rows: list[np.ndarray] = []
        self._floor = -math.inf

    def wants(self, value: float) -> bool:
        """Whether a candidate of this value could displace a pick."""
        return math.log(max(value, _LEAST_VALUE)) > self._floor

    def offer(self, candidates: Sequence[tuple[T, float, np.ndarray]]) -> None:
        """Pick anew among the present picks and these candidates, each with its value and its row."""
        if not candidates:
            return
        pool = [*zip(self.picks, self._values, self._rows, strict=True), *candidates]
        merits = np.log(np.maximum([value for _, value, _ in pool], _LEAST_VALUE))
        rows = np.array([row for _, _, row in pool], dtype=np.float64)
        lengths, products = np.square(rows).sum(axis=1), rows @ rows.T
        chosen: list[int] = []
        while len(chosen) < self._size and merits[best := int(merits.argmax())] > -math.inf:
            chosen.append(best)
            self._floor = merits[best] if len(chosen) == self._size else -math.inf
            # Far from the training data, the scale magnifies small differences too.
            distances = (lengths + lengths[best] - 2 * products[best]) / max(1.0, lengths[best])
            merits += np.log(np.clip(distances / self._reach, _SAME, 1))
            merits[distances < _SAME] = merits[best] = -math.inf
        self.picks, self._values, self._rows = map(list, zip(*(pool[index] for index in chosen), strict=True))
