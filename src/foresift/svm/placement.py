"""Where the landmarks go: on rows drawn at random, then moved a few k-means steps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from foresift.svm.kernels import row_blocks
from foresift.svm.scorer import snap

_KMEANS_STEPS = 2


@dataclass(frozen=True, eq=False)
class Placement:
    """The rows that landmarks start on, and the pull of every row on the landmarks of its group."""

    starts: np.ndarray
    groups: np.ndarray
    pull: np.ndarray

    @classmethod
    def uniform(cls, rows: int, count: int, seed: int) -> Placement:
        """Treat all rows alike. No label has a say, so held-out scores stay honest."""
        return cls.weighted(np.zeros(rows, np.intp), np.ones(rows), count, seed)

    @classmethod
    def weighted(cls, groups: np.ndarray, pull: np.ndarray, count: int, seed: int) -> Placement:
        """Draw rows in proportion to their pull, which is above zero."""
        waits = np.random.default_rng(seed).exponential(size=len(pull)) / pull
        return cls(np.sort(np.argsort(waits)[:count]), groups, pull)

    def on_rows(self) -> sparse.csr_array:
        """Return the (landmarks, rows) membership that leaves each landmark on its starting row."""
        return sparse.eye_array(len(self.pull), dtype=np.float32, format="csr")[self.starts]

    def on_clusters(self, rows: np.ndarray) -> sparse.csr_array:
        """Return the (landmarks, rows) membership after k-means within each group."""
        members = self.on_rows()
        for _ in range(_KMEANS_STEPS):
            landmarks = centres(members, rows)
            owners = self.groups[members.indices[members.indptr[:-1]]]
            nearest = np.full(len(rows), -1)
            for group in np.unique(owners):
                own, inside = np.flatnonzero(owners == group), np.flatnonzero(self.groups == group)
                nearest[inside] = own[_nearest(rows, inside, landmarks[own])]
            placed = np.flatnonzero(nearest >= 0)
            used, clusters = np.unique(nearest[placed], return_inverse=True)
            entries = (self.pull[placed].astype(np.float32), (clusters, placed))
            members = sparse.csr_array(entries, shape=(len(used), len(rows)))
        return members


def centres(members: sparse.csr_array, rows: np.ndarray) -> np.ndarray:
    """Return each landmark's weighted mean, snapped so that a scorer holds the very points trained on."""
    return snap((members @ rows) / members.sum(axis=1)[:, None]).astype(rows.dtype, copy=False)


def _nearest(rows: np.ndarray, chosen: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    half_norms = np.einsum("ij,ij->i", landmarks, landmarks) / 2
    blocks = row_blocks(len(chosen))
    return np.concatenate(
        [(rows[chosen[block]] @ landmarks.T - half_norms).argmax(axis=1) for block in blocks]
    )
