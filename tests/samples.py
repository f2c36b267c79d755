"""Small labelled data that the tests make, and a way to call the command."""

import csv
import subprocess
import sys

import numpy as np
from PIL import Image

from foresift.sources.item import Item
from foresift.sources.kinds import Reading, kind_named

CONCEPTS = {"animal": {"cat": None, "dog": None, "fox": None}, "vehicle": ["car", "bus"], "stone": None}
LEAVES = ("cat", "dog", "fox", "car", "bus", "stone")
COLOURS = {"red": (200, 40, 40), "green": (40, 180, 60), "blue": (50, 60, 210)}


def draw_rows(labels, seed, noise=None):
    """Rows of the views `rough` and `fine`. Leaves of one parent lie near each other."""
    noise = noise or {"rough": 0.6, "fine": 1.0}
    world, rng = np.random.default_rng(7), np.random.default_rng(seed)
    columns = {}
    for view, spread in noise.items():
        parents = world.normal(size=(3, 6))
        centres = parents[[0, 0, 0, 1, 1, 2]] + 0.7 * world.normal(size=(6, 6))
        values = centres[[LEAVES.index(label) for label in labels]] + spread * rng.normal(
            size=(len(labels), 6)
        )
        columns |= {f"{view}.{index}": values[:, index].round(5) for index in range(6)}
    return columns


def write_table(path, columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def make_table(path, each, seed, noise=None):
    labels = [leaf for _ in range(each) for leaf in LEAVES]
    return write_table(path, {"label": labels, **draw_rows(labels, seed, noise)})


def read_labels(path):
    with open(path, newline="", encoding="utf-8") as file:
        return [row["label"] for row in csv.DictReader(file)]


def draw_picture(colour, rng):
    pixels = rng.integers(90, 160, size=(48, 64, 3))
    top, left = rng.integers(0, 16, size=2)
    pixels[top : top + 30, left : left + 40] = np.array(colour) + rng.integers(-35, 35, size=3)
    return Image.fromarray(pixels.astype(np.uint8))


def make_pictures(folder, each=8, seed=0, colours=COLOURS):
    rng = np.random.default_rng(seed)
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            draw_picture(colour, rng).save(folder / name / f"{seed}-{number}.png")
    return folder


def foresift_command(*arguments, status=0, **options):
    done = subprocess.run(
        [sys.executable, "-m", "foresift", *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def read_items(source, kind, **options):
    return Reading(kind_named(kind), **options).items(str(source))


def items_from_bytes(id, data, kind, **options):
    return Reading(kind_named(kind), **options).expand(Item(id, data))
