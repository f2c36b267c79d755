"""Cut the training items into folds that keep groups whole and concepts even."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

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


def telling_digests(digests: Sequence[bytes]) -> Sequence[bytes | None]:
    """Drop the digests of a table with so few distinct rows that equal ones are chance, not copies."""
    return digests if len(set(digests)) > len(digests) / 10 else [None] * len(digests)


def not_among(digests: Sequence[bytes], labelled: Sequence[bytes | None]) -> np.ndarray:
    """Mark the unlabelled items that are no copy of a labelled one.

    A copy is in no fold, so it would make its original look far more familiar than any new item can.
    """
    known = set(labelled)
    return np.array([digest not in known for digest in digests], dtype=bool)
