"""The recent items of a stream, kept small enough for every checkpoint."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_KEPT_LEAVES = 8


@dataclass
class Seen:
    """An item's likeliest leaves with their probabilities before any shift, and its true leaf once known."""

    id: str
    period: int
    leaves: list[int]
    probabilities: list[float]
    truth: int | None = None


class Memory:
    """Holds the last `size` items. Of several with one id, a late label goes to the last."""

    def __init__(self, size: int, prior: np.ndarray) -> None:
        self.items: deque[Seen] = deque()
        self._size, self._prior = size, prior
        self._by_id: dict[str, Seen] = {}

    def add(self, id: str, period: int, probabilities: np.ndarray) -> None:
        leaves = np.argsort(-probabilities, kind="stable")[:_KEPT_LEAVES]
        self._append(Seen(id, period, leaves.tolist(), probabilities[leaves].round(7).tolist()))

    def find(self, id: str) -> Seen | None:
        return self._by_id.get(id)

    def probabilities(self, items: Sequence[Seen]) -> np.ndarray:
        """Full rows (items x leaves). What the kept leaves leave over is spread as in the training data."""
        leaves, kept = (
            np.array([item.leaves for item in items]),
            np.array([item.probabilities for item in items]),
        )
        rows = np.tile(self._prior, (len(items), 1))
        np.put_along_axis(rows, leaves, 0.0, axis=1)
        rows *= (np.maximum(1 - kept.sum(axis=1), 0) / np.maximum(rows.sum(axis=1), 1e-12))[:, None]
        np.put_along_axis(rows, leaves, kept, axis=1)
        return np.maximum(rows, 1e-7)

    def state(self) -> list[Any]:
        return [[item.id, item.period, item.leaves, item.probabilities, item.truth] for item in self.items]

    def restore(self, state: list[Any]) -> None:
        for fields in state:
            self._append(Seen(*fields))

    def _append(self, item: Seen) -> None:
        self.items.append(item)
        self._by_id[item.id] = item
        if len(self.items) > self._size:
            oldest = self.items.popleft()
            if self._by_id[oldest.id] is oldest:
                del self._by_id[oldest.id]
