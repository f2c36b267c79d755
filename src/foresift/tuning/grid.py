"""Grid search for thresholds on replay. Scores are ranked once, so one count tries all of a gate's thresholds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from foresift.tree.routing import passes
from foresift.tuning.coalitions import Coalition
from foresift.tuning.evidence import Evidence

_POINTS = 80  # Thresholds tried at each gate; as many as a DET curve has actions.
_SWEEPS = 6  # The most passes of coordinate descent, which stops sooner once no gate moves.


@dataclass(frozen=True)
class ThresholdGrid:
    """Candidate `thresholds` (gates, points), each row rising from -inf to inf.

    An item passes the points below its entry in `ranks` (gates, items). `bandwidths` (gates,) are, in points,
    those of a kernel density estimate of each gate's own items: 1.3 sd / n^0.2, a little wider than Silverman's.
    """

    thresholds: np.ndarray
    ranks: np.ndarray
    bandwidths: np.ndarray

    @classmethod
    def of(cls, evidence: Evidence) -> ThresholdGrid:
        """Space the points evenly: in log odds for joint scores, else over the node's own items' scores."""
        gates = len(evidence.tree.gates)
        thresholds = np.tile(np.inf, (gates, _POINTS))
        thresholds[:, 0] = -np.inf
        if evidence.joint:
            even = np.clip(evidence.costs.break_even[evidence.costs.wanted], 1e-6, 1 - 1e-6)
            reach = 4 + np.abs(np.log(even / (1 - even))).max(initial=2)
            thresholds[:, 1:-1] = 1 / (1 + np.exp(np.linspace(reach, -reach, _POINTS - 2)))
        ranks = np.empty((gates, len(evidence.truth)), dtype=np.min_scalar_type(_POINTS))
        bandwidths = np.full(gates, 0.5)
        for gate in range(gates):
            scores = evidence.scores[:, gate].astype(float)
            if not evidence.joint:
                own = scores[(evidence.belongs(gate) | evidence.belongs(gate ^ 1)) & np.isfinite(scores)]
                low, high = np.percentile(own, (1, 99)) if len(own) else (0, 0)
                margin = (high - low) / 8 or 1.0
                thresholds[gate, 1:-1] = np.linspace(low - margin, high + margin, _POINTS - 2)
            ranks[gate] = thresholds[gate].searchsorted(scores)
            if len(own := ranks[gate][evidence.belongs(gate) & (ranks[gate] > 0)]):
                bandwidths[gate] = max(0.5, round(2 * 1.3 * own.std() * len(own) ** -0.2) / 2)
        return cls(thresholds, ranks, bandwidths)

    def points_at(self, thresholds: np.ndarray) -> np.ndarray:
        """For each gate, the highest point that is no stricter than its threshold."""
        return (self.thresholds <= thresholds[:, None]).sum(axis=1) - 1

    def thresholds_at(self, points: np.ndarray) -> np.ndarray:
        """The threshold on each gate's point."""
        return self.thresholds[np.arange(len(points)), points]


def _passing_costs(by_rank: np.ndarray) -> np.ndarray:
    """From the summed cost of passing the items of each rank (last axis), the cost of each point."""
    return by_rank.sum(axis=-1, keepdims=True) - by_rank.cumsum(axis=-1)


def descend(
    evidence: Evidence,
    grid: ThresholdGrid,
    start: np.ndarray,
    *,
    work: Mapping[str, float] | None = None,
    pinned: Mapping[str, float] | None = None,
    beliefs: np.ndarray | None = None,
) -> np.ndarray:
    """Coordinate descent from `start` (gates,): move one gate at a time to where the tree costs least.

    `work` prices nodes and `pinned` holds gates still, both by name.
    With `beliefs`, each item is charged its expected cost, which is far less noisy than its real one.
    """
    tree, costs, work, pinned = evidence.tree, evidence.costs, work or {}, pinned or {}
    start = np.array([pinned.get(name, value) for name, value in zip(tree.gates, start, strict=True)])
    start[~evidence.wanted_gates] = np.inf
    free = evidence.wanted_gates & np.array([name not in pinned for name in tree.gates])
    points, count = grid.points_at(start), grid.thresholds.shape[1]

    def sweep(gate: int, arriving: np.ndarray) -> np.ndarray:
        """Move the gates below, then this one. Gives what each item that arrives adds to the cost."""
        ranks, end = grid.ranks[gate], tree.feeds[gate]
        passed = ranks > int(points[gate]) if free[gate] else passes(evidence.scores[:, gate], start[gate])
        if end < 0 and beliefs is not None:
            added = costs.false_alarm[~end] - beliefs[:, ~end] * (costs.false_alarm[~end] + costs.miss[~end])
        elif end < 0:
            added = np.where(evidence.truth == ~end, -costs.miss[~end], costs.false_alarm[~end])
        else:
            onward = arriving * passed
            added = sweep(2 * end, onward) + sweep(2 * end + 1, onward) + work.get(tree.nodes[end], 0.0)
        if not free[gate]:
            return added * passed
        points[gate] = _best_point(
            np.bincount(ranks, added * arriving, count), points[gate], grid.bandwidths[gate]
        )
        return added * (ranks > int(points[gate]))

    for _ in range(_SWEEPS):
        before = points.copy()
        sweep(0, evidence.weights)
        sweep(1, evidence.weights)
        if np.array_equal(before, points):
            break
    return np.where(free, grid.thresholds_at(points), start)


