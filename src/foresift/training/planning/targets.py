"""Hold a project's targets on both kinds of held-out items.

A target on a leaf moves that leaf's thresholds. One on an inner concept has a gate of its own: for a recall, the
item is named as the concept, and leaves are still given only where they pay. An unfamiliar item counts as kept.
A recall of everything that is wanted lowers the cut for discarding.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foresift.model.decision import LIKELY_ENOUGH, Decisions, Policy, stakes
from foresift.model.pooling import LONGEST
from foresift.model.records import TargetRate
from foresift.model.stages import RowKind, Trained
from foresift.training.planning.replay import Scored, weighted_share
from foresift.tree import BinaryTree, Costs
from foresift.tuning.binomial import Clusters, design_effect
from foresift.tuning.evidence import Evidence
from foresift.tuning.support import find_support
from foresift.tuning.targets import Support, Target, UnreachableTarget, holds, meet_targets

_ONE_GATE = BinaryTree(("root",), ("it", "other"), (~0, ~1))
_SURE = 1 - 1e-9
_ROUNDS = 3
_WORST = 0.2
"""The share of the items, those with the worst scores, on which it is measured how far a group errs together."""


def protected_leaves(trained: Trained, targets: Sequence[Target]) -> np.ndarray:
    """Mark the leaves that have a recall target of their own."""
    protected = np.zeros(len(trained.leaves), dtype=bool)
    for target in targets:
        protected[list(target.leaves)] |= target.measure == "recall" and _is_leaf(trained, target)
    return protected


@dataclass(frozen=True, eq=False)
class TargetTrial:
    """Puts `targets` to the test on the held-out rows in `scored`, starting from `policy`."""

    scored: Scored
    policy: Policy
    targets: Sequence[Target]

    def held(self, targets: Sequence[Target] | None = None) -> Policy | None:
        """The policy with its gates moved no further than the targets need; None if they cannot all be proved."""
        targets = self.targets if targets is None else targets
        if not targets:
            return self.policy
        never = np.full(len(self.scored.trained.inner_concepts), np.inf)
        favoured = protected_leaves(self.scored.trained, targets).astype(float)
        policy = replace(self.policy, kept=never, barred=-never, favoured=favoured)
        for _ in range(_ROUNDS):
            for kind, own in self._tests(targets):
                if not (moved := _meet(kind, policy, own)):
                    return None
                policy = moved
            if self.hold_under(policy, targets):
                return policy
        return None

    def hold_under(self, policy: Policy, targets: Sequence[Target] | None = None) -> bool:
        """Whether the targets are proved under this policy as it stands."""
        tests = self._tests(self.targets if targets is None else targets)
        return all(_holds(kind, policy, target) for kind, own in tests for target in own)

    def support(self, target: Target) -> Support:
        """What can be promised of one of the targets, beside those of the others that hold."""
        others: list[Target] = []
        for other in self.targets:
            if other != target and self.held([*others, other]):
                others.append(other)
        count = np.any(self.scored.only(RowKind.RANDOM).items.truth[:, target.leaves], axis=1).sum()

        def passes(tried: Target) -> bool:
            asked = [tried if each == target else each for each in self.targets if each in (target, *others)]
            return self.held(asked) is not None

        return find_support(target, int(count), passes)

    def refusal(self) -> UnreachableTarget:
        """The error for targets that are not `held`. It names each that fails alone, or else the last."""
        alone = [target for target in self.targets if not self.held([target])]
        supports = {target: self.support(target) for target in alone or self.targets[-1:]}
        reasons = [f"the labels cannot support {target}.{self._counted(target)}" for target in alone] or [
            f"{self.targets[-1]} cannot be held together with {'; '.join(map(str, self.targets[:-1]))}."
        ]
        parts = (f"{reason} {own.text}" for reason, own in zip(reasons, supports.values(), strict=True))
        return UnreachableTarget(f"targets: {' Also, '.join(parts)}", *next(iter(supports.items())))

    def _counted(self, target: Target) -> str:
        kind, (own,) = self._tests([target])[-1]
        assert own.clusters is not None
        numbers = own.clusters.numbers[np.any(kind.items.truth[:, target.leaves], axis=1)]
        count = len(np.unique(numbers))
        if count > 0.8 * len(numbers) or not count:
            return ""
        return f" Its items come in {count:,} visits, clips or groups, and further ones must be new."

    def _tests(self, targets: Sequence[Target]) -> list[tuple[Scored, list[Target]]]:
        """Each kind of held-out rows, and the targets with their clusters among those."""
        return [
            (kind, [replace(each, clusters=clusters[each.leaves, each.measure]) for each in targets])
            for kind, clusters in self._kinds
        ]

    @cached_property
    def _kinds(self) -> list[tuple[Scored, dict[tuple[tuple[int, ...], str], Clusters]]]:
        kinds = [self.scored.only(origin) for origin in (RowKind.RANDOM, RowKind.SCENE) if self.targets]
        return [
            (
                kind,
                {
                    (each.leaves, each.measure): _clusters(kind, kinds[0], self.policy, each)
                    for each in self.targets
                },
            )
            for kind in kinds
            if len(kind.items)
        ]


def _clusters(scored: Scored, at_random: Scored, policy: Policy, target: Target) -> Clusters:
    """The pieces of evidence among some rows, and how much could go wrong at once where no sample has shown it.

    That is a whole visit, clip or small group: 24 flawless visits do not show that no animal is ever out of sight.
    Of a larger group it is as many items as are measured to err together. Where most groups hold one concept, each
    may be a single visit, so it is no fewer than the longest sequence has.
    """
    items, true = scored.items, np.any(scored.items.truth[:, target.leaves], axis=1)
    risky = true if target.measure == "recall" else ~true
    if not (weights := scored.weights[risky]).any():
        return Clusters(items.units, float(scored.weights.max()))
    bursts = np.zeros(items.rows.max() + 1, np.intp)
    bursts[at_random.items.rows] = at_random.items.units
    burst, group = (_size(each[risky], weights) for each in (bursts[items.rows], items.units))
    chances = scored.outcome(policy)[0].probabilities[np.ix_(risky, target.leaves)].sum(axis=1)
    badness = -chances if target.measure == "recall" else chances
    together = design_effect(badness > np.quantile(badness, 1 - _WORST), weights, items.units[risky])
    if np.isin(items.units[risky], items.units[~risky]).mean() < 0.5:
        together = max(together, LONGEST)
    unseen = max(burst, min(group, together * weights.mean()), weights.max())
    return Clusters(items.units, float(unseen))


def _size(numbers: np.ndarray, weights: np.ndarray) -> float:
    """A cluster's typical weight: the geometric mean of its mean over the clusters and its mean over the items.

    With uneven sizes the first breaks up to 17% of the promises at confidence 0.9, and the second next to none.
    """
    sizes = np.bincount(numbers, weights)
    return float(np.sqrt(sizes @ sizes / np.count_nonzero(sizes)))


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


def _is_leaf(trained: Trained, target: Target) -> bool:
    return target.concept in trained.tree.leaves


def _inner_place(trained: Trained, target: Target) -> int:
    """The number of a target's concept among the inner concepts."""
    paths = ["/".join(concept) for concept in trained.inner_concepts]
    names = paths if target.concept in paths else [concept[-1] for concept in trained.inner_concepts]
    return names.index(target.concept)


