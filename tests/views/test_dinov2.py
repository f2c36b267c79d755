import json
import os
import pickle
import socket
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import foresift_command, make_pictures
from sklearn.datasets import load_sample_images

import foresift
from foresift.sources.item import Picture
from foresift.views.dinov2 import Dinov2View
from foresift.views.graph import Graph
from foresift.views.runtime import Network
from foresift.views.transformer import build_graph, quantize
from foresift.views.weights import load_weights

# The start of the class token that Hugging Face's transformers gives for `pattern(size)`.
REFERENCE = json.loads((Path(__file__).parents[1] / "fixtures" / "dinov2-reference.json").read_text())


def pattern(size):
    y, x, channel = np.indices((size, size, 3))
    return ((x * (channel + 1) + y * y // 37 + 80 * (x // 30 + y // 45)) % 256).astype(np.uint8)


@pytest.fixture(scope="module")
def weights():
    try:
        return load_weights()
    except foresift.ForesiftError as error:
        pytest.skip(f"needs the DINOv2 weights: {error}")


@pytest.mark.parametrize("size", [112, 224])
def test_the_graph_matches_the_publishers_network_and_int8_stays_close(weights, size):
    exact = Network("exact", lambda: build_graph(weights, size, int8=False))
    assert exact.run(pattern(size))[0, :16] == pytest.approx(REFERENCE[str(size)], abs=2e-3)
    view = Dinov2View(size)
    for photo in map(Image.fromarray, load_sample_images().images):
        token = exact.run(np.asarray(photo.resize((size, size), Image.Resampling.BICUBIC)))[0]
        assert view.extract(Picture(photo))[:384] @ token / np.linalg.norm(token) > 0.98


def test_int8_products_cannot_saturate():
    matrix = np.abs(np.random.default_rng(0).normal(size=(384, 64))).astype(np.float32) * np.tile([1, -1], 32)
    integers, _ = quantize(matrix)
    assert np.abs(255 * (integers[0::2].astype(int) + integers[1::2])).max() <= 2**15 - 1
    graph = Graph()
    product = graph("Cast", graph("MatMulInteger", "x", integers), to=1)
    brightest = np.full((8, 384), 255, dtype=np.uint8)
    network = Network("product", lambda: graph.serialize("x", (8, 384), product))
    assert (network.run(brightest) == brightest.astype(int) @ integers).all()


def test_verdicts_ignore_batch_mates_and_the_network_can_travel(weights, tmp_path, monkeypatch):
    model = foresift.train(make_pictures(tmp_path / "train", each=4), views="dinov2:112")
    photos = sorted(make_pictures(tmp_path / "test", each=1, seed=1).glob("*/*"))
    verdicts = list(model.classify(photos))
    assert verdicts == [next(model.classify([photo])) for photo in photos]
    model.prepare(pack=True)
    monkeypatch.setenv("FORESIFT_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("FORESIFT_WEIGHTS", str(tmp_path / "empty"))
    assert list(pickle.loads(pickle.dumps(model)).classify(photos)) == verdicts


def test_without_a_network_the_error_says_how_to_go_on(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        offline = {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "FORESIFT_CACHE": str(tmp_path / "cache"),
            "FORESIFT_WEIGHTS": "",
        }
        data = make_pictures(tmp_path / "train", each=2)
        done = foresift_command("train", data, "-o", tmp_path / "m.sift", status=1, env=os.environ | offline)
    assert "FORESIFT_WEIGHTS" in done.stderr
    assert "--views classic" in done.stderr


def test_other_weights_are_refused(tmp_path, monkeypatch):
    (tmp_path / "model.safetensors").write_bytes(b"something else")
    monkeypatch.setenv("FORESIFT_WEIGHTS", str(tmp_path))
    with pytest.raises(foresift.ForesiftError, match="damaged"):
        load_weights()
