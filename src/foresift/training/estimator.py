"""The whole tree as a scikit-learn classifier on a feature matrix."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from foresift.errors import ForesiftError, UsageError
from foresift.model.verdict import Verdict
from foresift.project.meaning import leaf_costs
from foresift.project.schema import read_project
from foresift.sources.item import Example, Item
from foresift.sources.kinds import ROWS, Reading
from foresift.training.dataset import Dataset
from foresift.training.fitting import TrainingSet, fit
from foresift.training.pricing import price_views
from foresift.training.tune import apply_project
from foresift.tree import Concept, Taxonomy
from foresift.tree.taxonomy import split_label
from foresift.views.columns import ColumnView


class ConceptTreeClassifier(ClassifierMixin, BaseEstimator):
    """A tree of multiplex SVMs with cost-optimal thresholds.

    Parameters
    ----------
    concepts, costs, targets, shares, scoring, strategy, unfamiliar
        As the project file's keys of those names. Labels of any type are matched to concepts by their text.
    views : list of int, or dict of str to int, default=None
        How many consecutive columns each view has. None makes all columns one view.
    random_state : int, RandomState or None, default=0

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels in `y` that are leaves. Those of inner concepts only help to train.
    model_ : foresift.Model
        The trained model, which can be tuned, described and saved.
    """

    def __init__(
        self,
        concepts: Any = None,
        costs: Mapping[Any, Any] | None = None,
        views: Sequence[int] | Mapping[str, int] | None = None,
        *,
        targets: Mapping[Any, Any] | None = None,
        shares: Mapping[Any, float] | None = None,
        scoring: str = "joint",
        strategy: str = "auto",
        unfamiliar: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.concepts = concepts
        self.costs = costs
        self.views = views
        self.targets = targets
        self.shares = shares
        self.scoring = scoring
        self.strategy = strategy
        self.unfamiliar = unfamiliar
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None, X_unlabeled: Any = None) -> Self:
        """Train. Rows of one group stay in one fold; unlabelled rows join the graphs."""
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        check_consistent_length(X, groups)
        labels, inverse = np.unique(y, return_inverse=True)
        if len(labels) < 2:
            raise UsageError(f"y holds only one class, {labels[0]!r}. Telling things apart takes two.")
        keys = ("concepts", "costs", "targets", "shares", "scoring", "strategy", "unfamiliar")
        project = read_project({key: getattr(self, key) for key in keys})
        taxonomy = project.taxonomy or Taxonomy.from_labels(split_label(_text(label)) for label in labels)
        concepts = [taxonomy.find(_text(label), "y") for label in labels]
        if len(set(concepts)) < len(concepts):
            twice = [
                label for label, own in zip(labels.tolist(), concepts, strict=True) if concepts.count(own) > 1
            ]
            raise UsageError(f"y spells one concept in several ways: {twice[:4]}. Use one spelling.")
        views, rows = self._column_views(X.shape[1]), [(concepts[i],) for i in inverse]
        examples = [
            Example(Item(str(number)), own, "y", None if group is None else str(group))
            for number, (own, group) in enumerate(
                zip(rows, [None] * len(X) if groups is None else column_or_1d(groups), strict=True)
            )
        ]
        labelled, more = Dataset(Reading(ROWS), taxonomy, examples, rows).with_rows(_by_view(X, views)), None
        if X_unlabeled is not None:
            extra = validate_data(self, check_array(X_unlabeled, dtype=np.float64), reset=False)
            more = Dataset.of([Example(Item(""), (), "X_unlabeled")] * len(extra), taxonomy, labelled.reading)
            more = more.with_rows(_by_view(extra, views)).without(labelled)
        columns = tuple(column for view in views for column in view.columns)
        data = TrainingSet(labelled, tuple(views), more, columns=columns)
        try:
            trained = fit(data, price_views(views, project), self._seed())
        except ForesiftError as error:
            raise UsageError(str(error)) from error  # scikit-learn expects a ValueError for unfit data.
        self.model_, leaves = apply_project(trained, project, taxonomy), trained.leaves
        numbers = np.array([leaves.index(concept) if concept in leaves else -1 for concept in concepts])
        self.classes_, self._leaves = labels[numbers >= 0], numbers[numbers >= 0]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, of shape (n_samples, n_classes)."""
        traces = [verdict.trace for verdict in self._classify(X) if verdict.trace]
        return np.array([trace.probabilities[self._leaves] for trace in traces])

    def predict(self, X: Any) -> np.ndarray:
        """The one class of least expected cost; of ignored classes, which cost nothing, the likeliest."""
        probabilities = self.predict_proba(X)
        by_leaf = probabilities[:, np.argsort(self._leaves)]
        saving = self.model_.costs.saving(by_leaf)[:, self._leaves]
        best = saving >= saving.max(axis=1, keepdims=True)
        return self.classes_[np.where(best, probabilities, -1).argmax(axis=1)]

    def predict_labels(self, X: Any) -> np.ndarray:
        """Which classes the gates give each row: none, one or several. Boolean, (n_samples, n_classes)."""
        verdicts = self._classify(X)
        names = [self.model_.tree.leaves[leaf] for leaf in self._leaves]
        return np.array([[name in verdict.labels for name in names] for verdict in verdicts])

    def cost(self, X: Any, y: Any) -> float:
        """The mean cost of the labels that the gates give. Rows labelled with an inner concept do not count."""
        given, model = self.predict_labels(X), self.model_
        check_consistent_length(given, y)
        leaves = tuple(
            dict.fromkeys((*(model.leaves[leaf] for leaf in self._leaves), *model.taxonomy.leaves))
        )
        numbers: dict[Concept, int] = {leaf: number for number, leaf in enumerate(leaves)}
        labels, inverse = np.unique(column_or_1d(y), return_inverse=True)
        truth = np.array([numbers.get(model.taxonomy.find(_text(label), "y"), -1) for label in labels])[
            inverse
        ]
        given = np.pad(given, ((0, 0), (0, len(leaves) - given.shape[1])))
        costs = leaf_costs(model.project, model.taxonomy, leaves)
        return float(costs.charge(given[truth >= 0], truth[truth >= 0]).mean())

    def _classify(self, X: Any) -> list[Verdict]:
        check_is_fitted(self)
        verdicts = list(self.model_.classify(validate_data(self, X, dtype=np.float64, reset=False)))
        for verdict in verdicts:
            if verdict.error:
                raise UsageError(f"Row {verdict.id} of X, counted from 1: {verdict.error}")
        return verdicts

    def _column_views(self, columns: int) -> list[ColumnView]:
        given = [columns] if self.views is None else self.views
        widths = (
            dict(given)
            if isinstance(given, Mapping)
            else {f"view{i}": width for i, width in enumerate(given)}
        )
        if not all(isinstance(width, Integral) and width > 0 for width in widths.values()):
            raise UsageError(f"views must hold each view's number of columns, not {self.views!r}.")
        if sum(widths.values()) != columns:
            raise UsageError(f"views add up to {sum(widths.values())} columns, but X has {columns}.")
        return [ColumnView(name, [f"{name}.{i}" for i in range(width)]) for name, width in widths.items()]

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))


def cost_scorer(estimator: Any, X: Any, y: Any) -> float:
    """Minus the mean cost, for `scoring=` in scikit-learn's searches. It takes a Pipeline that ends in the tree."""
    while hasattr(estimator, "steps"):
        X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        estimator = estimator[-1]
    return -estimator.cost(X, y)


def _by_view(X: np.ndarray, views: Sequence[ColumnView]) -> dict[str, np.ndarray]:
    blocks = np.split(X, np.cumsum([len(view.columns) for view in views])[:-1], axis=1)
    return {view.name: block for view, block in zip(views, blocks, strict=True)}


def _text(label: Any) -> str:
    return str(int(label)) if isinstance(label, float | np.floating) else str(label)
