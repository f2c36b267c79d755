"""Label sheets that the benchmarks cut from a data set."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from foresift.sources.labelled import read_labelled

Photo = tuple[str, str]
"""A file's path and its label."""


def photos_of(data: Path) -> list[Photo]:
    examples = read_labelled(data).examples
    return [(str(Path(each.item.content).resolve()), each.labels[0][-1]) for each in examples]


def write_sheet(path: Path, photos: Iterable[Photo]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "label"), *photos])
    return path


def some_of_each(photos: Sequence[Photo], each: int, seed: int = 0) -> list[Photo]:
    """Draw so many photos of each label. A larger draw holds the smaller ones."""
    order = [photos[row] for row in np.random.default_rng(seed).permutation(len(photos))]
    usable = [photo for photo in order if Path(photo[0]).suffix.lower() in (".jpg", ".jpeg", ".png")]
    labels = sorted({label for _, label in photos})
    return [photo for label in labels for photo in [own for own in usable if own[1] == label][:each]]
