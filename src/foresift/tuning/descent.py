"""Coordinate descent on replay: move one gate at a time to the threshold at which the tree costs least."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import numpy as np

from foresift.tree.routing import passes
from foresift.tuning.evidence import Evidence
from foresift.tuning.ladder import Ladder, passing_costs

RUNGS = 80
SWEEPS = 6


def descend(
    evidence: Evidence,
    ladder: Ladder,
    start: np.ndarray,
    work: Mapping[str, float] | None = None,
    pinned: Mapping[str, float] | None = None,
    beliefs: np.ndarray | None = None,
) -> np.ndarray:
    """Improve the thresholds `start`. `work` prices nodes and `pinned` holds gates still, both by name.

    With `beliefs`, each item is charged its expected cost, which is far less noisy than its real one.
    """
    tree, costs, work, pinned = evidence.tree, evidence.costs, work or {}, pinned or {}
    start = np.array([pinned.get(name, value) for name, value in zip(tree.gates, start, strict=True)])
    start[~evidence.wanted_gates] = np.inf
    free = evidence.wanted_gates & np.array([name not in pinned for name in tree.gates])
    rungs, count = ladder.rungs_at(start), ladder.thresholds.shape[1]

    def sweep(gate: int, arriving: np.ndarray) -> np.ndarray:
        """Move the gates below, then this one. Gives what each item that arrives adds to the cost."""
        ranks, end = ladder.ranks[gate], tree.feeds[gate]
        passed = ranks > int(rungs[gate]) if free[gate] else passes(evidence.scores[:, gate], start[gate])
        if end < 0 and beliefs is not None:
            added = costs.false_alarm[~end] - beliefs[:, ~end] * (costs.false_alarm[~end] + costs.miss[~end])
        elif end < 0:
            added = np.where(evidence.truth == ~end, -costs.miss[~end], costs.false_alarm[~end])
        else:
            onward = arriving * passed
            added = sweep(2 * end, onward) + sweep(2 * end + 1, onward) + work.get(tree.nodes[end], 0.0)
        if not free[gate]:
            return added * passed
        rungs[gate] = _best_rung(np.bincount(ranks, added * arriving, count), rungs[gate], ladder.blurs[gate])
        return added * (ranks > int(rungs[gate]))

    for _ in range(SWEEPS):
        before = rungs.copy()
        sweep(0, evidence.weights)
        sweep(1, evidence.weights)
        if np.array_equal(before, rungs):
            break
    return np.where(free, ladder.thresholds_at(rungs), start)


def _best_rung(by_rank: np.ndarray, current: int, blur: float) -> int:
    """The cheapest rung, or the nearest of several. Blurred, it follows the density and not single items."""
    costs = passing_costs(by_rank @ _blur(len(by_rank), blur))
    cheapest = np.flatnonzero(costs <= costs.min() + 1e-9 * np.abs(by_rank).max())
    return int(cheapest[np.abs(cheapest - current).argmin()])


@cache
def _blur(count: int, width: float) -> np.ndarray:
    """Spreads each rank over its neighbours. Rank 0, the withheld items, stays apart."""
    ranks = np.arange(count)
    kernel = np.exp(-0.5 * ((ranks[:, None] - ranks) / width) ** 2)
    kernel[0, 1:] = kernel[1:, 0] = 0
    return kernel / kernel.sum(axis=1, keepdims=True)
