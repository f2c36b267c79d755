"""`run` over files, against the model called directly."""

import csv
import json
import os
import subprocess
import sys
import wave
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from samples import make_pictures, make_table, read_labels
from stream import rig

import foresift
from foresift.errors import UsageError
from foresift.records import VERDICT_COLUMNS, Csv
from foresift.stream.options import RunOptions
from foresift.stream.run import run


def test_verdicts_are_the_models_own_in_input_order(model, photos):
    done = rig.call("run", model, photos)
    paths = sorted(map(str, photos.iterdir()))
    verdicts = list(map(json.loads, done.stdout.splitlines()))
    assert verdicts == [verdict.to_dict() for verdict in foresift.load(model).classify(paths)]
    assert all(verdict["id"].endswith(f"{rig.likeliest(verdict)}.jpg") for verdict in verdicts)
    assert done.returncode == 0 and "60 items, 0 errors" in done.stderr


def test_workers_and_batch_size_change_no_byte(model, photos, tmp_path):
    video = rig.write_video(tmp_path / "v.mp4", rig.scenes(["red", "blue"], 6), rate=2)
    outputs = []
    for workers, size in ((1, 1), (3, 7), (2, 64)):
        output = tmp_path / f"{workers}.jsonl"
        sources = (str(video), str(photos), str(video))
        run(RunOptions(model, sources, str(output), workers=workers, batch_size=size))
        outputs.append(output.read_bytes())
    assert outputs[0] == outputs[1] == outputs[2] and outputs[0].count(b"\n") == 84


def test_odd_names_and_bad_files_in_csv(model, tmp_path):
    names = [
        "=1+1.jpg",
        'a,"b"\n.jpg',
        os.fsdecode(b"caf\xe9.jpg") if sys.platform == "linux" else "café.jpg",
    ]
    for name in names:
        (tmp_path / name).write_bytes(rig.jpeg("red"))
    (tmp_path / "cut.jpg").write_bytes(rig.jpeg("red")[:900])
    done = rig.call(
        "run", model, *names, "cut.jpg", "-o", "out.csv", "--explain", "--workers=1", cwd=tmp_path
    )
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["id"] for row in rows[:2]] == ["'=1+1.jpg", names[1]] and rows[2]["id"].startswith("caf")
    assert [bool(row["error"]) for row in rows] == [False, False, False, True]
    assert json.loads(rows[0]["scores"])["red"] > 0.5 and json.loads(rows[0]["explanation"])
    assert list(rows[0])[9:13] == ["explanation", "status", "likeliest", "probability"]
    assert [(row["status"], row["likeliest"]) for row in rows[2:]] == [("labelled", "red"), ("error", "")]
    assert float(rows[0]["probability"]) == json.loads(rows[0]["scores"])["red"]
    assert done.returncode == 0 and "4 items, 1 error" in done.stderr


@pytest.mark.parametrize("name", ["=A1", "+1", "-cmd", "@SUM(1)", "\t=1", " =1"])
def test_no_cell_starts_a_formula(name):
    record = {"id": name, "labels": [name, name], "concept": name, "error": name, "scores": {name: 1.0}}
    (row,) = csv.reader([Csv(VERDICT_COLUMNS).encode([record]).decode()])
    assert row[0] == f"'{name}"
    assert not any(cell.strip().startswith(tuple("=+-@")) for cell in row)


def test_the_summary_counts_the_output_and_warns_of_another_kind_of_input(row_model, test_table, tmp_path):
    row_model.save(tmp_path / "m.sift")
    done = rig.call("run", tmp_path / "m.sift", test_table, "--summary", tmp_path / "s.json", "--workers=1")
    summary, rows = (
        json.loads((tmp_path / "s.json").read_text()),
        list(map(json.loads, done.stdout.splitlines())),
    )
    assert summary["items"] == len(rows) and +Counter(summary["statuses"]) == Counter(
        row["status"] for row in rows
    )
    assert summary["labels"] == Counter(label for row in rows for label in row["labels"])
    real = np.mean(
        [len(set(row["labels"]) ^ {label}) for row, label in zip(rows, read_labels(test_table), strict=True)]
    )
    assert summary["expected_cost"] == pytest.approx(real, rel=0.3)
    assert f"cat ({summary['labels']['cat']})" in done.stderr and "warning" not in done.stderr

    noisy = make_table(tmp_path / "noisy.csv", 50, 3, {"rough": 3.0, "fine": 3.0})
    (warning,) = run(
        RunOptions(str(tmp_path / "m.sift"), (str(noisy),), str(tmp_path / "o.csv"), workers=1)
    ).summary["warnings"]
    assert all(words in warning for words in ("far above the forecast", "unfamiliar", "--on", "review"))


