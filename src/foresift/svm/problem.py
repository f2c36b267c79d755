"""The problem that the exact and the landmark solver share, and the outer loop that learns kernel weights.

On a fixed kernel K, each task maximises  sum_i alpha_i - 1/2 a'Ka - 1/2 sum_i ridge_i alpha_i^2  over
0 <= alpha_i <= ceiling_i, where a = alpha * target are the signed duals. The hinge has ridge 0 and ceiling C;
the squared hinge has ridge 1 / (2 C) and no ceiling.

The weights come from lp-norm multiple kernel learning. K is sum_m prior_m gain_m K_m, where the priors sum to 1
and sum_m prior_m gain_m^p = 1. With M equal priors this is the usual form, for mu_m = gain_m M^(-1/p) and
C M^(1/p - 1) in place of C.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from foresift.svm.graphs import Laplacian
from foresift.svm.kernels import Kernel

# For the compiled loops: sums may be reordered so that they vectorise, and infinities keep their meaning.
FAST_MATH = {"reassoc", "contract"}
_MAX_ROUNDS = 1000  # A backstop: p = 2 takes a few rounds, and p = 1 may take hundreds.


@dataclass(frozen=True, eq=False)
class SVMProblem:
    """Binary tasks on the same labelled rows, and how closely to solve them."""

    targets: np.ndarray  # (rows, tasks) int8 of +1, -1, or 0 for a row that takes no part
    C: np.ndarray  # (rows,) the weight of each row's loss, above zero
    squared: bool = True  # the squared hinge, or else the hinge
    tolerance: float = 1e-3
    max_passes: int = 10_000
    seed: int = 0

    @property
    def ridge(self) -> np.ndarray:
        """What the loss adds to the kernel's diagonal in the dual."""
        return 0.5 / self.C if self.squared else np.zeros(len(self.C))

    @property
    def ceiling(self) -> np.ndarray:
        """The upper bound of each dual variable."""
        return np.full(len(self.C), np.inf) if self.squared else self.C

    def split_off_one_sided(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets with one-sided tasks emptied, and each such task's constant score (else 0)."""
        positive, negative = (self.targets > 0).any(axis=0), (self.targets < 0).any(axis=0)
        constants = np.where(positive, np.where(negative, 0.0, 1.0), -1.0)
        return self.targets * (constants == 0), constants


@dataclass(frozen=True, eq=False)
class SVMSolution:
    """The SVMs of all tasks on one fixed kernel."""

    duals: np.ndarray  # (rows, tasks), signed
    bias: np.ndarray  # (tasks,)
    scores: np.ndarray  # (rows, tasks), also for the rows that took no part
    converged: bool


@dataclass(frozen=True, eq=False)
class Base:
    """One base kernel: a view's kernel, regularised by one graph or by none."""

    view: int
    graph: str
    matrix: np.ndarray | None  # the solver's own form of the graph's effect; None for the plain base
    scale: float  # what brings the base's variance on the labelled rows to 1


class Space(Protocol):
    """One view's centred feature space over the labelled rows and then the unlabelled ones."""

    kernel: Kernel
    anchors: np.ndarray

    def plain(self) -> float:
        """Return the scale of the plain base."""

    def regularised(self, laplacian: Laplacian, strength: float) -> tuple[np.ndarray, float] | None:
        """Return the matrix and scale of a graph's base, or None if the graph has no effect on this view."""

    def energies(self, bases: Sequence[Base], duals: np.ndarray) -> list[float]:
        """Return, for each base kernel K of this view, the sum over tasks of duals' K duals."""

    def collapse(
        self, bases: Sequence[Base], weights: np.ndarray, duals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return coefficients and a bias: the view adds kernel(row, anchors) @ coefficients + bias."""

    def anchors_without(self, held_out: np.ndarray) -> np.ndarray:
        """Return the anchors as they would be without the rows that the mask marks."""


class Mixture(Protocol):
    """A weighted sum of base kernels, ready to train SVMs on."""

    def solve(self, problem: SVMProblem, start: SVMSolution | None) -> SVMSolution:
        """Train every task, starting from an earlier solution if there is one."""


@dataclass(frozen=True, eq=False)
class MultiplexFit:
    """The kernel weights, with the mixture and the SVMs that were last solved with them."""

    weights: np.ndarray  # (bases,)
    mixture: Mixture
    solution: SVMSolution
    rounds: int
    converged: bool


def learn_weights(
    mix: Callable[[np.ndarray], Mixture],
    energies: Callable[[np.ndarray], np.ndarray],
    priors: np.ndarray,
    p: float,
    problem: SVMProblem,
    gap: float,
) -> MultiplexFit:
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
            return MultiplexFit(weights, mixture, solution, rounds, solution.converged)
        energy = np.maximum(energies(solution.duals), 0)
        shortfall = (_mean_of_power(energy, priors, p / (p - 1) if p > 1 else np.inf) - weights @ energy) / 2
        closed = shortfall <= gap * abs(dual_objective(problem, solution.duals, weights @ energy))
        if closed or rounds == _MAX_ROUNDS:
            return MultiplexFit(weights, mixture, solution, rounds, bool(closed))
        del mixture  # It can be the largest array in memory.
        gains = (gains**2 * energy) ** (1 / (p + 1))
        gains /= _mean_of_power(gains, priors, p)


def dual_objective(problem: SVMProblem, duals: np.ndarray, energy: float) -> float:
    """Return the dual objective summed over tasks, given the sum of duals' K duals."""
    squares = np.einsum("ij,ij->i", duals, duals)
    return float(np.abs(duals).sum(dtype=np.float64) - energy / 2 - problem.ridge @ squares / 2)


def _mean_of_power(values: np.ndarray, priors: np.ndarray, power: float) -> float:
    largest = float(values.max())
    if largest == 0 or power == np.inf:
        return largest
    return largest * float(priors @ (values / largest) ** power) ** (1 / power)
