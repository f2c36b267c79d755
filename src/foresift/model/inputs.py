"""Turn what a Python caller hands to `Model.classify` into batches of items."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from foresift.errors import ForesiftError, UsageError
from foresift.model.trained import Trained
from foresift.sources.files import items_from_bytes, read_items
from foresift.sources.item import Item, Kind, Row, Sound

T = TypeVar("T")


def in_batches(items: Iterable[T], kind: Kind) -> Iterator[list[T]]:
    """Cut items, or things that each hold one, into batches large enough for matrix products to pay."""
    remaining = iter(items)
    while batch := list(islice(remaining, 256 if kind == "row" else 16)):
        yield batch


def as_items(things: Any, trained: Trained, fps: float) -> Iterator[Item]:
    """What has no name of its own is named by its number, from 1."""
    if hasattr(things, "columns") and hasattr(things, "to_dict"):  # A pandas table.
        things = things.to_dict("records")
    elif _is_one(things, trained.kind):
        things = [things]
    options: dict[str, Any] = {"fps": fps, "window": trained.window, "size": trained.size}
    for number, thing in enumerate(things, 1):
        if isinstance(thing, Item):
            yield thing
        elif isinstance(thing, str | os.PathLike):
            try:
                yield from read_items(os.fspath(thing), trained.kind, **options)
            except UsageError:
                raise
            except ForesiftError as error:
                yield Item(os.fspath(thing), error=str(error))
        elif isinstance(thing, bytes):
            yield from items_from_bytes(str(number), thing, trained.kind, **options)
        elif trained.kind == "row" and not isinstance(thing, Row):
            yield _row(str(number), thing, trained.columns)
        else:
            yield Item(str(number), thing)


def _is_one(things: Any, kind: Kind) -> bool:
    if isinstance(things, np.ndarray) and things.dtype.kind in "biuf":
        picture = things.ndim == 2 or (things.ndim == 3 and things.shape[2] in (1, 3, 4))
        return picture if kind == "image" else things.ndim == 1
    return isinstance(things, str | bytes | os.PathLike | Image.Image | Mapping | Item | Row | Sound)


def _row(id: str, thing: Any, columns: tuple[str, ...]) -> Item:
    if isinstance(thing, Mapping):
        id, columns, thing = str(thing.get("id", id)), tuple(map(str, thing)), list(thing.values())
    if not hasattr(thing, "__len__") or len(thing) != len(columns):
        return Item(id, error=f"A row needs {len(columns):,} numbers, in the order of the training table.")
    numeric = isinstance(thing, np.ndarray) and thing.ndim == 1 and thing.dtype.kind in "biuf"
    values = np.array(thing if numeric else [_number(cell) for cell in thing], dtype=np.float64)
    cells = list(thing) if not np.isfinite(values).all() else []
    faults = {
        columns[place]: f"Column {columns[place]!r} holds {cells[place]!r:.60}, which is no finite number."
        for place in np.flatnonzero(~np.isfinite(values))
    }
    return Item(id, Row(columns, values, faults))


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan
