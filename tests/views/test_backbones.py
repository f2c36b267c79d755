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
from foresift.sources.kinds import PICTURES
from foresift.views.backbones import DINOV2_112, DINOV2_224, SIGLIP2
from foresift.views.backbones.backbone import cached_graph
from foresift.views.backbones.graph import FLOAT, Graph
from foresift.views.backbones.transformer import quantize
from foresift.views.backbones.weights import Weights
from foresift.views.catalogue import built_in_views, choose_views, restore_view
from foresift.views.runtime import Network

FIXTURES = Path(__file__).parents[1] / "fixtures"
# What the publishers' code gives for `pattern(size)`. From transformers: the start of DINOv2's class token, and of
# SigLIP 2's pooled output. From timm 1.0.32: every 70th value of MobileNet's pooled map joined to its pre-logits.
REFERENCE = json.loads((FIXTURES / "backbones-reference.json").read_text(encoding="utf-8"))


def pattern(size):
    y, x, channel = np.indices((size, size, 3))
    return ((x * (channel + 1) + y * y // 37 + 80 * (x // 30 + y // 45)) % 256).astype(np.uint8)


def cosine(one, other):
    return one @ other / np.linalg.norm(one) / np.linalg.norm(other)


@pytest.mark.parametrize(("backbone", "least"), [(DINOV2_112, 0.98), (DINOV2_224, 0.98), (SIGLIP2, 0.99)])
def test_a_transformer_matches_its_publishers_and_int8_stays_close(backbone, least):
    size, expected = backbone.size, REFERENCE[backbone.name]
    exact = Network("exact", lambda: backbone.build(Weights(backbone.weights.fetch()), size, "float32"))
    assert exact.run(pattern(size))[0, : len(expected)] == pytest.approx(expected, abs=2e-3)
    for photo in map(Image.fromarray, load_sample_images().images):
        token = exact.run(np.asarray(photo.resize((size, size), backbone.resampling)))[0]
        vector = built_in_views()[backbone.name].extract([Picture(photo)])[0]
        assert cosine(vector[: len(token)], token) > least


def test_mobilenet_matches_its_publishers():
    output = built_in_views()["mobilenet"].network.run(pattern(224))
    assert output.ravel()[::70] == pytest.approx(REFERENCE["mobilenet"], abs=1e-3)


@pytest.mark.parametrize(("name", "distance"), [("mobilenet", 0.005), ("siglip2", 0.1)])
def test_whole_vectors_stay_as_stored_models_know_them(name, distance):
    """In int8, another processor's last bits of float32 move some roundings, and the vector a little."""
    picture = Picture(Image.fromarray(np.tile(pattern(224), (1, 2, 1))[:200, :330]))
    stored = np.load(FIXTURES / "backbones-version-1.npz")[name]
    assert (
        np.linalg.norm(restore_view({"fingerprint": f"{name}/1"}).extract([picture])[0] - stored) < distance
    )


def test_light_is_the_defaults_without_siglip2():
    assert choose_views(["Light", "siglip2:merged", "siglip2"], PICTURES) == choose_views(None, PICTURES)
    assert built_in_views()["siglip2"] not in choose_views(["light"], PICTURES)


def test_int8_products_cannot_saturate():
    matrix = np.abs(np.random.default_rng(0).normal(size=(384, 64))).astype(np.float32) * np.tile([1, -1], 32)
    integers, _ = quantize(matrix)
    assert np.abs(255 * (integers[0::2].astype(int) + integers[1::2])).max() <= 2**15 - 1
    graph = Graph()
    product = graph("Cast", graph("MatMulInteger", "x", integers), to=FLOAT)
    brightest = np.full((8, 384), 255, dtype=np.uint8)
    network = Network("product", lambda: graph.serialize("x", (8, 384), product))
    assert (network.run(brightest) == brightest.astype(int) @ integers).all()


def test_a_graph_is_built_once_unless_it_is_damaged_or_cannot_be_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("FORESIFT_CACHE", str(tmp_path))
    path = cached_graph("net:1/1", lambda: b"graph")
    assert cached_graph("net:1/1", pytest.fail) == path
    assert cached_graph("net:1/2", lambda: b"newer").read_bytes() == b"newer"
    path.write_bytes(b"gr\0\0h")
    assert cached_graph("net:1/1", lambda: b"graph").read_bytes() == b"graph"
    monkeypatch.setenv("FORESIFT_CACHE", str(path))  # A file, so that nothing can be written below it.
    assert cached_graph("net:1/1", lambda: b"graph") == b"graph"


def test_a_packed_network_runs_where_there_are_no_weights(tmp_path, monkeypatch):
    network = pickle.loads(pickle.dumps(built_in_views()["mobilenet"].network))
    expected = network.run(pattern(224))
    network.pack()
    monkeypatch.setenv("FORESIFT_CACHE", str(tmp_path))
    monkeypatch.setenv("FORESIFT_WEIGHTS", str(tmp_path))
    assert (pickle.loads(pickle.dumps(network)).run(pattern(224)) == expected).all()
    with pytest.raises(foresift.ForesiftError, match="FORESIFT_WEIGHTS"):
        built_in_views()["siglip2"].backbone.weights.fetch()


def test_without_a_network_the_error_names_each_way_on(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        offline = {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_ASSETS_CACHE": str(tmp_path / "assets"),
            "FORESIFT_CACHE": str(tmp_path / "cache"),
            "FORESIFT_WEIGHTS": "",
        }
        data = make_pictures(tmp_path / "train", each=2)
        done = foresift_command("train", data, "-o", tmp_path / "m.sift", status=1, env=os.environ | offline)
    for way in ("try again", "FORESIFT_WEIGHTS", "--views light", "--views classic"):
        assert way in done.stderr
