"""Tell from a camera's frames whether it has gone blind, or shows one picture over and over."""

from __future__ import annotations

import numpy as np

from foresift.sources.source import Symptom

_FLAT = 6
"""Levels of 255 between the 3rd and the 97th percentile of a blind picture. What lies beyond may be a printed clock."""
_MOVED = 24
"""Levels by which some spot changes when the picture really does."""
_NOISE = 0.05
"""The mean change from one frame to the next is below this where H.264 encodes one picture again and again. A sensor's
noise gives a working camera many times as much, at each key frame at least."""


class Examiner:
    """Takes the frames of one connection."""

    def __init__(self) -> None:
        self._last: np.ndarray | None = None

    def symptom(self, pixels: np.ndarray) -> Symptom | None:
        """What may be wrong with a frame of (height, width, 3) bytes. The first shows no sign of life yet."""
        step = max(1, len(pixels) // 96)
        sample = pixels[::step, ::step]
        last, self._last = self._last, sample.astype(np.int16)
        low, high = np.percentile(sample[..., 1], (3, 97))
        if high - low <= _FLAT:
            return "blind"
        if last is None or last.shape != sample.shape:
            return "frozen"
        change = np.abs(self._last - last)
        return "frozen" if change.mean() < _NOISE and change.max() <= _MOVED else None
