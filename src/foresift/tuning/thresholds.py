"""Choose thresholds from held-out scores, by any strategy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from foresift.errors import UsageError
from foresift.tree import least_cost_thresholds
from foresift.tuning.capacity import check_capacities, meet_capacities
from foresift.tuning.coalitions import Coalitions, resolve_coalitions
from foresift.tuning.evidence import ACTIONS, Evidence, Tuned, build_problem, check_actions, replay
from foresift.tuning.grid import ThresholdGrid, choose_on_replay, descend
from foresift.tuning.problem import Problem
from foresift.tuning.rates import tree_cost
from foresift.tuning.solver import RATE_STRATEGIES, check_strategy, solve

STRATEGIES = ("auto", *RATE_STRATEGIES)

JOINT_MARGIN = 2.5
LOCAL_MARGIN = 1.0
"""A gain must exceed this many standard errors. Calibrated joint scores start at the best there is,
so more is asked of them. benchmarks/tree_thresholds.py measures the outcome."""


def choose_thresholds(
    evidence: Evidence,
    strategy: str,
    *,
    depth: int | None = None,
    coalitions: Coalitions | None = None,
    capacities: Mapping[str, float] | None = None,
    actions: int = ACTIONS,
    seed: int = 0,
) -> Tuned:
    """Choose a threshold for each gate. Gates with only ignored leaves below them get an infinite one.

    `depth` and `coalitions` are as for `solve`. `capacities` gives the share of the stream that a node can
    take; it needs `exact`, which `auto` then stands for. DET curves have up to `actions` points.
    """
    check_strategy(strategy, STRATEGIES, depth, coalitions)
    check_actions(actions)
    if capacities:
        if strategy not in ("auto", "exact"):
            raise UsageError(f"Capacities need the strategy 'exact' or 'auto', not {strategy!r}.")
        check_capacities(evidence.tree, capacities)
    elif strategy == "auto":
        thresholds, honest_cost = _choose_automatically(evidence, actions)
        return Tuned(thresholds, replay(evidence, thresholds).cost, honest_cost=honest_cost)
    problem = build_problem(evidence, actions)
    grid = ThresholdGrid.of(evidence) if evidence.joint else None
    if grid is not None and strategy in ("myopic", "foresighted"):
        by_gate = resolve_coalitions(problem, depth, coalitions) if strategy == "foresighted" else {}
        thresholds = choose_on_replay(evidence, grid, by_gate)
        return Tuned(thresholds, replay(evidence, thresholds).cost)

    def negotiate(work: dict[str, float], pinned: dict[str, float]) -> Tuned:
        unpriced = build_problem(evidence, actions, pinned=pinned) if pinned else problem
        priced = Problem(
            tuple(replace(n, work=work[n.name]) if n.name in work else n for n in unpriced.nodes)
        )
        solution = solve(priced, "exact" if capacities else strategy, depth, coalitions=coalitions, seed=seed)
        if grid is None:
            thresholds = solution.thresholds
            model_cost = tree_cost(
                unpriced, {name: (at.pf, at.pd, at.ps) for name, at in solution.gates.items()}
            )
        else:
            thresholds, model_cost = _settle(evidence, grid, solution.thresholds, work, pinned), None
        return Tuned(
            thresholds, replay(evidence, thresholds).cost, model_cost, solution.messages, work, pinned
        )

    return meet_capacities(evidence, capacities, negotiate) if capacities else negotiate({}, {})


def _settle(
    evidence: Evidence,
    grid: ThresholdGrid,
    answer: np.ndarray,
    work: dict[str, float],
    pinned: dict[str, float],
) -> np.ndarray:
    """Joint scores break the rate model's independence, so its answer is one start for descent on replay."""
    tree = evidence.tree
    prices = np.array([work.get(tree.nodes[end], 0.0) if end >= 0 else 0.0 for end in tree.feeds])

    def priced_cost(thresholds: np.ndarray) -> float:
        replayed = replay(evidence, thresholds)
        return replayed.cost + float(prices @ replayed.throughput)

    starts = (plain_thresholds(evidence), answer)
    return min(
        (descend(evidence, grid, start, work=work, pinned=pinned) for start in starts), key=priced_cost
    )


def _choose_automatically(evidence: Evidence, actions: int) -> tuple[np.ndarray, float]:
    """`auto`: keep the plain thresholds unless a refinement survives cross-validation. Also give that cost."""
    plain = plain_thresholds(evidence)
    plain_replay = replay(evidence, plain)
    folds = np.unique(evidence.folds[evidence.weights > 0])
    if len(folds) < 2:
        return plain, plain_replay.cost
    grid = ThresholdGrid.of(evidence)
    held_out = plain_replay.item_costs.copy()
    for fold in folds:
        held = evidence.folds == fold
        refined = _refine(evidence.keeping(~held), grid, actions)
        held_out[held] = replay(evidence, refined).item_costs[held]
    gains = evidence.weights * (plain_replay.item_costs - held_out)
    margin = JOINT_MARGIN if evidence.joint else LOCAL_MARGIN
    if gains.mean() <= margin * gains.std(ddof=1) / np.sqrt(len(gains)):
        return plain, plain_replay.cost
    return _refine(evidence, grid, actions), float(np.average(held_out, weights=evidence.weights))


def plain_thresholds(evidence: Evidence) -> np.ndarray:
    """Thresholds that need no evidence: least expected cost for joint scores, and zero for local ones."""
    if evidence.joint:
        return least_cost_thresholds(evidence.tree, evidence.costs)
    return np.where(evidence.wanted_gates, 0.0, np.inf)


def _refine(evidence: Evidence, grid: ThresholdGrid, actions: int) -> np.ndarray:
    tree, plain = evidence.tree, plain_thresholds(evidence)
    if evidence.joint:  # A leaf's own probability says all there is to say, so only the leaves' gates move.
        inner = {name: -np.inf for name, end in zip(tree.gates, tree.feeds, strict=True) if end >= 0}
        return tree.gather(descend(evidence, grid, plain, pinned=inner)[tree.leaf_gates], np.minimum)
    myopic = solve(build_problem(evidence, actions), "myopic").thresholds
    descents = [descend(evidence, grid, start, beliefs=evidence.beliefs) for start in (plain, myopic)]
    # On labels alone, descent follows their noise. The rate model has its bias, and their mean less of each.
    answers = np.array([myopic, *descents] if evidence.beliefs is None else descents)
    mean = np.clip(answers, grid.thresholds[:, 1], grid.thresholds[:, -2]).mean(axis=0)
    return np.where((answers == answers[0]).all(axis=0), answers[0], mean)
