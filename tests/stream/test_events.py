"""Events: their bounds, their starts and ends, their snapshots, a camera's trouble, and `Model.events`."""

import itertools
import os
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from stream import rig

import foresift
from foresift.model.step import Judged
from foresift.model.verdict import Verdict
from foresift.sources.item import Part
from foresift.sources.live.health import Examiner
from foresift.sources.media.video import read_video
from foresift.sources.source import Arrival
from foresift.stream import recorder
from foresift.stream.events import EventRules, Events
from foresift.stream.options import RunOptions
from foresift.stream.run import run
from foresift.stream.trouble import Trouble


def take(events, verdict):
    return events.take([Judged(Arrival(None, ends=False), verdict)])


def ended(events):
    return [event for event in events if event.phase == "end"]


def of_signs(signs, times=None, **rules):
    """The starts and ends for frames that show a fox (!), nothing (.), or are unfamiliar but like a fox (?)."""
    events, found = Events(EventRules(**rules)), []
    for sign, at in zip(signs, times or itertools.count(0, 0.5), strict=False):
        scores, part = {"fox": 0.9 * (sign != ".")}, Part(at, at + 1 if rules.get("overlap") else None)
        found += take(
            events, Verdict("v", ["fox"] * (sign == "!"), scores=scores, unfamiliar=sign == "?", part=part)
        )
    return found + events.finish()


def bounds(events):
    return [(event.start, event.end) for event in ended(events)]


def spans(scores, step=0.5, window=None):
    events, found = Events(EventRules(step, overlap=bool(window and step < window))), []
    for number, score in enumerate(scores):
        verdict = Verdict(
            "v",
            ["fox"] if score > 0.5 else [],
            scores={"fox": score},
            part=Part(number * step, window and number * step + window),
        )
        found += take(events, verdict)
    return [(event.start, event.end, event.score) for event in ended(found + events.finish())]


def test_a_hovering_score_is_one_event():
    assert spans([0.0, *([0.52] + [0.45] * 9) * 50, 0.7, 0.0]) == [(0.5, 250.5, 0.7)]


def test_a_short_absence_is_bridged_and_a_long_one_is_not():
    assert spans([0.9, 0.0, 0.0, 0.8] + [0.0] * 8 + [0.6]) == [(0.0, 1.5, 0.9), (6.0, 6.0, 0.6)]


def test_windows_of_sound_end_where_the_window_does():
    assert spans([0.9, 0.8, 0.0, 0.7], step=5, window=5) == [(0, 10, 0.9), (15, 20, 0.7)]


@pytest.mark.parametrize("enough", [0.01, 0.25, 0.5])
def test_overlapping_windows_place_each_call_to_within_a_hop(enough):
    """However many seconds of a call, up to half a window, are `enough` for the model to hear it."""
    starts = 5 * np.arange(40) + np.random.default_rng(0).uniform(0.6, 1.6, 40)
    calls = np.c_[starts, starts + np.linspace(0.6, 1.9, 40)]
    heard = [
        (np.minimum(calls[:, 1], start + 1) - np.maximum(calls[:, 0], start)).max()
        for start in np.arange(0, 201, 0.5)
    ]
    found = spans([0.9 * (seconds >= enough) for seconds in heard], step=0.5, window=1)
    assert np.array(found)[:, :2] == pytest.approx(calls, abs=0.5)


def test_a_withheld_window_lengthens_an_event_but_makes_none():
    events, found = Events(EventRules(overlap=True)), []
    for step, sign in enumerate("?!!...?..."):
        scores, part = {"owl": 0.9 * (sign != ".")}, Part(step / 2, step / 2 + 1)
        found += take(
            events, Verdict("v", ["owl"] * (sign == "!"), scores=scores, unfamiliar=sign == "?", part=part)
        )
    assert [(event.start, event.end) for event in ended(found + events.finish())] == [(0.5, 1.5)]


