"""Reuse of verdicts on still frames, and events."""

import numpy as np
import pytest
from PIL import Image
from stream import rig

from foresift.model.reuse import Reuse
from foresift.model.verdict import Verdict
from foresift.sources.decoders import signature_of
from foresift.sources.item import Item, Part
from foresift.sources.media.video import read_video
from foresift.sources.source import Arrival
from foresift.stream.frames import Events
from foresift.stream.options import RunOptions
from foresift.stream.run import run


def meadow(noise, seed):
    coarse = np.random.default_rng(0).integers(90, 150, (24, 32, 3), dtype=np.uint8)
    scene = np.asarray(Image.fromarray(coarse).resize((640, 480), Image.Resampling.BICUBIC))
    return (scene + np.random.default_rng(seed).normal(0, noise, (480, 640, 1))).clip(0, 255).astype(np.uint8)


def classified(items):
    reuse = Reuse()
    return [
        n
        for n, item in enumerate(items)
        if not reuse.can_skip(Arrival(item, signature=signature_of(item.content)))
    ]


@pytest.mark.parametrize("size", [64, 224])
def test_a_small_animal_counts_as_a_change_and_noise_does_not(tmp_path, size):
    frames = [meadow(5, seed) for seed in range(12)]
    for frame in frames[6:]:
        frame[203:211, 316:324] -= 50  # Under a four-thousandth of the picture.
    video = rig.write_video(tmp_path / "v.mp4", frames, rate=2, g="4", crf="23")
    assert classified(read_video("v", str(video), fps=2, size=size)) == [0, 6]


def test_a_slow_change_adds_up():
    dusk = [Item("v", meadow(0, 0) - np.uint8(step), Part(step / 2)) for step in range(13)]
    assert classified(dusk) == [0, 3, 6, 9, 12]


def test_reuse_and_events_on_a_video(model, tmp_path):
    video = rig.write_video(tmp_path / "v.mp4", rig.scenes(["red", "blue", "red"], 10), rate=2)

    def output(name, **options):
        outcome = run(RunOptions(model, (str(video),), str(tmp_path / name), workers=1, **options))
        return rig.lines(tmp_path / name), outcome.tally.reused

    (with_reuse, reused), (without, none) = output("a.jsonl"), output("b.jsonl", reuse=False)
    assert (reused, none) == (27, 0)
    assert [(row["time"], row["labels"]) for row in with_reuse] == [
        (row["time"], row["labels"]) for row in without
    ]
    spans = [(row["label"], row["start"], row["end"]) for row in output("c.jsonl", events=True)[0]]
    assert spans == [("red", 0, 4.5), ("blue", 5, 9.5), ("red", 10, 14.5)]


def spans(scores, step=0.5, window=None):
    events, found = Events(step if window and step < window else None), []
    for number, score in enumerate(scores):
        verdict = Verdict(
            "v",
            ["fox"] if score > 0.5 else [],
            scores={"fox": score},
            part=Part(number * step, window and number * step + window),
        )
        found += events.add(verdict)
    return [(event["start"], event["end"], event["score"]) for event in found + events.finish()]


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
    events, found = Events(0.5), []
    for step, sign in enumerate("?!!...?..."):
        scores, part = {"owl": 0.9 * (sign != ".")}, Part(step / 2, step / 2 + 1)
        found += events.add(
            Verdict("v", ["owl"] * (sign == "!"), scores=scores, unfamiliar=sign == "?", part=part)
        )
    assert [(event["start"], event["end"]) for event in found + events.finish()] == [(0.5, 1.5)]


def test_labels_that_overlap_have_events_of_their_own():
    events, found = Events(), []
    for time, labels in enumerate([["owl"], ["owl", "wren"], ["wren"], ["wren"]]):
        found += events.add(
            Verdict("v", labels, scores=dict.fromkeys(labels, 0.9), part=Part(time, time + 1))
        )
    assert [(each["label"], each["start"], each["end"]) for each in found + events.finish()] == [
        ("owl", 0, 2),
        ("wren", 1, 4),
    ]


def test_stills_and_errors_stay_in_the_events():
    (still,) = Events().add(Verdict("a.jpg", ["fox"], scores={"fox": 0.9}))
    (error,) = Events().add(Verdict("b.jpg", error="The file is empty."))
    assert (still["label"], still["start"], error["error"]) == ("fox", None, "The file is empty.")


@pytest.mark.parametrize(("exclusive", "expected"), [(True, ["owl", "dog"]), (False, ["dog", "owl", "dog"])])
def test_the_edge_of_a_call_is_no_event_of_its_own(exclusive, expected):
    events, found = Events(0.5, exclusive=exclusive), []
    for step, label in enumerate([None, "dog", "owl", "owl", None, None, None, "dog", None]):
        scores = {label: {"dog": 0.7, "owl": 0.9}[label]} if label else {}
        found += events.add(Verdict("a", list(scores), scores=scores, part=Part(step / 2, step / 2 + 1)))
    assert [event["label"] for event in found + events.finish()] == expected
