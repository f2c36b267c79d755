"""A command replaces only what foresift wrote and nobody has changed since."""

import shutil

import pytest
from PIL import Image
from samples import foresift_command

from foresift.errors import UsageError
from foresift.outputs import Output
from foresift.sources.item import Item
from foresift.stream.snapshots import Snapshots


def test_only_an_unchanged_output_is_replaced_also_after_a_move(tmp_path):
    Output(tmp_path / "a/t.csv").write(b"first")
    path = shutil.move(tmp_path / "a", tmp_path / "b") / "t.csv"
    Output(path).write(b"second")
    with pytest.raises(UsageError, match="--overwrite"):
        Output(shutil.copy(path, tmp_path / "b/final.csv"))
    path.write_bytes(b"secomd")
    with pytest.raises(UsageError, match="--overwrite"):
        Output(path)
    Output(path, overwrite=True).write(b"third")
    assert path.read_bytes() == b"third"
    with pytest.raises(UsageError, match="is an input"):
        Output(path, overwrite=True, inputs=[tmp_path / "b/../b/t.csv"])


def test_a_file_that_is_saved_during_the_work_stays(tmp_path):
    with pytest.raises(UsageError), Output(tmp_path / "t.csv").writing() as temporary:
        temporary.write_text("ours")
        (tmp_path / "t.csv").write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_each_file_of_a_folder_is_judged_alone(tmp_path):
    for name in ("a.txt", "deep/b.txt"):
        Output(tmp_path / "out", folder=True).write(b"ours", name)
    (tmp_path / "out/a.txt").write_text("theirs")
    again = Output(tmp_path / "out", folder=True)
    again.write(b"new", "deep/b.txt")
    with pytest.raises(UsageError, match=r"a\.txt"):
        again.write(b"new", "a.txt")
    assert sorted(path.read_text() for path in (tmp_path / "out").rglob("*.*")) == ["new", "theirs"]


def test_a_snapshot_that_someone_has_drawn_on_stays(tmp_path):
    snapshots = Snapshots(str(tmp_path))
    for level in (0, 200):
        path = snapshots.save("event", Item("", Image.new("RGB", (8, 8), (level,) * 3)))
    (picture := Image.open(path).copy()).putpixel((0, 0), (255, 0, 0))
    assert picture.getpixel((4, 4)) == (200, 200, 200)
    picture.save(path)
    assert snapshots.save("event", Item("", Image.new("RGB", (8, 8)))) is None
    assert Image.open(path).getpixel((4, 4))[0] > 150


@pytest.mark.parametrize(
    "line",
    [
        "tune m.sift -o out.sift",
        "run m.sift {table} --workers 1 --summary out.json",
        "eval m.sift {table} --report out.html",
    ],
)
def test_commands_follow_the_rule(line, row_model, test_table, tmp_path):
    row_model.save(tmp_path / "m.sift")
    words = line.format(table=test_table).split()
    (path := tmp_path / words[-1]).write_text("by hand")
    assert "--overwrite" in foresift_command(*words, cwd=tmp_path, status=2).stderr
    assert path.read_text() == "by hand"
    foresift_command(*words, "--overwrite", cwd=tmp_path)
    foresift_command(*words, cwd=tmp_path)
    path.write_bytes(path.read_bytes() + b" a note")
    foresift_command(*words, cwd=tmp_path, status=2)
