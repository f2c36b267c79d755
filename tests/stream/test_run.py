"""`run` over files, against the model called directly."""

import csv
import json
import os
import subprocess
import sys
import wave

import numpy as np
import pytest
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
    assert done.returncode == 0 and "4 items, 1 error" in done.stderr


@pytest.mark.parametrize("name", ["=A1", "+1", "-cmd", "@SUM(1)", "\t=1", " =1"])
def test_no_cell_starts_a_formula(name):
    record = {"id": name, "labels": [name, name], "concept": name, "error": name, "scores": {name: 1.0}}
    (row,) = csv.reader([Csv(VERDICT_COLUMNS).encode([record]).decode()])
    assert row[0] == f"'{name}"
    assert not any(cell.strip().startswith(tuple("=+-@")) for cell in row)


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
        assert run(RunOptions(model, (str(folder),), workers=1, overwrite=again, **options)).count == 6
    assert len(list((folder / "sorted").rglob("*.jpg"))) == 6


def test_rows_of_a_table(tmp_path):
    random = np.random.default_rng(0)
    rows = [f"r{n},{'ab'[n % 2]},{n % 2 * 6 + random.normal()},{random.normal()}" for n in range(80)]
    (tmp_path / "t.csv").write_text("\n".join(["id,label,x,y", *rows]))
    foresift.train(tmp_path / "t.csv").save(tmp_path / "m.sift")
    output = tmp_path / "out.jsonl"
    run(RunOptions(str(tmp_path / "m.sift"), (str(tmp_path / "t.csv"),), str(output), workers=1))
    expected = [(f"r{n}", "ab"[n % 2]) for n in range(80)]
    assert [(row["id"], rig.likeliest(row)) for row in rig.lines(output)] == expected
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


@pytest.mark.parametrize(
    ("sources", "options", "words"),
    [
        (["nowhere"], {}, "does not exist"),
        (["."], {"fps": 0}, "--fps"),
        (["."], {"fps": float("nan")}, "--fps"),
        (["."], {"resume": True}, "-o"),
        (["."], {"copy": True}, "--sort-into"),
        (["."], {"address": "auto"}, "--engine ray"),
        ([__file__], {"watch": True}, "needs a folder"),
        (["http://me:secret@127.0.0.1/a.jpg"], {}, "Cannot use the address http://127.0.0.1/a.jpg"),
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
