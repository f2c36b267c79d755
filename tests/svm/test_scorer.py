import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from foresift.svm.scorer import Scorer, ViewScorer, snap


def make(anchors=700, columns=(333, 1), tasks=43, rows=300):
    random = np.random.default_rng(0)
    views, features = [], {}
    for number, width in enumerate(columns):
        offset, scale = random.normal(size=width), random.uniform(0.5, 1, width) / np.sqrt(width)
        points = snap(random.normal(size=(anchors, width)) * scale)
        coefficients = random.normal(size=(anchors, tasks)).astype(np.float32)
        views.append(ViewScorer(f"v{number}", offset, scale, points, coefficients))
        features[f"v{number}"] = (offset + random.normal(size=(rows, width))).astype(np.float32)
    return Scorer(tuple(views), random.normal(size=tasks)), features


def everything(scorer, features, rows=slice(None)):
    scores, distances = scorer.scores_and_distances({name: own[rows] for name, own in features.items()})
    return np.column_stack([scores, *distances.values()])


def test_scores_and_distances_follow_their_formulas():
    scorer, features = make()
    expected = scorer.bias
    for view in scorer.views:
        distances = cdist((features[view.name] - view.offset) * view.scale, view.anchors, "sqeuclidean")
        expected = expected + np.exp(-distances) @ view.coefficients
        nearest = np.sort(distances)[:, :3].mean(axis=1)
        np.testing.assert_allclose(view.distances(features[view.name]), nearest, atol=2e-3)
    assert np.abs(scorer.scores(features) - expected).max() < 2e-3 * expected.std()


def test_the_three_entry_points_agree():
    scorer, features = make()
    apart = [scorer.scores(features), *(view.distances(features[view.name]) for view in scorer.views)]
    np.testing.assert_array_equal(np.column_stack(apart), everything(scorer, features))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("shape", [(700, (333, 1), 43), (2, (3,), 1), (129, (3000,), 2)])
def test_a_row_has_the_same_bits_in_any_batch(shape, threads):
    scorer, features = make(*shape)
    for own in features.values():
        own[:20] *= np.logspace(-20, 20, 20, dtype=np.float32)[:, None]
    with threadpool_limits(1):
        alone = np.vstack([everything(scorer, features, [row]) for row in range(300)])
    assert np.isfinite(alone).all()
    with threadpool_limits(threads):
        for size in (1, 2, 3, 7, 16, 17, 64, 257, 300):
            rows = np.random.default_rng(size).permutation(300)[:size]
            np.testing.assert_array_equal(everything(scorer, features, rows), alone[rows])
        by_column = {name: np.asfortranarray(own, np.float64) for name, own in features.items()}
        np.testing.assert_array_equal(everything(scorer, by_column), alone)


@pytest.mark.parametrize("columns", [1, 2, 500, 20_000])
def test_products_of_snapped_rows_do_not_round(columns):
    random = np.random.default_rng(0)
    rows = snap(random.uniform(0.99, 1, (60, columns)) * np.logspace(-3, 1, 60)[:, None])
    np.testing.assert_array_equal(rows @ rows.copy().T, rows.astype(np.float64) @ rows.astype(np.float64).T)


def test_threads_share_a_scorer():
    expected = everything(*make())
    scorer, features = make()
    with ThreadPoolExecutor(6) as pool:
        parts = pool.map(
            lambda start: everything(scorer, features, slice(start, start + 5)), range(0, 300, 5)
        )
        np.testing.assert_array_equal(np.vstack(list(parts)), expected)


def test_a_bad_row_spoils_no_other():
    scorer, features = make()
    expected = everything(scorer, features)
    features["v0"][0, 0] = np.nan
    np.testing.assert_array_equal(everything(scorer, features)[1:], expected[1:])


def test_selected_tasks_keep_their_bits():
    scorer, features = make()
    for tasks in ([4], [9, 2, 30]):
        np.testing.assert_array_equal(
            scorer.select(tasks).scores(features), scorer.scores(features)[:, tasks]
        )


def test_no_rows_and_wrong_columns():
    scorer, features = make()
    assert everything(scorer, features, slice(0)).shape == (0, 45)
    with pytest.raises(ValueError, match="'v0' was trained on 333 columns"):
        scorer.scores(features | {"v0": features["v1"]})


def test_scoring_imports_nothing_heavy():
    code = "import sys, foresift.svm.scorer; print({'scipy', 'sklearn', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
