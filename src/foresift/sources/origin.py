"""Find out where an item came from: its station from its folders, and its stamp, camera and time from its file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import PurePath

import numpy as np
from PIL.Image import Image
from xxhash import xxh3_64

from foresift.errors import ItemError
from foresift.sources.annotations import stated_origin
from foresift.sources.folders import is_card_folder
from foresift.sources.item import Item, Origin
from foresift.sources.media.formats import HEAD_BYTES, identify, open_file, printable
from foresift.sources.media.metadata import read_capture

_SAMPLE_BYTES, _MOST_HASHED = 2**14, 2**26
_UNCOMPRESSED = ("TIFF", "BMP", "PPM", "wav", "aiff")
"""Two files of these formats can have the same length, and blank rows or silence wherever a sample is taken."""


def stamp_of(content: str | bytes) -> str | None:
    """Hash the length, start, middle and end of a path or a file's bytes. None if it cannot be read.

    A copy has the same stamp, and a long video takes no longer than a photo. Of an uncompressed file, up to
    `_MOST_HASHED` bytes are hashed besides.
    """
    try:
        with open_file(content) as file:
            found, length = identify(file.read(HEAD_BYTES)), file.seek(0, os.SEEK_END)
            digest = xxh3_64(seed=length)
            for start in (0, (length - _SAMPLE_BYTES) // 2, length - _SAMPLE_BYTES):
                file.seek(max(start, 0))
                digest.update(file.read(_SAMPLE_BYTES))
            if found and found.reader in _UNCOMPRESSED:
                file.seek(0)
                digest.update(file.read(min(length, _MOST_HASHED)))
    except (ItemError, OSError):
        return None
    return digest.hexdigest()


def described(item: Item) -> Item:
    """Add what an undecoded file says of itself to the item's origin, once. What a table stated holds.

    A source leaves this to the workers, since reading every header in one thread would hold them all up.
    """
    origin, content = item.origin, item.content
    if origin.stamp is not None or not isinstance(content, str | bytes):
        return item
    capture = read_capture(content)
    if capture.taken and capture.taken.replace(second=0, microsecond=0) == origin.taken:
        origin = origin._replace(taken=capture.taken)  # A spreadsheet has dropped the table's seconds.
    origin = origin._replace(
        path=origin.path or item.path,
        stamp=stamp_of(content),
        camera=origin.camera or capture.camera,
        taken=origin.taken or capture.taken,
        utc_offset=origin.utc_offset if origin.taken else capture.utc_offset,
        size=capture.size,
        sample_rate=capture.sample_rate,
    )
    return replace(item, origin=origin)


def pixel_box(item: Item) -> tuple[float, ...] | None:
    """An item's box or zone as (x, y, width, height) in the pixels of its whole upright picture."""
    if item.part.zone and (size := item.origin.size or described(item).origin.size):
        return item.part.zone.in_pixels(size)
    return item.part.box


def pixel_size(item: Item) -> tuple[int, int] | None:
    """The width and height of an item's upright picture, box or zone as it was taken, if known with no decoding."""
    if box := pixel_box(item):
        return round(box[2]), round(box[3])
    if size := item.origin.size or described(item).origin.size:
        return size
    if isinstance(item.content, np.ndarray):
        return (item.content.shape[1], item.content.shape[0]) if item.content.ndim > 1 else None
    return item.content.size if isinstance(item.content, Image) else None


def in_folder(item: Item, folder: str, folders: Sequence[str] = ()) -> Item:
    """Give a file below the source `folder` its group. `folders` are all of the sources that are folders."""
    path = item.path or item.id
    parent = os.path.dirname(path)
    source = None if os.path.join(parent, "") == os.path.join(folder, "") else folder
    if stated := stated_origin(folder, path):
        return replace(item, origin=stated._replace(path=path, source=source))
    return replace(item, origin=Origin(path, group_below(parent, folder, tuple(folders)), source=source))


def named_file(path: str) -> Item:
    """The item for a file that is itself a source. Its group is the name of its folder."""
    return in_folder(Item(printable(path), path), os.path.dirname(path))


@lru_cache(maxsize=256)
def group_below(parent: str, folder: str, folders: tuple[str, ...] = ()) -> str | None:
    """The station of the files in `parent`: the first folder below `folder`, or else that folder's own name.

    A card's own folders, such as DCIM/100RECNX, do not count. With several `folders`, as much of the folder's path
    comes first as tells it from the others.
    """
    own = _names(os.path.abspath(folder))
    first = _names(os.path.relpath(parent or os.curdir, folder or os.curdir))[:1]
    others = [names for each in folders if (names := _names(os.path.abspath(each))) != own]
    count = 1
    while count < len(own) and any(names[-count:] == own[-count:] for names in others):
        count += 1
    return printable("/".join((own[-count:] if others or not first else []) + first)) or None


def _names(path: str) -> list[str]:
    pure = PurePath(path)
    return [name for name in pure.parts if name != pure.anchor and not is_card_folder(name)]
