"""Choose the cut-offs that decide which items go on to dearer stages, and which skip the ones between."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foresift.model.decision import NO_RISK, SUSPECT_RISK, Policy, next_stages

FREE_LOSS = 0.02
"""With no budget, compute is saved while no measure of the loss rises by this share. See benchmarks/transfer.py."""
_CAUTION = 1.5
"""A budget skips the stages that were tested at one place only, if the loss there is then at most this many times as
high. In other shops MobileNet cost ten times as much as at home, and the last stage three times."""
_RATES = np.r_[0, np.geomspace(1e-3, 300, 40)]
"""The losses, in units of the mean loss, that the whole price of all views is taken to be worth."""
_ALL_ON = NO_RISK / 2
"""The cut-off that sends on every item except those with `NO_RISK`, which no later stage could make familiar."""

Coordinate = tuple[str, int]
"""`cutoffs` or `skips`, and a stage."""


def follow(risk: np.ndarray, policy: Policy) -> tuple[np.ndarray, np.ndarray]:
    """From the risks (items, stages - 1), the stage at which each item leaves, and those that it visits, as bits."""
    bound, visits = np.zeros((2, len(risk)), np.intp)
    for number, cutoff in enumerate(policy.cutoffs):
        due = bound == number
        if cutoff == -np.inf:
            bound += due
        else:
            visits |= due << number
            bound = np.where(due, next_stages(policy, number, risk[:, number]), bound)
    return bound, visits | 1 << bound


@dataclass(frozen=True, eq=False)
class Cascade:
    """Held-out items with their `risk` at all stages but the last, and the `loss` of leaving at each.

    `expected` is that loss as the last stage's probabilities foresee it, which no lucky item can lower. Each row
    of `kinds` (kinds, items) weighs one kind of held-out items, and `payers` those on which a budget is met; all
    sum to 1. `path_prices` is as in `Trained`, and `policy` is the one whose cut-offs are to be chosen.
    Every item skips the stages before the `first`. From those before the first `strong` one, an item that looks
    novel goes on whatever the budget. A rise in the loss by `trifle` counts as none. Unless the items
    are `varied` enough to show other places, only a small budget makes any leave before the `strong` stage.
    """

    risk: np.ndarray
    loss: np.ndarray
    expected: np.ndarray
    kinds: np.ndarray
    payers: np.ndarray
    path_prices: np.ndarray
    policy: Policy
    first: int = 0
    strong: int = 0
    trifle: float = 0.0
    varied: bool = True

    def measure(self, policy: Policy) -> tuple[float, float]:
        """The mean loss and the mean price."""
        loss, price = self._items(policy)
        return float(self._weights @ loss), float(self.payers @ price)

    @cached_property
    def free(self) -> Policy:
        """The cheapest policy that loses nothing measurable on any kind of item."""
        if self._cautious:
            return self._cautious.free
        rows = np.arange(len(self.risk))

        def losses(policy: Policy) -> np.ndarray:
            stages = follow(self.risk, policy)[0]
            return self.kinds @ np.c_[self.loss[rows, stages], self.expected[rows, stages]]

        most = losses(self._start) + np.maximum(FREE_LOSS * losses(self._start), self.trifle)

        def cheapest(policies: Iterable[Policy]) -> Policy:
            return min(
                (each for each in policies if (losses(each) <= most).all()),
                key=lambda each: self.measure(each)[1],
            )

        best = cheapest((self._start, *self._frontier))
        price = self.measure(best)[1]
        # The frontier can have gaps, so the prices down to its next point are tried too.
        below = self._frontier_prices[self._frontier_prices < price].max(initial=0)
        return cheapest((best, *map(self.best_at, np.linspace(below, price, 8)[1:-1])))

    def for_budget(self, budget: float) -> Cascade:
        """The cascade in which to meet a budget.

        Fast stages that were tested at one place only may be sure and wrong elsewhere. They are left out if the budget
        pays for the `strong` stage on every item, and the held-out loss stays within `_CAUTION`.
        """
        if not self._cautious or budget < self.path_prices[1 << self.strong]:
            return self
        own, cautious = (self.measure(each.within(budget))[0] for each in (self, self._cautious))
        return self._cautious if cautious <= _CAUTION * own else self

    def within(self, budget: float) -> Policy:
        """The policy of least loss whose mean price is at most `budget`, or else the cheapest there is."""
        return self.free if self.measure(self.free)[1] <= budget else self.best_at(budget)

    @cached_property
    def cheapest(self) -> Policy:
        """Every item leaves at the first stage that it may."""
        count = self.risk.shape[1]
        highest = [self._highest(("cutoffs", stage)) for stage in range(count)]
        return replace(
            self.policy, cutoffs=np.where(self._skipped, -np.inf, highest), skips=np.full(count, np.inf)
        )

    def _highest(self, coordinate: Coordinate) -> float:
        is_weak = coordinate[1] < self.strong or coordinate[1] == self.policy.screening
        return SUSPECT_RISK / 2 if coordinate[0] == "cutoffs" and is_weak else np.inf

    def best_at(self, budget: float) -> Policy:
        """As `within`, but it also spends what gains nothing measurable."""
        best, least = self.cheapest, np.inf
        for place in np.argsort(np.abs(self._frontier_prices - budget), kind="stable")[:3]:
            policy = self._frontier[place]
            for coordinate in self._coordinates():
                choices, losses, _, prices = self._choices(policy, coordinate)
                losses[prices > budget] = np.inf
                if losses.min() < least:
                    best, least = _with(policy, coordinate, choices[losses.argmin()]), losses.min()
        return best

    @cached_property
    def _cautious(self) -> Cascade | None:
        """This cascade from its first strong stage on, if the stages before have been tested at one place only."""
        return replace(self, first=self.strong) if not self.varied and self.first < self.strong else None

    @cached_property
    def _weights(self) -> np.ndarray:
        return self.kinds.mean(axis=0)

    @cached_property
    def _start(self) -> Policy:
        """Every item goes on from the first stage to the last."""
        count = self.risk.shape[1]
        skips = np.where(np.arange(count) < count - 1, _ALL_ON, np.inf)
        return replace(self.policy, cutoffs=np.where(self._skipped, -np.inf, _ALL_ON), skips=skips)

    @property
    def _skipped(self) -> np.ndarray:
        return np.arange(self.risk.shape[1]) < self.first

    @cached_property
    def _frontier(self) -> list[Policy]:
        """The best policies as compute gets dearer, each found by coordinate descent.

        Descent alone cannot open a stage that no item visits, so it also starts from the best that skips none.
        """
        free = self._start
        plain = replace(free, skips=np.full(self.risk.shape[1], np.inf))
        found: dict[bytes, Policy] = {}
        for rate in _RATES * float(self._weights @ self.loss.mean(axis=1)):
            free = plain = self._descend(plain, rate, skipping=False)[1]
            if self.risk.shape[1] > self.first + 1:
                starts = (plain, list(found.values())[-1] if found else self._start)
                ends = [self._descend(start, rate, skipping=True) for start in starts]
                free = min(ends, key=lambda end: end[0])[1]
            found[np.r_[free.cutoffs, free.skips].tobytes()] = free
        return list(found.values())

    @cached_property
    def _frontier_prices(self) -> np.ndarray:
        return np.array([self.measure(policy)[1] for policy in self._frontier])

    def _descend(self, policy: Policy, rate: float, skipping: bool) -> tuple[float, Policy]:
        least = 0.0
        for coordinate in [*self._coordinates(skipping)] * 2:
            choices, losses, spent, _ = self._choices(policy, coordinate)
            best = np.argmin(losses + rate * spent)
            policy, least = _with(policy, coordinate, choices[best]), losses[best] + rate * spent[best]
        return least, policy

    def _coordinates(self, skipping: bool = True) -> Iterator[Coordinate]:
        for stage in reversed(range(self.first, self.risk.shape[1])):
            yield "cutoffs", stage
            if skipping and stage < self.risk.shape[1] - 1:
                yield "skips", stage

    @cached_property
    def _orders(self) -> np.ndarray:
        return np.argsort(-self.risk, axis=0, kind="stable")

    def _items(self, policy: Policy) -> tuple[np.ndarray, np.ndarray]:
        stages, visits = follow(self.risk, policy)
        return self.loss[np.arange(len(stages)), stages], self.path_prices[visits]

    def _choices(self, policy: Policy, coordinate: Coordinate) -> tuple[np.ndarray, ...]:
        """Each distinct value of one coordinate, falling, with the mean loss, the mean price and the payers' price."""
        (loss, price), (other_loss, other_price) = (
            self._items(_with(policy, coordinate, end)) for end in (self._highest(coordinate), _ALL_ON)
        )
        order = self._orders[:, coordinate[1]]
        order = order[((loss != other_loss) | (price != other_price))[order]]
        risk = self.risk[order, coordinate[1]]
        below = np.r_[risk[1:], _ALL_ON][: len(risk)]
        # Halfway to the next risk; under the least one, risks still count down to zero.
        choices = np.where(risk == SUSPECT_RISK, risk / 2, (risk + np.maximum(below, 0)) / 2)
        kept = np.r_[True, risk > below]

        def running(weights: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
            return (weights @ before + np.r_[0, np.cumsum((weights * (after - before))[order])])[kept]

        return (
            np.r_[self._highest(coordinate), np.where(risk > 0, choices, _ALL_ON)][kept],
            running(self._weights, loss, other_loss),
            running(self._weights, price, other_price),
            running(self.payers, price, other_price),
        )


def _with(policy: Policy, coordinate: Coordinate, value: float) -> Policy:
    name, stage = coordinate
    values = getattr(policy, name).copy()
    values[stage] = value
    return replace(policy, **{name: values})
