"""Set other ways of deciding beside a model's own, on data that it was evaluated on."""

from __future__ import annotations

from typing import Any

import numpy as np

from foresift.model.evaluation import Evaluation
from foresift.model.ladder import exit_stages
from foresift.model.planning import tune_thresholds
from foresift.tree import least_cost_thresholds
from foresift.tuning.evidence import replay
from foresift.tuning.thresholds import STRATEGIES

MAX_CENTRALIZED_LEAVES = 40
"""Above this, the many starts of `centralized` take too long for a comparison."""


def compare_strategies(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Tune each strategy on the training items, and replay it on the evaluated ones.

    The first row takes the thresholds that need no tuning. Targets and capacities play no part.
    """
    model = evaluation.model
    training, test = model.evidence(), evaluation.evidence
    if training.joint:
        name, plain = "least expected cost", least_cost_thresholds(model.tree, model.costs)
    else:
        name, plain = "thresholds at zero", np.where(training.wanted_gates, 0.0, np.inf)
    tried: list[tuple[str, np.ndarray, float | None, int | None]] = [(name, plain, None, None)]
    for strategy in STRATEGIES:
        if strategy != "centralized" or len(model.leaves) <= MAX_CENTRALIZED_LEAVES:
            project = model.project.changed(strategy=strategy, capacities=None)
            tuned = tune_thresholds(training, project, model.trained.seed)
            tried.append((strategy, tuned.thresholds, tuned.model_cost, tuned.messages))
    return [
        {
            "strategy": strategy,
            "model_cost": model_cost,
            "held_out_cost": replay(training, thresholds).cost,
            "cost": replay(test, thresholds).cost,
            "messages": messages,
        }
        for strategy, thresholds, model_cost, messages in tried
    ]


def compute_curve(evaluation: Evaluation) -> list[dict[str, float]]:
    """The price and the cost, on the evaluated items, of each point on the model's curve of cost against compute."""
    model, scored = evaluation.model, evaluation.scored
    risk, charges = (
        scored.risk(model.policy, scored.probabilities(model.policy)),
        scored.charges(model.policy),
    )
    prices = np.array([stage.price for stage in model.stages])
    points = []
    for point in model.forecast["curve"]:
        stages = exit_stages(risk, np.array(point["cutoffs"], dtype=np.float64))
        points.append(
            {
                "price": float(prices[stages].mean()),
                "cost": float(charges[np.arange(len(stages)), stages].mean()),
            }
        )
    return points
