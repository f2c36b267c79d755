"""Describe a model as plain data, for `info` and the report."""

from __future__ import annotations

import math
from typing import Any

from foresift.model.model import CoreModel
from foresift.model.records import FORMAT
from foresift.project.schema import nest
from foresift.tree import NONE


def describe(model: CoreModel) -> dict[str, Any]:
    """Everything that `info --json` prints."""
    project, trained = model.project, model.trained
    forecast: dict[str, Any] = dict(model.forecast)
    curve = [speed(model, point["price"]) | {"cost": point["cost"]} for point in forecast.pop("curve")]
    rates = forecast.pop("leaves")
    leaves = {
        name: rates[name]
        | {
            "count": round(float(trained.counts[leaf])),
            "share": float(model.priors[leaf]),
            "miss": float(model.costs.miss[leaf]),
            "false_alarm": float(model.costs.false_alarm[leaf]),
        }
        for leaf, name in enumerate(model.tree.leaves)
        if (name,) != NONE
    }
    stages = [
        {
            "views": list(stage.views),
            "price": stage.price,
            "share": share,
            "solver": stage.solver,
            "weights": stage.weights,
            "words": stage.calibration.has_words,
        }
        for stage, share in zip(model.stages, forecast.pop("stage_shares"), strict=True)
    ]
    items = round(float(trained.counts.sum()))
    if trained.several:  # Then an item is in several leaves' counts.
        items = max(forecast["items"], len(trained.sample_truth))
    return {
        "format": FORMAT,
        "digest": model.digest,
        "kind": model.kind.name,
        "items": items,
        "seed": trained.seed,
        "several_labels": trained.several,
        "scoring": project.scoring,
        "strategy": project.strategy,
        "budget": project.budget,
        "project": project.to_dict(),
        "concepts": {name: below for name, below in nest(model.taxonomy).items() if (name,) != NONE},
        "views": [view.name for view in trained.views],
        "expected": forecast | speed(model, forecast["price"]),
        "leaves": leaves,
        "nodes": [_node(model, node) for node in range(len(model.tree.nodes))],
        "stages": stages,
        "curve": curve,
    }


def speed(model: CoreModel, price: float) -> dict[str, Any]:
    """A mean `price`, and the time that it takes one reference core. A table's prices have no unit, so give None."""
    milliseconds = None if model.kind.tabular else price * model.trained.full_price or None
    return {
        "price": price,
        "milliseconds": milliseconds,
        "items_per_second": milliseconds and 1000 / milliseconds,
    }


def _node(model: CoreModel, node: int) -> dict[str, Any]:
    tree, entry = model.tree, {}
    for gate, side in enumerate(("yes", "no"), 2 * node):
        target, threshold = tree.feeds[gate], float(model.policy.thresholds[gate])
        end = {"next": tree.nodes[target]} if target >= 0 else {"leaf": tree.leaves[~target]}
        entry[side] = end | {
            "threshold": threshold if math.isfinite(threshold) else "closed" if threshold > 0 else "open"
        }
    return {"name": tree.nodes[node], **entry}
