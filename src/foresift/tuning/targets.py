"""Hold a least precision or recall with a stated confidence, moving the thresholds no more than needed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from foresift.errors import UsageError
from foresift.tree import route
from foresift.tree.routing import passes
from foresift.tuning.binomial import Clusters, RateTest
from foresift.tuning.evidence import Evidence, replay

WANTED = "wanted"
"""In a project's targets, the name of everything that is not ignored, unless a concept has it."""
_ROUNDS = 5  # Targets that pull against each other get this many turns before they are refused.
_STRIDE = 4  # The ratio of sizes at which a sequence of tests starts afresh.


@dataclass(frozen=True)
class Target:
    """A least precision or recall for a concept, which an item is given when it gets any of `leaves`.

    One on `everything` that is wanted is a recall, and counts each item that is not discarded. `clusters` says
    which items of the evidence err together; without it none do. The test takes each as so many `copies`.
    """

    concept: str
    leaves: tuple[int, ...]
    measure: Literal["precision", "recall"]
    least: float
    confidence: float = 0.9
    everything: bool = False
    clusters: Clusters | None = field(default=None, compare=False, repr=False)
    copies: float = 1.0

    def __post_init__(self) -> None:
        for key, value in ((self.measure, self.least), ("confidence", self.confidence)):
            if not 0 < value < 1:
                raise UsageError(
                    f"targets: {key} for {self.concept!r} is {value:g}. Give a share above 0 and below 1, "
                    "such as 0.95; no number of labels can prove 1."
                )

    def __str__(self) -> str:
        return f"{self.measure} {self.least:g} for {self.concept!r} at confidence {self.confidence:g}"


@dataclass(frozen=True)
class Support:
    """Whether a target `holds`, and the `highest` rate that does, which is None if none does.

    `more_labels` is about how many more of the concept's items it needs: 0 if it holds, and None if more would not
    help. `text` says the same in sentences.
    """

    holds: bool
    highest: float | None
    more_labels: int | None
    text: str


class UnreachableTarget(UsageError):
    """The labels cannot support `target`. `support` says what they can."""

    def __init__(self, message: str, target: Target | None = None, support: Support | None = None) -> None:
        super().__init__(message)
        self.target, self.support = target, support


def meet_targets(evidence: Evidence, thresholds: np.ndarray, targets: Sequence[Target]) -> np.ndarray | None:
    """New thresholds under which each target holds with its own confidence; None if the evidence allows none."""
    for target in targets:
        if not evidence.costs.wanted[list(target.leaves)].any():
            raise UsageError(
                f"targets: {target.concept!r} is ignored under 'costs', so it is never given. Remove one."
            )
    failing = sorted(targets, key=lambda target: (target.measure == "precision", len(target.leaves)))
    for round_ in range(_ROUNDS):
        for target in failing:
            opposed = [other for other in targets if other.measure != target.measure]
            # Recall goes first and is free to move any gate; precision then works around it.
            held = _held_gates(evidence, target, opposed if round_ or target.measure == "precision" else [])
            found = (_recall if target.measure == "recall" else _precision)(
                evidence, thresholds, target, held
            )
            if not found:
                return None
            thresholds = (
                found[0] if len(found) == 1 else min(found, key=lambda each: replay(evidence, each).cost)
            )
        if not (failing := [target for target in targets if not holds(evidence, thresholds, target)]):
            return thresholds
    return None


def holds(evidence: Evidence, thresholds: np.ndarray, target: Target) -> bool:
    """Whether the evidence proves a target, at its confidence, under these (gates,) thresholds."""
    given = route(evidence.tree, evidence.scores, thresholds)[:, target.leaves].any(axis=1)
    p_value = _p_values(evidence, target, given.astype(float), np.ones(1))[0]
    return bool(p_value <= (1 - target.confidence) * (1 + 1e-9))


