"""Names against the background vocabulary. A picture here is a made-up embedding near the words for what it shows."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from samples import foresift_command
from sklearn.datasets import load_sample_images

import foresift
from foresift.model.classifying import ActivePolicy, classify_features
from foresift.project.schema import read_project
from foresift.sources.item import Example, Item
from foresift.sources.kinds import PICTURES, Reading
from foresift.training.data.dataset import Dataset
from foresift.training.fitting.fit import TrainingSet
from foresift.training.fitting.kinship import gather_entries
from foresift.training.fitting.words import fit_words
from foresift.training.train import train_on
from foresift.tree import NONE
from foresift.views.catalogue import built_in_views
from foresift.views.vocabulary import vocabulary
from foresift.views.words import embed_concepts

ALIKE = ["red apple juice", "green apple juice", "cloudy apple juice"]
WORDS = (
    "a pizza,a truck,an empty forest,animal,badger,ball,baseball,beach,bus,car,darkness,dog,elk,empty scene,flower,"
    "fox,grass,hiker,man,object,owl,person,pizza,puppy,receipt,taxi,truck,violin"
)


@pytest.fixture(scope="module", autouse=True)
def cached_words():
    """Each call that meets a new text would load the text network again."""
    embed_concepts([*((name,) for name in (*WORDS.split(","), *ALIKE))], {})


def pictures(shown, seed=0):
    """One embedding for each text such as "fox" or "fox+grass". As in real ones, most of it is no word."""
    known, rng = vocabulary(), np.random.default_rng(seed)
    mean, names = known.texts.mean(axis=0), sorted({name for each in shown for name in each.split("+")})
    ways = {
        name: text - mean
        for name, text in zip(names, embed_concepts([(each,) for each in names], {}), strict=True)
    }
    rows = [sum(0.11 * ways[name] / (ways[name] @ ways[name]) for name in each.split("+")) for each in shown]
    return (0.04 * mean + rows + rng.normal(size=(len(shown), 768)) / 100).astype("f4")


def fit(concepts, unlabelled=(), labelled=(), **keys):
    project = read_project({"concepts": concepts, **keys})

    def dataset(shown, seed, known):
        examples = [Example(Item(f"{seed}-{row}"), ((name,),) * known, "") for row, name in enumerate(shown)]
        data = Dataset.of(examples, project.taxonomy, Reading(PICTURES, 224))
        return replace(data, features={"siglip2": pictures(shown, seed)} if shown else {})

    more = dataset(unlabelled, 2, False) if unlabelled else None
    data = TrainingSet(dataset(labelled, 1, True), (built_in_views()["siglip2"],), more)
    return foresift.Model.of(train_on(data, project))


class Ready:
    def __init__(self, rows):
        self.items, self.errors, self.rows = [Item(str(row)) for row in range(len(rows))], {}, rows

    def take(self, views, rows):
        return rows, {"siglip2": self.rows[rows]}


def judge(model, rows):
    return classify_features(model.trained, model.costs, ActivePolicy(model.policy), Ready(rows), False)


def said(model, *shown):
    """Each picture's labels, or else its status."""
    return ["+".join(sorted(verdict.labels)) or verdict.status for verdict in judge(model, pictures(shown))]


def test_one_concept_is_a_project_and_its_kinds_count_for_it(tmp_path):
    fit(["person"]).save(tmp_path / "m.sift")
    model = foresift.load(tmp_path / "m.sift").tune(
        {"concepts": ["Person"], "costs": {"person": {"miss": 2}}}
    )
    assert said(model, "man", "hiker", "baseball", "fox", "pizza", "grass") == ["Person"] * 3 + ["none"] * 3
    (verdict,) = judge(model, pictures(["pizza"]))
    assert list(verdict.scores) == list(verdict.levels) == ["Person"]
    assert foresift.Verdict.from_dict(verdict.to_dict()).status == "none"


def test_a_narrower_concept_takes_its_kinds_from_a_broader_one():
    assert said(fit(["animal", "dog"]), "puppy", "fox", "bus") == ["dog", "animal", "none"]


def test_other_is_none_of_its_siblings_at_any_level():
    model = fit({"animal": ["fox", "Other"], "car": None})
    assert said(model, "fox", "elk", "owl", "taxi", "pizza") == ["fox", "Other", "Other", "car", "none"]
    assert said(fit(["fox", "other"]), "fox", "elk", "pizza", "grass") == ["fox"] + ["other"] * 3


@pytest.mark.parametrize("name", ["empty", "Blank", "NOTHING"])
def test_scenes_are_empty_and_other_subjects_are_not(name):
    assert said(fit(["fox", name]), "an empty forest", "darkness", "fox", "truck") == [
        name,
        name,
        "fox",
        "none",
    ]


def test_a_description_replaces_the_meaning_of_a_name():
    model = fit(["fox", "empty", "other"], descriptions={"empty": "a pizza", "other": "a truck"})
    assert said(model, "pizza", "truck", "darkness", "violin") == ["empty", "other", "none", "none"]


