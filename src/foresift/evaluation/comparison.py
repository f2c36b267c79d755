"""Set other ways of deciding beside a model's own, on data that it was evaluated on.

Costs here are weighted to the project's shares, if it states any.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foresift.errors import ItemError
from foresift.evaluation.baseline import Baseline, flat_baseline
from foresift.evaluation.evaluation import Evaluation
from foresift.evaluation.metrics import usual_mistake
from foresift.progress import progress
from foresift.training.cascade import exit_stages
from foresift.training.intervals import Estimate
from foresift.training.planning import tune_thresholds
from foresift.training.replay import Scored
from foresift.tuning.evidence import replay
from foresift.tuning.thresholds import STRATEGIES, plain_thresholds

log = logging.getLogger(__name__)

MAX_CENTRALIZED_LEAVES = 40
"""Above this, the many starts of `centralized` take too long for a comparison."""
FLAT_BASELINE = "flat baseline"


@dataclass(frozen=True, eq=False)
class Alternative:
    """One way of deciding. `excess` is its cost less the model's own, on the same items."""

    strategy: str
    cost: Estimate
    excess: Estimate
    held_out_cost: float | None
    model_cost: float | None = None
    messages: int | None = None

    def to_dict(self) -> dict[str, Any]:
        """A row of `eval --strategies`."""
        return {
            "strategy": self.strategy,
            "model_cost": self.model_cost,
            "held_out_cost": self.held_out_cost,
            "cost": self.cost.value,
            "messages": self.messages,
        }


@dataclass(frozen=True, eq=False)
class Comparison:
    """The model's `own` decisions and their rivals, on `items` items. Any baseline is the last rival."""

    items: int
    own: Alternative
    rivals: list[Alternative]
    baseline: Baseline | None


def compare(evaluation: Evaluation, workers: int | None = None) -> Comparison:
    """Tune each strategy on the training items, train the baseline, and charge all for the replayable items.

    The first rival takes the thresholds that need no tuning. Targets and capacities play no part.
    """
    model, test, rows = evaluation.model, evaluation.evidence, evaluation.replayable
    sample, own_costs = evaluation.sample[rows], evaluation.item_costs[rows]
    training = Scored.held_out(model.trained, model.costs, model.priors).evidence(model.policy)

    def rival(name: str, charges: np.ndarray, held_out_cost: float | None) -> Alternative:
        cost = sample.cost(charges, usual_mistake(model.costs))
        return Alternative(name, cost, sample.difference(charges, own_costs), held_out_cost)

    def replayed(name: str, thresholds: np.ndarray) -> Alternative:
        return rival(name, replay(test, thresholds).item_costs, replay(training, thresholds).cost)

    plain = "least expected cost" if training.joint else "thresholds at zero"
    rivals = [replayed(plain, plain_thresholds(training))]
    few = len(model.leaves) <= MAX_CENTRALIZED_LEAVES
    strategies = [strategy for strategy in STRATEGIES if few or strategy != "centralized"]
    with progress("Comparing", len(strategies) + 1) as advance:
        for strategy in strategies:
            project = model.project.changed(strategy=strategy, capacities=None)
            tuned = tune_thresholds(training, project, model.trained.seed)
            row = replayed(strategy, tuned.thresholds)
            rivals.append(replace(row, model_cost=tuned.model_cost, messages=tuned.messages))
            advance(1)
        try:
            baseline = flat_baseline(evaluation, workers)
            rivals.append(rival(FLAT_BASELINE, baseline.item_costs, baseline.held_out_cost))
        except ItemError as error:
            log.warning("The flat baseline is left out. %s", error)
            baseline = None
    own = rival("this model", own_costs, model.forecast["cost"])
    return Comparison(len(own_costs), own, rivals, baseline)


def compute_curve(evaluation: Evaluation) -> list[dict[str, float]]:
    """The price and cost, on the evaluated items, of each point on the model's curve of the two."""
    model, scored, sample = evaluation.model, evaluation.scored, evaluation.sample[evaluation.replayable]
    risk = scored.risk(model.policy, scored.beliefs(model.policy))
    charges = scored.charges(model.policy)
    prices = np.array([stage.price for stage in model.stages])
    points = []
    for point in model.forecast["curve"]:
        stages = exit_stages(risk, np.array(point["cutoffs"], dtype=np.float64))
        cost = sample.mean(charges[np.arange(len(stages)), stages])
        points.append({"price": sample.mean(prices[stages]), "cost": cost})
    return points
