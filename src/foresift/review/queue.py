"""Choose what a person should look at next, among items whose features are in memory.

The queue is a greedy cover, weighted by expected cost: each pick is the item that brings the most cost closer to a
label than it was. So it takes the costliest items, prefers a doubtful burst to a lone oddity, and takes only one
photo of that burst. With no model, it covers the data evenly.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import count as count_from
from typing import TypeVar

import numpy as np

from foresift.model.verdict import Verdict
from foresift.training.data.scaling import column_scales
from foresift.views.view import View

T = TypeVar("T")

RANDOM_EVERY = 5
"""One in so many of the queue is drawn at random, to measure the model. The others teach it more."""
WIDTH = 0.2
"""The squared distance at which similarity falls to 1/e; two items lie 2 apart on average."""
_DISTRUST, _PRIOR_LABELS = 10.0, 20
"""Every item is taken to cost this much more, divided by the labels so far plus so many. Else what the words are sure
of, such as blanks, is never asked for, and the first classifiers take it for something else. These and `WIDTH` were
chosen by benchmarks/label_queue.py on the camera trap."""
_COVERING_WIDTH = 0.5
"""The same where there is no model, and only what lies around an item can speak for it."""
CANDIDATES = 1_500
"""The costliest items, beyond the number of picks, among which these are made. Time and memory grow with its square."""
_UNFAMILIAR_EVERY = 4
"""One pick in so many is unfamiliar, if any is: enough to find a new concept, too few for junk to fill the queue."""
_CLUSTERED = 2_000
_MOST_CLUSTERS = 24


def with_checks(chosen: Iterator[T], checks: Iterator[T], answered: int = 0) -> Iterator[T]:
    """The queue after so many answers: the chosen items, with a random check among every few, until both run out."""
    for turn in count_from(answered):
        first, second = (checks, chosen) if turn % RANDOM_EVERY == RANDOM_EVERY // 2 else (chosen, checks)
        if (item := next(first, None)) is None and (item := next(second, None)) is None:
            return
        yield item


def unit_rows(views: Sequence[View], features: Mapping[str, np.ndarray]) -> np.ndarray:
    """The views side by side (items, columns), each with the same weight, centred and of length 1."""
    parts = [(features[view.name], view.standardize is not False) for view in views]
    rows = np.hstack([(part - part.mean(axis=0)) * column_scales(part, even) for part, even in parts])
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)).astype(np.float32)


def choose_queue(
    rows: np.ndarray, verdicts: Sequence[Verdict] | None, known: np.ndarray, count: int
) -> list[int]:
    """Give the numbers of up to `count` of the `rows`, the most useful first.

    `rows` are the candidates and `known` the labelled items, from one call of `unit_rows`. `verdicts` are the
    present model's on the candidates, if there is a model.
    """
    costs, strange, width = np.ones(len(rows)), np.zeros(len(rows), bool), _COVERING_WIDTH
    if verdicts is not None:
        costs = np.array(list(map(expected_cost, verdicts))) + _DISTRUST / (_PRIOR_LABELS + len(known))
        width = WIDTH
        strange = np.array([verdict.unfamiliar for verdict in verdicts], bool)
    best = np.argsort(-costs, kind="stable")
    spare = np.cumsum(strange[best]) > (CANDIDATES + count) // _UNFAMILIAR_EVERY
    candidates = best[np.argsort(spare & strange[best], kind="stable")][: CANDIDATES + count]
    own, weights = rows[candidates], costs[candidates].astype(np.float32) + 1e-6
    similar = _similarity(own @ own.T, width)
    covered = _similarity((own @ known.T).max(axis=1, initial=-1.0), width)

    def take(heap: list[tuple[float, int]]) -> int:
        """A gain only falls as more is covered, so one that is still the largest when renewed is the best."""
        while True:
            place = heapq.heappop(heap)[1]
            renewed = -float(np.maximum(similar[place] - covered, 0) @ weights), place
            if not heap or renewed <= heap[0]:
                return place
            heapq.heappush(heap, renewed)

    familiar, unfamiliar = (
        [(-math.inf, place) for place in np.flatnonzero(strange[candidates] == kind).tolist()]
        for kind in (False, True)
    )
    picks = []
    for turn in range(1, min(count, len(candidates)) + 1):
        place = take((unfamiliar or familiar) if turn % _UNFAMILIAR_EVERY == 0 else (familiar or unfamiliar))
        covered = np.maximum(covered, similar[place])
        picks.append(int(candidates[place]))
    return picks


def expected_cost(verdict: Verdict) -> float:
    """What the model expects a verdict to cost. That of an unfamiliar item is a miss."""
    return verdict.trace.expected_cost if verdict.trace else 0.0


def _similarity(cosines: np.ndarray, width: float) -> np.ndarray:
    return np.exp((2 * cosines - 2) / width)


def find_clusters(rows: np.ndarray) -> list[np.ndarray]:
    """Part `unit_rows` by k-means. Give each cluster's item numbers, the most typical first; large clusters first."""
    from sklearn.cluster import KMeans

    sample = np.unique(rows[:_CLUSTERED], axis=0)
    if not len(sample):
        return []
    count = min(len(sample), _MOST_CLUSTERS, round(math.sqrt(len(rows) / 2)) + 1)
    distances = KMeans(count, n_init=1, random_state=0).fit(sample).transform(rows)
    order = np.argsort(distances.min(axis=1), kind="stable")
    nearest = distances.argmin(axis=1)[order]
    return sorted((order[nearest == cluster] for cluster in np.unique(nearest)), key=len, reverse=True)