def test_adapting_pulls_neither_blanks_nor_unnamed_things_into_a_concept():
    folder = ["grass"] * 150 + ["fox+grass"] * 20 + ["truck+grass"] * 40 + ["elk+grass"] * 40
    labels = np.array(said(fit(["fox", "badger", "empty"], folder), *folder))
    assert set(labels[:150]) == {"empty"} and np.mean(labels[150:170] == "fox") >= 0.9
    assert not {"fox", "badger"} & set(labels[170:])


def test_a_popular_text_does_not_swallow_its_siblings():
    shown = ALIKE * 40
    popular = np.linalg.pinv(embed_concepts([(name,) for name in ALIKE], {}))[:, 0]
    rows = pictures(shown) + 0.06 * popular  # Every picture fits the first text better.
    plain = fit(ALIKE)
    data = Dataset.of([Example(Item(str(row)), (), "") for row in range(120)], plain.taxonomy, plain.reading)
    project = read_project({"concepts": ALIKE})
    empty = Dataset.of([], project.taxonomy, plain.reading)
    adapted = train_on(
        TrainingSet(empty, plain.trained.views, replace(data, features={"siglip2": rows})), project
    )

    def right(model):
        return np.mean([each.labels == [name] for each, name in zip(judge(model, rows), shown, strict=True)])

    assert right(plain) < 0.5 and right(adapted) > 0.9


def test_a_concept_that_fills_the_folder_is_not_shared_out_among_its_siblings():
    folder = ALIKE[:1] * 100
    assert np.mean(np.array(said(fit([*ALIKE, "fox", "bus"], folder), *folder)) == ALIKE[0]) > 0.95


@pytest.mark.parametrize("each", [1, 12])
def test_a_few_labels_keep_the_world_open(each):
    model = fit(["fox", "badger"], labelled=["fox", "badger"] * each)
    assert said(model, "fox", "badger", "pizza", "truck") == ["fox", "badger", "none", "none"]


@pytest.mark.parametrize(("others", "is_open"), [(["pizza", "truck"] * 20, True), ([], False)])
def test_many_labels_keep_the_world_open_if_the_folder_holds_other_things(others, is_open):
    model = fit(["fox", "badger"], ["fox", "badger"] * 10 + others, ["fox", "badger"] * 25)
    assert said(model, "fox", "badger") == ["fox", "badger"]
    assert (said(model, "pizza", "truck") == ["none", "none"]) == is_open == (len(model.leaves) == 3)


def test_a_name_that_only_ties_with_its_look_alikes_is_held_back_unless_a_label_shows_it():
    folder, concepts = ["grass"] * 100 + ["fox+grass"] * 20, ["fox", "badger", "empty"]
    blurred = 0.4 * pictures(["badger"] * 40, 3) + 0.6 * pictures(["elk"] * 40, 3)
    project = read_project({"concepts": concepts})
    taxonomy = project.taxonomy.extended([NONE])
    entries, rows = gather_entries(taxonomy.leaves, taxonomy, project), np.r_[pictures(folder), blurred]

    def likeliest(seen):
        words = fit_words(entries, "view", rows[:0], rows, seen=np.full(4, seen), none=3, tags=False)
        return words.score({"view": rows})[0].argmax(axis=1)

    assert np.mean(likeliest(False)[120:] == 1) < 0.2 < 0.8 < np.mean(likeliest(True)[120:] == 1)
    assert np.mean(likeliest(False)[100:120] == 0) >= 0.9


def test_local_scoring_does_without_none():
    model = fit(["fox", "badger"], labelled=["fox", "badger"] * 12).tune(scoring="local")
    assert said(model, "fox", "badger") == ["fox", "badger"]


def test_tags_are_given_two_or_none_and_alike_in_any_batch():
    model = fit(["ball", "baseball", "dog", "beach"], several_labels=True)
    shown = "dog+beach", "ball+baseball", "puppy", "receipt"
    assert said(model, *shown) == ["beach+dog", "ball+baseball", "dog", "none"]
    rows = pictures(shown * 5)
    alone = [judge(model, row[None])[0].trace.probabilities for row in rows]
    assert np.array_equal(alone, [verdict.trace.probabilities for verdict in judge(model, rows)])


def test_real_photos_are_sorted_by_one_name_and_the_run_claims_no_cost(tmp_path):
    (tmp_path / "photos").mkdir()
    for name, pixels in zip(("temple", "dahlia"), load_sample_images().images, strict=True):
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{name}.jpg")
    trained = foresift_command(
        "train", "--concepts", "flower", "--views", "siglip2", "-o", "m.sift", cwd=tmp_path
    )
    assert "1 concept," in trained.stdout
    options = "-o", "v.jsonl", "--sort-into", "sorted", "--summary", "s.json"
    ran = foresift_command("run", "m.sift", "photos", *options, cwd=tmp_path)
    assert {
        each.relative_to(tmp_path / "sorted").as_posix() for each in tmp_path.glob("sorted/**/*.jpg")
    } == {
        "flower/dahlia.jpg",
        "_none/temple.jpg",
    }
    summary = json.loads((tmp_path / "s.json").read_text())
    assert (summary["statuses"]["none"], summary["expected_cost"]) == (1, None)
    assert "unmeasured" in ran.stderr and "expects" not in ran.stderr
