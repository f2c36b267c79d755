"""The things that score an item's views. A stage has one or more, and its calibration blends them.

A stage's scores have one column for each node of the tree, then blocks of one for each leaf. Each scorer fills some.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from foresift.svm.scorer import Scorer as KernelScorer
from foresift.svm.scorer import snap
from foresift.views.columns import SCORES

Views: TypeAlias = Mapping[str, np.ndarray]
"""Each view's features by name, as (items, columns)."""

TINY = 1e-7
_PERFECT_FIT = 0.25
"""A cosine between a picture and a text that hardly any pair exceeds."""
WORDS = "words"
"""The name of the distance that a `WordScorer` gives."""


@dataclass(frozen=True, eq=False)
class SvmScorer:
    """Trained SVMs, one for each of `columns`."""

    columns: np.ndarray
    svms: KernelScorer

    @property
    def views(self) -> tuple[str, ...]:
        return tuple(view.name for view in self.svms.views)

    def score(self, features: Views) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Give the scores (items, columns), and each view's distances from the training items (items,)."""
        return self.svms.scores_and_distances(features)

    def select(self, places: Sequence[int]) -> SvmScorer:
        """A scorer of only these places in `columns`, which gives them the same bits."""
        return SvmScorer(self.columns[list(places)], self.svms.select(places))


@dataclass(frozen=True, eq=False)
class ExternalScorer:
    """Scores from the user's own classifiers, given as `score:CONCEPT` columns of a table.

    A table column that `is_probability` is read as one, any other as log odds or a margin. For each of `columns`,
    `sides` lists the table columns that speak for its yes side and for its no side. The two are set against each
    other, and `scale` and `offset` bring the result to log odds.
    """

    columns: np.ndarray
    sides: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]
    is_probability: np.ndarray
    scale: np.ndarray
    offset: np.ndarray

    @property
    def views(self) -> tuple[str, ...]:
        return (SCORES,)

    def score(self, features: Views) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        table = features[SCORES]
        logs = np.where(self.is_probability, np.log(np.clip(table, TINY, 1 - TINY)), table)
        raw = np.empty((len(table), len(self.columns)))
        for place, (yes, no) in enumerate(self.sides):
            first = np.logaddexp.reduce(logs[:, yes or no], axis=1)
            if yes and no:
                first = first - np.logaddexp.reduce(logs[:, no], axis=1)
            elif self.is_probability[list(yes or no)].all():
                first = first - np.log(np.maximum(-np.expm1(first), TINY))
            raw[:, place] = first if yes else -first
        return np.clip(raw * self.scale + self.offset, -1e6, 1e6), {}

    def select(self, places: Sequence[int]) -> ExternalScorer:
        own = list(places)
        sides = tuple(self.sides[place] for place in own)
        return replace(
            self, columns=self.columns[own], sides=sides, scale=self.scale[own], offset=self.offset[own]
        )


@dataclass(frozen=True, eq=False)
class WordScorer:
    """Scores an embedding of the picture, the one `view`, against embeddings of the leaves' words.

    `texts` are those embeddings, and `weights` and `offsets` the logits' form once adapted to the user's pictures.
    Both matrices are (leaves, width), on the grid of `snap`, so a row gets the same bits in any batch.
    """

    columns: np.ndarray
    view: str
    texts: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    least_cosine: float

    @property
    def views(self) -> tuple[str, ...]:
        return (self.view,)

    def score(self, features: Views) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The distance is 1 where the nearest leaf's words have `least_cosine`, and 0 at a perfect fit."""
        rows = snap(features[self.view])
        shortfall = np.maximum(_PERFECT_FIT - (rows @ self.texts.T).max(axis=1), 0)
        return rows @ self.weights.T + self.offsets, {WORDS: shortfall / (_PERFECT_FIT - self.least_cosine)}

    def select(self, places: Sequence[int]) -> WordScorer:
        own = list(places)
        return replace(self, columns=self.columns[own], weights=self.weights[own], offsets=self.offsets[own])


@dataclass(frozen=True, eq=False)
class PresenceScorer:
    """Passes the two columns of the view `presence` on to the calibration."""

    columns: np.ndarray
    presence: str

    @property
    def views(self) -> tuple[str, ...]:
        return (self.presence,)

    def score(self, features: Views) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        return features[self.presence], {}

    def select(self, places: Sequence[int]) -> PresenceScorer:
        return self


Scorer: TypeAlias = SvmScorer | ExternalScorer | WordScorer | PresenceScorer
