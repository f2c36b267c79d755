"""Meet nodes' capacities by pricing their work, so that load is shed where it costs least.

A price moves gates from one action to another, so the load jumps past a capacity and leaves part of it
unused. The gate that feeds the node is therefore set last, on replay, to the threshold that just fills the
node.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from foresift.errors import UsageError, suggest
from foresift.tree import BinaryTree
from foresift.tree.routing import passes
from foresift.tuning.evidence import Evidence, Tuned

Negotiation = Callable[[dict[str, float], dict[str, float]], Tuned]
"""Runs `exact` with prices on nodes and thresholds pinned on gates."""

_HALVINGS = 9  # Of a range of 1 to 10,000 on a log scale, which finds a price to within 2%.


def check_capacities(tree: BinaryTree, capacities: Mapping[str, float]) -> None:
    """Refuse a capacity for the root or an unknown node, or one that is no share."""
    for name, share in capacities.items():
        if name == tree.nodes[0]:
            raise UsageError(
                f"capacities: {name!r} is the root, which takes the whole stream. Name a node below it."
            )
        if name not in tree.nodes:
            raise UsageError(f"capacities: there is no node {name!r}.{suggest(name, tree.nodes[1:])}")
        if not 0 <= share <= 1:
            raise UsageError(f"capacities: {name!r} is {share}. Give a share of the stream, from 0 to 1.")


def meet_capacities(evidence: Evidence, capacities: Mapping[str, float], negotiate: Negotiation) -> Tuned:
    """The cheapest answer found whose replayed load on each node is within its capacity."""
    limits = {node: capacities[name] for node, name in enumerate(evidence.tree.nodes) if name in capacities}

    def fits(tuned: Tuned, nodes: Mapping[int, float]) -> bool:
        return all(
            evidence.weights @ _reaching(evidence, tuned.thresholds, node)
            <= (share + 1e-12) * evidence.weights.sum()
            for node, share in nodes.items()
        )

    free = over = within = negotiate({}, {})
    if fits(free, limits):
        return free
    for node, share in limits.items():
        if fits(within, {node: share}):
            continue
        # No item is worth more than the dearest miss, so twice that price closes the gate.
        name, high = evidence.tree.nodes[node], 2 * float(evidence.costs.miss.max()) or 1.0
        low, over, within = high * 1e-4, within, negotiate({**within.work, name: high}, {})
        for _ in range(_HALVINGS):
            price = (low * high) ** 0.5
            if fits(trial := negotiate({**within.work, name: price}, {}), {node: share}):
                high, within = price, trial
            else:
                low, over = price, trial
    filled = [negotiate(within.work, _fill(evidence, tuned, limits)) for tuned in (within, over, free)]
    return min((tuned for tuned in (within, *filled) if fits(tuned, limits)), key=lambda tuned: tuned.cost)


def _path(tree: BinaryTree, node: int) -> list[int]:
    """The gates between a node and the root."""
    gates = []
    while node:
        gates.append(int(tree.parent_gates[node]))
        node = gates[-1] // 2
    return gates


def _reaching(evidence: Evidence, thresholds: np.ndarray, node: int) -> np.ndarray:
    gates = _path(evidence.tree, node)
    return np.logical_and.reduce(passes(evidence.scores[:, gates], thresholds[gates]), axis=1)


def _fill(evidence: Evidence, tuned: Tuned, limits: Mapping[int, float]) -> dict[str, float]:
    """Pin the gates above the limited nodes, so that each node which is priced or overloaded is just full."""
    tree, thresholds = evidence.tree, tuned.thresholds.copy()
    for node, share in limits.items():
        gate = tree.parent_gates[node]
        arriving = _reaching(evidence, thresholds, gate // 2)
        scores = evidence.scores[arriving, gate]
        order = np.argsort(-scores)
        room = (
            evidence.weights[arriving][order].cumsum().searchsorted(share * evidence.weights.sum(), "right")
        )
        if room < len(order):
            full = float(scores[order[room]]) if room else np.inf
            thresholds[gate] = full if tree.nodes[node] in tuned.work else max(full, thresholds[gate])
    return {tree.gates[gate]: float(thresholds[gate]) for node in limits for gate in _path(tree, node)}
