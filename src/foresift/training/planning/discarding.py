"""Decide what may get the status `ignored`, from what the held-out blanks and wanted items have shown.

A blank is an item with no wanted leaf.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from foresift.model.decision import LIKELY_ENOUGH, Policy, stakes
from foresift.model.stages import RowKind
from foresift.training.planning.limits import has_strong_views
from foresift.training.planning.replay import Scored

_ODD_BLANKS = 0.05
"""The share of held-out blanks that lie past each limit on the signs of a subject. See benchmarks/camera_trap.py."""


def with_discarding(scored: Scored, policy: Policy) -> Policy:
    """Give a policy its `ignore_below` and `blank_ranges`.

    Nothing is ignored as a leaf that no held-out item has, nor by a model that no wanted item has tested.
    """
    wanted, measured = scored.costs.wanted, scored.measured
    if wanted.all():
        return policy
    seen = measured.items.truth.any(axis=0)
    cuts = np.where(seen & ~wanted & (seen & wanted).any(), 1 - LIKELY_ENOUGH, -np.inf)
    policy = replace(policy, ignore_below=cuts)
    if cuts.max() == -np.inf:
        return policy
    policy = replace(policy, blank_ranges=_blank_ranges(scored.only(RowKind.RANDOM), policy))
    kinds = (scored.only(origin) for origin in (RowKind.RANDOM, RowKind.SCENE))
    highest = min(_highest_cut(kind, policy) for kind in kinds if len(kind.items))
    return replace(policy, ignore_below=np.minimum(cuts, highest))


def _blanks(scored: Scored) -> np.ndarray:
    return ~np.any(scored.items.truth[:, scored.costs.wanted], axis=1)


def _blank_ranges(scored: Scored, policy: Policy) -> np.ndarray:
    """The range of each of `Beliefs.signs` within which nearly all blanks lie (stages, signs, 2).

    Weak views cannot tell a new species from the background, so under them anything unusual keeps an item. A large
    network can, and is asked to ignore a new background, so under it only a spot that moves does.
    """
    blanks, moved = _blanks(scored), scored.outcome(policy)[0].signs[:, 1:]
    ranges = np.tile([-np.inf, np.inf], (len(scored.trained.stages), 3, 1))
    for number, own in enumerate(ranges):
        novelty, from_neighbour, from_background = np.c_[scored.items.novelty[:, number], moved][blanks].T
        own[2, 1] = _most(from_background)
        if not has_strong_views(scored.trained, number):
            own[0, 1], own[1, 0] = _most(novelty), -_most(-from_neighbour)
    return ranges


def _most(values: np.ndarray) -> float:
    """The value that a share `_ODD_BLANKS` of new `values` would exceed; infinite if too few are known to say."""
    ranked = np.sort(values[~np.isnan(values)])
    above = int(_ODD_BLANKS * (len(ranked) + 1))
    return float(ranked[-above]) if above else np.inf


def _highest_cut(scored: Scored, policy: Policy) -> float:
    """The highest value of `stakes` up to which items may be ignored; -inf if there is none.

    Of the held-out items ignored up to it, a share `LIKELY_ENOUGH` must be blanks, even if one more wanted item were
    among them.
    """
    left, decided = scored.outcome(policy)
    own = stakes(scored.costs, left.probabilities)[decided.ignored]
    order = np.argsort(own, kind="stable")
    weights, blanks = (each[decided.ignored][order] for each in (scored.weights, _blanks(scored)))
    one_more = weights.mean() if len(own) else 1.0
    pure = np.cumsum(weights * blanks) >= LIKELY_ENOUGH * (np.cumsum(weights) + one_more) - 1e-9
    if not pure.any():
        return -np.inf
    return np.inf if pure[-1] else float(own[order][pure][-1])