def _path(evidence: Evidence, target: Target) -> np.ndarray:
    """The gates on the way to the target's wanted leaves."""
    return np.logical_or.reduce(evidence.tree.below[_wanted(evidence, target)])


def _wanted(evidence: Evidence, target: Target) -> list[int]:
    return [leaf for leaf in target.leaves if evidence.costs.wanted[leaf]]


def _held_gates(evidence: Evidence, target: Target, opposed: Sequence[Target]) -> np.ndarray:
    """The gates left to targets that pull the other way, unless those cover all of this one's leaves."""
    held = np.zeros(len(evidence.tree.gates), dtype=bool)
    for other in opposed:
        if not set(target.leaves) <= set(other.leaves):
            held |= _path(evidence, other)
    if target.measure == "recall":  # It may have to open inner gates; a precision can do without them.
        held &= np.array(evidence.tree.feeds) < 0
    return held


def _p_values(
    evidence: Evidence, target: Target, levels: np.ndarray, cuts: np.ndarray, flawless: bool = False
) -> np.ndarray:
    """The p-value (cuts,) of giving the concept to the items of at least each level, or that if all were right."""
    true = np.isin(evidence.truth, target.leaves)
    weights = evidence.weights
    recall = target.measure == "recall"
    heaviest = weights[true if recall else ~true].max(initial=0) or weights.max()
    clusters = target.clusters or Clusters(np.arange(len(true)), float(heaviest))
    if flawless:
        true, weights = (
            np.ones_like(true),
            np.where(true, weights, weights[true].mean() if true.any() else 1.0),
        )
    test = RateTest(levels, cuts, true=true, weights=weights, clusters=clusters, recall=recall)
    return test.p_values(target.least, target.copies)


def _recall(evidence: Evidence, base: np.ndarray, target: Target, held: np.ndarray) -> list[np.ndarray]:
    """Test from wide open toward the present thresholds, and give the last that pass before the first failure."""
    family = _ThresholdPath(
        evidence, base, _wanted(evidence, target), _path(evidence, target) & ~held, loosening=True
    )
    levels = family.item_levels()
    cuts = np.unique(levels[np.isin(evidence.truth, target.leaves) & (levels > -np.inf)])
    passed = _leading(_p_values(evidence, target, levels, cuts) <= 1 - target.confidence)
    return [family.thresholds_down_to(cuts[passed - 1], levels)] if passed else []


def _precision(evidence: Evidence, base: np.ndarray, target: Target, held: np.ndarray) -> list[np.ndarray]:
    """Test from strict toward the present thresholds, and give those that each way of doing so ends on.

    The gates that lead to this concept alone are tried first. A local score knows nothing of strays, so the
    whole path is tried as well, and the two share the risk.
    """
    tree, leaves = evidence.tree, _wanted(evidence, target)
    path = _path(evidence, target) & ~held
    others = evidence.costs.wanted.copy()
    others[leaves] = False
    own = path & ~tree.gather(others, np.logical_or)
    families = [own] if evidence.joint or np.array_equal(own, path) else [own, path]
    risk = (1 - target.confidence) / len(families)
    # Too few items can prove nothing, so thresholds that give too few are first opened.
    opening = _ThresholdPath(evidence, base, leaves, path if evidence.joint else own, loosening=True)
    levels = opening.item_levels()
    cuts = _falling_cuts(levels)
    if not len(enough := cuts[_p_values(evidence, target, levels, cuts, flawless=True) <= risk]):
        return []
    start, found = opening.thresholds_down_to(enough[0], levels), []
    for moving in families:
        family = _ThresholdPath(evidence, start, leaves, moving, loosening=False)
        levels = family.item_levels()
        if (cut := _lowest_cut(evidence, target, levels, risk)) is not None:
            found.append(family.thresholds_down_to(cut, levels))
    return found


