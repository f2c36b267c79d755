"""Put views and graphs together as base kernels, train on them, and collapse the result."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from foresift.svm import graphs
from foresift.svm.exact import ExactMixture, ExactSpace
from foresift.svm.graphs import LABEL_GRAPHS, PLAIN, Laplacian
from foresift.svm.kernels import Kernel
from foresift.svm.landmark import LandmarkMixture, LandmarkSpace, Placement
from foresift.svm.problem import Base, Mixture, MultiplexFit, Space, SVMProblem, learn_weights

logger = logging.getLogger(__name__)

Solver = Literal["exact", "landmark"]

# The exact solver's time grows with the cube of the rows, and its memory with the entries of its matrices.
EXACT_ROWS = 4000
_EXACT_ENTRIES = 150e6
# More landmarks are more accurate, and each costs time for every item classified (benchmarks/svm_scale.py).
LANDMARKS_PER_VIEW = (250, 2500)
_LANDMARKS_IN_ALL = 4000
# Graphs pay with few labels (benchmarks/svm_ablation.py). Past these sizes they mostly cost time.
_LABEL_GRAPH_ROWS = 500
_KNN_ROWS = 3000
_KNN_ENTRIES = 40e6
_SEARCH_DIRECTIONS = 32  # The principal directions in which the landmark solver looks for neighbours.
# The pilot fit only ranks rows by difficulty, so it has a sixth of the landmarks and a loose tolerance.
_PILOT_SHRINKAGE = 6
_PILOT_TOLERANCE = 1e-2
_LEAST_WEIGHT = 0.01  # An easy row's chance of a landmark, relative to the mean.
# The approximation is coarse, so the landmark solver's weights stop at this multiple of the tolerance.
_LANDMARK_GAP = 10


def default_graphs(labelled: int, unlabelled: int, views: int) -> tuple[str, ...]:
    """Name the bases to use. A graph's gain falls as the labelled rows grow, and its time rises steeply."""
    if unlabelled:
        return (PLAIN, "knn")
    if labelled > _KNN_ROWS or views * labelled**2 > _KNN_ENTRIES:
        return (PLAIN,)
    return (PLAIN, "knn", "within_class") if labelled <= _LABEL_GRAPH_ROWS else (PLAIN, "knn")


def default_strength(unlabelled: int) -> float:
    """Return how strongly a graph regularises its base."""
    return 10.0 if unlabelled else 1.0


def default_gamma(classes: np.ndarray) -> float:
    """Return 1, rising to 2 from 500 to 2,000 rows a class: denser classes can use a narrower kernel."""
    return float(np.clip(np.sqrt(len(classes) / len(np.unique(classes)) / 500), 1, 2))


