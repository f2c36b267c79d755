"""Choose two novelty thresholds: above one an item goes on to a later stage, and above the other it is unfamiliar.

An item can be unfamiliar in two ways: its novelty, the distance from the training items, is high; or its `misfit` is,
which means that no leaf's classifier claims it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from foresift.model.decision import Policy, misfit
from foresift.model.stages import MISFIT, RowKind, Trained
from foresift.training.fitting.pricing import DEAR
from foresift.training.planning.replay import Scored

WITHHELD = 0.01
"""The largest share of ordinary items that may be called unfamiliar for their novelty. It is lower for a leaf whose
miss costs more than its false alarm."""
OUTLYING = 0.002
"""The largest share of the training items that may be ignored as outliers when `Policy.far` is placed."""
TOLERATED_COST = 0.03
"""Calling items unfamiliar may raise the cost by at most this share."""
SUSPECT = 0.08
"""The share of real items that are sent on from a stage for looking novel, whatever their scores. Fewer let off-topic
photos through MobileNet: see benchmarks/transfer.py."""
_SPREAD_OUT = 0.42
"""Training items count as varied if their median novelty is at least this share of `Novelty.elsewhere`. One shop's
photos lie below it, and photos from the web above."""
_MISFITS = (0.04, 0.03, 0.02, 0.014, 0.01, 0.007, 0.005, 0.003)
"""The shares of ordinary items to try calling unfamiliar for their misfit, largest first. Most of those items would get
no label anyway."""
_MISFIT_ITEMS = 20
"""Misfit is used only if the leaves have this many examples on average. With 5 or 10, up to 15% of ordinary items were
called unfamiliar."""
_FEW_ITEMS = 10
_OWN_MARGIN, _FEW_MARGIN = 1.2, 2.0
"""A leaf's limit is at least its median novelty times the first, or times the second if it has under `_FEW_ITEMS`."""
_FAR_MARGIN, _FAR_ITEMS = 0.15, 30
"""`_far` adds a margin of (`_FAR_MARGIN` + `_FAR_ITEMS` / items) times the spread of the novelty scores."""


def with_limits(scored: Scored, policy: Policy, protected: np.ndarray) -> Policy:
    """Give a policy its `limits`, `far` and `misfit_limits`.

    Leaves marked `protected` have a recall target, and lose only items beyond all the training data.
    """
    scored, costs, trained = (
        scored.only(RowKind.RANDOM, RowKind.SCENE, RowKind.UNLABELLED),
        scored.costs,
        scored.trained,
    )
    if len(scored.items):
        labels, truth = scored.beliefs(policy)[-1].probabilities > costs.break_even, scored.items.truth
        cost = float(np.mean(scored.weights * costs.charge(labels, truth)))
        limits, far = _choose_limits(scored, cost, protected, shared=not policy.scoring.sees_all_leaves)
        elsewhere = np.array([stage.novelty.elsewhere for stage in trained.stages])
        far = np.where(weak_stages(trained), np.inf, np.maximum(far, elsewhere))
        policy = replace(policy, limits=np.maximum(limits, elsewhere[:, None]), far=far)
    taught = max(int(np.count_nonzero(scored.trained.counts)), 1)
    enough = len(scored.measured.items) >= 2 * _MISFIT_ITEMS * taught
    if enough and has_strong_views(trained) and policy.scoring.sees_all_leaves:
        stages = range(len(trained.stages))
        misfit_limits = [_misfit_limits(scored.measured, policy, number, protected) for number in stages]
        policy = replace(policy, misfit_limits=np.array(misfit_limits))
    limits, far = policy.limits.copy(), policy.far.copy()
    for number, stage in enumerate(trained.stages):
        if described := list(stage.novelty.described):
            limits[number, described], far[: number + 1] = np.where(protected[described], np.inf, 1.0), np.inf
    return replace(policy, limits=limits, far=far)


def with_suspects(scored: Scored, policy: Policy, share: float) -> Policy:
    """Set `Policy.suspect` (stages,), so that the most novel `share` of the items go on to a later stage.

    It is measured on the rows most like the stream. From a stage with a large network, only the items that it would
    call unfamiliar go on, for a second opinion.
    """
    origins = (RowKind.STREAM, RowKind.UNLABELLED, RowKind.RANDOM)
    if not (own := next((rows for origin in origins if len((rows := scored.only(origin)).items)), None)):
        return policy
    suspect = [
        np.minimum(_upper(each, own.weights, np.array(share)), _far(each, 0.0)) for each in _judged(own)
    ]
    return replace(policy, suspect=np.where(_large(scored.trained), policy.limits.min(axis=1), suspect))


def shows_other_places(scored: Scored) -> bool:
    """Whether the held-out items can show what a cheap view does at another place.

    They can if they come from real groups, or lie nearly as far apart as places do, like photos from the web.
    """
    trained, novelty = scored.trained, scored.items.novelty[:, -1]
    spread_out = np.median(novelty) >= _SPREAD_OUT * trained.stages[-1].novelty.elsewhere
    return bool(spread_out or trained.scenes in ("groups", "cameras"))


def _large(trained: Trained) -> np.ndarray:
    return np.array([any(view.price >= DEAR for view in trained.views_of(stage)) for stage in trained.stages])


def weak_stages(trained: Trained) -> np.ndarray:
    """Mark the stages (stages,) of cheap views before a large network. They cannot tell new things from new places."""
    return ~_large(trained) & _large(trained)[-1]


