"""Train many binary tasks on shared kernels, stage by stage, with out-of-fold scores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.cores import usable_cores
from foresift.errors import UsageError
from foresift.svm import multiplex
from foresift.svm.kernels import Kernel, row_blocks
from foresift.svm.multiplex import Multiplex, Plan, Solver, View
from foresift.svm.placement import Placement
from foresift.svm.problem import Problem
from foresift.svm.scorer import Scorer, ViewScorer, mean_of_nearest, snap, squared_distances
from foresift.svm.shares import Referee

_MAX_THREADS = 5  # Each holds a fold's scores and duals.


@dataclass(frozen=True, eq=False)
class ViewData:
    """One view's features: the labelled rows first, then any unlabelled ones.

    Views of one `family` are of like strength and share one scale. `standardize=None` leaves it to held-out
    loss whether each column is brought to unit variance.
    """

    name: str
    features: np.ndarray
    family: str
    standardize: bool | None = None


@dataclass(frozen=True, eq=False)
class FittedTasks:
    """One stage's SVMs."""

    scorer: Scorer
    out_of_fold: np.ndarray  # (labelled rows, tasks) float32, each from SVMs that never saw the row's label
    strangeness: dict[str, np.ndarray]  # per view of the scorer, against anchors outside the row's fold
    weights: dict[str, dict[str, float]]  # view -> graph -> part of the kernel; a dropped view has zeros
    solver: Solver
    converged: bool


def fit_tasks(
    views: Sequence[ViewData],
    targets: np.ndarray,
    classes: np.ndarray,
    leaf_tasks: np.ndarray,
    folds: np.ndarray,
    stages: Sequence[Sequence[int]],
    seed: int,
    advance: Callable[[float], None],
) -> list[FittedTasks]:
    """Train every task once for each stage.

    Args:
        targets: (labelled rows, tasks) of +1, -1, or 0 where the row takes no part.
        classes: each labelled row's leaf, or -1 if only an inner concept is known.
        leaf_tasks: for each leaf, the column of its task against the rest.
        folds: each labelled row's fold.
        stages: the indices of each stage's views.
        advance: told of progress, in parts that sum to 1.
    """
    _check_finite(views)
    seed %= 2**32
    labelled = len(targets)
    plan = _plan(len(views[0].features), labelled, len(views), seed)
    problem = Problem(targets.astype(np.int8), np.full(labelled, multiplex.DEFAULT_COST), seed=seed)
    # BLAS rounds differently on different numbers of threads, so threads take whole jobs instead.
    with threadpool_limits(1), ThreadPoolExecutor(min(usable_cores(), _MAX_THREADS)) as pool:
        kernels, shares = _choose_shares(views, Referee(classes, folds, seed), stages, pool)
        advance(0.15)
        used = np.flatnonzero(shares.any(axis=0)).tolist()
        jobs = {number: pool.submit(_prepare, views[number], kernels[number], folds, plan) for number in used}
        prepared = {}
        for number, job in jobs.items():
            prepared[number] = job.result()
            advance(0.25 / len(jobs))
        results = []
        for stage, stage_shares in zip(stages, shares, strict=True):
            kept = [prepared[number] for number in stage if stage_shares[number]]
            kept_shares = np.array([stage_shares[number] for number in stage if stage_shares[number]])
            machine = Multiplex([part.view for part in kept], kept_shares, classes, plan)
            names = [views[number].name for number in stage]
            fitted = _fit_stage(
                machine,
                kept,
                names,
                problem,
                folds,
                plan,
                pool,
                lambda part: advance(part * 0.6 / len(stages)),
            )
            results.append(fitted)
    return results


@dataclass(frozen=True, eq=False)
class _Prepared:
    """What all stages share of one view."""

    name: str
    view: View
    strangeness: np.ndarray


