"""Cut a picture into its zones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from foresift.errors import ItemError
from foresift.sources.item import Item
from foresift.sources.media.images import decode_image
from foresift.sources.zones import Zone


def cut(image: Image.Image, zone: Zone, size: int) -> Image.Image:
    """The zone's pixels, shrunk to `size` on the smaller side if there are more (0: never)."""
    x, y, width, height = zone.in_pixels(image.size)
    left, top = min(round(x), image.width - 1), min(round(y), image.height - 1)
    right = min(max(round(x + width), left + 1), image.width)
    bottom = min(max(round(y + height), top + 1), image.height)
    scale = min(1.0, size / min(right - left, bottom - top)) if size else 1.0
    shape = round((right - left) * scale), round((bottom - top) * scale)
    return image.resize(shape, Image.Resampling.BOX, (left, top, right, bottom))


def split(item: Item, zones: Sequence[Zone], size: int, keep_whole: bool) -> list[Item]:
    """One item for each zone. Pixels are cut now, and a file when it is decoded. A detector's box stays as it is.

    With `keep_whole`, each item that is cut has the picture as its snapshot.
    """
    if not zones or item.part.box:
        return [item]
    parts = [replace(item, part=replace(item.part, zone=zone)) for zone in zones]
    if not isinstance(item.content, np.ndarray | Image.Image):
        return parts
    try:
        image = decode_image(item.content, 0)
    except ItemError as error:
        return [replace(part, content=None, error=str(error)) for part in parts]
    origin = item.origin._replace(size=item.origin.size or image.size)
    whole = image if keep_whole and item.snapshot is None else item.snapshot
    return [
        replace(part, content=np.asarray(cut(image, zone, size)), origin=origin, snapshot=whole)
        for part, zone in zip(parts, zones, strict=True)
    ]