def test_a_run_says_when_many_files_have_no_time(model, tmp_path):
    (tmp_path / "card").mkdir()
    for number in range(4):
        exif = {"exif": rig.taken_at(number)} if number else {}
        (tmp_path / "card" / f"{number}.jpg").write_bytes(rig.jpeg("red", number, **exif))
    assert "1 of the 4 items have no time" in rig.call("run", model, tmp_path / "card", "--workers=1").stderr
    (tmp_path / "card" / "0.jpg").unlink()
    assert "no time" not in rig.call("run", model, tmp_path / "card", "--workers=1").stderr


def test_photos_of_many_sizes_are_not_expected_to_have_a_time(model, tmp_path):
    (tmp_path / "web").mkdir()
    for number in range(6):
        Image.fromarray(rig.draw("red", number)).resize((90 + number, 70)).save(
            tmp_path / f"web/{number}.jpg"
        )
    said = rig.call("run", model, tmp_path / "web", "--workers=1").stderr
    assert "6 items" in said and "no time" not in said


def test_a_cost_within_the_forecasts_interval_raises_no_alarm(tmp_path):
    model = foresift.train(make_pictures(tmp_path / "train", 5), views="color")
    model.save(tmp_path / "m.sift")
    summary = run(
        RunOptions(
            str(tmp_path / "m.sift"),
            (str(make_pictures(tmp_path / "new", 30, 1)),),
            str(tmp_path / "o.csv"),
            workers=1,
        )
    ).summary
    assert model.forecast["cost"] == 0 and summary["expected_cost"] > 0.02 and not summary["warnings"]


def test_a_model_that_always_expects_too_much_raises_no_alarm(row_model, test_table, tmp_path):
    def summary(**changes):
        forecast = row_model.forecast | {"cost": 0.001, "cost_high": 0.002} | changes
        forecast["new_scenes"] = forecast["new_scenes"] | {"cost": None, "cost_high": None}
        replace(row_model, forecast=forecast).save(model := str(tmp_path / "m.sift"))
        return run(RunOptions(model, (str(test_table),), f"{model}.jsonl", overwrite=True, workers=1)).summary

    assert summary(own_cost=None)["warnings"] and not (found := summary())["warnings"]
    assert found["expected_cost"] == pytest.approx(row_model.forecast["own_cost"], rel=0.3)


def test_one_label_keeps_a_target(row_model, test_table, tmp_path):
    model = row_model.tune(targets={"cat": {"recall": 0.95}})
    model.save(tmp_path / "m.sift")
    run(
        RunOptions(
            str(tmp_path / "m.sift"), (str(test_table),), str(tmp_path / "o.jsonl"), one_label=True, workers=1
        )
    )
    given = [row["labels"] for row in rig.lines(tmp_path / "o.jsonl")]
    cats = [
        labels == ["cat"]
        for labels, truth in zip(given, read_labels(test_table), strict=True)
        if truth == "cat"
    ]
    assert max(map(len, given)) == 1 and np.mean(cats) > 0.92


def test_boxes_in_a_table_with_named_columns(model, tmp_path):
    Image.fromarray(np.hstack([rig.draw(colour, 1) for colour in rig.COLOURS])).save(tmp_path / "a.png")
    rows = [f"a.png,{left},0,96,64" for left in (0, 96, 192, 0, 900)]
    (tmp_path / "boxes.csv").write_text("\n".join(["Snap,x,y,width,height", *rows]))
    options = {"columns": {"path": "Snap"}, "sort_into": str(tmp_path / "sorted"), "workers": 1}
    run(RunOptions(model, (str(tmp_path / "boxes.csv"),), str(tmp_path / "o.jsonl"), **options))
    found = [(row["box"][0], row["labels"], row["status"]) for row in rig.lines(tmp_path / "o.jsonl")]
    assert found[:4] == [
        (left, [name], "labelled") for left, name in zip((0, 96, 192, 0), [*rig.COLOURS, "red"], strict=True)
    ]
    assert found[4] == (900, [], "error")
    assert {path.parent.name for path in (tmp_path / "sorted").rglob("a.png")} == set(rig.COLOURS)


