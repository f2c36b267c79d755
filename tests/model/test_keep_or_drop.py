"""Statuses, targets on inner concepts, and sequences."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import CONCEPTS, LEAVES, draw_rows, foresift_command, make_table, read_labels, write_table

import foresift
from foresift.model.pooling import THUMBNAIL, grey_thumbnail, motions
from foresift.sources.item import Picture
from foresift.training.tune import support
from foresift.tuning.targets import UnreachableTarget


@pytest.fixture(scope="module")
def hard(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hard")
    train, test = (make_table(folder / f"{each}.csv", each, each, {"rough": 1.3}) for each in (150, 400))
    return foresift.train(train, {"concepts": CONCEPTS, "costs": {"stone": "ignore"}}), test


@pytest.fixture(scope="module")
def stony(tmp_path_factory):
    """Half of the rows are to be ignored."""
    folder, tables = tmp_path_factory.mktemp("stony"), []
    for each in (100, 300):
        labels = [*LEAVES, *["stone"] * 4] * each
        tables.append(
            write_table(folder / f"{each}.csv", {"label": labels, **draw_rows(labels, each, {"rough": 0.9})})
        )
    return foresift.train(tables[0], {"concepts": CONCEPTS, "costs": {"stone": "ignore"}}), tables[1]


def test_statuses_and_levels_follow_the_probabilities(stony):
    model, test = stony
    verdicts = [*model.classify(test), *model.classify([[99.0] * 6, [1.0]])]
    assert [verdict.status for verdict in verdicts[-2:]] == ["unfamiliar", "error"]
    novelty = [each.trace.exit_novelty for each in verdicts if each.ignored]
    for verdict in (each for each in verdicts if each.status not in ("unfamiliar", "error")):
        chances = dict(zip(model.tree.leaves, verdict.trace.probabilities, strict=True))
        blank = chances["stone"] >= 0.8 and verdict.trace.exit_novelty <= max(novelty)
        assert verdict.status == ("labelled" if verdict.labels else "ignored" if blank else "unsure")
        *above, leaf = verdict.levels
        assert leaf.rpartition("/")[2] == max(chances, key=chances.get)
        for parent in above:
            assert verdict.levels[parent] == pytest.approx(sum(map(chances.get, CONCEPTS[parent])), abs=1e-5)
    careful = model.tune(costs={"default": {"miss": 9}, "stone": "ignore"})
    assert careful.forecast["dropped"]["ignored"] < model.forecast["dropped"]["ignored"]


def test_only_what_was_measured_is_ignored(stony):
    model, test = stony
    stones = [v for v, label in zip(model.classify(test), read_labels(test), strict=True) if label == "stone"]
    sure = [verdict.ignored for verdict in stones if verdict.scores.get("stone", 0) >= 0.8]
    assert 0.85 < np.mean(sure) < 1
    rows, stone = model.trained.held_out, model.tree.leaves.index("stone")
    for kept in (~rows.truth[:, stone], rows.truth[:, stone]):
        blind = replace(model, trained=replace(model.trained, held_out=rows[kept])).tune()
        assert not any(verdict.ignored for verdict in blind.classify(test))


def test_a_recall_of_all_that_is_wanted_needs_no_parent_and_adds_no_concept(stony):
    model, test = stony
    target = model.tune(targets={"Wanted": {"recall": 0.99}})
    before, after = (each.evaluate(test) for each in (model, target))
    lost = [each.to_dict()["dropped"]["wanted"] for each in (before, after)]
    assert lost[0] > 0.01 > lost[1] == pytest.approx(1 - after.to_dict()["targets"][0]["reached"])
    assert after.to_dict()["dropped"]["ignored"] > 0.1
    assert [each.concept for each in before.verdicts] == [each.concept for each in after.verdicts]
    with pytest.raises(UnreachableTarget) as refusal:
        model.tune(targets={"wanted": {"recall": 0.999}})
    assert support(model, least=0.999) == refusal.value.support
    assert support(model).holds and support(model).highest == refusal.value.support.highest == 0.995
    with pytest.raises(foresift.UsageError, match="give some concept the cost `ignore`"):
        model.tune(costs=None, targets={"wanted": {"recall": 0.9}})


def test_a_run_says_how_many_wanted_items_it_ignored(stony, tmp_path):
    model, test = stony
    model.save(tmp_path / "m.sift")
    arguments = ("-o", tmp_path / "v.jsonl", "--summary", tmp_path / "s.json", "--workers", 1)
    printed = foresift_command("run", tmp_path / "m.sift", test, *arguments).stderr
    expected = json.loads((tmp_path / "s.json").read_text())["wanted_among_ignored"]
    lost = sum(
        v.ignored and label != "stone"
        for v, label in zip(model.classify(test), read_labels(test), strict=True)
    )
    assert lost / 2 < expected < 2 * lost
    assert f"Expect about {expected:.0f} wanted among the" in printed


@pytest.mark.parametrize("one_label", [False, True])
def test_a_recall_on_an_inner_concept_names_it_and_leaves_the_species_alone(hard, one_label):
    model, test = hard[0].tune(one_label=one_label), hard[1]
    plain, kept = (
        list(each.classify(test)) for each in (model, model.tune(targets={"animal": {"recall": 0.97}}))
    )
    animals = np.isin(read_labels(test), list(CONCEPTS["animal"]))

    def recall(verdicts):
        return np.mean(
            [
                each.unfamiliar or (each.concept or "").startswith("animal")
                for each in np.array(verdicts)[animals]
            ]
        )

    assert recall(plain) < 0.93 < recall(kept)
    assert [verdict.labels for verdict in kept] == [verdict.labels for verdict in plain]
    assert np.mean([verdict.status == "ignored" for verdict in np.array(kept)[animals]]) < 0.03


def test_a_precision_on_an_inner_concept_bars_its_leaves(hard):
    model, test = hard[0].tune(costs={"vehicle": {"miss": 9}}), hard[1]
    vehicles = np.isin(read_labels(test), CONCEPTS["vehicle"])

    def precision(each):
        return vehicles[
            [(verdict.concept or "").startswith("vehicle") for verdict in each.classify(test)]
        ].mean()

    assert precision(model) < 0.8 < precision(model.tune(targets={"vehicle": {"precision": 0.8}}))


def test_a_leafs_recall_holds_with_one_label(hard):
    model = hard[0].tune(targets={"dog": {"recall": 0.9}}, one_label=True)
    result = model.evaluate(hard[1])
    assert result.leaves["dog"]["recall"] > 0.89
    assert max(len(verdict.labels) for verdict in result.verdicts) == 1


def card(folder, bursts, seed):
    """A fixed camera's bursts of four. A visitor is often too faint to name, and may have left by the last frame."""
    rng, labels = np.random.default_rng(seed), []
    folder.mkdir()
    for burst in range(bursts):
        scene = Image.fromarray(np.random.default_rng(burst % 2).integers(60, 200, (12, 12), dtype=np.uint8))
        backdrop = np.array(scene.resize((48, 48), Image.Resampling.BICUBIC).convert("RGB"), float)
        visitor = ["empty", "fox", "frog"][rng.integers(3)]
        for frame in range(4):
            pixels = backdrop + rng.normal(size=backdrop.shape)
            labels.append("empty" if frame == 3 and rng.random() < 0.3 else visitor)
            if labels[-1] != "empty":
                top, left = rng.integers(0, 36, 2)
                clear = (230, 60, 30) if visitor == "fox" else (40, 220, 60)
                pixels[top : top + 12, left : left + 12] = clear if rng.random() < 0.5 else (20, 20, 20)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
                folder / f"{len(labels):04}.jpg", quality=90
            )
    paths = [f"{folder.name}/{number + 1:04}.jpg" for number in range(len(labels))]
    return write_table(folder.with_suffix(".csv"), {"path": paths, "label": labels}), labels


