"""Problems and evidence made for the tests, and an oracle that shares no code with the package."""

import itertools
from statistics import NormalDist

import numpy as np

from foresift.tree import BinaryTree, Costs
from foresift.tuning import Gate, Node, Problem
from foresift.tuning.evidence import Evidence


def random_tree(random, leaves, balanced=False):
    feeds, sizes, count = [], [leaves], itertools.count()
    for size in sizes:
        left = size // 2 if balanced else int(random.integers(1, size))
        for part in (left, size - left):
            feeds.append(~next(count) if part == 1 else len(sizes))
            if part > 1:
                sizes.append(part)
    return BinaryTree(
        tuple(f"n{node}" for node in range(leaves - 1)),
        tuple(f"l{leaf}" for leaf in range(leaves)),
        tuple(feeds),
    )


def random_problem(seed, leaves, actions, rough=False, balanced=False):
    """Binormal curves; or, if `rough`, unordered ones with ties, zeros, measured strays and work."""
    random, normal = np.random.default_rng(seed), NormalDist()
    tree = random_tree(random, leaves, balanced)
    pf = np.linspace(0, 1, actions) ** 2

    def gate(end):
        if rough:
            curve = dict(zip(("pf", "pd", "ps"), random.random((3, actions)).round(1), strict=True))
            if random.random() < 0.5:
                del curve["ps"]
        else:
            apart = random.uniform(1, 3)
            curve = {"pf": pf, "pd": [normal.cdf(normal.inv_cdf(x) + apart) if 0 < x < 1 else x for x in pf]}
        if end >= 0:
            return Gate(**curve, next=tree.nodes[end])
        miss, false_alarm = random.integers(0, 6, 2) if rough else (random.uniform(1, 8), 1)
        return Gate(**curve, leaf=tree.leaves[~end], miss=float(miss), false_alarm=float(false_alarm))

    nodes = [
        Node(
            name,
            round(random.random(), 1) if rough else random.uniform(0.2, 0.8),
            gate(tree.feeds[2 * index]),
            gate(tree.feeds[2 * index + 1]),
            random.choice([0, 0.1]) if rough else 0.0,
        )
        for index, name in enumerate(tree.nodes)
    ]
    return Problem(tuple(nodes), rate=2.5 if rough else 1.0)


def step(node, side, action, t, g):
    """Equation 1, in throughput and goodput."""
    gate, s = (node.no, 1 - node.phi) if side else (node.yes, node.phi)
    pf, pd = gate.pf[action], gate.pd[action]
    ps = gate.ps[action] if gate.ps is not None else pd if side else pf
    return s * pd * g + (1 - s) * pf * g + ps * (t - g), s * pd * g, s


def cost_of(problem, actions):
    """Equations 2 and 3. Each action may be an array."""

    def below(node, t, g, due):
        total = node.work * t
        for side, gate in enumerate(node.gates):
            t2, g2, s = step(node, side, actions[node.gate_names[side]], t, g)
            if gate.next is None:
                total = total + (t2 - g2) * gate.false_alarm + (s * due - g2) * gate.miss
            else:
                total = total + below(problem.named[gate.next], t2, g2, s * due)
        return total

    return below(problem.nodes[0], problem.rate, problem.rate, problem.rate)


def brute_force(problem):
    sizes = {
        name: len(gate.pf) for n in problem.nodes for name, gate in zip(n.gate_names, n.gates, strict=True)
    }
    grids = np.meshgrid(*map(np.arange, sizes.values()), sparse=True)
    return cost_of(problem, dict(zip(sizes, grids, strict=True))).min()


def actions_of(solution):
    return {name: point.action for name, point in solution.gates.items()}


def make_evidence(seed, items, leaves=8, joint=True, apart=2.5, costs=None, bias=0.0):
    """Each leaf lifts one feature. Joint scores are the true posteriors, unless `bias` tilts them."""
    random = np.random.default_rng(seed)
    tree = random_tree(random, leaves, balanced=True)
    truth = random.integers(leaves, size=items)
    features = random.normal(size=(items, leaves)) + apart * np.eye(leaves)[truth]
    odds = np.exp(apart * features + bias * (np.arange(leaves) % 2))
    scores = tree.gather(odds / odds.sum(axis=1, keepdims=True))
    if not joint:
        signed = np.log(scores[:, 0::2] / scores[:, 1::2]) / 4
        scores = np.stack([signed, -signed], axis=2).reshape(items, -1)
    return Evidence(
        tree, scores, truth, np.ones(items), np.arange(items) % 5, costs or Costs.uniform(leaves), joint
    )
