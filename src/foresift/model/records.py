"""The parts of a model as they are stored, their checks, and the migrations from earlier formats.

The stored document mirrors `ModelParts` field by field, so renaming a field or changing its meaning, here or in a
class that it holds, takes the next format number and a migration. tests/fixtures holds models of each format.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, NotRequired

import numpy as np
from pydantic import ConfigDict, PlainSerializer, PlainValidator, TypeAdapter
from typing_extensions import TypedDict

from foresift.model.decision import Policy
from foresift.model.stages import HeldOut, Trained
from foresift.project.meaning import price_shares, view_prices
from foresift.project.schema import Project, read_project
from foresift.tree import Costs, Taxonomy
from foresift.views.catalogue import restore_view

FORMAT = 3


class LeafRates(TypedDict):
    """How one leaf fared. `cost` is its part of the mean cost, and a rate of nothing is None."""

    precision: float | None
    recall: float | None
    count: int
    given: int
    cost: float
    ignored: bool


class CurvePoint(TypedDict):
    """The mean price and cost under a policy's `cutoffs` and `skips`, which are text since JSON has no infinity."""

    price: float
    cost: float | None
    cutoffs: list[str]
    skips: list[str]


class Dropped(TypedDict):
    """The shares of the items of ignored leaves, and of wanted ones, that get the status `ignored`."""

    ignored: float | None
    wanted: float | None


class TargetRate(TypedDict):
    concept: str
    measure: str
    least: float
    reached: float | None


class Figures(TypedDict):
    """What some held-out items say that the model will do. `cost_low` to `cost_high` is a 95% interval.

    All that needs labels is None where none has measured the model. `dropped` is None if no leaf is ignored.
    """

    items: int
    cost: float | None
    cost_low: float | None
    cost_high: float | None
    cost_error: float | None
    accuracy: float | None
    withheld: float | None
    price: float
    stage_shares: list[float]
    leaves: dict[str, LeafRates]
    dropped: Dropped | None
    targets: list[TargetRate]


class Forecast(Figures):
    """The figures for items like the training items, with those for `new_scenes` if real groups measured them.

    If the model was `tuned_on` a stream, both are weighted to resemble it. `curve` runs from the cheapest routes
    through the stages to the dearest; compute beyond `free_price` gains nothing measurable. `own_cost` is what the
    model's probabilities expect of the same items, to which a run's estimate compares. Earlier releases lack it.
    """

    new_scenes: Figures
    tuned_on: str | None
    curve: list[CurvePoint]
    free_price: float
    model_cost: float | None
    messages: int | None
    work: dict[str, float]
    own_cost: NotRequired[float | None]


@dataclass(frozen=True, eq=False, repr=False)
class ModelParts:
    """Everything that a model stores. `costs` and `priors`, the leaves' shares of the stream, follow `project`."""

    __pydantic_config__ = ConfigDict(arbitrary_types_allowed=True)

    trained: Trained
    taxonomy: Taxonomy
    project: Annotated[
        Project, PlainValidator(lambda given: read_project(dict(given))), PlainSerializer(Project.to_dict)
    ]
    costs: Costs
    priors: np.ndarray
    policy: Policy
    forecast: Forecast


@cache
def _adapter() -> TypeAdapter[ModelParts]:
    return TypeAdapter(ModelParts)


def to_document(parts: ModelParts) -> dict[str, Any]:
    """Lay a model out as dicts, sequences and arrays."""
    return _adapter().dump_python(parts)


def from_document(document: dict[str, Any], arrays: Mapping[str, np.ndarray], format: int) -> ModelParts:
    """Undo `to_document`, for any format up to this one. ValueError or LookupError if the parts do not fit."""
    for older in range(format, FORMAT):
        document = _MIGRATIONS[older](document, arrays)
    parts = _adapter().validate_python(document)
    _check(parts)
    return parts