def _given(trained: Trained, decided: Decisions, target: Target) -> np.ndarray:
    if target.everything:
        return ~decided.ignored
    given = np.any(decided.labels[:, target.leaves], axis=1)
    if _is_leaf(trained, target):
        return given
    named = decided.named[:, _inner_place(trained, target)]
    return given | named | (decided.unfamiliar & (target.measure == "recall"))


def _meet(scored: Scored, policy: Policy, targets: Sequence[Target]) -> Policy | None:
    trained = scored.trained
    # Where leaves exclude each other, their targets are met together, along their paths.
    if together := [each for each in targets if _is_leaf(trained, each) and not trained.several]:
        if (thresholds := meet_targets(scored.evidence(policy), policy.thresholds, together)) is None:
            return None
        policy = replace(policy, thresholds=thresholds)
    for target in sorted(targets, key=lambda target: (target.everything, target.measure == "precision")):
        if target not in together:
            scores, start = _own_gate(scored, policy, target)
            evidence, own = _one_gate(scored, np.minimum(scores, _SURE), target)
            if (found := meet_targets(evidence, np.array([start, np.inf]), [own])) is None:
                return None
            policy = _with_own_gate(trained, policy, target, float(found[0]))
    return policy


def _own_gate(scored: Scored, policy: Policy, target: Target) -> tuple[np.ndarray, float]:
    """The scores (items,) at the one gate by which a target is met alone, and that gate's present threshold."""
    trained, (left, decided) = scored.trained, scored.outcome(policy)
    assert policy.kept is not None and policy.barred is not None
    given = _given(trained, decided, target)
    if target.everything:
        return np.where(given, _SURE, stakes(scored.costs, left.probabilities)), 1 - LIKELY_ENOUGH
    if _is_leaf(trained, target):
        (leaf,) = target.leaves
        start = policy.thresholds[trained.tree.leaf_gates[leaf]]
        return np.where(decided.unfamiliar, -np.inf, left.probabilities[:, leaf]), start
    place = _inner_place(trained, target)
    own = trained.inner_probabilities(left.probabilities * scored.costs.wanted)[:, place]
    if target.measure == "recall":
        return np.where(given, _SURE, own), min(policy.kept[place], LIKELY_ENOUGH)
    return np.where(given, own, -np.inf), max(policy.barred[place], 1 - _SURE)


def _with_own_gate(trained: Trained, policy: Policy, target: Target, threshold: float) -> Policy:
    if target.everything:
        assert policy.ignore_below is not None
        return replace(policy, ignore_below=np.minimum(policy.ignore_below, threshold))
    if _is_leaf(trained, target):
        by_leaf = policy.thresholds[trained.tree.leaf_gates]
        by_leaf[target.leaves[0]] = threshold
        return replace(policy, thresholds=trained.tree.gather(by_leaf, np.minimum))
    name = "kept" if target.measure == "recall" else "barred"
    values = getattr(policy, name).copy()
    values[_inner_place(trained, target)] = threshold
    return replace(policy, **{name: values})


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
