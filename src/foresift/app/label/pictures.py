"""What the page shows and plays of an item. It is decoded and encoded anew, so no file's own bytes are served."""

from __future__ import annotations

import io
import wave
from dataclasses import replace

import numpy as np

from foresift.sources.item import Item, Sound
from foresift.sources.kinds import Reading

SIDES = {"small": 480, "large": 1600, "full": 4096}
"""The longest side of each size, in pixels."""
_QUALITY = 85
_SPECTROGRAM_SIDE = 800
_LOUDEST_GAIN = 30.0
"""A faint recording is turned up to be heard, but silence is not turned into noise."""


def draw(item: Item, reading: Reading, size: str) -> bytes:
    """A JPEG of a photo, a frame or a sound's spectrogram. `ItemError` if the file cannot be read."""
    side = SIDES[size]
    if reading.kind.has_frames:
        image = reading.kind.decode(item, replace(reading, size=side * 2 // 3)).image
    else:
        from foresift.report.thumbnails import spectrogram

        image = spectrogram(reading.kind.decode(item, reading).samples, min(side, _SPECTROGRAM_SIDE))
    image.thumbnail((side, side))
    image.info = {}
    image.save(file := io.BytesIO(), "jpeg", quality=_QUALITY)
    return file.getvalue()


def record(item: Item, reading: Reading) -> bytes:
    """A sound as 16-bit WAV, which every browser plays."""
    sound: Sound = reading.kind.decode(item, reading)
    gain = 0.9 / max(float(np.abs(sound.samples).max(initial=0)), 0.9 / _LOUDEST_GAIN)
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, sound.rate, 0, "NONE", ""))
        writer.writeframes((sound.samples * gain * 32767).astype("<i2").tobytes())
    return file.getvalue()
