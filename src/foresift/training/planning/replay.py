"""Labelled items with their scores at every stage, on which any policy can be replayed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from foresift.model.decision import Beliefs, Decisions, Policy, believe, decide, pooled, risk
from foresift.model.records import Dropped, LeafRates
from foresift.model.stages import HeldOut, RowKind, Trained
from foresift.training.planning.cascade import follow
from foresift.tree import Costs
from foresift.tuning.evidence import Evidence


@dataclass(frozen=True, eq=False)
class Scored:
    """`weights` have mean 1, and make the `items` stand for a stream. Items `from_training` keep to their folds."""

    trained: Trained
    costs: Costs
    items: HeldOut
    weights: np.ndarray
    from_training: bool = False
    _believed: dict[tuple[bytes, float, bool], list[Beliefs]] = field(default_factory=dict, init=False)

    @classmethod
    def held_out(cls, trained: Trained, costs: Costs, priors: np.ndarray) -> Scored:
        """The model's held-out rows, weighted to a stream in which the leaves have these shares."""
        items = trained.held_out
        weights = items.weights * items.emphasis * (priors / trained.priors)[items.truth.argmax(axis=1)]
        means = np.bincount(items.origin, weights) / np.maximum(np.bincount(items.origin), 1)
        return cls(trained, costs, items, weights / means[items.origin], from_training=True)

    def only(self, *origins: RowKind) -> Scored:
        """The rows of these origins."""
        return self.at(np.isin(self.items.origin, origins))

    def at(self, rows: np.ndarray) -> Scored:
        weights = self.weights[rows]
        return replace(
            self, items=self.items[rows], weights=weights / weights.mean() if len(weights) else weights
        )

    @cached_property
    def measured(self) -> Scored:
        """The rows whose truth is known."""
        return self.at(self.items.measured)

    def beliefs(self, policy: Policy) -> list[Beliefs]:
        """What each stage believes of every item."""
        limits = () if policy.misfit_limits is None else policy.misfit_limits
        key = np.append(policy.shift, limits).tobytes(), policy.sharpness, policy.scoring.sees_all_leaves
        if key not in self._believed:
            pairs = enumerate(zip(self.items.scores, self.items.novelty.T, strict=True))
            self._believed[key] = [believe(self.trained, policy, number, *pair) for number, pair in pairs]
        return self._believed[key]

    def risk(self, policy: Policy, beliefs: Sequence[Beliefs]) -> np.ndarray:
        """The risk at each stage but the last (items, stages - 1)."""
        return np.column_stack([risk(self.costs, policy, each) for each in beliefs])[:, :-1]

    def outcome(self, policy: Policy) -> tuple[Beliefs, Decisions]:
        """Each item at the stage where it leaves, and what is decided there."""
        beliefs = self.beliefs(policy)
        stages = follow(self.risk(policy, beliefs), policy)[0]
        left = Beliefs(
            stages,
            np.choose(stages[:, None], [each.probabilities for each in beliefs]),
            np.choose(stages[:, None], [each.gates for each in beliefs]),
            np.choose(stages, [each.novelty for each in beliefs]),
        )
        if policy.scoring.sees_all_leaves:
            folds = self.items.all_folds if self.from_training else None
            left = pooled(self.trained, left, self.items.places, self.items.motion, folds)
        return left, decide(self.trained, self.costs, policy, left)

    def prices(self, policy: Policy) -> np.ndarray:
        """The compute that each item takes."""
        return self.trained.path_prices[follow(self.risk(policy, self.beliefs(policy)), policy)[1]]

    def evidence(self, policy: Policy) -> Evidence:
        """Each item's gate scores at the stage where it leaves, from which thresholds are chosen."""
        left, decisions = self.outcome(policy)
        gates = np.where(decisions.unfamiliar[:, None], -np.inf, left.gates)
        joint, truth = policy.scoring.sees_all_leaves, self.items.truth.argmax(axis=1)
        steadying = None if joint else self.beliefs(policy.joint)[-1].probabilities
        return Evidence(
            self.trained.tree, gates, truth, self.weights, self.items.folds, self.costs, joint, steadying
        )


def leaf_rates(labels: np.ndarray, truth: np.ndarray, weights: np.ndarray, costs: Costs) -> list[LeafRates]:
    """How each leaf fared. `labels` and `truth` are (items, leaves)."""
    given, true, right = (np.einsum("i,ij->j", weights, each) for each in (labels, truth, labels & truth))
    cost = (costs.false_alarm * (given - right) + costs.miss * (true - right)) / (weights.sum() or 1.0)
    counts, times_given, wanted = truth.sum(axis=0), labels.sum(axis=0), costs.wanted
    return [
        {
            "precision": float(right[leaf] / given[leaf]) if given[leaf] else None,
            "recall": float(right[leaf] / true[leaf]) if true[leaf] else None,
            "count": int(counts[leaf]),
            "given": int(times_given[leaf]),
            "cost": float(cost[leaf]),
            "ignored": not wanted[leaf],
        }
        for leaf in range(labels.shape[1])
    ]


def dropped_shares(
    ignored: np.ndarray, truth: np.ndarray, weights: np.ndarray, costs: Costs
) -> Dropped | None:
    """How much of the ignored material and of the wanted is marked in `ignored` (items,)."""
    if costs.wanted.all():
        return None
    wanted = np.any(truth[:, costs.wanted], axis=1)
    return {
        "ignored": weighted_share(ignored, ~wanted, weights),
        "wanted": weighted_share(ignored, wanted, weights),
    }


def weighted_share(hits: np.ndarray, among: np.ndarray, weights: np.ndarray) -> float | None:
    return float(weights[hits & among].sum() / total) if (total := weights[among].sum()) else None
