"""The rate model: how a stream passes a gate, and what a choice of operating points costs.

A flow is the pair (strays, goodput); the paper's throughput t is their sum and its goodput g the second.
With `share` the gate's part of the good items (phi, or 1 - phi):

    strays' = ps strays + (1 - share) pf goodput        goodput' = share pd goodput

A line is the pair of prices that a cost puts on those two. A leaf's is (false_alarm, -miss): its cost also
has the constant `miss` x all items that truly belong to it, which no action changes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from foresift.tuning.problem import Node, Problem

Rates = tuple[float, float, float]
"""One operating point: pf, pd and ps."""


def transfer(node: Node, side: int) -> np.ndarray:
    """The entries of a gate's matrix (3 x actions): strays to strays, good to strays, and good to good."""
    gate, share = node.gates[side], node.share(side)
    return np.array([node.stray_rates(side), (1 - share) * gate.pf, share * gate.pd])


def push(matrix: np.ndarray, strays: np.ndarray | float, goodput: np.ndarray | float) -> np.ndarray:
    """The flow that leaves a gate, for each column of its matrix."""
    return np.array([matrix[0] * strays + matrix[1] * goodput, matrix[2] * goodput])


def pull(matrix: np.ndarray, line: np.ndarray | tuple[float, float]) -> np.ndarray:
    """Restate a line on a gate's output as a line on its input, for each column of its matrix."""
    return np.array([matrix[0] * line[0], matrix[1] * line[0] + matrix[2] * line[1]])


def action_rates(node: Node, side: int, action: int) -> Rates:
    """The operating point of one action."""
    gate = node.gates[side]
    return gate.pf.item(action), gate.pd.item(action), node.stray_rates(side).item(action)


def tree_cost(problem: Problem, rates: Mapping[str, Rates]) -> float:
    """The cost of the leaves' mistakes and the nodes' work, given each gate's operating point by name."""
    flows = {problem.nodes[0].name: (0.0, problem.rate, problem.rate)}
    cost = 0.0
    for node in problem.top_down:
        strays, goodput, due = flows.pop(node.name)
        cost += node.work * (strays + goodput)
        for side, name in enumerate(node.gate_names):
            gate, share, (pf, pd, ps) = node.gates[side], node.share(side), rates[name]
            wrong, right = ps * strays + (1 - share) * pf * goodput, share * pd * goodput
            if gate.next is None:
                cost += gate.false_alarm * wrong + gate.miss * (share * due - right)
            else:
                flows[gate.next] = (wrong, right, share * due)
    return float(cost)


@dataclass(frozen=True)
class OperatingPoint:
    """A gate's choice. `action` is None between the points; `threshold` is None if the problem gave none."""

    action: int | None
    pf: float
    pd: float
    ps: float
    threshold: float | None


@dataclass(frozen=True)
class Solution:
    """The operating point of each gate, by name, and the tree's cost in the rate model.

    `exact` gives a `lower_bound` that no choice of actions can beat. The strategies that node agents
    negotiate give the number of `messages`; `centralized` gives the `average_cost` of its starts.
    """

    strategy: str
    cost: float
    gates: dict[str, OperatingPoint]
    lower_bound: float | None = None
    messages: int | None = None
    average_cost: float | None = None

    @property
    def thresholds(self) -> np.ndarray:
        """The gates' thresholds in the problem's order; NaN where it gave none."""
        return np.array([point.threshold for point in self.gates.values()], dtype=float)


def concave_points(pf: np.ndarray, pd: np.ndarray) -> list[int]:
    """The indices of the points on the upper hull, by rising pf and then pd. Points on an edge are kept."""
    xs, ys = pf.tolist(), pd.tolist()
    kept: list[int] = []
    for new in np.lexsort((pd, pf)).tolist():
        while len(kept) > 1:
            first, last = kept[-2:]
            turn = (xs[last] - xs[first]) * (ys[new] - ys[first]) - (ys[last] - ys[first]) * (
                xs[new] - xs[first]
            )
            if turn <= 1e-15:
                break
            kept.pop()
        if not kept or (xs[new], ys[new]) != (xs[kept[-1]], ys[kept[-1]]):
            kept.append(new)
    return kept
