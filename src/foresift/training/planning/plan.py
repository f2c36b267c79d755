"""From held-out scores and a project to a policy, with a forecast of what it will cost."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foresift.errors import UsageError
from foresift.model.decision import SUSPECT_RISK, Policy
from foresift.model.records import ModelParts
from foresift.model.stages import RowKind, Trained
from foresift.project.schema import Project
from foresift.training.planning.cascade import Cascade
from foresift.training.planning.checks import check_budget, check_scoring, check_settings, first_stage
from foresift.training.planning.discarding import with_discarding
from foresift.training.planning.limits import (
    SUSPECT,
    shows_other_places,
    weak_stages,
    with_limits,
    with_suspects,
)
from foresift.training.planning.replay import Scored
from foresift.training.planning.targets import TargetTrial, protected_leaves
from foresift.training.planning.unmeasured import GuessedLevel, guessed_levels, with_sure_exits
from foresift.tree import Costs, least_cost_thresholds
from foresift.tuning.evidence import Evidence, Tuned, replay
from foresift.tuning.targets import Target
from foresift.tuning.thresholds import choose_thresholds

log = logging.getLogger(__name__)

_UNSEEN_GAIN = 0.2
"""An item that leaves early is charged this share of its expected cost on top. It stands for the rare items on which a
later stage would reverse a sure answer, which a small sample does not show."""
_OFF_TOPIC_CHANCE = 0.2
"""The assumed chance that a novel-looking item which leaves early is off-topic and gets a false label. It cannot be
measured, as no held-out item is off-topic."""
_TRIFLE = 0.008
"""The rise in the loss, in false alarms per item, that counts as none. A relative allowance alone would save no compute
where the loss is tiny."""
_STAGE_GAIN = 0.01
"""A middle stage must lower the loss by this share, on average over the budgets."""
_TARGET_LOSS = 0.05
"""Under targets, items leave early only if the cost rises, and the items discarded fall, by less than this share."""
_MOST_CASCADE_ROWS = 12_000
"""More rows would place the few cut-offs no better, and make `tune` slow."""


def coalitions_of(project: Project) -> tuple[int | None, dict[str, Any] | None]:
    """The depth that gates look ahead by default, and the coalitions of the gates that the project names."""
    coalitions: dict[str, Any] = dict(project.coalitions)
    depth = coalitions.pop("default", None)
    if isinstance(depth, list):
        raise UsageError(f"{project.place('coalitions', 'default')}: give a depth, not names of nodes.")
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
    """A policy, and the steps that led to it. There is a `cascade` if there are stages to choose between.

    A model with no held-out items has no cascade, and meets a budget by its `guessed` levels.
    """

    policy: Policy
    tuned: Tuned
    cascade: Cascade | None
    trial: TargetTrial
    guessed: Sequence[GuessedLevel] = ()

    @property
    def scored(self) -> Scored:
        return self.trial.scored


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
    """Choose limits, cut-offs, thresholds and the cut for discarding, each on the pipeline as those before left it.

    Then prove the targets through all of them, or raise `UnreachableTarget`. `sharpness` and `bias` are a
    correction of the probabilities that late labels have called for.
    """
    plan = draft_plan(trained, project, costs, priors, targets, sharpness=sharpness, bias=bias)
    if not (policy := plan.trial.held()):
        raise plan.trial.refusal()
    plan = replace(plan, policy=policy)
    if targets and plan.cascade and not project.budget_share(trained.full_price):
        plan = _with_early_exits(plan, plan.cascade, project)
    if targets and project.capacities:
        _check_capacities(plan.scored.measured.evidence(plan.policy), plan.policy.thresholds, project)
    return plan


def draft_plan(
    trained: Trained,
    project: Project,
    costs: Costs,
    priors: np.ndarray,
    targets: Sequence[Target],
    *,
    sharpness: float = 1.0,
    bias: np.ndarray | float = 0.0,
) -> Plan:
    """The plan before its targets are met. With targets and no budget, it sends every item to the last stage."""
    check_budget(project, [stage.price for stage in trained.stages], trained.full_price)
    check_settings(project, several=trained.several, measured=bool(trained.held_out.measured.any()))
    check_scoring(project, trained)
    scored, budget = Scored.held_out(trained, costs, priors), project.budget_share(trained.full_price)
    first = first_stage(project, trained, costs)
    policy = replace(
        _plain_policy(trained, costs, priors), local=project.scoring == "local", one_label=project.one_label
    )
    if first and trained.stages[first - 1].calibration.blank:  # Presence sees a subject of any concept.
        first, policy = first - 1, replace(policy, screening=first - 1)
    if sharpness != 1 or np.any(bias):
        corrected = replace(policy, shift=policy.shift + bias, sharpness=sharpness)
        policy, scored = corrected, _reweighted(scored, policy, corrected)
    if project.unfamiliar:
        policy = with_limits(scored, policy, protected_leaves(trained, targets))
    policy = with_suspects(scored, policy, _affordable_suspects(trained, first, budget))
    cascade = (
        _cascade(scored, policy, first) if len(trained.stages) > first + 1 and len(scored.items) else None
    )
    if cascade and budget:
        cascade = cascade.for_budget(budget)
        policy = cascade.within(budget)
    elif cascade and policy.scoring.sees_all_leaves and not targets:
        policy = cascade.free
    elif budget and budget < trained.direct_price and not len(scored.items):
        levels = guessed_levels(trained, costs, policy, budget)
        policy = [each.policy for each in levels if each.price <= budget + 1e-9][-1]
        return replace(_through(policy, None, scored, project, targets), guessed=levels)
    elif not len(scored.items):
        policy = with_sure_exits(trained, costs, policy)
    return _through(policy, cascade, scored, project, targets)


def _affordable_suspects(trained: Trained, first: int, budget: float | None) -> float:
    """The share of items that are sent on for looking novel. They take at most half of what a budget has to spare."""
    strong = max(first, int(weak_stages(trained).sum()))
    least, most = trained.path_prices[[1 << first, (2 << strong) - (1 << first)]]
    return min(SUSPECT, (budget - least) / 2 / (most - least)) if budget and most > least else SUSPECT


def _through(
    policy: Policy, cascade: Cascade | None, scored: Scored, project: Project, targets: Sequence[Target]
) -> Plan:
    """Choose the thresholds and the cut for discarding, for items that leave by this policy's cut-offs."""
    trained, measured = scored.trained, scored.measured
    tuned = Tuned(policy.thresholds, 0.0, honest_cost=0.0)
    if len(measured.items) and not trained.several:
        tuned = tune_thresholds(measured.evidence(policy), project, trained.seed)
        tuned = open_to_words(tuned, trained, scored.costs)
    policy = with_discarding(scored, replace(policy, thresholds=tuned.thresholds))
    return Plan(policy, tuned, cascade, TargetTrial(scored, policy, targets))


