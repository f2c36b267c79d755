"""The nodes that each foresighted gate looks ahead to, from what a user asks for."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

from foresift.errors import UsageError, suggest
from foresift.tuning.problem import Problem

Coalitions = Mapping[str, int | Sequence[str]]
"""A depth or node names, by the name of a gate."""


@dataclass(frozen=True)
class Coalition:
    """The nodes that a gate looks ahead to: `depth` levels of them (None: all), or only those `named`."""

    depth: int | None = None
    named: frozenset[str] | None = None

    def holds(self, node: str, level: int) -> bool:
        """Whether a node belongs, given its level below the gate; the node that the gate feeds is at 1."""
        return (self.depth is None or level <= self.depth) and (self.named is None or node in self.named)


def parse_coalitions(texts: Iterable[str], nodes: Container[str]) -> Coalitions:
    """Read `GATE=DEPTH` or `GATE=NODE,NODE`. A number that is the name of one of `nodes` means that node."""
    coalitions: dict[str, int | Sequence[str]] = {}
    for text in texts:
        gate, _, wish = (part.strip() for part in text.partition("="))
        if not wish or gate in coalitions:
            raise UsageError(f"Coalition {text!r}: give each gate once, as GATE=DEPTH or GATE=NODE,NODE.")
        is_depth = wish.isdecimal() and wish not in nodes
        coalitions[gate] = int(wish) if is_depth else [name.strip() for name in wish.split(",")]
    return coalitions


def resolve_coalitions(problem: Problem, depth: int | None, asked: Coalitions | None) -> dict[str, Coalition]:
    """The coalition of each foresighted gate; myopic gates are left out.

    Gates that are not in `asked` take `depth`. Without a depth they look down to the leaves if `asked` is
    empty, and are myopic otherwise.
    """
    asked = asked or {}
    gates = {
        name: (node.name, gate.next)
        for node in problem.nodes
        for name, gate in zip(node.gate_names, node.gates, strict=True)
    }
    default = Coalition(0 if asked else None) if depth is None else _of_depth("depth", depth)
    coalitions = dict.fromkeys(gates, default)
    for name, wish in asked.items():
        if name not in gates:
            raise UsageError(f"coalitions: there is no gate {name!r}.{suggest(name, gates)}")
        place = f"The coalition of gate {name!r}"
        if isinstance(wish, Sequence):
            coalitions[name] = _of_names(
                problem, place, [wish] if isinstance(wish, str) else wish, *gates[name]
            )
        else:
            coalitions[name] = _of_depth(place, wish)
    return {
        name: coalition
        for name, coalition in coalitions.items()
        if (child := gates[name][1]) is not None and coalition.holds(child, 1)
    }


def watch_distances(problem: Problem, coalitions: Mapping[str, Coalition]) -> dict[str, int]:
    """For each node, the number of edges up to the farthest gate whose coalition holds it."""
    watchers: dict[str, list[tuple[Coalition, int]]] = {problem.nodes[0].name: []}
    distances = {}
    for node in problem.top_down:
        above = watchers.pop(node.name)
        distances[node.name] = above[0][1] if above else 0
        for name, gate in zip(node.gate_names, node.gates, strict=True):
            if gate.next is not None:
                unbounded = bool(above) and above[0][0] == Coalition()  # It outlasts all nearer ones.
                candidates = (
                    [*above, (coalitions[name], 0)] if name in coalitions and not unbounded else above
                )
                watchers[gate.next] = [
                    (coalition, level + 1)
                    for coalition, level in candidates
                    if coalition.holds(gate.next, level + 1)
                ]
    return distances


def _of_depth(place: str, depth: int) -> Coalition:
    if not isinstance(depth, Integral) or depth < 0:
        raise UsageError(f"{place} is {depth!r}. A depth is a whole number of levels, 0 or more.")
    return Coalition(depth=int(depth))


def _of_names(problem: Problem, place: str, names: Sequence[str], own: str, child: str | None) -> Coalition:
    """The gate's own node may be listed, as in the paper. Others must be joined to it through members."""
    members = frozenset(names) - {own}
    for name in sorted(members):
        if name not in problem.named:
            raise UsageError(f"{place} names {name!r}, which is no node.{suggest(name, problem.named)}")
        if name != child and problem.parents.get(name) not in members:
            raise UsageError(
                f"{place} names {name!r}, which is not joined to the gate. "
                "Name only nodes below the gate, with every node on the way to them."
            )
    return Coalition(named=members)
