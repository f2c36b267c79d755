"""Hold the mean price of a stream at a model's budget, whether the stream is harder or easier than forecast.

The stream is cut into blocks at fixed item counts, and each block gets one of the model's policies. It is chosen
from the verdicts up to `LAG` blocks earlier, so the engine need not stand still for it, and the choice depends on
the items alone.

A run may overspend by about `SLACK` items' full price, and by `LAG` + 1 blocks more, about 3 percentage points, if it
turns hard just before its end.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from foresift.model.verdict import Verdict

LAG = 2
BLOCK_SHARE, SMALLEST_BLOCK, LARGEST_BLOCK = 1 / 100, 8, 1024
"""A block is this share of the items before it. Larger blocks allow larger batches, but the `LAG` + 1 that are
planned when a stream turns hard are overspent before anything can be done."""
EVEN_SHARE, EVEN_ITEMS = 0.3, 100
"""What was over- or underspent is evened out over this share of the items so far, or this many. Sooner swings between
cheap and dear policies, and one steady cut-off makes the fewest mistakes."""
SLACK, REPAY_SHARE, REPAY_ITEMS = 10.0, 0.03, 24
"""A debt beyond the price of this many items through all views is repaid that much sooner, since the stream may end at
any item. With no slack, mistakes cost a fifth more on the sports in their folders' order."""
SURPRISE = 6.0
"""A block that costs this many standard deviations more than expected shows that the stream has turned hard, and what
came before it is forgotten. benchmarks/stream_budget.py shows what these constants do to compute and cost."""
MEMORY = 20_000
"""The items over which the mean is held. An endless stream cannot spend what it saved long ago."""
_GOLDEN = (5**0.5 - 1) / 2
_SHIFTS = np.linspace(-5, 5, 101)


class Budget:
    """Chooses a level, an index into the ascending forecast `prices` of some policies, for each item.

    The real price of a level is modelled with one unknown: a shift in the log odds that an item goes on from the
    first stage to the last, whose price is `full`. Errors and reused frames cost nothing and count for nothing.
    """

    def __init__(self, budget: float, prices: Sequence[float], full: float, start: int = 0) -> None:
        self._budget, self._start, self._count = budget, start, start
        least = prices[0]
        shares = np.clip((np.array(prices) - least) / max(full - least, 1e-9), 0, 1 - 1e-9)
        odds = np.exp(_SHIFTS)[:, None] * shares / (1 - shares)
        self._prices = least + (full - least) * odds / (1 + odds)  # (shifts, levels)
        self._weights = np.zeros(len(prices))  # The recent items at each level, and what they cost together.
        self._paid = self._debt = self._items = 0.0
        self._block_items, self._block_paid = 0, 0.0
        self._plan: list[tuple[int, int]] = []  # The count at which each coming block ends, and its level.
        for _ in range(LAG + 1):
            self._extend()

    @property
    def ahead(self) -> int:
        """How many items may be classified before the next verdict is observed."""
        return self._plan[-1][0] - self._count

    def block(self, count: int) -> tuple[int, int] | None:
        """The level for the item that follows the first `count`, and how many items keep it. None if not yet known."""
        return next(((level, end - count) for end, level in self._plan if count < end), None)

    def observe(self, verdict: Verdict, counts: bool = True) -> None:
        """See every verdict, in order. One that was not given under its level's policy `counts` for nothing."""
        self._count += 1
        if verdict.trace is not None and verdict.computed and counts:
            self._block_items += 1
            self._block_paid += verdict.trace.price
        if self._count < self._plan[0][0]:
            return
        level, items, paid = self._plan.pop(0)[1], self._block_items, self._block_paid
        kept = max(0.0, 1 - items / MEMORY)
        self._items, self._debt = kept * self._items + items, kept * self._debt + paid - items * self._budget
        kept = max(0.0, 1 - items / max(self._items, 8 * SMALLEST_BLOCK))
        if paid > items * self._expected()[level] + SURPRISE * np.sqrt(items * self._budget):
            kept = 0.0
        self._weights, self._paid = kept * self._weights, kept * self._paid + paid
        self._weights[level] += items
        self._block_items, self._block_paid = 0, 0.0
        self._extend()

    def state(self) -> dict[str, Any]:
        sums = [self._paid, self._debt, self._items, self._block_items, self._block_paid]
        return {
            "counts": [self._start, self._count],
            "plan": self._plan,
            "weights": self._weights.tolist(),
            "sums": sums,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._start, self._count = state["counts"]
        self._plan = [(end, level) for end, level in state["plan"]]
        self._weights = np.array(state["weights"])
        self._paid, self._debt, self._items, self._block_items, self._block_paid = state["sums"]

    def _expected(self) -> np.ndarray:
        """Each level's price at the likeliest shift, under noise like that of counts and a Laplace prior."""
        misses = (self._prices * self._weights).sum(axis=1) - self._paid
        surprise = misses**2 / (self._budget * (self._weights.sum() + 1)) + np.abs(_SHIFTS)
        return self._prices[surprise.argmin()]

    def _extend(self) -> None:
        """Plan one more block, at the level that best makes up what will have been over- or underspent by then."""
        prices = self._expected()
        start, debt = self._count, self._debt
        for end, level in self._plan:
            start, debt = end, debt + (end - start) * (prices[level] - self._budget)
        size = int(min(max(BLOCK_SHARE * (start - self._start), SMALLEST_BLOCK), LARGEST_BLOCK))
        aim = self._budget - debt / max(EVEN_ITEMS, EVEN_SHARE * self._items)
        aim -= max(0.0, debt - SLACK) / max(REPAY_ITEMS, REPAY_SHARE * self._items)
        # Blocks take turns between the two levels around the aim, in the evenly spread order of the golden ratio.
        between = np.interp(aim, prices, range(len(prices))) + start // size * _GOLDEN % 1
        self._plan.append((start + size, int(between)))
