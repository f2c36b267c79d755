"""The paper's centralised peer: SQP over every gate's pf, on the interpolated concave curves."""

from __future__ import annotations

import math
from bisect import bisect_right

import numpy as np

from foresift.errors import UsageError
from foresift.progress import progress
from foresift.tuning.problem import Node, Problem
from foresift.tuning.rates import OperatingPoint, Solution, concave_points, tree_cost

STARTS = 20
"""Random starts of SQP, which finds only a local optimum."""
MAX_NODES = 500
"""A step of SQP takes time cubic in the number of gates."""


class _Curve:
    """A gate's concave curve. Of the actions with one pf, it keeps that with the highest pd."""

    def __init__(self, node: Node, side: int) -> None:
        gate = node.gates[side]
        kept = list({gate.pf[action]: action for action in concave_points(gate.pf, gate.pd)}.values())
        pf, pd, ps = gate.pf[kept], gate.pd[kept], node.stray_rates(side)[kept]
        slopes = [np.diff(values) / np.maximum(np.diff(pf), 1e-100) for values in (pd, ps)]
        self.pf = pf.tolist()
        self.pieces = np.column_stack(
            [pf, pd, ps, *(np.append(each, each[-1:] if len(each) else 0) for each in slopes)]
        ).tolist()
        self.thresholds = None if gate.threshold is None else gate.threshold[kept].tolist()

    def at(self, pf: float) -> tuple[float, float, float, float]:
        """pd and ps at this pf, and their slopes."""
        start, pd, ps, pd_slope, ps_slope = self.pieces[max(bisect_right(self.pf, pf) - 1, 0)]
        return pd + pd_slope * (pf - start), ps + ps_slope * (pf - start), pd_slope, ps_slope

    def point(self, pf: float) -> OperatingPoint:
        """The operating point at this pf. Next to an infinite threshold, it takes the nearer action's."""
        threshold = None
        if self.thresholds is not None:
            place = float(np.interp(pf, self.pf, np.arange(len(self.pf))))
            low, high = self.thresholds[math.floor(place)], self.thresholds[math.ceil(place)]
            between = low + (high - low) * (place % 1)
            threshold = between if math.isfinite(between) else self.thresholds[round(place)]
        pd, ps = (min(max(rate, 0.0), 1.0) for rate in self.at(pf)[:2])
        return OperatingPoint(None, pf, pd, ps, threshold)


class Objective:
    """The tree's cost, as a share of the cost of passing nothing, with its gradient in the gates' pf."""

    def __init__(self, problem: Problem) -> None:
        self.nodes = problem.top_down
        number = {node.name: index for index, node in enumerate(self.nodes)}
        self.names = [name for node in self.nodes for name in node.gate_names]
        self.curves = [_Curve(node, side) for node in self.nodes for side in (0, 1)]
        self.gates = [
            (index, node.share(side), None if gate.next is None else number[gate.next], gate)
            for index, node in enumerate(self.nodes)
            for side, gate in enumerate(node.gates)
        ]
        self.closed = tree_cost(Problem(problem.nodes), dict.fromkeys(self.names, (0.0, 0.0, 0.0)))

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        flows = [(0.0, 1.0)] * len(self.nodes)
        rates = [(pf, *curve.at(pf)) for curve, pf in zip(self.curves, point.tolist(), strict=True)]
        for (node, share, child, _), (pf, pd, ps, _, _) in zip(self.gates, rates, strict=True):
            if child is not None:
                strays, goodput = flows[node]
                flows[child] = (ps * strays + (1 - share) * pf * goodput, share * pd * goodput)
        lines = [[node.work, node.work] for node in self.nodes]
        gradient = []
        for (node, share, child, gate), rate in zip(reversed(self.gates), reversed(rates), strict=True):
            pf, pd, ps, pd_slope, ps_slope = rate
            wrong, right = (gate.false_alarm, -gate.miss) if child is None else lines[child]
            strays, goodput = flows[node]
            lines[node][0] += ps * wrong
            lines[node][1] += (1 - share) * pf * wrong + share * pd * right
            gradient.append(
                wrong * (ps_slope * strays + (1 - share) * goodput) + right * share * pd_slope * goodput
            )
        scale = self.closed or 1.0
        return (self.closed + lines[0][1] - self.nodes[0].work) / scale, np.array(gradient[::-1]) / scale


def solve_centralized(problem: Problem, starts: int, seed: int) -> Solution:
    """Run SLSQP from random starts. Gives the best answer, with the average cost of all."""
    from scipy.optimize import minimize

    if len(problem.nodes) > MAX_NODES:
        raise UsageError(
            f"Strategy 'centralized' takes at most {MAX_NODES} nodes, not {len(problem.nodes):,}. "
            "Use 'exact', which is quicker and never worse."
        )
    if starts < 1 or seed < 0:
        raise UsageError(
            f"starts is {starts} and seed is {seed}. Give at least 1 start, and a seed of 0 or more."
        )
    objective, random = Objective(problem), np.random.default_rng(seed)
    bounds = np.array([(curve.pf[0], curve.pf[-1]) for curve in objective.curves])
    best, total = Solution("centralized", math.inf, {}), 0.0
    with progress("SQP starts", starts) as advance:
        for _ in range(starts):
            start = random.uniform(*bounds.T)
            options = {"maxiter": 1000}  # The default of 100 stops most starts before they converge.
            end = minimize(objective, start, jac=True, method="SLSQP", bounds=bounds, options=options).x
            end = np.clip(np.where(np.isfinite(end), end, start), *bounds.T).tolist()
            gates = dict(zip(objective.names, map(_Curve.point, objective.curves, end), strict=True))
            cost = tree_cost(problem, {name: (point.pf, point.pd, point.ps) for name, point in gates.items()})
            total += cost
            if cost < best.cost:
                best = Solution("centralized", cost, gates)
            advance(1)
    in_order = {name: best.gates[name] for node in problem.nodes for name in node.gate_names}
    return Solution("centralized", best.cost, in_order, average_cost=total / starts)