def test_a_second_run_takes_its_views_from_the_cache(model, tmp_path):
    # Its own seed, as the other tests' crashing photos must stay out of the cache.
    (tmp_path / "a.jpg").write_bytes(rig.jpeg("red", 98, comment="crash"))
    first = rig.call("run", model, tmp_path / "a.jpg", "--workers=1")
    again = rig.call("run", model, tmp_path / "a.jpg", "--workers=1", env=rig.with_faults(tmp_path))
    assert again.stdout == first.stdout and json.loads(again.stdout)["labels"] == ["red"]


def test_nothing_readable_fails(model, tmp_path):
    (tmp_path / "a.jpg").write_text("<html>")
    done = rig.call("run", model, tmp_path, "--workers=1")
    assert (
        done.returncode == 1 and json.loads(done.stdout)["error"] and "No item could be read" in done.stderr
    )


def test_a_closed_pipe_ends_quietly(model, long_input):
    with rig.started("run", model, long_input, "--workers=1") as process:
        assert json.loads(process.stdout.readline())["error"] is None
        process.stdout.close()
        assert process.stderr.read() == "" and process.wait() == 0


def test_the_runs_own_files_are_not_items(model, tmp_path):
    folder = rig.write_photos(tmp_path / "in", 6)
    options = {"output": str(folder / "out.jsonl"), "sort_into": str(folder / "sorted"), "copy": True}
    for again in (False, True):
        assert run(RunOptions(model, (str(folder),), workers=1, overwrite=again, **options)).tally.items == 6
    assert len(list((folder / "sorted").rglob("*.jpg"))) == 6


def test_the_sorted_folders_votes_are_on_disk_before_the_checkpoint(model, photos, tmp_path, monkeypatch):
    synced, sync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (synced.append(os.fstat(file).st_ino), sync(file)))
    options = {"output": str(tmp_path / "o.jsonl"), "sort_into": str(tmp_path / "sorted"), "workers": 1}
    run(RunOptions(model, (str(min(photos.iterdir())),), **options))
    in_order = ("sorted/.foresift.db", "o.jsonl", "o.jsonl.checkpoint", ".")
    assert synced[-4:] == [(tmp_path / name).stat().st_ino for name in in_order]


def test_rows_of_a_table(tmp_path):
    random = np.random.default_rng(0)
    rows = [f"r{n},{'ab'[n % 2]},{n % 2 * 6 + random.normal()},{random.normal()}" for n in range(80)]
    (tmp_path / "t.csv").write_text("\n".join(["id,label,x,y", *rows]))
    foresift.train(tmp_path / "t.csv").save(tmp_path / "m.sift")
    output = tmp_path / "out.jsonl"
    run(RunOptions(str(tmp_path / "m.sift"), (str(tmp_path / "t.csv"),), str(output), workers=1))
    expected = [(f"r{n}", "ab"[n % 2]) for n in range(80)]
    assert [(row["id"], rig.likeliest(row)) for row in rig.lines(output)] == expected
    with pytest.raises(UsageError, match="feature table"):
        run(
            RunOptions(
                str(tmp_path / "m.sift"), (str(tmp_path / "t.csv"),), sort_into=str(tmp_path / "sorted")
            )
        )
    with pytest.raises(UsageError, match="also an input"):
        run(
            RunOptions(
                str(tmp_path / "m.sift"), (str(tmp_path / "t.csv"),), str(tmp_path / "t.csv"), overwrite=True
            )
        )


