"""Hold a least precision or recall with a stated confidence, moving the thresholds no more than needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from foresift.errors import UsageError
from foresift.tree import route
from foresift.tree.routing import passes
from foresift.tuning.evidence import Evidence, replay

_ROUNDS = 5  # Targets that pull against each other get this many turns before they are refused.
_MOST_COPIES = 100  # A refusal asks for at most this many times the present labels.

_STRIDE = 4  # The ratio of sizes at which a sequence of tests starts afresh.


class UnreachableTarget(UsageError):
    """The labels cannot support a target."""


def _independent(least: float) -> float:
    return 1.0


@dataclass(frozen=True)
class Target:
    """A least precision or recall for a concept, which an item is given when it gets any of `leaves`.

    `design_effect` says how many items are worth one independent item, in a test of the given rate.
    """

    concept: str
    leaves: tuple[int, ...]
    measure: Literal["precision", "recall"]
    least: float
    confidence: float = 0.9
    design_effect: Callable[[float], float] = field(default=_independent, compare=False, repr=False)

    def __post_init__(self) -> None:
        for key, value in ((self.measure, self.least), ("confidence", self.confidence)):
            if not 0 < value < 1:
                raise UsageError(
                    f"targets: {key} for {self.concept!r} is {value:g}. Give a share above 0 and below 1, "
                    "such as 0.95; no number of labels can prove 1."
                )

    def __str__(self) -> str:
        return f"{self.measure} {self.least:g} for {self.concept!r} at confidence {self.confidence:g}"


def meet_targets(evidence: Evidence, thresholds: np.ndarray, targets: Sequence[Target]) -> np.ndarray:
    """New thresholds under which each target holds, each with its own confidence."""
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
            thresholds = _meet(evidence, thresholds, target, held, opposed)
        if not (failing := [target for target in targets if not holds(evidence, thresholds, target)]):
            return thresholds
    others = "; ".join(str(target) for target in targets if target != failing[0])
    raise UnreachableTarget(
        f"targets: {failing[0]} cannot be held together with {others}. "
        "Lower one of them, or add labels or stronger views."
    )


def holds(evidence: Evidence, thresholds: np.ndarray, target: Target) -> bool:
    """Whether the evidence proves a target, at its confidence, under these (gates,) thresholds."""
    given = route(evidence.tree, evidence.scores, thresholds)[:, target.leaves].any(axis=1)
    counts = _count(evidence, target, given.astype(float), np.ones(1))
    p_value = counts.p_values(target.least, 1 / target.design_effect(target.least))[0]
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


def _count(evidence: Evidence, target: Target, levels: np.ndarray, cuts: np.ndarray) -> BinomialCounts:
    """Count, for each cut, the outcome of giving the concept to the items of at least that level."""
    true, weights = np.isin(evidence.truth, target.leaves), evidence.weights
    order = np.argsort(levels)
    powers, places = np.array([weights, weights**2])[:, order], levels[order].searchsorted(cuts)

    def given(items: np.ndarray) -> np.ndarray:
        from_the_top = (powers * items[order])[:, ::-1].cumsum(axis=1)
        return np.pad(from_the_top, ((0, 0), (1, 0)))[:, len(order) - places]

    right = given(true)
    if target.measure == "precision":
        wrong, risky = given(~true), weights[~true]
    else:
        wrong, risky = np.maximum((powers @ true[order])[:, None] - right, 0), weights[true]
    unit = float(weights[true].max(initial=0)) or 1.0
    return BinomialCounts(right, wrong, float(risky.max(initial=0)) or unit, unit)


def _sizes(evidence: Evidence, target: Target, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The items' levels, falling, and the size of the set that each gives, were all its items right."""
    true = np.isin(evidence.truth, target.leaves) & (evidence.weights > 0)
    counts = np.ones(len(levels))
    if true.any():
        counts = (
            np.where(true, evidence.weights, evidence.weights[true].mean()) / evidence.weights[true].max()
        )
    given = levels > -np.inf
    cuts, index = np.unique(-levels[given], return_inverse=True)
    return -cuts, np.bincount(index, counts[given]).cumsum()


Attempt = Callable[[float, float], list[np.ndarray]]
"""Gives the thresholds that pass the test for a least rate, had there been so many copies of each item."""


def _meet(
    evidence: Evidence, base: np.ndarray, target: Target, held: np.ndarray, opposed: Sequence[Target]
) -> np.ndarray:
    if_independent = (_recall if target.measure == "recall" else _precision)(evidence, base, target, held)

    def attempt(least: float, copies: float) -> list[np.ndarray]:
        return if_independent(least, copies / target.design_effect(least))

    if found := attempt(target.least, 1.0):
        return found[0] if len(found) == 1 else min(found, key=lambda each: replay(evidence, each).cost)
    beside = [
        str(other) for other in opposed if (_path(evidence, other) & _path(evidence, target) & held).any()
    ]
    raise UnreachableTarget(
        f"targets: the labels cannot support {target}{''.join(f', beside {other}' for other in beside)}. "
        f"{_labels_needed(evidence, target, attempt)} {_promise(target, attempt)}"
    )


def _recall(evidence: Evidence, base: np.ndarray, target: Target, held: np.ndarray) -> Attempt:
    """Test from wide open toward the present thresholds."""
    family = _ThresholdPath(
        evidence, base, _wanted(evidence, target), _path(evidence, target) & ~held, loosening=True
    )
    levels = family.item_levels()
    cuts = np.unique(levels[np.isin(evidence.truth, target.leaves) & (levels > -np.inf)])
    counts = _count(evidence, target, levels, cuts)

    def attempt(least: float, copies: float) -> list[np.ndarray]:
        last = counts.last_shrinking(least, 1 - target.confidence, copies)
        return [] if last is None else [family.thresholds_down_to(cuts[last], levels)]

    return attempt


