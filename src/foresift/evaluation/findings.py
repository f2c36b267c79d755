"""Work out everything that the report shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from foresift.evaluation.comparison import Comparison, compare, compute_curve
from foresift.evaluation.description import describe, speed
from foresift.evaluation.evaluation import Evaluation
from foresift.evaluation.gates import Curve, Flow, det_curves, drop_curve, gate_flows, top_gates
from foresift.evaluation.metrics import (
    Confusions,
    Outcomes,
    Score,
    count_confusions,
    count_outcomes,
    doubted_labels,
)
from foresift.model.verdict import Verdict
from foresift.sources.item import Item
from foresift.sources.kinds import Reading
from foresift.training.planning.intervals import Estimate

SHOWN_ITEMS = 12
LEAF_CURVES = 12
INNER_CURVES = 4


@dataclass(frozen=True, eq=False)
class Mistake:
    """An item, its labels in the data, and the likeliest of the other leaves with its probability."""

    item: Item
    verdict: Verdict
    truth: list[str]
    cost: float
    likeliest: str
    probability: float


@dataclass(frozen=True, eq=False)
class Findings:
    """`model` is the result of `describe`, and `result` that of `Evaluation.to_dict`.

    Rates and costs are weighted to the project's shares, if it states any; counts never are. `leaves` and `inner`
    leave out what is ignored, and put the costliest first. `prices` are each leaf's miss and false alarm.
    `silent_cost` is the cost of giving no label at all.
    """

    model: dict[str, Any]
    reading: Reading
    result: dict[str, Any]
    cost: Estimate
    silent_cost: float
    price: float
    milliseconds: float | None
    outcomes: Outcomes
    leaves: dict[str, Score]
    inner: dict[str, Score]
    prices: dict[str, tuple[float, float]]
    flows: list[Flow]
    leaf_curves: list[Curve]
    inner_curves: list[Curve]
    drops: Curve | None
    confusions: Confusions
    comparison: Comparison
    compute: list[dict[str, float]]
    costliest: list[Mistake]
    doubted: list[Mistake]
    failures: list[Verdict]


def gather_findings(evaluation: Evaluation, workers: int | None = None) -> Findings:
    """Study a thorough evaluation."""
    model, sample, costs = evaluation.model, evaluation.sample, evaluation.costs
    labels = evaluation.labels
    truth = evaluation.truth
    dropped = np.isin(evaluation.statuses, ("ignored", "none"))
    scores = evaluation.scores(sample)
    names = dict(zip(evaluation.leaf_concepts, evaluation.names, strict=True))
    gates = dict(zip(model.leaves, model.tree.leaf_gates, strict=True))
    leaf_gates = [gates[leaf] for leaf, score in scores.items() if leaf in gates and score.items]
    costliest, doubted = _find_mistakes(evaluation)
    price = sample.mean(np.array([trace.price for trace in evaluation.traces]))
    return Findings(
        model=describe(model),
        reading=model.reading,
        result=evaluation.to_dict(),
        cost=sample.cost(evaluation.item_costs, costs.usual_mistake),
        silent_cost=sample.mean(truth @ costs.miss),
        price=price,
        milliseconds=speed(model, price)["milliseconds"],
        outcomes=count_outcomes(labels, truth, dropped, costs, sample),
        leaves={names[leaf]: score for leaf, score in scores.items() if leaf in names},
        inner={evaluation.name(each): score for each, score in scores.items() if each not in names},
        prices=dict(zip(evaluation.names, zip(costs.miss, costs.false_alarm, strict=True), strict=True)),
        flows=gate_flows(evaluation),
        leaf_curves=det_curves(evaluation, leaf_gates[:LEAF_CURVES]),
        inner_curves=det_curves(evaluation, top_gates(model)[:INNER_CURVES]),
        drops=drop_curve(evaluation),
        confusions=count_confusions(evaluation.names, labels, truth, dropped, costs),
        comparison=compare(evaluation, workers),
        compute=compute_curve(evaluation),
        costliest=costliest,
        doubted=doubted,
        failures=evaluation.failures,
    )


def _find_mistakes(evaluation: Evaluation) -> tuple[list[Mistake], list[Mistake]]:
    """The costliest mistakes, and the items whose labels in the data are likeliest to be wrong."""
    model, costs = evaluation.model, evaluation.item_costs
    truth = evaluation.truth[:, : len(model.leaves)]
    probabilities = evaluation.probabilities.copy()
    # The last stage is the best judge of a label, wherever the item left.
    probabilities[evaluation.replayable] = evaluation.scored.beliefs(model.policy)[-1].probabilities
    others = np.where(truth, 0.0, probabilities)

    def first_few(rows: Iterable[int]) -> list[int]:
        """A video or a burst is shown once."""
        chosen: dict[int, int] = {}
        for row in rows:
            chosen.setdefault(evaluation.bursts[row], int(row))
        return list(chosen.values())[:SHOWN_ITEMS]

    def mistake(row: int) -> Mistake:
        item = evaluation.data.examples[row].item
        true = [evaluation.names[leaf] for leaf in np.flatnonzero(evaluation.truth[row])]
        likeliest = model.tree.leaves[others[row].argmax()]
        return Mistake(
            item, evaluation.verdicts[row], true, float(costs[row]), likeliest, float(others[row].max())
        )

    judged = evaluation.learned & (evaluation.statuses != "unfamiliar")
    doubted = first_few(row for row in doubted_labels(probabilities, truth) if judged[row])
    # Among equally costly mistakes, each kind takes its turn, and those that the other list shows come last.
    order = np.lexsort((-others.max(axis=1), np.isin(np.arange(len(costs)), doubted), -costs))
    order = order[costs[order] > 0]
    turns: defaultdict[bytes, Iterator[int]] = defaultdict(count)
    kinds = (evaluation.truth[row].tobytes() + evaluation.labels[row].tobytes() for row in order)
    order = order[np.lexsort((np.array([next(turns[kind]) for kind in kinds]), -costs[order]))]
    return list(map(mistake, first_few(order))), list(map(mistake, doubted))
