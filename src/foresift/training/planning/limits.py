"""Choose the limits past which an item is withheld as unfamiliar."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from foresift.model.decision import Policy, misfit
from foresift.model.stages import MISFIT, Origin, Trained
from foresift.training.fitting.pricing import DEAR
from foresift.training.planning.replay import Scored

WITHHELD = 0.01
"""The most of the real items that are withheld for their distance, where a miss costs no more than a false alarm."""
OUTLYING = 0.002
"""The most of the training items that are taken for strays when placing the outer limit."""
TOLERATED_COST = 0.03
"""Fewer are withheld if that would raise the cost by more than this share."""
SUSPECT = 0.05
"""The share of real items that are sent on from a stage for looking novel, whatever their scores."""
_MISFITS = (0.04, 0.03, 0.02, 0.014, 0.01, 0.007, 0.005, 0.003)
"""The shares of real items that may be withheld for fitting no leaf. Most of them would get no label anyway."""
_MISFIT_ITEMS = 20
"""The mean examples of a leaf that show how well its items fit. With 5 or 10, up to 15% were withheld."""
_FEW_ITEMS = 10
_OWN_MARGIN, _FEW_MARGIN = 1.2, 2.0
"""Times a leaf's median novelty under which its limit never goes, and the same for a leaf of few items."""
_FAR_MARGIN, _FAR_ITEMS = 0.15, 30
"""The outer limit lies past the real items by this part of their spread, plus this number over their count."""


def with_limits(scored: Scored, policy: Policy, protected: np.ndarray) -> Policy:
    """Give a policy its `limits`, `suspect` and `far`.

    Leaves marked `protected` have a recall target, and lose only items beyond all the training data.
    """
    scored, costs = scored.only(Origin.RANDOM, Origin.SCENE, Origin.UNLABELLED), scored.costs
    if len(scored.items):
        labels, truth = scored.beliefs(policy)[-1].probabilities > costs.break_even, scored.items.truth
        cost = float(np.mean(scored.weights * costs.charge(labels, truth)))
        limits, suspect, far = _choose_limits(
            scored, cost, protected, shared=not policy.scoring.sees_all_leaves
        )
        policy = replace(policy, limits=limits, suspect=suspect, far=far)
    taught = max(int(np.count_nonzero(scored.trained.counts)), 1)
    enough = len(scored.measured.items) >= 2 * _MISFIT_ITEMS * taught
    if enough and has_strong_views(scored.trained) and policy.scoring.sees_all_leaves:
        policy = _with_misfit_limits(scored.measured, policy, protected)
    if described := list(scored.trained.stages[-1].novelty.described):
        limits = policy.limits.copy()
        limits[-1, described] = np.where(protected[described], np.inf, 1.0)
        policy = replace(policy, limits=limits, far=np.full(len(limits), np.inf))
    return policy


def has_strong_views(trained: Trained, number: int = -1) -> bool:
    """Whether a stage has trained on a large network, under which an item that fits no leaf is likely new."""
    stage = trained.stages[number]
    return bool(stage.weights) and any(view.price >= DEAR for view in trained.views_of(stage))


def _with_misfit_limits(scored: Scored, policy: Policy, protected: np.ndarray) -> Policy:
    """Withhold the largest share of `_MISFITS` that costs next to nothing, by the truth and the model's own account."""
    last, costs, truth = scored.trained.stages[-1], scored.costs, scored.items.truth
    probabilities = scored.beliefs(policy)[-1].probabilities
    misfits = misfit(last.calibration, scored.items.scores[-1], probabilities)
    likeliest = probabilities.argmax(axis=1)
    usual = _medians(misfits, likeliest, len(protected))  # Each leaf is held to how well its own items fit.
    usual[protected] = usual[list(last.novelty.described)] = np.inf
    margins = _upper(misfits - usual[likeliest], scored.weights, np.array(_MISFITS))

    def loss(tried: Policy) -> float:
        left, decided = scored.outcome(tried)
        both = costs.charge(decided.labels, truth) + costs.expected_for(decided.labels, left.probabilities)
        return float(scored.weights @ both)

    most = (1 + TOLERATED_COST) * loss(policy)
    tries = (replace(policy, misfit_limits=usual + margin) for margin in margins[np.isfinite(margins)])
    return next((tried for tried in tries if loss(tried) <= most), policy)


def _medians(values: np.ndarray, truth: np.ndarray, leaves: int) -> np.ndarray:
    """The median of each leaf's values; infinite if it has none."""
    counts, ranked = np.bincount(truth, minlength=leaves), values[np.lexsort((values, truth))]
    middles = np.minimum(np.cumsum(counts) - (counts + 1) // 2, len(truth) - 1)
    return np.where(counts > 0, ranked[middles], np.inf)


def _choose_limits(
    scored: Scored, cost: float, protected: np.ndarray, shared: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give a policy's `limits` (stages, leaves), `suspect` (stages,) and `far` (stages,).

    With `shared`, all leaves get one limit, for nodes that work apart and cannot know which leaves are in play.
    """
    weights, costs = scored.weights, scored.costs
    novelty, truth = scored.items.novelty.T, scored.items.truth.argmax(axis=1)
    novelty = np.where(novelty == MISFIT, np.median(novelty, axis=1, keepdims=True), novelty)
    caution = np.ones(len(costs.miss))
    np.divide(costs.false_alarm, costs.miss, out=caution, where=costs.miss > costs.false_alarm)
    caution[protected] = 0
    if shared:
        caution[:] = 0 if protected.any() else caution[costs.wanted].mean()

    tolerated = TOLERATED_COST / (3 if has_strong_views(scored.trained) else 1)  # Then misfits tell more.

    def affordable(most: float, parts: np.ndarray | float) -> float:
        return min(most, tolerated * cost / max(np.mean(weights * (parts * costs.miss)[truth]), 1e-300))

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
    few = np.bincount(truth, minlength=leaves) < 2 * _FEW_ITEMS  # An item has a row for each kind of fold.
    return _medians(novelty, truth, leaves) * np.where(few, _FEW_MARGIN, _OWN_MARGIN)


def _far(novelty: np.ndarray, outlying: float) -> float:
    """A limit that real items next to never pass: beyond the most novel ones, and more so the fewer were seen."""
    middle, top = np.median(novelty), np.quantile(novelty, 1 - outlying, method="higher")
    spread = max(top - middle, 0.1 * top)
    return float(top + spread * (_FAR_MARGIN + _FAR_ITEMS / len(novelty))) if top > 0 else np.inf


def _upper(novelty: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The values that at most these shares of new items exceed; infinite where too few were seen to say."""
    order = np.argsort(-novelty, kind="stable")
    above = np.cumsum(weights[order]) / (len(order) + 1)
    rank = np.searchsorted(above, shares, side="right") - 1
    return np.where((rank >= 0) & (shares * len(order) >= 1), novelty[order][rank], np.inf)
