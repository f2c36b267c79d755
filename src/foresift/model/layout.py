"""Lay a model out as a JSON document that names its arrays, and rebuild it from one, checking every part."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from foresift.model.calibration import Calibration
from foresift.model.given import GivenScores
from foresift.model.labels import MAX_LEAVES
from foresift.model.model import Model
from foresift.model.novelty import Novelty
from foresift.model.policy import Policy
from foresift.model.trained import Stage, Trained
from foresift.svm.scorer import Scorer
from foresift.tree import BinaryTree, Costs, Taxonomy
from foresift.views.catalogue import built_in_views
from foresift.views.columns import SCORES, ColumnView
from foresift.views.custom import CustomView
from foresift.views.view import View

Keep = Callable[[np.ndarray], str]


def flatten(model: Model, keep: Keep) -> dict[str, Any]:
    """Describe a model. `keep` stores an array and gives its name."""
    trained, given = model.trained, model.trained.given
    return {
        "kind": trained.kind,
        "concepts": [list(concept) for concept in model.taxonomy.concepts],
        "leaves": [list(leaf) for leaf in model.leaves],
        "nodes": list(trained.tree.nodes),
        "feeds": list(trained.tree.feeds),
        "views": [_flatten_view(view, keep) for view in trained.views],
        "stages": [_flatten_stage(stage, keep) for stage in trained.stages],
        "given": given
        and {"sides": given.sides}
        | {name: keep(getattr(given, name)) for name in ("tasks", "is_probability", "scale", "offset")},
        **{name: keep(getattr(trained, name)) for name in ("counts", "truth", "folds", "sample_truth")},
        "sample": {name: keep(rows) for name, rows in trained.sample.items()},
        "columns": list(trained.columns),
        "window": trained.window,
        "seed": trained.seed,
        "project": model.settings,
        "miss": keep(model.costs.miss),
        "false_alarm": keep(model.costs.false_alarm),
        "shares": keep(model.shares),
        "policy": model.policy.to_dict(),
        "forecast": model.forecast,
    }


def _flatten_view(view: View, keep: Keep) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": view.name, "fingerprint": view.fingerprint}
    if isinstance(view, ColumnView):
        entry["columns"] = list(view.columns)
    elif isinstance(view, CustomView):
        entry["graph"] = keep(np.frombuffer(view.network.graph(), dtype=np.uint8))
    return entry


def _flatten_stage(stage: Stage, keep: Keep) -> dict[str, Any]:
    scorer, calibration = None, stage.calibration
    if stage.scorer is not None:
        meta, arrays = stage.scorer.state()
        scorer = {"meta": meta, "arrays": {name: keep(array) for name, array in arrays.items()}}
    return {
        "views": list(stage.views),
        "price": stage.price,
        "scorer": scorer,
        "calibration": [calibration.slope, calibration.path_weight, calibration.leaf_weight],
        "bias": keep(calibration.bias),
        "novelty": list(stage.novelty.judges),
        "floors": dict(sorted(stage.novelty.floors.items())),
        "held_out": keep(stage.held_out),
        "strangeness": keep(stage.strangeness),
        "weights": stage.weights,
        "solver": stage.solver,
    }


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is not consistent")


class _Arrays:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.all = arrays

    def numbers(self, name: str, *shape: int | None) -> np.ndarray:
        """A finite array of this shape, where None stands for any length."""
        array = self.all[name]
        fits = array.ndim == len(shape) and all(
            want in (None, have) for want, have in zip(shape, array.shape, strict=True)
        )
        _require(fits and array.size and np.isfinite(array).all(), f"array {name}")
        return array

    def indices(self, name: str, length: int | None, bound: int) -> np.ndarray:
        array = self.numbers(name, length)
        _require(array.dtype == np.int64 and array.min() >= 0 and array.max() < bound, f"array {name}")
        return array


def rebuild(document: Mapping[str, Any], stored: Mapping[str, np.ndarray]) -> Model:
    """Undo `flatten`. Raises ValueError, LookupError, TypeError or AttributeError if the parts do not fit."""
    arrays = _Arrays(stored)
    taxonomy = Taxonomy(tuple(map(tuple, document["concepts"])))
    leaves = tuple(map(tuple, document["leaves"]))
    count = len(leaves)
    _require(
        2 <= count <= MAX_LEAVES and len(set(leaves) & set(taxonomy.leaves)) == count, "the list of leaves"
    )
    tree = _rebuild_tree(document, tuple(map(taxonomy.name, leaves)))
    views = tuple(_rebuild_view(entry, arrays) for entry in document["views"])
    _require({view.kind for view in views} == {document["kind"]}, "the kind of data")
    truth = arrays.indices(document["truth"], None, count)
    stages = tuple(_rebuild_stage(entry, arrays, views, len(truth), count) for entry in document["stages"])
    given = document["given"] and _rebuild_given(document["given"], arrays, views, 2 * count - 1)
    _require(stages and all((SCORES in stage.views) == bool(given) for stage in stages), "the list of stages")
    sample_truth = arrays.indices(document["sample_truth"], None, count)
    trained = Trained(
        kind=document["kind"],
        tree=tree,
        views=views,
        stages=stages,
        given=given or None,
        counts=arrays.numbers(document["counts"], count),
        truth=truth,
        folds=arrays.indices(document["folds"], len(truth), 100),
        sample={
            name: arrays.numbers(rows, len(sample_truth), None) for name, rows in document["sample"].items()
        },
        sample_truth=sample_truth,
        columns=tuple(map(str, document["columns"])),
        window=float(document["window"]),
        seed=int(document["seed"]),
    )
    policy = Policy.from_dict(document["policy"])
    _require(policy.fits(len(stages), count), "the policy")
    costs = Costs(arrays.numbers(document["miss"], count), arrays.numbers(document["false_alarm"], count))
    shares = arrays.numbers(document["shares"], count)
    return Model(
        trained,
        taxonomy,
        leaves,
        dict(document["project"]),
        costs,
        shares,
        policy,
        dict(document["forecast"]),
    )


def _rebuild_tree(document: Mapping[str, Any], leaves: tuple[str, ...]) -> BinaryTree:
    nodes, feeds = tuple(map(str, document["nodes"])), tuple(document["feeds"])
    whole = len(nodes) == len(leaves) - 1 and sorted(feeds) == [
        *range(-len(leaves), 0),
        *range(1, len(nodes)),
    ]
    ordered = all(type(fed) is int and (fed < 0 or fed > gate // 2) for gate, fed in enumerate(feeds))
    _require(whole and ordered, "the tree")
    return BinaryTree(nodes, leaves, feeds)


def _rebuild_view(entry: Mapping[str, Any], arrays: _Arrays) -> View:
    view: View
    if "columns" in entry:
        view = ColumnView(entry["name"], list(map(str, entry["columns"])))
    elif "graph" in entry:
        view = CustomView(entry["name"], arrays.all[entry["graph"]].tobytes())
    else:
        view = built_in_views()[entry["name"]]
    _require(view.fingerprint == entry["fingerprint"], f"the version of the view {view.name}")
    return view


def _rebuild_stage(
    entry: Mapping[str, Any], arrays: _Arrays, views: tuple[View, ...], items: int, leaves: int
) -> Stage:
    scorer, names, tasks = None, tuple(entry["views"]), 2 * leaves - 1
    if entry["scorer"] is not None:
        stored = {name: arrays.all[key] for name, key in entry["scorer"]["arrays"].items()}
        scorer = Scorer.from_state(entry["scorer"]["meta"], stored)
        _require(len(scorer.bias) == tasks, "the number of classifiers")
    scored = {view.name for view in scorer.views} if scorer else set()
    known = {view.name for view in views}
    _require(
        names and set().union(*entry["novelty"]) <= scored <= set(names) <= known, "a stage's list of views"
    )
    slope, path_weight, leaf_weight = map(float, entry["calibration"])
    return Stage(
        views=names,
        price=float(entry["price"]),
        scorer=scorer,
        calibration=Calibration(slope, path_weight, leaf_weight, arrays.numbers(entry["bias"], leaves)),
        novelty=Novelty(
            tuple({name: float(weight) for name, weight in judge.items()} for judge in entry["novelty"]),
            {name: float(entry["floors"][name]) for name in sorted(scored)},
        ),
        held_out=arrays.numbers(entry["held_out"], items, tasks),
        strangeness=arrays.numbers(entry["strangeness"], items),
        weights={
            view: {graph: float(part) for graph, part in parts.items()}
            for view, parts in entry["weights"].items()
        },
        solver=str(entry["solver"]),
    )


def _rebuild_given(
    entry: Mapping[str, Any], arrays: _Arrays, views: tuple[View, ...], tasks: int
) -> GivenScores:
    (columns,) = (len(view.columns) for view in views if isinstance(view, ColumnView) and view.name == SCORES)
    sides = tuple((tuple(yes), tuple(no)) for yes, no in entry["sides"])
    _require(all((yes or no) and set(yes + no) <= set(range(columns)) for yes, no in sides), "a score column")
    return GivenScores(
        tasks=arrays.indices(entry["tasks"], len(sides), tasks),
        sides=sides,
        is_probability=arrays.numbers(entry["is_probability"], columns),
        scale=arrays.numbers(entry["scale"], len(sides)),
        offset=arrays.numbers(entry["offset"], len(sides)),
    )
