"""The manual's commands and examples run as written, and its links lead somewhere."""

import csv
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer.main
from PIL import Image
from samples import COLOURS, foresift_command, make_pictures

from foresift.app.main import app
from foresift.project.schema import read_project

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [text for language, text in found if language in languages]


def commands(page):
    lines = "".join(blocks(page, "sh", "bash", "console")).replace("\\\n", " ").splitlines()
    calls = (re.match(r"(?:\$ )?(?:\w+=\S+ )*foresift ([^|>]*)", line) for line in lines)
    return [shlex.split(call[1], comments=True) for call in calls if call]


def test_the_readmes_commands(tmp_path):
    """The photos are plain colours, and so are the names. `label` serves until it is stopped, and has its own tests."""
    for colour in ("red", "green", "blue"):
        for folder in ("photos", f"labelled/{colour}", f"checked/{colour}"):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (64, 48), colour).save(tmp_path / folder / f"{colour}.jpg")
    for words in commands(ROOT / "README.md"):
        if words[0] != "label":
            foresift_command(
                *(word.replace("fox,badger,deer,empty", "red,green,blue") for word in words), cwd=tmp_path
            )
    assert {path.parent.name: path.stem for path in tmp_path.glob("sorted/*/*.jpg")} == {
        name: name for name in ("red", "green", "blue")
    }
    assert (tmp_path / "report.html").exists()


def test_the_camera_trap_job(tmp_path):
    page, colours = (
        ROOT / "docs" / "camera-traps.md",
        dict(zip(("fox", "badger", "deer"), COLOURS.values(), strict=True)),
    )
    rng = np.random.default_rng(0)
    for seed, (folder, each) in enumerate({"labelled": 45, "cards": 4}.items()):
        (make_pictures(tmp_path / folder, each, seed, colours) / "empty").mkdir()
        for number in range(each):  # The ground of the other pictures, with nothing on it.
            ground = rng.integers(90, 160, size=(48, 64, 3), dtype=np.uint8)
            Image.fromarray(ground).save(tmp_path / folder / "empty" / f"{number}.png")
    (tmp_path / "survey.yaml").write_text(blocks(page, "yaml")[0] + "views: [color]\n")
    for words in commands(page):
        foresift_command(*words, cwd=tmp_path)
    with (tmp_path / "results.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 16
    assert all(
        row["status"] == "ignored" if row["group"] == "empty" else row["label"] == row["group"]
        for row in rows
    )
    assert len(list((tmp_path / "sorted" / "_ignored").rglob("*.png"))) == 4


def test_every_command_in_the_manual_is_a_valid_call():
    calls = [words for page in PAGES for words in commands(page)]
    assert len(calls) > 10
    known = typer.main.get_command(app).commands
    for name, *arguments in calls:
        known[name].make_context(name, arguments)


EXAMPLES = {f"{page.stem}-{n}": text for page in PAGES for n, text in enumerate(blocks(page, "python"))}


@pytest.mark.parametrize("name", [name for name, text in EXAMPLES.items() if not text.startswith("# Sketch")])
def test_python_examples(name, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", EXAMPLES[name]], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("text", blocks(ROOT / "docs" / "project-file.md", "yaml"))
def test_project_examples(text, tmp_path):
    (tmp_path / "p.yaml").write_text(text)
    assert set(read_project(tmp_path / "p.yaml").to_dict()) == set(re.findall(r"^(\w+):", text, re.MULTILINE))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_every_benchmark_imports_and_is_cited():
    folder = ROOT / "benchmarks"
    listed = subprocess.run([sys.executable, folder], capture_output=True, text=True, check=True).stdout
    names = {line.split()[0] for line in listed.splitlines()}
    page = (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    assert names == set(re.findall(r"python benchmarks (\w+)", page)) - {"NAME"}
    subprocess.run([sys.executable, "-c", f"import {', '.join(names)}"], cwd=folder, check=True)
