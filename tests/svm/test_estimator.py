import logging
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from svm import svm_oracle as oracle

from foresift import MultiplexSVC
from foresift.svm.graphs import GRAPHS

X, y = oracle.blobs(40, spread=0.7)
NEW, NEW_Y = oracle.blobs(100, spread=0.7, seed=1)
both_solvers = pytest.mark.parametrize(
    "solver", [{"solver": "exact"}, {"solver": "landmark", "n_landmarks": 50}], ids=["exact", "landmark"]
)


def test_passes_every_scikit_learn_check():
    """In a process of its own, as SciPy must see its array API switch before it is imported."""
    code = (
        "from sklearn.utils.estimator_checks import check_estimator; from foresift import MultiplexSVC;"
        "print({result['status'] for result in check_estimator(MultiplexSVC())})"
    )
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"SCIPY_ARRAY_API": "1"})
    assert output.strip() == b"{'passed'}"


def test_pipeline_and_grid_search_keep_integer_labels():
    pipeline = make_pipeline(StandardScaler(), MultiplexSVC(views=[3, 4]))
    search = GridSearchCV(pipeline, {"multiplexsvc__p": [1, 2]}, cv=2, error_score="raise").fit(X, 10 * y)
    assert search.predict(NEW).dtype == y.dtype
    assert search.score(NEW, 10 * NEW_Y) > 0.9


def test_cross_validation_slices_a_precomputed_kernel():
    assert cross_val_score(MultiplexSVC(kernel="precomputed"), rbf_kernel(X), y, cv=3).mean() > 0.9


@both_solvers
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_all_kernels_and_graphs_together(solver, loss):
    def views(rows):
        return np.hstack([rows, np.exp(rows), rows, rows, rbf_kernel(rows, X)])

    kernels = ["rbf", "chi2", "linear", "poly", "precomputed"]
    model = MultiplexSVC([7, 7, 7, 7, len(X)], kernel=kernels, graphs=GRAPHS, loss=loss, **solver)
    model.fit(views(X[:90]), y[:90], X_unlabeled=views(X[90:]))
    assert model.converged_ and model.graphs_ == GRAPHS
    assert model.weights_.shape == (5, 5) and model.weights_.sum() == pytest.approx(1)
    assert model.score(views(NEW), NEW_Y) > 0.9


@pytest.mark.parametrize("solver", ["exact", "landmark"])
def test_unlabelled_rows_raise_accuracy(solver):
    rows, labels = load_digits(return_X_y=True)
    model = MultiplexSVC(solver=solver, n_landmarks=300, standardize=False)
    without = model.fit(rows[:50], labels[:50]).score(rows[900:], labels[900:])
    model.fit(rows[:50], labels[:50], X_unlabeled=rows[50:900])
    assert model.graphs_ == ("plain", "knn")
    assert model.score(rows[900:], labels[900:]) > without + 0.02


@both_solvers
def test_own_graph_carries_labels_along_its_edges(solver):
    rows, labels = oracle.blobs(40, 2, 20, spread=2.5)
    same = sparse.csr_array(labels[:, None] == labels)
    model = MultiplexSVC(graphs=["camera"], graph_strength=100, **solver)
    model.fit(rows[:6], labels[:6], X_unlabeled=rows[6:], adjacency={"camera": same})
    without = MultiplexSVC(graphs=[], **solver).fit(rows[:6], labels[:6], X_unlabeled=rows[6:])
    assert model.graphs_ == ("camera",)
    assert model.score(rows, labels) > without.score(rows, labels) + 0.05


def test_p_of_one_gives_sparser_weights():
    dense, thin = (MultiplexSVC([3, 4], p=p).fit(X, y).weights_ for p in (2, 1))
    assert dense.min() > 0.05 > 0.01 > thin.min()


@both_solvers
def test_noise_and_constant_views_change_nothing(solver):
    def padded(rows):
        return np.c_[
            rows, np.random.default_rng(len(rows)).normal(size=(len(rows), 53)), np.full(len(rows), 0.1)
        ]

    model = MultiplexSVC([7, 3, 50, 1], **solver).fit(padded(X), y)
    assert not model.weights_[1:].any()
    assert np.mean(model.predict(padded(NEW)) == MultiplexSVC(**solver).fit(X, y).predict(NEW)) > 0.99


def test_a_view_that_helps_only_beside_another_is_kept():
    random = np.random.default_rng(0)
    labels, drift = np.arange(600) % 2, random.normal(size=600)
    rows = np.c_[labels + drift, drift + 0.1 * random.normal(size=600)]
    assert MultiplexSVC([1, 1]).fit(rows[:300], labels[:300]).score(rows[300:], labels[300:]) > 0.95


@both_solvers
def test_constant_view_duplicates_and_a_class_of_one_row(solver):
    rows = np.c_[np.vstack([X, X, np.full(7, 5.0)]), np.ones(241)]
    model = MultiplexSVC([7, 1], view_shares="equal", **solver).fit(rows, np.r_[y, y, 3])
    assert model.converged_ and model.predict(rows[-1:]) == 3
    assert model.score(np.c_[NEW, np.zeros(len(NEW))], NEW_Y) > 0.9


@both_solvers
def test_one_row_in_every_class(solver):
    assert MultiplexSVC(**solver).fit(X[:3], ["a", "b", "c"]).predict(X[:3]).tolist() == ["a", "b", "c"]


