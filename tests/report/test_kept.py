"""`eval` keeps little of each photo, and loses nothing by that."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from report.test_unseen import card, frame

import foresift
from foresift.model.pooling import MOTIONS, THUMBNAIL, Pooling
from foresift.training.data.sequences import find_sequences


def test_what_is_kept_of_the_counted_photos_is_what_they_give_anew(tmp_path):
    """Thumbnails wait on disk, and the rows of learned photos are overwritten."""
    train = card(tmp_path / "train", range(24), (0, 1))
    model = foresift.train(train, views=["color"])
    test = card(tmp_path / "later", range(100, 106), (0, 1, 2))
    for path in test.glob("*/*"):  # By name, the labels then take turns, as on a card.
        path.rename(path.with_name(path.name.removeprefix("later-")))
    shutil.copy(train / "deer/train-1-a.jpg", test / "deer/0.jpg")
    evaluation = model.evaluate(test)
    anew = evaluation.data.with_views([*model.trained.views_of(model.stages[0]), THUMBNAIL])
    assert (evaluation.items, list(evaluation.data.features)) == (18, ["color"])
    assert np.array_equal(evaluation.data.features["color"], anew.features["color"])
    assert np.array_equal(evaluation.sequences.positions, find_sequences(anew).positions)
    assert len(set(evaluation.sequences.numbers)) < 18


def test_photos_in_folders_of_their_labels_are_judged_as_on_their_card(tmp_path):
    plain = foresift.train(card(tmp_path / "train", range(24), (0, 1)), views=["color"])
    pooling = Pooling(np.array([0.2, 0.8, 0.0]), np.zeros((2 + MOTIONS, 2)))
    model = replace(plain, trained=replace(plain.trained, pooling=pooling))
    (tmp_path / "card").mkdir()
    for number, kind in enumerate(["fox", "fox", "deer"] * 4):
        frame(100 + number // 3, number, kind).save(path := tmp_path / "card" / f"{number:02}.jpg")
        (tmp_path / "sorted" / kind).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "sorted" / kind)
    on_card = {Path(each.id).name: each.scores for each in model.classify(tmp_path / "card")}
    evaluation = model.evaluate(tmp_path / "sorted")
    assert {Path(each.id).name: each.scores for each in evaluation.verdicts} == on_card
    ids = [each.item.id for each in evaluation.data.examples]
    assert [each.id for each in evaluation.verdicts] == ids == sorted(ids)
    anew = evaluation.data.with_views([*model.trained.views, THUMBNAIL])
    assert np.array_equal(evaluation.data.features["color"], anew.features["color"])
    assert np.array_equal(evaluation.sequences.positions, find_sequences(anew).positions)
