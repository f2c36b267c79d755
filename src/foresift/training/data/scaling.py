"""Put views on one scale, so that distances across them mean something."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from foresift.model.scorers import TINY, Views
from foresift.views.columns import SCORES
from foresift.views.view import View

_ENOUGH_ROWS = 5_000
"""So many rows give a column's spread to within about 1%."""
_FARTHEST = 1e6
"""Scaled values are clipped here, which keeps their squares finite in float32."""


def column_scales(rows: np.ndarray, standardize: bool = True) -> np.ndarray:
    """Factors (columns,) that give centred rows a mean squared length of 1, in equal parts if `standardize`."""
    spread = rows[:: len(rows) // _ENOUGH_ROWS + 1].std(axis=0, dtype=np.float64)
    scales = 1 / np.where(spread > 0, spread, np.inf) if standardize else np.ones(len(spread))
    return scales / (np.linalg.norm(spread * scales) or 1.0)


class SampleScale:
    """The scale of a sample, such as the training rows that a model keeps. Each view weighs as much as it is wide.

    `sample` holds its rows, centred and scaled to a mean squared length of 1. Probabilities count by their
    log odds.
    """

    def __init__(self, views: Sequence[View], sample: Views) -> None:
        self.views = [view for view in views if view.name in sample]
        parts = [sample[view.name] for view in self.views]
        ends = np.cumsum([part.shape[1] for part in parts])
        self._is_probability = np.concatenate(
            [
                ((part >= 0) & (part <= 1)).all(axis=0) & (view.name == SCORES)
                for view, part in zip(self.views, parts, strict=True)
            ]
        )
        values = self._side_by_side(sample)
        self._centre = values.mean(axis=0)
        self._scale = np.concatenate(
            [
                column_scales(part, view.standardize is not False) * np.sqrt(part.shape[1] / ends[-1])
                for view, part in zip(self.views, np.hsplit(values, ends[:-1]), strict=True)
            ]
        )
        self.sample = self.rows(sample)

    def rows(self, features: Views) -> np.ndarray:
        """The scaled `views` of some items, side by side (items, columns)."""
        scaled = (self._side_by_side(features) - self._centre) * self._scale
        return np.clip(scaled, -_FARTHEST, _FARTHEST).astype(np.float32)

    def _side_by_side(self, features: Views) -> np.ndarray:
        values = np.hstack([features[view.name] for view in self.views], dtype=np.float64)
        chances = np.clip(values[:, self._is_probability], TINY, 1 - TINY)
        values[:, self._is_probability] = np.log(chances / (1 - chances))
        return values
