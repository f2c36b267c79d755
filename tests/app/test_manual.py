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
from exports.camtrap_rules import valid_package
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
        for width, folder in enumerate(("photos", f"labelled/{colour}", f"checked/{colour}"), 64):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            shade = (colour, f"dark{colour}")[folder.startswith("checked")]
            Image.new("RGB", (width, 48), shade).save(tmp_path / folder / f"{colour}.jpg")
    for words in commands(ROOT / "README.md"):
        if words[0] != "label":
            foresift_command(
                *(word.replace("animal,person,vehicle,empty", "red,green,blue") for word in words),
                cwd=tmp_path,
            )
    assert {path.parent.name: path.stem for path in tmp_path.glob("sorted/*/*.jpg")} == {
        name: name for name in ("red", "green", "blue")
    }
    assert (tmp_path / "report.html").exists()


def test_an_archive_is_searched_and_tagged(tmp_path):
    """The photos are plain colours, and so are the tags."""
    page = ROOT / "docs" / "archive.md"
    (tmp_path / "archive").mkdir()
    for name, colour in {
        "archive/a": "red",
        "archive/b": "green",
        "archive/c": "blue",
        "kayak": "red",
    }.items():
        Image.new("RGB", (64, 48), colour).save(tmp_path / f"{name}.jpg")
    (tmp_path / "tags.yaml").write_text(
        blocks(page, "yaml")[0].replace("kayak, sunset, mountain", "red, green")
    )
    by_words, by_example, *_ = [foresift_command(*words, cwd=tmp_path) for words in commands(page)]
    assert all("a.jpg" in done.stdout.splitlines()[0] for done in (by_words, by_example))
    assert (tmp_path / "found" / "a.jpg").exists()
    tags = {
        path.name[0]: re.findall(r"<rdf:li>(red|green)<", path.read_text())
        for path in tmp_path.glob("archive/*.xmp")
    }
    assert {name: set(own) for name, own in tags.items() if own} == {"a": {"red"}, "b": {"green"}}


SURVEY = ROOT / "docs" / "camera-traps.md"


def test_a_survey_from_unlabelled_cards_to_visits_and_a_package(tmp_path):
    """The animals are plain colours, and so are their names."""

    def coloured(text):
        return text.replace("fox", "red").replace("badger", "green").replace("deer", "blue")

    photos = {
        "oak": {"21:00": "red", "21:20": "blue", "21:25": "red", "22:00": "red"},
        "elm": {"21:01": "red"},
    }
    for station, own in photos.items():
        (card := tmp_path / "cards" / station / "DCIM" / "100RECNX").mkdir(parents=True)
        for number, (time, colour) in enumerate(own.items()):
            exif = Image.Exif()
            exif.get_ifd(0x8769)[0x9003] = f"2024:05:02 {time}:00"
            Image.new("RGB", (64, 48), colour).save(card / f"{number}.JPG", exif=exif)
    project, about, _ = map(coloured, blocks(SURVEY, "yaml"))
    (tmp_path / "survey.yaml").write_text(project.replace("camera trap photo", "plain colour"))
    (tmp_path / "about.yaml").write_text(about)
    (tmp_path / "deployments.csv").write_text(blocks(SURVEY, "csv")[0])
    *_, packing = [foresift_command(*words, cwd=tmp_path) for words in commands(SURVEY)[:4]]
    with (tmp_path / "visits.csv").open(encoding="utf-8-sig") as file:
        visits = [
            (row["group"], row["label"], row["start"][11:16], row["photos"]) for row in csv.DictReader(file)
        ]
    assert visits == [
        ("elm", "red", "21:01", "1"),
        ("oak", "red", "21:00", "2"),
        ("oak", "blue", "21:20", "1"),
        ("oak", "red", "22:00", "1"),
    ]
    assert "warning" not in packing.stderr
    assert valid_package(tmp_path / "package")["taxonomic"] == [
        {"scientificName": name} for name in ("Capreolus capreolus", "Vulpes vulpes")
    ]


def test_a_survey_with_labels_drops_its_blanks(tmp_path):
    colours, rng = (
        dict(zip(("fox", "badger", "deer"), COLOURS.values(), strict=True)),
        np.random.default_rng(0),
    )
    for seed, (folder, each, blanks) in enumerate([("labelled", 45, 45), ("cards", 4, 20)]):
        (make_pictures(tmp_path / folder, each, seed, colours) / "empty").mkdir()
        for number in range(blanks):  # The ground of the other pictures, with nothing on it.
            ground = rng.integers(90, 160, size=(48, 64, 3), dtype=np.uint8)
            Image.fromarray(ground).save(tmp_path / folder / "empty" / f"{number}.png")
    project, _, added = blocks(SURVEY, "yaml")
    (tmp_path / "survey.yaml").write_text(project + added + "views: [color]\n")
    for words in commands(SURVEY)[4:]:
        foresift_command(*words, cwd=tmp_path)
    with (tmp_path / "results.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 32
    assert all(row["label"] == row["group"].replace("empty", "") for row in rows)
    # Under weak views, each of three signs of a subject keeps the oddest twentieth of the blanks.
    ignored = [row["group"] for row in rows if row["status"] == "ignored"]
    assert len(ignored) >= 14
    assert set(ignored) == {"empty"} and len(list(tmp_path.glob("checked/_ignored/**/*.png"))) == len(ignored)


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
