"""Concepts given by words. Most pictures here are made-up embeddings around the real embeddings of their names."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from samples import foresift_command, make_pictures, write_table

import foresift
from foresift.app.summaries import print_forecast
from foresift.model.classifying import ActivePolicy, classify_features
from foresift.project.schema import read_project
from foresift.sources.item import Example, Item
from foresift.sources.kinds import PICTURES, Reading
from foresift.training.data.dataset import Dataset
from foresift.training.fitting.fit import TrainingSet
from foresift.training.train import train_on
from foresift.views.catalogue import built_in_views
from foresift.views.vocabulary import vocabulary
from foresift.views.words import embed_concepts

NAMES = ["fox", "badger", "deer", "heron", "tractor", "bicycle"]
CODES = [f"c{number:02}" for number in range(6)]
VIEWS = tuple(built_in_views()[name] for name in ("mobilenet", "siglip2"))


@pytest.fixture(scope="module")
def draw():
    """Each concept's pictures fit its words a little better than the others', and also share looks of their own."""
    texts, world = embed_concepts([(name,) for name in NAMES], {}), np.random.default_rng(0)
    duals = np.linalg.pinv(texts).T
    # As with real pictures, the vocabulary as a whole fits less well than the concepts that they might be.
    common = vocabulary().texts.mean(axis=0)
    common -= common @ texts.T @ duals
    looks, cheap = world.normal(size=(7, 768)) / 85, world.normal(size=(7, 12))
    receipt = vocabulary().texts[vocabulary().find("receipt")] - vocabulary().texts.mean(axis=0)
    looks[6] += 0.24 * receipt / (receipt @ receipt)  # What is none of the concepts is still of something.

    def features(truth, seed):
        rng = np.random.default_rng(seed)
        fits = np.where(truth[:, None] < 6, 0.09, 0.02) + 0.03 * np.eye(7)[truth, :6]
        rest = looks[truth] + rng.normal(size=(len(truth), 768)) / 32 - 0.08 * common / (common @ common)
        rows = (fits + 0.011 * rng.normal(size=fits.shape)) @ duals + rest - rest @ texts.T @ duals
        return {
            "siglip2": rows.astype("f4"),
            "mobilenet": (cheap[truth] + 1.1 * rng.normal(size=(len(truth), 12))).astype("f4"),
        }

    return features


def fit(draw, labelled, unlabelled=(), names=NAMES, **keys):
    project = read_project({"concepts": names, **keys})

    def dataset(truth, seed, known):
        examples = [
            Example(Item(f"{seed}-{row}"), ((names[leaf],),) * known, "") for row, leaf in enumerate(truth)
        ]
        data = Dataset.of(examples, project.taxonomy, Reading(PICTURES, 224))
        return replace(data, features=draw(np.array(truth, int), seed))

    more = dataset(unlabelled, 2, False) if len(unlabelled) else None
    return foresift.Model.of(train_on(TrainingSet(dataset(labelled, 1, True), VIEWS, more), project))


class Ready:
    def __init__(self, features):
        self.items, self.errors, self.features = (
            [Item(str(row)) for row in range(len(features["siglip2"]))],
            {},
            features,
        )

    def take(self, views, rows):
        return rows, {view.name: self.features[view.name][rows] for view in views}


def judge(model, draw, truth):
    verdicts = classify_features(
        model.trained, model.costs, ActivePolicy(model.policy), Ready(draw(truth, 3)), False
    )
    names = [*model.tree.leaves, None]
    return np.mean(
        [len(set(each.labels) ^ {names[leaf]}) for each, leaf in zip(verdicts, truth, strict=True)]
    ), verdicts


EVEN = np.arange(900) % 6
SKEWED = np.where(np.arange(900) % 5, 0, 1 + np.arange(900) % 2)


@pytest.fixture(scope="module")
def bare(draw):
    return fit(draw, [])


@pytest.mark.parametrize("stream", [EVEN, SKEWED], ids=["even", "skewed"])
def test_unlabelled_pictures_improve_the_words_and_teach_a_cheap_stage(draw, bare, stream):
    model = fit(draw, [], stream[:300])
    cost = judge(model, draw, stream)[0]
    assert cost < 0.6 * judge(bare, draw, stream)[0]
    cheaper, verdicts = judge(model.tune(budget="60ms"), draw, stream)
    assert np.mean([verdict.trace.price for verdict in verdicts]) * model.trained.full_price < 70
    assert cheaper < judge(bare, draw, stream)[0]
    assert (model.forecast["cost"], model.forecast["new_scenes"]["cost"], model.forecast["items"]) == (
        None,
        None,
        0,
    )
    with pytest.raises(foresift.UsageError, match="needs real labels"):
        model.tune(targets={"fox": {"recall": 0.5}})


def test_each_few_more_labels_help(draw, bare):
    costs = [judge(fit(draw, EVEN[: 6 * each]), draw, EVEN)[0] for each in (1, 3, 15)]
    assert judge(bare, draw, EVEN)[0] > costs[0] > costs[1] > costs[2]


def test_a_few_labels_do_not_make_ordinary_pictures_unfamiliar(draw):
    verdicts = judge(fit(draw, EVEN[:30]), draw, EVEN)[1]
    assert np.mean([verdict.unfamiliar for verdict in verdicts]) < 0.01


def test_meaningless_names_lose_their_say(draw):
    model = fit(draw, EVEN[:90], names=CODES)
    assert len(model.stages[-1].calibration.leaf_weights) == 1
    assert judge(model, draw, EVEN)[0] < 0.1


def test_a_leaf_with_no_examples_is_given_by_its_words(draw, tmp_path):
    fit(draw, np.arange(100) % 5, strategy="exact").save(tmp_path / "m.sift")
    model = foresift.load(tmp_path / "m.sift")
    verdicts = judge(model, draw, np.full(200, 5))[1]
    assert np.mean(["bicycle" in verdict.labels for verdict in verdicts]) > 0.7
    assert np.mean([verdict.unfamiliar for verdict in verdicts if "bicycle" in verdict.levels]) < 0.02
    assert judge(model, draw, np.arange(500) % 5)[0] < 0.15


@pytest.mark.parametrize("labelled", [np.arange(20) % 5, np.arange(6)], ids=["a leaf has none", "one a leaf"])
def test_local_scoring_is_refused_where_words_stand_in_for_examples(draw, labelled):
    with pytest.raises(foresift.UsageError, match="local scoring uses no words"):
        fit(draw, labelled).tune(scoring="local")


def test_a_picture_of_none_of_the_concepts_gets_no_label(draw, bare):
    assert all(verdict.status == "none" for verdict in judge(bare, draw, np.full(50, 6))[1])
    assert not any(verdict.none or verdict.unfamiliar for verdict in judge(bare, draw, EVEN[:300])[1])


def test_real_pictures_are_sorted_by_names_alone(tmp_path):
    (tmp_path / "photos").mkdir()
    for number, colour in enumerate(("red", "blue", "green")):
        Image.new("RGB", (64, 64), colour).save(tmp_path / "photos" / f"{number}.png")
    trained = foresift_command("train", "--concepts", "warm/red, green,blue", "-o", "m.sift", cwd=tmp_path)
    assert "given by words" in trained.stdout
    expected = json.loads(foresift_command("info", "m.sift", "--json", cwd=tmp_path).stdout)["expected"]
    assert expected["cost"] is expected["new_scenes"]["cost"] is None
    verdicts = foresift.load(tmp_path / "m.sift").classify(tmp_path / "photos")
    assert [verdict.concept for verdict in verdicts] == ["warm/red", "blue", "green"]


def test_the_report_credits_the_words_and_no_strategy_shuts_their_leaf_out(tmp_path):
    for name, colour in (("train", "red"), ("test", "blue")):
        Image.new("RGB", (64, 64), colour).save(tmp_path / f"{colour}.png")
        write_table(tmp_path / f"{name}.csv", {"path": [f"{colour}.png"], "label": [colour]})
    model = foresift.train(tmp_path / "train.csv", concepts=["red", "blue"], views="siglip2")
    evaluation = model.evaluate(tmp_path / "test.csv", thorough=True)
    findings = foresift.write_report(evaluation, tmp_path / "r.html")
    costs = {rival.strategy: rival.cost.value for rival in findings.comparison.rivals}
    assert costs["myopic"] == costs["foresighted"] == 0
    assert "words alone, so it has no views" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_names_alone_are_refused_where_there_are_no_words(tmp_path, train_table):
    with pytest.raises(foresift.UsageError, match="these views lack siglip2"):
        foresift.train(concepts=NAMES, views="light", unlabelled=make_pictures(tmp_path, each=1))
    with pytest.raises(foresift.UsageError, match="this is rows of a table"):
        foresift.train(concepts=NAMES, unlabelled=train_table)
    with pytest.raises(foresift.UsageError, match="--concepts"):
        foresift.train()


def test_a_budget_that_would_lose_a_leaf_given_by_words_is_refused(draw):
    model = fit(draw, np.repeat(np.arange(5), 12))
    with pytest.raises(
        foresift.UsageError, match=r"would lose what only words give: bicycle\. Give at least 250"
    ):
        model.tune(budget="60ms")
    assert model.tune(budget="60ms", costs={"bicycle": "ignore"}).forecast["price"] < 0.25


@pytest.mark.parametrize("clear_share", [0.8, 0.2])
def test_words_alone_spend_a_budget_on_the_doubtful_pictures(clear_share, capsys):
    model = foresift.train(concepts=NAMES, views="siglip2:merged,siglip2", budget="120ms")
    texts, rng = embed_concepts([(name,) for name in NAMES], {}), np.random.default_rng(0)
    duals, clear = np.linalg.pinv(texts).T, rng.random(1500) < clear_share
    fits = np.zeros((1500, 6))
    fits[:, 0], fits[:, 1] = 0.25, np.where(clear, 0.1, rng.uniform(0.21, 0.25, 1500))
    items = [
        Item(str(row), views=dict.fromkeys(("siglip2:merged", "siglip2"), vector))
        for row, vector in enumerate((fits @ duals).astype("f4"))
    ]
    prices = np.array([verdict.trace.price for verdict in model.classify(items)]) * 335
    assert prices.mean() == pytest.approx(120, rel=0.05)
    assert prices[clear] == pytest.approx(85)
    print_forecast(model)
    assert "at most 120 ms" in capsys.readouterr().out
