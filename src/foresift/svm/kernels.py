"""The base kernel of one view, with the column scaling that makes views comparable."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from foresift.svm.scorer import squared_distances

KINDS = ("rbf", "chi2", "linear", "poly", "precomputed")
_BLOCK_ROWS = 1024
_CHI2_SAMPLE_ROWS = 500
_PRECOMPUTED_DIRECTIONS = 64
# exp(-60) is nothing beside rounding, and stopping there avoids slow subnormal numbers.
_REACH = 60.0
# A row is wild if its squared distance from the mean is this many times that of nearly all others.
_WILD = 100.0


def row_blocks(count: int) -> list[slice]:
    """Cut `count` rows into blocks whose temporary arrays stay small."""
    return [slice(start, min(start + _BLOCK_ROWS, count)) for start in range(0, count, _BLOCK_ROWS)]


@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel function on rows scaled as (row - offset) * scale."""

    kind: str
    offset: np.ndarray
    scale: np.ndarray
    degree: int

    def scaled(self, raw: np.ndarray, dtype: type | np.dtype) -> np.ndarray:
        """Return raw rows in the kernel's own space."""
        rows = np.empty(raw.shape, dtype)
        for block in row_blocks(len(raw)):
            rows[block] = (raw[block] - self.offset) * self.scale
        return rows

    def anchors(self, rows: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Return what `between` needs to know of the chosen training rows."""
        return chosen if self.kind == "precomputed" else rows[chosen]

    def between(self, rows: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        """Return the (rows, anchors) kernel values of scaled rows."""
        if self.kind == "precomputed":
            return np.take(rows, anchors, axis=1)
        if self.kind == "linear":
            return rows @ anchors.T
        if self.kind == "poly":
            return (1 + 2 * rows @ anchors.T) ** self.degree
        distances = (
            _chi2_distances(rows, anchors) if self.kind == "chi2" else squared_distances(rows, anchors)
        )
        np.minimum(distances, _REACH, out=distances)
        return np.exp(np.negative(distances, out=distances), out=distances)

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        """Place the training rows where Euclidean distance follows the kernel, at a mean squared one of 1."""
        if self.kind == "precomputed":
            first = max(0, len(rows) - _PRECOMPUTED_DIRECTIONS)
            values, vectors = eigh(centred(rows.copy()), subset_by_index=(first, len(rows) - 1))
            rows = vectors * np.sqrt(np.maximum(values, 0))
        elif self.kind == "chi2":
            rows = np.sqrt(rows)
        rows = rows - rows.mean(axis=0)
        return rows / (float(np.sqrt(2 * np.einsum("ij,ij->i", rows, rows).mean())) or 1.0)


def fit_kernel(kind: str, raw: np.ndarray, standardize: bool, gamma: float = 1.0, degree: int = 3) -> Kernel:
    """Scale a view so that the mean distance between its rows is `gamma`."""
    columns = raw.shape[1]
    if kind == "precomputed":
        return Kernel(kind, np.zeros(columns), np.ones(columns), degree)
    if kind == "chi2":
        sample = raw[:: -(-len(raw) // _CHI2_SAMPLE_ROWS)].astype(np.float64)
        mean_distance = _chi2_distances(sample, sample).mean() or 1.0
        return Kernel(kind, np.zeros(columns), np.full(columns, gamma / mean_distance), degree)
    offset, scale = _scaling(raw, standardize)
    if kind == "rbf" and (wild := _wild_rows(raw, offset, scale)).any():
        offset, scale = _scaling(raw[~wild], standardize)
    return Kernel(kind, offset, scale * np.sqrt(gamma), degree)


def _scaling(raw: np.ndarray, standardize: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset and scale that bring the mean squared distance between rows to 1."""
    mean = raw.mean(axis=0, dtype=np.float64)
    deviations = (raw[block] - mean for block in row_blocks(len(raw)))
    variance = np.sum([np.einsum("ij,ij->j", part, part) for part in deviations], axis=0) / len(raw)
    varies = np.sqrt(variance) > 1e-11 * np.abs(mean)
    scale = varies / np.sqrt(np.where(varies, variance, 1)) if standardize else np.ones(len(mean))
    mean_distance = 2 * np.sum(varies * variance * scale**2)
    return mean, scale / np.sqrt(mean_distance) if mean_distance else 0 * scale


def _wild_rows(raw: np.ndarray, offset: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Mark the few rows, such as one filled with -9999, that would squeeze all others into a point."""
    lengths = np.concatenate([np.square(raw[block] - offset) @ scale**2 for block in row_blocks(len(raw))])
    wild = lengths > _WILD * np.quantile(lengths, 0.95, method="lower")
    # Where all other rows are the same, the far ones are the only information.
    return wild & (wild.any() and np.ptp(raw[~wild], axis=0).any())


def centred(gram: np.ndarray) -> np.ndarray:
    """Centre a square kernel matrix in feature space, in place."""
    means = gram.mean(axis=1, dtype=np.float64)
    gram -= means.astype(gram.dtype)[:, None]
    gram -= (means - means.mean()).astype(gram.dtype)
    return gram


def unit_factor(spread: float, size: float, dtype: np.dtype) -> float:
    """Return 1 / spread, or 0 if the spread is only the rounding of numbers of that size."""
    return 1 / spread if spread > 20 * np.finfo(dtype).eps * size else 0.0


def normalise(gram: np.ndarray) -> float:
    """Centre a square kernel matrix and scale its mean diagonal to 1, in place. Return the factor used."""
    size = float(np.abs(gram.diagonal()).mean())
    factor = unit_factor(float(centred(gram).diagonal().mean()), size, gram.dtype)
    gram *= factor
    return factor


def _chi2_distances(rows: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    from sklearn.metrics.pairwise import additive_chi2_kernel

    return -additive_chi2_kernel(rows, anchors)
