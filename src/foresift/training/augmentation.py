"""JPEG copies of training pictures, which show how far compression alone moves their views.

Photos hardly move, and a dozen copies only keep compression from making a picture unfamiliar. Clean drawings and
scans can move further than they lie apart; then more copies are made, and the classifiers train on them too.
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from foresift.cores import map_on_threads
from foresift.errors import ItemError
from foresift.sources.item import Item
from foresift.training.dataset import Dataset
from foresift.views.cache import ViewCache
from foresift.views.features import Features
from foresift.views.view import View

_PROBES = 12
_MOST_COPIES = 500
_QUALITIES = (50, 90, 30, 75)
_FAR = 0.25
"""A copy has moved far if its squared distance from the original is this part of that between two items."""


@dataclass(frozen=True)
class Copies:
    """Each view's `shifts` from some pictures to their copies; and any `copies` to train on, of the items `rows`."""

    shifts: dict[str, np.ndarray]
    rows: np.ndarray
    copies: dict[str, np.ndarray]


def jpeg_copies(data: Dataset, views: Sequence[View], workers: int | None) -> Copies | None:
    """Compress some still pictures. Frames of videos are compressed already."""
    items, features, reading = [example.item for example in data.examples], data.features, data.reading

    def copy(job: tuple[int, int]) -> list[np.ndarray] | None:
        number, row = job
        try:
            picture = reading.kind.decode(items[row], reading)
            picture.image.save(
                compressed := io.BytesIO(), "JPEG", quality=_QUALITIES[number % len(_QUALITIES)]
            )
            own = Features([Item("", compressed.getvalue())], reading, cache).take(views)[1]
            return [own[view.name][0] for view in views]
        except ItemError:  # The file has gone since it was read.
            return None

    def copies(count: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        rows = np.array(stills)[np.linspace(0, len(stills) - 1, count).round().astype(int)]
        made = list(map_on_threads(copy, enumerate(rows), workers))
        stacks = {
            view.name: np.array([each[index] for each in made if each]) for index, view in enumerate(views)
        }
        return rows[[each is not None for each in made]], stacks

    if not (stills := [row for row, item in enumerate(items) if item.time is None]):
        return None
    with closing(ViewCache()) as cache:
        rows, probes = copies(_PROBES)
        if not len(rows):
            return None
        shifts = {name: probes[name] - features[name][rows] for name in probes}
        moved = any(
            typical_square(shifts[name]) > _FAR * 2 * features[name].var(axis=0).sum() for name in shifts
        )
        return (
            Copies(shifts, *copies(min(_MOST_COPIES, 2 * len(stills))))
            if moved
            else Copies(shifts, rows[:0], {})
        )


def typical_square(shifts: np.ndarray) -> float:
    """The median squared length of the rows."""
    return float(np.median(np.square(shifts).sum(axis=1)))
