"""What the exact and the landmark solver have in common: their input, their answer and their interface."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from foresift.svm.graphs import Laplacian
from foresift.svm.kernels import Kernel


@dataclass(frozen=True, eq=False)
class Problem:
    """Binary tasks on the same labelled rows, and how closely to solve them."""

    targets: np.ndarray  # (rows, tasks) int8 of +1, -1, or 0 for a row that takes no part
    costs: np.ndarray  # (rows,) the SVM's C for each row, above zero
    squared: bool = True  # the squared hinge, or else the hinge
    tolerance: float = 1e-3
    max_passes: int = 10_000
    seed: int = 0

    @property
    def ridge(self) -> np.ndarray:
        """What the loss adds to the kernel's diagonal in the dual."""
        return 0.5 / self.costs if self.squared else np.zeros(len(self.costs))

    @property
    def ceiling(self) -> np.ndarray:
        """The upper bound of each dual variable."""
        return np.full(len(self.costs), np.inf) if self.squared else self.costs

    def split_off_one_sided(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets with one-sided tasks emptied, and each such task's constant score (else 0)."""
        positive, negative = (self.targets > 0).any(axis=0), (self.targets < 0).any(axis=0)
        constants = np.where(positive, np.where(negative, 0.0, 1.0), -1.0)
        return self.targets * (constants == 0), constants


@dataclass(frozen=True, eq=False)
class Solution:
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

    def solve(self, problem: Problem, start: Solution | None) -> Solution:
        """Train every task, starting from an earlier solution if there is one."""
