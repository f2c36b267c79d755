"""What node agents say to their parent and children. Every message is plain data, and can be pickled."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from foresift.tuning.envelope import Envelope

Stamp = tuple[int, int]
"""The sender's life and a count within it. Of two messages on one subject, the later stamp holds."""

Ticket = tuple[str, Stamp]
"""Tells one question from all others: the node that asked it, and when."""


@dataclass(frozen=True)
class Coalition:
    """The nodes that a gate looks ahead to: `depth` levels of them (None: all), or only those `named`."""

    depth: int | None = None
    named: frozenset[str] | None = None

    def holds(self, node: str, level: int) -> bool:
        """Whether a node belongs, given its level below the gate; the node that the gate feeds is at 1."""
        return (self.depth is None or level <= self.depth) and (self.named is None or node in self.named)


@dataclass(frozen=True)
class Outlook:
    """What a node tells the gate above: its derived costs, its price, and under `exact` its envelope."""

    miss: float
    false_alarm: float
    work: float
    envelope: Envelope | None


@dataclass(frozen=True, eq=False)
class Message:
    """From one node to its parent or its child, both by name."""

    sender: str
    receiver: str


@dataclass(frozen=True, eq=False)
class Report(Message):
    """Upward: the sender's outlook. For `stale` edges up, answers that came through it no longer hold."""

    stamp: Stamp
    outlook: Outlook
    stale: int


@dataclass(frozen=True, eq=False)
class Supply(Message):
    """Downward: the flow, (strays, goodput), that the chosen action passes on."""

    stamp: Stamp
    flow: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Question(Message):
    """Downward: what would each of these flows (2 x flows) cost the coalition, if it answered myopically?

    The receiver is `level` edges below the asker. The question goes no deeper once every flow is
    `negligible`.
    """

    ticket: Ticket
    flows: np.ndarray
    coalition: Coalition
    level: int
    negligible: float


@dataclass(frozen=True, eq=False)
class Answer(Message):
    """Upward: the cost of each flow of a question."""

    ticket: Ticket
    costs: np.ndarray


@dataclass(frozen=True, eq=False)
class Rejoin(Message):
    """Either way: the sender has restarted, and needs the last report or supply again."""
