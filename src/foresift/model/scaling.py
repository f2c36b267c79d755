"""Put the views of a model's kept training sample on one scale, and any other item's with them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foresift.model.features import Features
from foresift.model.trained import Trained
from foresift.views.columns import SCORES
from foresift.views.view import View

_TINY = 1e-7
_FARTHEST = 1e6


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
        views = [view for view in trained.views if view.name in trained.sample]
        width = sum(rows.shape[1] for rows in trained.sample.values())
        self._parts = [_fit(view, trained.sample[view.name], width) for view in views]
        self.sample = self._join([trained.sample[view.name] for view in views])

    def row(self, features: Features) -> np.ndarray:
        """One item's scaled views, side by side. `ItemError` if it lacks one."""
        return self._join([features[part.view] for part in self._parts])

    def _join(self, views: Sequence[np.ndarray]) -> np.ndarray:
        scaled = [part.apply(rows) for part, rows in zip(self._parts, views, strict=True)]
        return np.clip(np.concatenate(scaled, axis=-1), -_FARTHEST, _FARTHEST).astype(np.float32)


def _fit(view: View, rows: np.ndarray, whole_width: int) -> _Scaled:
    is_probability = (rows.min(axis=0) >= 0) & (rows.max(axis=0) <= 1) & (view.name == SCORES)
    values = _log_odds(rows, is_probability)
    spread = values.std(axis=0)
    scale = np.ones(len(spread)) if view.standardize is False else 1 / np.where(spread > 0, spread, np.inf)
    length = np.sqrt(whole_width / len(spread)) * np.linalg.norm(spread * scale)
    return _Scaled(view, is_probability, values.mean(axis=0), scale / (length or 1.0))


def _log_odds(rows: np.ndarray, is_probability: np.ndarray) -> np.ndarray:
    values = rows.astype(np.float64)
    chances = np.clip(values[..., is_probability], _TINY, 1 - _TINY)
    values[..., is_probability] = np.log(chances / (1 - chances))
    return values
