"""Set the cut-offs of a model that has no held-out items to place them by, such as one from names alone."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from foresift.model.decision import Policy
from foresift.model.stages import Trained
from foresift.tree import Costs
from foresift.views.subject.crop import SUBJECT

_SURE_RISK = 0.1
"""With no budget, an item may leave early if its expected cost is under this many false alarms. See
benchmarks/subject.py."""
_SHARES = np.linspace(0, 1, 20)[1:-1]
_CUTOFFS = 0.6 * 10 ** (-4 * _SHARES)
"""A guess at the expected costs, in false alarms, that these shares of a stream exceed. It need only be in the right
order, since a run measures what each cut-off spends."""


def with_sure_exits(trained: Trained, costs: Costs, policy: Policy) -> Policy:
    """A clear blank skips SigLIP 2, and a picture of which SigLIP 2 is sure skips the subject's crop."""
    cutoffs, mistake = policy.cutoffs.copy(), costs.false_alarm[costs.wanted].mean()
    if policy.screening is not None:
        cutoffs[policy.screening] = _SURE_RISK * mistake
    if SUBJECT in trained.stages[-1].views and len(cutoffs):
        cutoffs[-1] = _SURE_RISK * mistake
    return replace(policy, cutoffs=cutoffs, suspect=policy.limits.min(axis=1))


@dataclass(frozen=True, eq=False)
class GuessedLevel:
    """A policy, with a guess at its mean `price` and at the share of the items that leave at each stage."""

    policy: Policy
    price: float
    stage_shares: list[float]


def guessed_levels(trained: Trained, costs: Costs, policy: Policy, budget: float) -> list[GuessedLevel]:
    """The levels that a run steers between to meet a budget, cheapest first.

    Every item takes the dearest stage that the budget pays for. At the first level all leave there, so its price is
    exact. At each later level, more of them go on to the next stage.
    """
    numbers, prices = np.arange(len(policy.cutoffs)), trained.path_prices
    first = int(np.flatnonzero(prices[1 << numbers] <= budget + 1e-9).max(initial=0))
    alone, with_next = prices[1 << first], prices[3 << first]
    mistake, levels = costs.false_alarm[costs.wanted].mean(), []
    for going_on, cutoff in zip(np.r_[0, _SHARES], np.r_[np.inf, _CUTOFFS * mistake], strict=True):
        cutoffs = np.where(numbers < first, -np.inf, np.inf)
        cutoffs[first] = cutoff
        shares = np.zeros(len(trained.stages))
        shares[first : first + 2] = 1 - going_on, going_on
        own = replace(policy, cutoffs=cutoffs, suspect=policy.limits.min(axis=1))
        levels.append(GuessedLevel(own, float(alone + going_on * (with_next - alone)), shares.tolist()))
    return levels
