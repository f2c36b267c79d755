import json
import os
import pickle
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from samples import CONCEPTS, foresift_command
from scipy.spatial.distance import cdist

import foresift
from foresift.model import storage
from foresift.sources.item import Item
from foresift.sources.kinds import PICTURES, Reading
from foresift.tree import NONE
from foresift.views.backbones.backbone import BackboneView
from foresift.views.catalogue import built_in_views

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def saved(staged_model, tmp_path_factory):
    staged_model.save(path := tmp_path_factory.mktemp("model") / "m.sift")
    return path


def test_a_model_comes_back_whole(staged_model, saved, test_table, tmp_path):
    loaded = foresift.load(saved)
    assert list(loaded.classify(test_table)) == list(staged_model.classify(test_table))
    assert loaded.tune(budget=0.3).digest == staged_model.tune(budget=0.3).digest
    loaded.save(tmp_path / "again.sift")
    assert (tmp_path / "again.sift").read_bytes() == saved.read_bytes()


def test_the_same_seed_gives_the_same_file_on_any_number_of_cores(train_table, row_model, tmp_path):
    (tmp_path / "p.yaml").write_text(json.dumps({"concepts": CONCEPTS}))
    one_core = os.environ | {"LOKY_MAX_CPU_COUNT": "1", "OPENBLAS_NUM_THREADS": "1"}
    foresift_command("train", train_table, "-c", tmp_path / "p.yaml", "-o", tmp_path / "a.sift", env=one_core)
    row_model.save(tmp_path / "b.sift")
    assert (tmp_path / "a.sift").read_bytes() == (tmp_path / "b.sift").read_bytes()
    assert foresift.train(train_table, {"concepts": CONCEPTS}, seed=1).digest != row_model.digest


def test_a_kill_while_saving_leaves_the_old_model(saved, tmp_path):
    (path := tmp_path / "m.sift").write_bytes(saved.read_bytes())
    script = (
        "import foresift, os, sys; model = foresift.load(sys.argv[1]).tune(budget=0.3);"
        "os.fsync = lambda _: os.kill(os.getpid(), 9); model.save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == saved.read_bytes()


@pytest.mark.parametrize(
    "content", [b"", b"id,label\n", pickle.dumps({"foresift": 1}), safetensors.numpy.save({"a": np.ones(3)})]
)
def test_a_foreign_file_is_refused(tmp_path, content):
    (tmp_path / "m.sift").write_bytes(content)
    with pytest.raises(foresift.ForesiftError, match="not a foresift model"):
        foresift.load(tmp_path / "m.sift")


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 8))
def test_a_cut_or_a_flipped_bit_never_gives_another_model(saved, tmp_path, place, bit):
    content = bytearray(saved.read_bytes())
    index = int(place**3 * len(content))
    content[index] ^= 1 << bit & 255
    (tmp_path / "m.sift").write_bytes(content[:index] if bit == 8 else content)
    try:
        digest = storage.model_digest(foresift.load(tmp_path / "m.sift"))
    except foresift.ForesiftError as error:
        assert "m.sift" in str(error)
    else:
        assert digest == foresift.load(saved).digest


def rewrite(saved, path, old, new):
    content = saved.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = content[8:end].replace(old, new, 1)
    assert header != content[8:end]
    path.write_bytes(len(header).to_bytes(8, "little") + header + content[end:])
    return path


def test_a_claim_of_a_huge_array_is_refused(saved, tmp_path):
    with pytest.raises(foresift.ForesiftError, match="damaged"):
        foresift.load(rewrite(saved, tmp_path / "m.sift", b'"shape":[', b'"shape":[1000000000000,'))


def test_a_later_format_asks_for_an_upgrade(saved, tmp_path):
    with pytest.raises(foresift.ForesiftError, match=r"format 99.*Upgrade"):
        foresift.load(
            rewrite(saved, tmp_path / "m.sift", b'format\\": %d' % storage.FORMAT, b'format\\": 99')
        )


@pytest.mark.parametrize("key", ["leaves", "stages", "views", "counts"])
def test_parts_that_do_not_fit_are_refused_despite_a_right_checksum(staged_model, tmp_path, key):
    trained = staged_model.trained
    replace(staged_model, trained=replace(trained, **{key: getattr(trained, key)[:-1]})).save(
        tmp_path / "m.sift"
    )
    with pytest.raises(foresift.ForesiftError, match="not consistent"):
        foresift.load(tmp_path / "m.sift")


def round_as_then(stored, monkeypatch):
    """int8 networks round differently on each kind of processor, so move each vector onto the stored one beside it."""
    extract = BackboneView.extract

    def extract_as_then(view, batch):
        distances = cdist(extract(view, batch), stored[view.name])
        assert distances.min(axis=1).max() < 0.12
        return stored[view.name][distances.argmin(axis=1)]

    monkeypatch.setattr(BackboneView, "extract", extract_as_then)
    monkeypatch.setenv("FORESIFT_CACHE_MB", "0")


@pytest.mark.parametrize("name", ["rows", "pictures", "default-views", "sound"])
@pytest.mark.parametrize("number", range(1, storage.FORMAT + 1))
def test_models_of_every_format_still_work(number, name, monkeypatch):
    folder = FIXTURES / f"format-{number}"
    round_as_then(np.load(folder / "vectors.npz"), monkeypatch)
    expected = json.loads((folder / "verdicts.json").read_text())[name]
    model = foresift.load(folder / f"{name}.sift")
    verdicts = model.classify(source := folder / expected["source"])
    if model.budget is not None:  # The verdicts are those of the stored cut-offs, which steering moves.
        verdicts = model.classify_batch(list(model.reading.items(str(source))))
    for verdict, (labels, stage, scores) in zip(verdicts, expected["verdicts"], strict=True):
        assert (verdict.labels, verdict.stage) == (labels, stage)
        assert verdict.scores == pytest.approx(scores, abs=0.002)
    misses = model.tune(costs={"default": {"miss": 3}}).costs.miss
    assert misses.tolist() == [0 if leaf == NONE else 3 for leaf in model.leaves]
    assert json.loads(foresift_command("info", folder / f"{name}.sift", "--json").stdout)["leaves"]


@pytest.mark.parametrize("name", ["dinov2:112", "dinov2:224"])
def test_the_views_of_stored_models_keep_their_whole_vectors(name):
    """In float32, where every processor agrees."""
    folder, backbone = FIXTURES / "format-1", built_in_views()[name].backbone
    pinned = json.loads((folder / "dinov2-vectors.json").read_text())[name]
    exact = replace(backbone, name=f"exact {name}", build=partial(backbone.build, precision="float32"))
    picture = PICTURES.decode(Item("", str(folder / "picture.png")), Reading(PICTURES, 224))
    assert BackboneView(exact).extract([picture])[0] == pytest.approx(pinned, abs=1e-4)
