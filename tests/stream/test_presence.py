"""Presence from end to end, with real networks, on a camera that does not move."""

import csv

import numpy as np
import pytest
from PIL import Image
from samples import foresift_command
from stream import rig
from trap import samples, scene, visited, write_card

import foresift
from foresift.model.step import classify_in_order
from foresift.review.blanks import SpreadSample
from foresift.sources.item import Item
from foresift.stream.options import RunOptions
from foresift.stream.run import run
from foresift.views.catalogue import PRESENCE_VIEW


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    folder = tmp_path_factory.mktemp("presence") / "card"
    labels = write_card(folder, 30, seed=1)
    Image.open(folder / "022.jpg").copy().save(folder / "022.jpg", comment="hang")  # It is no reference.
    return folder, labels


@pytest.fixture(scope="module")
def taught(card):
    path = card[0].with_suffix(".sift")
    foresift.train(list(card[1].items()), views="dinov2:224", costs={"empty": "ignore"}).save(path)
    return path


@pytest.fixture(scope="module")
def by_words():
    return foresift.train(concepts=["flower", "fox", "Blank"])


def presence(model, items):
    verdicts = classify_in_order(foresift.load(model), items, keep=[PRESENCE_VIEW], workers=1)
    return np.array([verdict.trace.views["presence"] for verdict in verdicts]).T


def test_presence_parts_subjects_from_blanks_in_any_light(taught, card):
    known, scores = presence(taught, [Item(path, path) for path in card[1]])
    subject = np.array(list(card[1].values())) == "flower"
    assert known.all() and scores[subject].min() > 0 > scores[~subject].max()


def test_a_hand_held_camera_gets_none(taught):
    corners = np.random.default_rng(0).integers(0, (440, 277), (12, 2)).tolist()
    views = [samples()[0].crop((x, y, x + 200, y + 150)).rotate(x % 20 - 10) for x, y in corners]
    assert not presence(taught, [Item(str(number), view) for number, view in enumerate(views)]).any()


def test_a_killed_run_resumes_to_the_same_bytes_with_other_workers(taught, card, tmp_path):
    whole, killed = tmp_path / "whole.jsonl", tmp_path / "killed.jsonl"
    run(RunOptions(taught, (str(card[0]),), str(whole), workers=1))
    assert rig.lines(whole) == [each.to_dict() for each in foresift.load(taught).classify(card[0])]
    arguments = "run", taught, card[0], "-o", killed
    with rig.started(*arguments, "--workers", 1, env=rig.with_faults(tmp_path) | {"FORESIFT_CACHE_MB": "0"}):
        rig.until(
            lambda: any(b'"sampled"' in each.read_bytes() for each in tmp_path.glob("killed*.checkpoint"))
        )
    assert 0 < len(rig.lines(killed)) < 23
    assert rig.call(*arguments, "--resume", "--workers", 2).returncode == 0
    assert killed.read_bytes() == whole.read_bytes()


def test_review_asks_for_random_checks_and_their_answers_let_the_model_discard(by_words, card, tmp_path):
    by_words.tune(costs={"Blank": "ignore"}).save(model := tmp_path / "words.sift")
    sheet = tmp_path / "sheet.csv"
    assert "evenly spread" in foresift_command("review", model, card[0], "-n", 24, "-o", sheet).stdout
    with sheet.open(encoding="utf-8-sig") as file:
        asked = [str((tmp_path / row["path"]).resolve()) for row in csv.DictReader(file)]
    assert len(set(asked)) == 24
    answers = [(path, card[1][path]) for path in asked]
    checked = foresift.train(answers, views="dinov2:224", unlabelled=card[0], costs={"empty": "ignore"})
    dropped = [each.id for each in checked.classify(card[0]) if each.status == "ignored"]
    assert len(dropped) >= 15 and {card[1][id] for id in dropped} == {"empty"}
    assert checked.forecast["dropped"]["wanted"] == 0
    assert not foresift.write_review_sheet(checked, card[0], tmp_path / "next.csv", count=5).blanks


@pytest.mark.parametrize("photos", [300, 5000])
def test_the_checks_meet_more_bursts_than_a_random_draw_and_every_frame_alike(photos):
    sample = SpreadSample(50, seed=0)
    for number in range(photos):
        sample.offer(number)
    checks = np.array(sample.chosen())
    assert len(set(checks // (photos // 50))) >= 38  # A random draw meets 32.
    assert len(set(checks)) == 50 and np.bincount(checks % 5).min() >= 4


def test_words_alone_label_blanks_empty_before_siglip2_and_never_discard_them(by_words, card):
    verdicts = list(by_words.classify(card[0]))
    assert [each.labels for each in verdicts] == [
        [name.replace("empty", "Blank")] for name in card[1].values()
    ]
    prices = [each.trace.price * by_words.trained.full_price for each in verdicts if each.labels == ["Blank"]]
    assert np.median(prices) < 125
    assert "ignored" not in {
        each.status for each in by_words.tune(costs={"Blank": "ignore"}).classify(card[0])
    }


def test_a_subject_that_stays_for_long_is_no_clear_blank(by_words):
    still = [visited(scene(light=1 + number / 100), 90, 90, 80) for number in range(10)]
    blanks = [scene(light=1 + number / 100) for number in range(14)]
    verdicts = list(by_words.classify(still + blanks))
    assert [each.labels for each in verdicts] == [["flower"]] * 10 + [["Blank"]] * 14


def test_a_reference_runs_the_network_only_once(taught, card, monkeypatch):
    network, runs = PRESENCE_VIEW.patches.dinov2.network, []
    monkeypatch.setattr(
        network, "run_each", lambda squares, run=network.run_each: runs.extend(squares) or run(squares)
    )
    known, _ = presence(taught, [Item(path, path) for path in list(card[1])[:14]])
    assert known.all() and len(runs) == 14
