"""Info bars are found, cut off before any view, and nothing else is."""

import io
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from trap import samples, scene, with_bar

import foresift
from foresift.sources.item import Item
from foresift.sources.kinds import PICTURES, Reading
from foresift.views.cache import ViewCache
from foresift.views.classic import PIXELS_VIEW
from foresift.views.features import Features
from foresift.views.subject.bars import find_bars

TEXT = "41F    ELK CREEK    05/01/2024  09:15PM"
READING = Reading(PICTURES, 224)


def jpeg(picture):
    picture.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def found(picture):
    return find_bars(PICTURES.decode(Item("", jpeg(picture)), READING).image)


def vector(content, reading=READING, cache=None):
    features = Features([Item("", content)], reading, cache)
    return features.take([PIXELS_VIEW])[1]["pixels"][0], bool(features.computed)


@pytest.mark.parametrize("light", [1.0, 0.15, 0.0])
@pytest.mark.parametrize("height", [0.04, 0.07, 0.1])
@pytest.mark.parametrize("top", [False, True])
def test_a_black_bar_is_found_by_day_and_by_night(light, height, top):
    above, below = found(with_bar(scene((1280, 720), light), TEXT, height=height, top=top))
    own, other = (above, below) if top else (below, above)
    assert other == 0 and 0.8 * 360 * height <= own <= 360 * height + 3


def test_white_bars_and_two_bars_are_found():
    picture = with_bar(scene((1280, 720)), TEXT, ground="white", ink="black")
    assert found(with_bar(picture, TEXT, top=True, height=0.05)) == pytest.approx((18, 25), abs=2)


def test_photos_letterboxes_pages_and_slides_have_none():
    page, slide = Image.new("RGB", (600, 400), "white"), Image.new("RGB", (600, 400))
    ImageDraw.Draw(page).text((20, 4), TEXT, "black", ImageFont.load_default(20))
    ImageDraw.Draw(slide).text((20, 28), TEXT, "white", ImageFont.load_default(20))
    tiny = Image.new("RGB", (1, 1))
    for picture in (*samples(), with_bar(scene((1280, 720)), ""), page, slide, tiny):
        assert found(picture) == (0, 0)


def test_the_views_do_not_see_the_stations_name():
    one, other = (jpeg(with_bar(scene((1280, 720)), text)) for text in (TEXT, "CAMERA 07  05/01/2024"))
    assert np.array_equal(vector(one)[0], vector(other)[0])
    whole = replace(READING, trim=False)
    assert not np.array_equal(vector(one, whole)[0], vector(other, whole)[0])


def test_only_a_photo_with_no_bar_shares_its_cached_vectors_with_models_that_saw_bars():
    plain, barred = jpeg(scene((640, 480))), jpeg(with_bar(scene((640, 480)), TEXT))
    with closing(ViewCache()) as cache:
        before = [vector(each, replace(READING, trim=False), cache)[0] for each in (plain, barred)]
        (same, anew), (cut, cut_anew) = (vector(each, READING, cache) for each in (plain, barred))
        assert np.array_equal(same, before[0]) and not anew
        assert np.array_equal(cut, vector(barred)[0]) and cut_anew
        assert np.array_equal(vector(barred, replace(READING, trim=False), cache)[0], before[1])


def test_released_models_still_see_the_whole_picture():
    models = map(foresift.load, (Path(__file__).parents[1] / "fixtures").glob("format-[12]/*.sift"))
    assert {model.reading.trim for model in models if model.kind is PICTURES} == {False}