def test_a_clear_frame_helps_a_faint_one_and_an_empty_last_frame_stays_empty(tmp_path):
    foresift.train(card(tmp_path / "early", 90, 0)[0], views="color").save(tmp_path / "m.sift")
    model, labels = foresift.load(tmp_path / "m.sift"), card(tmp_path / "later", 40, 1)[1]
    alone = replace(model, trained=replace(model.trained, pooling=None))

    def right(each):
        return np.array(
            [v.labels == [label] for v, label in zip(each.classify(tmp_path / "later"), labels, strict=True)]
        )

    single = [verdict.scores for verdict in model.classify(tmp_path / "later")]
    assert np.mean(~right(model)) < 0.5 * np.mean(~right(alone))
    # The forecast must not come from the weights that have seen its photos, so spoiling those leaves it alone.
    spoilt = replace(model.trained, pooling=replace(model.trained.pooling, weights=np.zeros(3)))
    assert replace(model, trained=spoilt).tune().forecast["cost"] == model.forecast["cost"]
    left = [row for row in range(3, len(labels), 4) if labels[row] == "empty" != labels[row - 1]]
    assert len(left) > 3 and right(model)[left].mean() > 0.8
    # A copy is no evidence that nothing moves.
    for path in list((tmp_path / "later").iterdir()):
        with Image.open(path) as photo:
            photo.save(path.with_stem(f"{path.stem}_copy"), quality=97)
    doubled = [
        each.scores for each in model.classify(tmp_path / "later") if "_copy" not in Path(each.id).name
    ]
    assert doubled == single


