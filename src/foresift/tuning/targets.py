"""Hold a least precision or recall with a stated confidence, moving the thresholds no more than needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from foresift.errors import UsageError
from foresift.tree import route
from foresift.tuning.binomial import Tally
from foresift.tuning.evidence import Evidence, replay
from foresift.tuning.slide import Slide

_ROUNDS = 5
_MOST_COPIES = 100


class UnreachableTarget(UsageError):
    """The labels cannot support a target."""


@dataclass(frozen=True)
class Target:
    """A least precision or recall for a concept, which an item is given when it gets any of `leaves`."""

    concept: str
    leaves: tuple[int, ...]
    measure: Literal["precision", "recall"]
    least: float
    confidence: float = 0.9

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
            rivals = [other for other in targets if other.measure != target.measure]
            # Recall goes first and is free to move any gate; precision then works around it.
            held = _held_gates(evidence, target, rivals if round_ or target.measure == "precision" else [])
            thresholds = _meet(evidence, thresholds, target, held, rivals)
        labels = route(evidence.tree, evidence.scores, thresholds)
        if not (failing := [target for target in targets if not _holds(evidence, labels, target)]):
            return thresholds
    others = "; ".join(str(target) for target in targets if target != failing[0])
    raise UnreachableTarget(
        f"targets: {failing[0]} cannot be held together with {others}. "
        "Lower one of them, or add labels or stronger views."
    )


def _path(evidence: Evidence, target: Target) -> np.ndarray:
    """The gates on the way to the target's wanted leaves."""
    return np.logical_or.reduce(evidence.tree.below[_wanted(evidence, target)])


def _wanted(evidence: Evidence, target: Target) -> list[int]:
    return [leaf for leaf in target.leaves if evidence.costs.wanted[leaf]]


def _held_gates(evidence: Evidence, target: Target, rivals: Sequence[Target]) -> np.ndarray:
    """The gates left to targets that pull the other way, unless those cover all of this one's leaves."""
    held = np.zeros(len(evidence.tree.gates), dtype=bool)
    for rival in rivals:
        if not set(target.leaves) <= set(rival.leaves):
            held |= _path(evidence, rival)
    if (
        target.measure == "recall"
    ):  # Opening an inner gate is its only way; a precision has its leaves' gates.
        held &= np.array(evidence.tree.feeds) < 0
    return held


def _tally(evidence: Evidence, target: Target, levels: np.ndarray, cuts: np.ndarray) -> Tally:
    """Count, for each cut, the outcome of giving the concept to the items of at least that level."""
    true, weights = np.isin(evidence.truth, target.leaves), evidence.weights
    order = np.argsort(levels)
    powers, places = np.array([weights, weights**2])[:, order], levels[order].searchsorted(cuts)

    def given(items: np.ndarray) -> np.ndarray:
        return np.pad((powers * items[order])[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))[
            :, len(order) - places
        ]

    right = given(true)
    if target.measure == "precision":
        wrong, risky = given(~true), weights[~true]
    else:
        wrong, risky = np.maximum((powers @ true[order])[:, None] - right, 0), weights[true]
    unit = float(weights[true].max(initial=0)) or 1.0
    return Tally(right, wrong, float(risky.max(initial=0)) or unit, unit)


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


def _holds(evidence: Evidence, labels: np.ndarray, target: Target) -> bool:
    tally = _tally(evidence, target, labels[:, target.leaves].any(axis=1).astype(float), np.ones(1))
    return bool(tally.doubts(target.least)[0] <= (1 - target.confidence) * (1 + 1e-9))


Attempt = Callable[[float, float], list[np.ndarray]]
"""Gives the thresholds that pass the test for a least rate, had there been so many copies of each item."""


def _meet(
    evidence: Evidence, base: np.ndarray, target: Target, held: np.ndarray, rivals: Sequence[Target]
) -> np.ndarray:
    attempt = (_recall if target.measure == "recall" else _precision)(evidence, base, target, held)
    if found := attempt(target.least, 1.0):
        return found[0] if len(found) == 1 else min(found, key=lambda each: replay(evidence, each).cost)
    beside = [
        str(rival) for rival in rivals if (_path(evidence, rival) & _path(evidence, target) & held).any()
    ]
    raise UnreachableTarget(
        f"targets: the labels cannot support {target}{''.join(f', beside {rival}' for rival in beside)}. "
        f"{_labels_needed(evidence, target, attempt)} {_promise(target, attempt)}"
    )


def _recall(evidence: Evidence, base: np.ndarray, target: Target, held: np.ndarray) -> Attempt:
    """Test from wide open toward the present thresholds."""
    slide = Slide(evidence, base, _wanted(evidence, target), _path(evidence, target) & ~held, loosening=True)
    levels = slide.item_levels()
    cuts = np.unique(levels[np.isin(evidence.truth, target.leaves) & (levels > -np.inf)])
    tally = _tally(evidence, target, levels, cuts)

    def attempt(least: float, copies: float) -> list[np.ndarray]:
        last = tally.last_shrinking(least, 1 - target.confidence, copies)
        return [] if last is None else [slide.thresholds_down_to(cuts[last], levels)]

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
    opening = Slide(evidence, base, leaves, path if evidence.joint else own, loosening=True)
    open_levels = opening.item_levels()
    open_cuts, open_sizes = _sizes(evidence, target, open_levels)
    scale = _tally(evidence, target, open_levels, np.empty(0))

    def attempt(least: float, copies: float) -> list[np.ndarray]:
        # Too few items can prove nothing, so thresholds that give too few are first opened.
        enough = (open_sizes * copies + 1e-9).searchsorted(scale.fewest(least, risk))
        if enough == len(open_cuts):
            return []
        start = opening.thresholds_down_to(open_cuts[enough], open_levels)
        found = []
        for moving in families:
            slide = Slide(evidence, start, leaves, moving, loosening=False)
            levels = slide.item_levels()
            cuts, sizes = _sizes(evidence, target, levels)
            last = _tally(evidence, target, levels, cuts).last_growing(sizes, least, risk, copies)
            if last is not None:
                found.append(slide.thresholds_down_to(cuts[last], levels))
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
