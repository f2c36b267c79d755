"""Pictures, videos and processes for the tests of streams."""

import io
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

import av
import numpy as np
import psutil
from PIL import ExifTags, Image

import foresift

COLOURS = {"red": (200, 40, 40), "green": (40, 170, 60), "blue": (40, 60, 200)}
STRIPES = {"red": 0.0, "green": np.pi / 2, "blue": np.pi / 4}
START = datetime(2024, 5, 1, 6, 30)
BURSTS = list(COLOURS) * 8
COMMAND = [sys.executable, "-m", "foresift"]


def draw(colour, seed, size=(96, 64), night=False, variety=0.5):
    """Uneven ground of a named or given colour. Each named colour has stripes of its own direction.

    By `night` the picture is grey, so that only the stripes tell. The shapes are several pixels wide, as in a
    photo: a picture whose only texture is pixel noise is changed by every codec, and so looks unfamiliar.
    Training pictures have a `variety` of 1, so the others are all typical ones.
    """
    random = np.random.default_rng(seed)
    turn, period, depth, grey, *tint = variety * random.uniform(-1, 1, 7)
    coarse = random.normal(0, 8, (6, 8)).astype(np.float32)
    ground = np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))
    angle = STRIPES.get(colour, 0) + 0.2 * turn
    y, x = np.mgrid[: size[1], : size[0]] * (96 / size[0]) * (0.6 + 0.15 * period)
    stripes = (18 + 6 * depth) * np.sin(x * np.cos(angle) + y * np.sin(angle) + random.uniform(0, 6))
    base = np.full(3, 115 + 25 * grey) if night else COLOURS.get(colour, colour) + 15 * np.array(tint)
    return (base + (ground + stripes)[..., None]).clip(0, 255).astype(np.uint8)


def jpeg(colour, seed=0, night=False, variety=0.5, **options):
    data = io.BytesIO()
    pixels = draw(colour, seed, night=night, variety=variety)
    Image.fromarray(pixels).save(data, "JPEG", quality=90, **options)
    return data.getvalue()


def write_photos(folder, count):
    """Photos of each colour in turn, named for it."""
    folder.mkdir(parents=True, exist_ok=True)
    names = list(COLOURS)
    for number in range(count):
        (folder / f"{number:05}-{names[number % 3]}.jpg").write_bytes(jpeg(names[number % 3], number))
    return folder


def taken_at(seconds):
    """The EXIF of a photo that was taken so long after `START`."""
    exif, taken = Image.Exif(), START + timedelta(seconds=seconds)
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{taken:%Y:%m:%d %H:%M:%S}"
    return exif


def write_video(path, frames, rate=10, **options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", rate, {"preset": "ultrafast", "crf": "16", "g": "10"} | options
        )
        for number, pixels in enumerate(frames):
            if number == 0:
                stream.height, stream.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def scenes(colours, length):
    """Still scenes of `length` frames each."""
    return [frame for seed, colour in enumerate(colours) for frame in [draw(colour, seed)] * length]


def train_colours(folder):
    """Save a model with default behaviour. Its first stage sees colour, and sends night pictures on."""
    for number, colour in enumerate(COLOURS):
        (folder / "train" / colour).mkdir(parents=True)
        for seed in range(30):
            photo = jpeg(colour, 1000 * (number + 1) + seed, night=seed % 3 == 0, variety=1)
            (folder / "train" / colour / f"{seed}.jpg").write_bytes(photo)
    network = f"onnx:{_write_stripe_network(folder / 'stripes.onnx')}"
    project = {"views": ["color", network], "prices": {"color": 10, network: 90}}
    model = foresift.train(folder / "train", project)
    assert len(model.stages) == 2
    model.save(folder / "colours.sift")
    return str(folder / "colours.sift")


def _write_stripe_network(path):
    """A view that costs no download: the mean size of the slope in each of four directions."""
    from onnx import TensorProto, helper, numpy_helper, save

    slopes = [[[1, -1], [1, -1]], [[1, 1], [-1, -1]], [[1, 0], [0, -1]], [[0, 1], [-1, 0]]]
    filters = numpy_helper.from_array(np.float32(slopes)[:, None].repeat(3, axis=1), "filters")
    steps = [
        helper.make_node("Conv", ["pixels", "filters"], ["slopes"]),
        helper.make_node("Abs", ["slopes"], ["sizes"]),
        helper.make_node("GlobalAveragePool", ["sizes"], ["means"]),
        helper.make_node("Flatten", ["means"], ["vector"]),
    ]
    pixels = helper.make_tensor_value_info("pixels", TensorProto.FLOAT, [1, 3, 64, 64])
    vector = helper.make_tensor_value_info("vector", TensorProto.FLOAT, [1, 4])
    graph = helper.make_graph(steps, "stripes", [pixels], [vector], [filters])
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def likeliest(verdict):
    return max(verdict["scores"], key=verdict["scores"].get)


def call(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options
    )


@contextmanager
def started(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], text=True, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def stop(process):
    """End a process with SIGTERM, check that it ends well, and give its standard error."""
    process.terminate()
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 0 and "Traceback" not in errors, errors
    return errors


def lines(path):
    """The whole lines of an output so far."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def until(condition, seconds=60, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result


def are_gone(processes):
    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(lives, processes))


def with_faults(folder):
    """An environment whose Python dies or hangs on a JPEG with the comment `crash` or `hang`.

    Workers also die on opening a file named `crash.mp4`.
    """
    Path(folder, "faults").mkdir()
    Path(folder, "faults", "sitecustomize.py").write_text(_FAULTS)
    paths = [str(Path(folder, "faults")), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


_FAULTS = """
import os, signal, sys, time
from PIL.JpegImagePlugin import JpegImageFile

def load(image, usual=JpegImageFile.load):
    if image.info.get("comment") == b"crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if image.info.get("comment") == b"hang":
        time.sleep(3600)
    return usual(image)

def audit(event, arguments):
    if event == "open" and str(arguments[0]).endswith("crash.mp4"):
        os.kill(os.getpid(), signal.SIGSEGV)

JpegImageFile.load = load
if "foresift.processes" in sys.orig_argv:
    sys.addaudithook(audit)
"""
