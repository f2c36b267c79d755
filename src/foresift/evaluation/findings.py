"""Work out everything that the report shows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from foresift.evaluation.comparison import Comparison, comparable, compare, compute_curve, usual_mistake
from foresift.evaluation.description import describe
from foresift.evaluation.evaluation import Evaluation
from foresift.evaluation.flows import Curve, Flow, det_curves, gate_flows
from foresift.evaluation.mistakes import Confusions, Mistake, count_confusions, find_mistakes
from foresift.model.verdict import Verdict
from foresift.training.intervals import Estimate, Sample
from foresift.tree import Concept

LEAF_CURVES = 12
INNER_CURVES = 4


@dataclass(frozen=True)
class Outcomes:
    """The shares of the items by what became of them. An ignored leaf's item is right without a label."""

    right: float
    right_and_wrong: float
    no_label: float
    wrong: float


@dataclass(frozen=True)
class Score:
    """How one concept fared. An inner concept is given when any leaf below it is, and bears their costs.

    `miss` and `false_alarm` are a leaf's prices. `learned` is false if training had no example of it.
    """

    name: str
    items: int
    given: int
    precision: Estimate | None
    recall: Estimate | None
    cost: Estimate
    miss: float | None
    false_alarm: float | None
    learned: bool


@dataclass(frozen=True, eq=False)
class Findings:
    """`model` is the result of `describe`, and `result` that of `Evaluation.to_dict`.

    Rates and costs are weighted to the project's shares, if it states any; counts never are. `leaves` and
    `inner` leave out what is ignored, and put the costliest first. `found` is the recall of all `leaves`.
    """

    model: dict[str, Any]
    result: dict[str, Any]
    files: int
    cost: Estimate
    silent_cost: float
    price: float
    outcomes: Outcomes
    found: Estimate | None
    leaves: list[Score]
    inner: list[Score]
    flows: list[Flow]
    leaf_curves: list[Curve]
    inner_curves: list[Curve]
    confusions: Confusions
    comparison: Comparison
    compute: list[dict[str, float]]
    costliest: list[Mistake]
    doubted: list[Mistake]
    failures: list[Verdict]


def gather_findings(evaluation: Evaluation, workers: int | None = None) -> Findings:
    """Study a thorough evaluation. `silent_cost` is the cost of giving no label at all."""
    model, sample, part = evaluation.model, evaluation.sample, comparable(evaluation)
    scores = _scores(evaluation, sample)
    leaves = [concept for concept in scores if not model.taxonomy.children[concept]]
    gates = dict(zip(model.leaves, model.tree.leaf_gates, strict=True))
    leaf_gates = [gates[leaf] for leaf in leaves if leaf in gates and scores[leaf].items]
    costliest, doubted = find_mistakes(evaluation)
    prices = np.array([model.stages[(verdict.stage or 1) - 1].price for verdict in evaluation.verdicts])
    return Findings(
        model=describe(model),
        result=evaluation.to_dict(),
        files=sample.size,
        cost=sample.cost(evaluation.item_costs, usual_mistake(evaluation)),
        silent_cost=sample.mean(evaluation.costs.miss[evaluation.truth]),
        price=sample.mean(prices),
        outcomes=_outcomes(evaluation, sample),
        found=sample.rate(_hits(evaluation), among=evaluation.costs.wanted[evaluation.truth]),
        leaves=[scores[leaf] for leaf in leaves],
        inner=[score for concept, score in scores.items() if model.taxonomy.children[concept]],
        flows=gate_flows(evaluation),
        leaf_curves=det_curves(part, leaf_gates[:LEAF_CURVES]),
        inner_curves=det_curves(part, _top_gates(evaluation)),
        confusions=count_confusions(evaluation),
        comparison=compare(part, workers),
        compute=compute_curve(part),
        costliest=costliest,
        doubted=doubted,
        failures=evaluation.failures,
    )


def _hits(evaluation: Evaluation) -> np.ndarray:
    """Which items got their true label."""
    return evaluation.labels[np.arange(evaluation.items), evaluation.truth]


def _outcomes(evaluation: Evaluation, sample: Sample) -> Outcomes:
    truth, given = evaluation.truth, evaluation.labels.sum(axis=1)
    hit, wanted = _hits(evaluation), evaluation.costs.wanted[truth]
    return Outcomes(
        right=sample.mean(np.where(wanted, hit & (given == 1), given == 0)),
        right_and_wrong=sample.mean(hit & (given > 1)),
        no_label=sample.mean(wanted & (given == 0)),
        wrong=sample.mean(~hit & (given > 0)),
    )


def _scores(evaluation: Evaluation, sample: Sample) -> dict[Concept, Score]:
    """Score every concept that has a wanted leaf, costliest first."""
    members: dict[Concept, list[int]] = {}
    for number in np.flatnonzero(evaluation.costs.wanted):
        leaf = evaluation.leaf_concepts[number]
        for depth in range(1, len(leaf) + 1):
            members.setdefault(leaf[:depth], []).append(int(number))
    scores = {concept: _score(evaluation, sample, concept, below) for concept, below in members.items()}
    return dict(sorted(scores.items(), key=lambda pair: (-round(pair[1].cost.value, 12), not pair[1].items)))


def _score(evaluation: Evaluation, sample: Sample, concept: Concept, below: list[int]) -> Score:
    costs, truth, taxonomy = evaluation.costs, evaluation.truth, evaluation.model.taxonomy
    labels, true = evaluation.labels[:, below], np.isin(truth, below)
    given, hit = labels.sum(axis=1) > 0, _hits(evaluation)
    miss, false_alarm = costs.miss[below], costs.false_alarm[below]
    charges = labels @ false_alarm + true * np.where(hit, -costs.false_alarm[truth], costs.miss[truth])
    is_leaf = not taxonomy.children[concept]
    return Score(
        name=taxonomy.name(concept),
        items=int(true.sum()),
        given=int(given.sum()),
        precision=sample.rate(true, among=given),
        recall=sample.rate(given, among=true),
        cost=sample.cost(charges, float(np.maximum(miss, false_alarm).mean())),
        miss=float(miss[0]) if is_leaf else None,
        false_alarm=float(false_alarm[0]) if is_leaf else None,
        learned=min(below) < len(evaluation.model.leaves),
    )


def _top_gates(evaluation: Evaluation) -> list[int]:
    """The inner gates nearest to the root that lead to a wanted leaf."""
    tree = evaluation.model.tree
    wanted = tree.gather(evaluation.model.costs.wanted, np.logical_or)
    by_depth = np.argsort(tree.accumulate(np.ones(len(tree.gates))), kind="stable")
    return [int(gate) for gate in by_depth if tree.feeds[gate] >= 0 and wanted[gate]][:INNER_CURVES]
