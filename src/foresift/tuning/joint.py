"""`myopic` and `foresighted` for joint scores, with throughput and goodput counted on replay.

A joint gate's score is part of its parent's, so the items that reach a gate are nothing like those on which
its DET curve was measured. Each gate therefore prices its actions on the very items that reach it.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from foresift.tuning.evidence import Evidence
from foresift.tuning.ladder import Ladder, passing_costs
from foresift.tuning.messages import Coalition


def choose_on_replay(evidence: Evidence, ladder: Ladder, coalitions: Mapping[str, Coalition]) -> np.ndarray:
    """From the root down, each gate minimises its coalition's cost, or its own if it has none."""
    tree, count = evidence.tree, ladder.thresholds.shape[1]
    miss, false_alarm = _derived_costs(evidence)

    def own_costs(gate: int, cases: np.ndarray, items: np.ndarray) -> np.ndarray:
        """A gate's own cost (cases x rungs). Item `items[i]` arrives in case `cases[i]`."""
        added = evidence.weights * np.where(evidence.belongs(gate), -miss[gate], false_alarm[gate])
        by_rank = np.bincount(cases * count + ladder.ranks[gate][items], added[items], count * count)
        return passing_costs(by_rank.reshape(count, count))

    def answer(
        node: int, cases: np.ndarray, items: np.ndarray, coalition: Coalition, level: int
    ) -> np.ndarray:
        """The cost of a coalition's farthest gates in each case, when all its members are myopic."""
        total = np.zeros(count)
        for gate in (2 * node, 2 * node + 1):
            costs, child = own_costs(gate, cases, items), tree.feeds[gate]
            if child >= 0 and coalition.holds(tree.nodes[child], level + 1):
                passed = ladder.ranks[gate][items] > _strictest_best(costs)[cases]
                total += answer(child, cases[passed], items[passed], coalition, level + 1)
            else:
                total += costs.min(axis=1)
        return total

    rungs = np.empty(len(tree.gates), dtype=int)
    arriving = {0: np.arange(len(evidence.truth))}
    for gate, child in enumerate(tree.feeds):
        items = arriving[gate // 2]
        ranks = ladder.ranks[gate][items]
        if coalition := coalitions.get(tree.gates[gate]):
            cases, places = np.nonzero(ranks > np.arange(count)[:, None])  # One case for each rung.
            rungs[gate] = _strictest_best(answer(child, cases, items[places], coalition, 1))
        else:
            rungs[gate] = _strictest_best(own_costs(gate, np.zeros_like(items), items)[0])
        if child >= 0:
            arriving[child] = items[ranks > rungs[gate]]
    return ladder.thresholds_at(rungs)


def _strictest_best(costs: np.ndarray) -> np.ndarray:
    """The last of the cheapest rungs, so that a gate which passes nothing useful is closed."""
    return costs.shape[-1] - 1 - costs[..., ::-1].argmin(axis=-1)


def _derived_costs(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Each gate's miss and false alarm: those of the leaves below it, weighted by how common they are."""
    tree, costs = evidence.tree, evidence.costs
    mass = np.bincount(evidence.truth, evidence.weights, len(tree.leaves)) + 1e-12
    total, miss, false_alarm = tree.gather(np.array([mass, mass * costs.miss, mass * costs.false_alarm]))
    return miss / total, false_alarm / total
