"""Altered copies of training pictures, for what a stream will do to its pictures and the training data does not show.

JPEG: photos hardly move, and a dozen copies only keep compression from making a picture unfamiliar. Clean drawings
and scans can move further than they lie apart; then more copies are made, and the classifiers train on them too.

Grey: a camera's night frames have no colour, and cheap views that have only seen colour are sure and wrong on them.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from foresift.cores import map_on_threads
from foresift.errors import ItemError
from foresift.sources.item import Item
from foresift.training.dataset import Dataset
from foresift.training.pricing import DEAR
from foresift.views.cache import ViewCache
from foresift.views.features import Features
from foresift.views.view import View

_PROBES = 12
_MOST_COPIES = 500
_QUALITIES = (50, 90, 30, 75)
_FAR = 0.25
"""A copy has moved far if its squared distance from the original is this part of that between two items."""
_GREY_SHARE = 0.25
"""Grey copies are made of this share of the pictures, unless as many are grey already."""
_LEAST_CHROMA = 2.0
"""The mean difference between a pixel's channels, in levels of 255, under which a picture counts as grey."""


@dataclass(frozen=True, eq=False)
class Copies:
    """Items that teach, but are neither counted nor tested. Each goes into the fold of its row in `originals`.

    They serve only the stages whose views they all have.
    """

    data: Dataset
    originals: np.ndarray


def picture_copies(
    data: Dataset, views: Sequence[View], workers: int | None
) -> tuple[list[Copies], dict[str, np.ndarray]]:
    """Give the copies to train on, and how far compression moves each view of some pictures (pictures, columns)."""
    whole = np.all([np.isfinite(data.features[view.name][:, 0]) for view in views], axis=0)
    stills = np.flatnonzero(whole & [each.item.content is not None for each in data.examples])

    def some(count: float) -> np.ndarray:
        return stills[np.linspace(0, len(stills) - 1, round(count)).round().astype(int)]

    if not len(stills) or not (probes := _alter(data, some(_PROBES), _compressed, views, workers)):
        return [], {}
    shifts = {name: own - data.features[name][probes.originals] for name, own in probes.data.features.items()}
    made = []
    if any(
        typical_square(shifts[name]) > _FAR * 2 * data.features[name][stills].var(axis=0).sum()
        for name in shifts
    ):
        made.append(_alter(data, some(min(_MOST_COPIES, 2 * len(stills))), _compressed, views, workers))
    if cheap := [view for view in views if view.price < DEAR]:
        rows = some(min(_MOST_COPIES, max(_GREY_SHARE * len(stills), min(len(stills), 2 * _PROBES))))
        grey = _alter(data, rows, _grey, cheap, workers)
        made.append(grey if grey and len(grey.originals) > (1 - _GREY_SHARE) * len(rows) else None)
    return [each for each in made if each], shifts


def typical_square(shifts: np.ndarray) -> float:
    """The median squared length of the rows."""
    return float(np.median(np.square(shifts).sum(axis=1)))


def _compressed(image: Image.Image, number: int) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=_QUALITIES[number % len(_QUALITIES)])
    return file.getvalue()


def _grey(image: Image.Image, _number: int) -> Image.Image | None:
    coloured = (
        np.ptp(np.asarray(image.resize((16, 16), Image.Resampling.NEAREST)), axis=2).mean() > _LEAST_CHROMA
    )
    return image.convert("L") if coloured else None


def _alter(
    data: Dataset,
    rows: np.ndarray,
    change: Callable[[Image.Image, int], bytes | Image.Image | None],
    views: Sequence[View],
    workers: int | None,
) -> Copies | None:
    def copy(job: tuple[int, int]) -> dict[str, np.ndarray] | None:
        try:
            content = change(data.reading.kind.decode(data.examples[job[1]].item, data.reading).image, job[0])
        except ItemError:  # The file has gone since it was read.
            return None
        good, features = Features([Item("", content)] if content else [], data.reading, cache).take(views)
        return features if good else None

    with closing(ViewCache()) as cache:
        made = list(map_on_threads(copy, enumerate(rows), workers))
    if not len(originals := rows[[each is not None for each in made]]):
        return None
    features = {view.name: np.concatenate([each[view.name] for each in made if each]) for view in views}
    return Copies(replace(data[originals], features=features), originals)
