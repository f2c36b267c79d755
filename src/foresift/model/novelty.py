"""Set the limits past which an item is unlike the training data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foresift.model.policy import Policy
from foresift.tree import Costs

WITHHELD = 0.01
"""The most of the real items that are withheld, where a miss costs no more than a false alarm."""
TOLERATED_COST = 0.02
"""The share by which withholding may raise the held-out cost. Past it, fewer items are withheld."""
SUSPECT = 0.05
"""The share of real items that are sent on from a stage for looking strange, whatever their scores."""


def with_limits(
    policy: Policy,
    strangeness: Sequence[np.ndarray],
    probabilities: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    costs: Costs,
    protected: np.ndarray,
) -> Policy:
    """Give a policy its limits, from each stage's held-out strangeness and the last stage's probabilities.

    Leaves marked `protected` have a recall target, and lose only items far from all the training data.
    """
    far = np.array([_far(values) for values in strangeness])
    suspect = np.minimum([_upper(values, weights, np.array(SUSPECT), np.inf) for values in strangeness], far)
    caution = np.ones(len(costs.miss))
    np.divide(costs.false_alarm, costs.miss, out=caution, where=costs.miss > costs.false_alarm)
    caution[protected] = 0
    if policy.local:  # Nodes that work apart cannot know the leaves in play, so all share one limit.
        caution[:] = 0 if protected.any() else caution[costs.wanted].mean()

    usual = costs.charge(probabilities > costs.break_even, truth)
    added = weights * (costs.miss[truth] - usual)
    for share in (*(WITHHELD / 2**halvings for halvings in range(5)), 0):
        limits = [
            _upper(values, weights, share * caution, top)
            for values, top in zip(strangeness, far, strict=True)
        ]
        policy = replace(policy, limits=np.array(limits), suspect=suspect, far=far)
        withheld = strangeness[-1] > policy.limit(len(far) - 1, costs, probabilities)
        if added[withheld].sum() <= TOLERATED_COST * (weights * usual).sum():
            break
    return policy


def _far(strangeness: np.ndarray) -> float:
    """A limit that real items next to never pass: beyond the strangest seen, and more so the fewer were seen."""
    middle, top = np.median(strangeness), strangeness.max()
    return float(top + max(top - middle, 0.1 * top) * (0.15 + 30 / len(strangeness))) if top > 0 else np.inf


def _upper(strangeness: np.ndarray, weights: np.ndarray, shares: np.ndarray, far: float) -> np.ndarray:
    """The values that at most these shares of new items exceed; `far` where there are too few items to say."""
    order = np.argsort(-strangeness, kind="stable")
    above = np.cumsum(weights[order]) / (len(order) + 1)
    rank = np.searchsorted(above, shares, side="right") - 1
    return np.where((rank >= 0) & (shares * len(order) >= 1), strangeness[order][rank], far)
