"""Rates, costs and confusions, counted from arrays. `labels` and `truth` are boolean (items, leaves)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from foresift.training.planning.intervals import Estimate, Sample
from foresift.tree import Concept, Costs

SURE = 0.8
"""The probability of another leaf at which an item's own label is doubted: odds of four to one against it."""
SHOWN_LEAVES = 24
"""The most leaves in a confusion matrix that fit across a page."""


@dataclass(frozen=True)
class Score:
    """How one concept fared: `items` truly have it, and it was `given` to so many.

    `cost` is its part of the mean cost; an inner concept bears that of its leaves. A rate of nothing is None.
    """

    items: int
    given: int
    precision: Estimate | None
    recall: Estimate | None
    cost: Estimate


@dataclass(frozen=True)
class Outcomes:
    """The shares of the items by what became of them.

    An item with no wanted leaf is `right` if it is dropped, and `kept` if it gets no label but is not dropped.
    """

    right: float
    right_and_wrong: float
    incomplete: float
    kept: float
    no_label: float
    wrong: float


@dataclass(frozen=True)
class Confusions:
    """`counts[truth, label]` items of one leaf got a label. On either side, None stands for no leaf.

    `leaves` are all leaves or, if there are many, those most confused; `elsewhere` counts each one's labels
    outside them. `commonest` are the mistaken pairs. Of a leaf's items with no label, `dropped` counts those whose
    status is `ignored` or `none`.
    """

    leaves: list[str]
    counts: Counter[tuple[str | None, str | None]]
    totals: Counter[str | None]
    elsewhere: Counter[str | None]
    ignored: set[str]
    commonest: list[tuple[str | None, str | None]]
    dropped: Counter[str | None]


def score_concepts(
    leaves: Sequence[Concept],
    labels: np.ndarray,
    truth: np.ndarray,
    costs: Costs,
    sample: Sample,
    named: Mapping[Concept, np.ndarray] | None = None,
) -> dict[Concept, Score]:
    """Score each wanted leaf and each concept above one, the costliest first.

    An inner concept is given with any label below it, and to the items (a boolean array) that `named` has for it.
    """
    members: dict[Concept, list[int]] = {}
    for number in np.flatnonzero(costs.wanted).tolist():
        for depth in range(1, len(leaves[number]) + 1):
            members.setdefault(leaves[number][:depth], []).append(number)

    def score(concept: Concept, below: list[int]) -> Score:
        given, true = np.any(labels[:, below], axis=1), np.any(truth[:, below], axis=1)
        given |= (named or {}).get(concept, False)
        own = Costs(costs.miss[below], costs.false_alarm[below])
        charges = own.charge(labels[:, below], truth[:, below])
        return Score(
            items=int(true.sum()),
            given=int(given.sum()),
            precision=sample.rate(true, among=given),
            recall=sample.rate(given, among=true),
            cost=sample.cost(charges, float(np.maximum(own.miss, own.false_alarm).mean())),
        )

    scores = {concept: score(concept, below) for concept, below in members.items()}
    return dict(sorted(scores.items(), key=lambda pair: (-round(pair[1].cost.value, 12), not pair[1].items)))


def micro_f1(labels: np.ndarray, truth: np.ndarray) -> float | None:
    """The harmonic mean of precision and recall over all pairs of an item and a leaf."""
    total = np.count_nonzero(labels) + np.count_nonzero(truth)
    return float(2 * np.count_nonzero(labels & truth) / total) if total else None


def count_outcomes(
    labels: np.ndarray, truth: np.ndarray, dropped: np.ndarray, costs: Costs, sample: Sample
) -> Outcomes:
    """`dropped` (items,) marks the items whose status is `ignored` or `none`."""
    hit, false, missed = (
        each.any(axis=1) for each in (labels & truth, labels & ~truth, ~labels & truth & costs.wanted)
    )
    return Outcomes(
        right=sample.mean(~false & ~missed & (hit | dropped)),
        kept=sample.mean(~false & ~missed & ~(hit | dropped)),
        right_and_wrong=sample.mean(hit & false),
        incomplete=sample.mean(hit & ~false & missed),
        no_label=sample.mean(~hit & ~false & missed),
        wrong=sample.mean(~hit & false),
    )


def count_confusions(
    names: Sequence[str], labels: np.ndarray, truth: np.ndarray, dropped: np.ndarray, costs: Costs
) -> Confusions:
    """Pair each wrong label with the item's missed leaves or, if it has none, with all its true ones."""
    counts: Counter[tuple[str | None, str | None]] = Counter()
    totals: Counter[str | None] = Counter()
    nothing: list[str | None] = [None]
    for marks in zip(labels, truth, strict=True):
        given, true = ([names[leaf] for leaf in np.flatnonzero(row).tolist()] for row in marks)
        false, missed = [name for name in given if name not in true], [n for n in true if n not in given]
        totals.update(true or nothing)
        counts.update((name, name) for name in true if name in given)
        counts.update((name, label) for name in missed or true or nothing for label in false)
        counts.update((name, None) for name in missed if not false)
    ignored = {name for name, wanted in zip(names, costs.wanted, strict=True) if not wanted}
    right = {(name, None if name in ignored else name) for name in names}
    miss: dict[str | None, float] = {None: 0.0, **dict(zip(names, costs.miss, strict=True))}
    commonest = sorted(
        (pair for pair in counts if pair not in right), key=lambda pair: (-counts[pair], -miss[pair[0]])
    )
    shown = list(names)
    if len(names) > SHOWN_LEAVES:
        involved = (name for pair in sorted(commonest, key=lambda pair: None in pair) for name in pair)
        chosen = set([name for name in dict.fromkeys(involved) if name][:SHOWN_LEAVES])
        shown = [name for name in names if name in chosen]
    elsewhere: Counter[str | None] = Counter()
    for (name, label), count in counts.items():
        elsewhere[name] += count * (label is not None and label not in shown)
    gone = Counter[str | None](dict(zip(names, truth[dropped].sum(axis=0).tolist(), strict=True)))
    return Confusions(shown, counts, totals, elsewhere, ignored, commonest, gone)


def doubted_labels(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The numbers of the items that are `SURE` to have a leaf which their truth lacks, the surest first."""
    doubt = np.where(truth, 0.0, probabilities).max(axis=1, initial=0.0)
    return np.argsort(-doubt, kind="stable")[: np.count_nonzero(doubt >= SURE)]
