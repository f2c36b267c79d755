"""The whole tree as a scikit-learn classifier on a feature matrix."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from foresift.api.model import Model
from foresift.cores import in_batches, map_on_threads
from foresift.errors import ForesiftError, UsageError
from foresift.model.inputs import as_items
from foresift.model.verdict import Verdict
from foresift.project.meaning import leaf_costs
from foresift.project.schema import Project, read_project
from foresift.sources.item import Example, Item, Row
from foresift.sources.kinds import ROWS, Reading
from foresift.sources.layout import BACKGROUND
from foresift.training.data.dataset import Dataset
from foresift.training.data.labels import Truth
from foresift.training.fitting.fit import TrainingSet
from foresift.training.train import train_on
from foresift.tree import Concept, Taxonomy
from foresift.tree.taxonomy import fold, split_label
from foresift.views.columns import ColumnView

_BY_CONCEPT = ("costs", "targets", "shares")


class ConceptTreeClassifier(ClassifierMixin, BaseEstimator):
    """A tree of multiplex SVMs with cost-optimal thresholds.

    Parameters
    ----------
    concepts, costs, targets, shares, scoring, strategy, unfamiliar
        As the project file's keys of those names. Labels of any type are matched to concepts by their text.
        Beware of wrappers that recode `y` as 0, 1, 2, ..., as VotingClassifier, StackingClassifier, BaggingClassifier
        and OneVsRestClassifier do. A name that is then not in `y` is refused. But a number that still is, such as
        the 1 in `costs={1: ...}` for the classes 1, 2 and 3, now means another class, and that cannot be noticed.
        There, recode `y` yourself with LabelEncoder, and key these parameters by its codes.
    views : list of int, or dict of str to int, default=None
        How many consecutive columns each view has. None makes all columns one view.
    random_state : int, RandomState or None, default=0

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels in `y` that are leaves. Those of inner concepts only help to train. For an indicator matrix,
        one name for each column: a data frame's own, or else the leaves of `concepts` in order, or else 0, 1, ...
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None, X_unlabeled: Any = None) -> Self:
        """Train on labels (n_samples,), or on an indicator matrix (n_samples, n_classes).

        Rows of one group stay in one fold; unlabelled rows join the graphs.
        """
        names, self._several = getattr(y, "columns", None), _is_indicator(y)
        X, y = validate_data(self, X, y, dtype=np.float64, multi_output=self._several)
        check_classification_targets(y)
        check_consistent_length(X, groups)
        keys = {key: getattr(self, key) for key in ("concepts", "scoring", "strategy", "unfamiliar")}
        project = read_project(keys | {key: _by_text(getattr(self, key)) for key in _BY_CONCEPT})
        if self._several:
            labels, self._dtype = _column_names(names, y.shape[1], project), y.dtype
            marked = [np.flatnonzero(row) for row in _dense(y)]
        else:
            labels, inverse = np.unique(y, return_inverse=True)
            marked = list(inverse[:, None])
        if len(labels) < 2:
            raise UsageError(f"y holds only one class, {labels[0]!r}. Telling things apart takes two.")
        taxonomy, concepts = _match(labels, project)
        truth = [tuple(sorted(concepts[column] for column in own)) or (BACKGROUND,) for own in marked]
        if self._several:
            project, taxonomy = _for_several(project, taxonomy, truth)
        data = self._training_set(X, taxonomy, truth, groups, X_unlabeled)
        try:
            self.model_ = Model.of(train_on(data, project, self._seed()))
        except ForesiftError as error:
            raise UsageError(str(error)) from error  # scikit-learn expects a ValueError for unfit data.
        leaves = self.model_.leaves
        numbers = np.array([leaves.index(concept) if concept in leaves else -1 for concept in concepts])
        kept = self._several | (numbers >= 0)
        self.classes_, self._leaves = labels[kept], numbers[kept]
        self._concepts = [concept for concept, keep in zip(concepts, kept, strict=True) if keep]
        return self

    def _training_set(
        self, X: np.ndarray, taxonomy: Taxonomy, truth: Sequence[Truth], groups: Any, X_unlabeled: Any
    ) -> TrainingSet:
        views = self._column_views(X.shape[1])
        columns = tuple(column for view in views for column in view.columns)
        rows = [Row(columns, values) for values in X]
        views = [view.fitted(rows) for view in views]
        names = [None] * len(X) if groups is None else map(str, column_or_1d(groups))
        examples = [
            Example(Item(str(number), row), own, "y", group)
            for number, (row, own, group) in enumerate(zip(rows, truth, names, strict=True))
        ]
        try:
            labelled, more = Dataset(Reading(ROWS), taxonomy, examples, truth).with_views(views), None
            if X_unlabeled is not None:
                extra = validate_data(self, check_array(X_unlabeled, dtype=np.float64), reset=False)
                examples = [Example(Item("", Row(columns, values)), (), "X_unlabeled") for values in extra]
                more = Dataset.of(examples, taxonomy, labelled.reading).with_views(views).without(labelled)
        except ForesiftError as error:
            raise UsageError(str(error)) from error
        return TrainingSet(labelled, tuple(views), more, columns=columns)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, of shape (n_samples, n_classes)."""
        traces = [verdict.trace for verdict in self._classify(X) if verdict.trace]
        return np.array([trace.probabilities[self._leaves] for trace in traces]) * (self._leaves >= 0)

    def predict(self, X: Any) -> np.ndarray:
        """The one class of least expected cost; of ignored classes, which cost nothing, the likeliest.

        After fitting to an indicator matrix, it gives `predict_labels` in that matrix's type.
        """
        check_is_fitted(self)
        if self._several:
            return self.predict_labels(X).astype(self._dtype)
        probabilities = self.predict_proba(X)
        by_leaf = probabilities[:, np.argsort(self._leaves)]
        saving = self.model_.costs.saving(by_leaf)[:, self._leaves]
        best = saving >= saving.max(axis=1, keepdims=True)
        return self.classes_[np.where(best, probabilities, -1).argmax(axis=1)]

    def predict_labels(self, X: Any) -> np.ndarray:
        """Which classes the gates give each row: none, one or several. Boolean, (n_samples, n_classes)."""
        verdicts = self._classify(X)
        names = [self.model_.tree.leaves[leaf] if leaf >= 0 else None for leaf in self._leaves]
        return np.array([[name in verdict.labels for name in names] for verdict in verdicts])

    def cost(self, X: Any, y: Any) -> float:
        """The mean cost of the labels that the gates give. Rows labelled with an inner concept do not count."""
        given, model = self.predict_labels(X), self.model_
        check_consistent_length(given, y)
        if self._several:
            costs = leaf_costs(model.project, model.taxonomy, self._concepts)
            return float(costs.charge(given, _dense(y)).mean())
        leaves = tuple(
            dict.fromkeys((*(model.leaves[leaf] for leaf in self._leaves), *model.taxonomy.leaves))
        )
        numbers: dict[Concept, int] = {leaf: number for number, leaf in enumerate(leaves)}
        labels, inverse = np.unique(column_or_1d(y), return_inverse=True)
        truth = np.array([numbers.get(model.taxonomy.find(_text(label), "y"), -1) for label in labels])
        truth = truth[inverse]
        given = np.pad(given, ((0, 0), (0, len(leaves) - given.shape[1])))
        costs = leaf_costs(model.project, model.taxonomy, leaves)
        return float(costs.charge(given[truth >= 0], truth[truth >= 0]).mean())

    def _classify(self, X: Any) -> list[Verdict]:
        check_is_fitted(self)
        model, rows = self.model_, validate_data(self, X, dtype=np.float64, reset=False)
        # Not in order, as `classify` would: a row's prediction must not depend on the other rows.
        batches = in_batches(as_items(rows, model.reading, model.trained.columns), model.kind.batch)
        verdicts = list(chain.from_iterable(map_on_threads(model.classify_batch, batches)))
        for verdict in verdicts:
            if verdict.error:
                raise UsageError(f"Row {verdict.id} of X, counted from 1: {verdict.error}")
        return verdicts

    def _column_views(self, columns: int) -> list[ColumnView]:
        given = [columns] if self.views is None else self.views
        widths = given if isinstance(given, Mapping) else {f"view{i}": own for i, own in enumerate(given)}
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


def _is_indicator(y: Any) -> bool:
    return y is not None and is_multilabel(y)


def _dense(y: Any) -> np.ndarray:
    return np.asarray(y.toarray() if hasattr(y, "toarray") else y) > 0


def _column_names(names: Any, count: int, project: Project) -> np.ndarray:
    declared = project.taxonomy
    if names is None and declared and len(declared.leaves) == count:
        leaves = [declared.name(leaf) for leaf in declared.leaves]
        names = None if set(leaves) == set(map(str, range(count))) else leaves
    return np.arange(count) if names is None else np.asarray(names)


def _match(labels: np.ndarray, project: Project) -> tuple[Taxonomy, list[Concept]]:
    """Give the taxonomy and each label's concept, once every concept that the project names is found."""
    taxonomy = project.taxonomy or Taxonomy.from_labels(split_label(_text(label)) for label in labels)
    try:
        concepts = [taxonomy.find(_text(label), "y") for label in labels]
        for key in _BY_CONCEPT:
            for name in getattr(project, key):
                if fold(name) != "default":
                    taxonomy.find(name, key)
    except UsageError as error:
        if labels.tolist() != list(range(len(labels))):
            raise
        raise UsageError(
            f"{error} y holds the codes 0 to {len(labels) - 1}. If a wrapper such as VotingClassifier has recoded it, "
            "name the classes by these codes, which follow their sorted order."
        ) from error
    if len(set(concepts)) < len(concepts):
        twice = [
            label for label, own in zip(labels.tolist(), concepts, strict=True) if concepts.count(own) > 1
        ]
        raise UsageError(f"y spells one concept in several ways: {twice[:4]}. Use one spelling.")
    return taxonomy, concepts


def _for_several(project: Project, taxonomy: Taxonomy, truth: Sequence[Truth]) -> tuple[Project, Taxonomy]:
    """Rows with no label are learned as a further leaf, which is ignored."""
    if (BACKGROUND,) not in truth or BACKGROUND in taxonomy.concepts:
        return project.changed(several_labels=True), taxonomy
    costs = project.to_dict().get("costs", {}) | {BACKGROUND[0]: "ignore"}
    return project.changed(several_labels=True, costs=costs), taxonomy.extended([BACKGROUND])


def _by_text(rules: Any) -> Any:
    """Spell the keys as the labels are spelt, so that True, 1.0 and NumPy's numbers can be keys too."""
    return {_text(label): rule for label, rule in rules.items()} if isinstance(rules, Mapping) else rules


def _text(label: Any) -> str:
    return str(int(label)) if isinstance(label, float | np.floating) and label % 1 == 0 else str(label)
