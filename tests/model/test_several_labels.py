import numpy as np
import pytest
from samples import CONCEPTS, LEAVES, draw_rows, write_table
from scipy.special import expit

import foresift

NAMES = np.array(["owl", "wren", "frog"])


def calls(path, count, seed):
    """Each leaf is present on its own account. Gives the truth, and each leaf's exact probability."""
    rng = np.random.default_rng(seed)
    truth = rng.random((count, 3)) < 0.4
    rows = 3 * truth + rng.normal(size=truth.shape)
    labels = ["; ".join(NAMES[own]) or "quiet" for own in truth]
    write_table(path, {"label": labels} | {f"x{i}": x for i, x in enumerate(rows.T)})
    return truth, expit(3 * (rows - 1.5) + np.log(0.4 / 0.6))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    calls(path := tmp_path_factory.mktemp("several") / "train.csv", 700, 0)
    project = {
        "concepts": {"bird": ["owl", "wren"], "frog": None, "quiet": None},
        "costs": {"quiet": "ignore"},
    }
    foresift.train(path, project).save(path.with_suffix(".sift"))
    return foresift.load(path.with_suffix(".sift"))


def given(verdicts):
    return np.array([np.isin(NAMES, verdict.labels) for verdict in verdicts])


def test_each_leaf_has_its_own_probability_and_the_cost_is_near_the_least(model, tmp_path):
    truth, exact = calls(tmp_path / "test.csv", 2000, 1)
    verdicts = list(model.classify(tmp_path / "test.csv"))
    cost = (given(verdicts) != truth).sum(axis=1).mean()
    assert cost < 1.15 * ((exact > 0.5) != truth).sum(axis=1).mean()
    assert model.evaluate(tmp_path / "test.csv").cost == pytest.approx(cost)
    assert model.forecast["cost"] == pytest.approx(cost, rel=0.25)
    chances = np.array([[verdict.scores[name] for name in NAMES] for verdict in verdicts])
    assert np.abs(chances - exact).mean() < 0.04
    for verdict in (each for each in verdicts if "bird" in each.levels):
        neither = (1 - verdict.scores["owl"]) * (1 - verdict.scores["wren"])
        assert verdict.levels["bird"] == pytest.approx(1 - neither, abs=1e-5)


def test_targets_hold(model, tmp_path):
    truth, _ = calls(tmp_path / "test.csv", 2000, 2)
    tuned = model.tune(targets={"owl": {"recall": 0.97}, "frog": {"precision": 0.96}})
    before, after = (given(each.classify(tmp_path / "test.csv")) for each in (model, tuned))
    assert before[truth[:, 0], 0].mean() < 0.97 < after[truth[:, 0], 0].mean()
    assert truth[before[:, 2], 2].mean() < 0.96 < truth[after[:, 2], 2].mean()


@pytest.mark.parametrize("keys", [{"scoring": "local"}, {"strategy": "exact"}, {"shares": {"owl": 0.5}}])
def test_a_setting_that_cannot_work_is_refused(model, keys):
    with pytest.raises(foresift.UsageError, match="several labels on an item, as"):
        model.tune(**keys)


@pytest.mark.parametrize("several", [None, True])
def test_a_few_double_labels_spoil_nothing(tmp_path, row_model, test_table, several):
    labels = list(LEAVES * 100)
    columns = draw_rows(labels, 1)
    labels[:3] = ["cat; dog", "dog; stone", "fox; cat"]
    table = write_table(tmp_path / "t.csv", {"label": labels, **columns})
    model = foresift.train(table, {"concepts": CONCEPTS, "several_labels": several})
    assert model.trained.several == bool(several)
    assert model.evaluate(test_table).cost < 1.1 * row_model.evaluate(test_table).cost
