"""Put views on one scale, so that distances across them mean something."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from foresift.model.scorers import TINY, Views
from foresift.model.stages import Trained
from foresift.views.columns import SCORES
from foresift.views.view import View

_FARTHEST = 1e6


def column_scales(rows: np.ndarray, standardize: bool = True) -> np.ndarray:
    """Factors (columns,) that give centred rows a mean squared length of 1, in equal parts if `standardize`."""
    spread = rows[:: len(rows) // 5_000 + 1].std(axis=0, dtype=np.float64)
    scales = 1 / np.where(spread > 0, spread, np.inf) if standardize else np.ones(len(spread))
    return scales / (np.linalg.norm(spread * scales) or 1.0)


@dataclass(frozen=True, eq=False)
class _Scaled:
    view: View
    is_probability: np.ndarray
    centre: np.ndarray
    scale: np.ndarray

    def apply(self, rows: np.ndarray) -> np.ndarray:
        return (_log_odds(rows, self.is_probability) - self.centre) * self.scale


class SampleScale:
    """Centres each view, evens out its columns unless they share a unit, and weighs it by its width.

    `sample` holds the scaled training rows, whose mean squared length is 1.
    """

    def __init__(self, trained: Trained) -> None:
        self.views = views = [view for view in trained.views if view.name in trained.sample]
        width = sum(rows.shape[1] for rows in trained.sample.values())
        self._parts = [_fit(view, trained.sample[view.name], width) for view in views]
        self.sample = self.rows(trained.sample)

    def rows(self, features: Views) -> np.ndarray:
        """The scaled `views` of some items, side by side (items, columns)."""
        scaled = [part.apply(features[part.view.name]) for part in self._parts]
        return np.clip(np.concatenate(scaled, axis=-1), -_FARTHEST, _FARTHEST).astype(np.float32)


def _fit(view: View, rows: np.ndarray, whole_width: int) -> _Scaled:
    is_probability = (rows.min(axis=0) >= 0) & (rows.max(axis=0) <= 1) & (view.name == SCORES)
    values = _log_odds(rows, is_probability)
    scale = column_scales(values, view.standardize is not False) * np.sqrt(rows.shape[1] / whole_width)
    return _Scaled(view, is_probability, values.mean(axis=0), scale)


def _log_odds(rows: np.ndarray, is_probability: np.ndarray) -> np.ndarray:
    values = rows.astype(np.float64)
    chances = np.clip(values[..., is_probability], TINY, 1 - TINY)
    values[..., is_probability] = np.log(chances / (1 - chances))
    return values
