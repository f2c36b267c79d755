"""Say what a plan will do, from what it does on the held-out items."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from foresift.model.decision import Policy
from foresift.model.records import CurvePoint, Figures, Forecast
from foresift.model.stages import RowKind
from foresift.project.schema import Project
from foresift.training.planning.cascade import follow
from foresift.training.planning.intervals import Sample
from foresift.training.planning.plan import Plan, tune_thresholds
from foresift.training.planning.replay import Scored, dropped_shares, leaf_rates
from foresift.training.planning.targets import target_rates
from foresift.tuning.evidence import replay

_CURVE_POINTS = 20
"""Enough that a run which steers to a budget never has to alternate between far-apart policies."""


def forecast(plan: Plan, project: Project, tuned_on: str | None) -> Forecast:
    optimism, curve = _optimism(plan, project), _curve(plan)
    usual = _figures(plan, plan.scored.only(RowKind.RANDOM), optimism)
    # Clusters of one place all share it. They serve to choose by, but can say nothing of another place.
    elsewhere = () if plan.scored.trained.scenes == "clusters" else (RowKind.SCENE,)
    new_scenes = _figures(plan, plan.scored.only(*elsewhere), optimism, one_site=True)
    if plan.cascade:
        stages = follow(plan.cascade.risk, plan.policy)[0]
        usual["price"] = plan.cascade.measure(plan.policy)[1]
        usual["stage_shares"] = np.bincount(stages, plan.cascade.payers, len(plan.policy.far)).tolist()
    elif plan.guessed:
        level = next(
            each for each in plan.guessed if np.array_equal(each.policy.cutoffs, plan.policy.cutoffs)
        )
        usual["price"], usual["stage_shares"] = level.price, level.stage_shares
    elif (stage := _only_stage(plan.policy)) is not None:
        usual["price"] = float(plan.scored.trained.path_prices[1 << stage])
        usual["stage_shares"] = np.eye(len(plan.policy.far))[stage].tolist()
    free_price = plan.scored.trained.direct_price if plan.guessed else usual["price"]
    return {
        **usual,
        "new_scenes": new_scenes,
        "tuned_on": tuned_on,
        "curve": curve,
        "free_price": plan.cascade.measure(plan.cascade.free)[1] if plan.cascade else free_price,
        "model_cost": plan.tuned.model_cost,
        "messages": plan.tuned.messages,
        "work": plan.tuned.work,
        "own_cost": _own_cost(plan.scored.only(RowKind.RANDOM), plan.policy),
    }


def _own_cost(scored: Scored, policy: Policy) -> float | None:
    if not len(scored.items):
        return None
    left, decided = scored.outcome(policy)
    return float(np.mean(scored.weights * scored.costs.expected_for(decided.labels, left.probabilities)))


def _only_stage(policy: Policy) -> int | None:
    """The stage that every item takes; None if cut-offs part them."""
    cutoffs = np.r_[policy.cutoffs, np.inf]
    return int(cutoffs.argmax()) if np.isinf(cutoffs).all() else None


def _figures(plan: Plan, scored: Scored, optimism: float, one_site: bool = False) -> Figures:
    """The figures on some held-out rows. With `one_site`, the cost's interval is for a single new group."""
    trained, costs, weights, truth = scored.trained, scored.costs, scored.weights, scored.items.truth
    last = len(trained.stages) - 1
    left, decided = scored.outcome(plan.policy)
    figures: Figures = {
        "items": len(truth),
        "cost": None,
        "cost_low": None,
        "cost_high": None,
        "cost_error": None,
        "accuracy": None,
        "withheld": None,
        "price": trained.direct_price,
        "stage_shares": [0.0] * last + [1.0],
        "leaves": dict(
            zip(trained.tree.leaves, leaf_rates(decided.labels, truth, weights, costs), strict=True)
        ),
        "dropped": dropped_shares(decided.ignored, truth, weights, costs),
        "targets": target_rates(trained, decided, truth, weights, plan.trial.targets),
    }
    if not len(truth):
        return figures
    sample, charges = Sample(weights, scored.items.units), costs.charge(decided.labels, truth)
    cost = sample.cost(charges, costs.usual_mistake, one_site)
    return figures | {
        "cost": cost.value + optimism,
        "cost_low": cost.low + optimism,
        "cost_high": cost.high + optimism,
        "cost_error": (cost.high - cost.low) / (2 * 1.96),
        "accuracy": sample.mean(truth[np.arange(len(truth)), left.probabilities.argmax(axis=1)]),
        "withheld": sample.mean(decided.unfamiliar),
        "price": sample.mean(scored.prices(plan.policy)),
        "stage_shares": (np.bincount(left.stages, weights, last + 1) / len(truth)).tolist(),
    }


