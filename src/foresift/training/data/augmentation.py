"""Altered copies of training pictures, which show how far compression, light and framing move their views.

Under JPEG alone photos hardly move, and a dozen copies only keep compression from making a picture unfamiliar. Clean
drawings and scans can move further than they lie apart; then more copies are made, and the classifiers train on them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from foresift.cores import map_on_threads
from foresift.errors import ItemError
from foresift.sources.item import Item
from foresift.sources.kinds import Reading
from foresift.sources.media.images import encode_jpeg
from foresift.training.data.dataset import Dataset
from foresift.views.cache import ViewCache
from foresift.views.features import Features
from foresift.views.view import View

_PROBES = 12
_MOST_COPIES = 500
_QUALITIES = (50, 90, 30, 75)
_BLANK_COLOURS = ("black", "white", "gray", "firebrick", "forestgreen", "royalblue")
_MOST_ALTERED = 3_000
_EXPOSURE, _WHITE_BALANCE, _LEAST_FRAME = 0.3, 0.08, 0.8
"""The most by which the log of the light and of each channel changes, and the least share of each side that stays."""
_FAR = 0.25
"""A copy has moved far if its squared distance from the original is this part of that between two items."""


@dataclass(frozen=True, eq=False)
class Copies:
    """Items that teach, but are neither counted nor tested. Each goes into the fold of its row in `originals`.

    They serve only the stages whose views they all have.
    """

    data: Dataset
    originals: np.ndarray


def jpeg_copies(
    data: Dataset, views: Sequence[View], workers: int | None
) -> tuple[list[Copies], dict[str, np.ndarray]]:
    """Give the copies to train on, and how far compression moves each view of some pictures (pictures, columns)."""
    whole = data.has_views(view.name for view in views)
    stills = np.flatnonzero(whole & [each.item.content is not None for each in data.examples])

    def some(count: float) -> np.ndarray:
        return stills[np.linspace(0, len(stills) - 1, round(count)).round().astype(int)]

    if not len(stills) or not (probes := _copies(data, some(_PROBES), views, workers)):
        return [], {}
    shifts = {name: own - data.features[name][probes.originals] for name, own in probes.data.features.items()}
    spreads = {name: 2 * data.features[name][stills].var(axis=0).sum() for name in shifts}
    moved = any(typical_square(shifts[name]) > _FAR * spreads[name] for name in shifts)
    copies = _copies(data, some(min(_MOST_COPIES, 2 * len(stills))), views, workers) if moved else None
    return [copies] if copies else [], shifts


def typical_square(shifts: np.ndarray) -> float:
    """The median squared length of the rows."""
    return float(np.median(np.square(shifts).sum(axis=1)))


def altered_views(data: Dataset, views: Sequence[View], workers: int | None) -> dict[str, np.ndarray]:
    """Each view (items, columns) of the pictures in another light and framing, or as it is where none was made."""
    stills = np.flatnonzero([each.item.content is not None for each in data.examples])
    rows = stills[:: len(stills) // _MOST_ALTERED + 1]
    if not views or not (copies := _copies(data, rows, views, workers, _elsewhere)):
        return {}
    altered = {view.name: data.features[view.name].copy() for view in views}
    for name, values in altered.items():
        values[copies.originals] = copies.data.features[name]
    return altered


def _elsewhere(image: Image.Image, seed: int) -> Image.Image:
    """The picture as another camera might take it. A grey one stays grey."""
    random, size = np.random.default_rng(seed), np.array(image.size)
    kept = np.ceil(size * random.uniform(_LEAST_FRAME, 1)).astype(int)
    corner = random.integers(size - kept + 1)
    left, top, right, bottom = np.r_[corner, corner + kept].tolist()
    image = image.crop((left, top, right, bottom))
    coloured = np.ptp(np.asarray(image)[::8, ::8], axis=2).mean() > 2
    logs = random.uniform(-_EXPOSURE, _EXPOSURE) + coloured * random.uniform(
        -_WHITE_BALANCE, _WHITE_BALANCE, 3
    )
    return image.point(
        np.minimum(np.rint(np.outer(np.exp(logs), np.arange(256))), 255).astype(int).ravel().tolist()
    )


def featureless_views(reading: Reading, views: Sequence[View]) -> dict[str, np.ndarray]:
    """Each view (pictures, columns) of some frames of one colour or of noise, as a broken camera gives them."""
    random = np.random.default_rng(0)
    pictures = [Image.new("RGB", (320, 240), colour) for colour in _BLANK_COLOURS]
    pictures += [
        Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)) for side in (96, 240, 640)
    ]
    with closing(ViewCache()) as cache:
        return Features([Item("", picture) for picture in pictures], reading, cache).take(views)[1]


def _copies(
    data: Dataset,
    rows: np.ndarray,
    views: Sequence[View],
    workers: int | None,
    alter: Callable[[Image.Image, int], Image.Image] | None = None,
) -> Copies | None:
    """The views of the pictures at `rows`, changed by `alter` and saved as JPEG; None if none could be read."""

    def copy(job: tuple[int, int]) -> dict[str, np.ndarray] | None:
        number, row = job
        try:
            picture = data.reading.kind.decode(data.examples[row].item, data.reading)
        except ItemError:  # The file has gone since it was read.
            return None
        image = alter(picture.image, row) if alter else picture.image
        jpeg = encode_jpeg(image, _QUALITIES[number % len(_QUALITIES)])
        good, features = Features([Item("", jpeg)], data.reading, cache).take(views)
        return features if good else None

    with closing(ViewCache()) as cache:
        made = list(map_on_threads(copy, enumerate(rows), workers))
    if not len(originals := rows[[each is not None for each in made]]):
        return None
    features = {view.name: np.concatenate([each[view.name] for each in made if each]) for view in views}
    return Copies(replace(data[originals], features=features), originals)