def _check_finite(views: Sequence[ViewData]) -> None:
    for view in views:
        if not np.isfinite(view.features).all():
            row, column = np.argwhere(~np.isfinite(view.features))[0]
            raise UsageError(
                f"View {view.name!r} holds {view.features[row, column]} in row {row}, column {column} "
                "(counted from 0). Fill in the value or leave the row out."
            )


def _plan(rows: int, labelled: int, views: int, seed: int) -> Plan:
    graphs = multiplex.default_graphs(labelled, rows - labelled)
    solver = multiplex.choose_solver("auto", rows, labelled, views, graphs)
    placement = Placement.uniform(rows, multiplex.default_landmarks(views), seed)
    return Plan(solver, graphs, multiplex.default_strength(rows - labelled), placement, seed)


def _choose_shares(
    views: Sequence[ViewData], referee: Referee, stages: Sequence[Sequence[int]], pool: Executor
) -> tuple[list[Kernel], np.ndarray]:
    """Return each view's kernel, and the (stages, views) shares."""
    kernels = list(
        pool.map(lambda view: referee.choose_kernel("rbf", view.features, view.standardize), views)
    )
    shares = np.zeros((len(stages), len(views)))
    for row, stage in zip(shares, stages, strict=True):
        row[list(stage)] = referee.shares(
            [kernels[number] for number in stage],
            [views[number].features for number in stage],
            [views[number].family for number in stage],
        )
    return kernels, shares


def _prepare(data: ViewData, kernel: Kernel, folds: np.ndarray, plan: Plan) -> _Prepared:
    rows = np.empty(data.features.shape, np.float32)
    for block in row_blocks(len(rows)):
        rows[block] = snap(kernel.scaled(data.features[block], np.float64))
    view = View.build(kernel, rows, len(folds), plan)
    strangeness = np.zeros(len(folds), np.float32)
    for fold in np.unique(folds):
        members = np.flatnonzero(folds == fold)
        anchors = view.space.anchors_without(np.isin(np.arange(len(rows)), members))
        for block in row_blocks(len(members) if len(anchors) else 0):
            strangeness[members[block]] = mean_of_nearest(squared_distances(rows[members[block]], anchors))
    return _Prepared(data.name, view, strangeness)


def _fit_stage(
    machine: Multiplex,
    kept: Sequence[_Prepared],
    names: Sequence[str],
    problem: Problem,
    folds: np.ndarray,
    plan: Plan,
    pool: Executor,
    advance: Callable[[float], None],
) -> FittedTasks:
    fitted = machine.fit(problem, p=2.0)
    advance(0.4)

    def score(held_out: np.ndarray) -> tuple[np.ndarray, bool]:
        solution = machine.refit_without(held_out, problem, fitted)
        return solution.scores[held_out], solution.converged

    masks = [folds == fold for fold in np.unique(folds)]
    out_of_fold = np.empty(problem.targets.shape, np.float32)
    converged = fitted.converged
    for held_out, (scores, done) in zip(masks, pool.map(score, masks), strict=True):
        out_of_fold[held_out] = scores
        converged &= done
        advance(0.6 / len(masks))
    weights = {name: dict.fromkeys(plan.graphs, 0.0) for name in names}
    for part, by_graph in zip(kept, machine.weights_by_graph(fitted), strict=True):
        weights[part.name] |= by_graph
    strangeness = {part.name: part.strangeness for part in kept}
    scorer = _scorer(kept, *machine.collapse(fitted))
    return FittedTasks(scorer, out_of_fold, strangeness, weights, plan.solver, converged)


def _scorer(kept: Sequence[_Prepared], coefficients: Sequence[np.ndarray], bias: np.ndarray) -> Scorer:
    views = []
    for part, own in zip(kept, coefficients, strict=True):
        kernel, anchors = part.view.space.kernel, part.view.space.anchors
        views.append(ViewScorer(part.name, kernel.offset, kernel.scale, anchors, own.astype(np.float32)))
    return Scorer(tuple(views), bias)
