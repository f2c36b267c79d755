from dataclasses import asdict, replace

import numpy as np
import pytest
from svm import svm_oracle as oracle
from threadpoolctl import threadpool_limits

from foresift import MultiplexSVC, UsageError
from foresift.svm import multiplex
from foresift.svm.tasks import ViewData, fit_tasks


@pytest.fixture(params=["exact", "landmark"])
def solver(request, monkeypatch):
    """Lower the limits, so that small data reaches the landmark solver."""
    if request.param == "landmark":
        monkeypatch.setattr(multiplex, "EXACT_ROWS", 0)
        monkeypatch.setattr(multiplex, "LANDMARKS_PER_VIEW", (60, 60))
    return request.param


def fit(features, y, stages=None, arranged=None, advance=lambda _: None, workers=None):
    views = [ViewData(name, rows, name) for name, rows in features.items()]
    return fit_tasks(
        views, arranged or oracle.tree_tasks(y), stages or [range(len(views))], 0, advance, workers
    )


def accuracy(scores, y):
    return np.mean(scores[:, y.max() :].argmax(axis=1) == y)


def test_held_out_scores_and_distances_look_like_those_of_new_rows(solver):
    (X, y), (new, new_y) = oracle.blobs(100, 4, 20, 2.5), oracle.blobs(300, 4, 20, 2.5, seed=1)
    (fitted,) = fit({"a": X}, y)
    scores, distances = fitted.scorer.scores_and_distances({"a": new})
    assert (fitted.solver, fitted.converged, fitted.out_of_fold.dtype) == (solver, True, np.float32)
    assert accuracy(scores, new_y) > 0.55
    assert accuracy(fitted.out_of_fold[0], y) == pytest.approx(accuracy(scores, new_y), abs=0.05)
    assert fitted.distances["a"].mean() == pytest.approx(distances["a"].mean(), rel=0.04)
    # Leaf 0 takes no part in node 1, and is scored there all the same.
    assert fitted.out_of_fold[0, y == 0, 1].mean() == pytest.approx(scores[new_y == 0, 1].mean(), abs=0.15)


def test_random_labels_give_held_out_scores_at_chance(solver):
    X, y = np.random.default_rng(0).normal(size=(200, 30)), np.arange(200) % 4
    (fitted,) = fit({"a": X}, y)
    assert accuracy(fitted.scorer.scores({"a": X}), y) > 0.5
    assert accuracy(fitted.out_of_fold[0], y) < 0.34


def test_held_out_scores_equal_those_of_a_model_that_never_saw_the_labels():
    X, y = oracle.blobs(30, 3, spread=0.8)
    arranged = oracle.tree_tasks(y)
    (fitted,) = fit_tasks([ViewData("a", X, "a", False)], arranged, [[0]], 0, lambda _: None)
    held = arranged.folds[0] == 2
    fresh = MultiplexSVC(graphs=list(fitted.weights["a"]), graph_strength=1, C=1.5, standardize=False)
    fresh.fit(X[~held], y[~held], X_unlabeled=X[held])
    np.testing.assert_allclose(fitted.out_of_fold[0, held, 2:], fresh.decision_function(X[held]), atol=0.05)


def test_stages_drop_noise_and_take_up_a_strong_view(solver):
    strong, y = oracle.blobs(60, 4, 20, spread=1.5)
    random = np.random.default_rng(1)
    features = {"weak": strong[:, :2] + random.normal(size=(240, 2)), "strong": strong}
    features |= {"noise": random.normal(size=(240, 10)), "constant": np.full((240, 3), 0.1)}
    progress = []
    first, second, third = fit(features, y, [[0], [0, 1], [0, 1, 2, 3]], advance=progress.append)
    assert sum(progress) == pytest.approx(1)
    assert accuracy(first.out_of_fold[0], y) < 0.7
    assert (
        accuracy(second.out_of_fold[0], y) >= accuracy(fit({"strong": strong}, y)[0].out_of_fold[0], y) - 0.01
    )
    assert {view.name for view in third.scorer.views} == set(third.distances) <= {"weak", "strong"}
    assert list(third.weights) == list(features)
    assert sum(third.weights["noise"].values()) == 0
    assert sum(sum(row.values()) for row in third.weights.values()) == pytest.approx(1)


@pytest.mark.parametrize("by_group", [False, True])
def test_only_real_groups_move_a_view_from_its_prior(by_group):
    telling, y = oracle.blobs(60, 4, 20, spread=1.0)
    views = [ViewData("trusted", oracle.blobs(60, 4, 20, spread=3, seed=1)[0], "a", prior=100)]
    views += [ViewData("slight", telling, "b", prior=1)]
    (fitted,) = fit_tasks(
        views, replace(oracle.tree_tasks(y), by_group=by_group), [[0, 1]], 0, lambda _: None
    )
    share = sum(fitted.weights["slight"].values())
    assert share > 0.5 if by_group else share == 0


