"""What mistakes cost, leaf by leaf."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Costs:
    """The cost of a miss and of a false alarm for each leaf. Both are zero for an ignored leaf."""

    miss: np.ndarray
    false_alarm: np.ndarray

    @classmethod
    def uniform(cls, leaves: int) -> Costs:
        """Charge 1 for every mistake."""
        return cls(np.ones(leaves), np.ones(leaves))

    @property
    def wanted(self) -> np.ndarray:
        """Which leaves are not ignored."""
        return (self.miss + self.false_alarm) > 0

    @property
    def break_even(self) -> np.ndarray:
        """The probability above which each label pays. It is infinite for an ignored leaf."""
        total = self.miss + self.false_alarm
        return np.divide(self.false_alarm, total, out=np.full(len(total), np.inf), where=total > 0)

    @property
    def usual_mistake(self) -> float:
        """What it costs on average to take one wanted leaf for another."""
        return float((self.miss + self.false_alarm)[self.wanted].mean())

    def charge(self, labels: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Each item's cost, from its labels (items, leaves) and its truth: marked alike, or one leaf's number."""
        if truth.ndim == 2:
            return (labels & ~truth) @ self.false_alarm + (truth & ~labels) @ self.miss
        hit = labels[np.arange(len(truth)), truth]
        return labels @ self.false_alarm + np.where(hit, -self.false_alarm[truth], self.miss[truth])

    def expected(self, probabilities: np.ndarray) -> np.ndarray:
        """Least expected cost of each item, from its leaf probabilities (items x leaves)."""
        return np.minimum(self.false_alarm * (1 - probabilities), self.miss * probabilities).sum(axis=1)

    def expected_for(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Expected cost of each item if it gets these labels. Both are (items, leaves)."""
        return np.where(labels, self.false_alarm * (1 - probabilities), self.miss * probabilities).sum(axis=1)

    def saving(self, probabilities: np.ndarray) -> np.ndarray:
        """The expected cost that giving each label saves; negative where it would add cost."""
        return self.miss * probabilities - self.false_alarm * (1 - probabilities)
