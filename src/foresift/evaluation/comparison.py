"""Set other ways of deciding beside a model's own, on data that it was evaluated on.

Costs here are weighted to the project's shares, if it states any.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foresift.errors import ItemError
from foresift.evaluation.baseline import Baseline, flat_baseline
from foresift.evaluation.description import speed
from foresift.evaluation.evaluation import Evaluation
from foresift.model.model import CoreModel
from foresift.model.stages import RowKind
from foresift.progress import progress
from foresift.training.planning.intervals import Estimate
from foresift.training.planning.plan import open_to_words, tune_thresholds
from foresift.training.planning.replay import Scored
from foresift.tuning.evidence import Evidence, Tuned, replay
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

    Both need labelled training items, and the strategies need one label on each.
    """
    model, rows = evaluation.model, evaluation.replayable
    sample, own_costs = evaluation.sample[rows], evaluation.item_costs[rows]

    def rival(name: str, charges: np.ndarray, held_out_cost: float | None) -> Alternative:
        cost = sample.cost(charges, model.costs.usual_mistake)
        return Alternative(name, cost, sample.difference(charges, own_costs), held_out_cost)

    rivals, baseline = [], None
    held_out = Scored.held_out(model.trained, model.costs, model.priors)
    if model.forecast["cost"] is not None and not model.trained.several:
        test, like_training = evaluation.evidence, held_out.only(RowKind.RANDOM).evidence(model.policy)
        for name, thresholds, tuned in _strategies(model, held_out.measured.evidence(model.policy)):
            row = rival(name, replay(test, thresholds).item_costs, replay(like_training, thresholds).cost)
            rivals.append(
                replace(row, model_cost=tuned.model_cost, messages=tuned.messages) if tuned else row
            )
    if model.trained.sample:
        try:
            baseline = flat_baseline(evaluation, workers)
            rivals.append(rival(FLAT_BASELINE, baseline.item_costs, baseline.held_out_cost))
        except ItemError as error:
            log.warning("The flat baseline is left out. %s", error)
    return Comparison(
        len(own_costs), rival("this model", own_costs, model.forecast["cost"]), rivals, baseline
    )


def _strategies(model: CoreModel, training: Evidence) -> Iterator[tuple[str, np.ndarray, Tuned | None]]:
    """The thresholds that need no tuning, then each strategy's. Targets and capacities play no part."""
    yield "least expected cost" if training.joint else "thresholds at zero", plain_thresholds(training), None
    few = len(model.leaves) <= MAX_CENTRALIZED_LEAVES
    strategies = [strategy for strategy in STRATEGIES if few or strategy != "centralized"]
    with progress("Comparing", len(strategies)) as advance:
        for strategy in strategies:
            project = model.project.changed(strategy=strategy, capacities=None)
            tuned = open_to_words(
                tune_thresholds(training, project, model.trained.seed), model.trained, model.costs
            )
            yield strategy, tuned.thresholds, tuned
            advance(1)


def compute_curve(evaluation: Evaluation) -> list[dict[str, float]]:
    """The speed and cost, on the replayable items, of each point on the model's curve of the two."""
    model, scored, sample = evaluation.model, evaluation.scored, evaluation.sample[evaluation.replayable]
    points = []
    for point in model.forecast["curve"]:
        policy = model.policy.at(point)
        cost = sample.mean(model.costs.charge(scored.outcome(policy)[1].labels, scored.items.truth))
        points.append(speed(model, sample.mean(scored.prices(policy))) | {"cost": cost})
    return points
