"""`solve`: run one strategy of the rate model on a problem."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from foresift.errors import UsageError, suggest
from foresift.tuning.agent import Agent, Carrier, Decision, Role, carry_in_process
from foresift.tuning.centralized import STARTS, solve_centralized
from foresift.tuning.coalitions import Coalitions, resolve_coalitions, watch_distances
from foresift.tuning.problem import Problem
from foresift.tuning.rates import OperatingPoint, Solution, action_rates, tree_cost

NEGOTIATED = ("myopic", "foresighted", "exact")
RATE_STRATEGIES = ("myopic", "foresighted", "centralized", "exact")

GAP = 1e-3
"""`exact` samples thinned envelopes more finely until its cost is within this share of its lower bound."""

RESOLUTIONS = (97, 385, 1537, 6145)
"""Purities sampled in each round. Each grid holds the one before it, with four times the intervals."""
WHOLE_NODES = 64
"""Trees of up to this many nodes keep their envelopes whole."""


def solve(
    problem: Problem,
    strategy: str = "exact",
    depth: int | None = None,
    *,
    coalitions: Coalitions | None = None,
    starts: int = STARTS,
    seed: int = 0,
    carrier: Carrier = carry_in_process,
) -> Solution:
    """Choose an operating point for every gate.

    `foresighted` takes `coalitions`, a depth or node names by gate (`"root.yes"`), and `depth` for the other
    gates. With neither, every coalition reaches the leaves; with `coalitions` alone, the others are myopic.
    `centralized` takes `starts` and `seed`. The other strategies are negotiated by agents through `carrier`.
    """
    check_strategy(strategy, RATE_STRATEGIES, depth, coalitions)
    if strategy == "centralized":
        if carrier is not carry_in_process:
            raise UsageError(
                f"Strategy 'centralized' has no agents to carry. Use one of {', '.join(NEGOTIATED)}."
            )
        return solve_centralized(problem, starts, seed)
    messages = 0
    for resolution in RESOLUTIONS:
        decisions, count = carrier(make_agents(problem, strategy, depth, coalitions, resolution))
        messages += count
        solution = collect(problem, strategy, decisions, messages)
        if solution.lower_bound is None or solution.cost - solution.lower_bound <= GAP * solution.lower_bound:
            break
    return solution


def check_strategy(
    strategy: str, valid: Collection[str], depth: int | None, coalitions: Coalitions | None
) -> None:
    """Refuse an unknown strategy, and coalitions for one that has none."""
    if strategy not in valid:
        raise UsageError(f"Strategy {strategy!r} is not one of {', '.join(valid)}.{suggest(strategy, valid)}")
    if strategy != "foresighted" and (depth is not None or coalitions):
        raise UsageError(f"A depth or coalitions need the strategy 'foresighted', not {strategy!r}.")


def make_agents(
    problem: Problem,
    strategy: str,
    depth: int | None = None,
    coalitions: Coalitions | None = None,
    resolution: int = RESOLUTIONS[0],
) -> dict[str, Agent]:
    """One agent for each node, by name, holding that node alone."""
    check_strategy(strategy, NEGOTIATED, depth, coalitions)
    by_gate = resolve_coalitions(problem, depth, coalitions) if strategy == "foresighted" else {}
    watched = watch_distances(problem, by_gate) if by_gate else {}
    agents = {}
    for node in problem.nodes:
        parent, (yes, no) = problem.parents.get(node.name), node.gate_names
        role = Role(
            parent,
            rate=problem.rate if parent is None else 0.0,
            resolution=resolution if strategy == "exact" else None,
            whole=len(problem.nodes) <= WHOLE_NODES,
            coalitions=(by_gate.get(yes), by_gate.get(no)),
            watched=watched.get(node.name, 0),
        )
        agents[node.name] = Agent(node, role)
    return agents


def collect(problem: Problem, strategy: str, decisions: Mapping[str, Decision], messages: int) -> Solution:
    """Put the agents' decisions together, and price them."""
    gates = {}
    for node in problem.nodes:
        for side, action in enumerate(decisions[node.name].actions):
            thresholds = node.gates[side].threshold
            threshold = None if thresholds is None else thresholds.item(action)
            gates[node.gate_names[side]] = OperatingPoint(
                action, *action_rates(node, side, action), threshold
            )
    cost = tree_cost(problem, {name: (point.pf, point.pd, point.ps) for name, point in gates.items()})
    solution = Solution(strategy, cost, gates, messages=messages)
    if (bound := decisions[problem.nodes[0].name].lower_bound) is None:
        return solution
    # The two are summed in different orders, so where they agree they differ by rounding.
    return replace(solution, lower_bound=cost if bound > cost * (1 - 1e-12) else max(bound, 0.0))
