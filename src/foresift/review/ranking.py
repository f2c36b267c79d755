"""Rank items for labelling: high expected cost first, spread out, with some unfamiliar ones among them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

T = TypeVar("T")

UNFAMILIAR_SHARE = 0.2
"""Enough picks to find a new concept, and few enough that junk does not fill the list."""
ROUND = 128
"""Candidates are compared so many at a time, since the work grows with the square of their number."""
_LEAST_COST = 1e-12
_PAIRED_ROWS = 500
_SAME = 1e-9
"""Rows within this squared distance are copies."""


@dataclass(frozen=True, eq=False)
class Candidate(Generic[T]):
    pick: T
    expected_cost: float
    unfamiliar: bool
    row: np.ndarray


class Ranking(Generic[T]):
    """Keeps the best `count` candidates so far, in bounded memory.

    `sample` (items, columns) holds typical rows, scaled as the candidates' are to a mean squared length of 1. A
    candidate loses merit if it lies nearer to a better one than half the 5th percentile of the sample's pairs.
    """

    def __init__(self, count: int, sample: np.ndarray) -> None:
        some = sample[:: len(sample) // _PAIRED_ROWS + 1].astype(np.float64)
        apart = (distances := _squared_distances(some))[distances > _SAME]
        self._count, self._reach = count, float(np.quantile(apart, 0.05)) / 2 if len(apart) else 1.0
        self._kept: dict[bool, list[Candidate[T]]] = {False: [], True: []}
        self._floors = {False: -math.inf, True: -math.inf}

    @property
    def picks(self) -> list[T]:
        """The unfamiliar ones are spread evenly, so that any top part of the list is a good list too."""
        turns = [((rank + 1) / (1 - UNFAMILIAR_SHARE), each) for rank, each in enumerate(self._kept[False])]
        turns += [((rank + 1) / UNFAMILIAR_SHARE - 0.5, each) for rank, each in enumerate(self._kept[True])]
        return [each.pick for _, each in sorted(turns, key=lambda turn: turn[0])[: self._count]]

    def wants(self, expected_cost: float, unfamiliar: bool) -> bool:
        """Whether such a candidate could displace a pick."""
        return math.log(max(expected_cost, _LEAST_COST)) > self._floors[unfamiliar]

    def offer(self, candidates: Sequence[Candidate[T]]) -> None:
        """Pick anew among the present picks and these."""
        for unfamiliar, kept in self._kept.items():
            if new := [each for each in candidates if each.unfamiliar == unfamiliar]:
                kept[:], self._floors[unfamiliar] = self._choose(kept + new)

    def _choose(self, pool: Sequence[Candidate[T]]) -> tuple[list[Candidate[T]], float]:
        """Take the best one by one. Give them, and the merit that another needs to get in."""
        merits = np.log(np.maximum([each.expected_cost for each in pool], _LEAST_COST))
        rows = np.array([each.row for each in pool], dtype=np.float64)
        # Far from the sample, the scale magnifies small differences too.
        distances = _squared_distances(rows) / np.maximum(np.square(rows).sum(axis=1, keepdims=True), 1.0)
        chosen = []
        while merits[best := int(merits.argmax())] > -math.inf:
            chosen.append(pool[best])
            if len(chosen) == self._count:
                return chosen, float(merits[best])
            merits += np.log(np.clip(distances[best] / self._reach, _SAME, 1))
            merits[distances[best] < _SAME] = merits[best] = -math.inf
        return chosen, -math.inf


def _squared_distances(rows: np.ndarray) -> np.ndarray:
    lengths = np.square(rows).sum(axis=1)
    return lengths[:, None] + lengths - 2 * rows @ rows.T
