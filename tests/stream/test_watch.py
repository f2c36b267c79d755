"""A watched folder."""

import os
import time
from contextlib import closing

from stream import rig

from foresift.sources.decoders import Decoders
from foresift.sources.kinds import PICTURES, Reading
from foresift.sources.live import watch as watch_source


def names(output):
    return [os.path.basename(row["id"]) for row in rig.lines(output)]


def test_half_written_files_wait_and_a_resumed_run_repeats_none(model, tmp_path):
    folder, output, photo = rig.write_photos(tmp_path / "in", 1), tmp_path / "out.jsonl", rig.jpeg("blue")
    arguments = ("run", model, folder, "--watch", "--resume", "-o", output, "--workers=1")
    with rig.started(*arguments) as process:
        rig.until(lambda: names(output))
        (folder / "a-half.jpg").write_bytes(photo[:1000])
        (folder / "b-whole.jpg").write_bytes(photo)
        rig.until(lambda: "b-whole.jpg" in names(output))
        assert "a-half.jpg" not in names(output)
        (folder / "a-half.jpg").write_bytes(photo)
        rig.until(lambda: "a-half.jpg" in names(output))
        rig.stop(process)
    (folder / "0-while-away.jpg").write_bytes(photo)
    video = rig.write_video(folder / "z.mp4", rig.scenes(["red"], 2), rate=2)
    os.utime(video, (time.time() - 60,) * 2)
    with rig.started(*arguments) as process:
        rig.until(lambda: len(names(output)) >= 6)
        rig.stop(process)
    assert names(output) == [
        "00000-red.jpg",
        "b-whole.jpg",
        "a-half.jpg",
        "0-while-away.jpg",
        "z.mp4",
        "z.mp4",
    ]
    assert not any(row["error"] for row in rig.lines(output))


def test_a_video_goes_on_where_it_was_and_a_broken_file_comes_in_the_end(tmp_path, monkeypatch):
    for name in ("QUIET_SECONDS", "LONG_QUIET_SECONDS", "BROKEN_SECONDS"):
        monkeypatch.setattr(watch_source, name, 0.0)
    rig.write_video(tmp_path / "v.mp4", rig.scenes(["red"], 3), rate=2)
    with closing(Decoders(Reading(PICTURES, 64), most=2)) as decoders:
        first, second = (watch_source.WatchSource(str(tmp_path), [], decoders) for _ in range(2))
        first.written(next(first.arrivals()).position)
        (tmp_path / "a.jpg").write_bytes(b"broken")
        second.restore(first.state())
        items = (arrival.item for arrival in second.arrivals() if arrival.item)
        found = [(os.path.basename(item.id), item.time) for item in (next(items) for _ in range(3))]
    assert found == [("v.mp4", 0.5), ("v.mp4", 1.0), ("a.jpg", None)]
