"""`MultiplexSVC`, the scikit-learn face of the multiplex SVM."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from foresift.errors import UsageError
from foresift.svm import inputs, multiplex
from foresift.svm.kernels import Kernel, row_blocks
from foresift.svm.landmark import Placement
from foresift.svm.multiplex import SolverSettings
from foresift.svm.problem import SVMProblem
from foresift.svm.shares import KernelSelector

_FLOATS = [np.float64, np.float32]
_SELECTOR_FOLDS = 10


class MultiplexSVC(ClassifierMixin, BaseEstimator):
    """A support vector classifier that learns a weight for each pair of a view and a graph.

    Parameters
    ----------
    views : list of int, default=None
        The number of columns of each view, in order. None makes all columns one view.
    kernel : {"rbf", "chi2", "linear", "poly", "precomputed"} or a list of them, default="rbf"
        One kernel for all views, or one each. A precomputed view has a column for each training row.
    graphs : "auto" or list of {"plain", "knn", "within_class", "subclass", "full"}, default="auto"
        Each view gets one base kernel per entry; "plain" is the one with no graph, and an empty list means
        that alone. Graphs passed to `fit` as `adjacency` are added.
    graph_strength : float, default=None
        How strongly a graph regularises its base. None is 1, or 10 with unlabelled rows.
    n_neighbors : int, default=5
        The neighbours of a row in the "knn" graph.
    p : float, default=2.0
        The norm of the weights, at least 1. 1 makes them sparse; infinity leaves them equal.
    C : float, default=3.0
        The cost of the loss, on kernels scaled to unit variance.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
    gamma : float, default=None
        The "rbf" and "chi2" kernels are exp(-gamma * distance / mean distance).
        None is 1, rising to 2 from 500 to 2,000 rows a class.
    degree : int, default=3
        The degree of the "poly" kernel.
    standardize : "auto" or bool, default="auto"
        Whether columns are brought to unit variance. "auto" decides for each view by held-out loss.
    view_shares : {"auto", "equal"}, default="auto"
        "auto" scales each view by held-out loss before the weights are learned, and drops useless views.
    class_weight : dict or "balanced", default=None
    solver : {"auto", "exact", "landmark"}, default="auto"
    n_landmarks : int, default=None
        The most landmarks for each view. None shares 4,000 among the views, from 250 to 2,500 each.
    tol : float, default=1e-3
        The exact solver's bound on the projected gradient and on the weights' relative duality gap.
    max_iter : int, default=10000
        The most passes over the rows for one SVM.
    random_state : int, RandomState or None, default=0

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    graphs_ : tuple of str
        The bases that were built for each view.
    weights_ : ndarray of shape (n_views, n_graphs)
        Each base's part of the learned kernel, in the order of `graphs_`. They sum to 1.
    solver_ : {"exact", "landmark"}
    converged_ : bool
    n_iter_ : int
        The rounds of weight learning.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> MultiplexSVC(views=[2, 2]).fit(X, y).predict(X[:2])
    array([0, 0])
    """

    def __init__(
        self,
        views: Sequence[int] | None = None,
        *,
        kernel: str | Sequence[str] = "rbf",
        graphs: str | Sequence[str] = "auto",
        graph_strength: float | None = None,
        n_neighbors: int = 5,
        p: float = 2.0,
        C: float = 3.0,
        loss: str = "squared_hinge",
        gamma: float | None = None,
        degree: int = 3,
        standardize: str | bool = "auto",
        view_shares: str = "auto",
        class_weight: dict[Any, float] | str | None = None,
        solver: str = "auto",
        n_landmarks: int | None = None,
        tol: float = 1e-3,
        max_iter: int = 10_000,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.views = views
        self.kernel = kernel
        self.graphs = graphs
        self.graph_strength = graph_strength
        self.n_neighbors = n_neighbors
        self.p = p
        self.C = C
        self.loss = loss
        self.gamma = gamma
        self.degree = degree
        self.standardize = standardize
        self.view_shares = view_shares
        self.class_weight = class_weight
        self.solver = solver
        self.n_landmarks = n_landmarks
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_unlabeled: Any = None, adjacency: Any = None
    ) -> MultiplexSVC:
        """Learn the weights and the SVMs.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies `C` for each row.
        X_unlabeled : array-like of shape (n_unlabeled, n_features), default=None
            Rows that join the graphs and take no part in the loss.
        adjacency : sparse matrix, or a list or dict of them, default=None
            Your own graphs, over the rows of `X` followed by those of `X_unlabeled`.
        """
        inputs.check_parameters(self.get_params(deep=False))
        X, y = validate_data(self, X, y, dtype=_FLOATS)
        columns = inputs.view_columns(self.views, X.shape[1])
        kinds = inputs.kernel_kinds(self.kernel, len(columns))
        classes, weights = self._encode(y, inputs.row_weights(sample_weight, len(X)))
        if adjacency is None and "precomputed" not in kinds:  # Otherwise a row's position has a meaning.
            distinct, weights = inputs.merge_duplicates(X, classes, weights)
            X, classes = X[distinct], classes[distinct]
        if X_unlabeled is not None:
            X = np.vstack([X, self._checked_unlabeled(X_unlabeled)])
        settings = self._settings(len(X), len(classes), len(columns), adjacency)
        problem = self._problem(classes, weights, settings.seed)
        classes = np.where(weights > 0, classes, -1)
        raws = [X[:, own] for own in columns]
        kernels, view_weights = self._choose_kernels(kinds, raws, classes, settings.seed)
        kept = np.flatnonzero(view_weights).tolist()
        dtype = np.float64 if settings.solver == "exact" else np.float32
        scaled = [kernels[number].scaled(raws[number], dtype) for number in kept]
        machine = multiplex.assemble(
            [kernels[number] for number in kept], scaled, view_weights[kept], classes, problem, settings
        )
        if not any(base.scale for base in machine.bases):
            raise UsageError(
                "The kernel is constant, so no row differs from another. "
                "Check that X varies, and raise any tiny gamma."
            )
        fitted = machine.fit(problem, self.p)

        coefficients, self._bias = machine.collapse(fitted)
        self._dtype = dtype
        self._parts = [
            (number, columns[number], kernels[number], space.anchors, own.astype(dtype))
            for number, space, own in zip(kept, machine.spaces, coefficients, strict=True)
        ]
        self.graphs_, self.solver_ = settings.graphs, settings.solver
        self.weights_ = np.zeros((len(columns), len(settings.graphs)))
        self.weights_[kept] = [list(row.values()) for row in machine.weights_by_graph(fitted)]
        self.converged_, self.n_iter_ = fitted.converged, fitted.rounds
        if not self.converged_:
            message = (
                f"MultiplexSVC did not converge to tol={self.tol} with max_iter={self.max_iter}, after "
                f"{self.n_iter_} rounds of weight learning. Raise max_iter or tol, or lower C."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return (n_samples, n_classes) scores; with two classes, (n_samples,) in favour of `classes_[1]`."""
        check_is_fitted(self, "weights_")
        X = validate_data(self, X, dtype=_FLOATS, reset=False)
        scores = np.tile(self._bias, (len(X), 1))
        for number, columns, kernel, anchors, coefficients in self._parts:
            inputs.check_not_negative(kernel.kind, X[:, columns], number)
            for block in row_blocks(len(X)):
                scores[block] += (
                    kernel.between(kernel.scaled(X[block, columns], self._dtype), anchors) @ coefficients
                )
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the class of the highest score."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = np.array_equal(np.ravel(self.kernel), ["precomputed"])
        tags.input_tags.positive_only = bool(np.all(np.ravel(self.kernel) == "chi2"))
        return tags

    def _encode(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's class number, and its weight with that of its class."""
        check_classification_targets(y)
        self.classes_, classes = np.unique(y, return_inverse=True)
        with np.errstate(divide="ignore"):  # A class may have no weight at all.
            by_class = compute_class_weight(
                self.class_weight, classes=self.classes_, y=y, sample_weight=weights
            )
        if (by_class < 0).any():
            raise UsageError(f"class_weight={self.class_weight!r} holds a negative weight. Use 0 or more.")
        weights = weights * np.where(weights > 0, by_class[classes], 0)
        present = self.classes_[np.unique(classes[weights > 0])].tolist()
        if len(present) < 2:
            raise UsageError(
                f"y holds {len(present)} class with a weight above zero, {present}. "
                "Give rows of two classes or more."
            )
        return classes, weights

    def _checked_unlabeled(self, rows: Any) -> np.ndarray:
        array = check_array(rows, dtype=_FLOATS, input_name="X_unlabeled", ensure_min_samples=0)
        if array.shape[1] != self.n_features_in_:
            raise UsageError(
                f"X_unlabeled has {array.shape[1]} columns, but X has {self.n_features_in_}. "
                "Give both the same columns; in a Pipeline, pass transform_input=['X_unlabeled']."
            )
        if hasattr(rows, "columns"):
            validate_data(self, rows, reset=False, skip_check_array=True)
        return array

    def _settings(self, rows: int, labelled: int, views: int, adjacency: Any) -> SolverSettings:
        own = inputs.own_graphs(adjacency, rows)
        automatic = isinstance(self.graphs, str) and self.graphs == "auto"
        chosen = multiplex.default_graphs(labelled, rows - labelled, views) if automatic else self.graphs
        graphs = inputs.graph_names(chosen, list(own))
        strength = (
            multiplex.default_strength(rows - labelled)
            if self.graph_strength is None
            else self.graph_strength
        )
        seed = int(check_random_state(self.random_state).randint(2**31))
        solver = multiplex.choose_solver(self.solver, rows, labelled, views, graphs)
        placement = Placement.uniform(rows, self.n_landmarks or multiplex.default_landmarks(views), seed)
        return SolverSettings(solver, graphs, strength, placement, seed, self.n_neighbors, own)

    def _problem(self, classes: np.ndarray, weights: np.ndarray, seed: int) -> SVMProblem:
        positives = np.arange(1 if len(self.classes_) == 2 else 0, len(self.classes_))
        targets = np.where(classes[:, None] == positives, np.int8(1), np.int8(-1)) * (weights > 0)[:, None]
        C = self.C * np.where(weights > 0, weights, 1)
        return SVMProblem(targets, C, self.loss == "squared_hinge", self.tol, self.max_iter, seed)

    def _choose_kernels(
        self, kinds: Sequence[str], raws: Sequence[np.ndarray], classes: np.ndarray, seed: int
    ) -> tuple[list[Kernel], np.ndarray]:
        """Return each view's kernel, and the (views,) weights, which sum to 1."""
        for number, (kind, raw) in enumerate(zip(kinds, raws, strict=True)):
            inputs.check_not_negative(kind, raw, number)
            if kind == "precomputed":
                inputs.check_precomputed(raw, number)
        folds = np.empty(len(classes), np.intp)
        shuffled = np.lexsort((np.random.default_rng(seed).random(len(classes)), classes))
        folds[shuffled] = np.arange(len(classes)) % _SELECTOR_FOLDS
        selector = KernelSelector(classes, folds, seed)
        standardize = None if self.standardize == "auto" else bool(self.standardize)
        gamma = self.gamma or multiplex.default_gamma(classes)
        kernels = [
            selector.choose_kernel(kind, raw, standardize, gamma, self.degree)
            for kind, raw in zip(kinds, raws, strict=True)
        ]
        if self.view_shares == "equal":
            return kernels, np.full(len(raws), 1 / len(raws))
        return kernels, selector.view_weights(kernels, raws, [str(number) for number in range(len(raws))])
