"""What each part of the multiplex SVM adds, at 10 labels per class over 8 random draws.

Usage: python benchmarks/svm_ablation.py TRAIN TEST [VIEW...]

TRAIN and TEST are feature tables, such as UCI Multiple Features, or folders of photos with the views to use.
"""

import sys
from itertools import product

import numpy as np
from sklearn import config_context
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC
from svm_data import table, views_of

from foresift import MultiplexSVC
from foresift.svm.kernels import fit_kernel

PER_CLASS, DRAWS, NOISE_COLUMNS = 10, 8, (5, 50, 200)
SETTINGS = {
    "Average kernel": {"graphs": [], "view_shares": "equal", "p": np.inf},
    "lp-MKL, equal shares": {"graphs": [], "view_shares": "equal"},
    "lp-MKL": {"graphs": []},
    "One graph (kNN)": {"graphs": ["knn"]},
    "One graph (within-class)": {"graphs": ["within_class"]},
    "Multiplex (the defaults)": {},
}


def easy_mkl(train, y, test, ridge, costs):
    """EasyMKL (Aiolli and Donini, 2015), one class against the rest. Returns labels for each SVM cost.

    Its quadratic programme finds the nearest points of the two classes' hulls, which is a hard-margin SVM.
    """
    classes = np.unique(y)
    scores = np.empty((len(costs), test.shape[1], len(classes)))
    ridged = (1 - ridge) * train.sum(axis=0) + ridge * np.eye(len(y))
    for column, label in enumerate(classes):
        hull = SVC(kernel="precomputed", C=1e6).fit(ridged, y == label)
        duals = np.zeros(len(y))
        duals[hull.support_] = hull.dual_coef_[0]
        weights = train @ duals @ duals
        mixed, across = (np.tensordot(weights / weights.sum(), grams, 1) for grams in (train, test))
        for row, cost in enumerate(costs):
            model = SVC(kernel="precomputed", C=cost).fit(mixed, y == label)
            scores[row, :, column] = model.decision_function(across)
    return classes[scores.argmax(axis=2)]


def tuned_easy_mkl(views, y, test_views, standardize):
    """Choose EasyMKL's lambda and the SVM's C by 5-fold cross-validation, on the same RBF kernels."""
    grams = []
    for raw, new in zip(views, test_views, strict=True):
        kernel = fit_kernel("rbf", raw, standardize)
        grams.append(kernel.between(kernel.scaled(np.vstack([raw, new]), float), kernel.scaled(raw, float)))
    train, test = np.split(np.array(grams), [len(y)], axis=1)
    ridges, costs = (0.01, 0.1, 0.5, 0.9), (1, 10, 100)
    hits = np.zeros((len(ridges), len(costs)))
    for (fit, held), (row, ridge) in product(StratifiedKFold(5).split(y, y), enumerate(ridges)):
        labels = easy_mkl(train[:, fit][:, :, fit], y[fit], train[:, held][:, :, fit], ridge, costs)
        hits[row] += np.sum(labels == y[held], axis=1)
    row, column = np.unravel_index(hits.argmax(), hits.shape)
    return easy_mkl(train, y, test, ridges[row], [costs[column]])[0]


def one_draw(views, y, test_views, truth, standardize, random):
    """Return each method's accuracy, and that of each view alone."""
    chosen = np.concatenate([random.permutation(np.flatnonzero(y == c))[:PER_CLASS] for c in np.unique(y)])
    few, widths = [view[chosen] for view in views], [view.shape[1] for view in views]
    X, test = np.hstack(few), np.hstack(test_views)
    alone = [
        MultiplexSVC(graphs=[]).fit(view, y[chosen]).score(new, truth)
        for view, new in zip(few, test_views, strict=True)
    ]
    results = {"EasyMKL, tuned": np.mean(tuned_easy_mkl(few, y[chosen], test_views, standardize) == truth)}
    for name, options in SETTINGS.items():
        results[name] = MultiplexSVC(widths, **options).fit(X, y[chosen]).score(test, truth)
    rest = np.delete(np.hstack(views), chosen, axis=0)
    model = MultiplexSVC(widths).fit(X, y[chosen], X_unlabeled=rest)
    results["With the other training rows unlabelled"] = model.score(test, truth)
    X, test = (np.c_[rows, random.normal(size=(len(rows), sum(NOISE_COLUMNS)))] for rows in (X, test))
    model = MultiplexSVC([*widths, *NOISE_COLUMNS]).fit(X, y[chosen])
    results["With three views of pure noise"] = model.score(test, truth)
    return results, alone


def mean_and_error(values, sign=""):
    return f"{100 * np.mean(values):{sign}.2f} ± {100 * np.std(values, ddof=1) / np.sqrt(len(values)):.2f}"


def main(train, test, *names):
    data = (*views_of(train, names or None), *views_of(test, names or None))
    with config_context(assume_finite=True, skip_parameter_validation=True):
        draws = [one_draw(*data, not names, np.random.default_rng(seed)) for seed in range(DRAWS)]
    alone = np.array([draw[1] for draw in draws])
    results = {"Best view, picked on the test set": alone[:, alone.mean(axis=0).argmax()]}
    results |= {name: np.array([draw[0][name] for draw in draws]) for name in draws[0][0]}
    default = results["Multiplex (the defaults)"]
    rows = [[name, mean_and_error(own), mean_and_error(own - default, "+")] for name, own in results.items()]
    table(["Method", "Accuracy (%) ± standard error", "Against the defaults, paired"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
