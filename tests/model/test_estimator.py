import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from foresift import ConceptTreeClassifier, cost_scorer

X, y = load_digits(return_X_y=True)
CONCEPTS = {"odd": [9, 7, 5, 3, 1], "even": [0, 2, 4, 6, 8]}


def test_scikit_learns_checks():
    """One of them needs SciPy's array API, which can only be switched on at start-up."""
    script = (
        "import foresift, sklearn.utils.estimator_checks as checks;"
        "results = checks.check_estimator(foresift.ConceptTreeClassifier());"
        "print(*{result['check_name'] for result in results if result['status'] != 'passed'})"
    )
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    others = subprocess.check_output([sys.executable, "-c", script], env=environment).split()
    assert others == [
        b"check_classifiers_multilabel_output_format_decision_function"
    ]  # There is no such method.


def test_integer_labels_costs_and_views():
    tree = ConceptTreeClassifier(CONCEPTS, {8: {"miss": 30}}, [32, 32]).fit(X[:300], y[:300])
    predicted, probabilities = tree.predict(X[300:]), tree.predict_proba(X[300:])
    assert predicted.dtype == y.dtype
    assert np.mean(predicted == y[300:]) > 0.8
    miss = np.where(np.arange(10) == 8, 30, 1)
    by_prediction = probabilities @ ((miss[:, None] + 1) * (1 - np.eye(10)))
    assert (predicted == by_prediction.argmin(axis=1)).all()
    given, true = tree.predict_labels(X[300:]), np.eye(10, dtype=bool)[y[300:]]
    assert cost_scorer(tree, X[300:], y[300:]) == pytest.approx(
        -((given & ~true) + miss * (true & ~given)).sum(1).mean()
    )


def test_a_search_over_a_pipeline_by_cost():
    pipeline = make_pipeline(MinMaxScaler(), ConceptTreeClassifier(CONCEPTS))
    grid = {"concepttreeclassifier__scoring": ["local", "joint"]}
    search = GridSearchCV(pipeline, grid, scoring=cost_scorer, cv=2, error_score="raise").fit(
        X[:500], y[:500]
    )
    assert -0.3 < search.best_score_ < 0


@pytest.mark.parametrize(("views", "message"), [([30, 30], "add up to 60"), (["a"], "number of columns")])
def test_wrong_views(views, message):
    with pytest.raises(ValueError, match=message):
        ConceptTreeClassifier(views=views).fit(X[:50], y[:50])


def test_labelled_rows_among_the_unlabelled_change_nothing():
    overlapping, apart = (
        ConceptTreeClassifier().fit(X[:100], y[:100], X_unlabeled=X[start:200].astype(int))
        for start in (0, 100)
    )
    assert overlapping.model_.digest == apart.model_.digest


def test_an_indicator_matrix_gives_each_label_its_own_probability():
    marks = np.column_stack([y % 2 == 1, y > 6, y == 7]).astype(int)
    tree = ConceptTreeClassifier(["odd", "high", "seven"], {"seven": {"miss": 5}}).fit(X[:400], marks[:400])
    predicted = tree.predict(X[400:800])
    assert (tree.classes_.tolist(), predicted.dtype) == (["odd", "high", "seven"], marks.dtype)
    assert np.mean(predicted == marks[400:800]) > 0.9
    assert np.median(tree.predict_proba(X[400:800])[y[400:800] == 7].sum(axis=1)) > 2.5
    errors = predicted - marks[400:800]
    assert tree.cost(X[400:800], marks[400:800]) == pytest.approx(
        ((errors > 0) + (errors < 0) * [1, 1, 5]).sum(1).mean()
    )


@pytest.mark.parametrize("keys", [{"costs": {3: {"miss": 5}}}, {"concepts": [1, 2, 3]}])
def test_a_wrapper_that_recodes_the_labels_is_named(keys):
    with pytest.raises(ValueError, match="VotingClassifier has recoded it"):
        VotingClassifier([("tree", ConceptTreeClassifier(**keys))]).fit(X[:60], y[:60] % 3 + 1)


@pytest.mark.parametrize("kind", [bool, float, np.int64])
def test_costs_are_keyed_by_labels_of_any_type(kind):
    y = np.arange(80) % 2
    X = np.random.default_rng(0).normal(size=(80, 3)) + y[:, None]
    tree = ConceptTreeClassifier(costs={kind(1): {"miss": 9}}).fit(X, y.astype(kind))
    given = tree.predict_labels(X)
    misses, false_alarms = ~given[np.arange(80), y], given[np.arange(80), 1 - y]
    assert tree.model_.costs.miss.tolist() == [1, 9]
    assert tree.cost(X, y.astype(kind)) == pytest.approx(np.mean(np.where(y, 9, 1) * misses + false_alarms))
