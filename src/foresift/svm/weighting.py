"""Learn the weights of the base kernels together with the SVMs: lp-norm multiple kernel learning.

The kernel is sum_m prior_m gain_m K_m, where the priors sum to 1 and sum_m prior_m gain_m^p = 1. With M equal
priors this is the usual form, for mu_m = gain_m M^(-1/p) and the cost C M^(1/p - 1).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foresift.svm.problem import Mixture, Problem, Solution

_MAX_ROUNDS = 1000


@dataclass(frozen=True, eq=False)
class Weighted:
    """The kernel weights, with the mixture and the SVMs that were last solved with them."""

    weights: np.ndarray
    mixture: Mixture
    solution: Solution
    rounds: int
    converged: bool


def learn_weights(
    mix: Callable[[np.ndarray], Mixture],
    energies: Callable[[np.ndarray], np.ndarray],
    priors: np.ndarray,
    p: float,
    problem: Problem,
    gap: float,
) -> Weighted:
    """Alternate between the SVMs and the weights until the relative duality gap is at most `gap`."""
    gains = np.ones(len(priors))
    solution = None
    rounds = 0
    while True:
        rounds += 1
        weights = priors * gains
        mixture = mix(weights)
        solution = mixture.solve(problem, solution)
        if len(priors) == 1 or p == np.inf or not solution.converged:
            return Weighted(weights, mixture, solution, rounds, solution.converged)
        energy = np.maximum(energies(solution.duals), 0)
        shortfall = (_mean_of_power(energy, priors, p / (p - 1) if p > 1 else np.inf) - weights @ energy) / 2
        closed = shortfall <= gap * abs(dual_objective(problem, solution.duals, weights @ energy))
        if closed or rounds == _MAX_ROUNDS:
            return Weighted(weights, mixture, solution, rounds, bool(closed))
        del mixture  # It can be the largest array in memory.
        gains = (gains**2 * energy) ** (1 / (p + 1))
        gains /= _mean_of_power(gains, priors, p)


def dual_objective(problem: Problem, duals: np.ndarray, energy: float) -> float:
    """Return the dual objective summed over tasks, given the sum of duals' K duals."""
    squares = np.einsum("ij,ij->i", duals, duals)
    return float(np.abs(duals).sum(dtype=np.float64) - energy / 2 - problem.ridge @ squares / 2)


def _mean_of_power(values: np.ndarray, priors: np.ndarray, power: float) -> float:
    largest = float(values.max())
    if largest == 0 or power == np.inf:
        return largest
    return largest * float(priors @ (values / largest) ** power) ** (1 / power)