def _lowest_cut(evidence: Evidence, target: Target, levels: np.ndarray, risk: float) -> float | None:
    """The last cut to pass the test of a precision, as the cuts take in more and more items.

    The sequence starts at the first cut that could pass. Where there are many items, one early mistake would end it
    needlessly, so it starts again at 4, 16, ... times as many. The starts share the risk, and one that reaches the
    next hands its share on (Wiens's fallback procedure). Labels decide no start.
    """
    cuts = _falling_cuts(levels)
    sizes = np.sort(-levels).searchsorted(-cuts, side="right")
    p_values, at_best = (_p_values(evidence, target, levels, cuts, flawless) for flawless in (False, True))

    def fewest(starts: int) -> float:
        return float(sizes[at_best <= risk / starts].min(initial=len(levels) + 1))

    count = 1
    while fewest(count + 1) * _STRIDE**count <= sizes.max(initial=0):
        count += 1
    starts = sizes.searchsorted(fewest(count) * _STRIDE ** np.arange(count)).tolist()
    last, allowed = None, 0.0
    for start, end in zip(starts, [*starts[1:], len(sizes)], strict=True):
        allowed += risk / count
        if passed := _leading(p_values[start:end] <= allowed):
            last = float(cuts[start + passed - 1])
        if start + passed < end:
            allowed = 0.0
    return last


def _falling_cuts(levels: np.ndarray) -> np.ndarray:
    return np.unique(levels[levels > -np.inf])[::-1]


def _leading(passed: np.ndarray) -> int:
    """The number of tests passed before the first failure."""
    return int(np.logical_and.accumulate(passed).sum())


@dataclass(frozen=True)
class _ThresholdPath:
    """A one-parameter family of thresholds around `base` (gates,), along which a concept's labels are nested.

    It moves the `moving` gates to a common level: those above it if `loosening`, else those below it.

    A level is a probability for joint scores. For local scores it is in standard deviations of each gate's
    scores, since nodes need not share a scale. Which thresholds the family holds depends on no label.
    """

    evidence: Evidence
    base: np.ndarray
    leaves: Sequence[int]
    moving: np.ndarray
    loosening: bool

    def item_levels(self) -> np.ndarray:
        """For each item, the level below which it is given one of the leaves."""
        tree, scores = self.evidence.tree, self.evidence.scores
        levels = np.full(len(scores), -np.inf)
        for leaf in self.leaves:
            lowest = np.full(len(scores), np.inf)
            for gate in np.flatnonzero(tree.below[leaf]).tolist():
                passed = passes(scores[:, gate], self.base[gate])
                if not self.moving[gate]:
                    level = np.where(passed, np.inf, -np.inf)
                elif self.loosening:
                    level = np.where(passed, np.inf, scores[:, gate].astype(float) / self._unit(gate))
                else:
                    level = np.where(passed, scores[:, gate].astype(float) / self._unit(gate), -np.inf)
                lowest = np.minimum(lowest, level)
            levels = np.maximum(levels, lowest)
        return levels

    def thresholds_down_to(self, level: float, levels: np.ndarray) -> np.ndarray:
        """The thresholds that give the concept to the items of at least this level, out of `levels`."""
        below = levels[levels < level].max(initial=-np.inf)
        if (level == np.inf) if self.loosening else (below == -np.inf):
            return self.base
        if below == -np.inf:
            cut = level - 1e-6 * abs(level) - 1e-12
        else:
            cut = below + 1e-6 * abs(below) if level == np.inf else (level + below) / 2
        thresholds = self.base.copy()
        for gate in np.flatnonzero(self.moving).tolist():
            thresholds[gate] = (min if self.loosening else max)(self.base[gate], cut * self._unit(gate))
        return thresholds

    def _unit(self, gate: int) -> float:
        if self.evidence.joint:
            return 1.0
        scores = self.evidence.scores[:, gate]
        finite = scores[np.isfinite(scores)]
        return (float(finite.std()) if len(finite) else 0.0) or 1.0
