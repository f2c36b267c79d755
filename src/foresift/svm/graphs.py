"""Graphs over the training rows. Each is kept as the function that multiplies by its Laplacian."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from foresift.svm.kernels import row_blocks
from foresift.svm.scorer import squared_distances

Laplacian = Callable[[np.ndarray], np.ndarray]

PLAIN = "plain"
LABEL_GRAPHS = ("within_class", "subclass")
GRAPHS = (PLAIN, "knn", *LABEL_GRAPHS, "full")
_SEARCH_ROWS = 256
_DIRECTION_SAMPLE_ROWS = 2000


def from_adjacency(adjacency: sparse.sparray) -> Laplacian:
    """Return the normalised Laplacian of an adjacency matrix. An edge in either direction counts."""
    weights = sparse.csr_array(adjacency, dtype=np.float64)
    weights = weights.maximum(weights.T)
    weights = weights - sparse.diags_array(weights.diagonal())
    degrees = weights.sum(axis=1)
    linked = degrees > 0
    inverse_root = sparse.diags_array(linked / np.sqrt(np.where(linked, degrees, 1)))
    laplacian = (
        sparse.diags_array(linked.astype(np.float64)) - inverse_root @ weights @ inverse_root
    ).tocsr()
    return lambda matrix: laplacian.astype(matrix.dtype) @ matrix


def nearest_neighbours(points: np.ndarray, count: int) -> Laplacian:
    """Link each point to its `count` nearest, with weights exp(-squared distance / its mean over edges)."""
    total = len(points)
    count = min(count, total - 1)
    neighbours = np.empty((total, count), np.intp)
    lengths = np.empty((total, count))
    norms = np.einsum("ij,ij->i", points, points)
    for start in range(0, total, _SEARCH_ROWS):
        block = slice(start, start + _SEARCH_ROWS)
        distances = squared_distances(points[block], points, norms)
        own = np.arange(len(distances))
        distances[own, start + own] = np.inf
        for rank in range(count):
            nearest = neighbours[block, rank] = distances.argmin(axis=1)
            lengths[block, rank] = distances[own, nearest]
            distances[own, nearest] = np.inf
    weights = np.exp(-lengths / (lengths.mean() or 1.0))
    edges = (np.repeat(np.arange(total), count), neighbours.ravel())
    return from_adjacency(sparse.coo_array((weights.ravel(), edges), shape=(total, total)))


def within_groups(groups: np.ndarray) -> Laplacian:
    """Link all rows of a group with weight 1 / its size. Rows of group -1 have no edges."""
    members = np.flatnonzero(groups >= 0)
    _, numbers, sizes = np.unique(groups[members], return_inverse=True, return_counts=True)
    membership = sparse.csr_array(
        (np.ones(len(members)), (members, numbers)), shape=(len(groups), len(sizes))
    )

    def multiply(matrix: np.ndarray) -> np.ndarray:
        spread = membership.astype(matrix.dtype)
        result = spread @ ((spread.T @ matrix) / -sizes[:, None].astype(matrix.dtype))
        result += matrix
        result[groups < 0] = 0
        return result

    return multiply


def subclasses(points: np.ndarray, classes: np.ndarray, seed: int) -> np.ndarray:
    """Split each class into two k-means clusters, and return each row's cluster, or -1 if it has no class."""
    from sklearn.cluster import KMeans

    groups = np.where(classes >= 0, 2 * classes, -1)
    for label in np.unique(classes[classes >= 0]):
        members = np.flatnonzero(classes == label)
        if np.ptp(points[members], axis=0).any():
            groups[members] += KMeans(2, n_init=1, random_state=seed).fit_predict(points[members])
    return groups


def fully_connected(points: np.ndarray) -> Laplacian:
    """Link every pair with weight exp(-squared distance). The weights are made in blocks and never kept."""

    def multiply(matrix: np.ndarray) -> np.ndarray:
        result = np.empty_like(matrix)
        for block in row_blocks(len(points)):
            weights = np.exp(-squared_distances(points[block], points)).astype(matrix.dtype, copy=False)
            result[block] = weights.sum(axis=1, keepdims=True) * matrix[block] - weights @ matrix
        return result

    return multiply


def leading_directions(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Project centred points on their `count` principal directions, so that searching them is quick."""
    from sklearn.utils.extmath import randomized_svd

    if points.shape[1] <= count:
        return points
    sample = points[:: -(-len(points) // _DIRECTION_SAMPLE_ROWS)]
    return points @ randomized_svd(sample, count, random_state=seed)[2].T
