"""The store of folders' vectors gives what computing gives, and reads each file once."""

import builtins
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from stream.rig import jpeg, scenes, write_photos, write_video

from foresift.sources.item import Item, Part
from foresift.sources.kinds import PICTURES, Reading
from foresift.views.catalogue import choose_views
from foresift.views.features import Features
from foresift.views.store import VectorStore

[COLOR] = choose_views(["color"], PICTURES)
READING = Reading(PICTURES, COLOR.size)


@pytest.fixture
def counted(tmp_path, monkeypatch):
    """The colour view, and the list of what it has been asked for. The cache of views holds next to nothing."""
    monkeypatch.setenv("FORESIFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("foresift.views.cache.ViewCache.get", lambda _self, _key: None)
    calls = []
    return replace(COLOR, function=lambda picture: calls.append(1) or COLOR.function(picture)), calls


def scan(folder, view, errors=None):
    with closing(VectorStore()) as store:
        blocks = list(store.scan(READING.entries(str(folder)), view, READING, errors=errors))
    return {
        (item.id, item.time): row.tolist()
        for each in blocks
        for item, row in zip(each.items, each.vectors, strict=True)
    }


def computed(folder):
    items = [item for item in READING.items(str(folder)) if not item.id.endswith("bad.jpg")]
    rows = Features(items, READING).take([COLOR])[1]["color"]
    return {(item.id, item.time): row.tolist() for item, row in zip(items, rows, strict=True)}


def test_only_new_and_changed_files_are_read(counted, tmp_path, monkeypatch):
    (view, calls), folder, errors = counted, write_photos(tmp_path / "photos", 5), []
    write_video(folder / "clip.mp4", scenes(["red", "blue"], 10))
    (folder / "bad.jpg").write_bytes(b"\xff\xd8\xff")
    assert scan(folder, view, errors) == (first := computed(folder)) and len(calls) == 9
    assert [item.id for item in errors] == [str(folder / "bad.jpg")] and errors[0].error

    opened, real = set(), builtins.open
    with monkeypatch.context() as patch:
        patch.setattr(
            builtins, "open", lambda name, *more, **keys: opened.add(name) or real(name, *more, **keys)
        )
        assert scan(folder, view) == first
    assert {name for name in opened if str(folder) in str(name)} == {str(folder / "bad.jpg")}

    (folder / "00000-red.jpg").write_bytes(jpeg("blue", 50))
    (folder / "00001-green.jpg").unlink()
    (folder / "new.jpg").write_bytes(jpeg("green", 51))
    moved = shutil.move(folder, tmp_path / "moved")
    assert scan(moved, view) == computed(moved) and len(calls) == 11


def test_features_share_the_store_with_a_scan(counted, tmp_path):
    (view, calls), folder = counted, write_photos(tmp_path / "photos", 3)
    whole = list(READING.entries(str(folder)))
    items = [*whole, replace(whole[0], part=Part(box=(0, 0, 40, 40))), Item("gone", str(folder / "gone.jpg"))]
    scan(folder, view)
    for _ in range(2):
        with closing(VectorStore()) as store:
            stored, plain = store.features(items, READING), Features(items, READING)
            good, rows = stored.take([view])
            assert good == [0, 1, 2, 3] and np.array_equal(rows["color"], plain.take([COLOR])[1]["color"])
            assert stored.digest(1) == plain.digest(1) and stored.digest(3) != stored.digest(0)
    assert len(calls) == 4


def test_a_gpus_vectors_are_kept_apart(counted, tmp_path, monkeypatch):
    (view, calls), folder = counted, write_photos(tmp_path / "photos", 2)
    for gpu in (True, False, True, False):
        monkeypatch.setattr("foresift.views.store.on_gpu", lambda _views, gpu=gpu: gpu)
        scan(folder, view)
    assert len(calls) == 4


@pytest.mark.parametrize(("megabytes", "left"), [("1", 3), ("100", 6)])
def test_a_full_store_drops_only_files_that_have_gone_or_changed(
    counted, tmp_path, monkeypatch, megabytes, left
):
    monkeypatch.setenv("FORESIFT_CACHE_MB", megabytes)
    (view, calls), folder = counted, write_photos(tmp_path / "photos", 5)
    large = replace(view, function=lambda picture: np.resize(view.function(picture), 100_000))
    scan(folder, large)
    first, second, third, moved, _ = sorted(folder.iterdir())
    first.unlink(), second.unlink(), third.write_bytes(jpeg("blue", 77)), moved.rename(folder / "moved.jpg")
    assert scan(folder, large) == scan(folder, large) and len(calls) == 6
    with closing(sqlite3.connect(tmp_path / "cache/folders-1.sqlite")) as database:
        assert database.execute("SELECT count(*) FROM vectors").fetchone() == (left,)


@pytest.mark.parametrize("change", ["unplugged", "unmounted", "permissions"])
def test_a_full_store_keeps_the_files_that_may_come_back(counted, tmp_path, monkeypatch, change):
    monkeypatch.setenv("FORESIFT_CACHE_MB", "1")
    (view, calls), drive = counted, write_photos(tmp_path / "drive", 3)
    large = replace(view, function=lambda picture: np.resize(view.function(picture), 100_000))
    scan(drive, large)
    if change == "permissions":
        for file in drive.iterdir():
            file.chmod(0o444)
    else:
        drive.rename(tmp_path / "away")
    if change == "unmounted":
        drive.mkdir()
    (other := tmp_path / "other").mkdir(), (other / "new.jpg").write_bytes(jpeg("blue", 77))
    scan(other, large)
    if change != "permissions":
        (tmp_path / "away").replace(drive)
    assert len(scan(drive, large)) == 3 and len(calls) == 4