def test_labels_that_overlap_have_events_of_their_own():
    events, found = Events(), []
    for second, labels in enumerate([["owl"], ["owl", "wren"], ["wren"], ["wren"]]):
        found += take(
            events, Verdict("v", labels, scores=dict.fromkeys(labels, 0.9), part=Part(second, second + 1))
        )
    assert [(each.label, each.start, each.end) for each in ended(found + events.finish())] == [
        ("owl", 0, 2),
        ("wren", 1, 4),
    ]


def test_stills_and_errors_stay_in_the_events():
    events = Events()
    take(events, Verdict("a.jpg", ["fox"], scores={"fox": 0.9}))
    (still,) = events.end_sequence()
    (error,) = take(events, Verdict("b.jpg", error="The file is empty."))
    assert (still.label, still.start, error.error) == ("fox", None, "The file is empty.")


@pytest.mark.parametrize(("exclusive", "expected"), [(True, ["owl", "dog"]), (False, ["dog", "owl", "dog"])])
def test_the_edge_of_a_call_is_no_event_of_its_own(exclusive, expected):
    events, found = Events(EventRules(overlap=True, exclusive=exclusive)), []
    for step, label in enumerate([None, "dog", "owl", "owl", None, None, None, "dog", None]):
        scores = {label: {"dog": 0.7, "owl": 0.9}[label]} if label else {}
        found += take(events, Verdict("a", list(scores), scores=scores, part=Part(step / 2, step / 2 + 1)))
    assert [event.label for event in ended(found + events.finish())] == expected


def test_unfamiliar_frames_and_a_pause_part_two_visits():
    assert bounds(of_signs("!!" + "?" * 120 + "!!")) == [(0, 0.5), (61, 61.5)]
    assert bounds(of_signs("!!!!", [2, 2.5, 608.5, 609])) == [(2, 2.5), (608.5, 609)]
    assert bounds(of_signs("!!!", [0, 10, 20], step=10)) == [(0, 20)]


def test_an_empty_scene_is_no_event():
    assert of_signs("!!!", empty=["fox"]) == []


def test_a_least_duration_drops_a_flicker_and_a_cool_down_joins_returns():
    signs = "!" + "." * 10 + "!!" + "." * 10 + "!!"
    assert bounds(of_signs(signs, min_duration=0.5)) == [(5.5, 6), (11.5, 12)]
    assert bounds(of_signs(signs, cool_down=6)) == [(0, 12)]


