"""Choose thresholds from held-out scores, by any strategy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from foresift.errors import UsageError
from foresift.tuning.auto import choose_automatically, plain_thresholds
from foresift.tuning.capacity import check_capacities, meet_capacities
from foresift.tuning.coalitions import Coalitions, resolve_coalitions
from foresift.tuning.descent import RUNGS, descend
from foresift.tuning.evidence import ACTIONS, Evidence, build_problem, check_actions, replay
from foresift.tuning.joint import choose_on_replay
from foresift.tuning.ladder import Ladder
from foresift.tuning.problem import Problem
from foresift.tuning.rates import tree_cost
from foresift.tuning.solution import Tuned
from foresift.tuning.solver import RATE_STRATEGIES, check_strategy, solve

STRATEGIES = ("auto", *RATE_STRATEGIES)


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
        thresholds, honest_cost = choose_automatically(evidence, actions)
        return Tuned(thresholds, replay(evidence, thresholds).cost, honest_cost=honest_cost)
    problem = build_problem(evidence, actions)
    ladder = Ladder.of(evidence, RUNGS) if evidence.joint else None
    if ladder is not None and strategy in ("myopic", "foresighted"):
        by_gate = resolve_coalitions(problem, depth, coalitions) if strategy == "foresighted" else {}
        thresholds = choose_on_replay(evidence, ladder, by_gate)
        return Tuned(thresholds, replay(evidence, thresholds).cost)

    def negotiate(work: dict[str, float], pinned: dict[str, float]) -> Tuned:
        unpriced = build_problem(evidence, actions, pinned=pinned) if pinned else problem
        priced = Problem(
            tuple(replace(n, work=work[n.name]) if n.name in work else n for n in unpriced.nodes)
        )
        solution = solve(priced, "exact" if capacities else strategy, depth, coalitions=coalitions, seed=seed)
        if ladder is None:
            thresholds = solution.thresholds
            model_cost = tree_cost(
                unpriced, {name: (at.pf, at.pd, at.ps) for name, at in solution.gates.items()}
            )
        else:
            thresholds, model_cost = _settle(evidence, ladder, solution.thresholds, work, pinned), None
        return Tuned(
            thresholds, replay(evidence, thresholds).cost, model_cost, solution.messages, work, pinned
        )

    return meet_capacities(evidence, capacities, negotiate) if capacities else negotiate({}, {})


def _settle(
    evidence: Evidence, ladder: Ladder, answer: np.ndarray, work: dict[str, float], pinned: dict[str, float]
) -> np.ndarray:
    """Joint scores break the rate model's independence, so its answer is one start for descent on replay."""
    tree = evidence.tree
    prices = np.array([work.get(tree.nodes[end], 0.0) if end >= 0 else 0.0 for end in tree.feeds])

    def priced_cost(thresholds: np.ndarray) -> float:
        replayed = replay(evidence, thresholds)
        return replayed.cost + float(prices @ replayed.throughput)

    starts = (plain_thresholds(evidence), answer)
    return min((descend(evidence, ladder, start, work, pinned) for start in starts), key=priced_cost)
