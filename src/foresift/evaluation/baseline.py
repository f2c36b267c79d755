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

from foresift.cores import map_on_threads
from foresift.errors import ItemError
from foresift.evaluation.evaluation import Evaluation, read_again
from foresift.model.decision import keep_best_label
from foresift.model.model import Model
from foresift.training.scaling import SampleScale
from foresift.views.cache import ViewCache
from foresift.views.features import Features

_FOLDS = 5
_CHOICES_OF_C = 10 ** np.arange(-1, 5.1, 0.5)
_FIRST_CHOICE = 4


@dataclass(frozen=True, eq=False)
class Baseline:
    """`item_costs` are those of the evaluated items. `held_out_cost` is None for too small a sample."""

    views: tuple[str, ...]
    trained_on: int
    held_out_cost: float | None
    item_costs: np.ndarray


def flat_baseline(evaluation: Evaluation, workers: int | None = None) -> Baseline:
    """Train the baseline and charge it for the evaluated items. `ItemError` if one lacks a view."""
    from sklearn.exceptions import ConvergenceWarning

    model, scale = evaluation.model, SampleScale(evaluation.model.trained)
    truth = model.trained.sample_truth
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Cross-validation judges each fit as it is.
        warnings.filterwarnings("ignore", "The number of unique classes")
        strength, held_out_cost = _cross_validate(model, scale.sample, workers)
        regression = _Regression(scale.sample, truth, model).fit(strength)
        labels = [regression.labels(rows) for rows in _scaled_rows(evaluation, scale, workers)]
    item_costs = model.costs.charge(np.concatenate(labels), evaluation.truth)
    return Baseline(tuple(model.trained.sample), len(truth), held_out_cost, item_costs)


class _Regression:
    """Each fit starts from the one before."""

    def __init__(self, rows: np.ndarray, truth: np.ndarray, model: Model) -> None:
        from sklearn.linear_model import LogisticRegression

        self._rows, self._truth, self._model = rows, truth, model
        self._counts = np.bincount(truth, minlength=len(model.leaves))
        self._fitted: Any = LogisticRegression(max_iter=300, warm_start=True)

    def fit(self, strength: float) -> _Regression:
        if np.count_nonzero(self._counts) > 1:
            self._fitted.set_params(C=strength).fit(self._rows, self._truth)
        return self

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        seen = self._counts > 0
        probabilities = np.zeros((len(rows), len(seen)))
        probabilities[:, seen] = self._fitted.predict_proba(rows) if seen.sum() > 1 else 1
        return probabilities

    def labels(self, rows: np.ndarray) -> np.ndarray:
        model = self._model
        odds = self.probabilities(rows) * model.priors / np.maximum(self._counts, 1)
        probabilities = odds / np.maximum(odds.sum(axis=1, keepdims=True), 1e-300)
        labels = probabilities > model.costs.break_even
        return (
            keep_best_label(labels, model.costs.saving(probabilities)) if model.policy.one_label else labels
        )


def _cross_validate(model: Model, rows: np.ndarray, workers: int | None) -> tuple[float, float | None]:
    """Walk from a usual C towards less log loss until it rises. Give that C, and the held-out cost there."""
    truth = model.trained.sample_truth
    folds, counts = _folds(truth), np.bincount(truth)
    parts = [folds == fold for fold in np.unique(folds[folds >= 0])]
    if not parts:
        return float(_CHOICES_OF_C[_FIRST_CHOICE]), None
    fits = [(_Regression(rows[~part], truth[~part], model), part) for part in parts]
    tested = np.concatenate([truth[part] for part in parts])
    weights = model.priors[tested] / counts[tested]

    def measure(choice: int) -> tuple[float, float]:
        fitted = list(map_on_threads(lambda fit: fit[0].fit(_CHOICES_OF_C[choice]), fits, workers))
        pairs = list(zip(fitted, parts, strict=True))
        chances = np.concatenate([fit.probabilities(rows[part]) for fit, part in pairs])
        labels = np.concatenate([fit.labels(rows[part]) for fit, part in pairs])
        loss = -np.log(np.maximum(chances[np.arange(len(tested)), tested], 1e-15)).mean()
        return float(loss), float(np.average(model.costs.charge(labels, tested), weights=weights))

    best, (loss, cost) = _FIRST_CHOICE, measure(_FIRST_CHOICE)
    for step in (1, -1):
        while 0 <= best + step < len(_CHOICES_OF_C) and (tried := measure(best + step))[0] < loss:
            best, (loss, cost) = best + step, tried
        if best != _FIRST_CHOICE:
            break
    return float(_CHOICES_OF_C[best]), cost


def _folds(truth: np.ndarray) -> np.ndarray:
    """Cut each leaf's rows into runs, to keep neighbouring frames together. A lone row is not held out."""
    folds = np.full(len(truth), -1)
    for leaf in np.flatnonzero(np.bincount(truth) > 1):
        rows = np.flatnonzero(truth == leaf)
        folds[rows] = (np.arange(len(rows)) * _FOLDS // len(rows) + leaf) % _FOLDS
    return folds


def _scaled_rows(evaluation: Evaluation, scale: SampleScale, workers: int | None) -> Iterator[np.ndarray]:
    """The evaluated items' views, in order, a block at a time."""
    model = evaluation.model
    step = model.kind.batch

    def work(start: int) -> np.ndarray:
        items = read_again(evaluation, range(start, min(start + step, evaluation.items)))
        features = Features(list(items), model.reading, cache)
        views = features.take(scale.views)[1]
        if features.errors:
            raise ItemError(next(iter(features.errors.values())))
        return scale.rows(views)

    with closing(ViewCache()) as cache:
        yield from map_on_threads(work, range(0, evaluation.items, step), workers)
