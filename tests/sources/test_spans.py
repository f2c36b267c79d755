"""Labels on spans of recordings and videos, from the table to the verdicts."""

import csv
import struct

import numpy as np
import pytest
from sources.media import COLOURS, quarters, tone, write_video, write_wave

import foresift
from foresift.errors import ForesiftError
from foresift.project.schema import read_project
from foresift.sources.item import Example, Item
from foresift.training.data.dataset import read_dataset
from foresift.training.data.spans import prepare_spans
from foresift.views.band import Band, find_band

RATE = 16_000
PITCHES = {"owl": 600, "wren": 4000}


def recording(path, seconds, calls, seed=0):
    """Noise with a tone for each (start, end, label)."""
    rng = np.random.default_rng(seed)
    samples = rng.normal(0, 0.03, seconds * RATE)
    for start, end, label in calls:
        call = tone(end - start, RATE, PITCHES[label] * rng.uniform(0.95, 1.05), 0.15)
        samples[round(start * RATE) :][: len(call)] += call
    return write_wave(path, samples, RATE)


def table(folder, rows, header=("path", "start", "end", "label")):
    with open(folder / "spans.csv", "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return folder / "spans.csv"


def prepared(path, **options):
    project = read_project(None)
    return prepare_spans(read_dataset([path], project), project, **options)


def labels_by_span(data):
    return {(e.item.time, e.item.part.end): "+".join(label[-1] for label in e.labels) for e in data.examples}


def test_a_window_has_the_calls_that_it_holds_most_of_and_the_rest_is_background(tmp_path):
    calls = [(1.1, 1.3, "owl"), (1.6, 1.7, "wren"), (2.9, 3.3, "wren")]
    path = recording(tmp_path / "a.wav", 5, calls)
    data = prepared(table(tmp_path, [(path, *call) for call in calls]))
    assert (data.reading.window, data.reading.hop) == (1, 0.5)
    assert labels_by_span(data) == {
        (0, 1): "background",
        (0.5, 1.5): "owl",
        (1, 2): "owl+wren",
        (1.5, 2.5): "wren",
        # From 2 to 3 s there is only the edge of a call.
        (2.5, 3.5): "wren",
        (3, 4): "wren",
        (3.5, 4.5): "background",
        (4, 5): "background",
    }
    assert len({example.item.sequence for example in data.examples}) == 1


def test_the_window_follows_the_calls_unless_it_is_given(tmp_path):
    calls = [(0, 3, "owl"), (3, 6, "wren")]
    path = table(tmp_path, [(recording(tmp_path / "a.wav", 6, calls), *call) for call in calls])
    assert labels_by_span(prepared(path)) == {(0, 3): "owl", (3, 6): "wren"}
    assert prepared(path, window=2).reading.windows.hop == 1
    assert list(labels_by_span(prepared(path, window=1, hop=4))) == [(0, 1), (4, 5)]


def test_a_sheet_of_a_few_stretches_makes_no_background(tmp_path):
    path = recording(tmp_path / "a.wav", 20, [])
    rows = [(path, 2, 4, "owl", "unknown"), (path, 10, 12, "wren", "unknown")]
    data = prepared(table(tmp_path, rows, ("path", "start", "end", "label", "rest")))
    assert labels_by_span(data) == {(2, 4): "owl", (10, 12): "wren"}


@pytest.mark.parametrize("row", [("", "train"), ("NA", "train"), ("owl", "test")])
def test_a_call_whose_row_is_left_out_is_no_background(tmp_path, row):
    path = recording(tmp_path / "a.wav", 5, [])
    rows = [(path, 0, 1, "owl", "train"), (path, 2, 3, *row), (path, 4, 5, "wren", "train")]
    data = prepared(table(tmp_path, rows, ("path", "start", "end", "label", "split")))
    assert labels_by_span(data) == {(0, 1): "owl", (1, 2): "background", (3, 4): "background", (4, 5): "wren"}


def test_a_duration_gives_the_end_and_a_sound_has_no_box(tmp_path):
    path = recording(tmp_path / "a.wav", 4, [])
    rows = [(path, 0, 2, "owl", 5, 5, 9, 9), (path, 2, 2, "wren", 5, 5, 9, 9)]
    data = prepared(table(tmp_path, rows, ("path", "start", "Duration (s)", "label", "x", "y", "w", "h")))
    assert labels_by_span(data) == {(0, 2): "owl", (2, 4): "wren"}


def test_half_a_span_is_named(tmp_path, caplog):
    path = recording(tmp_path / "a.wav", 4, [])
    prepared(table(tmp_path, [(path, 0, "owl"), (path, 2, "wren")], ("path", "onset", "label")))
    assert "'onset' is not used" in caplog.text


def test_spans_reach_past_the_length_that_a_wavs_header_states(tmp_path):
    path = recording(tmp_path / "a.wav", 6, [])
    with open(path, "r+b") as file:
        file.seek(40)
        file.write(struct.pack("<I", 2 * RATE))  # One second.
    data = prepared(table(tmp_path, [(path, 2, 4, "owl"), (path, 4, 6, "wren")]))
    assert labels_by_span(data) == {(0, 2): "background", (2, 4): "owl", (4, 6): "wren"}


@pytest.mark.parametrize(("end", "times"), [("end", [[1, 1.5], [3]]), ("note", [[1], [3]])])
def test_a_box_on_a_video_is_cut_from_the_frames_of_its_time(tmp_path, end, times):
    path = write_video(tmp_path / "a.mp4", np.arange(40) / 10, picture=lambda _: quarters())
    rows = [(path, 1, 2, 4, 4, 40, 24, "red"), (path, 3, "", 52, 4, 40, 24, "green")]
    data = prepared(table(tmp_path, rows, ("path", "start", end, "x", "y", "width", "height", "label")))
    for example, own, colour in zip(data.examples, times, COLOURS[:2], strict=True):
        frames = list(data.reading.kind.examples(example.item, data.reading))
        assert [frame.time for frame in frames] == own
        assert frames[0].content.shape == (24, 40, 3)
        assert np.abs(frames[0].content.mean(axis=(0, 1)) - colour).max() < 10


def test_times_in_another_unit_are_refused(tmp_path):
    path = recording(tmp_path / "a.wav", 5, [])
    with pytest.raises(ForesiftError, match=r"row 2: .* lasts 5.0 s\. Give start and end in seconds"):
        prepared(table(tmp_path, [(path, 1000, 2000, "owl"), (path, 3000, 4000, "wren")]))


def test_a_video_gives_the_frames_of_each_stretch(tmp_path):
    path = write_video(tmp_path / "a.mp4", np.arange(80) / 10, picture=lambda _: quarters())
    data = prepared(table(tmp_path, [(path, 1, 3, "fox"), (path, 2, 4, "deer"), (path, 6, 6, "owl")]))
    frames = {
        frame.time: "+".join(label[-1] for label in example.labels)
        for example in data.examples
        for frame in data.reading.kind.examples(example.item, data.reading)
    }
    assert [frames[time] for time in (0.5, 1, 1.5, 2.5, 3.5, 6, 7.3)] == [
        "background", "fox", "fox", "deer+fox", "deer", "owl", "background",
    ]  # fmt: skip


def test_one_annotated_recording_trains_a_model_that_finds_calls(tmp_path):
    calls = [(2.2 + 4 * n, 2.8 + 4 * n, ["owl", "wren"][n % 2]) for n in range(12)]
    path = recording(tmp_path / "a.wav", 50, calls)
    foresift.train(table(tmp_path, [(path, *call) for call in calls]), workers=1).save(tmp_path / "m.sift")
    model = foresift.load(tmp_path / "m.sift")

    calls = [(3.1, 3.7, "wren"), (8.6, 9.2, "owl")]
    path = recording(tmp_path / "b.wav", 12, calls, seed=1)
    heard = {(each.time, each.part.end): each.labels for each in model.classify(path, workers=1)}
    assert (list(heard[3, 4]), list(heard[8.5, 9.5])) == (["wren"], ["owl"])
    assert not any(heard[a, b] for a, b in heard if all(b <= start or a >= end for start, end, _ in calls))
    spans = table(tmp_path, [(path, *call) for call in calls])
    assert model.evaluate(spans, workers=1).accuracy == 1
    assert [(each.time, each.end, *each.labels) for each in model.classify(spans, workers=1)] == calls


def test_whole_clips_of_calls_are_found_in_background(tmp_path):
    """The clips hold their calls in silence, so only the mixtures show them in noise."""
    rng = np.random.default_rng(0)
    for label in (*PITCHES, "background"):
        (tmp_path / "clips" / label).mkdir(parents=True)
        for number in range(6):
            path = tmp_path / "clips" / label / f"{number}.wav"
            if label in PITCHES:
                call = tone(rng.uniform(0.4, 0.8), RATE, PITCHES[label] * rng.uniform(0.95, 1.05))
                write_wave(path, np.pad(call, (1000, 2 * RATE - 1000 - len(call))), RATE)
            else:
                recording(path, 2, [], seed=number)
    model = foresift.train(tmp_path / "clips", {"costs": {"background": "ignore"}}, workers=1)
    path = recording(tmp_path / "b.wav", 12, [(3.2, 3.7, "wren"), (8.2, 8.7, "owl")], seed=9)
    heard = {each.time: list(each.labels) for each in model.classify(path, workers=1) if each.labels}
    assert heard == {2: ["wren"], 3: ["wren"], 7: ["owl"], 8: ["owl"]}


@pytest.mark.parametrize(
    ("rate", "pitches", "chosen_rate"), [(250_000, (22_000, 45_000), 250_000), (96_000, (900, 1500), 24_000)]
)
def test_the_band_is_where_the_concepts_differ(tmp_path, rate, pitches, chosen_rate):
    rng, examples = np.random.default_rng(0), []
    for number in range(12):
        samples = tone(0.3, rate, pitches[number % 2]) * np.hanning(round(0.3 * rate))
        path = write_wave(tmp_path / f"{number}.wav", samples + rng.normal(0, 0.02, len(samples)), rate)
        examples.append(Example(Item(path, path), ((str(number % 2),),), path))
    band = find_band(examples, 1)
    assert pitches[0] / 4 < band.low < pitches[0] < pitches[1] < band.high < pitches[1] * 2
    assert band.rate == chosen_rate
    assert find_band([Example(Item("a", "no such file"), (("a",),), "")]) == Band()


def test_calls_stay_as_rare_as_they_are_when_the_background_is_sampled(tmp_path, monkeypatch):
    calls = [(start, start + 1, "owl") for start in range(5, 120, 20)]
    path = table(tmp_path, [(recording(tmp_path / "a.wav", 120, calls), *call) for call in calls])
    every = list(labels_by_span(prepared(path)).values())
    monkeypatch.setattr("foresift.training.data.spans._MOST_BACKGROUND", 40)
    foresift.train(path, views=["mfcc"]).save(tmp_path / "m.sift")
    model = foresift.load(tmp_path / "m.sift")
    owl = model.leaves.index(("owl",))
    assert model.trained.counts.sum() == 40 + every.count("owl") < len(every) / 3
    assert model.priors[owl] == pytest.approx(every.count("owl") / len(every))
