"""Find near-copies, such as the shots of a camera's burst, which would make held-out scores too good."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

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
    spreads = [view[: len(classes) : len(classes) // 5_000 + 1].std(axis=0) for view in views]
    scales = [1 / np.where(spread > 0, spread, np.inf) / np.sqrt(len(spread)) for spread in spreads]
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
