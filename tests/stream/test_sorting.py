"""Sorting files into a folder per label."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foresift.errors import UsageError
from foresift.model.verdict import Verdict
from foresift.stream.sorting import Sorter

pytestmark = pytest.mark.skipif(os.name != "posix", reason="links need a privilege on Windows")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("copy", [False, True])
def test_nothing_is_overwritten_or_doubled(tmp_path, copy):
    for name in ("one", "two", "out/fox"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "a.jpg").write_text(name)
    seen = []
    for _ in range(2):
        sorter = Sorter(str(tmp_path / "out"), copy, [])
        for name in ("one", "two"):
            sorter.place(str(tmp_path / name / "a.jpg"), Verdict(name, ["fox", "cat/other"]))
        seen.append(contents(tmp_path / "out"))
    assert seen[0] == seen[1] and seen[0]["fox/a.jpg"] == "out/fox"
    assert sorted(contents(tmp_path / "out/fox").values()) == ["one", "out/fox", "two"]
    assert sorted(contents(tmp_path / "out/cat/other").values()) == ["one", "two"]
    assert (tmp_path / "one/a.jpg").read_text() == "one"
    assert (tmp_path / "out/cat/other/a.jpg").is_symlink() != copy


def test_items_without_a_label(tmp_path):
    (tmp_path / "a").write_text("a")
    sorter = Sorter(str(tmp_path / "out"), False, [])
    for verdict in (Verdict("a", unfamiliar=True), Verdict("a", concept="bird"), Verdict("a", error="Bad.")):
        sorter.place(str(tmp_path / "a"), verdict)
    assert set(contents(tmp_path / "out")) == {"_unfamiliar/a", "_unlabelled/bird/a"}


@given(
    st.sampled_from(["..", "../..", "/etc", ".", "NUL", "a\\..", "é" * 300, "_unfamiliar"])
    | st.text(min_size=1)
)
def test_any_label_stays_inside(tmp_path_factory, label):
    top = tmp_path_factory.mktemp("any")
    (top / "a").write_text("a")
    Sorter(str(top / "deep/out"), False, []).place(str(top / "a"), Verdict("a", [label]))
    (placed,) = contents(top).keys() - {"a"}
    parts = placed.split("/")
    assert parts[:2] == ["deep", "out"] and len(parts) > 3 and not parts[2].startswith((".", "_"))


def test_the_source_is_not_sorted_into_itself(tmp_path):
    with pytest.raises(UsageError, match="holds the source"):
        Sorter(str(tmp_path), False, [str(tmp_path)])
