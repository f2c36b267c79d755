"""Hold a project's targets on both kinds of held-out items.

A target on a leaf moves that leaf's thresholds. One on an inner concept has a gate of its own: for a recall, the
item is named as the concept, and leaves are still given only where they pay. An unfamiliar item counts as kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foresift.model.decision import LIKELY_ENOUGH, Decisions, Policy
from foresift.model.pooling import SPACING
from foresift.model.records import TargetRate
from foresift.model.stages import HeldOut, Origin, Trained
from foresift.training.planning.intervals import Sample
from foresift.training.planning.replay import Scored, weighted_share
from foresift.tree import BinaryTree, Costs
from foresift.tuning.evidence import Evidence
from foresift.tuning.targets import Target, UnreachableTarget, holds, meet_targets

_ONE_GATE = BinaryTree(("root",), ("it", "other"), (~0, ~1))
_SURE = 1 - 1e-9
_ROUNDS = 3


def protected_leaves(trained: Trained, targets: Sequence[Target]) -> np.ndarray:
    """Mark the leaves that have a recall target of their own."""
    protected = np.zeros(len(trained.leaves), dtype=bool)
    for target in targets:
        protected[list(target.leaves)] |= target.measure == "recall" and _inner_place(trained, target) is None
    return protected


def hold_targets(scored: Scored, policy: Policy, targets: Sequence[Target]) -> Policy:
    """Move the policy's gates no further than the targets need, or raise `UnreachableTarget`."""
    if not targets:
        return policy
    never = np.full(len(scored.trained.inner_concepts), np.inf)
    favoured = protected_leaves(scored.trained, targets).astype(float)
    policy = replace(policy, kept=never, barred=-never, favoured=favoured)
    kinds = {"": scored.only(Origin.RANDOM), "On new scenes, ": scored.only(Origin.SCENE)}
    kinds = {where: kind for where, kind in kinds.items() if len(kind.items)}
    clusters = _clusters(scored.only(Origin.RANDOM).items)
    tests = {
        where: [_with_design_effect(kind, policy, target, clusters) for target in targets]
        for where, kind in kinds.items()
    }
    for _ in range(_ROUNDS):
        for where, kind in kinds.items():
            try:
                policy = _meet(kind, policy, tests[where])
            except UnreachableTarget as error:
                raise UnreachableTarget(f"{where}{error}") from None
        failing = [
            each for where, kind in kinds.items() for each in tests[where] if not _holds(kind, policy, each)
        ]
        if not failing:
            return policy
    beside = "one_label" if policy.one_label else "the other targets, on familiar and new scenes alike"
    raise UnreachableTarget(
        f"targets: {failing[0]} cannot be held together with {beside}. Lower it, or add labels."
    )


def target_rates(
    trained: Trained, decided: Decisions, truth: np.ndarray, weights: np.ndarray, targets: Sequence[Target]
) -> list[TargetRate]:
    """What each target reaches under these decisions."""
    rates: list[TargetRate] = []
    for target in targets:
        given, true = _given(trained, decided, target), np.any(truth[:, target.leaves], axis=1)
        reached = weighted_share(given & true, given if target.measure == "precision" else true, weights)
        rates.append(
            {"concept": target.concept, "measure": target.measure, "least": target.least, "reached": reached}
        )
    return rates


