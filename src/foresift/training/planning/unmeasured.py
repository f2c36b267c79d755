"""Set the cut-offs of a model that has no held-out items to place them by, such as one from names alone."""

from __future__ import annotations

from dataclasses import replace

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


def guessed_levels(
    trained: Trained, costs: Costs, policy: Policy, budget: float
) -> list[tuple[float, Policy]]:
    """Policies for a run to steer between, with guessed prices that rise. The first is exact, and within the budget.

    Every item takes the dearest stage that the budget pays for, and more and more of them go on to the next.
    """
    numbers, prices = np.arange(len(policy.cutoffs)), trained.path_prices
    first = int(np.flatnonzero(prices[1 << numbers] <= budget + 1e-9).max(initial=0))
    least, most = prices[1 << first], prices[3 << first]
    policy, others = (
        replace(policy, suspect=policy.limits.min(axis=1)),
        np.where(numbers < first, -np.inf, np.inf),
    )
    cutoffs = np.r_[np.inf, _CUTOFFS * costs.false_alarm[costs.wanted].mean()]
    return [
        (
            float(least + share * (most - least)),
            replace(policy, cutoffs=np.where(numbers == first, cutoff, others)),
        )
        for share, cutoff in zip(np.r_[0, _SHARES], cutoffs, strict=True)
    ]