def _check(parts: ModelParts) -> None:
    trained, policy, held_out = parts.trained, parts.policy, parts.trained.held_out
    tree, leaves, stages, items = trained.tree, len(trained.leaves), len(trained.stages), len(held_out.truth)
    by_leaf = (trained.counts, parts.priors, parts.costs.miss, parts.costs.false_alarm, policy.shift)
    known = set(trained.leaves) & set(parts.taxonomy.leaves)
    checks = {
        "the list of leaves": len(known) == leaves == len(tree.leaves),
        "the tree": len(tree.nodes) == leaves - 1
        and sorted(tree.feeds) == [*range(-leaves, 0), *range(1, leaves - 1)]
        and all(fed < 0 or fed > gate // 2 for gate, fed in enumerate(tree.feeds)),
        "the list of views": len({view.kind for view in trained.views}) == 1
        and all(len(trained.views_of(stage)) == len(stage.views) > 0 for stage in trained.stages),
        "the list of stages": [scores.shape for scores in held_out.scores]
        == [(items, stage.calibration.width) for stage in trained.stages]
        and (held_out.novelty.shape, held_out.truth.shape) == ((items, stages), (items, leaves)),
        "the policy": all(array.shape == (leaves,) for array in by_leaf)
        and [array.shape for array in (policy.thresholds, policy.cutoffs, policy.limits, policy.far)]
        == [(2 * leaves - 2,), (stages - 1,), (stages, leaves), (stages,)],
    }
    if wrong := [what for what, right in checks.items() if not right]:
        raise ValueError(f"{wrong[0]} is not consistent")


def _from_format_1(old: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Format 1 named its arrays by bare numbers, and kept the SVMs and the user's own scores apart."""
    taxonomy, leaves = Taxonomy(tuple(map(tuple, old["concepts"]))), tuple(map(tuple, old["leaves"]))
    external = []
    if given := old["given"]:
        parts = {name: arrays[given[name]] for name in ("is_probability", "scale", "offset")}
        external = [{"columns": arrays[given["tasks"]], "sides": given["sides"], **parts}]

    def svms(scorer: dict[str, Any]) -> dict[str, Any]:
        own = {name: arrays[key] for name, key in scorer["arrays"].items()}
        views = [
            {"name": name}
            | {key: own[f"{number}.{key}"] for key in ("offset", "scale", "anchors", "coefficients")}
            for number, name in enumerate(scorer["meta"]["views"])
        ]
        return {"columns": np.arange(len(own["bias"])), "svms": {"views": views, "bias": own["bias"]}}

    def stage(entry: dict[str, Any]) -> dict[str, Any]:
        slope, path_weight, leaf_weight = entry["calibration"]
        return {key: entry[key] for key in ("price", "weights", "solver")} | {
            "scorers": ([svms(entry["scorer"])] if entry["scorer"] else []) + external,
            "calibration": {
                "slope": slope,
                "path_weight": path_weight,
                "leaf_weights": [leaf_weight],
                "bias": arrays[entry["bias"]],
            },
            "novelty": {"weights": entry["novelty"], "floors": entry["floors"]},
        }

    truth = arrays[old["truth"]][:, None] == np.arange(len(leaves))
    scores = [arrays[entry["held_out"]] for entry in old["stages"]]
    novelty = np.column_stack([arrays[entry["strangeness"]] for entry in old["stages"]])
    views = [view | ({"graph": arrays[view["graph"]]} if "graph" in view else {}) for view in old["views"]]
    prices = view_prices([restore_view(view) for view in views], read_project(old["project"]))
    trained = {key: old[key] for key in ("columns", "window", "seed")} | {
        "tree": {"nodes": old["nodes"], "leaves": list(map(taxonomy.name, leaves)), "feeds": old["feeds"]},
        "leaves": leaves,
        "views": views,
        "prices": price_shares(prices),
        "full_price": sum(prices.values()),
        "stages": list(map(stage, old["stages"])),
        "counts": arrays[old["counts"]],
        "held_out": replace(HeldOut.of(scores, novelty, truth), folds=arrays[old["folds"]]),
        "sample": {name: arrays[rows] for name, rows in old["sample"].items()},
        "sample_truth": arrays[old["sample_truth"]][:, None] == np.arange(len(leaves)),
    }
    return {
        "trained": trained,
        "taxonomy": taxonomy,
        "project": old["project"],
        "costs": {name: arrays[old[name]] for name in ("miss", "false_alarm")},
        "priors": arrays[old["shares"]],
        "policy": Policy.from_dict(old["policy"]),
        "forecast": _forecast_from_format_1(old["forecast"]),
    }


def _forecast_from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had random folds only, and a standard error for an interval."""
    reach, curve = 1.96 * old["cost_error"], old["curve"]
    added = {
        "cost_low": max(old["cost"] - reach, 0),
        "cost_high": old["cost"] + reach,
        "dropped": None,
        "targets": [],
    }
    return {
        **old,
        **added,
        "new_scenes": _unmeasured(old | added),
        "tuned_on": None,
        "curve": [point | {"skips": ["inf"] * len(point["cutoffs"])} for point in curve],
        "free_price": max([old["price"], *(point["price"] for point in curve[:-1])]),
    }


def _unmeasured(figures: dict[str, Any]) -> dict[str, Any]:
    unknown = dict.fromkeys(
        ("cost", "cost_low", "cost_high", "cost_error", "accuracy", "withheld", "dropped")
    )
    return figures | unknown | {"items": 0, "leaves": {}, "targets": []}


def _from_format_2(document: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Format 2 marked grey pictures with a scorer that filled no column, and forecast new scenes from clusters."""
    if document["trained"].get("scenes") == "clusters":
        document["forecast"]["new_scenes"] = _unmeasured(document["forecast"]["new_scenes"])
    for stage in document["trained"]["stages"]:
        for grey in [scorer for scorer in stage["scorers"] if "histogram" in scorer]:
            stage["novelty"]["colour"] = grey["histogram"]
        stage["scorers"] = [scorer for scorer in stage["scorers"] if "histogram" not in scorer]
    return document


_MIGRATIONS: dict[int, Callable[[dict[str, Any], Mapping[str, np.ndarray]], dict[str, Any]]] = {
    1: _from_format_1,
    2: _from_format_2,
}
"""For each earlier format, the step that brings its document to the next."""
