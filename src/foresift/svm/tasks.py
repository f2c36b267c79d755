"""Train many binary tasks on shared kernels, stage by stage, with out-of-fold scores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.cores import usable_cores
from foresift.errors import UsageError
from foresift.svm import multiplex
from foresift.svm.kernels import Kernel, row_blocks
from foresift.svm.landmark import Placement
from foresift.svm.multiplex import Multiplex, ScaledView, Solver, SolverSettings
from foresift.svm.problem import MultiplexFit, SVMProblem
from foresift.svm.scorer import Scorer, ViewScorer, mean_of_nearest, snap, squared_distances
from foresift.svm.shares import KernelSelector, without_negligible

# The first suits clean labels; overlapping classes and wrong labels calibrate better under the others.
_CHOICES_OF_C = (1.5, 0.5, 0.15)
# Beyond these, a closer solution no longer lowers the held-out loss.
_TOLERANCES = {"exact": 2e-3, "landmark": 5e-4}
_MAX_THREADS = 5  # Each holds a fold's scores and duals.
# The parts of the progress bar for choosing shares, building the views' spaces and training the stages.
_CHOOSING, _BUILDING, _TRAINING = 0.2, 0.1, 0.7


@dataclass(frozen=True, eq=False)
class ViewData:
    """One view's features: the labelled rows first, then any unlabelled ones.

    Views of one `family` are of like strength and share one scale. `standardize=None` leaves it to held-out
    loss whether each column is brought to unit variance.

    The views that state a `prior` keep those proportions among themselves, unless real groups speak against them.
    One that states none starts level with the strongest. `altered` holds the labelled rows as they might look at
    another place, and the last folding scores these in place of the rows themselves.
    """

    name: str
    features: np.ndarray
    family: str
    standardize: bool | None = None
    prior: float | None = None
    altered: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Tasks:
    """Binary tasks on the labelled rows."""

    targets: np.ndarray  # (rows, tasks) of +1, -1, or 0 where the row takes no part
    classes: np.ndarray  # (rows,) each row's leaf, or -1 if only an inner concept is known
    weights: np.ndarray  # (rows,) how much each row counts, at most 1
    folds: np.ndarray  # (foldings, rows) each row's fold under each way of cutting them
    by_group: bool = False  # whether the last folding holds out real groups; it alone then judges the kernels


@dataclass(frozen=True, eq=False)
class FittedTasks:
    """One stage's SVMs."""

    scorer: Scorer
    out_of_fold: np.ndarray  # (foldings, rows, tasks) float32, each from SVMs that never saw the row's label
    distances: dict[str, np.ndarray]  # view -> (foldings, rows), to the anchors outside the row's fold
    weights: dict[str, dict[str, float]]  # view -> graph -> part of the kernel; a dropped view has zeros
    solver: Solver
    converged: bool


def fit_tasks(
    views: Sequence[ViewData],
    tasks: Tasks,
    stages: Sequence[Sequence[int]],
    seed: int,
    advance: Callable[[float], None],
    workers: int | None = None,
) -> list[FittedTasks]:
    """Train every task once for each stage.

    Args:
        stages: the indices of each stage's views.
        advance: told of progress, in parts that sum to 1.
        workers: the most threads to use. It changes no result.
    """
    _check_finite(views)
    plan = _plan(len(views[0].features), len(tasks.targets), len(views), seed % 2**32)
    # BLAS rounds differently on different numbers of threads, so threads take whole jobs instead.
    with threadpool_limits(1), ThreadPoolExecutor(min(workers or usable_cores(), _MAX_THREADS)) as pool:
        kernels, choices = _choose(views, tasks, stages, plan.seed, pool)
        advance(_CHOOSING)
        used = sorted({number for choice in choices for number in choice.views})
        built = pool.map(lambda number: _prepare(views[number], kernels[number], tasks.folds, plan), used)
        prepared = dict(zip(used, built, strict=True))
        advance(_BUILDING)
        trainer = _Trainer(tasks, plan, pool, lambda part: advance(part * _TRAINING / len(stages)))
        by_views: dict[tuple[int, ...], FittedTasks] = {}  # A stage that drops what it adds repeats another.
        results = []
        for stage, choice in zip(stages, choices, strict=True):
            if (key := tuple(choice.views)) not in by_views:
                by_views[key] = trainer.fit([prepared[number] for number in key], choice)
            else:
                advance(_TRAINING / len(stages))
            zeros = {views[number].name: dict.fromkeys(plan.graphs, 0.0) for number in stage}
            results.append(replace(by_views[key], weights=zeros | by_views[key].weights))
    return results


