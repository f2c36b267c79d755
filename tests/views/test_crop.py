"""The closer look at the subject."""

import numpy as np
import pytest
from stream import rig
from trap import scene, visited, with_bar

import foresift
from foresift.sources.item import Item, Part, Picture
from foresift.sources.kinds import PICTURES, Reading
from foresift.views.catalogue import SUBJECT_VIEW, built_in_views, choose_views, reading_for
from foresift.views.features import Features
from foresift.views.subject.crop import box_in_pixels, square_around, subject_box

X, Y, SIDE = 1150, 300, 130


@pytest.fixture(scope="module")
def photo():
    return with_bar(visited(scene((1600, 1200)), X, Y, SIDE), "ELK CREEK  05/01/2024", top=True, height=0.1)


@pytest.fixture(scope="module")
def model():
    return foresift.train(concepts=["dahlia", "boat"], unfamiliar=False)


def holds_flower(box, scale=1.0):
    x, y, width, height = np.array(box) / scale
    holds = x <= X and y <= Y and x + width >= X + SIDE and y + height >= Y + SIDE
    return holds and width == pytest.approx(height, abs=6 / scale) and width < 700


def test_the_box_grows_over_connected_patches_only_and_passes_over_a_logo():
    attention = np.zeros((16, 16))
    attention[4:6, 3:8], attention[11, 13], attention[15, 14:] = 1, 0.9, 9
    left, top, right, bottom = np.array(subject_box(attention)) * 16
    assert 1 < left < 3 and 2 < top < 4 and 8 < right < 10 and 6 < bottom < 8


def test_the_square_stays_inside_and_is_none_where_the_subject_fills_the_frame():
    assert square_around((0.95, 0, 1, 0.05), 2.0) == pytest.approx((0.78, 0, 1, 0.44))
    assert square_around((0.05, 0.1, 0.9, 0.9), 4 / 3) is None


def test_the_verdict_says_where_it_looked_in_the_photos_own_pixels(model, photo, tmp_path):
    photo.save(path := tmp_path / "a.jpg")
    (verdict,) = model.classify(path)
    assert verdict.labels == ["dahlia"] and holds_flower(verdict.to_dict()["subject"])


def test_a_frame_of_a_video_gets_a_closer_look_too(model, photo, tmp_path):
    rig.write_video(path := tmp_path / "a.mp4", [np.asarray(photo.resize((960, 720)))])
    (verdict,) = model.classify(path)
    assert holds_flower(verdict.subject, 0.6)


def test_within_a_box_the_subject_is_placed_in_the_whole_photo(photo, tmp_path):
    photo.save(path := tmp_path / "a.jpg")
    item = Item("a", str(path), Part(box=(700, 150, 900, 900)))
    features = Features([item], reading_for(choose_views(["subject"], PICTURES), Reading(PICTURES)))
    assert holds_flower(box_in_pixels(item, features.take([SUBJECT_VIEW.where])[1]["crop"][0]))


def test_a_small_photo_pays_for_and_gets_siglip2_alone(model, photo, monkeypatch):
    small, siglip2 = scene((400, 300)), built_in_views()["siglip2"]
    monkeypatch.setattr(SUBJECT_VIEW.patches.dinov2.network, "run_each", None)
    (verdict,) = model.classify(small)
    assert verdict.subject is None
    assert verdict.trace.price * model.trained.full_price == pytest.approx(siglip2.price)
    assert np.array_equal(SUBJECT_VIEW.extract([Picture(small)]), siglip2.extract([Picture(small)]))
