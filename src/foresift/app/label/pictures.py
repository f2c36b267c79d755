"""What the page shows and plays of an item. It is decoded and encoded anew, so no file's own bytes are served."""

from __future__ import annotations

import io
import wave
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

from foresift.sources.item import Item, Sound
from foresift.sources.kinds import Reading
from foresift.sources.media.images import encode_jpeg
from foresift.views.subject.crop import Box

SIDES = {"small": 480, "large": 1600, "full": 4096}
"""The longest side of each size, in pixels."""
_QUALITY = 85
_BOX_COLOUR = (255, 214, 10)
_SHAPE, _INSET = 4 / 3, 0.32
"""A thumbnail of the subject has the shape of a tile, and the whole frame in this share of its width."""
_SPECTROGRAM_SIDE = 800
_LOUDEST_GAIN = 30.0
"""A faint recording is turned up to be heard, but silence is not turned into noise."""


def draw(item: Item, reading: Reading, size: str, subject: Box | None = None) -> bytes:
    """A JPEG of a photo, a frame or a sound's spectrogram. `ItemError` if the file cannot be read.

    A small picture is cut to the `subject`, and a larger one has a box around it.
    """
    side, closer = SIDES[size], subject and size == "small"
    if reading.kind.has_frames:
        image = reading.kind.decode(
            item, replace(reading, size=side * 3 // 2 if closer else side * 2 // 3)
        ).image
    else:
        from foresift.report.thumbnails import spectrogram

        image = spectrogram(reading.kind.decode(item, reading).samples, min(side, _SPECTROGRAM_SIDE))
    if subject and closer:
        image = _close_up(image, subject, side)
    image.thumbnail((side, side))
    if subject and not closer:
        _outline(image, subject, margin=0.008)
    image.info = {}
    return encode_jpeg(image, _QUALITY)


def _close_up(image: Image.Image, subject: Box, width: int) -> Image.Image:
    """The subject, with the whole frame in a corner, since the subject may have been missed."""
    left, top, right, bottom = np.multiply(subject, image.size * 2)
    across = min(max(right - left, (bottom - top) * _SHAPE), image.width)
    start = min(max((left + right - across) / 2, 0), image.width - across)
    box = (start, top, min(start + across, image.width), min(bottom, image.height))
    close = image.resize((width, round(width * (bottom - top) / across)), Image.Resampling.BICUBIC, box)
    image.thumbnail((round(_INSET * width),) * 2)
    _outline(image, subject)
    ImageDraw.Draw(close).rectangle((width - image.width - 2, 0, width, image.height + 1), "white")
    close.paste(image, (width - image.width, 0))
    return close


def _outline(image: Image.Image, box: Box, margin: float = 0.0) -> None:
    corners = np.clip(np.add(box, (-margin, -margin, margin, margin)), 0, 1) * (image.size * 2)
    ImageDraw.Draw(image).rectangle(corners.tolist(), outline=_BOX_COLOUR, width=max(2, image.width // 400))


def record(item: Item, reading: Reading) -> bytes:
    """A sound as 16-bit WAV, which every browser plays."""
    sound: Sound = reading.kind.decode(item, reading)
    gain = 0.9 / max(float(np.abs(sound.samples).max(initial=0)), 0.9 / _LOUDEST_GAIN)
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, sound.rate, 0, "NONE", ""))
        writer.writeframes((sound.samples * gain * 32767).astype("<i2").tobytes())
    return file.getvalue()
