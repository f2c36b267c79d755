"""The trained predictor: per view, one RBF kernel against the anchors and one product for all tasks.

A row gets the same bits in any batch and on any number of threads, because no matrix product here rounds.
Both operands of a product lie on grids coarse enough that every partial sum is a representable number, so
the order in which BLAS adds cannot matter.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

NEIGHBOURS = 3
_BLOCK_ROWS = 256
# Scaled rows have a length near 1. Clipping this far out changes no kernel value and keeps squares finite.
_FARTHEST = 1e6
_FINEST_STEP = 2.0**-40
# The kernel is zero on its grid beyond this squared distance; stopping here avoids slow subnormal numbers.
_KERNEL_REACH = 30.0


def snap(rows: np.ndarray) -> np.ndarray:
    """Round each row to a power-of-two step, so that it is at most 2^12 steps long.

    By the Cauchy-Schwarz inequality, any partial sum of the dot product of two such rows is a whole number of
    at most 2^24 units, which float32 holds exactly. A dot product moves by about 2e-4 of the rows' lengths.
    """
    rows = np.clip(np.ascontiguousarray(rows, dtype=np.float64), -_FARTHEST, _FARTHEST)
    room = 2.0**12 - np.sqrt(rows.shape[1]) / 2
    step = _power_of_two_above(np.sqrt(np.square(rows).sum(axis=1, keepdims=True)) / room)
    return (np.rint(rows / step) * step).astype(np.float32)


def squared_distances(
    rows: np.ndarray, anchors: np.ndarray, anchor_norms: np.ndarray | None = None
) -> np.ndarray:
    """Return the (rows, anchors) squared distances, through one matrix product."""
    distances = (-2 * rows) @ anchors.T
    distances += np.einsum("ij,ij->i", anchors, anchors) if anchor_norms is None else anchor_norms
    distances += np.einsum("ij,ij->i", rows, rows)[:, None]
    return np.maximum(distances, 0, out=distances)


def mean_of_nearest(distances: np.ndarray) -> np.ndarray:
    """Return the mean of the `NEIGHBOURS` smallest entries of each row."""
    count = min(NEIGHBOURS, distances.shape[1])
    nearest = np.sort(np.partition(distances, count - 1, axis=1)[:, :count], axis=1)
    return np.cumsum(nearest, axis=1)[:, -1] / np.float32(count)


def _power_of_two_above(values: np.ndarray) -> np.ndarray:
    return np.ldexp(1.0, np.frexp(np.maximum(values, _FINEST_STEP))[1])


@dataclass(frozen=True, eq=False)
class ViewScorer:
    """One view's part of the scores: exp(-|snap((row - offset) * scale) - anchors|^2) @ coefficients."""

    name: str
    offset: np.ndarray  # (columns,)
    scale: np.ndarray  # (columns,)
    anchors: np.ndarray  # (anchors, columns), float32, as `snap` returns them
    coefficients: np.ndarray  # (anchors, tasks)

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """Return each raw row's mean squared distance, in the scaled space, to its three nearest anchors."""
        rows = self._checked(rows)
        result = np.empty(len(rows), np.float32)
        for block in _blocks(len(rows)):
            result[block] = mean_of_nearest(self._distances(rows[block]))
        return result

    def _checked(self, rows: np.ndarray) -> np.ndarray:
        rows = np.asarray(rows)
        if rows.ndim != 2 or rows.shape[1] != len(self.offset):
            raise ValueError(
                f"View {self.name!r} was trained on {len(self.offset)} columns, "
                f"but got an array of shape {rows.shape}."
            )
        return rows

    def _distances(self, rows: np.ndarray) -> np.ndarray:
        return squared_distances(snap((rows - self.offset) * self.scale), self.anchors, self._anchor_norms)

    def _scores(self, distances: np.ndarray) -> np.ndarray:
        kernel = np.minimum(distances, _KERNEL_REACH)
        np.exp(np.negative(kernel, out=kernel), out=kernel)
        kernel += 1  # In float32, adding and removing 1 rounds to whole steps of 2^-23.
        kernel -= 1
        return kernel.astype(np.float64) @ self._snapped_coefficients

    @cached_property
    def _anchor_norms(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.anchors, self.anchors)

    @cached_property
    def _snapped_coefficients(self) -> np.ndarray:
        """Each task's magnitudes sum to under 2^30 steps; with the kernel's 2^23 that fits in float64."""
        by_task = np.ascontiguousarray(self.coefficients.T, dtype=np.float64)
        step = _power_of_two_above(np.abs(by_task).sum(axis=1, keepdims=True) / 2.0**29)
        return (np.rint(by_task / step) * step).T


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores rows for all tasks at once. Several threads may share one."""

    views: tuple[ViewScorer, ...]
    bias: np.ndarray  # (tasks,)

    def scores(self, features: Mapping[str, np.ndarray]) -> np.ndarray:
        """Map each view's raw (rows, columns) features to (rows, tasks) float32 scores."""
        return self._evaluate(features, with_distances=False)[0]

    def scores_and_distances(
        self, features: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return `scores` and every view's `distances`, computing the kernel's once."""
        return self._evaluate(features, with_distances=True)

    def select(self, tasks: Sequence[int]) -> Scorer:
        """Return a scorer of only these tasks, which gives them the same bits."""
        columns = np.asarray(tasks, dtype=np.intp)
        views = tuple(replace(view, coefficients=view.coefficients[:, columns]) for view in self.views)
        return Scorer(views, self.bias[columns])

    def _evaluate(
        self, features: Mapping[str, np.ndarray], with_distances: bool
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        inputs = [view._checked(features[view.name]) for view in self.views]
        count = len(inputs[0])
        if any(len(rows) != count for rows in inputs):
            raise ValueError(f"The views hold different numbers of rows: {[len(rows) for rows in inputs]}.")
        scores = np.empty((count, len(self.bias)), np.float32)
        nearest = {view.name: np.empty(count, np.float32) for view in self.views if with_distances}
        for block in _blocks(count):
            total = self.bias
            for view, rows in zip(self.views, inputs, strict=True):
                distances = view._distances(rows[block])
                total = total + view._scores(distances)
                if with_distances:
                    nearest[view.name][block] = mean_of_nearest(distances)
            scores[block] = total
        return scores, nearest


def _blocks(count: int) -> list[slice]:
    return [slice(start, start + _BLOCK_ROWS) for start in range(0, count, _BLOCK_ROWS)]
