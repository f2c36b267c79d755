import io
import shutil
import unicodedata

import av
import numpy as np
import pytest
from samples import (
    COLOURS,
    CONCEPTS,
    LEAVES,
    draw_picture,
    draw_rows,
    make_pictures,
    make_table,
    read_labels,
    write_table,
)
from sklearn.linear_model import LogisticRegression

import foresift
from foresift.training.data.folds import assign_folds, join_groups
from foresift.training.data.labels import task_targets
from foresift.training.planning.replay import Scored
from foresift.tree import Taxonomy, build_tree
from foresift.tuning.evidence import replay


def numbers(path):
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 13))


def test_the_cost_is_near_that_of_the_best_rule_and_of_the_forecast(row_model, train_table, test_table):
    # The rows are Gaussian with one covariance, so logistic regression is the right model for them.
    flat = LogisticRegression().fit(numbers(train_table), read_labels(train_table))
    truth = np.array(read_labels(test_table))[:, None] == flat.classes_
    best = ((flat.predict_proba(numbers(test_table)) > 0.5) != truth).sum(axis=1).mean()
    cost = row_model.evaluate(test_table).cost
    assert cost < 1.15 * best
    assert row_model.forecast["cost"] == pytest.approx(cost, rel=0.25)


def test_probabilities_are_calibrated(row_model, test_table):
    pairs = zip(row_model.classify(test_table), read_labels(test_table), strict=True)
    p, true = np.array(
        [(p, name == label) for verdict, label in pairs for name, p in verdict.scores.items()]
    ).T
    for low, high in [(0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1)]:
        inside = (low < p) & (p <= high)
        assert true[inside].mean() == pytest.approx(p[inside].mean(), abs=0.06)


@pytest.mark.parametrize("tie", ["group", "copies", "bursts"])
def test_groups_and_copies_cannot_leak_into_the_forecast(tmp_path, tie):
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.normal(size=(60, 20)), 4, axis=0)
    columns = {"label": np.repeat(["a", "b", "c"] * 20, 4)}
    if tie == "group":
        rows += 0.6 * rng.normal(size=rows.shape)
        columns["group"] = np.repeat(range(60), 4)
    elif tie == "bursts":
        rows += 0.15 * rng.normal(size=rows.shape)
    table = write_table(tmp_path / "t.csv", columns | {f"x{i}": column for i, column in enumerate(rows.T)})
    assert foresift.train(table).forecast["accuracy"] < 0.55


def test_folds_keep_groups_whole_and_classes_even():
    classes = np.repeat([0, 1, 2], [50, 20, 5])
    groups = join_groups([1, 1, *[None] * 73], [None, "x", "x", *[None] * 72])
    folds = assign_folds(classes, groups, seed=0)
    assert folds[0] == folds[1] == folds[2]
    assert [np.bincount(folds[classes == c]).tolist() for c in range(3)] == [[10] * 5, [4] * 5, [1] * 5]


def test_an_inner_label_trains_only_what_it_decides(tmp_path):
    taxonomy = Taxonomy.from_labels([("animal", "cat"), ("animal", "dog"), ("stone",)])
    tree = build_tree(taxonomy, taxonomy.leaves)
    targets = task_targets(
        tree,
        taxonomy,
        taxonomy.leaves,
        [
            (("animal",),),
            (
                (
                    "animal",
                    "dog",
                ),
            ),
            (("stone",),),
        ],
    )
    assert tree.nodes + tree.leaves == ("root", "animal", "cat", "dog", "stone")
    assert targets.tolist() == [[1, 0, 0, 0, -1], [1, -1, -1, 1, -1], [-1, 0, -1, -1, 1]]

    labels = [*LEAVES * 10, *["cat", "dog", "fox"] * 5]
    stated = {"label": labels[:60] + ["animal"] * 15}
    table = write_table(tmp_path / "t.csv", stated | draw_rows(labels, 0))
    model = foresift.train(table, {"concepts": CONCEPTS})
    result = model.evaluate(write_table(tmp_path / "new.csv", stated | draw_rows(labels, 1)))
    assert (model.forecast["items"], result.items, result.partial) == (60, 60, 15)


def test_odd_taxonomies_and_sizes(tmp_path, caplog):
    sizes = {"cat/other": 500, "dog/other": 3, "007": 1, "no": 12, "1.10": 12, "Café": 12}
    centres = dict(zip(sizes, 6 * np.eye(6), strict=True))
    labels = [label for label, size in sizes.items() for _ in range(size)]
    rows = np.array([centres[label] for label in labels]) + np.random.default_rng(0).normal(size=(540, 6)) / 2
    labels[-1], labels[-2], labels[0] = unicodedata.normalize("NFD", "Café"), " CAFÉ ", "Cat / Other"
    table = write_table(tmp_path / "t.csv", {"label": labels} | {f"x{i}": x for i, x in enumerate(rows.T)})
    concepts = {"cat": ["other"], "dog": ["other", "pug"], "codes": ["007", "no", "1.10"], "Café": None}
    model = foresift.train(table, {"concepts": concepts})
    assert "no examples: pug" in caplog.text
    assert "burst or clip: 007" in caplog.text
    assert [next(iter(verdict.scores)) for verdict in model.classify(list(centres.values()))] == list(sizes)

    pugs = write_table(
        tmp_path / "pug.csv", {"label": ["pug"]} | {f"x{i}": [x] for i, x in enumerate(centres["no"])}
    )
    assert model.evaluate(pugs).cost == 2


def test_folders_give_the_taxonomy_and_bad_files_are_named(tmp_path, caplog):
    colours = {"warm/red": COLOURS["red"], "cool/green": COLOURS["green"], "cool/blue": COLOURS["blue"]}
    data = make_pictures(tmp_path / "train", colours=colours)
    (data / "warm/red/empty.jpg").touch()
    shutil.copy(data / "warm/red/0-0.png", data / "cool/blue/copy.png")
    model = foresift.train(data, views="classic")
    assert "empty.jpg" in caplog.text
    assert "copy.png (blue) and" in caplog.text
    green = draw_picture(COLOURS["green"], np.random.default_rng(5))
    verdicts = list(model.classify([green, np.asarray(green), tmp_path / "none.jpg", 3.5]))
    assert [verdict.concept for verdict in verdicts] == ["cool/green", "cool/green", None, None]
    assert [verdict.error is None for verdict in verdicts] == [True, True, False, False]


def test_a_clips_frames_stay_in_one_fold(tmp_path):
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (tmp_path / name).mkdir()
        for clip in range(2):
            with av.open(str(tmp_path / name / f"{clip}.mp4"), "w") as video:
                stream = video.add_stream("mpeg4", rate=2)
                stream.width, stream.height = 64, 48
                for _ in range(6):
                    video.mux(stream.encode(av.VideoFrame.from_image(draw_picture(colour, rng))))
                video.mux(stream.encode())
    folds = foresift.train(tmp_path, views="classic").trained.held_out.folds[:36].reshape(3, 2, 6)
    assert (folds == folds[..., :1]).all()
    assert (folds[:, 0] != folds[:, 1]).all()


def test_more_data_joins_the_first_datas_taxonomy(tmp_path):
    data = make_pictures(tmp_path / "a", colours={"warm/red": COLOURS["red"], "blue": COLOURS["blue"]})
    make_pictures(tmp_path / "b", each=2, seed=1)
    sheet = write_table(
        tmp_path / "s.csv", {"path": ["b/red/1-0.png", "b/red/1-1.png"], "label": ["Red", ""]}
    )
    model = foresift.train([data, sheet], views="classic", unlabelled=tmp_path / "b")
    assert dict(zip(model.leaves, model.trained.counts, strict=True)) == {("blue",): 8, ("warm", "red"): 9}
    assert "knn" in model.stages[0].weights["color"]


@pytest.mark.parametrize(
    ("labels", "cell", "message"),
    [
        (["cat"] * 4, 1, "at least two leaves"),
        (["cat", "dog", "fox", "car"], 1, "only one example"),
        (["cat", "cat", "dog", "dogg"], 1, r"row 5.*nearest valid name is 'dog'"),
        (["cat", "cat", "dog", "dog"], 1e40, r"row 5.*'x'"),
    ],
)
def test_data_that_cannot_be_learned_is_refused(tmp_path, labels, cell, message):
    table = write_table(tmp_path / "t.csv", {"label": labels, "x": [0.5, 2, 7, cell]})
    with pytest.raises(foresift.ForesiftError, match=message):
        foresift.train(table, {"concepts": CONCEPTS})


def wide_rows(count, seed, prefix="x"):
    truth = np.arange(count) % 3
    rows = np.random.default_rng(seed).normal(size=(count, 40)) + 3 * np.eye(40)[truth]
    return {"label": np.array(list("abc"))[truth]} | {f"{prefix}{i}": x for i, x in enumerate(rows.T)}


def test_labelled_rows_among_the_unlabelled_change_nothing(tmp_path):
    labelled, more = wide_rows(90, 0), wide_rows(90, 1)
    table = write_table(tmp_path / "t.csv", labelled)
    everything = {name: np.r_[labelled[name], more[name]] for name in reversed(labelled)}
    model = foresift.train(table, unlabelled=write_table(tmp_path / "all.csv", everything))
    assert model.evaluate(write_table(tmp_path / "new.csv", wide_rows(300, 2))).to_dict()["unfamiliar"] < 15
    assert model.digest == foresift.train(table, unlabelled=write_table(tmp_path / "more.csv", more)).digest


