"""95% intervals for rates and costs, on weighted items that come in clusters, such as the frames of a video."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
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

    @cached_property
    def size(self) -> int:
        """The number of clusters."""
        return int(np.count_nonzero(np.bincount(self.clusters)))

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))

    def standard_error(self, values: np.ndarray) -> float:
        """That of the mean of `values`, from how much the clusters differ. It is 0 for a single cluster."""
        parts = np.bincount(self.clusters, self.weights * (values - self.mean(values))) / self.weights.sum()
        return math.sqrt(float(parts @ parts) * self.size / max(self.size - 1, 1))

    def rate(self, hits: np.ndarray, among: np.ndarray) -> Estimate | None:
        """Wilson's interval for the share of `hits` in `among`, at the effective sample size."""
        part, hits = self[among], hits[among]
        if not part.weights.sum():
            return None
        share, slack = min(1.0, part.mean(hits)), _Z**2 / part._effective_size(hits)
        middle, reach = share + slack / 2, math.sqrt(slack * share * (1 - share) + slack**2 / 4)
        return Estimate(
            share, max(0.0, (middle - reach) / (1 + slack)), min(1.0, (middle + reach) / (1 + slack))
        )

    def _effective_size(self, hits: np.ndarray) -> float:
        """Korn and Graubard's effective sample size, which lies between the numbers of clusters and of items.

        It follows from how much the clusters differ, allowing for an unseen one whose share is off by a half.
        """
        share, count = self.mean(hits), _kish(np.bincount(self.clusters, self.weights))
        if 0 < share < 1 and 1 < self.size < len(hits):
            variance = (self._student * self.standard_error(hits) / _Z) ** 2 + (0.5 / self.size) ** 2
            count = max(count, min(share * (1 - share) / variance, _kish(self.weights)))
        return count

    def cost(self, charges: np.ndarray, unseen: float, one_cluster: bool = False) -> Estimate:
        """Fay and Feuer's gamma interval for the mean of `charges`, which suits a few large ones among zeros.

        Its upper end allows for one more cluster with mistakes, so it is never zero. That one is as dear as the
        others, counting among them a cluster in which every item costs `unseen`. With `one_cluster` it is a
        prediction interval for the mean of a single new cluster, which also varies as these do among themselves.
        """
        mean, error, dearest = self.mean(charges), self.standard_error(charges), max(unseen, charges.max())
        if self.size < 2:
            return Estimate(mean, 0.0, float(dearest))
        if one_cluster:
            error *= math.sqrt(1 + self.size) * self._student / _Z
        parts = np.bincount(self.clusters, self.weights * charges) / self.weights.sum()
        extra = max(
            unseen / len(charges),
            (unseen / self.size + mean) / (1 + np.count_nonzero(parts)),
            float(parts @ parts) / mean if mean else 0.0,
        )
        low = _gamma_quantile(mean, (error * self._student / _Z) ** 2, _TAIL)
        high = _gamma_quantile(mean + extra, error**2 + extra**2, 1 - _TAIL)
        return Estimate(mean, low, float(min(high, dearest)))

    def difference(self, first: np.ndarray, second: np.ndarray) -> Estimate:
        """Student's interval for the mean of `first` less that of `second`, paired item by item."""
        mean = self.mean(first - second)
        reach = self._student * self.standard_error(first - second) if self.size > 1 else math.inf
        return Estimate(mean, mean - reach, mean + reach)

    @property
    def _student(self) -> float:
        return float(stdtrit(self.size - 1, 1 - _TAIL))


def _kish(weights: np.ndarray) -> float:
    """How many things of equal weight give as sure a mean as these."""
    return float(weights.sum() ** 2 / (weights @ weights))


def _gamma_quantile(mean: float, variance: float, share: float) -> float:
    if variance <= 1e-12 * mean**2:
        return mean
    return float(gammaincinv(mean**2 / variance, share) * variance / mean)
