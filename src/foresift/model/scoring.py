"""Labelled items with their scores at every stage, on which any policy can be replayed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foresift.model.cascade import exit_stages
from foresift.model.policy import Policy
from foresift.model.trained import Trained
from foresift.tree import Costs, route
from foresift.tuning.evidence import Evidence


@dataclass(frozen=True, eq=False)
class Scored:
    """`scores` and `strangeness` hold one array per stage. `truth` holds leaf numbers; `weights` have mean 1."""

    trained: Trained
    costs: Costs
    scores: Sequence[np.ndarray]
    strangeness: Sequence[np.ndarray]
    truth: np.ndarray
    weights: np.ndarray
    folds: np.ndarray

    def probabilities(self, policy: Policy) -> list[np.ndarray]:
        """The leaf probabilities at each stage."""
        pairs = zip(self.trained.stages, self.scores, strict=True)
        return [policy.probabilities(self.trained.tree, stage, scores) for stage, scores in pairs]

    def risk(self, policy: Policy, probabilities: Sequence[np.ndarray]) -> np.ndarray:
        """The risk at each stage but the last (items x stages - 1)."""
        risk = np.empty((len(self.truth), len(self.scores) - 1))
        for number in range(risk.shape[1]):
            risk[:, number] = policy.risk(number, self.costs, probabilities[number], self.strangeness[number])
        return risk

    def evidence(self, policy: Policy) -> Evidence:
        """Each item's gate scores at the stage where it leaves."""
        probabilities = self.probabilities(policy)
        stages = exit_stages(self.risk(policy, probabilities), policy.cutoffs)
        gates = np.empty((len(stages), len(self.trained.tree.gates)))
        for number in np.unique(stages):
            rows = stages == number
            gates[rows] = self._gates(policy, number, rows, probabilities[number][rows])
        tree, beliefs = self.trained.tree, None
        if (
            policy.local
        ):  # Joint scoring knows better what each item is, which steadies the choice of thresholds.
            beliefs = replace(policy, local=False).probabilities(
                tree, self.trained.stages[-1], self.scores[-1]
            )
        return Evidence(
            tree, gates, self.truth, self.weights, self.folds, self.costs, not policy.local, beliefs
        )

    def charges(self, policy: Policy) -> np.ndarray:
        """What each item would cost if it left at each stage (items x stages)."""
        columns = []
        for number, probabilities in enumerate(self.probabilities(policy)):
            gates = self._gates(policy, number, slice(None), probabilities)
            labels = route(self.trained.tree, gates, policy.thresholds)
            if policy.one_label:
                labels = keep_best_label(labels, probabilities, self.costs)
            columns.append(self.costs.charge(labels, self.truth))
        return np.stack(columns, axis=1)

    def _gates(
        self, policy: Policy, number: int, rows: np.ndarray | slice, probabilities: np.ndarray
    ) -> np.ndarray:
        stage = self.trained.stages[number]
        gates = policy.gate_scores(self.trained.tree, stage, self.scores[number][rows], probabilities)
        gates[self.strangeness[number][rows] > policy.limit(number, self.costs, probabilities)] = -np.inf
        return gates


def keep_best_label(labels: np.ndarray, probabilities: np.ndarray, costs: Costs) -> np.ndarray:
    """Of each item's labels, keep the one that saves the most expected cost."""
    best = np.where(labels, costs.saving(probabilities), -np.inf).argmax(axis=1)
    return labels & (np.arange(labels.shape[1]) == best[:, None])


def leaf_rates(
    labels: np.ndarray, truth: np.ndarray, weights: np.ndarray, costs: Costs
) -> list[dict[str, Any]]:
    """Each leaf's precision, recall, count and part of the mean cost. A rate of nothing is None."""
    leaves = labels.shape[1]
    hit = labels[np.arange(len(truth)), truth]
    given, true = np.einsum("i,ij->j", weights, labels), np.bincount(truth, weights, leaves)
    right = np.minimum(np.bincount(truth, weights * hit, leaves), given)
    cost = (costs.false_alarm * (given - right) + costs.miss * (true - right)) / weights.sum()
    counts, times_given, wanted = np.bincount(truth, minlength=leaves), labels.sum(axis=0), costs.wanted
    return [
        {
            "precision": float(right[leaf] / given[leaf]) if given[leaf] else None,
            "recall": float(right[leaf] / true[leaf]) if true[leaf] else None,
            "count": int(counts[leaf]),
            "given": int(times_given[leaf]),
            "cost": float(cost[leaf]),
            "ignored": not wanted[leaf],
        }
        for leaf in range(leaves)
    ]
