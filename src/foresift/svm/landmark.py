"""The landmark (Nystrom) solver, whose time and memory grow in step with the rows.

Each view becomes explicit centred features Z, with Z Z' close to its kernel. With L a Laplacian, a base is
Z P Z' for P = (I + strength Z'LZ)^-1, and a linear SVM is trained on all views side by side. Its bias is the
weight of a constant feature, and so is regularised.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import sparse
from scipy.linalg import blas, cholesky, inv, lapack

from foresift.svm.graphs import Laplacian
from foresift.svm.kernels import Kernel, row_blocks, unit_factor
from foresift.svm.problem import FAST_MATH, Base, SVMProblem, SVMSolution
from foresift.svm.scorer import snap

# A landmark is left out if the others explain all but this many roundings of it.
_REDUNDANT = 200
# The approximation itself is coarse, so the SVMs stop at this multiple of the problem's tolerance.
_LOOSENESS = 100
# The constant feature. A larger one regularises the bias less, and makes every step shorter.
BIAS_FEATURE = 0.4
_LAPLACIAN_COLUMNS = 256  # Features multiplied at once; bounds the temporary arrays.
_KMEANS_STEPS = 2  # Each costs about as much as the features themselves.


@dataclass(frozen=True, eq=False)
class Placement:
    """Where landmarks go: on rows drawn at random, then moved by a few steps of weighted k-means."""

    starts: np.ndarray  # (landmarks,) the rows drawn
    groups: np.ndarray  # (rows,) k-means never mixes two groups
    weights: np.ndarray  # (rows,)

    @classmethod
    def uniform(cls, rows: int, count: int, seed: int) -> Placement:
        """Treat all rows alike. No label has a say, so held-out scores stay honest."""
        return cls.weighted(np.zeros(rows, np.intp), np.ones(rows), count, seed)

    @classmethod
    def weighted(cls, groups: np.ndarray, weights: np.ndarray, count: int, seed: int) -> Placement:
        """Draw rows in proportion to their weights, which are above zero."""
        waits = np.random.default_rng(seed).exponential(size=len(weights)) / weights
        return cls(np.sort(np.argsort(waits)[:count]), groups, weights)

    def on_rows(self) -> sparse.csr_array:
        """Return the (landmarks, rows) membership that leaves each landmark on its starting row."""
        return sparse.eye_array(len(self.weights), dtype=np.float32, format="csr")[self.starts]

    def on_clusters(self, rows: np.ndarray) -> sparse.csr_array:
        """Return the (landmarks, rows) membership after k-means within each group."""
        members = self.on_rows()
        for _ in range(_KMEANS_STEPS):
            landmarks = _centres(members, rows)
            owners = self.groups[members.indices[members.indptr[:-1]]]
            nearest = np.full(len(rows), -1)
            for group in np.unique(owners):
                own, inside = np.flatnonzero(owners == group), np.flatnonzero(self.groups == group)
                nearest[inside] = own[_nearest(rows, inside, landmarks[own])]
            placed = np.flatnonzero(nearest >= 0)
            used, clusters = np.unique(nearest[placed], return_inverse=True)
            entries = (self.weights[placed].astype(np.float32), (clusters, placed))
            members = sparse.csr_array(entries, shape=(len(used), len(rows)))
        return members


def _centres(members: sparse.csr_array, rows: np.ndarray) -> np.ndarray:
    """Return each landmark's weighted mean, snapped so that a scorer holds the very points trained on."""
    return snap((members @ rows) / members.sum(axis=1)[:, None]).astype(rows.dtype, copy=False)


