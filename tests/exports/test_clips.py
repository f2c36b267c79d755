"""Events become tables and clips."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from exports.records import placed, table, written
from sources.media import clock_frame, time_shown, tone
from stream import rig

from foresift import ForesiftError, export
from foresift.sources.origin import stamp_of
from foresift.stream.options import RunOptions
from foresift.stream.run import run


def film(name, codec, key_frames, sound):
    """Fourteen seconds whose picture tells the time."""
    with av.open(name, "w") as container:
        options = {"x264-params": f"keyint={key_frames}:scenecut=0"} if codec == "libx264" else {}
        video, audio = (
            container.add_stream(codec, 5, options),
            container.add_stream(sound, 8000, layout="mono"),
        )
        video.width, video.height, video.pix_fmt = 96, 64, "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for number in range(70):
            container.mux(video.encode(av.VideoFrame.from_ndarray(clock_frame(number / 5), "rgb24")))
            samples = av.AudioFrame.from_ndarray(tone(0.2, 8000).astype(np.float32)[None], "fltp", "mono")
            samples.sample_rate, samples.pts, samples.time_base = 8000, 1600 * number, Fraction(1, 8000)
            container.mux(audio.encode(samples))
        container.mux([*video.encode(), *audio.encode()])
    return name


def event(path, start, end, **more):
    said = {"id": path, "label": "fox", "start": start, "end": end, "score": 0.9, "error": None}
    return said | {"path": path, "group": "oak", "taken": None, "origin": {"stamp": stamp_of(path)}} | more


def frames(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.mark.parametrize(
    ("name", "codec", "key_frames", "sound", "first", "is_copy"),
    [
        ("v.mp4", "libx264", 10, "aac", 4.0, True),
        ("v.ts", "libx264", 10, "aac", 4.0, True),
        ("v.avi", "mjpeg", 1, "pcm_s16le", 5.0, True),
        ("v.mp4", "libx264", 250, "aac", 5.0, False),
    ],
)
def test_a_clip_holds_its_event_with_a_little_before_and_after(
    name, codec, key_frames, sound, first, is_copy
):
    [clip] = export(written(event(film(name, codec, key_frames, sound), 7.0, 8.0)), "clips").iterdir()
    cut = frames(clip)
    assert clip.stem == "v-00007.0s-fox"
    assert time_shown(cut[0]) == pytest.approx(first, abs=0.15) and 9.7 < time_shown(cut[-1]) < 11
    assert np.array_equal(cut[3], frames(name)[round(5 * first) + 3]) == is_copy
    with av.open(str(clip)) as container:
        heard = sum(frame.samples for frame in container.decode(audio=0)) / 8000
    assert heard == pytest.approx(10 - first, abs=0.5)


@pytest.mark.parametrize("name", ["events.jsonl", "events.csv"])
def test_the_events_of_a_run_are_cut(model, name):
    rig.write_video(Path("v.mp4"), rig.scenes(["red", "blue"], 14), rate=2)
    run(RunOptions(str(model), ("v.mp4",), name, events=True, workers=1))
    clips = sorted(export(name, "clips").iterdir())
    assert [clip.name for clip in clips] == ["v-00000.0s-red.mp4", "v-00007.0s-blue.mp4"]
    assert [frames(clip)[8].mean(axis=(0, 1)).argmax() for clip in clips] == [0, 2]


def test_frames_are_joined_into_clips_and_a_changed_video_is_not_cut():
    for name in ("a.mp4", "b.mp4"):
        film(name, "libx264", 10, "aac")
    seen = (
        placed(name, "oak", None, "fox", time=time, origin={"stamp": stamp_of(name)})
        for name in ("a.mp4", "b.mp4")
        for time in (0.5, 1, 2.5, 13)
    )
    name = written(*seen)
    film("a.mp4", "libx264", 5, "aac")
    with pytest.raises(ForesiftError, match=r"Wrote 2 clips.*a\.mp4 \(it has changed"):
        export(name, "clips", "clips")
    assert sorted(path.name for path in Path("clips").iterdir()) == [
        "b-00000.5s-fox.mp4",
        "b-00013.0s-fox.mp4",
    ]


def test_events_as_a_table_and_as_visits():
    burst = {"taken": "2024-05-01T21:00:00", "photos": 3}
    name = written(
        event("1.jpg", 1714597200.0, 1714597204.0, **burst),
        event("v.mp4", 10.0, 25.0, taken="2024-05-01T21:10:10", zone="lawn"),
        event("v.mp4", 10.0, 12.0, taken="2024-05-01T21:10:10", zone="lawn", label="owl"),
    )
    assert table(export(name))[["time", "start", "end", "zone", "label"]].values.tolist() == [
        ["21:00:00", "", "", "", "fox"],
        ["21:10:10", "10.0", "25.0", "lawn", "fox"],
        ["21:10:10", "10.0", "12.0", "lawn", "owl"],
    ]
    visits = table(export(name, "visits"))
    assert visits.loc[0, "start":"photos"].tolist() == ["2024-05-01 21:00:00", "2024-05-01 21:10:25", "4"]
    with pytest.raises(ForesiftError, match="holds events"):
        export(name, "megadetector")
