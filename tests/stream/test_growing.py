"""Folders and tables that change: between runs, during one, and under --watch."""

import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from samples import draw_rows, write_table
from stream import rig

from foresift.sources.live import watch
from foresift.stream.options import RunOptions
from foresift.stream.run import run

OUTPUT = Path("out.jsonl")


@pytest.fixture
def options(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rig.write_photos(Path("in/b"), 2)
    return RunOptions(model, ("in",), str(OUTPUT), resume=True, workers=1)


@pytest.fixture
def row_options(options, row_model):
    shutil.rmtree("in/b")
    row_model.save("rows.sift")
    return replace(options, model="rows.sift")


def ids(start=0):
    return [Path(row["id"]).as_posix() for row in rig.lines(OUTPUT)[start:]]


def table_lines(count):
    return write_table(Path("all.csv"), draw_rows(["cat"] * count, 0)).read_bytes().splitlines(keepends=True)


@contextmanager
def watching(options):
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run, replace(options, watch=True), done.is_set)
        try:
            yield lambda condition: rig.until(lambda: (running.done() and running.result()) or condition())
        finally:
            done.set()
        running.result()


def test_resume_takes_what_is_new_or_changed(options):
    run(replace(options, sources=("in/",)))
    rig.write_photos(Path("in/a"), 1)
    Path("in/b/00001-green.jpg").write_bytes(rig.jpeg("blue"))
    Path("in/b/00000-red.jpg").rename("away")
    outcome = run(replace(options, sources=(os.path.abspath("in"),)))
    assert ids(2) == ["in/a/00000-red.jpg", "in/b/00001-green.jpg"] and rig.lines(OUTPUT)[3]["labels"] == [
        "blue"
    ]
    assert outcome.finished and (outcome.summary["items"], outcome.fresh) == (4, 2)
    Path("away").rename("in/b/00000-red.jpg")
    assert run(options).lanes == ()


def test_a_folder_that_is_renamed_during_the_run_is_not_skipped(options):
    rig.write_photos(Path("in/b"), 30)
    rig.write_photos(Path("in/c/card"), 2)

    def rename():
        if ids() and os.path.exists("in/c/card"):
            os.rename("in/c/card", "in/a")

    assert run(replace(options, batch_size=1), rename).finished
    assert ids(30) == ["in/a/00000-red.jpg", "in/a/00001-green.jpg"]


def test_files_that_were_away_at_their_turn_are_taken_when_they_are_back(options):
    rig.write_photos(Path("in/b"), 30)

    def unplug():
        if ids() and os.path.exists("in/b"):
            os.rename("in/b", "away")

    assert run(replace(options, batch_size=1), unplug).tally.errors > 5
    os.rename("away", "in/b")
    run(options)
    assert sorted(row["id"] for row in rig.lines(OUTPUT) if not row["error"]) == sorted(
        map(str, Path("in/b").iterdir())
    )


def test_appended_rows_alone_get_verdicts_and_an_edited_table_is_done_again(row_options):
    header, *lines = table_lines(8)
    for count in (3, 5):
        Path("in/t.csv").write_bytes(b"".join([header, *lines[:count]]))
        run(row_options)
    assert ids() == [f"in/t.csv#{number}" for number in range(1, 6)]
    Path("in/t.csv").write_bytes(b"".join([header, *lines[1:]]))
    run(row_options)
    assert len(ids(5)) == 7


def test_the_checkpoint_does_not_grow_with_the_files(options):
    run(options)
    small = os.path.getsize("out.jsonl.checkpoint")
    for number in range(500):
        os.link("in/b/00000-red.jpg", f"in/{number}.jpg")
    assert run(options).fresh == 500 and os.path.getsize("out.jsonl.checkpoint") < small + 100


def test_watch_is_added_later_waits_for_whole_files_and_forgets_none(options, monkeypatch):
    photo = rig.jpeg("blue")
    monkeypatch.setattr(watch, "LONG_QUIET_SECONDS", 1.0)
    run(options)
    with watching(options) as until:
        Path("in/half.jpg").write_bytes(photo[:900])
        Path("in/b").rename("away")
        Path("in/whole.jpg").write_bytes(photo)
        until(lambda: ids(2))
        Path("away").rename("in/b")
        rig.write_photos(Path("card"), 1).rename("in/card")
        until(lambda: ids(3))
        Path("in/half.jpg").write_bytes(photo)
        until(lambda: ids(4))
        rig.write_video("in/v.mp4", rig.scenes(["red"], 2), rate=2)
        until(lambda: ids(6))
    assert ids(2) == ["in/whole.jpg", "in/card/00000-red.jpg", "in/half.jpg", "in/v.mp4", "in/v.mp4"]
    assert run(options).fresh == 0 and not any(row["error"] for row in rig.lines(OUTPUT))


def test_without_notifications_files_are_found_and_a_broken_one_comes_in_the_end(options, monkeypatch):
    def refuse(*_, **__):
        raise OSError("OS file watch limit reached")

    monkeypatch.setattr("watchfiles.watch", refuse)
    monkeypatch.setattr(watch, "BROKEN_SECONDS", 2.0)
    with watching(options) as until:
        until(lambda: ids(1))
        Path("in/broken.jpg").write_bytes(b"broken")
        until(lambda: ids(2))
    assert [bool(row["error"]) for row in rig.lines(OUTPUT)] == [False, False, True]


def test_a_file_that_never_rests_gets_verdicts(options):
    def overwrite():
        Path("in/now.jpg").write_bytes(rig.jpeg("green", time.time_ns()))
        time.sleep(0.3)
        return ids().count("in/now.jpg") >= 2

    with watching(options) as until:
        until(overwrite)
    assert {tuple(row["labels"]) for row in rig.lines(OUTPUT) if row["id"].endswith("now.jpg")} == {
        ("green",)
    }


def test_a_table_that_never_rests_gives_each_whole_row_once(row_options, row_model):
    content = b"".join(table_lines(1000))
    with open("in/log.csv", "wb", buffering=0) as log, watching(row_options) as until:

        def append():
            log.write(content[log.tell() :][:73])
            time.sleep(0.05)
            return len(ids()) > 40

        until(append)
    found = [row["scores"] for row in rig.lines(OUTPUT)]
    assert found == [verdict.scores for verdict in row_model.classify("all.csv")][: len(found)]
