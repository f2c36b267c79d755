"""The compiled inner loops: dual coordinate descent on a kernel matrix, and on explicit features.

Both maximise  sum_i alpha_i - 1/2 a'Ka - 1/2 sum_i ridge_i alpha_i^2  over 0 <= alpha_i <= ceiling_i, where
a = alpha * target are the signed duals. The hinge has ridge 0 and ceiling C; the squared hinge has ridge
1 / (2 C) and no ceiling. A row whose target is 0 takes no part.
"""

from __future__ import annotations

import numpy as np
from numba import njit

# Sums may be reordered so that they vectorise; infinities keep their meaning.
_FAST = {"reassoc", "contract"}


@njit(cache=True, nogil=True, fastmath=_FAST)
def descend_on_kernel(
    gram: np.ndarray,
    targets: np.ndarray,
    ridge: np.ndarray,
    ceiling: np.ndarray,
    duals: np.ndarray,
    outputs: np.ndarray,
    bias: float,
    penalty: float,
    orders: np.ndarray,
    tolerance: float,
    max_passes: int,
) -> tuple[float, bool]:
    """Solve one task with a free bias, updating `duals` and `outputs` (gram @ duals) in place.

    The bias is the multiplier of the constraint sum(duals) = 0, found by the method of multipliers with the
    given penalty. Returns the bias and whether the tolerance was met.
    """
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
            if abs(slope) < 0.3 * tolerance:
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


@njit(cache=True, nogil=True, fastmath=_FAST)
def sweep_features(
    features: np.ndarray,
    constant: float,
    norms: np.ndarray,
    targets: np.ndarray,
    ridge: np.ndarray,
    ceiling: np.ndarray,
    duals: np.ndarray,
    weights: np.ndarray,
    active: np.ndarray,
    order: np.ndarray,
    worst: np.ndarray,
    slack: np.ndarray,
) -> None:
    """Make one pass over the active (row, task) pairs, reading each row once for all of its tasks.

    Every row ends in one more feature, `constant`. Updates `duals` and `weights` (duals.T @ features), and
    raises `worst` to each task's largest projected gradient.
    A pair that rests at a bound by more than its task's `slack` leaves `active`.
    """
    width = features.shape[1]
    for position in range(len(order)):
        row = order[position]
        for task in range(targets.shape[1]):
            if not active[row, task]:
                continue
            output = features.dtype.type(weights[task, width] * constant)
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
            weights[task, width] += step * constant
            for column in range(width):
                weights[task, column] += step * features[row, column]
