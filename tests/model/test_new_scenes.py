"""Forecasts, targets and budgets on data that comes in clumps, judged on clumps that training never saw."""

import wave
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from samples import (
    COLOURS,
    CONCEPTS,
    LEAVES,
    draw_picture,
    draw_rows,
    make_pictures,
    make_table,
    read_items,
    write_table,
)
from sklearn.linear_model import LogisticRegression

import foresift
from foresift.training.data.dataset import read_unlabelled
from foresift.training.data.sampling import spread_sample


def sites(path, count, seed, named=False):
    """Each site shows one leaf, with a backdrop that tells the site far better than the features tell the leaf."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(count), 30)
    truth = site % 3
    own = 1.6 * np.eye(3)[truth] + rng.normal(size=(len(site), 3))
    backdrop = rng.normal(size=(count, 20))[site] + 0.6 * rng.normal(size=(len(site), 20))
    columns = {"label": np.array(list("abc"))[truth]} | ({"group": site} if named else {})
    columns |= {f"own.{i}": x for i, x in enumerate(own.T)} | {
        f"back.{i}": x for i, x in enumerate(backdrop.T)
    }
    return write_table(path, columns)


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    return sites(tmp_path_factory.mktemp("sites") / "elsewhere.csv", 60, 1)


@pytest.fixture(scope="module")
def clumped_model(tmp_path_factory):
    return foresift.train(sites(tmp_path_factory.mktemp("sites") / "train.csv", 15, 0))


def test_without_groups_there_is_no_forecast_for_new_scenes_but_a_run_has_its_own(clumped_model, elsewhere):
    result, forecast = clumped_model.evaluate(elsewhere), clumped_model.forecast
    assert clumped_model.trained.scenes == "clusters"
    assert forecast["cost"] < 0.7 * result.cost
    assert forecast["new_scenes"]["cost"] is forecast["new_scenes"]["cost_high"] is None
    own = np.mean([verdict.trace.expected_cost for verdict in result.verdicts])
    assert result.cost / 1.5 < own < 1.5 * result.cost


def test_named_sites_lower_the_cost_elsewhere_and_give_an_interval_for_one_site(
    tmp_path, clumped_model, elsewhere
):
    model = foresift.train(sites(tmp_path / "t.csv", 15, 0, named=True))
    result, named = model.evaluate(elsewhere), model.forecast["new_scenes"]
    assert model.trained.scenes == "groups"
    assert (
        named["cost"] / 1.5 < result.cost < min(1.5 * named["cost"], clumped_model.evaluate(elsewhere).cost)
    )
    by_site = result.item_costs.reshape(60, 30).mean(axis=1)
    assert np.mean((named["cost_low"] <= by_site) & (by_site <= named["cost_high"])) > 0.9
    assert named["cost_high"] < 3 * named["cost"]


def test_rows_that_are_alike_by_chance_do_not_chain_the_sites_into_one(tmp_path):
    labels = LEAVES * 100
    groups = np.random.default_rng(0).integers(6, size=len(labels))
    path = write_table(tmp_path / "t.csv", {"label": labels, "group": groups, **draw_rows(labels, 1)})
    rows = foresift.train(path).trained.held_out
    assert len(np.unique(rows.units[len(rows) // 2 :])) == 6


def test_a_target_holds_at_other_sites(clumped_model, elsewhere):
    model = clumped_model.tune(targets={"a": {"recall": 0.85}})
    assert model.forecast["targets"][0]["reached"] > 0.85
    assert (
        model.evaluate(elsewhere).leaves["a"]["recall"]
        > 0.8
        > clumped_model.evaluate(elsewhere).leaves["a"]["recall"]
    )


def test_tuning_on_a_stream_forecasts_it_and_meets_the_budget_there(staged_model, tmp_path):
    labels = np.array(LEAVES * 900)
    columns = draw_rows(labels, 5)
    rows = np.array(list(columns.values())).T
    hard = np.argsort(LogisticRegression().fit(rows, labels).predict_proba(rows).max(axis=1))[:900]
    harder = write_table(
        tmp_path / "harder.csv", {name: x[hard] for name, x in ({"label": labels} | columns).items()}
    )
    plain = staged_model.tune(budget="3ms", unfamiliar=False)
    tuned = plain.tune(on=harder)
    items = list(read_items(harder, "row"))  # A batch keeps the model's cut-offs, where a run would steer.
    before, after = (
        np.mean([verdict.trace.price for verdict in each.classify_batch(items)]) for each in (plain, tuned)
    )
    assert before > 0.36
    assert after == pytest.approx(0.3, rel=0.1)
    cost = tuned.evaluate(harder).cost
    assert plain.forecast["cost"] < cost / 2
    assert cost / 1.5 < tuned.forecast["cost"] < 1.5 * cost
    assert tuned.tune(budget=0.5).forecast["tuned_on"] == str(harder)


@pytest.mark.parametrize("width", [2, 8, 40])
def test_jittered_rows_share_a_fold_in_tables_of_any_width(tmp_path, width):
    rng = np.random.default_rng(width)
    rows = np.repeat(rng.normal(size=(150, width)), 4, axis=0) + 0.003 * width * rng.normal(size=(600, width))
    columns = {"label": np.repeat(list("abc") * 50, 4)} | {f"x{i}": x for i, x in enumerate(rows.T)}
    assert foresift.train(write_table(tmp_path / "t.csv", columns)).forecast["accuracy"] < 0.47


def test_mirrored_and_tilted_copies_share_a_fold(tmp_path):
    rng = np.random.default_rng(3)
    for number in range(40):
        picture = Image.fromarray(rng.integers(0, 256, (5, 6, 3), dtype=np.uint8)).resize((96, 72))
        (folder := tmp_path / "xy"[number % 2]).mkdir(exist_ok=True)
        for flipped in (picture, ImageOps.mirror(picture), picture):
            altered = ImageEnhance.Brightness(flipped.rotate(rng.uniform(-12, 12))).enhance(
                rng.uniform(0.9, 1.1)
            )
            altered.save(folder / f"{rng.bytes(6).hex()}.jpg")
    assert foresift.train(tmp_path, views="classic").forecast["accuracy"] < 0.68


def test_cameras_named_in_exif_are_sites_and_their_bursts_stay_whole(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(72):
        name, exif = list(COLOURS)[number // 3 % 3], Image.Exif()
        taken = datetime(2024, 5, 1) + timedelta(hours=number // 3, seconds=number % 3)
        exif[0x0110] = f"Trap {number // 18}"
        exif.get_ifd(0x8769)[0x9003] = f"{taken:%Y:%m:%d %H:%M:%S}"
        (tmp_path / name).mkdir(exist_ok=True)
        draw_picture(COLOURS[name], rng).save(tmp_path / name / f"{number:03}.jpg", exif=exif)
    trained = foresift.train(tmp_path, views="color").trained
    assert trained.scenes == "cameras"
    bursts = trained.held_out.folds[:72].reshape(24, 3)
    assert (bursts == bursts[:, :1]).all()


def test_a_few_flawless_examples_promise_no_flawless_model(tmp_path):
    forecast = foresift.train(make_pictures(tmp_path, each=3), views="classic").forecast
    assert forecast["cost_high"] > forecast["cost"] + 0.3


def test_grey_pictures_get_no_wrong_label_from_views_of_colour(tmp_path):
    """One leaf is so dull that distance alone cannot give grey pictures away."""
    rng, tints = (
        np.random.default_rng(0),
        {"red": (70, -30, -30), "blue": (-20, -10, 80), "dull": (14, 0, -14)},
    )

    def picture(name):
        pixels = np.array(tints[name]) + rng.integers(90, 130) + rng.normal(size=(48, 48, 1)) * 12
        return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))

    for name in tints:
        (tmp_path / name).mkdir()
        for number in range(30):
            picture(name).save(tmp_path / name / f"{number}.jpg")
    model, truth = foresift.train(tmp_path, views="classic"), ["red", "blue"] * 20
    assert [verdict.labels for verdict in model.classify(map(picture, truth))] == [[name] for name in truth]
    assert all(verdict.unfamiliar for verdict in model.classify(picture(name).convert("L") for name in truth))


def test_misleading_unlabelled_rows_do_no_harm(tmp_path, train_table, test_table, row_model):
    noise = make_table(tmp_path / "noise.csv", 100, 3, {"rough": 3.0, "fine": 3.0})
    model = foresift.train(train_table, {"concepts": CONCEPTS}, unlabelled=noise)
    assert model.evaluate(test_table).cost < 1.03 * row_model.evaluate(test_table).cost


def test_a_long_recording_is_sampled_by_its_windows(tmp_path):
    folder = Path(__file__).parents[1] / "fixtures" / "format-1"
    with wave.open(str(folder / "clip.wav")) as clip, wave.open(str(tmp_path / "long.wav"), "wb") as long:
        long.setparams(clip.getparams())
        long.writeframes(clip.readframes(clip.getnframes()) * 12)
    model = foresift.load(folder / "sound.sift")
    assert len(model.tune(on=tmp_path / "long.wav").trained.held_out) == len(model.trained.held_out) + 12


def test_tuning_on_the_unlabelled_training_folder_does_not_draw_just_what_training_drew(row_model, tmp_path):
    """Cheap stages are too sure of the items that taught them, so a budget met on those would not hold."""
    path = write_table(tmp_path / "t.csv", draw_rows(["stone"] * 5000, 3))
    whole = read_unlabelled(path, row_model.project)
    drawn = {each.item.id for each in spread_sample(whole, 500, [], 0, lambda data, _: data).examples}
    labels = ["cat" if each.item.id in drawn else "stone" for each in whole.examples]
    rows = row_model.tune(on=write_table(path, draw_rows(labels, 3))).trained.held_out
    stones = rows.truth[~rows.measured, row_model.tree.leaves.index("stone")]
    assert stones.mean() == pytest.approx(0.9, abs=0.06)


def test_tuning_reads_the_stream_by_the_columns_that_it_is_given(tmp_path):
    model = foresift.train(make_pictures(tmp_path / "train"), views="color")
    photos = [str(path) for path in make_pictures(tmp_path / "site", 3, 1).rglob("*.png")]
    sheet = write_table(tmp_path / "site.csv", {"path": ["gone.png"] * 9, "Photo": photos})
    tuned = model.tune(on=sheet, columns={"path": "Photo"})
    assert len(tuned.trained.held_out) == len(model.trained.held_out) + 9


def test_the_boxes_of_a_few_pictures_stay_in_one_fold_each(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for number in range(6):
        Image.fromarray(rng.integers(0, 256, (40, 160, 3), dtype=np.uint8)).save(tmp_path / f"{number}.png")
        rows += [(f"{number}.png", "ab"[box % 2], "site", 40 * box, 0, 40, 40) for box in range(4)]
    columns = dict(
        zip(("path", "label", "group", "x", "y", "width", "height"), zip(*rows, strict=True), strict=True)
    )
    held = foresift.train(write_table(tmp_path / "boxes.csv", columns), views="color").trained.held_out
    assert len(set(zip(held.origin, held.rows // 4, held.folds, strict=True))) == 2 * 6
