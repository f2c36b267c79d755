"""Fit the tree, each stage's classifiers and their calibration to views that are already computed."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.errors import ForesiftError, name_some
from foresift.model.scorers import ExternalScorer, Scorer, SvmScorer
from foresift.model.stages import HeldOut, Stage, Trained
from foresift.progress import progress
from foresift.svm.tasks import FittedTasks, ViewData, fit_tasks
from foresift.training.augmentation import Copies, typical_square
from foresift.training.calibrating import fit_calibration, fit_external
from foresift.training.dataset import Dataset
from foresift.training.folds import assign_folds, find_bursts, join_groups, testable
from foresift.training.labels import mark_leaves, task_targets, taught_leaves
from foresift.training.novelty import fit_novelty
from foresift.training.pricing import Pricing
from foresift.training.scaling import column_scales
from foresift.tree import BinaryTree, Concept, build_tree
from foresift.views.columns import SCORES, ColumnView
from foresift.views.view import View

log = logging.getLogger(__name__)

_SAMPLE_ITEMS = 3_000


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The `labelled` items and their `views`, with any `unlabelled` items and `copies`."""

    labelled: Dataset
    views: tuple[View, ...]
    unlabelled: Dataset | None = None
    copies: Copies | None = None
    columns: tuple[str, ...] = ()

    @cached_property
    def features(self) -> dict[str, np.ndarray]:
        """Each view's rows: the labelled items, then any copies to train on, then the unlabelled items."""
        more = [
            self.copies.copies if self.copies else {},
            self.unlabelled.features if self.unlabelled else {},
        ]
        parts = [self.labelled.features, *filter(None, more)]
        return {view.name: np.concatenate([part[view.name] for part in parts]) for view in self.views}


@dataclass(frozen=True, eq=False)
class _Tasks:
    """What every stage is trained and calibrated on."""

    tree: BinaryTree
    targets: np.ndarray
    classes: np.ndarray
    folds: np.ndarray
    tested: np.ndarray
    counts: np.ndarray


def fit(data: TrainingSet, pricing: Pricing, seed: int, workers: int | None = None) -> Trained:
    """Train a stage for each price level whose views add something."""
    leaves = taught_leaves(data.labelled.taxonomy, data.labelled.truth)
    levels = [pricing.levels[-1]] if data.labelled.reading.kind.tabular else _added(pricing.levels)
    dearest = levels[-1]
    with threadpool_limits(1):  # So that the model's bits do not depend on the number of cores.
        tasks = _set_tasks(data, leaves, dearest, seed)
        known = np.flatnonzero(tasks.classes >= 0)
        if data.copies:
            tasks = _with_copies(tasks, data.copies.rows)
        given = _given_scores(data, leaves, tasks)
        stages: list[tuple[Stage, np.ndarray, np.ndarray]] = []
        paid: set[str] = set()
        for fitted in _fit_svms(data, pricing, tasks, given, seed, workers):
            names = [view.name for view in fitted.scorer.views] if fitted else []
            names += [SCORES] if given else []
            if not stages or not paid.issuperset(names):
                paid.update(names)
                stages.append(_stage(data, tasks, given, fitted, levels, pricing.of(sorted(paid))))
    sample = np.sort(np.random.default_rng(seed).permutation(known)[:_SAMPLE_ITEMS])
    truth = tasks.classes[tasks.tested, None] == np.arange(len(leaves))
    kept, scores, novelty = zip(*stages, strict=True)
    return Trained(
        tree=tasks.tree,
        leaves=leaves,
        views=data.views,
        stages=kept,
        counts=tasks.counts,
        held_out=HeldOut(scores, np.column_stack(novelty), truth, tasks.folds[tasks.tested]),
        sample={name: data.features[name][sample].astype(np.float32) for name in dearest},
        sample_truth=tasks.classes[sample],
        columns=data.columns,
        window=data.labelled.reading.window,
        seed=seed,
    )


def _added(levels: Sequence[Sequence[str]]) -> list[list[str]]:
    """The views that each level adds to the one before."""
    return [
        [name for name in level if name not in before]
        for before, level in zip([[], *levels], levels, strict=False)
    ]


