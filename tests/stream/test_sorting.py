"""Sorting files into a folder per label."""

import os
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foresift.errors import UsageError
from foresift.model.verdict import Verdict
from foresift.sources.ledger import version_of
from foresift.sources.source import Arrival
from foresift.stream.sorting import Sorter

pytestmark = pytest.mark.skipif(os.name != "posix", reason="links need a privilege on Windows")

FOX, DEER, UNSURE = Verdict("", ["fox"]), Verdict("", ["deer"]), Verdict("")
IGNORED, STRANGE, BAD = Verdict("", ignored=True), Verdict("", unfamiliar=True), Verdict("", error="Bad.")


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def contents(folder="out"):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".foresift.db")
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def sort(verdicts, link=False, folder="out"):
    """One run, over files that each have a list of verdicts."""
    with closing(Sorter(folder, link, [], kept=["animal"])) as sorter:
        for path, parts in verdicts.items():
            for number, verdict in enumerate(parts, 1):
                assert sorter.follow(
                    Arrival(None, ends=number == len(parts), path=path, version=version_of(path)), verdict
                )
    return contents(folder)


@pytest.mark.parametrize("link", [False, True])
def test_nothing_is_overwritten_or_doubled(link):
    write({f"{name}/a.jpg": name for name in ("one", "two", "out/fox")})
    verdicts = {f"{name}/a.jpg": [Verdict(name, ["fox", "cat/other"])] for name in ("one", "two")}
    assert sort(verdicts, link) == sort(verdicts, link) and contents()["fox/a.jpg"] == "out/fox"
    assert sorted(contents("out/fox").values()) == ["one", "out/fox", "two"]
    assert sorted(contents("out/cat/other").values()) == ["one", "two"]
    assert Path("one/a.jpg").read_text() == "one" and Path("out/cat/other/a.jpg").is_symlink() == link


@pytest.mark.parametrize(
    ("verdicts", "folders"),
    [
        ([IGNORED, IGNORED], {"_ignored"}),
        ([STRANGE], {"_unfamiliar"}),
        ([BAD], {"_errors"}),
        ([UNSURE, Verdict("", concept="vehicle")], {"_unlabelled/vehicle"}),
        ([Verdict("", concept="animal/bird")], {"animal/bird"}),
        ([UNSURE, FOX, IGNORED, STRANGE, DEER, UNSURE], {"fox", "deer"}),
        ([IGNORED, UNSURE, IGNORED], {"_unlabelled"}),
        ([IGNORED, BAD], {"_errors"}),
    ],
)
def test_a_file_goes_by_all_its_verdicts(verdicts, folders):
    write({"a.mp4": "a"})
    assert set(sort({"a.mp4": verdicts})) == {f"{folder}/a.mp4" for folder in folders}


@pytest.mark.parametrize("link", [False, True])
def test_a_new_label_replaces_the_old(link):
    write({"card/a.jpg": "a"})
    sort({"card/a.jpg": [FOX]}, link)
    assert sort({"card/a.jpg": [DEER]}, link) == {"deer/a.jpg": "a"} and not Path("out/fox").exists()


def test_also_when_the_card_is_somewhere_else():
    write({"card/a.jpg": "a"})
    sort({"card/a.jpg": [FOX]})
    os.rename("card", "other")
    assert sort({"other/a.jpg": [DEER]}) == {"deer/a.jpg": "a"}


def test_the_photos_of_a_reused_card_and_the_users_own_files_stay():
    write({"card/a.jpg": "old", "card/b.jpg": "b", "card/c.jpg": "c", "out/fox/c.jpg": "c"})
    sort({f"card/{name}.jpg": [FOX] for name in "abc"})
    write({"card/a.jpg": "new", "out/fox/b.jpg": "B"})
    kept = {"fox/a.jpg": "old", "fox/b.jpg": "B", "fox/c.jpg": "c"}
    moved = {"deer/a.jpg": "new", "deer/b.jpg": "b", "deer/c.jpg": "c"}
    assert sort({f"card/{name}.jpg": [DEER] for name in "abc"}) == kept | moved


