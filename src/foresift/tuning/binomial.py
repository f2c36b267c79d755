"""A one-sided test of a precision or recall, on weighted items that may be right or wrong in clusters.

A cluster's excess is `least` times the weight of its wrong items, less 1 - `least` times that of its right ones.
The rate is above `least` just if the mean excess is below zero. As in Gaffke's test, each excess gets an exponential
weight, and one more is added for a run of mistakes that the sample has not shown. The sums of the positive and of the
negative terms are taken for gamma variables. On single items of equal weight this is the exact binomial test.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Clusters:
    """Each item's cluster in `numbers` (items,), and the weight of the `unseen` run of mistakes to allow for."""

    numbers: np.ndarray
    unseen: float


class RateTest:
    """The test at each of some `cuts` (cuts,), where a concept is given to the items of at least that level.

    `levels`, `true` and `weights` are (items,). For a `recall` the true items that are not given count as wrong,
    and for a precision the others that are given.
    """

    def __init__(
        self,
        levels: np.ndarray,
        cuts: np.ndarray,
        *,
        true: np.ndarray,
        weights: np.ndarray,
        clusters: Clusters,
        recall: bool,
    ) -> None:
        order = np.argsort(-levels, kind="stable")
        self._given, self._unseen = (-levels[order]).searchsorted(-cuts, side="right"), clusters.unseen
        numbers, right = clusters.numbers[order], (weights * true)[order]
        # What giving each item adds to its cluster's right and wrong weight, and where the cluster then stands.
        self._steps = np.array([right, -right if recall else weights[order] - right])
        self._start = np.bincount(numbers, right) * np.array([[0], [recall]])
        self._after = self._start[:, numbers] + _running_sums(self._steps, numbers)

    def p_values(self, least: float, copies: float = 1.0) -> np.ndarray:
        """The p-value (cuts,) of a rate no higher than `least`, had there been so many `copies` of each cluster."""
        from scipy.special import betainc

        def moments(counts: np.ndarray) -> np.ndarray:
            excess = least * counts[1] - (1 - least) * counts[0]
            sides = np.maximum([-excess, excess], 0)
            return np.r_[sides, sides**2]

        changes = moments(self._after) - moments(self._after - self._steps)
        sums = np.c_[moments(self._start).sum(axis=1), changes].cumsum(axis=1)[:, self._given]
        right, wrong, right_squares, wrong_squares = np.maximum(sums * copies, 0)
        wrong, wrong_squares = wrong + least * self._unseen, wrong_squares + (least * self._unseen) ** 2
        right = np.maximum(right, 1e-100)
        # The floor keeps rounding in the running sums from passing for evidence.
        right_unit = np.maximum(right_squares / right, 1e-9 * self._unseen)
        wrong_unit = wrong_squares / wrong
        return betainc(right / right_unit, wrong / wrong_unit, wrong_unit / (wrong_unit + right_unit))


def _running_sums(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """For each column of `values` (rows, items), the sum of it and the earlier columns that have its number."""
    order = np.argsort(numbers, kind="stable")
    sums, result = values[:, order].cumsum(axis=1), np.empty_like(values)
    result[:, order] = sums - (sums - values[:, order])[:, numbers[order].searchsorted(numbers[order])]
    return result


def design_effect(hits: np.ndarray, weights: np.ndarray, numbers: np.ndarray) -> float:
    """The factor by which clusters raise the variance of the share of `hits`. All three are (items,)."""
    residuals = weights * (hits - np.average(hits, weights=weights))
    between, count = np.bincount(numbers, residuals), len(np.unique(numbers))
    within = float(residuals @ residuals)
    return float(between @ between) / within * count / max(count - 1, 1) if within else 1.0
