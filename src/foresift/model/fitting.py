"""Fit the tree, each stage's classifiers and their calibration to views that are already computed."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.errors import ForesiftError, name_some
from foresift.model.bursts import find_bursts
from foresift.model.calibration import fit_calibration
from foresift.model.folds import assign_folds, join_groups, testable
from foresift.model.given import GivenScores, fit_given
from foresift.model.labels import task_targets, taught_leaves
from foresift.model.novelty import Novelty
from foresift.model.pricing import Pricing
from foresift.model.trained import Stage, Trained
from foresift.model.wear import Wear, typical_square
from foresift.progress import progress
from foresift.sources.item import Kind
from foresift.svm.tasks import FittedTasks, ViewData, fit_tasks
from foresift.tree import BinaryTree, Concept, Taxonomy, build_tree
from foresift.views.columns import SCORES, ColumnView
from foresift.views.view import View

log = logging.getLogger(__name__)

_SAMPLE_ITEMS = 3_000


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """`concepts` and `groups` describe the labelled items. In `features`, any unlabelled ones follow them."""

    kind: Kind
    taxonomy: Taxonomy
    concepts: Sequence[Concept]
    groups: np.ndarray
    views: tuple[View, ...]
    features: Mapping[str, np.ndarray]
    columns: tuple[str, ...] = ()
    window: float = 5.0
    wear: Wear | None = None


@dataclass(frozen=True, eq=False)
class _Tasks:
    """What every stage is trained and calibrated on."""

    tree: BinaryTree
    targets: np.ndarray
    classes: np.ndarray
    folds: np.ndarray
    tested: np.ndarray
    counts: np.ndarray


def fit(
    data: TrainingSet, pricing: Pricing, seed: int, workers: int | None = None
) -> tuple[Trained, tuple[Concept, ...]]:
    """Train, and give the concepts of the tree's leaves too."""
    leaves = taught_leaves(data.taxonomy, data.concepts)
    levels = [pricing.levels[-1]] if data.kind == "row" else _added(pricing.levels)
    dearest = levels[-1]
    with threadpool_limits(1):  # So that the model's bits do not depend on the number of cores.
        tasks = _set_tasks(data, leaves, dearest, seed)
        known = np.flatnonzero(tasks.classes >= 0)
        if data.wear and data.wear.copies:
            data, tasks = _with_copies(data, tasks, data.wear)
        given = _given_scores(data, leaves, tasks)
        stages: list[Stage] = []
        paid: set[str] = set()
        for fitted in _fit_svms(data, pricing, tasks, given, seed, workers):
            names = [view.name for view in fitted.scorer.views] if fitted else []
            names += [SCORES] if given else []
            if not stages or not paid.issuperset(names):
                paid.update(names)
                stages.append(_stage(data, tasks, given, fitted, names, levels, pricing.of(sorted(paid))))
    sample = np.sort(np.random.default_rng(seed).permutation(known)[:_SAMPLE_ITEMS])
    trained = Trained(
        kind=data.kind,
        tree=tasks.tree,
        views=data.views,
        stages=tuple(stages),
        given=given,
        counts=tasks.counts,
        truth=tasks.classes[tasks.tested],
        folds=tasks.folds[tasks.tested],
        sample={name: data.features[name][sample].astype(np.float32) for name in dearest},
        sample_truth=tasks.classes[sample],
        columns=data.columns,
        window=data.window,
        seed=seed,
    )
    return trained, leaves


def _added(levels: Sequence[Sequence[str]]) -> list[list[str]]:
    """The views that each level adds to the one before."""
    return [
        [name for name in level if name not in before]
        for before, level in zip([[], *levels], levels, strict=False)
    ]


def _set_tasks(data: TrainingSet, leaves: Sequence[Concept], dearest: Sequence[str], seed: int) -> _Tasks:
    taxonomy, numbers = data.taxonomy, {leaf: number for number, leaf in enumerate(leaves)}
    classes = np.array([numbers.get(concept, -1) for concept in data.concepts], dtype=np.int64)
    counts = np.bincount(classes[classes >= 0])
    bursts = find_bursts([data.features[name] for name in dearest], classes)
    folds = assign_folds(classes, join_groups(data.groups.tolist(), bursts), seed).astype(np.int64)
    tested = testable(classes, folds)
    untested = [leaves[number] for number in np.setdiff1d(np.arange(len(leaves)), classes[tested])]
    lonely = "one example, identical copies of one, or a single group or clip"
    if len(leaves) - len(untested) < 2:
        raise ForesiftError(
            f"Thresholds are chosen on held-out examples, but these leaves have only {lonely}: "
            f"{name_some(map(taxonomy.name, untested))}. Add independent examples."
        )
    if untested:
        log.warning(
            "Learned but not tested, as they have %s: %s.", lonely, name_some(map(taxonomy.name, untested))
        )
    if empty := [leaf for leaf in taxonomy.leaves if leaf not in numbers]:
        log.warning(
            "Never given as a label, as they have no examples: %s.", name_some(map(taxonomy.name, empty))
        )
    centres = np.hstack([_centres(data.features[name], classes) for name in dearest])
    tree = build_tree(taxonomy, leaves, centres)
    return _Tasks(tree, task_targets(tree, taxonomy, leaves, data.concepts), classes, folds, tested, counts)


