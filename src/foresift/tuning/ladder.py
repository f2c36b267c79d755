"""Scores sorted once onto evenly spaced thresholds, so that one count tries all of a gate's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from foresift.tuning.evidence import Evidence


@dataclass(frozen=True)
class Ladder:
    """Each gate's rungs are its row of `thresholds`, which rises from -inf to inf.

    An item passes the rungs below its entry in `ranks` (gates x items). `blurs` gives, in rungs, the width
    of a kernel that estimates the density of each gate's own items (1.3 sd / n^0.2, a little wider than
    Silverman's).
    """

    thresholds: np.ndarray
    ranks: np.ndarray
    blurs: np.ndarray

    @classmethod
    def of(cls, evidence: Evidence, rungs: int) -> Ladder:
        """Space the rungs evenly: in log odds for joint scores, else over the node's own items' scores."""
        gates = len(evidence.tree.gates)
        thresholds = np.tile(np.inf, (gates, rungs))
        thresholds[:, 0] = -np.inf
        if evidence.joint:
            even = np.clip(evidence.costs.break_even[evidence.costs.wanted], 1e-6, 1 - 1e-6)
            reach = 4 + np.abs(np.log(even / (1 - even))).max(initial=2)
            thresholds[:, 1:-1] = 1 / (1 + np.exp(np.linspace(reach, -reach, rungs - 2)))
        ranks = np.empty((gates, len(evidence.truth)), dtype=np.min_scalar_type(rungs))
        blurs = np.full(gates, 0.5)
        for gate in range(gates):
            scores = evidence.scores[:, gate].astype(float)
            if not evidence.joint:
                own = scores[(evidence.belongs(gate) | evidence.belongs(gate ^ 1)) & np.isfinite(scores)]
                low, high = np.percentile(own, (1, 99)) if len(own) else (0, 0)
                margin = (high - low) / 8 or 1.0
                thresholds[gate, 1:-1] = np.linspace(low - margin, high + margin, rungs - 2)
            ranks[gate] = thresholds[gate].searchsorted(scores)
            if len(own := ranks[gate][evidence.belongs(gate) & (ranks[gate] > 0)]):
                blurs[gate] = max(0.5, round(2 * 1.3 * own.std() * len(own) ** -0.2) / 2)
        return cls(thresholds, ranks, blurs)

    def rungs_at(self, thresholds: np.ndarray) -> np.ndarray:
        """For each gate, the highest rung that is no stricter than its threshold."""
        return (self.thresholds <= thresholds[:, None]).sum(axis=1) - 1

    def thresholds_at(self, rungs: np.ndarray) -> np.ndarray:
        """The threshold on each gate's rung."""
        return self.thresholds[np.arange(len(rungs)), rungs]


def passing_costs(by_rank: np.ndarray) -> np.ndarray:
    """From the summed cost of passing the items of each rank (last axis), the cost of each rung."""
    return by_rank.sum(axis=-1, keepdims=True) - by_rank.cumsum(axis=-1)
