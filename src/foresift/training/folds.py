"""Cut the training items into folds that keep groups whole and concepts even."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from foresift.training.scaling import column_scales

FOLDS = 5


def join_groups(*keys: Sequence[Hashable | None]) -> np.ndarray:
    """Number the groups that arise when items which share any key belong together. None joins nothing."""
    count = len(keys[0])
    pairs = [(0, 0)]
    for column in keys:
        first: dict[Hashable, int] = {}
        pairs += [(row, first.setdefault(key, row)) for row, key in enumerate(column) if key is not None]
    links = coo_array((np.ones(len(pairs)), np.transpose(pairs)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def assign_folds(classes: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Give each group, largest first, to the fold that has the least of its classes so far."""
    classes = np.unique(classes, return_inverse=True)[1]
    sizes = np.bincount(groups)
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(sizes)[:-1])
    held = np.zeros((min(FOLDS, len(sizes)), classes.max() + 1))
    totals = np.bincount(classes)
    loads = np.zeros(len(held))
    folds = np.empty(len(groups), dtype=np.intp)
    for group in np.lexsort((np.random.default_rng(seed).random(len(sizes)), -sizes)):
        own, counts = np.unique(classes[members[group]], return_counts=True)
        fold = np.lexsort((loads, held[:, own] @ (counts / totals[own] ** 2)))[0]
        folds[members[group]] = fold
        held[fold, own] += counts
        loads[fold] += sizes[group]
    return folds


def testable(classes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Mark the items of a leaf that also has items in another fold. Only their held-out scores mean anything."""
    seen = np.zeros((classes.max() + 2, folds.max() + 1), dtype=bool)
    seen[classes, folds] = True
    return (classes >= 0) & (seen.sum(axis=1) > 1)[classes]


NEAR = 0.15
"""Near-copies lie within this part of the squared distance to their `_RANK`-th neighbour in their own leaf."""
_RANK = 20
_BLOCK = 3_000
_LEAST_COLUMNS = 16


def find_bursts(views: Sequence[np.ndarray], classes: np.ndarray) -> list[int | None]:
    """Give near-copies within a leaf one number. Large leaves are searched in runs of consecutive items."""
    bursts: list[int | None] = [None] * len(classes)
    if sum(view.shape[1] for view in views) < _LEAST_COLUMNS:  # In few columns, rows lie close by chance.
        return bursts
    scales = [column_scales(view[: len(classes)]) for view in views]
    for leaf in np.unique(classes):
        members = np.flatnonzero(classes == leaf)
        for block in np.array_split(members, -(-len(members) // _BLOCK)):
            points = np.hstack([view[block] * scale for view, scale in zip(views, scales, strict=True)])
            parts = _linked((points - points.mean(axis=0)).astype(np.float32))
            firsts, sizes = np.unique(parts, return_index=True, return_counts=True)[1:]
            for row, part in zip(block, parts, strict=True):
                if (
                    1 < sizes[part] <= len(block) / 2
                ):  # A chain through most of a leaf is its shape, not a burst.
                    bursts[row] = int(block[firsts[part]])
    return bursts


def _linked(points: np.ndarray) -> np.ndarray:
    products = points @ points.T
    distances = np.diag(products)[:, None] + np.diag(products) - 2 * products
    rank = min(_RANK, len(points) // 2)
    reach = NEAR * np.partition(distances, rank, axis=1)[:, rank]
    return connected_components(csr_array(distances < np.minimum.outer(reach, reach)), directed=False)[1]
