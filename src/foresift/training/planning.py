"""From held-out scores and a project to a policy, with a forecast of what it will cost."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from foresift.errors import UsageError
from foresift.model.decision import SUSPECT_RISK, Beliefs, Policy
from foresift.model.records import CurvePoint, Forecast, ModelParts
from foresift.model.stages import Trained
from foresift.training.cascade import Cascade, exit_stages
from foresift.training.novelty import choose_limits
from foresift.training.replay import Scored, leaf_rates
from foresift.tree import Costs
from foresift.tuning.evidence import Evidence, replay
from foresift.tuning.solution import Tuned
from foresift.tuning.targets import Target, meet_targets
from foresift.tuning.thresholds import choose_thresholds

if TYPE_CHECKING:
    from foresift.project.schema import Project

log = logging.getLogger(__name__)

_UNSEEN_GAIN = 0.2
"""The part of its own expected cost that leaving early is charged, for the rare reversals that no sample shows."""
_CURVE_BUDGETS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.35, 0.45, 0.6, 0.8, 1.0)


def check_budget(project: Project, prices: Sequence[float]) -> None:
    """Refuse a budget that even the first stage would break."""
    if project.budget is not None and len(prices) > 1 and project.budget < prices[0] - 1e-9:
        raise UsageError(
            f"{project.origin.place('budget')}: {project.budget:g} is below the price of the first stage. "
            f"Give at least {np.ceil(prices[0] * 1000) / 1000:g}, or train with cheaper views."
        )


def coalitions_of(project: Project) -> tuple[int | None, dict[str, Any] | None]:
    """The depth that gates look ahead by default, and the coalitions of the gates that the project names."""
    coalitions: dict[str, Any] = dict(project.coalitions)
    depth = coalitions.pop("default", None)
    if isinstance(depth, list):
        raise UsageError(
            f"{project.origin.place('coalitions', 'default')}: give a depth, not names of nodes."
        )
    return depth, coalitions or None


def tune_thresholds(evidence: Evidence, project: Project, seed: int) -> Tuned:
    """Choose thresholds by the project's strategy."""
    depth, coalitions = coalitions_of(project)
    return choose_thresholds(
        evidence,
        project.strategy,
        depth=depth,
        coalitions=coalitions,
        capacities=project.capacities or None,
        seed=seed,
    )


@dataclass(frozen=True, eq=False)
class Plan:
    """A policy, and the steps that led to it."""

    policy: Policy
    tuned: Tuned
    evidence: Evidence
    cascade: Cascade
    scored: Scored


def make_plan(
    trained: Trained,
    project: Project,
    costs: Costs,
    priors: np.ndarray,
    targets: Sequence[Target],
    *,
    sharpness: float = 1.0,
    bias: np.ndarray | float = 0.0,
) -> Plan:
    """Choose limits, cut-offs and thresholds, in that order, each on the pipeline as the ones before left it.

    `sharpness` and `bias` are a correction of the probabilities that late labels have called for.
    """
    stages, leaves = len(trained.stages), len(trained.tree.leaves)
    check_budget(project, [stage.price for stage in trained.stages])
    scored = Scored.held_out(trained, costs, priors)
    never = np.full(stages, np.inf)
    policy = Policy(
        thresholds=np.zeros(len(trained.tree.gates)),
        cutoffs=np.full(stages - 1, -np.inf),
        limits=np.full((stages, leaves), np.inf),
        suspect=never,
        far=never,
        shift=_shift(trained, priors),
        local=project.scoring == "local",
        one_label=project.one_label,
    )
    if sharpness != 1 or np.any(bias):
        corrected = replace(policy, shift=policy.shift + bias, sharpness=sharpness)
        policy, scored = corrected, _reweighted(scored, policy, corrected)
    beliefs = scored.beliefs(policy)
    if project.unfamiliar:
        protected = np.zeros(leaves, dtype=bool)
        protected[[leaf for target in targets if target.measure == "recall" for leaf in target.leaves]] = True
        cost = float(
            np.mean(
                scored.weights
                * costs.charge(beliefs[-1].probabilities > costs.break_even, scored.items.truth)
            )
        )
        limits, suspect, far = choose_limits(
            list(scored.items.novelty.T),
            scored.items.truth.argmax(axis=1),
            scored.weights,
            cost,
            costs,
            protected,
            shared=policy.local,
        )
        policy = replace(policy, limits=limits, suspect=suspect, far=far)
    cascade = _cascade(scored, policy, beliefs)
    if project.budget is not None and project.budget < 1:
        policy = replace(policy, cutoffs=cascade.within(project.budget))
    elif not (policy.local or targets):
        # What costs nothing measurable may still matter to a target or a node, so those keep every view.
        policy = replace(policy, cutoffs=cascade.free())
    evidence = scored.evidence(policy)
    tuned = tune_thresholds(evidence, project, trained.seed)
    thresholds = meet_targets(evidence, tuned.thresholds, targets) if targets else tuned.thresholds
    if targets:
        _check_capacities(evidence, thresholds, project)
    return Plan(replace(policy, thresholds=thresholds), tuned, evidence, cascade, scored)


def _check_capacities(evidence: Evidence, thresholds: np.ndarray, project: Project) -> None:
    """Targets move thresholds after the capacities were met, and may send a node more than it can take."""
    tree, flow = evidence.tree, replay(evidence, thresholds).throughput
    loads = {node: flow[gate] for node, gate in zip(tree.nodes, tree.parent_gates, strict=True)}
    for node, capacity in project.capacities.items():
        if (load := loads[node]) > capacity + 1e-9:
            raise UsageError(
                f"{project.origin.place('capacities', node)}: the targets need {load:.3f} of the stream at "
                "this node. Raise its capacity, or lower the targets."
            )


