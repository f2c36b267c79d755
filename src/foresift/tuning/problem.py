"""A tree of gates with their DET curves and costs: what every strategy of the rate model starts from.

The fields bear the names of the problem file, which are the paper's symbols: `phi` is the share of a node's
good items that belong to its yes gate, and `pd`, `pf` and `ps` are the rates at which a gate passes its own
items, its sibling's items, and strays (items that do not belong at the node at all).
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from foresift.errors import UsageError, suggest
from foresift.tuning.problem_file import MAX_NODES, SIDES, read_fields

MAX_ACTIONS = 5_000
MAX_AMOUNT = 1e15


@dataclass(frozen=True, eq=False)
class Gate:
    """One side of a node: it feeds the node `next` or ends in `leaf`. Entry i of each array is action i."""

    pf: np.ndarray
    pd: np.ndarray
    ps: np.ndarray | None = None
    threshold: np.ndarray | None = None
    next: str | None = None
    leaf: str | None = None
    miss: float = 1.0
    false_alarm: float = 1.0

    def __post_init__(self) -> None:
        for field in ("pf", "pd", "ps", "threshold"):
            if (values := getattr(self, field)) is not None:
                object.__setattr__(self, field, np.asarray(values, dtype=float))


@dataclass(frozen=True, eq=False)
class Node:
    """One binary classifier. `work` is the price of each item that reaches it."""

    name: str
    phi: float
    yes: Gate
    no: Gate
    work: float = 0.0

    def __post_init__(self) -> None:
        _check_amount(f"Node {self.name!r}", "phi", self.phi, 1)
        _check_amount(f"Node {self.name!r}", "work", self.work)
        for name, gate in zip(self.gate_names, self.gates, strict=True):
            _check_gate(f"Gate {name!r}", gate)

    @property
    def gates(self) -> tuple[Gate, Gate]:
        """The yes gate and the no gate. A `side` is an index into this pair."""
        return self.yes, self.no

    @property
    def gate_names(self) -> tuple[str, str]:
        """The gates' names, such as `team.yes`."""
        return f"{self.name}.yes", f"{self.name}.no"

    def share(self, side: int) -> float:
        """The share of the node's good items that belong to a gate."""
        return 1 - self.phi if side else self.phi

    def stray_rates(self, side: int) -> np.ndarray:
        """A gate's `ps`. Where it is not given, strays behave like the no side's items, as in the paper."""
        gate = self.gates[side]
        if gate.ps is not None:
            return gate.ps
        return gate.pd if side else gate.pf


@dataclass(frozen=True, eq=False)
class Problem:
    """The nodes, the root first, and the rate of the stream that enters it."""

    nodes: tuple[Node, ...]
    rate: float = 1.0

    def __post_init__(self) -> None:
        if not 1 <= len(self.nodes) <= MAX_NODES:
            raise UsageError(f"The problem has {len(self.nodes):,} nodes; it needs 1 to {MAX_NODES:,}.")
        _check_amount("The problem", "rate", self.rate)
        if len(self.top_down) < len(self.nodes):
            reached = {node.name for node in self.top_down}
            lost = next(node.name for node in self.nodes if node.name not in reached)
            raise UsageError(
                f"Node {lost!r} cannot be reached from the root, {self.nodes[0].name!r}. "
                "Name it in a gate's 'next', or list it first if it is the root."
            )

    @classmethod
    def from_json(cls, path: str | os.PathLike[str]) -> Problem:
        """Read a problem file."""
        try:
            fields = read_fields(Path(path))
            nodes = (Node(**node | {side: Gate(**node[side]) for side in SIDES}) for node in fields["nodes"])
            return cls(tuple(nodes), fields.get("rate", 1.0))
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None

    @cached_property
    def named(self) -> dict[str, Node]:
        """The nodes by name."""
        named: dict[str, Node] = {}
        for node in self.nodes:
            if node.name in named:
                gates = " and ".join(map(repr, node.gate_names))
                raise UsageError(f"Two nodes are named {node.name!r}, so gates {gates} repeat. Rename one.")
            named[node.name] = node
        return named

    @cached_property
    def parents(self) -> dict[str, str]:
        """The node above each node but the root."""
        parents: dict[str, str] = {}
        ends: dict[tuple[str | None, str | None], str] = {}
        for node in self.nodes:
            for name, gate in zip(node.gate_names, node.gates, strict=True):
                if (other := ends.setdefault((gate.next, gate.leaf), name)) != name:
                    end = f"leaf {gate.leaf!r}" if gate.next is None else f"node {gate.next!r}"
                    raise UsageError(f"Gate {name!r} leads to {end}, as gate {other!r} does. Only one may.")
                if gate.next is None:
                    continue
                if gate.next not in self.named:
                    nearest = suggest(gate.next, self.named)
                    raise UsageError(f"Gate {name!r}: 'next' is {gate.next!r}, which is no node.{nearest}")
                if gate.next == self.nodes[0].name:
                    raise UsageError(
                        f"Gate {name!r} leads to {gate.next!r}, the first node. List the root first."
                    )
                parents[gate.next] = node.name
        return parents

    @cached_property
    def top_down(self) -> list[Node]:
        """The nodes, parents before their children."""
        order = [self.named[self.nodes[0].name]]
        if self.parents:  # This also proves that no node is fed twice, so the walk ends.
            for node in order:
                order.extend(self.named[gate.next] for gate in node.gates if gate.next is not None)
        return order


def _check_amount(place: str, key: str, value: float, most: float = MAX_AMOUNT) -> None:
    if not 0 <= value <= most:
        raise UsageError(f"{place}: {key!r} is {value:g}. It must lie between 0 and {most:g}.")


def _check_gate(place: str, gate: Gate) -> None:
    if (gate.next is None) == (gate.leaf is None):
        raise UsageError(f"{place} needs either 'next' (the node that it feeds) or 'leaf', and not both.")
    _check_amount(place, "miss", gate.miss)
    _check_amount(place, "false_alarm", gate.false_alarm)
    if gate.pf.ndim != 1 or not 1 <= len(gate.pf) <= MAX_ACTIONS:
        raise UsageError(
            f"{place}: 'pf' has {gate.pf.size:,} values; it needs a list of 1 to {MAX_ACTIONS:,}."
        )
    for key in ("pf", "pd", "ps", "threshold"):
        if (values := getattr(gate, key)) is None:
            continue
        if values.shape != gate.pf.shape:
            raise UsageError(
                f"{place}: {key!r} has {values.size} values and 'pf' has {gate.pf.size}. Give one per action."
            )
        low, high = (-np.inf, np.inf) if key == "threshold" else (0, 1)
        if not (valid := (values >= low) & (values <= high)).all():
            index = int(valid.argmin())
            raise UsageError(
                f"{place}: {key}[{index}] is {values[index]}. It must lie between {low} and {high}."
            )
