"""The tree of binary classifiers that stands for a taxonomy.

Nodes are numbered parents first, from the root at 0. Node `i` has the gates `2i` (yes) and `2i + 1` (no).
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foresift.tree.taxonomy import Concept, Taxonomy


@dataclass(frozen=True)
class BinaryTree:
    """`feeds[gate]` is the node that a gate feeds or, where negative, `~leaf` for the leaf it ends in."""

    nodes: tuple[str, ...]
    leaves: tuple[str, ...]
    feeds: tuple[int, ...]

    @cached_property
    def gates(self) -> tuple[str, ...]:
        """The gates' names, such as `team.yes`."""
        return tuple(f"{node}.{side}" for node in self.nodes for side in ("yes", "no"))

    @cached_property
    def leaf_gates(self) -> np.ndarray:
        """The gate that ends in each leaf."""
        gates = np.empty(len(self.leaves), dtype=np.intp)
        for gate, target in enumerate(self.feeds):
            if target < 0:
                gates[~target] = gate
        return gates

    @cached_property
    def parent_gates(self) -> np.ndarray:
        """The gate that feeds each node; -1 for the root."""
        gates = np.full(len(self.nodes), -1, dtype=np.intp)
        for gate, target in enumerate(self.feeds):
            if target >= 0:
                gates[target] = gate
        return gates

    @cached_property
    def _levels(self) -> list[np.ndarray]:
        """The nodes below the root, by depth."""
        feeds = np.array(self.feeds).reshape(-1, 2)
        levels, level = [], feeds[0]
        while len(level := level[level >= 0]):
            levels.append(level)
            level = feeds[level].ravel()
        return levels

    def gather(self, leaf_values: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """Combine, for each gate, the values of the leaves below it: (..., leaves) to (..., gates)."""
        values = np.zeros((*leaf_values.shape[:-1], len(self.feeds)), dtype=leaf_values.dtype)
        values[..., self.leaf_gates] = leaf_values
        for nodes in reversed(self._levels):
            values[..., self.parent_gates[nodes]] = combine(
                values[..., 2 * nodes], values[..., 2 * nodes + 1]
            )
        return values

    def accumulate(self, gate_values: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """Combine, for each gate, the values on the way from the root to it, its own included."""
        values = gate_values.copy()
        for nodes in self._levels:
            above = values[..., self.parent_gates[nodes]]
            for gates in (2 * nodes, 2 * nodes + 1):
                values[..., gates] = combine(above, values[..., gates])
        return values

    @cached_property
    def below(self) -> np.ndarray:
        """Whether each leaf lies below each gate (leaves x gates)."""
        return self.gather(np.eye(len(self.leaves), dtype=bool), np.logical_or)


def build_tree(
    taxonomy: Taxonomy, leaves: Sequence[Concept], centres: np.ndarray | None = None
) -> BinaryTree:
    """Make balanced binary nodes over `leaves`, two or more leaves of the taxonomy.

    `centres` holds a mean feature vector for each leaf; children of a wide concept whose centres are alike
    share a node. Without it, children are grouped in the order written.
    """
    number = {leaf: index for index, leaf in enumerate(leaves)}
    members: dict[Concept, list[int]] = {}
    for leaf, index in number.items():
        for depth in range(len(leaf) + 1):
            members.setdefault(leaf[:depth], []).append(index)
    names: list[str] = []
    feeds: list[int] = []
    uses: Counter[str] = Counter()

    def grow(owner: Concept, group: list[Concept]) -> int:
        while len(group) == 1:
            if group[0] in number:
                return ~number[group[0]]
            owner = group[0] if names else ()
            group = [child for child in taxonomy.children[group[0]] if child in members]
        base = name = taxonomy.name(owner)
        while uses[name]:
            uses[base] += 1
            name = f"{base}#{uses[base]}"
        uses[name] += 1
        node = len(names)
        names.append(name)
        feeds.extend((0, 0))
        first = np.arange(len(group)) < (len(group) + 1) // 2
        if centres is not None and len(group) > 2:
            first = _alike_half(np.stack([centres[members[child]].mean(axis=0) for child in group]))
        for side, chosen in enumerate((first, ~first)):
            feeds[2 * node + side] = grow(owner, [group[index] for index in np.flatnonzero(chosen)])
        return node

    grow((), [()])
    return BinaryTree(tuple(names), tuple(map(taxonomy.name, leaves)), tuple(feeds))


def _alike_half(points: np.ndarray) -> np.ndarray:
    """Split points into two halves by 2-means with equal sizes. The first point is in the marked half."""
    points = points - points.mean(axis=0)
    direction = points[np.argmax((points**2).sum(axis=1))]
    for _ in range(20):  # Power iteration: start along the widest spread.
        direction = points.T @ (points @ direction)
        direction = direction / (np.linalg.norm(direction) or 1.0)
    best, best_gap = np.zeros(len(points), dtype=bool), -1.0
    for size in sorted({len(points) // 2, (len(points) + 1) // 2}):
        axis = direction
        for _ in range(10):
            half = np.zeros(len(points), dtype=bool)
            half[np.argsort(-(points @ axis), kind="stable")[:size]] = True
            axis = points[half].mean(axis=0) - points[~half].mean(axis=0)
        if (gap := float(axis @ axis)) > best_gap:
            best, best_gap = half, gap
    return best if best[0] else ~best
