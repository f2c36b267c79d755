"""The manual's commands and examples run as written, and its links lead somewhere."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
from samples import foresift_command, make_pictures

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
    for seed, (folder, each) in enumerate({"photos": 6, "new": 1, "checked": 2}.items()):
        make_pictures(tmp_path / folder, each, seed)
    for words in commands(ROOT / "README.md"):
        foresift_command(*words, cwd=tmp_path)
    verdicts = map(json.loads, (tmp_path / "verdicts.jsonl").read_text().splitlines())
    assert [verdict["labels"] for verdict in verdicts] == [["blue"], ["green"], ["red"]]
    assert (tmp_path / "report.html").exists()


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