def _clusters(items: HeldOut) -> np.ndarray:
    """A cluster number for each training item. The items of a cluster may be right or wrong together.

    The photos of a sequence count singly. A season at a trap holds a few dozen visits, which would prove the usual
    targets only by keeping most of the blanks.
    """
    _, sequence, lengths = np.unique(items.positions // SPACING, return_inverse=True, return_counts=True)
    clusters = np.zeros(items.rows.max(initial=0) + 1, np.intp)
    clusters[items.rows] = np.where(lengths[sequence] > 1, 2 * items.rows + 1, 2 * items.units)
    return clusters


def _with_design_effect(scored: Scored, policy: Policy, target: Target, clusters: np.ndarray) -> Target:
    """Give a target the design effect of the mistakes that would just miss it: those with the worst scores."""
    sample = Sample(scored.weights, clusters[scored.items.rows])
    true = np.any(scored.items.truth[:, target.leaves], axis=1)
    order = np.argsort(scored.outcome(policy)[0].probabilities[:, target.leaves].sum(axis=1), kind="stable")
    worst = order[true[order]] if target.measure == "recall" else order[~true[order]][::-1]
    before = np.cumsum(sample.weights[worst]) - sample.weights[worst]

    def design_effect(least: float) -> float:
        allowed = sample.weights[true].sum() * (1 - least) / (1 if target.measure == "recall" else least)
        wrong = np.zeros_like(true)
        wrong[worst[before < allowed]] = True
        return sample[true | wrong].design_effect(wrong[true | wrong])

    return replace(target, design_effect=design_effect)


def _inner_place(trained: Trained, target: Target) -> int | None:
    """The number of a target's concept among the inner concepts; None for a leaf."""
    if target.concept in trained.tree.leaves:
        return None
    paths = ["/".join(concept) for concept in trained.inner_concepts]
    names = paths if target.concept in paths else [concept[-1] for concept in trained.inner_concepts]
    return names.index(target.concept)


def _given(trained: Trained, decided: Decisions, target: Target) -> np.ndarray:
    given = np.any(decided.labels[:, target.leaves], axis=1)
    if (place := _inner_place(trained, target)) is None:
        return given
    return given | decided.named[:, place] | (decided.unfamiliar & (target.measure == "recall"))


def _meet(scored: Scored, policy: Policy, targets: Sequence[Target]) -> Policy:
    trained = scored.trained
    # Where leaves exclude each other, their targets are met together, along their paths.
    together = [each for each in targets if _inner_place(trained, each) is None and not trained.several]
    if together:
        policy = replace(
            policy, thresholds=meet_targets(scored.evidence(policy), policy.thresholds, together)
        )
    for target in sorted(targets, key=lambda target: target.measure == "precision"):
        if target not in together:
            policy = _meet_alone(scored, policy, target)
    return policy


def _meet_alone(scored: Scored, policy: Policy, target: Target) -> Policy:
    """Meet a target by the one threshold on its concept's probability."""
    trained, tree = scored.trained, scored.trained.tree
    assert policy.kept is not None and policy.barred is not None
    left, decided = scored.outcome(policy)

    def threshold(scores: np.ndarray, start: float) -> float:
        evidence, own = _one_gate(scored, np.minimum(scores, _SURE), target)
        return float(meet_targets(evidence, np.array([start, np.inf]), [own])[0])

    if (place := _inner_place(trained, target)) is None:
        (leaf,), by_leaf = target.leaves, policy.thresholds[tree.leaf_gates]
        by_leaf[leaf] = threshold(
            np.where(decided.unfamiliar, -np.inf, left.probabilities[:, leaf]), by_leaf[leaf]
        )
        return replace(policy, thresholds=tree.gather(by_leaf, np.minimum))
    own = trained.inner_probabilities(left.probabilities * scored.costs.wanted)[:, place]
    given, kept, barred = _given(trained, decided, target), policy.kept.copy(), policy.barred.copy()
    if target.measure == "recall":
        kept[place] = threshold(np.where(given, _SURE, own), min(kept[place], LIKELY_ENOUGH))
    else:
        barred[place] = threshold(np.where(given, own, -np.inf), max(barred[place], 1 - _SURE))
    return replace(policy, kept=kept, barred=barred)


def _holds(scored: Scored, policy: Policy, target: Target) -> bool:
    given = _given(scored.trained, scored.outcome(policy)[1], target)
    evidence, own = _one_gate(scored, given.astype(float), target)
    return holds(evidence, np.array([0.5, np.inf]), own)


def _one_gate(scored: Scored, scores: np.ndarray, target: Target) -> tuple[Evidence, Target]:
    """The target as one on the first leaf of a tree with one node, whose yes gate sees `scores`."""
    other = ~np.any(scored.items.truth[:, target.leaves], axis=1)
    costs = Costs(np.array([1.0, 0]), np.array([1.0, 0]))
    gates = np.c_[scores, np.zeros(len(scores))]
    evidence = Evidence(
        _ONE_GATE, gates, other.astype(int), scored.weights, scored.items.folds, costs, joint=True
    )
    return evidence, replace(target, leaves=(0,))
