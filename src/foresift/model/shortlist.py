"""Keep the few most valuable of a stream of candidates, unlike each other, in bounded memory.

Picking is greedy. A candidate at squared distance d from an earlier pick has its value multiplied by
min(1, d / reach), so a near-copy is worth next to nothing and an exact copy is never picked.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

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
