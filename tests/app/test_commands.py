import json
import subprocess
import sys

import pytest
from samples import foresift_command, make_pictures

import foresift

LOADED = """
import atexit, sys
from foresift.app.main import main
atexit.register(lambda: print(*{name.partition('.')[0] for name in sys.modules}, file=sys.stderr))
main()
"""


def test_from_folders_to_verdicts(tmp_path):
    def call(line, **options):
        return foresift_command(*line.split(), cwd=tmp_path, **options)

    make_pictures(tmp_path / "train")
    make_pictures(tmp_path / "test", each=3, seed=1)
    call("init train")
    assert "exists" in call("init train", status=2).stderr
    assert "Expected cost" in call("train train -c project.yaml --views classic -o m.sift").stdout
    project = tmp_path / "project.yaml"
    project.write_text(project.read_text().replace("# red: ignore", "red: ignore"))
    call("tune m.sift -c project.yaml --strategy exact -o m2.sift")
    result = json.loads(call("eval m2.sift test --json").stdout)
    assert (result["items"], result["errors"], result["accuracy"]) == (9, 0, 1)
    assert result["leaves"]["red"]["recall"] == 0
    info = json.loads(call("info m2.sift --json").stdout)
    assert (info["strategy"], len(info["nodes"]), info["leaves"]["red"]["ignored"]) == ("exact", 2, True)
    assert "Precision" in call("eval m.sift test").stdout
    assert "root#2" in call("info m.sift").stdout


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("train none -o m.sift", 1, "no file or folder"),
        ("train {table} -o {table}", 2, "not replaced"),
        ("train {table} -o . ", 2, "is a folder"),
        ("train {table} -o m.sift -c none.yaml", 2, "none.yaml"),
        ("train {table} -o m.sift --views rogh", 2, "'rough'"),
        ("info {table}", 1, "not a foresift model"),
        ("tune {model} -o m.sift --budget 7", 2, "budget"),
        ("tune {model} -o m.sift --strategy exakt", 2, "'exact'"),
        ("run {model} {table} --summary {table}/s.json", 2, "not a folder that you can write to"),
        ("eval {model} .", 1, "takes a table"),
    ],
)
def test_ordinary_mistakes_get_a_message(tmp_path, train_table, row_model, line, status, message):
    row_model.save(tmp_path / "given.sift")
    words = [word.format(table=train_table, model="given.sift") for word in line.split()]
    assert message in foresift_command(*words, cwd=tmp_path, status=status).stderr
    assert not (tmp_path / "m.sift").exists()


def test_tune_names_each_setting_that_a_file_resets(tmp_path, staged_model):
    staged_model.tune(costs={"cat": {"miss": 5}, "stone": "ignore"}).save(tmp_path / "m.sift")
    (tmp_path / "p.yaml").write_text("budget: 4ms")
    output = foresift_command("tune", "m.sift", "-c", "p.yaml", "-o", "m.sift", cwd=tmp_path).stdout
    changes = [" ".join(line.split()) for line in output.partition("do not compare")[0].splitlines()]
    assert {"costs.cat miss 5 not set", "budget not set 4ms"} <= set(changes)
    assert not any(change.startswith("costs.stone") for change in changes)


def test_one_set_of_layout_options_fits_every_command_that_reads_a_table(tmp_path, row_model, test_table):
    row_model.save(tmp_path / "m.sift")
    layout = ("--column", "label=label", "--folders", "group/label", "--keywords", "--min-confidence", "0.5")
    foresift_command("tune", "m.sift", "-o", "m2.sift", *layout, cwd=tmp_path)
    assert foresift.load(tmp_path / "m2.sift").project.folders == "group/label"
    output = foresift_command("run", "m.sift", test_table, "--workers=1", *layout, cwd=tmp_path).stdout
    assert len(output.splitlines()) == len(test_table.read_text().splitlines()) - 1


def test_commands_load_only_what_they_need(tmp_path, row_model, test_table):
    def loaded(*words):
        done = subprocess.run(
            [sys.executable, "-c", LOADED, *words], capture_output=True, text=True, check=True
        )
        return set(done.stderr.split())

    row_model.save(model := tmp_path / "m.sift")
    assert loaded("--help") & {"numpy", "typer", "pydantic"} == {"typer"}
    assert not loaded("tune", model, "-o", model) & {"sklearn", "numba"}
    assert not loaded("eval", model, test_table) & {"sklearn", "numba"}


def test_the_demo(tmp_path):
    output = foresift_command("demo", tmp_path).stdout
    shown = output.partition("The video shows: ")[2].partition(".")[0].split(", ")
    events = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    found = [
        any(e["label"] == name and e["start"] <= 2 * i + 1 <= e["end"] for e in events)
        for i, name in enumerate(shown)
    ]
    assert sum(found) >= 10
    assert foresift.load(tmp_path / "digits.sift").evaluate(tmp_path / "test").accuracy > 0.97
    assert (tmp_path / "report.html").stat().st_size > 10_000
    assert len(list((tmp_path / "sorted").rglob("*.png"))) >= len(list((tmp_path / "test").rglob("*.png")))
    assert "labelled,seven" in (tmp_path / "results.csv").read_text()


def test_the_demo_replaces_nothing_of_the_users(tmp_path):
    (tmp_path / "project.yaml").write_text("budget: 0.5")
    foresift_command("demo", tmp_path, status=2)
    assert (tmp_path / "project.yaml").read_text() == "budget: 0.5"
