"""The real path to a GPU, on Chromium's software Vulkan. That is slow, so the networks are tiny."""

import json
import os
from pathlib import Path

import numpy as np
import psutil
import pytest
from samples import foresift_command, make_pictures

import foresift
from foresift.views import feeder, sessions
from foresift.views.backbones.graph import FLOAT, Graph
from foresift.views.backbones.merging import Tokens, merging_block
from foresift.views.backbones.transformer import Block, Transformer
from foresift.views.runtime import Network

SOFTWARE = {
    "VK_ICD_FILENAMES": "/usr/lib/chromium/vk_swiftshader_icd.json",
    "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
}
WIDTH, SIDE = 16, 24
PICTURES = np.random.default_rng(0).integers(0, 256, (3, SIDE, SIDE, 3), np.uint8)

pytestmark = pytest.mark.skipif(not Path(SOFTWARE["VK_ICD_FILENAMES"]).exists(), reason="needs Chromium")


def transformer_graph(precision):
    """Each kind of block that the built-in networks have, on 36 tokens: from 32 on, fused attention goes wrong."""
    rng, add = np.random.default_rng(0), Graph()

    def layer(*shape):
        return (rng.normal(size=shape) / 3).astype(np.float32), rng.normal(size=WIDTH).astype(np.float32)

    square = [layer(WIDTH, WIDTH) for _ in range(6)]
    block, half = Block(layer(WIDTH), *square[:4], layer(WIDTH), *square[4:]), np.full(3, 0.5, np.float32)
    transformer = Transformer(add, 2, "Gelu", precision)
    tokens = transformer.block(transformer.embed_patches(SIDE, layer(WIDTH, 3, 4, 4)[0], half, half), block)
    merged = merging_block(transformer, Tokens.of(add, tokens, 36), block, 4).values
    output = add("Concat", transformer.block(tokens, block, only=0), merged, axis=0)
    return add.serialize("picture", (SIDE, SIDE, 3), output)


def noise_graph():
    """No two runs agree, as on a broken device."""
    add = Graph()
    return add.serialize("picture", (SIDE, SIDE, 3), add("RandomUniformLike", "picture", dtype=FLOAT))


def network_of(graph):
    return Network(
        "tiny", lambda: transformer_graph("float32"), lambda: feeder.DeviceTrial(graph, PICTURES[0])
    )


@pytest.fixture
def software_gpu(monkeypatch):
    """Only the feeder's process loads the plug-in, which reads these variables once."""
    for name, value in SOFTWARE.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("foresift.views.runtime.find_gpu", lambda: sessions.WEBGPU)
    monkeypatch.setattr("foresift.views.runtime._announce_gpu", lambda: True)


def on_cpu():
    return np.array(Network("exact", lambda: transformer_graph("float32")).run_each(list(PICTURES)))


def test_a_transformer_gives_the_cpus_vectors_until_its_feeder_dies(software_gpu, monkeypatch):
    monkeypatch.setenv("FORESIFT_DEVICE", "gpu")
    network = network_of(transformer_graph("gpu"))
    found = np.array(network.run_each(list(PICTURES)))
    assert found == pytest.approx(on_cpu(), abs=1e-3)
    assert (found != on_cpu()).any()  # The last bits show that another processor did the work.
    assert (network.run(PICTURES[2]) == found[2]).all()
    process = psutil.Process(feeder._feeder().start()._popen.pid)
    process.kill()
    process.wait()
    with pytest.raises(foresift.ForesiftError, match=r"GPU cannot run tiny: .* has ended"):
        network.run(PICTURES[0])


@pytest.mark.parametrize(
    ("graph", "reason"),
    [(noise_graph, "differ from the CPU's"), (lambda: b"no graph", "ONNX Runtime failed")],
)
def test_a_device_that_fails_its_check_is_refused_or_passed_over(
    software_gpu, monkeypatch, caplog, graph, reason
):
    network = network_of(graph())
    monkeypatch.setenv("FORESIFT_DEVICE", "gpu")
    with pytest.raises(foresift.ForesiftError, match=reason):
        network.run(PICTURES[0])
    monkeypatch.setenv("FORESIFT_DEVICE", "auto")
    assert (np.array(network.run_each(list(PICTURES))) == on_cpu()).all()
    assert caplog.text.count(reason) == 1


def test_auto_passes_over_a_device_that_is_slower_than_the_cpu(software_gpu, monkeypatch, caplog):
    monkeypatch.setenv("FORESIFT_DEVICE", "auto")
    monkeypatch.setattr(Network, "_seconds_on_cpu", lambda *_: 0.0)
    add = Graph()
    assert (
        network_of(add.serialize("picture", (SIDE, SIDE, 3), add("Cast", "picture", to=FLOAT))).remote()
        is None
    )
    assert "slower than the CPU" in caplog.text


def test_a_model_trained_on_the_gpu_runs_on_either_and_gpu_refuses_without_one(tmp_path):
    add = Graph()
    kernel = np.random.default_rng(0).normal(size=(8, 3, 4, 4)).astype(np.float32)
    output = add("Relu", add("Conv", "x", kernel, strides=[4, 4]))
    (tmp_path / "tiny.onnx").write_bytes(add.serialize("x", (1, 3, 16, 16), output, np.float32))
    data, model = make_pictures(tmp_path / "data", each=6), tmp_path / "m.sift"
    env = os.environ | SOFTWARE | {"FORESIFT_CACHE_MB": "0"}
    views = f"onnx:{tmp_path / 'tiny.onnx'}"
    done = foresift_command("train", data, "-o", model, "--views", views, "--device", "gpu", env=env)
    assert done.stderr.count("runs on the GPU") == 1
    for device in ("gpu", "cpu"):
        done = foresift_command("run", model, data, "--workers", 2, env=env | {"FORESIFT_DEVICE": device})
        assert done.stderr.count("runs on the GPU") == (device == "gpu")
        verdicts = [json.loads(line) for line in done.stdout.splitlines()]
        assert len(verdicts) == len(list(data.rglob("*.png")))
        assert all(each["labels"] == [Path(each["id"]).parent.name] for each in verdicts)
    no_driver = env | {"VK_ICD_FILENAMES": str(tmp_path / "none.json")}
    done = foresift_command("run", model, data, "--device", "gpu", status=1, env=no_driver)
    assert "The GPU cannot run" in done.stderr