def test_windows_of_sound(tmp_path):
    random = np.random.default_rng(0)

    def write(path, pitches, seconds):
        clock = np.arange(int(8000 * seconds)) / 8000
        tones = np.concatenate(
            [np.sin(2 * np.pi * pitch * random.uniform(0.9, 1.1) * clock) for pitch in pitches]
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes((9000 * tones + random.normal(0, 300, len(tones))).astype("<i2").tobytes())

    for number in range(24):
        write(
            tmp_path / "train" / ("low", "high")[number % 2] / f"{number}.wav", [(200, 2000)[number % 2]], 1
        )
    trained = foresift.train(tmp_path / "train")
    trained.save(tmp_path / "m.sift")
    write(tmp_path / "long.wav", [200, 2000, 200], trained.reading.window)
    run(
        RunOptions(
            str(tmp_path / "m.sift"), (str(tmp_path / "long.wav"),), str(tmp_path / "o.jsonl"), workers=1
        )
    )
    found = [
        (row["time"] / trained.reading.window, rig.likeliest(row)) for row in rig.lines(tmp_path / "o.jsonl")
    ]
    assert found == [(0, "low"), (1, "high"), (2, "low")]
    options = RunOptions(
        str(tmp_path / "m.sift"), (str(tmp_path / "long.wav"),), str(tmp_path / "h.jsonl"), workers=1
    )
    run(replace(options, window=2, hop=0.5))
    assert [(row["time"], row["end"]) for row in rig.lines(tmp_path / "h.jsonl")] == [
        (0, 2),
        (0.5, 2.5),
        (1, 3),
    ]


def test_events_place_calls_that_overlap_to_within_a_hop(tmp_path):
    random, pitches = np.random.default_rng(0), {"owl": 500, "wren": 3000}

    def record(name, count):
        """Noise in which each bird calls once in every 4 s, for 0.6 to 1.2 s. Give the calls."""
        clock, calls = np.arange(count * 32_000) / 8000, []
        samples = random.normal(0, 300, len(clock))
        for bird, pitch in pitches.items():
            for start in 4 * np.arange(count) + random.uniform(0.8, 1.8, count):
                calls.append((bird, start, end := start + random.uniform(0.6, 1.2)))
                samples += 2000 * np.sin(2 * np.pi * pitch * clock) * (start < clock) * (clock < end)
        with wave.open(str(tmp_path / name), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(samples.astype("<i2").tobytes())
        return calls

    rows = [f"train.wav,{bird},{start},{end}" for bird, start, end in record("train.wav", 16)]
    (tmp_path / "calls.csv").write_text("\n".join(["path,label,start,end", *rows]))
    (model := foresift.train(tmp_path / "calls.csv")).save(tmp_path / "m.sift")
    calls, output = record("test.wav", 5), tmp_path / "events.jsonl"
    run(
        RunOptions(
            str(tmp_path / "m.sift"), (str(tmp_path / "test.wav"),), str(output), events=True, workers=1
        )
    )
    found = sorted(
        (row["label"], row["start"], row["end"]) for row in rig.lines(output) if row["label"] in pitches
    )
    assert model.reading.hop < model.reading.window and [each[0] for each in found] == [
        each[0] for each in calls
    ]
    assert np.array([each[1:] for each in found]) == pytest.approx(
        np.array([each[1:] for each in calls]), abs=model.reading.hop
    )


@pytest.mark.parametrize(
    ("sources", "options", "words"),
    [
        (["nowhere"], {}, "does not exist"),
        (["."], {"fps": 0}, "--fps"),
        (["."], {"fps": float("nan")}, "--fps"),
        (["."], {"resume": True}, "-o"),
        (["."], {"copy": True}, "--sort-into"),
        (["."], {"sort_into": "a", "copy": True, "link": True}, "not both"),
        (["."], {"summary": "m.sift"}, "also an input"),
        (["."], {"address": "auto"}, "--engine ray"),
        ([__file__], {"watch": True}, "needs a folder"),
        (["http://me:secret@127.0.0.1/a.jpg"], {}, "Cannot use the address http://127.0.0.1. Give"),
        (["redis://127.0.0.1:1"], {}, "STREAM"),
        (["redis://127.0.0.1:1/a"], {"output": "redis://localhost:1/a"}, "also a source"),
    ],
)
def test_wrong_calls(sources, options, words):
    with pytest.raises(UsageError, match=words):
        RunOptions("m.sift", tuple(sources), **options)


def test_the_driver_imports_nothing_heavy(model, photos):
    script = (
        "import sys; from foresift.stream.run import run, RunOptions;"
        f"run(RunOptions({model!r}, ({str(photos)!r},), workers=1));"
        "sys.exit(' '.join({'sklearn', 'scipy', 'numba', 'av', 'duckdb'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