def has_strong_views(trained: Trained, number: int = -1) -> bool:
    """Whether a stage has trained on a large network, under which an item that fits no leaf is likely new."""
    return bool(trained.stages[number].weights and _large(trained)[number])


def _misfit_limits(scored: Scored, policy: Policy, number: int, protected: np.ndarray) -> np.ndarray:
    """The misfit (leaves,) above which stage `number` calls an item unfamiliar.

    It takes the largest share in `_MISFITS` that stays within `TOLERATED_COST`. That is judged on the sum of the real
    and the expected cost, as if every item left at this stage.
    """
    stage, costs, truth = scored.trained.stages[number], scored.costs, scored.items.truth
    never, stages = np.full(len(protected), np.inf), np.arange(len(scored.trained.stages))
    if not has_strong_views(scored.trained, number):
        return never
    probabilities = scored.beliefs(policy)[number].probabilities
    misfits = misfit(stage.calibration, scored.items.scores[number], probabilities)
    likeliest = probabilities.argmax(axis=1)
    usual = _medians(misfits, likeliest, len(protected))  # Each leaf is held to how well its own items fit.
    usual[protected] = usual[list(stage.novelty.described)] = np.inf
    margins = _upper(misfits - usual[likeliest], scored.weights, np.array(_MISFITS))
    left, decided = scored.outcome(replace(policy, cutoffs=np.where(stages[:-1] < number, -np.inf, np.inf)))

    def loss(limits: np.ndarray) -> float:
        labels = decided.labels & (misfits <= limits[likeliest])[:, None]
        return float(
            scored.weights @ (costs.charge(labels, truth) + costs.expected_for(labels, left.probabilities))
        )

    most = (1 + TOLERATED_COST) * loss(never)
    tries = (usual + margin for margin in margins[np.isfinite(margins)])
    return next((limits for limits in tries if loss(limits) <= most), never)


def _medians(values: np.ndarray, truth: np.ndarray, leaves: int) -> np.ndarray:
    """The median of each leaf's values; infinite if it has none."""
    counts, ranked = np.bincount(truth, minlength=leaves), values[np.lexsort((values, truth))]
    middles = np.minimum(np.cumsum(counts) - (counts + 1) // 2, len(truth) - 1)
    return np.where(counts > 0, ranked[middles], np.inf)


def _choose_limits(
    scored: Scored, cost: float, protected: np.ndarray, shared: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Give a policy's `limits` (stages, leaves) and `far` (stages,).

    With `shared`, all leaves get one limit, for nodes that work apart and cannot know which leaves are in play.
    """
    weights, costs = scored.weights, scored.costs
    novelty, truth = _judged(scored), scored.items.truth.argmax(axis=1)
    caution = np.ones(len(costs.miss))
    np.divide(costs.false_alarm, costs.miss, out=caution, where=costs.miss > costs.false_alarm)
    caution[protected] = 0
    if shared:
        caution[:] = 0 if protected.any() else caution[costs.wanted].mean()

    # Under a large network, most of the tolerated cost is better spent on withholding misfits.
    tolerated = TOLERATED_COST / (3 if has_strong_views(scored.trained) else 1)

    def affordable(most: float, parts: np.ndarray | float) -> float:
        return min(most, tolerated * cost / max(np.mean(weights * (parts * costs.miss)[truth]), 1e-300))

    outlying = 0.0 if protected.any() else affordable(OUTLYING, 1.0)
    far = np.array([_far(values, outlying) for values in novelty])
    shares = affordable(WITHHELD, caution) * caution
    limits = np.minimum([_upper(values, weights, shares) for values in novelty], far[:, None])
    by_leaf = np.maximum(limits, [_own_limits(values, truth, len(caution)) for values in novelty])
    if shared:
        by_leaf[:] = np.where(np.isfinite(by_leaf), by_leaf, limits).max(axis=1, keepdims=True)
    return by_leaf, far


def _judged(scored: Scored) -> np.ndarray:
    """The rows' novelty (stages, rows), with the median for those that a stage could not judge."""
    novelty = scored.items.novelty.T
    return np.where(novelty == MISFIT, np.median(novelty, axis=1, keepdims=True), novelty)


def _own_limits(novelty: np.ndarray, truth: np.ndarray, leaves: int) -> np.ndarray:
    """The lowest novelty limit of each leaf (leaves,): well above its own median, and infinite if it has no items.

    The items of a rare or scattered leaf all lie far from their neighbours, and must not be unfamiliar for that.
    """
    few = np.bincount(truth, minlength=leaves) < 2 * _FEW_ITEMS  # An item has a row for each kind of fold.
    return _medians(novelty, truth, leaves) * np.where(few, _FEW_MARGIN, _OWN_MARGIN)


def _far(novelty: np.ndarray, outlying: float) -> float:
    """A limit that real items next to never pass: beyond the most novel ones, and more so the fewer were seen."""
    middle, top = np.median(novelty), np.quantile(novelty, 1 - outlying, method="higher")
    spread = max(top - middle, 0.1 * top)
    return float(top + spread * (_FAR_MARGIN + _FAR_ITEMS / len(novelty))) if top > 0 else np.inf


def _upper(novelty: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each of `shares`, the novelty that at most that share of new items exceed; infinite if too few were seen."""
    order = np.argsort(-novelty, kind="stable")
    above = np.cumsum(weights[order]) / (len(order) + 1)
    rank = np.searchsorted(above, shares, side="right") - 1
    return np.where((rank >= 0) & (shares * len(order) >= 1), novelty[order][rank], np.inf)
