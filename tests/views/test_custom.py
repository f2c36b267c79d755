import logging
import wave

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from samples import make_pictures

import foresift
from foresift.sources.item import Item, Picture, Sound
from foresift.sources.kinds import PICTURES, SOUND, Reading
from foresift.views.catalogue import choose_views, kind_of, restore_view, store_view
from foresift.views.features import Features

RED = Picture(Image.new("RGB", (9, 9), (255, 0, 0)))
IMAGENET_RED = (np.array([1.0, 0, 0]) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
HUB_AXES = ["batch_size", "num_channels", "height", "width"]


def save_network(path, shape, nodes=None, outputs=("y",), more_inputs=(), location="weights.bin"):
    """By default the network gives back its input, times weights of 1 that lie in another file."""
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape), *more_inputs]
    graph = helper.make_graph(
        [helper.make_node("Mul", ["x", "one"], ["y"]), *(nodes or [])],
        "test",
        inputs,
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.ones(1, np.float32), "one")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)
    return f"onnx:{path}"


def view_of(name, kind=PICTURES):
    """The view as a model would have it, after storing."""
    return restore_view(store_view(*choose_views([name], kind)))


@pytest.mark.parametrize(
    "shape", [["batch", 3, 20, 30], [1, 20, 30, 3], HUB_AXES, [None] * 4, ["n", "h", "w", "channels"]]
)
def test_a_network_gets_imagenets_pixels_and_says_so(tmp_path, shape, caplog):
    caplog.set_level(logging.INFO, "foresift")
    view = view_of(save_network(tmp_path / "net.onnx", shape))
    assert view.extract([RED])[0] == pytest.approx(IMAGENET_RED, abs=1e-2)
    assert "mean=0.485/0.456/0.406 spread=0.229/0.224/0.225" in caplog.text


def test_a_network_travels_in_the_model_with_its_options(tmp_path):
    save_network(tmp_path / "my net.onnx", HUB_AXES)
    (tmp_path / "p.yaml").write_text("views: ['onnx:my net.onnx size=16 mean=0.5 spread=0.5']")
    foresift.train(make_pictures(tmp_path / "train"), tmp_path / "p.yaml").save(tmp_path / "m.sift")
    (tmp_path / "my net.onnx").unlink()
    (tmp_path / "weights.bin").unlink()
    assert foresift.load(tmp_path / "m.sift").evaluate(make_pictures(tmp_path / "test", seed=1)).accuracy == 1


def test_size_mean_spread_and_output_are_as_stated(tmp_path):
    flatten = [helper.make_node("Flatten", ["y"], ["flat"])]
    name = save_network(tmp_path / "net.onnx", HUB_AXES, flatten, ("y", "flat"))
    view = view_of(f"{name} size=5x2 mean=0.5/0.25/0 spread=0.5 output=flat")
    assert view.extract([RED])[0].tolist() == [1] * 10 + [-0.5] * 10 + [0] * 10
    assert view.fingerprint != view_of(f"{name} size=5x2 mean=0.5 spread=0.5 output=flat").fingerprint