def evidence_behind(model: ModelParts, priors: np.ndarray, policy: Policy) -> Evidence:
    """The evidence on which `make_plan` chose a policy's thresholds for these priors, bit for bit."""
    scored = Scored.held_out(model.trained, model.costs, priors)
    plain = replace(policy, shift=_shift(model.trained, priors), sharpness=1.0)
    if policy.sharpness != 1 or not np.allclose(policy.shift, plain.shift, rtol=0, atol=1e-12):
        scored = _reweighted(scored, plain, policy)
    return scored.evidence(policy)


def _shift(trained: Trained, priors: np.ndarray) -> np.ndarray:
    return np.log(priors * trained.counts.sum() / trained.counts)


def _reweighted(scored: Scored, old: Policy, new: Policy) -> Scored:
    """Weigh the held-out items so that their labels follow the new probabilities, which refreshes every curve."""
    before, after = (
        (scored.beliefs(each)[-1].probabilities * scored.items.truth).sum(axis=1) for each in (old, new)
    )
    weights = scored.weights * np.clip(after / np.maximum(before, 1e-300), 1e-3, 20)
    return replace(scored, weights=weights / weights.mean())


def _cascade(scored: Scored, policy: Policy, beliefs: Sequence[Beliefs]) -> Cascade:
    """An item's loss is half its real cost and half what the last stage expects, which is far less noisy."""
    probabilities = [each.probabilities for each in beliefs]
    costs, best, risk = scored.costs, probabilities[-1], scored.risk(policy, beliefs)
    real, expected = np.empty((2, len(best), len(probabilities)))
    for number, own in enumerate(probabilities):
        labels = own > costs.break_even
        real[:, number] = costs.charge(labels, scored.items.truth)
        expected[:, number] = np.where(labels, costs.false_alarm * (1 - best), costs.miss * best).sum(axis=1)
        if number < risk.shape[1]:
            expected[:, number] += _UNSEEN_GAIN * costs.expected(own)
    # The held-out items hold nothing off-topic, so a strange one that leaves early is charged for the chance.
    expected[:, :-1] += (risk == SUSPECT_RISK) * costs.false_alarm[costs.wanted].mean() / 5
    prices = np.array([stage.price for stage in scored.trained.stages])
    return Cascade(risk, (real + expected) / 2, expected, prices, scored.weights)


def forecast(plan: Plan, project: Project) -> Forecast:
    """What the plan does on the held-out items, as plain data."""
    policy, evidence, scored = plan.policy, plan.evidence, plan.scored
    tree, weights, truth = evidence.tree, evidence.weights, scored.items.truth
    left, decided = scored.outcome(policy)
    stages, labels = left.stages, decided.labels
    charges = weights * evidence.costs.charge(labels, truth)
    optimism = _optimism(plan, project)
    return {
        "items": len(truth),
        "cost": float(charges.mean() + optimism),
        "cost_error": float(charges.std() / np.sqrt(len(truth))),
        "accuracy": float(np.mean(weights * truth[np.arange(len(truth)), left.probabilities.argmax(axis=1)])),
        "withheld": float(np.mean(weights * decided.unfamiliar)),
        "price": plan.cascade.measure(policy.cutoffs)[1],
        "stage_shares": (np.bincount(stages, weights, len(policy.far)) / len(truth)).tolist(),
        "leaves": dict(zip(tree.leaves, leaf_rates(labels, truth, weights, evidence.costs), strict=True)),
        "curve": _curve(plan),
        "model_cost": plan.tuned.model_cost,
        "messages": plan.tuned.messages,
        "work": plan.tuned.work,
    }


def _optimism(plan: Plan, project: Project) -> float:
    """How much better thresholds look on the items that they were fitted to than cross-validation finds them."""
    evidence, seed = plan.evidence, plan.scored.trained.seed
    if plan.tuned.honest_cost is not None:
        return max(0.0, plan.tuned.honest_cost - plan.tuned.cost)
    if (
        project.strategy == "centralized" or project.capacities
    ):  # Too slow to repeat; `exact` fits as closely.
        project = project.changed(strategy="exact", capacities=None)
    held_out_costs = np.empty(len(evidence.truth))
    for fold in np.unique(evidence.folds):
        held = evidence.folds == fold
        thresholds = tune_thresholds(evidence.keeping(~held), project, seed).thresholds
        held_out_costs[held] = replay(evidence, thresholds).item_costs[held]
    fitted = tune_thresholds(evidence, project, seed).cost
    return max(0.0, float(np.mean(evidence.weights * held_out_costs)) - fitted)


def _curve(plan: Plan) -> list[CurvePoint]:
    """Cost against compute, at the plan's thresholds, from the cheapest cut-offs to the dearest that pay."""
    cascade, scored = plan.cascade, plan.scored
    charges = scored.charges(plan.policy)
    points: dict[float, CurvePoint] = {}
    choices = [cascade.within(budget) for budget in _CURVE_BUDGETS] if cascade.risk.size else []
    for cutoffs in (*choices, np.full(cascade.risk.shape[1], -np.inf)):
        stages, price = exit_stages(cascade.risk, cutoffs), cascade.measure(cutoffs)[1]
        cost = float(np.mean(scored.weights * charges[np.arange(len(stages)), stages]))
        points.setdefault(
            round(price, 3), {"price": price, "cost": cost, "cutoffs": cutoffs.astype(str).tolist()}
        )
    return [points[price] for price in sorted(points)]
