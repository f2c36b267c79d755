"""Workers and decoders that die or hang."""

import os
from concurrent.futures import Future
from contextlib import closing

import psutil
import pytest
from stream import rig

import foresift
from foresift.engines.local import LocalEngine
from foresift.model.classifying import ActivePolicy
from foresift.model.verdict import Verdict
from foresift.sources.decoders import Decoders
from foresift.sources.item import Item
from foresift.sources.kinds import PICTURES, Reading
from foresift.stream.options import RunOptions
from foresift.stream.run import run

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def newest_child():
    return max(psutil.Process().children(), key=psutil.Process.create_time)


def test_a_file_that_crashes_the_decoder_is_one_error(model, tmp_path):
    folder = rig.write_photos(tmp_path / "in", 12)
    (folder / "00005-x.jpg").write_bytes(rig.jpeg("red", 99, comment="crash"))
    for name in ("crash.mp4", "sound.mp4"):
        rig.write_video(folder / name, rig.scenes(["red"], 3), rate=2)
    output = tmp_path / "out.jsonl"
    done = rig.call("run", model, folder, "-o", output, "--workers=1", env=rig.with_faults(tmp_path))
    failed = {os.path.basename(row["id"]): row["error"] for row in rig.lines(output) if row["error"]}
    assert list(failed) == ["00005-x.jpg", "crash.mp4"] and all("crashed" in text for text in failed.values())
    assert done.returncode == 0 and len(rig.lines(output)) == 12 + 2 + 3


def test_a_hang_is_one_error_and_a_killed_worker_none(model, photos, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(rig.with_faults(tmp_path)["PYTHONPATH"].split(os.pathsep)[0])
    loaded, items = foresift.load(model), [Item(path.name, str(path)) for path in sorted(photos.iterdir())]
    policy = ActivePolicy(loaded.policy)
    with closing(LocalEngine(loaded, workers=1, patience=2)) as engine:
        first, hung, last = engine.submit(
            [items[0], Item("x", rig.jpeg("red", comment="hang")), items[1]], policy
        ).result()
        assert "no answer" in hung.error and [first, last] == loaded.classify_batch(items[:2])
        worker = newest_child()
        worker.suspend()
        future = engine.submit(items, policy)
        rig.until(future.running)
        worker.kill()
        assert future.result() == loaded.classify_batch(items)


def test_an_error_is_not_reused_for_unchanged_frames(model, tmp_path, monkeypatch):
    video, usual, failed = (
        rig.write_video(tmp_path / "v.mp4", rig.scenes(["red"], 6), rate=2),
        LocalEngine.submit,
        [],
    )

    def submit(engine, items, *rest):
        """The worker dies twice on the first frame, as when memory is short for a moment."""
        if failed:
            return usual(engine, items, *rest)
        failed.append(Future())
        failed[0].set_result([Verdict.failed(item, "The worker crashed.") for item in items])
        return failed[0]

    monkeypatch.setattr(LocalEngine, "submit", submit)
    outcome = run(RunOptions(model, (str(video),), str(tmp_path / "o.jsonl"), workers=1))
    assert [row["labels"] for row in rig.lines(tmp_path / "o.jsonl")] == [[]] + [["red"]] * 5
    assert (outcome.tally.errors, outcome.tally.reused) == (1, 4)


def test_a_killed_decoder_goes_on_where_it_was(tmp_path):
    video = rig.write_video(tmp_path / "v.mp4", rig.scenes(["red", "blue"], 20), rate=2)
    with closing(Decoders(Reading(PICTURES, 64, reuse=True), most=1)) as decoders:
        pieces = decoders.expand(Item("v", str(video)))
        times = [next(pieces)[0].time for _ in range(3)]
        newest_child().kill()
        times += [item.time for item, _ in pieces]
    assert times == [number / 2 for number in range(40)]
