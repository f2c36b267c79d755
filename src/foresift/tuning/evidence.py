"""Held-out scores with their truth: replay them through the gates, or measure DET curves from them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from foresift.errors import UsageError
from foresift.tree import BinaryTree, Costs, passed_gates
from foresift.tree.routing import passes
from foresift.tuning.problem import MAX_ACTIONS, Gate, Node, Problem
from foresift.tuning.rates import concave_points

ACTIONS = 80
"""Points on a measured DET curve: the most that the paper tries. Solving takes time in step with it."""


@dataclass(frozen=True)
class Evidence:
    """Gate scores (items x gates) of items that the classifiers did not train on.

    With `joint` scoring a gate's score is the summed probability of the leaves below it; otherwise it is
    the node's signed score, negated at the no gate. A row of -inf is an item withheld as unfamiliar.
    `truth` holds leaf numbers, `weights` have mean 1, and `folds` numbers the parts for cross-validation.
    `beliefs` may hold calibrated leaf probabilities (items x leaves) from more than the gates can see.
    """

    tree: BinaryTree
    scores: np.ndarray
    truth: np.ndarray
    weights: np.ndarray
    folds: np.ndarray
    costs: Costs
    joint: bool
    beliefs: np.ndarray | None = None

    @cached_property
    def wanted_gates(self) -> np.ndarray:
        """Which gates lead to a leaf that is not ignored."""
        return self.tree.gather(self.costs.wanted, np.logical_or)

    def belongs(self, gate: int) -> np.ndarray:
        """Which items have their true leaf below a gate."""
        return self.tree.below[:, gate][self.truth]

    def keeping(self, items: np.ndarray) -> Evidence:
        """The same evidence with no weight on the items that are not marked."""
        weights = self.weights * items
        return replace(self, weights=weights / weights.mean())


@dataclass(frozen=True)
class Replay:
    """The weighted mean `cost`, each item's cost, and the share of the stream that leaves each gate."""

    cost: float
    item_costs: np.ndarray
    throughput: np.ndarray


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


def replay(evidence: Evidence, thresholds: np.ndarray) -> Replay:
    """Route the scores by the rule that classifying uses, and count."""
    tree, weights = evidence.tree, evidence.weights / evidence.weights.sum()
    item_costs, throughput = np.empty(len(weights)), np.zeros(len(tree.gates))
    step = max(1, 2**20 // len(tree.gates))
    for start in range(0, len(weights), step):
        rows = slice(start, start + step)
        passed = passed_gates(tree, evidence.scores[rows], thresholds)
        item_costs[rows] = evidence.costs.charge(passed[:, tree.leaf_gates], evidence.truth[rows])
        throughput += weights[rows] @ passed
    return Replay(float(weights @ item_costs), item_costs, throughput)


def check_actions(actions: int) -> None:
    """Refuse a number of actions that no curve can have."""
    if not 2 <= actions <= MAX_ACTIONS:
        raise UsageError(f"actions is {actions}. Give 2 to {MAX_ACTIONS:,}.")


def build_problem(
    evidence: Evidence,
    actions: int = ACTIONS,
    work: Mapping[str, float] | None = None,
    pinned: Mapping[str, float] | None = None,
) -> Problem:
    """Measure each gate's concave DET curve and stray rate, at up to `actions` thresholds.

    Nodes keep the tree's order. `work` prices nodes by name, and `pinned` leaves a gate only the given
    threshold. A gate with only ignored leaves below it has the one action of passing nothing.
    """
    check_actions(actions)
    tree, costs, work, pinned = evidence.tree, evidence.costs, work or {}, pinned or {}
    mass = tree.gather(np.bincount(evidence.truth, evidence.weights, len(tree.leaves)))
    # Withheld items are lost once, at the root, so they must not lower the rates below it again.
    familiar = evidence.weights * (evidence.scores[:, 0] > -np.inf)
    nodes = []
    for index, name in enumerate(tree.nodes):
        gates = []
        for gate in (2 * index, 2 * index + 1):
            only = pinned.get(tree.gates[gate]) if evidence.wanted_gates[gate] else np.inf
            curve = _measure(evidence, gate, familiar if index else evidence.weights, actions, only)
            if (end := tree.feeds[gate]) >= 0:
                gates.append(Gate(*curve, next=tree.nodes[end]))
            else:
                miss, false_alarm = float(costs.miss[~end]), float(costs.false_alarm[~end])
                gates.append(Gate(*curve, leaf=tree.leaves[~end], miss=miss, false_alarm=false_alarm))
        total = mass[2 * index] + mass[2 * index + 1]
        phi = float(mass[2 * index] / total) if total else 0.5
        nodes.append(Node(name, phi, gates[0], gates[1], work.get(name, 0.0)))
    return Problem(tuple(nodes))


def _measure(
    evidence: Evidence, gate: int, weights: np.ndarray, actions: int, only: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """pf, pd, ps and the thresholds of one gate, from closed to open."""
    scores = evidence.scores[:, gate].astype(float)
    kind = 2 - evidence.belongs(gate) - 2 * evidence.belongs(gate ^ 1)  # 0: sibling's, 1: own, 2: stray
    totals = np.bincount(kind, weights, 3)
    shares = weights / np.where(totals > 0, totals, 1)[kind]
    if only is None:
        contrasted = kind < 2 if totals[0] else kind > 0
        telling = np.flatnonzero(contrasted & (weights > 0) & np.isfinite(scores))
        thresholds = _candidates(scores[telling], shares[telling], actions)
        first = len(thresholds) - thresholds[::-1].searchsorted(scores)  # The first action that passes each.
    else:
        thresholds, first = np.array([only]), ~passes(scores, only)
    bins = len(thresholds) + 1
    counts = np.bincount(kind * bins + first, shares, 3 * bins).reshape(3, bins)
    pf, pd, ps = np.minimum(counts.cumsum(axis=1)[:, :-1], 1)
    kept = concave_points(pf if totals[0] else ps, pd)
    return pf[kept], pd[kept], ps[kept], thresholds[kept]


def _candidates(scores: np.ndarray, shares: np.ndarray, actions: int) -> np.ndarray:
    """Falling thresholds, halfway between scores, at even steps of pf + pd. Doubling `actions` keeps them."""
    values, index = np.unique(-scores, return_inverse=True)
    travelled = np.bincount(index, shares).cumsum()
    cuts = np.unique(travelled.searchsorted(np.arange(1, actions - 1) / actions * shares.sum() - 1e-9))
    cuts = cuts[cuts < len(values) - 1]
    return np.concatenate([[np.inf], -(values[cuts] + values[cuts + 1]) / 2, [-np.inf]])