@pytest.mark.parametrize("sides", [(400, 200), (200, 400)])
@pytest.mark.parametrize(("crop", "kept"), [("", 400 * 200), ("crop=1", 200**2), ("crop=0.5", 100**2)])
def test_crop_keeps_a_true_square_at_the_centre(tmp_path, sides, crop, kept):
    image = Image.new("RGB", sides, "#333333")  # Greys of 0.2 and 0.8, so that the resampling clips nothing.
    image.paste("#cccccc", [side // 2 + step for step in (-30, 30) for side in sides])
    view = view_of(f"{save_network(tmp_path / 'net.onnx', [1, 3, 24, 24])} mean=0.2 spread=0.6 {crop}")
    _, features = Features([Item("", image)], Reading(PICTURES, view.size)).take([view])
    assert features[view.name][0] == pytest.approx([60**2 / kept] * 3, rel=0.02)


def test_of_two_towers_the_named_output_picks_the_pictures(tmp_path):
    tokens = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"])
    text = [helper.make_node("Cast", ["input_ids"], ["text_embeds"], to=TensorProto.FLOAT)]
    name = save_network(tmp_path / "net.onnx", HUB_AXES, text, ("text_embeds", "y"), [tokens])
    assert view_of(f"{name} output=y").extract([RED])[0] == pytest.approx(IMAGENET_RED, abs=1e-2)
    with pytest.raises(foresift.UsageError, match="several inputs, name the output"):
        view_of(name)


def test_files_may_be_symbolic_links_as_in_the_hubs_cache(tmp_path):
    (tmp_path / "snapshot").mkdir()
    name = save_network(tmp_path / "snapshot" / "model.onnx", HUB_AXES, location="model.onnx_data")
    for number, path in enumerate(list((tmp_path / "snapshot").iterdir())):
        path.symlink_to(path.rename(tmp_path / f"blob-{number}"))
    assert view_of(name).extract([RED])[0] == pytest.approx(IMAGENET_RED, abs=1e-2)


def test_weights_outside_the_networks_folder_are_refused(tmp_path):
    save_network(tmp_path / "net.onnx", HUB_AXES)
    model = onnx.load(tmp_path / "net.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(foresift.UsageError, match="outside its folder"):
        view_of(f"onnx:{tmp_path / 'inner' / 'net.onnx'}")


def tone(hertz, seconds, rate):
    return np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "options"), [([1, 800], ""), (["n", 1, 800], ""), (["n", "t"], "seconds=0.1")]
)
def test_a_sound_network_gets_windows_at_its_rate(tmp_path, shape, options):
    view = view_of(f"{save_network(tmp_path / 'net.onnx', shape)} rate=8000 {options}", SOUND)
    ramp = np.arange(2000, dtype=np.float32)
    short, long, other = view.extract(
        [Sound(ramp[:300], 8000), Sound(ramp, 8000), Sound(tone(50, 0.1, 22_050))]
    )
    assert short.tolist() == [*range(300), *[0] * 500]
    assert long.tolist() == list(range(600, 1400))  # The mean of the windows at 0, 600 and 1,200.
    assert other[20:-20] == pytest.approx(tone(50, 0.1, 8000)[20:-20], abs=0.01)


def test_a_sound_network_hears_tones_too_high_for_the_built_in_views(tmp_path):
    rng = np.random.default_rng(0)
    for hertz in (14_000, 16_000):
        (tmp_path / "train" / str(hertz)).mkdir(parents=True)
        for number in range(6):
            with wave.open(str(tmp_path / "train" / str(hertz) / f"{number}.wav"), "wb") as file:
                file.setparams((1, 2, 48_000, 0, "NONE", ""))
                file.writeframes((9000 * tone(hertz, 0.3, 48_000) + rng.normal(0, 900, 14_400)).astype("<i2"))
    name = f"{save_network(tmp_path / 'net.onnx', [1, 480])} rate=48000"
    assert kind_of([name, "sound"]) is SOUND
    foresift.train(tmp_path / "train", views=[name]).save(tmp_path / "m.sift")
    verdicts = foresift.load(tmp_path / "m.sift").classify(tmp_path / "train")
    assert [max(each.scores, key=each.scores.get) for each in verdicts] == ["14000"] * 6 + ["16000"] * 6


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ("sise=3", PICTURES, "nearest valid name is 'size'"),
        ("size=big", PICTURES, "size is 'big'. Give a side"),
        ("size=64", PICTURES, "takes only 30x20"),
        ("mean=1/2", PICTURES, "one number or three"),
        ("spread=0", PICTURES, "above 0"),
        ("crop=nan", PICTURES, "share of the shorter side"),
        ("output=z", PICTURES, "Its outputs are: y"),
        ("seconds=3", PICTURES, "no option for pictures"),
        ("rate=8000", PICTURES, "Remove its rate"),
        ("", SOUND, "as in rate=48000"),
        ("rate=8000", SOUND, r"shaped \(batch, samples\)"),
    ],
)
def test_wrong_options_are_refused(tmp_path, options, kind, message):
    with pytest.raises(foresift.UsageError, match=message):
        view_of(f"{save_network(tmp_path / 'net.onnx', [1, 3, 20, 30])} {options}", kind)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("clasic", "nearest valid name is 'classic'"),
        ("onnx:none.onnx", "does not exist"),
        (f"onnx:{__file__}", "ONNX"),
    ],
)
def test_wrong_views_are_refused(name, message):
    with pytest.raises(foresift.UsageError, match=message):
        choose_views([name], PICTURES)