def _optimism(plan: Plan, project: Project) -> float:
    """How much better thresholds look on the items that they were fitted to than cross-validation finds them."""
    if plan.tuned.honest_cost is not None:
        return max(0.0, plan.tuned.honest_cost - plan.tuned.cost)
    evidence, seed = plan.scored.measured.evidence(plan.policy), plan.scored.trained.seed
    # These are too slow to repeat for each fold, and `exact` fits as closely.
    if project.strategy == "centralized" or project.capacities:
        project = project.changed(strategy="exact", capacities=None)
    held_out_costs = np.empty(len(evidence.truth))
    for fold in np.unique(evidence.folds):
        held = evidence.folds == fold
        thresholds = tune_thresholds(evidence.keeping(~held), project, seed).thresholds
        held_out_costs[held] = replay(evidence, thresholds).item_costs[held]
    fitted = tune_thresholds(evidence, project, seed).cost
    return max(0.0, float(np.mean(evidence.weights * held_out_costs)) - fitted)


def _curve(plan: Plan) -> list[CurvePoint]:
    """Cost against compute, at the plan's thresholds, from the cheapest cut-offs to the last stage alone.

    A run steers along this curve, so it leaves out the cheaper cut-offs through which a target is not proved.
    """
    scored, cascade = plan.scored.only(RowKind.RANDOM), plan.cascade
    never = np.full(len(plan.policy.cutoffs), np.inf)
    straight = replace(plan.policy, cutoffs=-never, skips=never)
    priced: list[tuple[float, Policy]] = [(scored.trained.direct_price, straight)]
    if cascade:
        least, most = cascade.measure(cascade.cheapest)[1], cascade.measure(cascade.free)[1]
        budgets = np.linspace(np.sqrt(least), np.sqrt(most), _CURVE_POINTS) ** 2 + 1e-9
        own = cascade.measure(plan.policy)[1]
        others = (
            replace(plan.policy, cutoffs=each.cutoffs, skips=each.skips)
            for each in map(cascade.within, budgets)
        )
        priced += [(cascade.measure(each)[1], each) for each in (plan.policy, *others)]
        priced = [(price, each) for price, each in priced if price >= own or plan.trial.hold_under(each)]
    elif plan.guessed:
        priced += [
            (each.price, each.policy) for each in plan.guessed if each.price < scored.trained.direct_price
        ]
    elif (stage := _only_stage(plan.policy)) is not None:
        priced.append((float(scored.trained.path_prices[1 << stage]), plan.policy))
    points: dict[float, CurvePoint] = {}
    for price, policy in priced:
        assert policy.skips is not None
        costs = scored.weights * scored.costs.charge(scored.outcome(policy)[1].labels, scored.items.truth)
        point: CurvePoint = {
            "price": price,
            "cost": float(costs.mean()) if len(costs) else None,
            "cutoffs": policy.cutoffs.astype(str).tolist(),
            "skips": policy.skips.astype(str).tolist(),
        }
        points.setdefault(round(price, 4), point)
    return [points[price] for price in sorted(points)]
