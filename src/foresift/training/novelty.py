"""Fit the novelty score, and choose the limits past which an item is withheld as unfamiliar."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from foresift.model.decision import Policy
from foresift.model.stages import Novelty, Origin
from foresift.training.replay import Scored

WITHHELD = 0.01
"""The most of the real items that are withheld, where a miss costs no more than a false alarm."""
OUTLYING = 0.002
"""The most of the training items that are taken for strays when placing the outer limit."""
TOLERATED_COST = 0.04
"""Fewer are withheld if, were they all otherwise right, that would raise the cost by more than this share."""
SUSPECT = 0.05
"""The share of real items that are sent on from a stage for looking strange, whatever their scores."""
_CHEAPER_SAY = 0.85
_COMPRESSION_MARGIN = 2.0
_FEW_ITEMS = 10


def fit_novelty(
    levels: Sequence[Sequence[str]], distances: Mapping[str, np.ndarray], compression: Mapping[str, float]
) -> Novelty:
    """One weighted sum for each price level's views, scaled so that 1% of the held-out items lie above 1.

    The dearest views know the most, but only the cheap ones notice a blank frame; those get a smaller say.
    `compression` is the distance that compression alone adds in a view, which is never held against an item.
    """
    usual = {
        name: float(values.mean()) + _COMPRESSION_MARGIN * compression.get(name, 0)
        for name, values in distances.items()
    }
    floors = {name: usual[name] if name in compression else 0.0 for name in usual}
    sums: list[dict[str, float]] = []
    for names in reversed(levels):
        if weights := {name: 1 / usual[name] for name in names if usual.get(name, 0) > 0}:
            seen = Novelty((weights,), floors).score(distances, 1)
            scale = (_CHEAPER_SAY if sums else 1.0) / float(np.quantile(seen, 0.99) or seen.max())
            sums.append({name: scale * weight for name, weight in weights.items()})
    return Novelty(tuple(sums), floors)


def with_limits(scored: Scored, policy: Policy, protected: np.ndarray) -> Policy:
    """Give a policy its `limits`, `suspect` and `far`.

    Leaves marked `protected` have a recall target, and lose only items beyond all the training data.
    """
    scored, costs = scored.only(Origin.RANDOM, Origin.SCENE, Origin.UNLABELLED), scored.costs
    if len(scored.items):
        labels, truth = scored.beliefs(policy)[-1].probabilities > costs.break_even, scored.items.truth
        cost = float(np.mean(scored.weights * costs.charge(labels, truth)))
        limits, suspect, far = _choose_limits(scored, cost, protected, shared=policy.local)
        policy = replace(policy, limits=limits, suspect=suspect, far=far)
    if described := list(scored.trained.stages[-1].novelty.described):
        limits = policy.limits.copy()
        limits[-1, described] = np.where(protected[described], np.inf, 1.0)
        policy = replace(policy, limits=limits, far=np.full(len(limits), np.inf))
    return policy


def _choose_limits(
    scored: Scored, cost: float, protected: np.ndarray, shared: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With `shared`, all leaves get one limit, for nodes that work apart and cannot know which leaves are in play."""
    novelty, truth, weights, costs = (
        scored.items.novelty.T,
        scored.items.truth.argmax(axis=1),
        scored.weights,
        scored.costs,
    )
    caution = np.ones(len(costs.miss))
    np.divide(costs.false_alarm, costs.miss, out=caution, where=costs.miss > costs.false_alarm)
    caution[protected] = 0
    if shared:
        caution[:] = 0 if protected.any() else caution[costs.wanted].mean()

    def affordable(most: float, parts: np.ndarray | float) -> float:
        return min(most, TOLERATED_COST * cost / max(np.mean(weights * (parts * costs.miss)[truth]), 1e-300))

    outlying = 0.0 if protected.any() else affordable(OUTLYING, 1.0)
    far = np.array([_far(values, outlying) for values in novelty])
    shares = np.r_[SUSPECT, affordable(WITHHELD, caution) * caution]
    limits = np.minimum([_upper(values, weights, shares) for values in novelty], far[:, None])
    by_leaf = np.maximum(limits[:, 1:], [_own_limits(values, truth, len(caution)) for values in novelty])
    if shared:
        by_leaf[:] = np.where(np.isfinite(by_leaf), by_leaf, limits[:, 1:]).max(axis=1, keepdims=True)
    return by_leaf, limits[:, 0], far


def _own_limits(novelty: np.ndarray, truth: np.ndarray, leaves: int) -> np.ndarray:
    """The items of a rare or scattered leaf all lie far from their neighbours, and are no strays for that.

    A leaf's limit is therefore well above its own usual novelty, and infinite if that is not known.
    """
    counts = np.bincount(truth, minlength=leaves)
    ranked = novelty[np.lexsort((novelty, truth))]
    medians = ranked[np.minimum(np.cumsum(counts) - (counts + 1) // 2, len(truth) - 1)]
    return np.where(counts > 0, medians * np.where(counts < _FEW_ITEMS, 2.0, 1.2), np.inf)


def _far(novelty: np.ndarray, outlying: float) -> float:
    """A limit that real items next to never pass: beyond the strangest ones, and more so the fewer were seen."""
    middle, top = np.median(novelty), np.quantile(novelty, 1 - outlying, method="higher")
    return float(top + max(top - middle, 0.1 * top) * (0.15 + 30 / len(novelty))) if top > 0 else np.inf


def _upper(novelty: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The values that at most these shares of new items exceed; infinite where too few were seen to say."""
    order = np.argsort(-novelty, kind="stable")
    above = np.cumsum(weights[order]) / (len(order) + 1)
    rank = np.searchsorted(above, shares, side="right") - 1
    return np.where((rank >= 0) & (shares * len(order) >= 1), novelty[order][rank], np.inf)
