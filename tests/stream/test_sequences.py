"""Bursts of photos in a run: judged together, written as events, and resumed."""

from dataclasses import replace
from datetime import UTC, datetime

from stream import rig

import foresift
from foresift.stream import recorder
from foresift.stream.options import RunOptions
from foresift.stream.run import run

COLOURS = rig.BURSTS


def test_a_run_judges_as_the_model_does_also_while_watching(pooling, model, bursts, tmp_path):
    (together := foresift.load(pooling).tune(budget=None)).save(tmp_path / "m.sift")
    expected = [verdict.to_dict() for verdict in together.classify(bursts)]
    assert expected != [verdict.to_dict() for verdict in foresift.load(model).classify(bursts)]
    options = RunOptions(
        str(tmp_path / "m.sift"), (str(bursts),), str(tmp_path / "o.jsonl"), resume=True, workers=1
    )
    run(options)
    assert rig.lines(tmp_path / "o.jsonl") == expected
    (bursts / "late.jpg").write_bytes(rig.jpeg("red"))
    try:
        run(replace(options, watch=True), lambda: len(rig.lines(tmp_path / "o.jsonl")) > len(expected))
    finally:
        (bursts / "late.jpg").unlink()
    assert rig.lines(tmp_path / "o.jsonl")[-1]["labels"] == ["red"]


def test_stopping_inside_a_burst_changes_no_byte(pooling, bursts, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "COMMIT_SECONDS", 0.0)
    monkeypatch.setattr(recorder, "COMMIT_SHARE", 1.0)
    output, whole = tmp_path / "o.jsonl", tmp_path / "whole.jsonl"
    options = RunOptions(pooling, (str(bursts),), str(output), resume=True, workers=1)
    unbroken = run(replace(options, output=str(whole)))
    assert not run(replace(options, batch_size=2), lambda: len(rig.lines(output)) > 50).finished
    resumed = run(options)
    assert output.read_bytes() == whole.read_bytes() and resumed.summary == unbroken.summary
    assert resumed.fresh < 100


def test_each_burst_is_one_event_at_the_cameras_time(model, bursts, tmp_path):
    run(RunOptions(model, (str(bursts),), str(tmp_path / "o.jsonl"), events=True, workers=1))
    events = rig.lines(tmp_path / "o.jsonl")
    assert [(event["label"], event["photos"], event["end"] - event["start"]) for event in events] == [
        (colour, 5, 4) for colour in COLOURS
    ]
    assert events[1]["id"].endswith("01-0.jpg") and events[1]["taken"] == "2024-05-01T06:31:00"
    assert datetime.fromtimestamp(events[0]["start"], UTC) == rig.START.replace(tzinfo=UTC)