def _set_tasks(data: TrainingSet, leaves: Sequence[Concept], dearest: Sequence[str], seed: int) -> _Tasks:
    taxonomy, marks = data.labelled.taxonomy, mark_leaves(data.labelled.truth, leaves)
    classes = np.where(marks.any(axis=1), marks.argmax(axis=1), -1)
    counts = np.bincount(classes[classes >= 0])
    bursts = find_bursts([data.features[name] for name in dearest], classes)
    groups = [example.group for example in data.labelled.examples]
    folds = assign_folds(classes, join_groups(data.labelled.digests, groups, bursts), seed).astype(np.int64)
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
    if empty := [leaf for leaf in taxonomy.leaves if leaf not in leaves]:
        log.warning(
            "Never given as a label, as they have no examples: %s.", name_some(map(taxonomy.name, empty))
        )
    centres = np.hstack([_centres(data.features[name], classes) for name in dearest])
    tree = build_tree(taxonomy, leaves, centres)
    return _Tasks(
        tree, task_targets(tree, taxonomy, leaves, data.labelled.truth), classes, folds, tested, counts
    )


def _with_copies(tasks: _Tasks, copied: np.ndarray) -> _Tasks:
    """Add compressed copies, each in its original's fold. They teach, but are neither counted nor tested."""
    rows, tested = (
        np.r_[np.arange(len(tasks.classes)), copied],
        np.r_[tasks.tested, np.zeros(len(copied), bool)],
    )
    return replace(
        tasks,
        targets=tasks.targets[rows],
        classes=tasks.classes[rows],
        folds=tasks.folds[rows],
        tested=tested,
    )


def _centres(features: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each leaf's mean, with the columns on one scale and the view's width divided out."""
    rows = features[: len(classes)]
    means = np.stack(
        [rows[classes == leaf].mean(axis=0, dtype=np.float64) for leaf in range(classes.max() + 1)]
    )
    return means * column_scales(rows)


def _given_scores(data: TrainingSet, leaves: Sequence[Concept], tasks: _Tasks) -> ExternalScorer | None:
    for view in data.views:
        if isinstance(view, ColumnView) and view.name == SCORES:
            return fit_external(
                view.columns, data.features[SCORES], data.labelled.taxonomy, leaves, tasks.tree, tasks.targets
            )
    return None


def _fit_svms(
    data: TrainingSet,
    pricing: Pricing,
    tasks: _Tasks,
    given: ExternalScorer | None,
    seed: int,
    workers: int | None,
) -> Sequence[FittedTasks | None]:
    """Fit each level's SVMs, unless the user's own scores serve every node."""
    tree = tasks.tree
    views = [view for view in data.views if view.name != SCORES]
    unserved = np.setdiff1d(np.arange(len(tree.nodes)), given.columns if given else [])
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
    given: ExternalScorer | None,
    fitted: FittedTasks | None,
    levels: Sequence[Sequence[str]],
    price: float,
) -> tuple[Stage, np.ndarray, np.ndarray]:
    """A stage, with the scores and the novelty of the tested items."""
    tested = np.flatnonzero(tasks.tested)
    scores = fitted.out_of_fold[tested] if fitted else np.zeros(tasks.targets[tested].shape, np.float32)
    if given:
        scores[:, given.columns] = given.score({SCORES: data.features[SCORES][tested]})[0]
    distances = {name: values[tested] for name, values in fitted.distances.items()} if fitted else {}
    compression: dict[str, float] = {}
    if fitted and data.copies:
        compression = {
            view.name: typical_square(data.copies.shifts[view.name] * view.scale)
            for view in fitted.scorer.views
        }
    novelty = fit_novelty(levels, distances, compression)
    scorers: list[Scorer] = [SvmScorer(np.arange(scores.shape[1]), fitted.scorer)] if fitted else []
    stage = Stage(
        price=price,
        scorers=(*scorers, *filter(None, [given])),
        calibration=fit_calibration(tasks.tree, scores, tasks.classes[tested], tasks.counts),
        novelty=novelty,
        weights=fitted.weights if fitted else {},
        solver=fitted.solver if fitted else "given",
    )
    return stage, scores, novelty.score(distances, len(tested))
