import numpy as np
import pytest
from samples import CONCEPTS, LEAVES, draw_rows, write_table
from scipy.special import softmax

import foresift


def true_logits(count, seed):
    """Labels, and the exact log posterior of each leaf up to a constant."""
    rng = np.random.default_rng(seed)
    truth = np.arange(count) % 6
    return np.array(LEAVES)[truth], truth, 2 * (2 * np.eye(6)[truth] + rng.normal(size=(count, 6)))


@pytest.mark.parametrize("form", [lambda logits: softmax(logits, axis=1), lambda logits: logits])
def test_leaf_scores_reach_the_bayes_cost_with_no_svm(tmp_path, form):
    for name, count in (("train", 900), ("test", 3000)):
        labels, truth, logits = true_logits(count, count)
        columns = {f"score:{leaf}": column for leaf, column in zip(LEAVES, form(logits).T, strict=True)}
        write_table(tmp_path / f"{name}.csv", {"label": labels, **columns})
    foresift.train(tmp_path / "train.csv", {"concepts": CONCEPTS}).save(tmp_path / "m.sift")
    model = foresift.load(tmp_path / "m.sift").tune(costs={"default": {"miss": 4}})
    given, true = softmax(logits, axis=1) > 0.2, np.eye(6, dtype=bool)[truth]
    assert model.stages[0].solver == "given"
    assert (
        model.evaluate(tmp_path / "test.csv").cost
        < 1.05 * ((given & ~true) + 4 * (true & ~given)).sum() / 3000
    )


def test_one_score_per_node_is_enough_and_a_missing_one_is_named(tmp_path):
    labels = np.array(["cat", "dog", "stone"] * 50)
    noise = np.random.default_rng(0).normal(size=(4, 150))
    columns = {"label": labels, "score:animal": 900 + 80 * (labels != "stone") + 10 * noise[0]}
    project = {"concepts": {"animal": ["cat", "dog"], "stone": None}, "scoring": "local"}
    with pytest.raises(foresift.ForesiftError, match="tells cat from dog"):
        foresift.train(write_table(tmp_path / "t.csv", columns), project)
    table = write_table(tmp_path / "t.csv", columns | {"Score: Dog": 8 * (labels == "dog") + noise[1]})
    scores = {
        "score:animal": 900 + 80 * (labels != "stone") + 10 * noise[2],
        "Score: Dog": 8 * (labels == "dog") + noise[3],
    }
    new = write_table(tmp_path / "new.csv", {"label": labels, **scores})
    assert foresift.train(table, project).evaluate(new).cost < 0.03


def test_a_score_column_replaces_one_trained_classifier(tmp_path):
    labels = np.array(LEAVES * 40)
    columns = {"label": labels, **draw_rows(labels, 0, {"rough": 3})}
    score = 9 * (labels == "car") + np.random.default_rng(0).normal(size=240)
    recalls = [
        foresift.train(write_table(tmp_path / "t.csv", each), {"concepts": CONCEPTS}).forecast["leaves"][
            "car"
        ]["recall"]
        for each in (columns, columns | {"score:car": score})
    ]
    assert recalls[0] < 0.6 < 0.9 < recalls[1]
