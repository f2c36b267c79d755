"""Turn what a Python caller hands to `Model.classify` into items."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sized
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from foresift.errors import ForesiftError, UsageError
from foresift.sources.item import Item, Row, Sound
from foresift.sources.kinds import Kind, Reading
from foresift.sources.tables.cells import row_of


def as_items(things: Any, reading: Reading, columns: tuple[str, ...]) -> Iterator[Item]:
    """What has no name of its own is named by its number, from 1."""
    if hasattr(things, "columns") and hasattr(things, "to_dict"):  # A pandas table.
        things = things.to_dict("records")
    elif _is_one(things, reading.kind):
        things = [things]
    if not isinstance(things, Sized) or len(things) > 1:
        reading = replace(reading, layout=replace(reading.layout, name_tables=True))
    for number, thing in enumerate(things, 1):
        if isinstance(thing, Item):
            yield thing
        elif isinstance(thing, str | os.PathLike):
            try:
                yield from reading.items(os.fspath(thing))
            except UsageError:
                raise
            except ForesiftError as error:
                yield Item(os.fspath(thing), error=str(error))
        elif isinstance(thing, bytes):
            yield from reading.expand(Item(str(number), thing))
        elif reading.kind.tabular and not isinstance(thing, Row):
            yield _row(str(number), thing, columns)
        else:
            yield Item(str(number), thing)


def _is_one(things: Any, kind: Kind) -> bool:
    if isinstance(things, np.ndarray) and things.dtype.kind in "biuf":
        return kind.is_one(things)
    return isinstance(things, str | bytes | os.PathLike | Image.Image | Mapping | Item | Row | Sound)


def _row(id: str, thing: Any, columns: tuple[str, ...]) -> Item:
    if isinstance(thing, Mapping):
        id, columns, thing = str(thing.get("id", id)), tuple(map(str, thing)), list(thing.values())
    if not hasattr(thing, "__len__") or len(thing) != len(columns):
        return Item(id, error=f"A row needs {len(columns):,} numbers, in the order of the training table.")
    if (
        isinstance(thing, np.ndarray)
        and thing.ndim == 1
        and thing.dtype.kind in "biuf"
        and np.isfinite(thing).all()
    ):
        return Item(id, Row(columns, thing.astype(np.float64)))
    return Item(id, row_of(columns, list(thing)))