def test_labelled_files_among_the_unlabelled_change_nothing(tmp_path):
    data = make_pictures(tmp_path)
    assert foresift.train(data, views="classic", unlabelled=data).digest == (
        foresift.train(data, views="classic").digest
    )


def test_copies_in_a_table_with_other_columns_share_a_fold(tmp_path):
    rows = wide_rows(30, 0)
    again = {"note": ["seen"] * 30} | dict(reversed(rows.items()))
    model = foresift.train([write_table(tmp_path / "a.csv", rows), write_table(tmp_path / "b.csv", again)])
    assert model.trained.held_out.folds[:30].tolist() == model.trained.held_out.folds[30:60].tolist()


def test_a_tables_view_may_have_the_name_of_a_sound_view(tmp_path):
    model = foresift.train(write_table(tmp_path / "t.csv", wide_rows(30, 0, "mfcc.")), views="mfcc")
    assert (model.kind.name, model.stages[0].views) == ("row", ("mfcc",))


def test_a_trained_column_is_never_taken_for_row_numbers(tmp_path):
    table = write_table(tmp_path / "t.csv", wide_rows(30, 0) | {"N": np.arange(30) % 7 * 10})
    few = write_table(tmp_path / "few.csv", wide_rows(12, 1) | {"N": np.arange(12) * 5})
    assert foresift.train(table).evaluate(few).items == 12
    assert foresift.train([table, few]).trained.counts.sum() == 42


def test_wavelengths_are_one_view_and_too_many_views_are_refused(tmp_path):
    spectra = {name if name == "label" else f"{name}.5": x for name, x in wide_rows(30, 0, "4").items()}
    assert foresift.train(write_table(tmp_path / "s.csv", spectra)).stages[0].views == ("features",)
    genes = write_table(tmp_path / "g.csv", wide_rows(30, 0) | {f"g{i}.2": np.ones(30) for i in range(200)})
    with pytest.raises(foresift.UsageError, match="201 views"):
        foresift.train(genes)
    assert foresift.train(genes, views="features").stages[0].views == ("features",)


def blobs(path, sizes, seed):
    labels = np.repeat(list(sizes), list(sizes.values()))
    centres = {name: 12 * np.eye(8)[number] for number, name in enumerate(sizes)}
    rows = np.array([centres[label] for label in labels]) + np.random.default_rng(seed).normal(
        size=(len(labels), 8)
    )
    return write_table(path, {"label": labels} | {f"x{i}": x for i, x in enumerate(rows.T)})


@pytest.mark.parametrize("sizes", [{"a": 500, "b": 3, "c": 1}, {"a": 1500, "b": 40, "c": 2}])
def test_a_rare_leaf_is_not_taken_for_strays(tmp_path, sizes):
    model = foresift.train(blobs(tmp_path / "train.csv", sizes, 0))
    result = model.evaluate(blobs(tmp_path / "test.csv", dict.fromkeys(sizes, 30), 1))
    assert result.to_dict()["unfamiliar"] < 0.1 * result.items
    assert result.accuracy > 0.85


def test_compression_makes_no_picture_unfamiliar(tmp_path):
    model, copies = foresift.train(make_pictures(tmp_path, each=12), views="classic"), []
    for quality in (95, 60):
        for colour in COLOURS.values():
            draw_picture(colour, np.random.default_rng(quality)).save(
                copy := io.BytesIO(), "JPEG", quality=quality
            )
            copies.append(copy.getvalue())
    assert [verdict.labels for verdict in model.classify(copies)] == [[name] for name in COLOURS] * 2
    noise = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)
    assert next(model.classify(noise)).unfamiliar


def test_labels_above_and_below_the_leaves(tmp_path, caplog):
    table = blobs(tmp_path / "t.csv", {"deer/site1": 10, "bird": 10, "fish": 10}, 0)
    model = foresift.train(table, {"concepts": {"deer": None, "bird": ["robin"], "fish": ["cod", "eel"]}})
    assert "no leaf below them has examples: fish" in caplog.text
    assert [verdict.labels for verdict in model.classify(12 * np.eye(8)[:3])] == [["deer"], ["robin"], []]


def test_the_forecast_allows_for_fitted_thresholds(tmp_path):
    train, test = (make_table(tmp_path / f"{n}.csv", n, n, {"rough": 1.5}) for n in (12, 300))
    model = foresift.train(train, {"strategy": "foresighted"})
    on_its_own_items = replay(
        Scored.held_out(model.trained, model.costs, model.priors).evidence(model.policy),
        model.policy.thresholds,
    ).cost
    cost = model.evaluate(test).cost
    assert abs(model.forecast["cost"] - cost) < abs(on_its_own_items - cost)