def _best_point(by_rank: np.ndarray, current: int, bandwidth: float) -> int:
    """The cheapest point, or the nearest of several. Smoothed, it follows the density and not single items."""
    costs = _passing_costs(by_rank @ _smoother(len(by_rank), bandwidth))
    cheapest = np.flatnonzero(costs <= costs.min() + 1e-9 * np.abs(by_rank).max())
    return int(cheapest[np.abs(cheapest - current).argmin()])


@cache
def _smoother(count: int, width: float) -> np.ndarray:
    """Spreads each rank over its neighbours. Rank 0, the withheld items, stays apart."""
    ranks = np.arange(count)
    kernel = np.exp(-0.5 * ((ranks[:, None] - ranks) / width) ** 2)
    kernel[0, 1:] = kernel[1:, 0] = 0
    return kernel / kernel.sum(axis=1, keepdims=True)


def choose_on_replay(
    evidence: Evidence, grid: ThresholdGrid, coalitions: Mapping[str, Coalition]
) -> np.ndarray:
    """`myopic` and `foresighted` for joint scores: each gate minimises its coalition's cost, or else its own.

    A joint gate's score is part of its parent's, so the items that reach it are nothing like those on which its
    DET curve was measured. From the root down, each gate therefore counts on the very items that reach it.
    """
    tree, count = evidence.tree, grid.thresholds.shape[1]
    miss, false_alarm = _derived_costs(evidence)

    def own_costs(gate: int, cases: np.ndarray, items: np.ndarray) -> np.ndarray:
        """A gate's own cost (cases x points). Item `items[i]` arrives in case `cases[i]`."""
        added = evidence.weights * np.where(evidence.belongs(gate), -miss[gate], false_alarm[gate])
        by_rank = np.bincount(cases * count + grid.ranks[gate][items], added[items], count * count)
        return _passing_costs(by_rank.reshape(count, count))

    def answer(
        node: int, cases: np.ndarray, items: np.ndarray, coalition: Coalition, level: int
    ) -> np.ndarray:
        """The cost of a coalition's farthest gates in each case, when all its members are myopic."""
        total = np.zeros(count)
        for gate in (2 * node, 2 * node + 1):
            costs, child = own_costs(gate, cases, items), tree.feeds[gate]
            if child >= 0 and coalition.holds(tree.nodes[child], level + 1):
                passed = grid.ranks[gate][items] > _strictest_best(costs)[cases]
                total += answer(child, cases[passed], items[passed], coalition, level + 1)
            else:
                total += costs.min(axis=1)
        return total

    points = np.empty(len(tree.gates), dtype=int)
    arriving = {0: np.arange(len(evidence.truth))}
    for gate, child in enumerate(tree.feeds):
        items = arriving[gate // 2]
        ranks = grid.ranks[gate][items]
        if coalition := coalitions.get(tree.gates[gate]):
            cases, places = np.nonzero(ranks > np.arange(count)[:, None])  # One case for each point.
            points[gate] = _strictest_best(answer(child, cases, items[places], coalition, 1))
        else:
            points[gate] = _strictest_best(own_costs(gate, np.zeros_like(items), items)[0])
        if child >= 0:
            arriving[child] = items[ranks > points[gate]]
    return grid.thresholds_at(points)


def _strictest_best(costs: np.ndarray) -> np.ndarray:
    """The last of the cheapest points, so that a gate which passes nothing useful is closed."""
    return costs.shape[-1] - 1 - costs[..., ::-1].argmin(axis=-1)


def _derived_costs(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Each gate's miss and false alarm: those of the leaves below it, weighted by how common they are."""
    tree, costs = evidence.tree, evidence.costs
    mass = np.bincount(evidence.truth, evidence.weights, len(tree.leaves)) + 1e-12
    total, miss, false_alarm = tree.gather(np.array([mass, mass * costs.miss, mass * costs.false_alarm]))
    return miss / total, false_alarm / total