def _with_early_exits(plan: Plan, cascade: Cascade, project: Project) -> Plan:
    """The cheapest of a few sets of cut-offs through which the targets are proved at next to no loss."""
    scored = plan.scored.measured

    def losses(policy: Policy) -> tuple[float, float]:
        decided = scored.outcome(policy)[1]
        cost = np.average(scored.costs.charge(decided.labels, scored.items.truth), weights=scored.weights)
        return float(cost), -float(np.average(decided.ignored, weights=scored.weights))

    if not plan.policy.scoring.sees_all_leaves:
        return plan
    most = [loss + _TARGET_LOSS * abs(loss) for loss in losses(plan.policy)]
    for price in np.linspace(cascade.measure(cascade.free)[1], scored.trained.direct_price, 4)[:-1]:
        exits = cascade.free if price <= cascade.measure(cascade.free)[1] else cascade.best_at(price)
        tried = _through(exits, cascade, plan.scored, project, plan.trial.targets)
        if (policy := tried.trial.held()) and np.all(np.less_equal(losses(policy), most)):
            return replace(tried, policy=policy)
    return plan


def open_to_words(tuned: Tuned, trained: Trained, costs: Costs) -> Tuned:
    """Reopen the gates to leaves given by words. No held-out item speaks for those, so a search closes them."""
    highest = trained.tree.gather(np.where(trained.by_words, costs.break_even, np.inf), np.minimum)
    return replace(tuned, thresholds=np.minimum(tuned.thresholds, highest))


def _plain_policy(trained: Trained, costs: Costs, priors: np.ndarray) -> Policy:
    """Every item goes straight to the last stage, none is withheld, and a label is given where it breaks even."""
    never, limits = np.full(len(trained.stages), np.inf), np.full((len(trained.stages), len(priors)), np.inf)
    thresholds = least_cost_thresholds(trained.tree, costs)
    return Policy(thresholds, -never[1:], limits, never, never, _shift(trained, priors), skips=never[1:])


def _check_capacities(evidence: Evidence, thresholds: np.ndarray, project: Project) -> None:
    """Targets move thresholds after the capacities were met, and may send a node more than it can take."""
    tree, flow = evidence.tree, replay(evidence, thresholds).throughput
    loads = {node: flow[gate] for node, gate in zip(tree.nodes, tree.parent_gates, strict=True)}
    for node, capacity in project.capacities.items():
        if (load := loads[node]) > capacity + 1e-9:
            raise UsageError(
                f"{project.place('capacities', node)}: the targets need {load:.3f} of the stream at "
                "this node. Raise its capacity, or lower the targets."
            )