@pytest.mark.parametrize(("factor", "shift"), [(1e-30, 0), (1e30, 0), (1, 1e9)])
def test_units_do_not_matter(factor, shift):
    scores = MultiplexSVC().fit(X * factor + shift, y).decision_function(NEW * factor + shift)
    np.testing.assert_allclose(scores, MultiplexSVC().fit(X, y).decision_function(NEW), atol=0.02)


def test_landmarks_match_the_exact_solver_at_one_to_a_hundred():
    rows, labels = oracle.blobs(2000, 2, spread=1.0)
    keep = np.r_[np.flatnonzero(labels == 0), np.flatnonzero(labels == 1)[:20]]
    new, new_labels = oracle.blobs(500, 2, spread=1.0, seed=1)

    def balanced(**options):
        model = MultiplexSVC(graphs=[], n_landmarks=200, **options).fit(rows[keep], labels[keep])
        assert model.converged_
        return balanced_accuracy_score(new_labels, model.predict(new))

    for class_weight in (None, "balanced"):
        exact = balanced(solver="exact", class_weight=class_weight)
        assert balanced(solver="landmark", class_weight=class_weight) > exact - 0.03 > 0.6


def test_many_rows_go_to_the_landmark_solver_which_forms_no_square_matrix(caplog):
    rows, labels = oracle.blobs(3000, spread=0.7)
    MultiplexSVC(solver="landmark").fit(X, y)  # Compiling is not what is measured.
    tracemalloc.start()
    with caplog.at_level(logging.INFO, "foresift"):
        model = MultiplexSVC(n_landmarks=100).fit(rows[:4500], labels[:4500], X_unlabeled=rows[4500:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.solver_ == "landmark" and "landmark solver" in caplog.text
    assert peak < len(rows) ** 2
    assert model.score(NEW, NEW_Y) > 0.9


@both_solvers
def test_says_when_it_has_not_converged(solver):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert not MultiplexSVC(max_iter=1, **solver).fit(X, y).converged_


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"views": [3, 3]}, {}, "adds up to 6 columns, but X has 7"),
        ({"views": [7, 0]}, {}, "number of columns"),
        ({"kernel": "rfb"}, {}, "nearest valid name is 'rbf'"),
        ({"kernel": ["rbf", "rbf"]}, {}, "2 kernels for 1 views"),
        ({"kernel": "chi2"}, {}, "view 0 holds -"),
        ({"kernel": "precomputed"}, {}, "square"),
        ({"kernel": "precomputed"}, {"X": euclidean_distances(X)}, "no kernel"),
        ({"kernel": "precomputed"}, {"X": rbf_kernel(X)[::-1]}, "not symmetric"),
        ({"graphs": ["within-class"]}, {}, "nearest valid name is 'within_class'"),
        ({"p": 0.5}, {}, "'p' parameter"),
        ({"C": "3"}, {}, "'C' parameter .* above 0, not '3'"),
        ({"n_landmarks": 2.5}, {}, "'n_landmarks' parameter .* whole number"),
        ({"loss": "log"}, {}, "'loss' parameter .* one of"),
        ({"views": 7}, {}, "'views' parameter .* a list"),
        ({}, {"sample_weight": -np.ones(120)}, "Negative values .*sample_weight"),
        ({}, {"sample_weight": [1, 2]}, "X has 120 rows"),
        ({"class_weight": {0: -1}}, {}, "negative weight"),
        ({}, {"X": np.where(X > 2, np.nan, X)}, "X contains NaN"),
        ({}, {"X": np.ones_like(X)}, "constant"),
        ({}, {"y": np.zeros_like(y)}, "1 class"),
        ({}, {"X_unlabeled": X * np.nan}, "X_unlabeled contains NaN"),
        ({}, {"X_unlabeled": X[:, :2]}, "X_unlabeled has 2 columns"),
        ({}, {"adjacency": sparse.eye_array(5)}, r"not \(120, 120\)"),
        ({}, {"adjacency": [-sparse.eye_array(120)]}, "holds -1"),
    ],
)
def test_errors_name_the_cause(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        MultiplexSVC(**options).fit(**{"X": X, "y": y} | arguments)


@both_solvers
def test_a_row_of_missing_value_codes_does_not_set_the_scale(solver):
    model = MultiplexSVC(**solver).fit(np.vstack([X, np.full(7, -9999.0)]), np.r_[y, 0])
    assert model.score(NEW, NEW_Y) > MultiplexSVC(**solver).fit(X, y).score(NEW, NEW_Y) - 0.02


def test_a_pipeline_can_transform_the_unlabelled_rows():
    with config_context(enable_metadata_routing=True):
        model = MultiplexSVC().set_fit_request(X_unlabeled=True)
        pipeline = make_pipeline(StandardScaler(), model, transform_input=["X_unlabeled"])
        scores = pipeline.fit(X + 50, y, X_unlabeled=NEW + 50).decision_function(NEW + 50)
    scale = StandardScaler().fit(X).transform
    by_hand = MultiplexSVC().fit(scale(X), y, X_unlabeled=scale(NEW))
    np.testing.assert_allclose(scores, by_hand.decision_function(scale(NEW)), atol=0.01)