@given(st.text("!.?", max_size=30), st.sampled_from([0, 1]), st.booleans())
def test_each_event_has_one_start_and_then_one_end(signs, least, overlap):
    found = of_signs(signs, min_duration=least, overlap=overlap, exclusive=True)
    assert [event.phase for event in found] == ["start", "end"] * (len(found) // 2)
    assert [event.event for event in found[::2]] == [event.event for event in found[1::2]]
    assert len({event.event for event in found}) == len(found) // 2


def test_snapshots_that_arrive_one_by_one_are_one_event(model, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "SEQUENCE_GAP", 1e9)
    (folder := tmp_path / "in").mkdir()
    output, times = tmp_path / "o.jsonl", [0, 1, 2, 600]

    def all_have_come():
        """Write the next photo once the last has been through the run."""
        if len(done) == len(os.listdir(folder)) < len(times):
            photo = rig.jpeg("red", len(done), exif=rig.taken_at(times[len(done)]))
            (folder / f"{len(done)}.jpg").write_bytes(photo)
        return len(done) == len(times)

    done = []
    options = RunOptions(model, (str(folder),), str(output), events=True, workers=1)
    run(replace(options, watch=True), all_have_come, advance=lambda count: done.extend([1] * count))
    run(replace(options, output=str(tmp_path / "whole.jsonl")))
    assert rig.lines(output) == rig.lines(tmp_path / "whole.jsonl")
    assert [(event["photos"], event["end"] - event["start"]) for event in rig.lines(output)] == [
        (3, 2),
        (1, 0),
    ]


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    """A clip in which no two frames are alike, at twice the size that the model reads."""
    colours = ["red"] * 6 + ["blue"] * 6 + ["green"] + ["blue"] * 2
    frames = [rig.draw(colour, seed, (384, 256)) for seed, colour in enumerate(colours)]
    return rig.write_video(tmp_path_factory.mktemp("visits") / "v.mp4", frames, rate=2)


def test_a_snapshot_is_the_frame_with_the_best_score(model, visits, tmp_path):
    options = RunOptions(model, (str(visits),), str(tmp_path / "plain.jsonl"), workers=1)
    run(options)
    verdicts = rig.lines(tmp_path / "plain.jsonl")
    with_events = {"events": True, "snapshots": str(tmp_path / "shots"), "min_duration": 0.5}
    run(replace(options, output=str(tmp_path / "o.jsonl"), **with_events))
    events, frames = rig.lines(tmp_path / "o.jsonl"), list(read_video("", str(visits), fps=2))
    assert [event["label"] for event in events] == ["red", "blue"]
    assert sorted(event["snapshot"] for event in events) == sorted(map(str, (tmp_path / "shots").iterdir()))
    for event in events:
        best = max(verdicts, key=lambda verdict: verdict["scores"][event["label"]])
        with Image.open(event["snapshot"]) as picture:
            apart = [np.abs(np.asarray(picture, float) - frame.content).mean() for frame in frames]
        assert event["best"] == best["time"] == frames[np.argmin(apart)].time
        assert (event["score"], event["source"]) == (best["scores"][event["label"]], str(visits))


def test_python_gets_the_events_of_a_run_from_a_file_and_from_frames(model, visits, tmp_path):
    run(RunOptions(model, (str(visits),), str(tmp_path / "o.jsonl"), events=True, workers=1))
    loaded, written = foresift.load(model), rig.lines(tmp_path / "o.jsonl")
    assert [event.to_dict() for event in loaded.events(visits, workers=1)] == written
    frames = [frame.content for frame in read_video("", str(visits), fps=2)]
    expected = [(event["label"], event["start"], event["end"]) for event in written]
    assert [(event.label, event.start, event.end) for event in loaded.events(frames)] == expected
    later = loaded.events([(100 + step / 2, Image.fromarray(frame)) for step, frame in enumerate(frames)])
    assert [(event.label, event.start - 100, event.end - 100) for event in later] == expected


def test_a_live_generator_hears_of_a_start_before_its_next_frame(model, tmp_path):
    made = []

    def camera():
        for seed in itertools.count():
            made.append(seed)
            yield rig.draw("red", seed)
            time.sleep(0.5)

    start = next(foresift.load(model).events(camera(), min_duration=0.5, snapshots=tmp_path, starts=True))
    assert (start.phase, start.label, start.end, len(made)) == ("start", "red", None, 2)
    assert os.path.getsize(start.snapshot)


def test_a_blind_or_frozen_camera_is_reported_and_so_is_its_return(tmp_path):
    noise, scene = np.random.default_rng(0), rig.draw("green", 0)

    def quiet(pixels, count):
        return [
            (pixels + noise.normal(0, 2, (64, 96, 1))).clip(0, 255).astype(np.uint8) for _ in range(count)
        ]

    frames = [*quiet(scene, 60), *quiet(scene * 0, 20), *quiet(scene, 10), *[scene] * 80, *quiet(scene, 4)]
    examiner, trouble, found = Examiner(), Trouble("cam"), []
    for frame in read_video("cam", str(rig.write_video(tmp_path / "v.mp4", frames, rate=2, crf="23")), fps=2):
        found += trouble.take(Arrival(frame, symptom=examiner.symptom(frame.content)))
        saved, trouble = trouble, Trouble("cam") if found and found[-1].phase == "start" else trouble
        trouble.restore(saved.state())
    assert [(event.trouble, event.phase) for event in found] == [
        ("blind", "start"),
        ("back", "end"),
        ("frozen", "start"),
        ("back", "end"),
    ]
    assert bounds(found) == [(30, 40), (found[2].start, 85)] and found[2].event == found[3].event
    assert found[2].start >= 45  # The encoder goes on refining the picture for a while.
