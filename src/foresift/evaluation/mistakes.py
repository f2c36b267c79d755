"""Which concepts were taken for which, and the single items that are most worth a look."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from foresift.evaluation.evaluation import Evaluation, read_again
from foresift.model.decision import believe
from foresift.model.verdict import Verdict
from foresift.sources.item import Item

SHOWN_ITEMS = 12
SHOWN_LEAVES = 24
SURE = 0.8
"""The probability of another leaf at which an item's own label is doubted."""


@dataclass(frozen=True)
class Confusions:
    """`counts[truth, label]` items of one leaf got a label; the label None stands for getting none.

    `leaves` are all leaves or, if there are many, those most confused; `elsewhere` counts each one's labels
    outside them. `commonest` are the mistaken pairs.
    """

    leaves: list[str]
    counts: Counter[tuple[str, str | None]]
    totals: Counter[str]
    elsewhere: Counter[str]
    ignored: set[str]
    commonest: list[tuple[str, str | None]]


@dataclass(frozen=True, eq=False)
class Mistake:
    """An item, its label in the data, and the likeliest leaf with its probability."""

    item: Item
    verdict: Verdict
    truth: str
    cost: float
    likeliest: str
    probability: float


def count_confusions(evaluation: Evaluation) -> Confusions:
    """Count each item once for every label that it got."""
    names = [evaluation.model.taxonomy.name(leaf) for leaf in evaluation.leaf_concepts]
    ignored = {name for name, wanted in zip(names, evaluation.costs.wanted, strict=True) if not wanted}
    truths = [names[leaf] for leaf in evaluation.truth]
    counts: Counter[tuple[str, str | None]] = Counter()
    for truth, verdict in zip(truths, evaluation.verdicts, strict=True):
        labels: Sequence[str | None] = verdict.labels
        counts.update((truth, label) for label in labels or [None])
    right = {(name, None if name in ignored else name) for name in names}
    miss = dict(zip(names, evaluation.costs.miss, strict=True))
    commonest = sorted(
        (pair for pair in counts if pair not in right), key=lambda pair: (-counts[pair], -miss[pair[0]])
    )
    if len(names) > SHOWN_LEAVES:
        involved = (name for pair in sorted(commonest, key=lambda pair: pair[1] is None) for name in pair)
        chosen = set([name for name in dict.fromkeys(involved) if name][:SHOWN_LEAVES])
        names = [name for name in names if name in chosen]
    elsewhere: Counter[str] = Counter()
    for (truth, label), count in counts.items():
        elsewhere[truth] += count * (label is not None and label not in names)
    return Confusions(names, counts, Counter(truths), elsewhere, ignored, commonest)


def find_mistakes(evaluation: Evaluation) -> tuple[list[Mistake], list[Mistake]]:
    """The costliest mistakes, and the items whose labels in the data are likeliest to be wrong."""
    truth, costs, probabilities = evaluation.truth, evaluation.item_costs, _last_probabilities(evaluation)
    best, sureness = probabilities.argmax(axis=1), probabilities.max(axis=1)
    familiar = np.array([not verdict.unfamiliar for verdict in evaluation.verdicts])
    doubted = (best != truth) & (sureness >= SURE) & familiar & (truth < len(evaluation.model.leaves))
    suspects = _one_a_file(evaluation, (row for row in np.argsort(-sureness, kind="stable") if doubted[row]))
    # Among equally costly mistakes, those that the other list does not show come first.
    order = np.lexsort((-sureness, np.isin(np.arange(len(costs)), suspects), -costs))
    costliest = _one_a_file(evaluation, (row for row in order if costs[row] > 0))

    def describe(row: int) -> Mistake:
        (item,) = read_again(evaluation, [row])
        name = evaluation.model.taxonomy.name(evaluation.concepts[row])
        likeliest = evaluation.model.tree.leaves[best[row]]
        return Mistake(
            item, evaluation.verdicts[row], name, float(costs[row]), likeliest, float(sureness[row])
        )

    return [describe(row) for row in costliest], [describe(row) for row in suspects]


def _last_probabilities(evaluation: Evaluation) -> np.ndarray:
    """The last stage is the best judge of a label, wherever the item left."""
    model, traces = evaluation.model, evaluation.traces
    probabilities = np.array([trace.probabilities for trace in traces])
    if rows := [row for row, trace in enumerate(traces) if trace.scores]:
        scores = np.array([traces[row].scores[-1] for row in rows])
        probabilities[rows] = believe(
            model.trained, model.policy, len(model.stages) - 1, scores, np.zeros(len(rows))
        ).probabilities
    return probabilities


def _one_a_file(evaluation: Evaluation, rows: Iterable[int]) -> list[int]:
    """The first few entries, passing over further frames of a video."""
    chosen: dict[int, int] = {}
    for row in rows:
        chosen.setdefault(id(evaluation.examples[row]), int(row))
        if len(chosen) == SHOWN_ITEMS:
            break
    return list(chosen.values())
