"""Find the info bars in which cameras print the time and the station's name.

SigLIP 2 reads: a station called ELK CREEK would turn its blanks into elks. A bar is a black or white band along the
whole top or bottom edge that holds a line or two of print. Text laid over the scene itself is not found.
"""

from __future__ import annotations

import numpy as np
from PIL import Image

from foresift.sources.item import Picture
from foresift.sources.kinds import PICTURES
from foresift.views.view import PlainView

_TALLEST = 0.13
"""A bar's share of the picture's height. Those of trail cameras take 2 to 10%."""
_LEGIBLE = 5
"""Pixels. Lower letters are too small for a network to read."""
_BLACK, _WHITE = 16, 232
_FLAT, _INK = 8, 96
"""Levels of 255 from the band's own, within which a pixel is its ground, and beyond which it is print."""
_STROKES = 6
"""A row of print crosses at least this many strokes."""
_CLEAN = 0.7
"""The share of ground in the rows above and below the print. A maker's logo may take the rest."""


BARS = PlainView("bars", PICTURES, "bars", 0.0, lambda picture: np.array(picture.bars))
"""What was cut off a picture. The cache keeps it, and so knows a file's other vectors without decoding it."""


def without_bars(picture: Picture) -> Picture:
    """Cut the bars off. A picture that has none is given back itself."""
    (width, height), (top, bottom) = picture.image.size, find_bars(picture.image)
    if not (top or bottom):
        return picture
    aspect = picture.aspect * height / (height - top - bottom)
    return Picture(
        picture.image.crop((0, top, width, height - bottom)), aspect, (top / height, bottom / height)
    )


def find_bars(image: Image.Image) -> tuple[int, int]:
    """The heights in pixels of the bars at the top and at the bottom of an RGB picture; 0 where there is none."""
    return _bar_height(image, 0), _bar_height(image, image.height - 1)


def _bar_height(image: Image.Image, edge: int) -> int:
    width, depth = image.width, round(_TALLEST * image.height) + 2
    ground = int(np.sort(np.asarray(image.crop((0, edge, width, edge + 1))), axis=None)[3 * width // 2])
    if _BLACK < ground < _WHITE or depth < _LEGIBLE + 3:
        return 0
    first = max(edge + 1 - depth, 0)
    rows = np.asarray(image.crop((0, first, width, first + depth)), np.int16)[:: -1 if edge else 1]
    red, green, blue = np.moveaxis(np.abs(rows - ground), 2, 0)
    flat, ink = (green <= _FLAT).mean(axis=1), np.minimum(np.minimum(red, green), blue) > _INK
    printed = (np.count_nonzero(ink[:, 1:] > ink[:, :-1], axis=1) >= _STROKES) & (flat > 0.2)
    start = int(printed.argmax())
    end = start + int(np.argmin(np.r_[printed[start:], False]))
    # Print hugs the edge, between clean rows. A title on a page or a slide keeps its distance.
    if end - start < _LEGIBLE or start > end - start + 1:
        return 0
    if (start and flat[:start].max() < _CLEAN) or flat[end - 1 : end + 3].max() < _CLEAN:
        return 0
    scene = end + np.flatnonzero((flat < 0.5)[end:] & ~printed[end:])
    if not len(scene):  # At night the scene may be as black as the bar. A white page has no bar.
        return min(end + start + 1, depth) if ground <= _BLACK else 0
    last = int(np.flatnonzero(printed[: scene[0]])[-1])
    return min(int(scene[0]) + 1, last + 2 * start + 4)  # The row at the seam is a blend of both.
