"""Put files' content into items, for workers that cannot see the driver's disk."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace

from foresift.errors import ItemError
from foresift.sources.item import Item, Sound
from foresift.sources.media.formats import open_file

PARCEL_BYTES = 16 * 2**20
"""A parcel takes no further item once it holds this much."""
MAX_FILE_BYTES = 64 * 2**20
"""A larger file does not travel."""


def pack(items: Iterable[Item]) -> list[Item]:
    """As many of the first items as fit a parcel. It is empty if the very first one cannot travel."""
    parcel: list[Item] = []
    held = 0
    for item in items:
        if held >= PARCEL_BYTES or (loaded := _load(item)) is None:
            break
        parcel.append(loaded)
        content = loaded.content.samples if isinstance(loaded.content, Sound) else loaded.content
        held += len(content) if isinstance(content, bytes) else getattr(content, "nbytes", 0)
    return parcel


def _load(item: Item) -> Item | None:
    if not isinstance(item.content, str):
        return item
    try:
        with open_file(item.content) as file:
            size = os.fstat(file.fileno()).st_size
            # A file that is longer than it says, or still grows, is better read in place as well.
            if size > MAX_FILE_BYTES or len(data := file.read(size + 1)) > size:
                return None
    except ItemError as error:
        return replace(item, content=None, error=str(error))
    except OSError:
        return None
    return replace(item, content=data)
