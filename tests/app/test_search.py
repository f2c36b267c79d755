"""Searching by words and by an example, with the real network, against a plain sort of all scores."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from samples import foresift_command
from stream import rig

import foresift
from foresift.sources.item import Item, Part
from foresift.views.backbones.backbone import BackboneView
from foresift.views.search import best_hits
from foresift.views.store import Block


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    for colour in ("red", "green", "yellow"):
        Image.new("RGB", (64, 48), colour).save(folder / f"{colour}.jpg")
    (folder / "broken.jpg").write_bytes(b"\xff\xd8\xff no photo")
    frames = [np.asarray(Image.new("RGB", (64, 48), colour)) for colour in ("green", "blue")]
    rig.write_video(folder / "clip.mp4", frames, rate=1)
    return folder


def test_words_find_a_photo_and_a_moment(archive):
    done = foresift_command("search", archive, "--text", "plain blue", "-n", 2)
    first, second = map(json.loads, done.stdout.splitlines())
    assert (first["id"], first["time"]) == (str(archive / "clip.mp4"), 1.0) and "time" not in second
    assert first["score"] > second["score"] and "broken.jpg" in done.stderr
    assert foresift.search(archive, text="plain yellow", n=1)[0].id == str(archive / "yellow.jpg")


def test_only_new_files_are_read_and_hits_are_copied_but_not_found_again(archive, tmp_path, monkeypatch):
    example = shutil.copy(archive / "red.jpg", tmp_path / "example.jpg")
    foresift.search(archive, like=example)
    seen, extract = [], BackboneView.extract
    monkeypatch.setattr(
        BackboneView, "extract", lambda view, batch: seen.extend(batch) or extract(view, batch)
    )
    Image.new("RGB", (64, 48), "#e00000").save(archive / "new.jpg")
    for _ in range(2):
        hits = foresift.search(archive, like=example, n=2, sort_into=archive / "found")
        assert [hit.id for hit in hits] == [str(archive / "red.jpg"), str(archive / "new.jpg")]
    assert len(seen) == 1 and hits[0].score == pytest.approx(1, abs=1e-4)
    assert sorted(path.name for path in archive.glob("found/*.jpg")) == ["new.jpg", "red.jpg"]


def test_the_best_of_many_blocks_and_one_hit_for_each_moment():
    scores = np.random.default_rng(0).random(300).astype(np.float32)
    photos = [
        Block([Item(str(n)) for n in range(at, at + 100)], scores[at : at + 100, None])
        for at in (0, 100, 200)
    ]
    assert [int(hit.id) for hit in best_hits(photos, np.ones(1), 20)] == np.argsort(-scores)[:20].tolist()
    times = np.arange(60.0)
    peaks = np.maximum(1 - abs(times - 12) / 8, 0.5 - abs(times - 40) / 16)
    video = Block([Item("v", part=Part(time)) for time in times], peaks[:, None])
    assert [hit.time for hit in best_hits([video], np.ones(1), 2)] == [12, 40]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({}, "either"),
        ({"text": "a", "like": "b"}, "either"),
        ({"text": " "}, "empty"),
        ({"like": "no.jpg"}, "example"),
    ],
)
def test_a_query_that_makes_no_sense_is_refused(tmp_path, query, cause):
    with pytest.raises(foresift.UsageError, match=cause):
        foresift.search(tmp_path, **query)
