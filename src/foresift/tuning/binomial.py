"""Binomial tests of a rate on weighted items, in a fixed sequence.

The right and the wrong items each get their own effective sample size, (sum w)^2 / sum w^2. One more wrong
item of the heaviest weight is always assumed, as in the exact test, since a heavy class may not have shown
up yet. With equal weights this is the Clopper-Pearson test.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

_STRIDE = 4


@dataclass(frozen=True)
class Tally:
    """For each of a sequence of choices, the sums of w and of w^2 (2 x choices) over right and wrong items.

    `heaviest` is the greatest weight that a wrong item could have, and `unit` that of a right one. The size
    of a set of items is its weight in such units.
    """

    right: np.ndarray
    wrong: np.ndarray
    heaviest: float
    unit: float

    def doubts(self, least: float, copies: float = 1.0) -> np.ndarray:
        """The p-value of a rate no higher than `least` at each choice, given `copies` of each item."""
        from scipy.special import betainc

        right, right_squares = np.maximum(self.right * copies, 1e-100)
        wrong, wrong_squares = self.wrong * copies + np.array([[self.heaviest], [self.heaviest**2]])
        right_unit, wrong_unit = right_squares / right, wrong_squares / wrong
        rate = least * wrong_unit / (least * wrong_unit + (1 - least) * right_unit)
        return betainc(right / right_unit, wrong / wrong_unit, rate)

    def fewest(self, least: float, risk: float) -> int:
        """The least size that passes the test if all its items are right."""
        rate = least * self.heaviest / (least * self.heaviest + (1 - least) * self.unit)
        return math.ceil(math.log(risk) / math.log(rate))

    def last_shrinking(self, least: float, risk: float, copies: float = 1.0) -> int | None:
        """The last choice to pass before the first fails, when the first is the surest (recall)."""
        passed = int(np.logical_and.accumulate(self.doubts(least, copies) <= risk).sum())
        return passed - 1 if passed else None

    def last_growing(self, sizes: np.ndarray, least: float, risk: float, copies: float = 1.0) -> int | None:
        """The last choice to pass, when the choices take in more and more items, `sizes` of them (precision).

        The sequence starts at the first size that could pass. Where there are many items, one early mistake
        would end it needlessly, so it starts again at 4, 16, ... times that size. The starts share the risk,
        and one that reaches the next hands its share on (Wiens's fallback procedure). Labels decide no start.
        """
        sizes, doubts = sizes * copies + 1e-9, self.doubts(least, copies)
        count = 1
        while self.fewest(least, risk / (count + 1)) * _STRIDE**count <= sizes[-1]:
            count += 1
        starts = sizes.searchsorted(self.fewest(least, risk / count) * _STRIDE ** np.arange(count)).tolist()
        last, allowed = None, 0.0
        for start, end in zip(starts, [*starts[1:], len(sizes)], strict=True):
            allowed += risk / count
            if passed := int(np.logical_and.accumulate(doubts[start:end] <= allowed).sum()):
                last = start + passed - 1
            if start + passed < end:
                allowed = 0.0
        return last
