"""Zones of photos, videos and frames."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image
from stream import rig

import foresift
from foresift.errors import ForesiftError, UsageError
from foresift.sources.kinds import PICTURES, Reading
from foresift.sources.live.address import parse_address
from foresift.sources.zones import parse_zones
from foresift.stream.options import RunOptions
from foresift.stream.run import run

ZONES = parse_zones(["left=0,0,0.5,1", "right=0.5,0,0.5,1"])


def pair(left, right, seed=0):
    return np.hstack([rig.draw(left, 0), rig.draw(right, seed)])


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """The left half stands still, while the right one changes in every frame."""
    frames = [pair("red", "blue" if step < 6 else "green", step) for step in range(12)]
    return rig.write_video(tmp_path_factory.mktemp("zones") / "v.mp4", frames, rate=2, g="20")


def test_each_zone_of_a_video_has_its_own_verdicts_reuse_and_events(model, clip, tmp_path):
    options = RunOptions(model, (str(clip),), str(tmp_path / "o.jsonl"), zones=ZONES, workers=1)
    assert run(options).tally.reused == 11
    found = [(row["time"], row["zone"], *row["labels"]) for row in rig.lines(tmp_path / "o.jsonl")]
    assert found[:2] == [(0, "left", "red"), (0, "right", "blue")] and found[23:] == [(5.5, "right", "green")]
    expected = [("right", "blue", 0, 2.5), ("left", "red", 0, 5.5), ("right", "green", 3, 5.5)]
    frames = [item.content for item in Reading(PICTURES).items(str(clip))]
    for source in (clip, frames):
        events = foresift.load(model).events(source, zones=dict(ZONES), workers=1)
        assert [(event.zone, event.label, event.start, event.end) for event in events] == expected


def test_a_video_goes_on_between_two_zones_of_a_frame(clip):
    reading = Reading(PICTURES, 32, zones=ZONES)
    (entry,) = reading.entries(str(clip))
    assert [item.part for item in reading.expand(entry, 7)] == [item.part for item in reading.expand(entry)][
        7:
    ]


def test_zones_of_photos_are_upright_and_each_has_its_sequence(pooling, tmp_path):
    (folder := tmp_path / "card").mkdir()
    for number, second in enumerate([0, 1, 2, 60, 61]):
        (exif := rig.taken_at(second))[ExifTags.Base.Orientation] = 3
        photo = Image.fromarray(pair("red", "blue", number)[::-1, ::-1])
        photo.save(folder / f"{number}.jpg", quality=95, exif=exif)
    options = RunOptions(
        pooling, (str(folder),), str(tmp_path / "o.jsonl"), resume=True, zones=ZONES, workers=1
    )
    run(options)
    rows = rig.lines(tmp_path / "o.jsonl")
    assert [(row["zone"], *row["labels"]) for row in rows] == [("left", "red"), ("right", "blue")] * 5
    assert [row["sequence"] for row in rows] == [str(folder / "0.jpg")] * 6 + [str(folder / "3.jpg")] * 4
    assert run(options).fresh == 0
    with pytest.raises(ForesiftError, match="--zone changed"):
        run(replace(options, zones=ZONES[:1]))
    run(replace(options, output=str(tmp_path / "e.jsonl"), events=True))
    events = [(row["zone"], row["photos"]) for row in rig.lines(tmp_path / "e.jsonl")]
    assert events == [("left", 3), ("right", 3), ("left", 2), ("right", 2)]


def test_a_cameras_zones_are_no_part_of_its_name_and_it_never_sees_them():
    address = parse_address("rtsp://me:pw@127.0.0.1/a?zone=1&zone=lawn=0,0.5,1,0.5&zone=key%3D0%2C0%2C1%2C1")
    assert (address.name, address.url) == ("rtsp://127.0.0.1/a?zone=1", "rtsp://me:pw@127.0.0.1/a?zone=1")
    assert dict(parse_zones(address.zones)) == {"lawn": (0, 0.5, 1, 0.5), "key": (0, 0, 1, 1)}


@pytest.mark.parametrize(
    ("texts", "said"),
    [
        (["a=10,20,300,200"], "as fractions"),
        (["a=0.6,0,0.6,1"], "not inside"),
        (["a=0,0,nan,1"], "not inside"),
        (["a=0,0,1"], "four numbers"),
        (["=0,0,1,1"], "no name"),
        (["a=0,0,1,1"] * 2, "Two zones"),
    ],
)
def test_wrong_zones_are_refused(texts, said):
    with pytest.raises(UsageError, match=said):
        parse_zones(texts)