@dataclass(frozen=True, eq=False)
class _Choice:
    """The views that a stage keeps, their shares, and its SVMs' C."""

    views: list[int]
    shares: np.ndarray
    C: float


@dataclass(frozen=True, eq=False)
class _Prepared:
    """What all stages share of one view."""

    name: str
    view: ScaledView
    distances: np.ndarray
    altered: np.ndarray | None  # scaled, as the view's rows are


@dataclass(frozen=True, eq=False)
class _Trainer:
    """What all stages share of the tasks."""

    tasks: Tasks
    plan: SolverSettings
    pool: Executor
    advance: Callable[[float], None]

    def fit(self, parts: Sequence[_Prepared], choice: _Choice) -> FittedTasks:
        machine = Multiplex(
            [part.view for part in parts], choice.shares, self.tasks.classes, self.plan, self.pool.map
        )
        problem = SVMProblem(
            self.tasks.targets.astype(np.int8),
            choice.C * self.tasks.weights,
            tolerance=_TOLERANCES[self.plan.solver],
            seed=self.plan.seed,
        )
        fitted = machine.fit(problem, p=2.0)
        self.advance(0.5)
        out_of_fold, converged = self._out_of_fold(parts, machine, problem, fitted)
        weights = dict(zip((part.name for part in parts), machine.weights_by_graph(fitted), strict=True))
        distances = {part.name: part.distances for part in parts}
        scorer = _scorer(parts, *machine.collapse(fitted))
        return FittedTasks(scorer, out_of_fold, distances, weights, self.plan.solver, converged)

    def _out_of_fold(
        self, parts: Sequence[_Prepared], machine: Multiplex, problem: SVMProblem, fitted: MultiplexFit
    ) -> tuple[np.ndarray, bool]:
        def score(fold: tuple[int, np.ndarray]) -> tuple[np.ndarray, bool]:
            folding, held_out = fold
            blind, refit = machine.refit_without(held_out, problem, fitted)
            scores = refit.solution.scores[held_out]
            if folding == len(self.tasks.folds) - 1 and any(part.altered is not None for part in parts):
                for part, coefficients in zip(parts, blind.collapse(refit)[0], strict=True):
                    scores = scores + _shift(part, np.flatnonzero(held_out), coefficients)
            return scores, refit.solution.converged

        masks = _fold_masks(self.tasks.folds)
        out_of_fold = np.empty((len(self.tasks.folds), *self.tasks.targets.shape), np.float32)
        converged = fitted.converged
        for (folding, held_out), (scores, done) in zip(masks, self.pool.map(score, masks), strict=True):
            out_of_fold[folding, held_out] = scores
            converged &= done
            self.advance(0.5 / len(masks))
        return out_of_fold, converged


def _shift(part: _Prepared, rows: np.ndarray, coefficients: np.ndarray) -> np.ndarray | float:
    """How the scores (rows, tasks) change when these rows are altered in one view."""
    if part.altered is None:
        return 0.0
    kernel, anchors = part.view.space.kernel, part.view.space.anchors
    change = kernel.between(part.altered[rows], anchors) - kernel.between(part.view.rows[rows], anchors)
    return change @ coefficients