def test_a_small_animal_is_motion_but_the_cameras_clock_and_exposure_are_not():
    ground = np.random.default_rng(0).integers(40, 80, (288, 288, 3), dtype=np.uint8)
    squirrel, clock = ground.copy(), ground.copy()
    squirrel[150:156, 150:156], clock[4:16, 60:72] = 110, 255

    def shot(pixels):
        return grey_thumbnail(THUMBNAIL.extract([Picture(Image.fromarray(pixels))])[0])

    assert (shot(ground) == Image.fromarray(ground).resize((96, 96), Image.BOX).convert("L")).all()
    visit = motions([shot(each) for each in (ground, ground, ground, squirrel, squirrel)], range(5))
    assert (visit[:, -1] > 2).tolist() == [False, False, False, True, True]
    assert (visit[:, 1] > 2).tolist() == [False, False, True, True, False]
    assert not motions([shot(ground), shot(clock)], range(2)).any()
    assert motions([shot(ground), shot(ground + ground // 2)], range(2)).max() < 0.5


def test_folders_by_label_on_one_backdrop_are_no_sequences(tmp_path):
    rng, backdrop = (
        np.random.default_rng(0),
        np.random.default_rng(1).integers(0, 256, (48, 48, 3), dtype=np.uint8),
    )
    for name, tint in (("good", 0), ("faulty", 12)):
        (tmp_path / name).mkdir()
        for number in range(50):
            pixels = backdrop.copy()
            pixels[10:30, 10:30] = rng.integers(60, 180, 3) + np.array([tint, 0, 0])
            Image.fromarray(pixels).save(tmp_path / name / f"{name}_{number:02}.jpg")
    assert foresift.train(tmp_path, views="color").trained.pooling is None


def test_a_target_finds_a_top_concept_whose_name_recurs_lower_down(hard):
    test = hard[1]
    concepts = {"toy": {"animal": ["car", "bus"]}, "animal": ["cat", "dog", "fox"], "stone": None}
    model = foresift.train(test, {"concepts": concepts, "targets": {"animal": {"recall": 0.97}}})
    verdicts = np.array(list(model.classify(test)))[np.isin(read_labels(test), concepts["animal"])]
    assert np.mean([each.unfamiliar or (each.concept or "").startswith("animal") for each in verdicts]) > 0.96
