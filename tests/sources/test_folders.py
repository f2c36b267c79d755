import os
import sys

import pytest
from PIL import Image
from samples import items_from_bytes, read_items
from sources.media import quarters, tone, write_sound, write_video, write_wave

from foresift.errors import ForesiftError
from foresift.sources.folders import walk
from foresift.sources.kinds import PICTURES, SOUND, Reading
from foresift.sources.labelled import read_labelled
from foresift.sources.media.sidecars import sidecars_of, takeout_sidecar

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(*paths):
    for path in paths:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        Image.fromarray(quarters(8, 8)).save(path, "JPEG")


def write(path, content):
    with open(path, "wb") as file:
        file.write(content)


def ids(items):
    return [item.id.replace(os.sep, "/") for item in items]


def test_ids_are_sorted_and_start_as_the_source_was_typed():
    photos("p/b.jpg", "p/a/z.jpg", "p/c/a.jpg", "p/a.jpg")
    for source, start in (("p", "p/"), ("p/", "p/"), ("./p", "./p/")):
        assert ids(walk(source)) == [start + name for name in ("a/z.jpg", "a.jpg", "b.jpg", "c/a.jpg")]


def test_sidecars_are_passed_over_and_content_wins():
    photos("p/a.php", "p/b", "p/c.txt", "p/.hidden/a.jpg", "p/._a.jpg", "p/@eaDir/a.jpg", "p/GOPR1.THM")
    for name in ("a.XMP", "Thumbs.db", "desktop.ini", "a.json", "README", "notes.txt", "labels.csv", "d.jpg"):
        write(f"p/{name}", b"<html>text")
    assert ids(walk("p")) == ["p/a.php", "p/b", "p/c.txt", "p/d.jpg"]


def test_backups_and_the_previews_of_libraries_are_no_photos():
    kept = ["p/@home/a.jpg", "p/Old.photolibrary/Masters/a.jpg", "p/P.photoslibrary/originals/0/a.jpeg"]
    kept += ["p/a.JPG", "p/fox_original.jpg", "p/resources/derivatives/a.jpg"]
    photos(*kept, "p/a.JPG_original", "p/a.JPG.xmp_original", "p/Catalog Previews.lrdata/0/a_320")
    photos("p/P.photoslibrary/resources/derivatives/0/a.jpeg", "p/Old.photolibrary/Thumbnails/a.jpg")
    photos("p/@Recently-Snapshot/a.jpg", "p/.@__thumb/a.jpg")
    for name in ("Catalog.lrcat", "Catalog.lrcat-wal", "P.photoslibrary/Photos.sqlite-wal"):
        write(f"p/{name}", b"SQLite format 3")
    assert ids(walk("p")) == kept
    assert ids(walk("p/P.photoslibrary/")) == [kept[2]]


@pytest.mark.parametrize(
    ("name", "sidecar"),
    [
        ("a.jpg", "a.jpg.json"),
        ("a.jpg", "a.jpg.supplemental-metadata.json"),
        ("a(1).jpg", "a.jpg.supplemental-metadata(1).json"),
        ("a(2).jpg", "a.jpg(2).json"),
        ("a (2).jpg", "a (2).jpg.supplemental-metadata.json"),
        ("PXL_20240501_101500123.PORTRAIT.jpg", "PXL_20240501_101500123.PORTRAIT.jpg.supplement.json"),
        ("x" * 60 + ".jpg", "x" * 46 + ".json"),
    ],
)
def test_a_takeout_sidecar_is_found_under_its_photos_old_and_new_name(name, sidecar):
    for file in (name, sidecar, "a.jpg.supplemental-metadata(3).json", "b.jpg.json"):
        write(file, b"{}")
    [(found, ending)] = sidecars_of([name]).items()
    assert found == sidecar
    os.rename(sidecar, f"new{ending}")
    assert takeout_sidecar("new.jpg") == f"new{ending}"


@posix_only
def test_links_are_followed_but_nothing_is_read_twice():
    photos("p/cat/1.jpg", "p/dog/2.jpg", "outside/3.jpg", "other/4.jpg")
    links = {"p/cat/a": "../dog", "p/dog/up": "../..", "p/dog/self": ".", "p/fox": "../outside"}
    links |= {"outside/back": "../p", "p/fox2": "../outside", "p/gone.jpg": "nowhere", "p/loop": "loop"}
    for link, target in links.items():
        os.symlink(target, link)
    found = list(walk("p"))
    assert ids(found) == ["p/cat/1.jpg", "p/dog/2.jpg", "p/fox/3.jpg", "p/gone.jpg", "p/loop"]
    assert [item.error is not None for item in found] == [False, False, False, True, True]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any bytes as a name")
def test_a_name_that_is_not_utf8_can_be_printed_and_opened():
    photos(os.fsdecode(b"p/caf\xe9/\xff.jpg"))
    [example] = read_labelled("p").examples
    assert (example.item.id, example.labels) == (r"p/caf\xe9/\xff.jpg", ((r"caf\xe9",),))
    assert os.path.isfile(example.item.content)


def test_a_folder_that_cannot_be_read_is_one_error():
    photos("p/a.jpg", "p/b/1.jpg", "p/c.jpg")
    items = walk("p")
    next(items)
    os.rename("p/b", "moved")
    failed, last = items
    assert ids([failed, last]) == ["p/b", "p/c.jpg"]
    assert "Cannot read the folder" in failed.error


def test_folders_name_the_labels(caplog):
    photos("p/cat/other/1.jpg", "p/007/2.jpg", "p/cat/3.jpg", "p/loose.jpg")
    labelled = read_labelled("p")
    assert labelled.kind is PICTURES
    assert [example.labels[0] for example in labelled.examples] == [("007",), ("cat",), ("cat", "other")]
    assert "loose.jpg" in caplog.text
    assert [example.labels for example in read_labelled("p", use="unlabelled").examples] == [()] * 4
    with pytest.raises(ForesiftError, match="no labelled files"):
        read_labelled("p/007")


def test_the_kind_is_that_of_most_files():
    photos("p/owl/cover.jpg")
    write_wave("p/owl/1.wav", tone(0.1, 8000), 8000)
    write_sound("p/owl/2.webm", tone(0.1, 48000), 48000, "libopus")
    assert read_labelled("p").kind is SOUND


def test_a_mixed_folder_gives_frames_and_errors_in_order():
    photos("p/a.jpg", "p/e.jpg")
    write_video("p/b.mp4", [index / 10 for index in range(12)])
    write("p/c.mp4", b"\0\0\0\x18ftypisom")
    write_wave("p/d.wav", tone(0.1, 8000), 8000)

    found = [(item.id[2:], item.time, bool(item.error)) for item in read_items("p", "image")]
    frames = [("b.mp4", time, False) for time in (0, 0.5, 1)]
    expected = [("a.jpg", None, False), *frames, ("c.mp4", None, True), ("d.wav", None, True)]
    assert found == [*expected, ("e.jpg", None, False)]


def test_a_file_of_the_wrong_kind_is_an_error_item():
    photos("p/a.jpg")
    for kind in ("sound", "row"):
        for source in ("p", "p/a.jpg"):
            [item] = read_items(source, kind)
            assert "is an image" in item.error
    [item] = items_from_bytes("upload", b"", "sound")
    assert "empty" in item.error


def test_a_missing_source_is_refused():
    with pytest.raises(ForesiftError, match="no file or folder nowhere"):
        Reading(PICTURES).entries("nowhere")