def evidence_behind(model: ModelParts, priors: np.ndarray, policy: Policy) -> Evidence:
    """The evidence on which `make_plan` chose a policy's thresholds for these priors, bit for bit."""
    scored = Scored.held_out(model.trained, model.costs, priors)
    plain = replace(policy, shift=_shift(model.trained, priors), sharpness=1.0)
    if policy.sharpness != 1 or not np.allclose(policy.shift, plain.shift, rtol=0, atol=1e-12):
        scored = _reweighted(scored, plain, policy)
    return scored.measured.evidence(policy)


def _shift(trained: Trained, priors: np.ndarray) -> np.ndarray:
    return np.log(priors / trained.priors)


def _reweighted(scored: Scored, old: Policy, new: Policy) -> Scored:
    """Weigh the held-out items so that their labels follow the new probabilities, which refreshes every curve."""
    before, after = (
        (scored.beliefs(each)[-1].probabilities * scored.items.truth).sum(axis=1) for each in (old, new)
    )
    weights = scored.weights * np.clip(after / np.maximum(before, 1e-300), 1e-3, 20)
    return replace(scored, weights=weights / weights.mean())


def _cascade(scored: Scored, policy: Policy, first: int = 0) -> Cascade:
    """Build the `Cascade` that chooses cut-offs for these rows and this policy.

    An item's loss is half its real cost and half the cost that the last stage expects, which is far less noisy.
    """
    if len(scored.items) > _MOST_CASCADE_ROWS:
        draws = np.random.default_rng(0).random(len(scored.items)) * len(scored.items)
        scored = scored.at((draws < _MOST_CASCADE_ROWS) | (scored.items.origin == RowKind.STREAM))
    costs, items, beliefs = scored.costs, scored.items, scored.beliefs(policy)
    risk, best = scored.risk(policy, beliefs), beliefs[-1].probabilities
    real, expected = np.empty((2, len(best), len(beliefs)))
    for number, each in enumerate(beliefs):
        labels = each.probabilities > costs.break_even
        real[:, number] = costs.charge(labels, items.truth)
        expected[:, number] = costs.expected_for(labels, best)
        if number < risk.shape[1]:
            unchecked = 1 if each.clear is None else ~each.clear  # Presence is a second opinion already.
            expected[:, number] += _UNSEEN_GAIN * costs.expected(each.probabilities) * unchecked
    mistake = float(costs.false_alarm[costs.wanted].mean())
    expected[:, :-1] += (risk == SUSPECT_RISK) * mistake * _OFF_TOPIC_CHANCE
    loss = np.where(items.measured[:, None], (real + expected) / 2, expected)
    origins = np.unique(items.origin)
    kinds = (items.origin == origins[:, None]) * scored.weights
    kinds /= kinds.sum(axis=1, keepdims=True)
    # A budget is met on the items most like the stream: a sample of it, else those of the random folds.
    payers = kinds[-1 if origins[-1] > RowKind.SCENE else 0]
    strong = int(weak_stages(scored.trained).sum())
    varied = shows_other_places(scored)
    trifle = _TRIFLE * mistake if varied and strong else 0.0
    return Cascade(
        risk, loss, expected, kinds, payers, scored.trained.path_prices, policy, first, strong, trifle, varied
    )


def prune_stages(trained: Trained) -> Trained:
    """Drop each middle stage without which the loss, over all budgets and at equal costs, is about the same."""

    def mean_loss(each: Trained) -> float:
        costs = Costs.uniform(len(each.leaves))
        cascade = _cascade(Scored.held_out(each, costs, each.priors), _plain_policy(each, costs, each.priors))
        budgets = np.geomspace(max(each.stages[0].price, 0.01), trained.direct_price, 8)
        losses = [cascade.measure(cascade.within(budget))[0] for budget in budgets]
        return float(np.mean([np.log(loss + 1e-9) for loss in losses]))

    if len(trained.stages) < 3 or not len(trained.held_out):
        return trained
    pruned, loss = trained, mean_loss(trained)
    for number in reversed(range(1, len(trained.stages) - 1)):
        if pruned.stages[number].calibration.blank and not pruned.stages[number - 1].calibration.blank:
            continue  # Later stages need its views anyway, and clear blanks leave there.
        if mean_loss(fewer := _without_stage(pruned, number)) < loss + _STAGE_GAIN:
            pruned = fewer
    return pruned


def _without_stage(trained: Trained, number: int) -> Trained:
    kept, rows = [place for place in range(len(trained.stages)) if place != number], trained.held_out
    held_out = replace(
        rows, scores=tuple(rows.scores[place] for place in kept), novelty=rows.novelty[:, kept]
    )
    fewer = replace(trained, stages=tuple(trained.stages[place] for place in kept), held_out=held_out)
    prices = fewer.path_prices[2 ** np.arange(1, len(kept) + 1) - 1].tolist()
    return replace(
        fewer,
        stages=tuple(replace(stage, price=price) for stage, price in zip(fewer.stages, prices, strict=True)),
    )