def test_altered_rows_are_scored_by_the_machine_that_lacks_their_fold(solver):
    X, y = oracle.blobs(40, 3, spread=0.8)
    arranged = oracle.tree_tasks(y)
    arranged = replace(arranged, folds=np.tile(arranged.folds, (2, 1)))
    other = np.arange(
        len(y)
    )  # Each row is altered into another of its fold, whose held-out scores are known.
    for fold in np.unique(arranged.folds):
        rows = np.flatnonzero(arranged.folds[0] == fold)
        other[rows] = rows[::-1]
    (fitted,) = fit_tasks([ViewData("a", X, "a", altered=X[other])], arranged, [[0]], 0, lambda _: None)
    np.testing.assert_allclose(fitted.out_of_fold[1], fitted.out_of_fold[0, other], atol=0.01)
    np.testing.assert_allclose(fitted.distances["a"][1], fitted.distances["a"][0, other], rtol=1e-4)


def test_columns_are_standardised_only_where_that_helps():
    X, y = oracle.blobs(50, 3, 4)
    noise = np.random.default_rng(1).normal(size=(150, 80))
    for features in (np.c_[X, 1000 * noise[:, :1]], np.c_[X, noise / 1000]):
        assert (
            accuracy(fit({"a": features}, y)[0].out_of_fold[0], y)
            > accuracy(fit({"a": X}, y)[0].out_of_fold[0], y) - 0.05
        )


def test_a_lone_positive_gets_a_constant_negative_score_in_its_fold(solver):
    X, y = oracle.blobs(40)
    y[0] = 3
    arranged = oracle.tree_tasks(y)
    (fitted,) = fit({"a": X}, y, arranged=arranged)
    assert (fitted.out_of_fold[0, arranged.folds[0] == arranged.folds[0][0], -1] == -1).all()
    assert fitted.converged and np.isfinite(fitted.out_of_fold).all()


def test_unlabelled_rows_and_rows_of_inner_concepts(solver):
    X, y = oracle.blobs(60, spread=0.6)
    arranged = oracle.tree_tasks(y[:45].copy())
    targets, classes = arranged.targets, arranged.classes
    inner = np.flatnonzero(classes > 0)[:10]
    targets[inner, 1], targets[inner, 3:], classes[inner] = 0, 0, -1
    (fitted,) = fit({"a": X}, y, arranged=arranged)
    assert list(fitted.weights["a"]) == ["plain", "knn"]
    assert fitted.out_of_fold.shape[:2] == fitted.distances["a"].shape == (1, 45)
    assert accuracy(fitted.scorer.scores({"a": X[45:]}), y[45:]) > 0.9


@pytest.mark.parametrize("X", [np.eye(2), np.eye(4), np.ones((40, 2)), np.ones((100, 2))])
def test_tiny_or_constant_data_gives_finite_scores(X, solver):
    (fitted,) = fit({"a": X}, np.arange(len(X)) % 2)
    assert np.isfinite(fitted.out_of_fold).all() and np.isfinite(fitted.scorer.scores({"a": X + 1})).all()
    assert fitted.converged


def test_the_same_bits_on_any_number_of_threads(solver):
    X, y = oracle.blobs(100, 3, 40, spread=3)
    results = []
    for threads in (1, 3):
        with threadpool_limits(threads):
            (fitted,) = fit({"a": X[:, :25], "b": X[:, 25:]}, y, workers=threads)
        results.append([fitted.out_of_fold, fitted.distances, fitted.weights, asdict(fitted.scorer)])
    np.testing.assert_equal(*results)


def test_nan_is_named():
    X, y = oracle.blobs(10)
    X[4, 2] = np.nan
    with pytest.raises(UsageError, match="View 'a' holds nan in row 4, column 2"):
        fit({"a": X}, y)


@pytest.mark.parametrize("columns", [2, 30])
def test_the_float32_scorer_follows_a_float64_fit(columns):
    X, y = oracle.blobs(300, 3, columns, spread=0.5 if columns == 2 else 1)
    views = [ViewData("a", X[:800], "a", False)]
    (fitted,) = fit_tasks(views, oracle.tree_tasks(y[:12]), [[0]], 0, lambda _: None)
    precise = MultiplexSVC(C=1.5, standardize=False).fit(X[:12], y[:12], X_unlabeled=X[12:800])
    scores = fitted.scorer.scores({"a": X[800:]})[:, 2:]
    np.testing.assert_allclose(scores, precise.decision_function(X[800:]), atol=0.05)
