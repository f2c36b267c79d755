"""The flat baseline: what an expert would write in place of foresift, on the same views.

It is logistic regression on the model's kept sample, with C chosen by cross-validated log loss. It gives a
label wherever that lowers the expected cost, at the project's shares.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.cores import in_batches, map_on_threads
from foresift.errors import ItemError
from foresift.evaluation.evaluation import Evaluation
from foresift.model.decision import keep_best_label
from foresift.model.model import CoreModel
from foresift.training.data.copies import find_near_copies
from foresift.training.data.folds import assign_folds, join_groups, testable
from foresift.training.data.scaling import SampleScale
from foresift.views.cache import ViewCache
from foresift.views.features import Features

_CHOICES_OF_C = 10 ** np.arange(-1, 5.1, 0.5)
_FIRST_CHOICE = 4
"""The search starts at C = 10. Where it starts changes only how long it takes."""


@dataclass(frozen=True, eq=False)
class Baseline:
    """`item_costs` are those of an evaluation's replayable items. `held_out_cost` is None for a tiny sample."""

    views: tuple[str, ...]
    trained_on: int
    held_out_cost: float | None
    item_costs: np.ndarray


def flat_baseline(evaluation: Evaluation, workers: int | None = None) -> Baseline:
    """Train the baseline and charge it for the evaluated items. `ItemError` if one lacks a view."""
    from sklearn.exceptions import ConvergenceWarning

    model = evaluation.model
    scale, truth = SampleScale(model.trained.views, model.trained.sample), model.trained.sample_truth
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Cross-validation judges each fit as it is.
        warnings.filterwarnings("ignore", "The number of unique classes")
        C, held_out_cost = _cross_validate(model, scale.sample, workers)
        regression = _Regression(scale.sample, truth, model).fit(C)
        labels = [regression.labels(rows) for rows in _scaled_rows(evaluation, scale, workers)]
    item_costs = model.costs.charge(np.concatenate(labels), evaluation.scored.items.truth)
    return Baseline(tuple(model.trained.sample), len(truth), held_out_cost, item_costs)


class _Regression:
    """Logistic regression of `truth` (items, leaves) on `rows` (items, columns). Each fit starts from the last."""

    def __init__(self, rows: np.ndarray, truth: np.ndarray, model: CoreModel) -> None:
        from sklearn.linear_model import LogisticRegression
        from sklearn.neural_network import MLPClassifier

        self._rows, self._truth, self._model, self._several = rows, truth, model, model.trained.several
        self._counts = np.bincount(truth.argmax(axis=1), minlength=truth.shape[1])
        # With no hidden layer, this is one logistic regression for each leaf, all fitted by the same products.
        each_leaf = MLPClassifier((), solver="lbfgs", max_iter=300, warm_start=True, random_state=0)
        self._fitted: Any = each_leaf if self._several else LogisticRegression(max_iter=300, warm_start=True)

    def fit(self, C: float) -> _Regression:
        if self._several:
            self._fitted.set_params(alpha=1 / C).fit(self._rows, self._truth)
        elif np.count_nonzero(self._counts) > 1:
            self._fitted.set_params(C=C).fit(self._rows, self._truth.argmax(axis=1))
        return self

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        if self._several:
            return self._fitted.predict_proba(rows).astype(np.float64)
        seen = self._counts > 0
        probabilities = np.zeros((len(rows), len(seen)))
        probabilities[:, seen] = self._fitted.predict_proba(rows) if seen.sum() > 1 else 1
        return probabilities

    def log_loss(self, rows: np.ndarray, truth: np.ndarray) -> float:
        chances = self.probabilities(rows)
        chances = np.where(truth, chances, 1 - chances) if self._several else chances[truth]
        return float(-np.log(np.maximum(chances, 1e-15)).sum())

    def labels(self, rows: np.ndarray) -> np.ndarray:
        model, probabilities = self._model, self.probabilities(rows)
        if not self._several:
            odds = probabilities * model.priors / np.maximum(self._counts, 1)
            probabilities = odds / np.maximum(odds.sum(axis=1, keepdims=True), 1e-300)
        labels = probabilities > model.costs.break_even
        return (
            keep_best_label(labels, model.costs.saving(probabilities)) if model.policy.one_label else labels
        )


def _cross_validate(model: CoreModel, rows: np.ndarray, workers: int | None) -> tuple[float, float | None]:
    """Walk from a usual C towards less log loss until it rises. Give that C, and the held-out cost there."""
    truth = model.trained.sample_truth
    classes = truth.argmax(axis=1)
    folds = assign_folds(classes, join_groups(*find_near_copies([rows], None, classes)), model.trained.seed)
    tested = testable(classes, folds)
    parts = [tested & (folds == fold) for fold in np.unique(folds[tested])]
    if not parts:
        return float(_CHOICES_OF_C[_FIRST_CHOICE]), None
    fits = [_Regression(rows[~part], truth[~part], model) for part in parts]
    weights = (
        np.ones(len(rows)) if model.trained.several else model.priors[classes] / np.bincount(classes)[classes]
    )

    def measure(choice: int) -> tuple[float, float]:
        loss, charges = 0.0, np.zeros(len(rows))
        fitted = map_on_threads(lambda fit: fit.fit(_CHOICES_OF_C[choice]), fits, workers)
        for fit, part in zip(fitted, parts, strict=True):
            loss += fit.log_loss(rows[part], truth[part])
            charges[part] = model.costs.charge(fit.labels(rows[part]), truth[part])
        return loss, float(np.average(charges, weights=weights * tested))

    best, (loss, cost) = _FIRST_CHOICE, measure(_FIRST_CHOICE)
    for step in (1, -1):
        while 0 <= best + step < len(_CHOICES_OF_C) and (tried := measure(best + step))[0] < loss:
            best, (loss, cost) = best + step, tried
        if best != _FIRST_CHOICE:
            break
    return float(_CHOICES_OF_C[best]), cost


def _scaled_rows(evaluation: Evaluation, scale: SampleScale, workers: int | None) -> Iterator[np.ndarray]:
    """The replayable items' views, in order, a batch at a time."""
    model, kept = evaluation.model, evaluation.data.features
    # What is kept of a table's rows is rounded, and they cost little to read again.
    are_kept = not model.kind.tabular and all(view.name in kept for view in scale.views)

    def work(rows: list[int]) -> np.ndarray:
        if are_kept:
            return scale.rows({view.name: kept[view.name][rows] for view in scale.views})
        features = Features([evaluation.data.examples[row].item for row in rows], model.reading, cache)
        views = features.take(scale.views)[1]
        if features.errors:
            raise ItemError(next(iter(features.errors.values())))
        return scale.rows(views)

    batches = in_batches(np.flatnonzero(evaluation.replayable).tolist(), model.kind.batch)
    with closing(ViewCache()) as cache:
        yield from map_on_threads(work, batches, workers)
