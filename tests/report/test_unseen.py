"""`eval` counts only what can tell the truth: items that are new to the model, chosen at random and read."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw
from report import fabric
from report.fabric import Page, read_csv, write_csv
from sklearn.datasets import load_digits

import foresift
from foresift.training.data.rerecording import encode

KINDS = {"fox": (200, 90, 30), "deer": (120, 160, 60)}


def frame(visit, number, kind):
    """One camera's view. Its lasting texture gets each visit's own shadows, and an animal that moves."""
    lasting, shadows = (np.random.default_rng(seed).normal(0, 20, (36, 48, 1)) for seed in (0, 1 + visit))
    ground = Image.fromarray((120 + lasting + shadows).clip(0, 255).astype(np.uint8).repeat(3, 2))
    image, (x, y) = ground.resize((384, 288)), np.random.default_rng([visit, number]).uniform(0, 200, 2)
    ImageDraw.Draw(image).ellipse([x, y, x + 70, y + 60], fill=KINDS[kind])
    return image


def card(folder, visits, numbers, change=lambda image: image):
    for visit in visits:
        kind = list(KINDS)[visit % 2]
        (folder / kind).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            change(frame(visit, number, kind)).save(
                folder / kind / f"{folder.name}-{visit}-{'abc'[number]}.jpg"
            )
    return folder


@pytest.fixture(scope="module")
def camera(tmp_path_factory):
    folder = card(tmp_path_factory.mktemp("camera") / "train", range(24), (0, 1))
    foresift.train(folder, views=["color"]).save(file := folder.with_name("m.sift"))
    return foresift.load(file), folder


def test_files_copies_and_burst_mates_are_left_out_and_later_visits_are_not(camera, tmp_path):
    model, train = camera
    test = card(tmp_path / "later", range(100, 110), (0, 1))
    shutil.copy(train / "fox/train-0-a.jpg", test / "fox/renamed.jpg")
    for name, visits, number, change in (
        ("small", (1, 2), 0, lambda image: image.resize((192, 144))),
        ("mates", (3, 4, 5), 2, lambda image: image),
    ):
        shutil.copytree(card(tmp_path / name, visits, [number], change), test, dirs_exist_ok=True)
    evaluation = model.evaluate(test, thorough=True)
    assert (evaluation.items, evaluation.to_dict()["trained_on"]) == (20, 6)
    assert all("later-" in verdict.id for verdict in evaluation.verdicts)
    foresift.write_report(evaluation, tmp_path / "r.html")
    assert "on their bursts: 6." in Page(tmp_path / "r.html").text
    for nothing_new in (train, tmp_path / "small", tmp_path / "mates"):
        with pytest.raises(foresift.ForesiftError, match="was trained on all of"):
            model.evaluate(nothing_new)


def test_other_drawings_of_the_same_digit_are_no_copies(tmp_path):
    digits = load_digits()
    for number, (pixels, digit) in enumerate(zip(digits.images[:600], digits.target, strict=False)):
        (folder := tmp_path / ("train" if number % 3 else "test") / f"digit {digit}").mkdir(
            parents=True, exist_ok=True
        )
        picture = Image.fromarray((255 - 15 * pixels).astype(np.uint8)).resize(
            (64, 64), Image.Resampling.NEAREST
        )
        picture.save(folder / f"{number:04}.png")
    evaluation = foresift.train(tmp_path / "train", views=["pixels"]).evaluate(tmp_path / "test")
    assert evaluation.trained_on <= 4 and evaluation.items >= 196


def test_a_sound_in_another_codec_is_left_out_and_other_calls_are_not(tmp_path):
    times = np.arange(22_050) / 22_050

    def write(part, seed, *coding):
        random, kind = np.random.default_rng(seed), seed % 2
        pitch, beat = (1 + kind) * random.uniform(900, 1100), random.uniform(3, 6)
        samples = 0.2 * np.sin(2 * np.pi * pitch * times) * (times * beat % 1 < 0.5) + random.normal(
            0, 0.02, len(times)
        )
        (folder := tmp_path / part / "ab"[kind]).mkdir(parents=True, exist_ok=True)
        (folder / f"{part}-{seed}.{coding[1]}").write_bytes(
            encode(samples.astype(np.float32), 22_050, *coding)
        )

    for seed in range(32):
        write("train" if seed < 16 else "test", seed, "flac", "flac", 22_050, 0)
    for seed in range(4):
        write("test", seed, "libmp3lame", "mp3", 44_100, 128_000)
    evaluation = foresift.train(tmp_path / "train", workers=1).evaluate(tmp_path / "test", workers=1)
    assert evaluation.trained_on == 4 and [each.id[-5:] for each in evaluation.verdicts] == [".flac"] * 16


def test_items_given_in_python(camera):
    pairs = [(frame(visit, 0, kind), kind) for visit, kind in ((0, "fox"), (200, "fox"), (201, "deer"))]
    evaluation = camera[0].evaluate(pairs)
    assert (evaluation.items, evaluation.trained_on) == (2, 1)


def test_rows_are_known_in_any_order_of_rows_and_columns(row_model, train_table, test_table, tmp_path):
    rows = read_csv(test_table)[:40] + read_csv(train_table)[::-20]
    names = list(rows[0])[::-1]
    mixed = write_csv(tmp_path / "mixed.csv", [names, *([row[name] for name in names] for row in rows)])
    evaluation = row_model.evaluate(mixed)
    assert (evaluation.items, evaluation.trained_on) == (40, len(rows) - 40)


def test_rows_of_a_few_categories_are_no_copies_but_their_own_table_is_refused(tmp_path):
    def table(name, seed):
        marks = np.random.default_rng(seed).integers(0, 2, (300, 3))
        return write_csv(
            tmp_path / name, [["label", "a", "b", "c"], *(["xy"[row[0]], *row] for row in marks)]
        )

    model = foresift.train(table("train.csv", 0))
    assert model.evaluate(table("test.csv", 1)).items == 300
    with pytest.raises(foresift.ForesiftError, match="was trained on all of"):
        model.evaluate(tmp_path / "train.csv")


def test_only_the_random_checks_of_a_sheet_count(camera, tmp_path):
    photos = sorted(card(tmp_path / "later", range(100, 110), [0]).glob("*/*"))

    def sheet(header, cells):
        rows = ([path, path.parent.name, *own] for path, own in zip(photos, cells, strict=True))
        return write_csv(tmp_path / "labels.csv", [["path", "label", *header], *rows])

    evaluation = camera[0].evaluate(sheet(["how"], [["random"], ["queue"]] * 4 + [["accepted"]] * 2))
    assert (evaluation.items, evaluation.not_random) == (4, 6)
    with pytest.raises(foresift.ForesiftError, match="picked for labelling"):
        camera[0].evaluate(sheet(["suggestion", "reason"], [["fox", "unfamiliar"]] * 10))


def test_no_verdict_on_a_target_when_many_items_are_unreadable(tmp_path):
    names = ["fox", "hare", "empty"]
    project = {"targets": {"fox": {"recall": 0.7}}}
    model = foresift.train(fabric.blobs(tmp_path / "train.csv", names, 80, seed=0, spread=1), project)
    rows = read_csv(fabric.blobs(tmp_path / "test.csv", names, 100, seed=1, spread=1))

    def target(damaged):
        cells = (
            [row["label"], *(["?"] * (len(row) - 1) if number < damaged else list(row.values())[1:])]
            for number, row in enumerate(rows)
        )
        return model.evaluate(write_csv(tmp_path / "t.csv", [list(rows[0]), *cells])).to_dict()["targets"][0]

    assert target(2)["reached"] > 0.7
    assert target(10)["reached"] is None and target(10)["too_many_unread"]
