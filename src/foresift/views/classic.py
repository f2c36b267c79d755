"""The low-level picture features of the classifier-tree paper, and raw pixels.

Histograms are square-rooted, so that an RBF kernel on them measures the Hellinger distance. All four classic
views read one thumbnail and work by table look-ups and counting, so that they cost less than decoding did.
Stored models depend on every constant here, so another value needs a new version of its view.
"""

from __future__ import annotations

import numpy as np
from PIL import Image

from foresift.sources.item import Picture
from foresift.sources.kinds import PICTURES
from foresift.views.view import PlainView

SIDE = 96
"""Of the thumbnail. Arrays hold it row after row, so a step of `SIDE` is one pixel down."""
_AREA = SIDE * SIDE
_COLOURS = 12 * 2 * 3 + 8
_TINTS = 12 + 3
"""The colours with only their hue, or one of three greys, left: few enough to count in pairs."""
_DIRECTIONS = 8
_STRONG_EDGE, _FAINT_EDGE = 16, 4
"""Gradients in grey levels. Above the first a pixel is an edge, above the second texture, and else flat."""
_PATTERNS = 59
"""The 58 uniform local binary patterns, and one bin for the rest."""
_RING = (-SIDE - 1, -SIDE, -SIDE + 1, 1, SIDE + 1, SIDE, SIDE - 1, -1)
"""The steps to a pixel's eight neighbours, clockwise."""
_MARGIN = SIDE + 1


