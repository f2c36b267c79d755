"""Small data sets for the tests of the report and the review sheet."""

import csv
import subprocess
import sys
import wave
from html.parser import HTMLParser

import av
import numpy as np
from PIL import Image

COLOURS = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200)}


def foresift_command(*arguments, cwd):
    command = [sys.executable, "-m", "foresift", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8")


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def blobs(path, names, each, seed, spread=1.0, width=6):
    """A table with a Gaussian cloud for each name, in two views. A name keeps its centre by its place."""
    random = np.random.default_rng(seed)
    centres = 2 * np.random.default_rng(99).normal(size=(len(names), width))
    header = ["label", *(f"{'shape' if column < 2 else 'colour'}.{column}" for column in range(width))]
    rows = [
        [name, *point]
        for name, centre in zip(names, centres, strict=True)
        if name
        for point in (centre + spread * random.normal(size=(each, width))).round(4).tolist()
    ]
    return write_csv(path, [header, *rows])


def pixels(colour, random, side=48):
    tint = np.array(colour) + random.normal(0, 14, 3)
    return np.clip(tint + random.normal(0, 25, (side, side, 3)), 0, 255).astype(np.uint8)


def save_picture(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)


def pictures(folder, each, seed):
    random = np.random.default_rng(seed)
    for name, colour in COLOURS.items():
        for number in range(each):
            save_picture(folder / name / f"{number}.png", pixels(colour, random))
    return folder


def save_video(path, frames):
    """Two frames a second, without loss."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as video:
        stream = video.add_stream("ffv1", rate=2)
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], "bgr0"
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        video.mux(stream.encode())


def tone(pitch, random):
    """One second."""
    angles = 2 * np.pi * pitch * random.uniform(0.9, 1.1) * np.arange(22_050) / 22_050
    return 0.4 * np.sin(angles) + random.normal(0, 0.03, 22_050)


def save_sound(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 22_050, 0, "NONE", ""))
        file.writeframes((samples * 32_767).astype("<i2").tobytes())


class Page(HTMLParser):
    """A page's text, the text of each section, and its tags."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.sections, self._section = [], {}, "head"
        self.feed(path.read_text(encoding="utf-8"))
        self.sections = {name: " ".join(text.split()) for name, text in self.sections.items()}
        self.text = " ".join(text for name, text in self.sections.items() if name != "head")

    def handle_starttag(self, tag, attributes):
        if tag in ("section", "header", "footer"):
            self._section = dict(attributes).get("id", tag)
        self.tags.append((self._section, tag, dict(attributes)))

    def handle_data(self, data):
        self.sections[self._section] = self.sections.get(self._section, "") + data

    def find(self, section, tag):
        return [attributes for within, name, attributes in self.tags if (within, name) == (section, tag)]
