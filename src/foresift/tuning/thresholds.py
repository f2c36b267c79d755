"""Choose thresholds from held-out scores, by any strategy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from foresift.tree import least_cost_thresholds
from foresift.tuning.coalitions import Coalitions
from foresift.tuning.evidence import ACTIONS, Evidence, build_problem, replay
from foresift.tuning.solver import RATE_STRATEGIES, check_strategy, solve

STRATEGIES = ("auto", *RATE_STRATEGIES)


@dataclass(frozen=True)
class Tuned:
    """A threshold for each gate."""

    thresholds: np.ndarray
    cost: float
    model_cost: float | None = None
    messages: int | None = None
    work: dict[str, float] = field(default_factory=dict)
    honest_cost: float | None = None


def choose_thresholds(
    evidence: Evidence,
    strategy: str,
    *,
    depth: int | None = None,
    coalitions: Coalitions | None = None,
    capacities: Mapping[str, float] | None = None,
    actions: int = ACTIONS,
    seed: int = 0,
) -> Tuned:
    """Choose a threshold for each gate."""
    check_strategy(strategy, STRATEGIES, depth, coalitions)
    if strategy == "auto" and evidence.joint:
        thresholds = least_cost_thresholds(evidence.tree, evidence.costs)
        cost = replay(evidence, thresholds).cost
        return Tuned(thresholds, cost, honest_cost=cost)
    problem = build_problem(evidence, actions)
    solution = solve(
        problem, "exact" if strategy == "auto" else strategy, depth, coalitions=coalitions, seed=seed
    )
    thresholds = np.array([point.threshold for point in solution.gates.values()])
    return Tuned(thresholds, replay(evidence, thresholds).cost, solution.cost, solution.messages)
