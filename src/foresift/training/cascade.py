"""Choose the cut-offs that decide which items go on to dearer stages."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foresift.model.decision import NO_RISK, SUSPECT_RISK

FREE_LOSS = 0.01
"""With no budget, compute is saved while the loss, and the expected loss alone, rise by less than this share."""
_SWEEP = np.r_[0, np.geomspace(1e-3, 300, 48)]


def exit_stages(risk: np.ndarray, cutoffs: np.ndarray, start: int = 0) -> np.ndarray:
    """The stage at which each item leaves, if it enters at `start`."""
    leaves = np.c_[risk[:, start:] <= cutoffs[start:], np.ones(len(risk), dtype=bool)]
    return start + leaves.argmax(axis=1)


@dataclass(frozen=True, eq=False)
class Cascade:
    """Held-out items at every stage: `risk` at all but the last, and the `loss` of leaving at each.

    `expected` is that loss as the last stage's probabilities foresee it, which no lucky item can lower.
    """

    risk: np.ndarray
    loss: np.ndarray
    expected: np.ndarray
    prices: np.ndarray
    weights: np.ndarray

    def measure(self, cutoffs: np.ndarray) -> tuple[float, float]:
        """The mean loss and the mean price."""
        stages = exit_stages(self.risk, cutoffs)
        loss = self.loss[np.arange(len(stages)), stages]
        return float(np.mean(self.weights * loss)), float(np.mean(self.weights * self.prices[stages]))

    def free(self) -> np.ndarray:
        """The cheapest cut-offs that lose nothing measurable."""
        measures = np.array([self.measure(cutoffs) for cutoffs in self._frontier])
        foreseen = replace(self, loss=self.expected)
        losses = np.c_[measures[:, 0], [foreseen.measure(cutoffs)[0] for cutoffs in self._frontier]]
        good = (losses <= losses[0] * (1 + FREE_LOSS)).all(axis=1)  # The first cut-offs send every item on.
        return self._frontier[np.where(good, measures[:, 1], np.inf).argmin()]

    def within(self, budget: float) -> np.ndarray:
        """The cut-offs of least loss whose mean price is at most `budget`, or else the cheapest there are."""
        if self.measure(free := self.free())[1] <= budget:
            return free
        best, least = np.full(self.risk.shape[1], np.inf), np.inf
        nearest = sorted(self._frontier, key=lambda cutoffs: abs(self.measure(cutoffs)[1] - budget))
        for cutoffs in nearest[:4]:
            for stage in range(len(cutoffs)):
                choices, losses, prices = self._choices(cutoffs, stage)
                losses[prices > budget] = np.inf
                if losses.min() < least:
                    best, least = cutoffs.copy(), losses.min()
                    best[stage] = choices[losses.argmin()]
        return best

    @cached_property
    def _frontier(self) -> list[np.ndarray]:
        """The best cut-offs as compute gets dearer, each found by coordinate descent from the one before."""
        cutoffs = np.full(self.risk.shape[1], NO_RISK / 2)
        unit = np.mean(self.weights[:, None] * self.loss)
        found = {cutoffs.tobytes(): cutoffs.copy()}
        for rate in _SWEEP * unit:
            for stage in [*reversed(range(len(cutoffs)))] * 2:
                choices, losses, prices = self._choices(cutoffs, stage)
                cutoffs[stage] = choices[np.argmin(losses + rate * prices)]
            found[cutoffs.tobytes()] = cutoffs.copy()
        return list(found.values())

    @cached_property
    def _orders(self) -> np.ndarray:
        return np.argsort(-self.risk, axis=0, kind="stable")

    def _choices(self, cutoffs: np.ndarray, stage: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each distinct cut-off of one stage, from sending none on to sending all, with its loss and price."""
        closed = cutoffs.copy()
        closed[stage] = np.inf
        loss, price = self.measure(closed)
        order = self._orders[:, stage]
        order = order[(exit_stages(self.risk, closed)[order] == stage) & (self.risk[order, stage] > NO_RISK)]
        onward = exit_stages(self.risk[order], cutoffs, stage + 1)
        weights, risk = self.weights[order] / len(self.weights), self.risk[order, stage]
        losses = loss + np.cumsum(weights * (self.loss[order, onward] - self.loss[order, stage]))
        prices = price + np.cumsum(weights * (self.prices[onward] - self.prices[stage]))
        below = np.r_[risk[1:], NO_RISK / 2]
        distinct = risk > below
        # Halfway to the next risk; under the least one, risks still count down to zero.
        choices = np.where(risk == SUSPECT_RISK, risk / 2, (risk + np.maximum(below, 0)) / 2)
        choices = np.where(risk > 0, choices, NO_RISK / 2)
        return np.r_[np.inf, choices[distinct]], np.r_[loss, losses[distinct]], np.r_[price, prices[distinct]]