def _palette() -> np.ndarray:
    """Number each 15-bit colour: 12 hues x 2 saturations x 3 values, then 8 greys."""
    rgb = (np.indices((32, 32, 32)).reshape(3, 1, -1).transpose(1, 2, 0) * 8 + 4).astype(np.uint8)
    hsv = np.asarray(Image.fromarray(np.ascontiguousarray(rgb)).convert("HSV"))[0].astype(np.intp)
    hue, saturation, value = hsv.T
    coloured = ((hue + 10) % 256 * 12 // 256) * 6 + (saturation > 128) * 3 + np.digitize(value, (110, 185))
    return np.where((saturation < 44) | (value < 40), 72 + value // 32, coloured).astype(np.uint8)


def _edge_table() -> np.ndarray:
    """Number each gradient by its unsigned direction; the weak ones get two numbers after those."""
    steps = 2 * np.arange(-128, 128.0)
    down, across = steps[:, None], steps[None, :]
    direction = np.floor(np.arctan2(down, across) * _DIRECTIONS / np.pi + 0.5) % _DIRECTIONS
    strength = down**2 + across**2
    return (
        np.where(strength > _STRONG_EDGE**2, direction, _DIRECTIONS + (strength > _FAINT_EDGE**2))
        .astype(np.uint8)
        .ravel()
    )


def _pattern_table() -> np.ndarray:
    """Give each 8-bit ring with at most two changes a bin of its own, and all the others one bin."""
    uniform = np.array([(code ^ (code >> 1 | (code & 1) << 7)).bit_count() <= 2 for code in range(256)])
    return np.where(uniform, np.cumsum(uniform) - 1, _PATTERNS - 1)


_PALETTE = _palette()
_TINT = np.r_[np.arange(72) // 6, 12 + np.arange(8) // 3].astype(np.uint8).tobytes().ljust(256)
_TINT_PAIRS = np.triu_indices(_TINTS, 1)
_EDGE = _edge_table()
_PATTERN = _pattern_table()
_BAND_PATTERN = (_PATTERNS * np.arange(15)[:, None] + _PATTERN).ravel()
_BANDS = [
    slice(SIDE + part[0], SIDE + part[-1] + 1) for part in np.array_split(np.arange(_AREA - 2 * SIDE), 3)
]
_BAND = (np.arange(_AREA) * 3 // _AREA).astype(np.uint8)


def _count(codes: np.ndarray, bins: int) -> np.ndarray:
    return np.bincount(codes, minlength=bins)


def _root_shares(counts: np.ndarray) -> np.ndarray:
    return np.sqrt(counts / counts.sum())


def _thumbnail(picture: Picture) -> Image.Image:
    return picture.image.resize((SIDE, SIDE), Image.Resampling.BOX)


def _colours(picture: Picture) -> np.ndarray:
    """The palette's number for each pixel, (SIDE * SIDE,)."""
    rgb = np.frombuffer(picture.shared(_thumbnail).tobytes("raw", "RGBX"), dtype="<u4")
    return _PALETTE.take((rgb & 0xF8) << 7 | (rgb & 0xF800) >> 6 | (rgb & 0xF80000) >> 19)


def _planes(picture: Picture) -> list[np.ndarray]:
    """Brightness and the two colour differences, each (SIDE * SIDE,)."""
    pixels = np.frombuffer(picture.shared(_thumbnail).convert("YCbCr").tobytes("raw", "YCbCrX"), dtype="<u4")
    return [(pixels >> shift).astype(np.uint8).astype(np.int16) for shift in (0, 8, 16)]


def _edges(picture: Picture) -> np.ndarray:
    """The edge table's number for each pixel but those of the first and last row, ((SIDE - 2) * SIDE,)."""
    grey = picture.shared(_planes)[0]
    across = (grey[SIDE + 1 : 1 - SIDE] - grey[SIDE - 1 : -SIDE - 1] + 256).view(np.uint16) >> 1
    down = (grey[2 * SIDE :] - grey[: -2 * SIDE] + 256).view(np.uint16) >> 1
    return _EDGE.take(down << 8 | across)


def colour_histogram(picture: Picture) -> np.ndarray:
    """The share of each colour in three horizontal bands, and in flat, textured and edged areas."""
    colours = picture.shared(_colours)
    roughness = np.maximum(picture.shared(_edges), _DIRECTIONS - 1) - np.uint8(_DIRECTIONS - 1)
    by_band = _count(colours * np.uint8(3) + _BAND, 3 * _COLOURS)
    by_roughness = _count(colours[SIDE:-SIDE] * np.uint8(3) + roughness, 3 * _COLOURS)
    return _root_shares(np.concatenate([by_band, by_roughness]))


def is_grey(histograms: np.ndarray) -> np.ndarray:
    """Whether each picture has no colour at all, from its `colour_histogram` (pictures, columns)."""
    greys = histograms[:, 3 * (_COLOURS - 8) : 3 * _COLOURS]
    return np.square(greys).sum(axis=1) > 0.499  # The counts by band make up half of all.


def colour_correlogram(picture: Picture) -> np.ndarray:
    """How often a colour has itself close by, and how often each two tints lie near each other."""
    colours = picture.shared(_colours)
    here = colours[: -2 * SIDE]
    matches = (here == colours[2 * SIDE :]).view(np.uint8) + (here == colours[2 : 2 - 2 * SIDE])
    tally = _count(here * np.uint8(3) + matches, 3 * _COLOURS).reshape(-1, 3)
    itself = (tally[:, 1] + 2 * tally[:, 2]) / (2 * tally.sum(axis=1) + 10)  # 10 quiets the rarest colours.
    tints = np.frombuffer(colours.tobytes().translate(_TINT), dtype=np.uint8)
    first = tints * np.uint8(_TINTS)
    pairs = sum(_count(first[:-step] + tints[step:], _TINTS**2) for step in (3, 3 * SIDE))
    grid = np.reshape(pairs, (_TINTS, _TINTS))
    return np.concatenate([np.sqrt(itself) / 3, np.cbrt((grid + grid.T)[_TINT_PAIRS] / grid.sum())])


def edge_histogram(picture: Picture) -> np.ndarray:
    """Edge directions in three horizontal bands, and the pairs of directions that lie side by side."""
    edges = picture.shared(_edges)
    kinds = _DIRECTIONS + 2
    first = edges * np.uint8(kinds)
    counts = [_count(first[:-step] + edges[step:], kinds**2) for step in (2, 2 * SIDE)]
    return _root_shares(np.concatenate([*counts, _count(edges * np.uint8(3) + _BAND[SIDE:-SIDE], 3 * kinds)]))


def texture_histogram(picture: Picture) -> np.ndarray:
    """Uniform local binary patterns of brightness, at three contrasts, and of the colour differences, by band."""
    grey, blue, red = picture.shared(_planes)
    planes = np.concatenate([grey, grey, grey, blue, red], dtype=np.uint8, casting="unsafe")
    floors = np.concatenate([grey + 1, grey + 12, grey - 13, blue + 2, red + 2]).clip(0, 255).astype(np.uint8)
    codes = np.zeros(len(planes), dtype=np.uint8)
    inner, floors = codes[_MARGIN:-_MARGIN], floors[_MARGIN:-_MARGIN]
    for shift in _RING:
        inner += inner
        inner += (planes[_MARGIN + shift : len(planes) - _MARGIN + shift] > floors).view(np.uint8)
    counts = [_count(plane[band], 256) for plane in codes.reshape(-1, _AREA) for band in _BANDS]
    return _root_shares(np.bincount(_BAND_PATTERN, np.concatenate(counts)))


def pixels(picture: Picture) -> np.ndarray:
    """The picture itself at 16 x 16, for small and aligned subjects such as digits."""
    return np.asarray(picture.image.resize((16, 16), Image.Resampling.BILINEAR)).ravel() / 255


CLASSIC_VIEWS = (
    PlainView("color", PICTURES, "classic", 0.6, colour_histogram, SIDE),
    PlainView("correlogram", PICTURES, "classic", 0.2, colour_correlogram, SIDE),
    PlainView("edges", PICTURES, "classic", 0.1, edge_histogram, SIDE),
    PlainView("texture", PICTURES, "classic", 0.3, texture_histogram, SIDE),
)
PIXELS_VIEW = PlainView("pixels", PICTURES, "pixels", 0.3, pixels, 32)