def _with_copies(data: TrainingSet, tasks: _Tasks, wear: Wear) -> tuple[TrainingSet, _Tasks]:
    """Add compressed copies, each in its original's fold. They teach, but are neither counted nor tested."""
    labelled = len(tasks.classes)
    rows = np.r_[np.arange(labelled), wear.rows]
    features = {
        name: np.concatenate([own[:labelled], wear.copies[name], own[labelled:]])
        for name, own in data.features.items()
    }
    tested = np.r_[tasks.tested, np.zeros(len(wear.rows), dtype=bool)]
    more = replace(
        tasks,
        targets=tasks.targets[rows],
        classes=tasks.classes[rows],
        folds=tasks.folds[rows],
        tested=tested,
    )
    return replace(data, features=features), more


def _centres(features: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each leaf's mean, with the columns on one scale and the view's width divided out."""
    rows = features[: len(classes)]
    means = np.stack(
        [rows[classes == leaf].mean(axis=0, dtype=np.float64) for leaf in range(classes.max() + 1)]
    )
    spread = rows[:: len(rows) // 5_000 + 1].std(axis=0, dtype=np.float64)
    return means / np.where(spread > 0, spread, np.inf) / np.sqrt(rows.shape[1])


def _given_scores(data: TrainingSet, leaves: Sequence[Concept], tasks: _Tasks) -> GivenScores | None:
    for view in data.views:
        if isinstance(view, ColumnView) and view.name == SCORES:
            return fit_given(
                view.columns, data.features[SCORES], data.taxonomy, leaves, tasks.tree, tasks.targets
            )
    return None


def _fit_svms(
    data: TrainingSet,
    pricing: Pricing,
    tasks: _Tasks,
    given: GivenScores | None,
    seed: int,
    workers: int | None,
) -> Sequence[FittedTasks | None]:
    """Fit each level's SVMs, unless the user's own scores serve every node."""
    tree = tasks.tree
    views = [view for view in data.views if view.name != SCORES]
    unserved = np.setdiff1d(np.arange(len(tree.nodes)), given.tasks if given else [])
    if not len(unserved):
        if views:
            log.info("The score columns serve every node, so the other columns are not used.")
        return [None] * len(pricing.levels)
    if not views:
        sides = [
            " or ".join(np.array(tree.leaves)[tree.below[:, 2 * unserved[-1] + side]][:4]) for side in (0, 1)
        ]
        raise ForesiftError(
            f"No score:CONCEPT column tells {sides[0]} from {sides[1]}. Add one for either side, or feature columns."
        )
    levels = [[place for place, view in enumerate(views) if view.name in level] for level in pricing.levels]
    inputs = [ViewData(view.name, data.features[view.name], view.family, view.standardize) for view in views]
    leaf_tasks = len(tree.nodes) + np.arange(len(tree.leaves))
    levels = [level or levels[1] for level in levels]  # Scores alone cannot fill a stage here.
    with progress("Classifiers", 100) as advance:
        fitted = fit_tasks(
            inputs,
            tasks.targets,
            tasks.classes,
            leaf_tasks,
            tasks.folds,
            levels,
            seed,
            lambda part: advance(100 * part),
            workers,
        )
    if not all(each.converged for each in fitted):
        log.warning("The classifiers did not fully converge. The forecast still measures them as they are.")
    return fitted


def _stage(
    data: TrainingSet,
    tasks: _Tasks,
    given: GivenScores | None,
    fitted: FittedTasks | None,
    names: Sequence[str],
    levels: Sequence[Sequence[str]],
    price: float,
) -> Stage:
    tested = np.flatnonzero(tasks.tested)
    scores = fitted.out_of_fold[tested] if fitted else np.zeros(tasks.targets[tested].shape, np.float32)
    if given:
        scores[:, given.tasks] = given.scores(data.features[SCORES][tested])
    distances = {name: values[tested] for name, values in fitted.strangeness.items()} if fitted else {}
    wear: dict[str, float] = {}
    if fitted and data.wear:
        wear = {
            view.name: typical_square(data.wear.shifts[view.name] * view.scale)
            for view in fitted.scorer.views
        }
    novelty = Novelty.fit(levels, distances, wear)
    return Stage(
        views=tuple(names),
        price=price,
        scorer=fitted.scorer if fitted else None,
        calibration=fit_calibration(tasks.tree, scores, tasks.classes[tested], tasks.counts),
        novelty=novelty,
        held_out=scores,
        strangeness=novelty.strangeness(distances, len(tested)),
        weights=fitted.weights if fitted else {},
        solver=fitted.solver if fitted else "given",
    )