def _fold_masks(folds: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each fold of each folding, as the folding's number and a mask of rows."""
    return [(folding, own == fold) for folding, own in enumerate(folds) for fold in np.unique(own)]


def _check_finite(views: Sequence[ViewData]) -> None:
    for view in views:
        if not np.isfinite(view.features).all():
            row, column = np.argwhere(~np.isfinite(view.features))[0]
            raise UsageError(
                f"View {view.name!r} holds {view.features[row, column]} in row {row}, column {column} "
                "(counted from 0). Fill in the value or leave the row out."
            )


def _plan(rows: int, labelled: int, views: int, seed: int) -> SolverSettings:
    graphs = multiplex.default_graphs(labelled, rows - labelled, views)
    solver = multiplex.choose_solver("auto", rows, labelled, views, graphs)
    placement = Placement.uniform(rows, multiplex.default_landmarks(views), seed)
    return SolverSettings(solver, graphs, multiplex.default_strength(rows - labelled), placement, seed)


def _choose(
    views: Sequence[ViewData], tasks: Tasks, stages: Sequence[Sequence[int]], seed: int, pool: Executor
) -> tuple[list[Kernel], list[_Choice]]:
    """Return each view's kernel, and each stage's settings."""
    selector = KernelSelector(tasks.classes, tasks.folds[-1:] if tasks.by_group else tasks.folds, seed)
    kernels = list(
        pool.map(lambda view: selector.choose_kernel("rbf", view.features, view.standardize), views)
    )

    def choose(stage: Sequence[int]) -> _Choice:
        strongest = max(views[number].prior or 0 for number in stage) or 1.0
        priors = np.array([views[number].prior or strongest for number in stage])
        families = [views[number].family for number in stage]
        if not tasks.by_group:  # Then the views with a prior are weighed as one.
            families = ["" if views[number].prior else views[number].family for number in stage]
            heard = without_negligible(priors) > 0
            stage = list(compress(stage, heard))
            families = list(compress(families, heard))
            priors = priors[heard]
        own, raws = [kernels[number] for number in stage], [views[number].features for number in stage]
        shares = selector.view_weights(own, raws, families, priors)
        kept = np.array(stage)[shares > 0].tolist()
        return _Choice(kept, shares[shares > 0], selector.choose_C(own, raws, shares, _CHOICES_OF_C))

    return kernels, list(pool.map(choose, stages))


def _prepare(data: ViewData, kernel: Kernel, folds: np.ndarray, plan: SolverSettings) -> _Prepared:
    def scaled(raw: np.ndarray) -> np.ndarray:
        rows = np.empty(raw.shape, np.float32)
        for block in row_blocks(len(rows)):
            rows[block] = snap(kernel.scaled(raw[block], np.float64))
        return rows

    rows, labelled = scaled(data.features), folds.shape[1]
    altered = None if data.altered is None else scaled(data.altered)
    view, distances = ScaledView.build(kernel, rows, labelled, plan), np.zeros(folds.shape, np.float32)
    unlabelled = np.ones(len(rows) - labelled, bool)  # They may be near-copies, which a new item lacks.
    for folding, held_out in _fold_masks(folds):
        members, anchors = np.flatnonzero(held_out), view.space.anchors_without(np.r_[held_out, unlabelled])
        tested = altered if altered is not None and folding == len(folds) - 1 else rows
        for block in row_blocks(len(members) if len(anchors) else 0):
            distances[folding, members[block]] = mean_of_nearest(
                squared_distances(tested[members[block]], anchors)
            )
    return _Prepared(data.name, view, distances, altered)


def _scorer(kept: Sequence[_Prepared], coefficients: Sequence[np.ndarray], bias: np.ndarray) -> Scorer:
    views = []
    for part, own in zip(kept, coefficients, strict=True):
        kernel, anchors = part.view.space.kernel, part.view.space.anchors
        views.append(ViewScorer(part.name, kernel.offset, kernel.scale, anchors, own.astype(np.float32)))
    return Scorer(tuple(views), bias)