def _nearest(rows: np.ndarray, chosen: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    half_norms = np.einsum("ij,ij->i", landmarks, landmarks) / 2
    blocks = row_blocks(len(chosen))
    return np.concatenate(
        [(rows[chosen[block]] @ landmarks.T - half_norms).argmax(axis=1) for block in blocks]
    )


class LandmarkSpace:
    """A view whose anchors are landmarks. A base's matrix is its P."""

    def __init__(self, kernel: Kernel, rows: np.ndarray, labelled: int, placement: Placement) -> None:
        self.kernel = kernel
        self.labelled = labelled
        self._rows = rows
        chosen = placement.starts
        if kernel.kind == "rbf" and len(chosen) < len(rows):
            members = placement.on_clusters(rows)
            landmarks = _centres(members, rows)
        else:
            members, landmarks = placement.on_rows(), kernel.anchors(rows, chosen)
        among = kernel.between(rows[chosen] if kernel.kind == "precomputed" else landmarks, landmarks)
        kept, self._whitening = _inverse_root(among)
        self.anchors, self._members = landmarks[kept], members[kept]
        self.features = self._whitened(rows)
        self._mean = self.features.mean(axis=0, dtype=np.float64)
        self.features -= self._mean.astype(rows.dtype)
        spread = _mean_square(self.features)
        self._factor = unit_factor(spread, spread + self._mean @ self._mean, rows.dtype) ** 0.5
        self.features *= self._factor

    def _whitened(self, rows: np.ndarray) -> np.ndarray:
        multiply = blas.get_blas_funcs("trmm", (self._whitening,))
        features = np.empty((len(rows), len(self.anchors)), rows.dtype)
        for block in row_blocks(len(rows)):
            values = self.kernel.between(rows[block], self.anchors)
            features[block] = multiply(1.0, self._whitening, values.T, lower=True, overwrite_b=True).T
        return features

    def plain(self) -> float:
        features = self.features[: self.labelled]
        size, mean = _mean_square(features), features.mean(axis=0, dtype=np.float64)
        return unit_factor(size - mean @ mean, size, features.dtype)

    def regularised(self, laplacian: Laplacian, strength: float) -> tuple[np.ndarray, float] | None:
        count, width = self.features.shape
        scatter = np.empty((width, width))
        for start in range(0, width, _LAPLACIAN_COLUMNS):
            block = slice(start, start + _LAPLACIAN_COLUMNS)
            smoothed = laplacian(np.ascontiguousarray(self.features[:, block]))
            scatter[start:, block] = self.features[:, start:].T @ smoothed
        scatter = np.tril(scatter) + np.tril(scatter, -1).T
        factor = unit_factor(np.trace(scatter) / count, 1.0, self.features.dtype)
        if not factor:
            return None
        matrix = inv(np.eye(width) + strength * factor * scatter)
        features = self.features[: self.labelled]
        mean = features.mean(axis=0, dtype=np.float64)
        size = np.vdot(matrix, features.T @ features) / self.labelled
        return matrix, unit_factor(size - mean @ matrix @ mean, size, features.dtype)

    def write_mixed(self, bases: Sequence[Base], weights: np.ndarray, out: np.ndarray) -> None:
        """Write features of the labelled rows whose inner products are the weighted sum of the bases."""
        features = self.features[: self.labelled]
        mixed = self._mixed(bases, weights)
        if isinstance(mixed, float):
            np.multiply(features, mixed**0.5, out=out)
        else:
            np.matmul(features, cholesky(mixed, lower=True).astype(features.dtype), out=out)

    def _mixed(self, bases: Sequence[Base], weights: np.ndarray) -> np.ndarray | float:
        """Return the weighted sum of the bases' P; a number stands for that multiple of the identity."""
        terms = [
            (float(weight * base.scale), base.matrix) for base, weight in zip(bases, weights, strict=True)
        ]
        plain = float(sum(weight for weight, matrix in terms if matrix is None))
        graphs = [weight * matrix for weight, matrix in terms if matrix is not None and weight]
        return sum(graphs, plain * np.eye(len(self.anchors))) if graphs else plain

    def _primal(self, duals: np.ndarray) -> np.ndarray:
        return (self.features[: self.labelled].T @ duals.astype(self.features.dtype)).astype(np.float64)

    def energies(self, bases: Sequence[Base], duals: np.ndarray) -> list[float]:
        primal = self._primal(duals)
        return [
            base.scale * np.vdot(primal, primal if base.matrix is None else base.matrix @ primal)
            for base in bases
        ]

    def collapse(
        self, bases: Sequence[Base], weights: np.ndarray, duals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        direction = self._factor * np.dot(self._mixed(bases, weights), self._primal(duals))
        return self._whitening.T @ direction, -self._mean @ direction

    def anchors_without(self, held_out: np.ndarray) -> np.ndarray:
        members = self._members @ sparse.diags_array((~held_out).astype(self._rows.dtype))
        return _centres(members[members.sum(axis=1) > 0], self._rows)


class LandmarkMixture:
    """The weighted sum of the bases, as explicit features of the labelled rows."""

    def __init__(self, spaces: Sequence[LandmarkSpace], bases: Sequence[Base], weights: np.ndarray) -> None:
        if len(bases) == 1 and bases[0].matrix is None and abs(weights[0] * bases[0].scale - 1) < 1e-6:
            self.features = spaces[0].features[: spaces[0].labelled]  # A copy would double the memory.
        else:
            edges = np.cumsum([0, *(len(space.anchors) for space in spaces)])
            self.features = np.empty((spaces[0].labelled, edges[-1]), spaces[0].features.dtype)
            for view, space in enumerate(spaces):
                own = [number for number, base in enumerate(bases) if base.view == view]
                out = self.features[:, edges[view] : edges[view + 1]]
                space.write_mixed([bases[number] for number in own], weights[own], out)
        self._norms = np.einsum("ij,ij->i", self.features, self.features) + BIAS_FEATURE**2

    def solve(self, problem: SVMProblem, start: SVMSolution | None) -> SVMSolution:
        """Descend on the pairs that matter, then check all pairs with one product, until all are optimal."""
        targets, constants = problem.split_off_one_sided()
        targets = np.ascontiguousarray(targets)
        dtype = self.features.dtype
        duals = np.zeros(targets.shape, dtype) if start is None else start.duals * (targets != 0)
        weights = np.zeros((targets.shape[1], self.features.shape[1] + 1), dtype)
        if start is not None:
            weights[:, :-1] = duals.T @ self.features
            weights[:, -1] = BIAS_FEATURE * duals.sum(axis=0, dtype=np.float64)
        ridge, ceiling = problem.ridge.astype(dtype), problem.ceiling.astype(dtype)
        tolerance = _LOOSENESS * problem.tolerance
        random = np.random.default_rng(problem.seed)
        passes = 0
        while True:
            scores = self.features @ weights[:, :-1].T if weights.any() else np.zeros_like(duals)
            scores += BIAS_FEATURE * weights[:, -1]
            active, worst = _check(scores, targets, duals, ridge, ceiling, tolerance)
            if worst.max() <= tolerance or passes >= problem.max_passes:
                break
            while worst.max() > 0 and passes < problem.max_passes:
                active[:, worst == 0] = False
                order = random.permutation(np.flatnonzero(active.any(axis=1)))
                slack, worst = np.minimum(worst, 0.2), np.zeros_like(worst)
                state = (duals, weights, active, worst)
                _sweep(self.features, self._norms, (targets, ridge, ceiling), state, order, slack)
                worst[worst <= tolerance / 2] = 0
                passes += 1
        scores += constants.astype(dtype)
        return SVMSolution(
            duals, BIAS_FEATURE * weights[:, -1] + constants, scores, bool(worst.max() <= tolerance)
        )


@njit(cache=True, nogil=True, fastmath=FAST_MATH)
def _sweep(
    features: np.ndarray,
    norms: np.ndarray,
    tasks: tuple[np.ndarray, np.ndarray, np.ndarray],
    state: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    order: np.ndarray,
    slack: np.ndarray,
) -> None:
    """Make one pass of dual coordinate descent over the active (row, task) pairs.

    Updates `duals` (rows, tasks) and `weights` (tasks, features + 1), whose last column is the bias feature's,
    and raises `worst` to each task's largest projected gradient.
    A pair that rests at a bound by more than its task's `slack` leaves `active`.
    """
    (targets, ridge, ceiling), (duals, weights, active, worst) = tasks, state
    width = features.shape[1]
    for position in range(len(order)):
        row = order[position]
        for task in range(targets.shape[1]):
            if not active[row, task]:
                continue
            output = features.dtype.type(weights[task, width] * BIAS_FEATURE)
            for column in range(width):
                output += weights[task, column] * features[row, column]
            sign = targets[row, task]
            alpha = sign * duals[row, task]
            slope = sign * output - 1.0 + ridge[row] * alpha
            if (alpha <= 0.0 and slope >= 0.0) or (alpha >= ceiling[row] and slope <= 0.0):
                active[row, task] = abs(slope) <= slack[task]
                continue
            worst[task] = max(worst[task], abs(slope))
            moved = min(max(alpha - slope / (norms[row] + ridge[row]), 0.0), ceiling[row])
            duals[row, task] = sign * moved
            step = features.dtype.type(sign * (moved - alpha))
            weights[task, width] += step * BIAS_FEATURE
            for column in range(width):
                weights[task, column] += step * features[row, column]


def _check(
    scores: np.ndarray,
    targets: np.ndarray,
    duals: np.ndarray,
    ridge: np.ndarray,
    ceiling: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (row, task) pairs that may yet move, and each task's largest projected gradient."""
    active = np.empty(targets.shape, bool)
    worst = np.zeros(targets.shape[1])
    for block in row_blocks(len(targets)):
        alphas = duals[block] * targets[block]
        slopes = targets[block] * scores[block] - 1 + ridge[block, None] * alphas
        resting = ((alphas <= 0) & (slopes > 0)) | ((alphas >= ceiling[block, None]) & (slopes < 0))
        slopes = np.abs(slopes)
        active[block] = (targets[block] != 0) & (~resting | (slopes < tolerance))
        worst = np.maximum(worst, (slopes * (active[block] & ~resting)).max(axis=0))
    active[:, worst <= tolerance] = False
    return active, worst


def _inverse_root(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Choose independent landmarks by pivoted Cholesky. Return them, and the inverse of their factor."""
    floor = _REDUNDANT * np.finfo(gram.dtype).eps * float(gram.diagonal().mean())
    factor, pivots, rank, _ = lapack.dpstrf(gram.astype(np.float64), tol=floor, lower=True)
    if rank == 0:
        return np.zeros(1, np.intp), np.zeros((1, 1), gram.dtype)
    inverse = lapack.dtrtri(np.tril(factor[:rank, :rank]), lower=True)[0]
    return pivots[:rank] - 1, np.asfortranarray(inverse, dtype=gram.dtype)


def _mean_square(features: np.ndarray) -> float:
    return float(np.einsum("ij,ij->i", features, features).mean(dtype=np.float64))
