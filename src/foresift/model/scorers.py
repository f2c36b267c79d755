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
TAG_TEMPERATURE = 2.0
"""Above 1, a tag is set against the many names that fit a picture somewhat, and less against the very best."""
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
class Tags:
    """Sets each leaf against a soft maximum of the entries numbered in `rivals`.

    `rivalry` (leaves, rivals) holds their weights. The leaf numbered `rest`, if any, holds where no other does.
    """

    rivals: np.ndarray
    rivalry: np.ndarray
    rest: int | None

    def odds(self, logits: np.ndarray, fits: np.ndarray) -> np.ndarray:
        """From the leaves' `logits` (items, leaves) and the entries' `fits` (items, entries), the leaves' log odds."""
        powers = np.exp(fits.take(self.rivals, axis=1) / TAG_TEMPERATURE)
        # No matrix product, whose order of adding would depend on the batch.
        rivals = np.column_stack([(powers * weights).sum(axis=1) for weights in self.rivalry])
        odds = logits - TAG_TEMPERATURE * np.log(rivals + TINY)
        if self.rest is not None:
            untagged = -np.logaddexp(0, np.delete(odds, self.rest, axis=1)).cumsum(axis=1)[:, -1] - TINY
            odds[:, self.rest] = untagged - np.log(-np.expm1(untagged))
        return odds


@dataclass(frozen=True, eq=False)
class WordScorer:
    """Scores an embedding of the picture, the one `view`, against embeddings of words.

    Each entry, such as a leaf's name or a kind of it, has a logit by its row of `weights` (entries, width) and its
    `offsets`. A leaf sums the odds of its entries, which begin at its place in `starts`; without those it has one.
    `texts` (leaves, width) are the leaves' own words. Both matrices are on the grid of `snap`, so a row gets the
    same bits in any batch.
    """

    columns: np.ndarray
    view: str
    texts: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    least_cosine: float
    starts: np.ndarray | None = None
    tags: Tags | None = None

    @property
    def views(self) -> tuple[str, ...]:
        return (self.view,)

    def score(self, features: Views) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The distance is 1 where the nearest leaf's words have `least_cosine`, and 0 at a perfect fit."""
        rows = snap(features[self.view])
        fits = (rows @ self.weights.T).astype(np.float64)
        starts = np.arange(len(self.texts)) if self.starts is None else self.starts
        logits = np.logaddexp.reduceat(fits + self.offsets, starts, axis=1)[:, : len(self.texts)]
        shortfall = np.maximum(_PERFECT_FIT - (rows @ self.texts.T).max(axis=1), 0)
        distances = {WORDS: shortfall / (_PERFECT_FIT - self.least_cosine)}
        return (self.tags.odds(logits, fits) if self.tags else logits), distances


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


Scorer: TypeAlias = SvmScorer | ExternalScorer | WordScorer | PresenceScorer
