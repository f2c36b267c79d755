"""`eval` keeps little of each photo, and loses nothing by that."""

import shutil

import numpy as np
from report.test_unseen import card

import foresift
from foresift.model.pooling import THUMBNAIL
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
