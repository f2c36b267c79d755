"""Each item knows its file, station and time, and its verdict carries them."""

import json
import shutil
from datetime import datetime

import numpy as np
import pytest
from PIL import Image
from samples import make_pictures
from sources.media import write_video

import foresift
from foresift.model.verdict import Verdict
from foresift.sources.labelled import read_labelled
from foresift.sources.origin import group_below, stamp_of


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return foresift.train(make_pictures(tmp_path_factory.mktemp("data")), {"views": "classic"}, workers=1)


def photo(path, taken):
    exif = Image.Exif()
    exif[271], exif[274], exif.get_ifd(0x8769)[36867] = "Browning", 6, taken
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (64, 48), "red").save(path, exif=exif)
    return str(path)


def test_a_verdict_has_its_file_station_and_time(model, tmp_path):
    path = photo(tmp_path / "oak/DCIM/100RECNX/1.JPG", "2024:05:01 21:00:03")
    (tmp_path / "elm").mkdir()
    stamped = {"creation_time": "2024-05-02T06:00:00Z"}
    write_video(
        tmp_path / "elm/2.mp4", np.arange(10) / 10, prepare=lambda s: s.container.metadata.update(stamped)
    )
    first, second, still = model.classify(tmp_path, workers=1)
    assert (still.path, still.group, still.taken) == (path, "oak", datetime(2024, 5, 1, 21, 0, 3))
    assert (still.origin.camera, still.origin.size) == ("Browning", (48, 64))
    assert (first.group, first.origin.size, first.origin.frame_rate) == ("elm", (96, 64), 10)
    assert (second.taken - first.taken).total_seconds() == second.time == 0.5
    assert still.to_dict()["taken"] == "2024-05-01T21:00:03"
    for verdict in (second, still):
        read = Verdict.from_dict(json.loads(json.dumps(verdict.to_dict())))
        assert read.origin == verdict.origin._replace(size=None)


def test_a_sheet_states_the_station_and_the_sequence(model, tmp_path):
    photo(tmp_path / "1.JPG", "2024:05:01 21:00:03")
    (sheet := tmp_path / "sheet.csv").write_text("path,label,site,sequence\n1.JPG,red,oak,s7\n")
    [verdict], [example] = model.classify(sheet, workers=1), read_labelled(sheet).examples
    assert verdict.origin == example.item.origin
    assert (verdict.group, verdict.origin.sequence, verdict.taken.hour) == ("oak", "s7", 21)


def test_a_stamp_follows_the_content(tmp_path):
    content = np.random.default_rng(0).bytes(200_000)
    (tmp_path / "a").write_bytes(content)
    assert stamp_of(str(shutil.copyfile(tmp_path / "a", tmp_path / "b"))) == stamp_of(content)
    changed = [content[:place] + b"changed" + content[place + 7 :] for place in (0, 100_000, 199_000)]
    assert len({*map(stamp_of, [content, content + b"\0", *changed])}) == 5
    assert stamp_of(str(tmp_path / "gone")) is None


@pytest.mark.parametrize("ending", ["tif", "bmp"])
def test_eval_tells_uncompressed_pictures_apart_whose_edges_and_middle_are_blank(tmp_path, ending):
    random = np.random.default_rng(0)
    for number in range(24):
        pixels, channel = np.zeros((400, 400, 3), np.uint8), number % 2
        pixels[30:170, :, channel] = np.kron(random.integers(50, 256, (7, 20)), np.ones((20, 20)))
        folder = tmp_path / ("train" if number < 16 else "test") / ("red", "green")[channel]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{100 * number}.{ending}")
    result = foresift.train(tmp_path / "train", views="color", workers=1).evaluate(
        tmp_path / "test", workers=1
    )
    assert (result.items, result.trained_on) == (8, 0)


@pytest.mark.parametrize(
    ("parent", "folders", "group"),
    [
        ("survey/oak/2024/DCIM", ["survey"], "oak"),
        ("survey/oak/DCIM/100RECNX", ["survey/oak"], "oak"),
        ("may/oak", ["may", "june"], "may/oak"),
        ("north/cam1", ["north/cam1", "south/cam1"], "north/cam1"),
        ("north/cam1/DCIM", ["north/cam1/DCIM", "south/cam2"], "cam1"),
    ],
)
def test_the_station_is_the_first_folder_below_the_source(parent, folders, group):
    assert group_below(parent, folders[0], tuple(folders)) == group
