"""The exact solver, which holds one kernel matrix per view.

With K a view's centred kernel and L a Laplacian, a base is K (I + strength L K)^-1, cut to the labelled rows.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numba import njit
from scipy.linalg import lu_factor, lu_solve

from foresift.svm.graphs import Laplacian
from foresift.svm.kernels import Kernel, normalise, unit_factor
from foresift.svm.problem import FAST_MATH, Base, SVMProblem, SVMSolution

_ORDERS = 61  # Shuffles of the rows, drawn once and used in turn.


class ExactSpace:
    """A view whose anchors are all of its rows.

    A base's matrix stacks the labelled block of its kernel on the labelled columns of (I + strength L K)^-1.
    """

    def __init__(self, kernel: Kernel, rows: np.ndarray, labelled: int) -> None:
        self.kernel = kernel
        self.labelled = labelled
        self.anchors = kernel.anchors(rows, np.arange(len(rows)))
        self.gram = kernel.between(rows, self.anchors)
        self._means = self.gram.mean(axis=0, dtype=np.float64)
        self._factor = normalise(self.gram)

    def plain(self) -> float:
        return _unit_scale(self.gram[: self.labelled, : self.labelled])

    def regularised(self, laplacian: Laplacian, strength: float) -> tuple[np.ndarray, float] | None:
        count = len(self.gram)
        system = laplacian(self.gram)
        factor = unit_factor(float(system.diagonal().mean()), 1.0, system.dtype)
        if not factor:
            return None
        system *= strength * factor
        system[np.diag_indices(count)] += 1
        # L K is not symmetric, so this takes LU. The kernel is symmetric, and equals (I + K L)^-1 K.
        factors = lu_factor(system.T, overwrite_a=True, check_finite=False)
        columns = np.ascontiguousarray(lu_solve(factors, self.gram[: self.labelled].T, check_finite=False))
        block = (columns[: self.labelled] + columns[: self.labelled].T) / 2
        transfer = laplacian(columns)  # (I + L K)^-1 = I - L K (I + L K)^-1
        transfer *= -strength * factor
        transfer[np.diag_indices(self.labelled)] += 1
        return np.vstack([block, transfer]), _unit_scale(block)

    def block(self, base: Base) -> np.ndarray:
        """Return a base's kernel on the labelled rows, before its scale."""
        return (self.gram if base.matrix is None else base.matrix)[: self.labelled, : self.labelled]

    def energies(self, bases: Sequence[Base], duals: np.ndarray) -> list[float]:
        duals = duals.astype(self.gram.dtype)
        return [base.scale * np.sum(duals * (self.block(base) @ duals), dtype=np.float64) for base in bases]

    def collapse(
        self, bases: Sequence[Base], weights: np.ndarray, duals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        coefficients = np.zeros((len(self.gram), duals.shape[1]))
        for base, weight in zip(bases, weights, strict=True):
            if base.matrix is None:
                coefficients[: self.labelled] += weight * base.scale * duals
            else:
                coefficients += weight * base.scale * (base.matrix[self.labelled :] @ duals)
        coefficients = self._factor * (coefficients - coefficients.mean(axis=0))
        return coefficients, -self._means @ coefficients

    def anchors_without(self, held_out: np.ndarray) -> np.ndarray:
        return self.anchors[~held_out]


class ExactMixture:
    """The weighted sum of the bases, as one matrix over the labelled rows."""

    def __init__(self, spaces: Sequence[ExactSpace], bases: Sequence[Base], weights: np.ndarray) -> None:
        self.gram = np.zeros_like(spaces[0].block(bases[0]), order="C")
        for base, weight in zip(bases, weights, strict=True):
            self.gram += float(weight * base.scale) * spaces[base.view].block(base)

    def solve(self, problem: SVMProblem, start: SVMSolution | None) -> SVMSolution:
        targets, constants = problem.split_off_one_sided()
        targets = np.ascontiguousarray(targets.T)
        duals = (
            np.zeros(targets.shape) if start is None else np.ascontiguousarray(start.duals.T * (targets != 0))
        )
        bias = np.zeros(len(targets)) if start is None else start.bias.copy()
        outputs = duals.astype(self.gram.dtype) @ self.gram
        rows = np.tile(np.arange(len(self.gram)), (_ORDERS, 1))
        orders = np.random.default_rng(problem.seed).permuted(rows, axis=1)
        # A larger penalty finds the bias sooner, and makes every other step shorter.
        penalty = 0.1 * (1 + 0.5 / float(np.median(problem.C)))
        ridge, ceiling = problem.ridge, problem.ceiling
        converged = True
        for task in np.flatnonzero(constants == 0):
            state = (duals[task], outputs[task], bias[task])
            limits = (float(problem.tolerance), int(problem.max_passes))
            bias[task], done = _descend(
                self.gram, (targets[task], ridge, ceiling), state, penalty, orders, limits
            )
            converged &= done
        bias = np.where(constants == 0, bias, constants)
        return SVMSolution(duals.T, bias, outputs.T + bias.astype(outputs.dtype), converged)


@njit(cache=True, nogil=True, fastmath=FAST_MATH)
def _descend(
    gram: np.ndarray,
    task: tuple[np.ndarray, np.ndarray, np.ndarray],
    state: tuple[np.ndarray, np.ndarray, float],
    penalty: float,
    orders: np.ndarray,
    limits: tuple[float, int],
) -> tuple[float, bool]:
    """Solve one task by dual coordinate descent, updating `duals` and `outputs` (gram @ duals) in place.

    The bias is the multiplier of the constraint sum(duals) = 0, found by the method of multipliers with the
    given penalty. Returns the bias and whether the tolerance was met.
    """
    (targets, ridge, ceiling), (duals, outputs, bias), (tolerance, max_passes) = task, state, limits
    count = len(targets)
    total = 0.0
    for row in range(count):
        total += duals[row]
    for sweep in range(max_passes):
        worst = 0.0
        for position in range(count):
            row = orders[sweep % len(orders), position]
            sign = targets[row]
            if sign == 0:
                continue
            alpha = sign * duals[row]
            slope = sign * (outputs[row] + bias + penalty * total) - 1.0 + ridge[row] * alpha
            if (alpha <= 0.0 and slope >= 0.0) or (alpha >= ceiling[row] and slope <= 0.0):
                continue
            worst = max(worst, abs(slope))
            if abs(slope) < 0.3 * tolerance:  # Too small a step to be worth a pass over the row.
                continue
            moved = min(max(alpha - slope / (gram[row, row] + penalty + ridge[row]), 0.0), ceiling[row])
            change = sign * (moved - alpha)
            duals[row] = sign * moved
            total += change
            step = gram.dtype.type(change)
            for other in range(count):
                outputs[other] += step * gram[row, other]
        drift = penalty * total
        if worst <= tolerance and abs(drift) <= tolerance:
            return bias + drift, True
        if worst <= max(tolerance, 10.0 * abs(drift)):
            bias += drift
    return bias + penalty * total, False


def _unit_scale(block: np.ndarray) -> float:
    size = float(block.diagonal().mean(dtype=np.float64))
    return unit_factor(size - float(block.mean(dtype=np.float64)), size, block.dtype)
