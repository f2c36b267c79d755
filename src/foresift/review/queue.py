"""Choose what a person should look at next, among items whose features are in memory.

The queue is a greedy cover, weighted by expected cost: each pick is the item that brings the most cost closer to a
label than it was. So it takes the costliest items, prefers a doubtful burst to a lone oddity, and takes only one
photo of that burst. With no model, it covers the data evenly.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from foresift.training.data.scaling import column_scales
from foresift.views.view import View

RANDOM_EVERY = 5
"""One in so many of the queue is drawn at random, to measure the model. The others teach it more."""
WIDTH = 0.05
"""The squared distance at which similarity falls to 1/e; two items lie 2 apart on average. In benchmarks/label_queue.py
on the training photos, 0.03 and 0.1 did alike; 0.25 to 1 cost up to 8% more on the camera trap."""
_COVERING_WIDTH = 0.5
"""The same where there is no model, and only what lies around an item can speak for it."""
_CANDIDATES = 1_500
"""The costliest items among which the picks are made. Time and memory grow with its square."""
_CLUSTERED = 2_000
_MOST_CLUSTERS = 24


def is_random_turn(turn: int) -> bool:
    """Whether the queue's item of this number, from 0, is drawn at random."""
    return turn % RANDOM_EVERY == RANDOM_EVERY // 2


def unit_rows(views: Sequence[View], features: Mapping[str, np.ndarray]) -> np.ndarray:
    """The views side by side (items, columns), each with the same weight, centred and of length 1."""
    parts = [(features[view.name], view.standardize is not False) for view in views]
    rows = np.hstack([(part - part.mean(axis=0)) * column_scales(part, even) for part, even in parts])
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)).astype(np.float32)


def choose_queue(
    rows: np.ndarray, costs: np.ndarray | None, labelled: np.ndarray, free: np.ndarray, count: int
) -> list[int]:
    """Give the numbers of up to `count` of the `free` items, the most useful first.

    `rows` come from `unit_rows`. `costs` (items,) is each item's expected cost under the present model, if any.
    `labelled` and `free` are boolean (items,).
    """
    costs, width = (np.ones(len(rows)), _COVERING_WIDTH) if costs is None else (costs, WIDTH)
    candidates = np.flatnonzero(free)
    candidates = candidates[np.argsort(-costs[candidates], kind="stable")[:_CANDIDATES]]
    own, weights = rows[candidates], costs[candidates].astype(np.float32) + 1e-6
    similar = _similarity(own @ own.T, width)
    covered = _similarity((own @ rows[labelled].T).max(axis=1, initial=-1.0), width)
    taken, picks = np.zeros(len(candidates), bool), []
    for _ in range(min(count, len(candidates))):
        best = int(np.where(taken, -1, np.maximum(similar - covered, 0) @ weights).argmax())
        taken[best], covered = True, np.maximum(covered, similar[best])
        picks.append(int(candidates[best]))
    return picks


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