def default_landmarks(views: int) -> int:
    """Return the number of landmarks for each view."""
    return int(np.clip(_LANDMARKS_IN_ALL // views, *LANDMARKS_PER_VIEW))


def choose_solver(asked: str, rows: int, labelled: int, views: int, names: Sequence[str]) -> Solver:
    """Return the solver asked for. "auto" is the exact one, unless its matrices would be slow or large."""
    if asked != "auto":
        return "exact" if asked == "exact" else "landmark"
    with_graphs = sum(name != PLAIN for name in names)
    entries = views * (rows**2 + with_graphs * labelled * (rows + labelled))
    if (rows <= EXACT_ROWS and entries <= _EXACT_ENTRIES) or rows <= default_landmarks(views):
        return "exact"
    logger.info("Using the landmark solver, as exact kernels of %s rows would be slow or large.", f"{rows:,}")
    return "landmark"


@dataclass(frozen=True, eq=False)
class SolverSettings:
    """Which bases to build, and with which solver."""

    solver: Solver
    graphs: tuple[str, ...]
    strength: float
    placement: Placement
    seed: int
    neighbours: int = 5
    own_graphs: Mapping[str, Laplacian] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ScaledView:
    """A view's scaled rows, labelled ones first, with the space that the solver builds on them."""

    rows: np.ndarray
    space: Space

    @classmethod
    def build(cls, kernel: Kernel, rows: np.ndarray, labelled: int, settings: SolverSettings) -> ScaledView:
        if settings.solver == "exact":
            return cls(rows, ExactSpace(kernel, rows, labelled))
        return cls(rows, LandmarkSpace(kernel, rows, labelled, settings.placement))


class Multiplex:
    """The base kernels of some views: one for each view and graph."""

    def __init__(
        self,
        views: Sequence[ScaledView],
        view_weights: np.ndarray,
        classes: np.ndarray,
        settings: SolverSettings,
        each: Callable = map,
    ) -> None:
        """Build the bases, one view for each call that `each` maps.

        `view_weights` (views,) are above zero and sum to 1.
        `classes` covers the labelled rows, with -1 for no class.
        """
        self._views, self._view_weights, self._settings = views, view_weights, settings
        self._classes = np.concatenate([classes, np.full(len(views[0].rows) - len(classes), -1)])
        self.spaces = [view.space for view in views]
        laplacians = {name: self._laplacian(name) for name in settings.graphs if name != PLAIN}

        def build(view: int) -> list[Base]:
            built = [self._base(view, name, laplacians.get(name)) for name in settings.graphs]
            # A graph without effect leaves the plain kernel, which is not worth having twice.
            return [base for base in built if base.graph == PLAIN or base.matrix is not None] or built[:1]

        self.bases: list[Base] = [base for own in each(build, range(len(views))) for base in own]

    def fit(self, problem: SVMProblem, p: float) -> MultiplexFit:
        """Learn the bases' weights and the SVMs of all tasks."""
        owners = np.array([base.view for base in self.bases])
        priors = (self._view_weights / np.bincount(owners))[owners]
        gap = problem.tolerance * (1 if self._settings.solver == "exact" else _LANDMARK_GAP)
        return learn_weights(self.mix, self.energies, priors, p, problem, gap)

    def mix(self, weights: np.ndarray) -> Mixture:
        """Return the weighted sum of the bases."""
        mixture: Any = ExactMixture if self._settings.solver == "exact" else LandmarkMixture
        return mixture(self.spaces, self.bases, weights)

    def energies(self, duals: np.ndarray) -> np.ndarray:
        """Return, for each base kernel K, the sum over tasks of duals' K duals."""
        return np.concatenate(
            [space.energies(self.bases[self._own(view)], duals) for view, space in enumerate(self.spaces)]
        )

    def refit_without(
        self, held_out: np.ndarray, problem: SVMProblem, fitted: MultiplexFit
    ) -> tuple[Multiplex, MultiplexFit]:
        """Train again as if the marked rows had no labels, keeping the weights and the label-free bases.

        Return the bases of that fit too, which can `collapse` it.
        """
        blind, mixture = self, fitted.mixture
        if any(name in LABEL_GRAPHS for name in self._settings.graphs):
            blind = self._without_labels(np.flatnonzero(held_out))
            mixture = blind.mix(fitted.weights)
        targets = problem.targets * ~held_out[:, None]
        solution = mixture.solve(replace(problem, targets=targets), fitted.solution)
        return blind, replace(fitted, mixture=mixture, solution=solution)

    def collapse(self, fitted: MultiplexFit) -> tuple[list[np.ndarray], np.ndarray]:
        """Return each view's (anchors, tasks) coefficients, and the bias. No graph is needed after this."""
        parts = [
            space.collapse(
                self.bases[self._own(view)], fitted.weights[self._own(view)], fitted.solution.duals
            )
            for view, space in enumerate(self.spaces)
        ]
        return [part[0] for part in parts], sum((part[1] for part in parts), fitted.solution.bias)

    def weights_by_graph(self, fitted: MultiplexFit) -> list[dict[str, float]]:
        """Return, for each view, each base's part of the whole kernel. The parts sum to 1."""
        table = [dict.fromkeys(self._settings.graphs, 0.0) for _ in self.spaces]
        for base, weight in zip(self.bases, fitted.weights / fitted.weights.sum(), strict=True):
            table[base.view][base.graph] = float(weight)
        return table

    def _own(self, view: int) -> slice:
        numbers = [number for number, base in enumerate(self.bases) if base.view == view]
        return slice(numbers[0], numbers[-1] + 1)

    def _without_labels(self, rows: np.ndarray) -> Multiplex:
        other = copy.copy(self)
        other._classes = self._classes.copy()
        other._classes[rows] = -1
        rebuilt = {name: other._laplacian(name) for name in self._settings.graphs if name in LABEL_GRAPHS}
        other.bases = [
            self._base(base.view, base.graph, rebuilt[base.graph]) if base.graph in rebuilt else base
            for base in self.bases
        ]
        return other

    def _base(self, view: int, name: str, laplacian: Laplacian | None) -> Base:
        space = self.spaces[view]
        regularised = space.regularised(laplacian, self._settings.strength) if laplacian else None
        return Base(view, name, *(regularised or (None, space.plain())))

    def _laplacian(self, name: str) -> Laplacian:
        match name:
            case "knn":
                return graphs.nearest_neighbours(self._points, self._settings.neighbours)
            case "within_class":
                return graphs.within_groups(self._classes)
            case "subclass":
                return graphs.within_groups(
                    graphs.subclasses(self._points, self._classes, self._settings.seed)
                )
            case "full":
                return graphs.fully_connected(self._points)
        return self._settings.own_graphs[name]

    @cached_property
    def _points(self) -> np.ndarray:
        """The rows in a space whose squared distance is the weighted mean of the views' own."""
        parts = []
        for view, weight in zip(self._views, self._view_weights, strict=True):
            points = view.space.kernel.coordinates(view.rows)
            if self._settings.solver == "landmark":
                points = graphs.leading_directions(points, _SEARCH_DIRECTIONS, self._settings.seed)
            parts.append(float(weight) ** 0.5 * points)
        return np.hstack(parts)


def assemble(
    kernels: Sequence[Kernel],
    scaled: Sequence[np.ndarray],
    view_weights: np.ndarray,
    classes: np.ndarray,
    problem: SVMProblem,
    settings: SolverSettings,
) -> Multiplex:
    """Build the bases for a single fit, drawing any landmarks to the rows that a rough pilot finds hard.

    Such landmarks know the labels, so `refit_without` would leak on the result.
    """

    def build(settings: SolverSettings) -> Multiplex:
        views = [
            ScaledView.build(kernel, own, len(classes), settings)
            for kernel, own in zip(kernels, scaled, strict=True)
        ]
        return Multiplex(views, view_weights, classes, settings)

    rows, count = len(scaled[0]), len(settings.placement.starts)
    if settings.solver == "exact" or count == rows:
        return build(settings)
    few = Placement.uniform(rows, -(-count // _PILOT_SHRINKAGE), settings.seed)
    rough = replace(problem, C=problem.C / 3, tolerance=_PILOT_TOLERANCE)
    duals = build(replace(settings, graphs=(PLAIN,), placement=few)).fit(rough, np.inf).solution.duals
    difficulty = np.abs(duals).sum(axis=1)
    unlabelled = (0, rows - len(classes))
    difficulty = np.pad(
        difficulty / (difficulty.mean() or 1.0) + _LEAST_WEIGHT, unlabelled, constant_values=1
    )
    groups = np.pad(classes, unlabelled, constant_values=-1)
    return build(replace(settings, placement=Placement.weighted(groups, difficulty, count, settings.seed)))