def test_a_shot_stays_together_under_one_name():
    names = ["I.CR2", "I.JPG", "I.JPG.xmp", "I.MOV", "I.aae"]
    write({f"card/{name}": name for name in names} | {"out/fox/I.MOV": "mine"})
    found = sort({"card/I.CR2": [BAD], "card/I.JPG": [IGNORED], "card/I.MOV": [UNSURE, FOX]})
    assert found.pop("fox/I.MOV") == "mine" and sorted(found.values()) == names
    assert len({name.partition(".")[0] for name in found}) == 1 and min(found).startswith("fox/I-")


def test_a_blank_still_takes_its_raw_file_along_but_not_a_clip_that_cannot_be_read():
    write({"a.jpg": "a", "a.nef": "raw", "b.jpg": "b", "b.mp4": "\0\0\0\x18ftypisom"})
    found = sort({"a.jpg": [IGNORED], "a.nef": [BAD], "b.jpg": [IGNORED], "b.mp4": [BAD]})
    assert set(found) == {"_ignored/a.jpg", "_ignored/a.nef", "_errors/b.jpg", "_errors/b.mp4"}


@pytest.mark.parametrize(("seen", "unseen"), [("a.jpg", "a.mp4"), ("a.mp4", "a.jpg")])
def test_what_was_never_classified_does_not_follow_its_shot_into_ignored(seen, unseen):
    write({seen: "seen", unseen: "unseen"})
    assert set(sort({seen: [IGNORED]})) == {"_unlabelled/a.jpg", "_unlabelled/a.mp4"}
    assert set(sort({seen: [IGNORED], unseen: [IGNORED]})) == {"_ignored/a.jpg", "_ignored/a.mp4"}


def test_a_file_that_cannot_even_be_copied_is_named_and_stops_nothing(caplog):
    write({"b.jpg": "b"})
    os.mkdir("a.jpg")
    assert sort({"a.jpg": [BAD], "gone.jpg": [BAD], "b.jpg": [FOX]}) == {"fox/b.jpg": "b"}
    assert "a.jpg cannot be read" in caplog.text


def test_sorting_works_where_times_cannot_be_set(monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(1, "Operation not permitted")

    write({"card/a.jpg": "a"})
    os.utime("card/a.jpg", (0, 0))
    monkeypatch.setattr(os, "utime", refuse)
    assert sort({"card/a.jpg": [FOX]}) == {"fox/a.jpg": "a"}
    assert sort({"card/a.jpg": [DEER]}) == {"deer/a.jpg": "a"}


def test_a_file_that_changed_since_its_verdict_is_not_sorted():
    write({"a.jpg": "a fox"})
    arrival = Arrival(None, path="a.jpg", version=version_of("a.jpg"))
    write({"a.jpg": "another photo"})
    with closing(Sorter("out", False, [])) as sorter:
        assert not sorter.follow(arrival, FOX) and not contents()


@given(
    st.sampled_from(["..", "../..", "/etc", ".", "NUL", "a\\..", "é" * 300, "_ignored"]) | st.text(min_size=1)
)
def test_any_label_stays_inside(tmp_path_factory, label):
    top = tmp_path_factory.mktemp("any")
    (top / "a").write_text("a")
    sort({str(top / "a"): [Verdict("a", [label])]}, folder=str(top / "deep/out"))
    (placed,) = contents(top).keys() - {"a"}
    parts = placed.split("/")
    assert parts[:2] == ["deep", "out"] and len(parts) > 3 and not parts[2].startswith((".", "_"))


def test_the_source_is_not_sorted_into_itself(tmp_path):
    with pytest.raises(UsageError, match="holds the source"):
        Sorter(str(tmp_path), False, [str(tmp_path)])
