"""Score the presence of training pictures as a run over them would, in the order in which they were taken."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from os.path import basename

import numpy as np

from foresift.sources.item import Item
from foresift.sources.source import Arrival
from foresift.views.subject.backgrounds import Backgrounds
from foresift.views.subject.patches import PatchView
from foresift.views.subject.presence import presence_columns


def presence_of(items: Sequence[Item], patches: np.ndarray) -> np.ndarray:
    """From the items' vectors of `PatchView`, their `presence_columns` (items, 2)."""

    def place(row: int) -> tuple[str, str, datetime, str, float]:
        item, origin = items[row], items[row].origin
        name = basename(origin.path or "")  # The camera's own, whatever folder a label has put it in.
        return origin.group or "", origin.camera or "", origin.taken or datetime.min, name, item.time or 0.0

    numbers = {id(item): row for row, item in enumerate(items)}

    def look(some: Sequence[Item]) -> list[dict[str, np.ndarray]]:
        return [{PatchView.name: patches[numbers[id(each)]]} for each in some]

    order, columns = sorted(range(len(items)), key=place), np.zeros((len(items), 2), np.float32)
    arrivals = (Arrival(items[row]) for row in order)
    for row, arrival in zip(order, Backgrounds().attach(arrivals, look, live=False), strict=True):
        assert arrival.item is not None
        columns[row] = presence_columns(patches[row], arrival.item)
    return columns
