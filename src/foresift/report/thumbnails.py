"""Small pictures of items, to be embedded in the page: a photo or frame itself, or a sound's spectrogram."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass, replace

import numpy as np
from matplotlib import colormaps
from PIL import Image

from foresift.errors import ItemError
from foresift.sources.item import Item, Picture, Sound
from foresift.sources.kinds import Reading

_SIDE = 280
"""Twice the width of a card, for dense screens."""
_TINY_SIDE = 128
_WINDOW = 1024
_LEAST_DECIBELS, _MOST_DECIBELS = 25, 70
"""Bounds on the range of loudness that a spectrogram shows. It starts at the median, so that noise stays dark."""


@dataclass(frozen=True)
class Thumbnail:
    """A data URI. A `tiny` picture is kept without loss, to be enlarged without smoothing."""

    uri: str
    tiny: bool


def thumbnail(item: Item, reading: Reading) -> Thumbnail | None:
    """None for a row, or for a file that can no longer be read. Nothing of a file but its pixels is kept."""
    kind = reading.kind
    if kind.tabular:
        return None
    try:
        decoded = kind.decode(item, replace(reading, size=_SIDE) if kind.has_frames else reading)
    except ItemError:
        return None
    image = spectrogram(decoded.samples) if isinstance(decoded, Sound) else _unsquashed(decoded)
    tiny = max(image.size) <= _TINY_SIDE
    image.thumbnail((_SIDE, _SIDE))
    image.info = {}
    file, form = io.BytesIO(), "png" if tiny else "jpeg"
    image.save(file, form, quality=75, optimize=True)
    return Thumbnail(f"data:image/{form};base64,{base64.b64encode(file.getvalue()).decode()}", tiny)


def _unsquashed(picture: Picture) -> Image.Image:
    """Decoding may have shrunk the two sides by different factors."""
    width, height = picture.image.size
    return picture.image.resize(
        (max(1, round(height * picture.aspect)), height)
        if width > height
        else (width, max(1, round(width / picture.aspect)))
    )


def spectrogram(samples: np.ndarray, side: int = _SIDE) -> Image.Image:
    """Time runs to the right and pitch upwards, on a scale that gives low tones more room."""
    samples = np.pad(samples, (0, max(0, _WINDOW - len(samples))))
    starts = np.linspace(0, len(samples) - _WINDOW, 4 * side).astype(int)
    power = np.abs(np.fft.rfft(samples[starts[:, None] + np.arange(_WINDOW)] * np.hanning(_WINDOW))) ** 2
    rows = (np.linspace(1, 0.05, 3 * side // 4) ** 2 * (_WINDOW // 2)).astype(int)
    levels = 10 * np.log10(power.reshape(side, 4, -1).mean(axis=1)[:, rows].T + 1e-12)
    floor = max(np.median(levels), levels.max() - _MOST_DECIBELS)
    shades = np.clip((levels - floor) / max(levels.max() - floor, _LEAST_DECIBELS), 0, 1)
    return Image.fromarray(colormaps["magma"](shades, bytes=True)[..., :3])