def _precision(evidence: Evidence, base: np.ndarray, target: Target, held: np.ndarray) -> Attempt:
    """Test from strict toward the present thresholds.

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
    opening = _ThresholdPath(evidence, base, leaves, path if evidence.joint else own, loosening=True)
    open_levels = opening.item_levels()
    open_cuts, open_sizes = _sizes(evidence, target, open_levels)
    scale = _count(evidence, target, open_levels, np.empty(0))

    def attempt(least: float, copies: float) -> list[np.ndarray]:
        # Too few items can prove nothing, so thresholds that give too few are first opened.
        enough = (open_sizes * copies + 1e-9).searchsorted(scale.fewest(least, risk))
        if enough == len(open_cuts):
            return []
        start = opening.thresholds_down_to(open_cuts[enough], open_levels)
        found = []
        for moving in families:
            family = _ThresholdPath(evidence, start, leaves, moving, loosening=False)
            levels = family.item_levels()
            cuts, sizes = _sizes(evidence, target, levels)
            last = _count(evidence, target, levels, cuts).last_growing(sizes, least, risk, copies)
            if last is not None:
                found.append(family.thresholds_down_to(cuts[last], levels))
        return found

    return attempt


def _labels_needed(evidence: Evidence, target: Target, attempt: Attempt) -> str:
    """Say how many more labels would pass the test, if they fared like the present ones."""
    count = int(np.isin(evidence.truth, target.leaves).sum())
    if not count:
        fewest = math.ceil(math.log(1 - target.confidence) / math.log(target.least))
        return f"It has no labelled items, and needs at least {fewest:,} more."
    too_few, enough = 0, 1
    while not attempt(target.least, 1 + enough / count):
        if enough > _MOST_COPIES * count + 10 / (1 - target.least):
            return (
                f"More labels like its {count:,} would not help: the scores do not set it apart well enough."
            )
        too_few, enough = enough, 2 * enough
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if attempt(target.least, 1 + middle / count) else (middle, enough)
    rest = ", with the other concepts in proportion" if target.measure == "precision" else ""
    return f"It has {count:,} labelled items, and needs about {enough:,} more{rest}."


def _promise(target: Target, attempt: Attempt) -> str:
    for percent in range(math.ceil(target.least * 100) - 1, 0, -1):
        if attempt(percent / 100, 1.0):
            return f"A {target.measure} of {percent / 100:g} can be promised now."
    return f"No {target.measure} can be promised now."


@dataclass(frozen=True)
class BinomialCounts:
    """For each of a sequence of choices, the sums of w and of w^2 (2, choices) over right and wrong items.

    `heaviest` is the greatest weight that a wrong item could have, and `unit` that of a right one. The size
    of a set of items is its weight in such units.

    The right and the wrong items each get their own effective sample size, (sum w)^2 / sum w^2. One more wrong
    item of the heaviest weight is always assumed, as in the exact test, since a heavy class may not have shown
    up yet. With equal weights this is the Clopper-Pearson test.
    """

    right: np.ndarray
    wrong: np.ndarray
    heaviest: float
    unit: float

    def p_values(self, least: float, copies: float = 1.0) -> np.ndarray:
        """The p-value of a rate no higher than `least` at each choice, given `copies` of each item."""
        from scipy.special import betainc

        right, right_squares = np.maximum(self.right * copies, 1e-100)
        wrong, wrong_squares = self.wrong * copies + np.array([[self.heaviest], [self.heaviest**2]])
        right_unit, wrong_unit = right_squares / right, wrong_squares / wrong
        rate = least * wrong_unit / (least * wrong_unit + (1 - least) * right_unit)
        return betainc(right / right_unit, wrong / wrong_unit, rate)

    def fewest(self, least: float, risk: float) -> int:
        """The least size that passes the test if all its items are right."""
        rate = least * self.heaviest / (least * self.heaviest + (1 - least) * self.unit)
        return math.ceil(math.log(risk) / math.log(rate))

    def last_shrinking(self, least: float, risk: float, copies: float = 1.0) -> int | None:
        """The last choice to pass before the first fails, when the first is the surest (recall)."""
        passed = int(np.logical_and.accumulate(self.p_values(least, copies) <= risk).sum())
        return passed - 1 if passed else None

    def last_growing(self, sizes: np.ndarray, least: float, risk: float, copies: float = 1.0) -> int | None:
        """The last choice to pass, when the choices take in more and more items, `sizes` of them (precision).

        The sequence starts at the first size that could pass. Where there are many items, one early mistake
        would end it needlessly, so it starts again at 4, 16, ... times that size. The starts share the risk,
        and one that reaches the next hands its share on (Wiens's fallback procedure). Labels decide no start.
        """
        sizes, p_values = sizes * copies + 1e-9, self.p_values(least, copies)
        count = 1
        while self.fewest(least, risk / (count + 1)) * _STRIDE**count <= sizes[-1]:
            count += 1
        starts = sizes.searchsorted(self.fewest(least, risk / count) * _STRIDE ** np.arange(count)).tolist()
        last, allowed = None, 0.0
        for start, end in zip(starts, [*starts[1:], len(sizes)], strict=True):
            allowed += risk / count
            if passed := int(np.logical_and.accumulate(p_values[start:end] <= allowed).sum()):
                last = start + passed - 1
            if start + passed < end:
                allowed = 0.0
        return last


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
