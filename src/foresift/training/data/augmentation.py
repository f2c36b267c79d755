"""JPEG copies of training pictures, which show how far compression alone moves their views.

Photos hardly move, and a dozen copies only keep compression from making a picture unfamiliar. Clean drawings and
scans can move further than they lie apart; then more copies are made, and the classifiers train on them too.
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from foresift.cores import map_on_threads
from foresift.errors import ItemError
from foresift.sources.item import Item
from foresift.training.data.dataset import Dataset
from foresift.views.cache import ViewCache
from foresift.views.features import Features
from foresift.views.view import View

_PROBES = 12
_MOST_COPIES = 500
_QUALITIES = (50, 90, 30, 75)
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

    if not len(stills) or not (probes := _compress(data, some(_PROBES), views, workers)):
        return [], {}
    shifts = {name: own - data.features[name][probes.originals] for name, own in probes.data.features.items()}
    spreads = {name: 2 * data.features[name][stills].var(axis=0).sum() for name in shifts}
    moved = any(typical_square(shifts[name]) > _FAR * spreads[name] for name in shifts)
    copies = _compress(data, some(min(_MOST_COPIES, 2 * len(stills))), views, workers) if moved else None
    return [copies] if copies else [], shifts


def typical_square(shifts: np.ndarray) -> float:
    """The median squared length of the rows."""
    return float(np.median(np.square(shifts).sum(axis=1)))


def _compress(data: Dataset, rows: np.ndarray, views: Sequence[View], workers: int | None) -> Copies | None:
    def copy(job: tuple[int, int]) -> dict[str, np.ndarray] | None:
        number, row = job
        try:
            picture = data.reading.kind.decode(data.examples[row].item, data.reading)
        except ItemError:  # The file has gone since it was read.
            return None
        picture.image.save(file := io.BytesIO(), "JPEG", quality=_QUALITIES[number % len(_QUALITIES)])
        good, features = Features([Item("", file.getvalue())], data.reading, cache).take(views)
        return features if good else None

    with closing(ViewCache()) as cache:
        made = list(map_on_threads(copy, enumerate(rows), workers))
    if not len(originals := rows[[each is not None for each in made]]):
        return None
    features = {view.name: np.concatenate([each[view.name] for each in made if each]) for view in views}
    return Copies(replace(data[originals], features=features), originals)
