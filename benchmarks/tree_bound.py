"""The paper's analysis of one level of foresight (its equations 6 to 13).

The elementary subtree is a gate c, the node i that it feeds, and the nodes j and k after i's yes and no
gates, which end in leaves. Here c is the yes gate of a problem's root. It is myopic in one case and
foresighted over {i} in the other; every other gate is myopic in both.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from foresift.errors import UsageError
from foresift.tuning.problem import Gate, Node, Problem
from foresift.tuning.rates import Solution, pull, push, transfer
from foresift.tuning.solver import solve


@dataclass(frozen=True)
class Branch:
    """What foresight changes at j or at k.

    `throughput` and `goodput` are the changes in its input (dt, dg). At its myopic actions its cost is
    `throughput_price` t - `goodput_price` g + a constant (Q^D, Q^N). `upper` and `lower` are R_A and R_C at
    j, or R_B and R_D at k, and are NaN where they divide by zero. `between` says whether dt/dg lies between
    them.
    """

    throughput: float
    goodput: float
    throughput_price: float
    goodput_price: float
    upper: float
    lower: float
    between: bool


@dataclass(frozen=True)
class Analysis:
    """The branches j and k, and the `gain` in the tree's cost from foresight."""

    branches: tuple[Branch, Branch]
    gain: float

    @property
    def change(self) -> float:
        """D, the change in cost if j and k kept their actions. Choosing again can only help: gain >= -D."""
        return sum(b.throughput_price * b.throughput - b.goodput_price * b.goodput for b in self.branches)


@dataclass(frozen=True)
class Frequencies:
    """Over random subtrees: how often foresight `wins` and `loses`, Pr(D < 0), and equation 13's value."""

    wins: float
    loses: float
    bound: float
    paper_bound: float


def analyse(
    problem: Problem, coalition_slacks: tuple[float, float] = (0.0, 0.0), end_slack: float = 0.0
) -> Analysis:
    """Compare the two cases. The slacks are those of equation 6, for j and k, and that of equation 9."""
    root = problem.nodes[0]
    middle, ends = _subtree(problem)
    myopic = solve(problem, "myopic")
    foresighted = solve(problem, "foresighted", coalitions={root.gate_names[0]: 1})
    branches = []
    for side, end in enumerate(ends):
        before, after = (
            push(_chosen(case, middle, side), *push(_chosen(case, root, 0), 0.0, problem.rate))
            for case in (myopic, foresighted)
        )
        line = np.sum(
            [pull(_chosen(myopic, end, s), (g.false_alarm, -g.miss)) for s, g in enumerate(end.gates)], 0
        )
        sign = -1 if side else 1
        branches.append(_branch(end, after - before, line, sign * coalition_slacks[side], sign * end_slack))
    return Analysis((branches[0], branches[1]), myopic.cost - foresighted.cost)


def estimate_bounds(
    trials: int, seed: int = 0, coalition_slacks: tuple[float, float] = (0.0, 0.0), end_slack: float = 0.0
) -> Frequencies:
    """Analyse `trials` random subtrees."""
    random = np.random.default_rng(seed)
    cases = [analyse(random_subtree(random), coalition_slacks, end_slack) for _ in range(trials)]
    gains, changes = np.array([(case.gain, case.change) for case in cases]).T
    between = np.mean([[branch.between for branch in case.branches] for case in cases], axis=0)
    shares = np.mean([gains > 0, gains < 0, changes < 0], axis=1).tolist()
    return Frequencies(shares[0], shares[1], shares[2], float(1 - between.prod()))


def random_subtree(random: np.random.Generator, actions: int = 40) -> Problem:
    """Draw phi from 0.1 to 0.9, the binormal curves' d' from 0.5 to 3, and costs from 1/4 to 4."""
    cuts = np.linspace(4.5, -3, actions - 2)

    def curve(apart: float) -> list[float]:
        return [0.0, *(NormalDist(cut).cdf(apart) for cut in cuts), 1.0]

    def gate(end: str) -> Gate:
        pf, pd = np.array([curve(0), curve(random.uniform(0.5, 3))])
        if end in ("i", "j", "k"):
            return Gate(pf, pd, next=end)
        miss, false_alarm = 4 ** random.uniform(-1, 1, 2)
        return Gate(pf, pd, leaf=end, miss=miss, false_alarm=false_alarm)

    shape = {"c": ("i", "rest"), "i": ("j", "k"), "j": ("j1", "j2"), "k": ("k1", "k2")}
    return Problem(
        tuple(Node(name, random.uniform(0.1, 0.9), gate(yes), gate(no)) for name, (yes, no) in shape.items())
    )


def _subtree(problem: Problem) -> tuple[Node, list[Node]]:
    def fed(gates: list[Gate]) -> list[Node]:
        return [problem.named[gate.next] for gate in gates if gate.next is not None]

    middle = fed([problem.nodes[0].yes])
    ends = fed([gate for node in middle for gate in node.gates])
    if (
        len(ends) != 2
        or fed([gate for node in ends for gate in node.gates])
        or any(n.work for n in middle + ends)
    ):
        raise UsageError(
            f"Gate {problem.nodes[0].gate_names[0]!r} must feed a node whose gates both feed nodes that "
            "end in leaves. None of the three may have 'work'."
        )
    return middle[0], ends


def _chosen(solution: Solution, node: Node, side: int) -> np.ndarray:
    return transfer(node, side)[:, solution.gates[node.gate_names[side]].action]


def _branch(
    end: Node, change: np.ndarray, line: np.ndarray, coalition_slack: float, end_slack: float
) -> Branch:
    """Equations 7 and 10, or with negated slacks 8 and 11."""
    throughput, goodput = float(change.sum()), float(change[1])
    throughput_price, goodput_price = float(line[0]), float(line[0] - line[1])
    false_alarm = end.phi * end.yes.false_alarm + (1 - end.phi) * end.no.false_alarm
    miss = end.phi * end.yes.miss + (1 - end.phi) * end.no.miss
    most = (false_alarm + miss) * goodput - coalition_slack
    least = goodput_price * goodput + end_slack
    upper = most / (false_alarm * goodput) if false_alarm * goodput else math.nan
    lower = least / (throughput_price * goodput) if throughput_price * goodput else math.nan
    # Multiplied out, the test needs no case for a falling or an unchanged goodput.
    between = bool(false_alarm * throughput <= most and throughput_price * throughput >= least)
    return Branch(throughput, goodput, throughput_price, goodput_price, upper, lower, between)
