"""Items that are given in Python train the model that a table of them does."""

import numpy as np
import pytest
from PIL import Image
from stream.rig import write_photos

import foresift


def test_pairs_give_the_model_of_the_same_table(tmp_path):
    paths = sorted(write_photos(tmp_path / "photos", 24).iterdir())
    pairs = [(path, path.stem.partition("-")[2]) for path in paths]
    (tmp_path / "t.csv").write_text("path,label\n" + "".join(f"{path},{label}\n" for path, label in pairs))
    table = foresift.train(tmp_path / "t.csv", views="color", unlabelled=tmp_path / "photos")
    assert foresift.train(iter(pairs), views="color", unlabelled=paths).digest == table.digest
    held = foresift.train([(Image.open(path), [label]) for path, label in pairs], views="color")
    assert [each.labels for each in held.classify(paths[:3])] == [["red"], ["green"], ["blue"]]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (np.zeros((4, 2)), "ConceptTreeClassifier"),
        ([b"no label"], "item 1"),
        ([("a.jpg", None)], "has a label"),
    ],
)
def test_what_is_no_pair_is_named(data, words):
    with pytest.raises(foresift.UsageError, match=words):
        foresift.train(data)
