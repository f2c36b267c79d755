"""95% intervals for rates and costs, on weighted items that come in clusters, such as the frames of a video."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from scipy.special import gammaincinv, stdtrit

_TAIL = 0.025
_Z = NormalDist().inv_cdf(1 - _TAIL)


@dataclass(frozen=True)
class Estimate:
    """A measured value, and the range in which the value on endless such data probably lies."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Sample:
    """Each item's weight in the stream, and the number of its cluster. Both have shape (items,).

    A cluster (a group, a burst, a video) is one piece of evidence: its items may all be right or wrong
    together. The numbers may have gaps. The methods take arrays of shape (items,).
    """

    weights: np.ndarray
    clusters: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Sample:
        return Sample(self.weights[rows], self.clusters[rows])

    @property
    def size(self) -> int:
        """The number of clusters."""
        return len(np.unique(self.clusters))

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))

    def rate(self, hits: np.ndarray, among: np.ndarray) -> Estimate | None:
        """Wilson's interval for the share of `hits` in `among`, at Kish's effective count of clusters."""
        sizes = np.bincount(self.clusters[among], self.weights[among])
        if not sizes.sum():
            return None
        share = min(1.0, float(self.weights[hits & among].sum() / sizes.sum()))
        slack = _Z**2 * float(sizes @ sizes / sizes.sum() ** 2)
        middle, reach = share + slack / 2, math.sqrt(slack * share * (1 - share) + slack**2 / 4)
        return Estimate(
            share, max(0.0, (middle - reach) / (1 + slack)), min(1.0, (middle + reach) / (1 + slack))
        )

    def cost(self, charges: np.ndarray, unseen: float) -> Estimate:
        """Fay and Feuer's gamma interval for the mean of `charges`, which suits a few large ones among zeros.

        Its upper end allows for one more mistake, at least as dear as `unseen`, so it is never zero.
        """
        mean, variance = self.mean(charges), self._variance(charges)
        parts = np.bincount(self.clusters, self.weights * charges) / self.weights.sum()
        extra = max(unseen / self.size, float(parts @ parts) / mean if mean else 0.0)
        low = _gamma_quantile(mean, variance, _TAIL)
        return Estimate(mean, low, _gamma_quantile(mean + extra, variance + extra**2, 1 - _TAIL))

    def difference(self, first: np.ndarray, second: np.ndarray) -> Estimate:
        """Student's interval for the mean of `first` less that of `second`, paired item by item."""
        mean, size = self.mean(first - second), self.size
        if size < 2:
            return Estimate(mean, -math.inf, math.inf)
        reach = stdtrit(size - 1, 1 - _TAIL) * math.sqrt(self._variance(first - second) * size / (size - 1))
        return Estimate(mean, float(mean - reach), float(mean + reach))

    def _variance(self, values: np.ndarray) -> float:
        parts = np.bincount(self.clusters, self.weights * (values - self.mean(values))) / self.weights.sum()
        return float(parts @ parts)


def _gamma_quantile(mean: float, variance: float, share: float) -> float:
    if variance <= 1e-12 * mean**2:
        return mean
    return float(gammaincinv(mean**2 / variance, share) * variance / mean)
