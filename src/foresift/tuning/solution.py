"""What a strategy answers."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class OperatingPoint:
    """A gate's choice. `action` is None between the points; `threshold` is None if the problem gave none."""

    action: int | None
    pf: float
    pd: float
    ps: float
    threshold: float | None


@dataclass(frozen=True)
class Solution:
    """The operating point of each gate, by name, and the tree's cost in the rate model.

    `exact` gives a `lower_bound` that no choice of actions can beat. The strategies that node agents
    negotiate give the number of `messages`; `centralized` gives the `average_cost` of its starts.
    """

    strategy: str
    cost: float
    gates: dict[str, OperatingPoint]
    lower_bound: float | None = None
    messages: int | None = None
    average_cost: float | None = None

    @property
    def thresholds(self) -> np.ndarray:
        """The gates' thresholds in the problem's order; NaN where it gave none."""
        return np.array([point.threshold for point in self.gates.values()], dtype=float)


@dataclass(frozen=True)
class Tuned:
    """A threshold for each gate, with the `cost` of its mistakes on replay.

    Where the thresholds are the rate model's own answer, `model_cost` is its forecast of that cost. `auto`
    gives `honest_cost`, which is cross-validated. `work` (by node) and `pinned` (by gate) are what meets
    the capacities: with local scores, `exact` on `build_problem(evidence, actions, work, pinned)` gives
    `thresholds`.
    """

    thresholds: np.ndarray
    cost: float
    model_cost: float | None = None
    messages: int | None = None
    work: dict[str, float] = field(default_factory=dict)
    pinned: dict[str, float] = field(default_factory=dict)
    honest_cost: float | None = None
