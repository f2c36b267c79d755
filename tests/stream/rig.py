"""Pictures, videos and processes for the tests of streams."""

import io
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import psutil
from PIL import Image

import foresift

COLOURS = {"red": (200, 40, 40), "green": (40, 170, 60), "blue": (40, 60, 200)}
COMMAND = [sys.executable, "-m", "foresift"]


def draw(colour, seed, size=(96, 64)):
    """A noisy field of a named or given colour, with a pale square somewhere."""
    random = np.random.default_rng(seed)
    pixels = np.add(COLOURS.get(colour, colour), random.normal(0, 14, (size[1], size[0], 3)))
    x, y = random.integers(size[0] - 16), random.integers(size[1] - 16)
    pixels[y : y + 16, x : x + 16] += 60
    return pixels.clip(0, 255).astype(np.uint8)


def jpeg(colour, seed=0, **options):
    data = io.BytesIO()
    Image.fromarray(draw(colour, seed)).save(data, "JPEG", quality=90, **options)
    return data.getvalue()


def write_photos(folder, count):
    """Photos of each colour in turn, named for it."""
    folder.mkdir(parents=True, exist_ok=True)
    names = list(COLOURS)
    for number in range(count):
        (folder / f"{number:05}-{names[number % 3]}.jpg").write_bytes(jpeg(names[number % 3], number))
    return folder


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
    for colour in COLOURS:
        (folder / "train" / colour).mkdir(parents=True)
        for seed in range(20):
            (folder / "train" / colour / f"{seed}.jpg").write_bytes(jpeg(colour, 1000 + seed))
    # Compression smooths the noise out of a video's frames, which would make them unfamiliar.
    foresift.train(folder / "train", project={"unfamiliar": False}, views=["classic"]).save(
        folder / "colours.sift"
    )
    return str(folder / "colours.sift")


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
    return os.environ | {"PYTHONPATH": str(Path(folder, "faults"))}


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
