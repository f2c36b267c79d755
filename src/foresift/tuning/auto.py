"""`auto`: start from the plain thresholds, and keep a refinement only if it survives cross-validation."""

from __future__ import annotations

import numpy as np

from foresift.tree import least_cost_thresholds
from foresift.tuning.descent import RUNGS, descend
from foresift.tuning.evidence import Evidence, build_problem, replay
from foresift.tuning.ladder import Ladder
from foresift.tuning.solver import solve

JOINT_MARGIN = 2.5
LOCAL_MARGIN = 1.0
"""A gain must exceed this many standard errors. Calibrated joint scores start at the best there is."""


def choose_automatically(evidence: Evidence, actions: int) -> tuple[np.ndarray, float]:
    """The thresholds, and the cross-validated cost of the way in which they were chosen."""
    plain = plain_thresholds(evidence)
    plain_replay = replay(evidence, plain)
    folds = np.unique(evidence.folds[evidence.weights > 0])
    if len(folds) < 2:
        return plain, plain_replay.cost
    ladder = Ladder.of(evidence, RUNGS)
    held_out = plain_replay.item_costs.copy()
    for fold in folds:
        held = evidence.folds == fold
        refined = _refine(evidence.keeping(~held), ladder, actions)
        held_out[held] = replay(evidence, refined).item_costs[held]
    gains = evidence.weights * (plain_replay.item_costs - held_out)
    margin = JOINT_MARGIN if evidence.joint else LOCAL_MARGIN
    if gains.mean() <= margin * gains.std(ddof=1) / np.sqrt(len(gains)):
        return plain, plain_replay.cost
    return _refine(evidence, ladder, actions), float(np.average(held_out, weights=evidence.weights))


def plain_thresholds(evidence: Evidence) -> np.ndarray:
    """Thresholds that need no evidence: least expected cost for joint scores, and zero for local ones."""
    if evidence.joint:
        return least_cost_thresholds(evidence.tree, evidence.costs)
    return np.where(evidence.wanted_gates, 0.0, np.inf)


def _refine(evidence: Evidence, ladder: Ladder, actions: int) -> np.ndarray:
    tree, plain = evidence.tree, plain_thresholds(evidence)
    if evidence.joint:  # A leaf's own probability says all there is to say, so only the leaves' gates move.
        inner = {name: -np.inf for name, end in zip(tree.gates, tree.feeds, strict=True) if end >= 0}
        return tree.gather(descend(evidence, ladder, plain, pinned=inner)[tree.leaf_gates], np.minimum)
    myopic = solve(build_problem(evidence, actions), "myopic").thresholds
    descents = [descend(evidence, ladder, start, beliefs=evidence.beliefs) for start in (plain, myopic)]
    # On labels alone, descent follows their noise. The rate model has its bias, and their mean less of each.
    answers = np.array([myopic, *descents] if evidence.beliefs is None else descents)
    mean = np.clip(answers, ladder.thresholds[:, 1], ladder.thresholds[:, -2]).mean(axis=0)
    return np.where((answers == answers[0]).all(axis=0), answers[0], mean)
