"""Runs that each checkpoint format's release left half way, against what it wrote when it ran through."""

import csv
import os
import tarfile
import time
from pathlib import Path

import pytest
from stream import rig

from foresift.errors import ForesiftError
from foresift.stream.options import RunOptions
from foresift.stream.run import run

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(FIXTURES / "runs.tar.gz") as archive:
        archive.extractall(filter="data")


def resume(name, *sources, model="pictures.sift", stopping=lambda: False, **options):
    return run(RunOptions(str(FIXTURES / model), sources, name, resume=True, workers=1, **options), stopping)


def essence(name):
    return [(row["id"], row.get("time"), row["labels"], row["stage"]) for row in rig.lines(Path(name))]


def read_csv(name, *columns):
    with open(name, newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, restkey="beyond the header"))
    return list(rows[-1]), [[row[column] for column in columns] for row in rows]


def test_a_folder_goes_on_inside_its_video_and_takes_a_card_that_came_since():
    os.utime("folder.jsonl.checkpoint")
    time.sleep(0.05)
    rig.write_photos(Path("in/n"), 1)
    summary = resume("folder.jsonl", "in").summary
    found = essence("folder.jsonl")
    assert found.pop(66)[0] == os.path.join("in", "n", "00000-red.jpg") and found == essence(
        "whole-folder.jsonl"
    )
    assert (summary["items"], summary["uncounted"], sum(summary["statuses"].values())) == (73, 10, 63)
    assert resume("folder.jsonl", "in").fresh == 0


def test_a_folder_that_lost_a_file_is_refused():
    os.unlink("in/a/0.jpg")
    with pytest.raises(ForesiftError, match="did not record which files"):
        resume("folder.jsonl", "in/")


def test_an_open_event_goes_on():
    resume("events.jsonl", "in/m.mp4", events=True)
    found, whole = (rig.lines(Path(name)) for name in ("events.jsonl", "whole-events.jsonl"))
    found = [{key: event[key] for key in whole[0]} for event in found]
    assert found == [event | {"score": pytest.approx(event["score"], abs=1e-3)} for event in whole]


@pytest.mark.skipif(os.name != "posix", reason="links need a privilege on Windows")
def test_links_and_columns_stay():
    resume("sorted.csv", "in", sort_into="sorted")
    assert read_csv("sorted.csv", "id", "time", "labels") == read_csv(
        "whole-sorted.csv", "id", "time", "labels"
    )
    assert [path.is_symlink() for path in Path("sorted").rglob("*.jpg")] == [True] * 7


@pytest.mark.parametrize("watch", [True, False])
def test_watched_folders_repeat_nothing(watch):
    resume(
        "watch.jsonl", "in/a", "in", watch=watch, stopping=lambda: watch and len(essence("watch.jsonl")) >= 78
    )
    assert sorted(essence("watch.jsonl"), key=str) == sorted(essence("whole-watch.jsonl"), key=str)


def test_adapted_thresholds_stay_in_force():
    resume("adapt.csv", "rows.csv", model="rows.sift", adapt=True)
    assert read_csv("adapt.csv", "id", "labels", "version") == read_csv(
        "whole-adapt.csv", "id", "labels", "version"
    )


@pytest.mark.parametrize(
    ("name", "model", "source", "options"),
    [
        ("folder.jsonl", "pictures.sift", "in/", {}),
        ("events.jsonl", "pictures.sift", "in/m.mp4", {"events": True}),
        ("adapt.csv", "rows.sift", "rows.csv", {"adapt": True}),
    ],
)
@pytest.mark.parametrize("number", [2, 3])
def test_runs_of_later_formats_go_on(number, name, model, source, options, tmp_path, monkeypatch):
    folder = FIXTURES.with_name(f"format-{number}")
    with tarfile.open(folder / "runs.tar.gz") as archive:
        archive.extractall(tmp_path / "2", filter="data")
    monkeypatch.chdir(tmp_path / "2")
    assert resume(name, source, model=folder / model, **options).fresh
    if name.endswith(".csv"):
        found, whole = (read_csv(each, "id", "labels", "version") for each in (name, f"whole-{name}"))
    else:
        keys = ("id", "time", "labels", "label", "start", "end")
        found, whole = (
            [[*map(row.get, keys)] for row in rig.lines(Path(each))] for each in (name, f"whole-{name}")
        )
    assert found == whole
