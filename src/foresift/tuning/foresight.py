"""A node's part in other gates' coalitions: it answers myopically, and asks its children for the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from foresift.tuning.messages import Answer, Message, Outlook, Question, Ticket
from foresift.tuning.problem import Node
from foresift.tuning.rates import pull, push

_BLOCK = 256  # Flows priced at once, which bounds memory for gates with many actions.


def own_line(outlook: Outlook) -> tuple[float, float]:
    """The line of a gate's own cost, on its output."""
    return outlook.false_alarm + outlook.work, outlook.work - outlook.miss


def myopic_actions(lines: np.ndarray, flows: np.ndarray) -> np.ndarray:
    """The action of least own cost (lines: 2 x actions) for each flow (2 x flows)."""
    if flows.shape[1] > _BLOCK:
        return np.concatenate([myopic_actions(lines, half) for half in np.array_split(flows, 2, axis=1)])
    # No matrix product: its rounding varies with the shape, and a tie must fall the same way in every call.
    return (flows[0, :, None] * lines[0] + flows[1, :, None] * lines[1]).argmin(axis=1)


@dataclass
class Member:
    """Holds, for each open question, the costs so far by side; None marks a child that has yet to answer."""

    open: dict[Ticket, tuple[Question, list[np.ndarray | None]]] = field(default_factory=dict)

    def ask(
        self, node: Node, matrices: Sequence[np.ndarray], outlooks: Sequence[Outlook], question: Question
    ) -> list[Message]:
        """Take a question from the parent, given each gate's matrix and the outlook below it."""
        out: list[Message] = []
        parts: list[np.ndarray | None] = []
        level = question.level + 1
        for gate, matrix, line in zip(node.gates, matrices, map(own_line, outlooks), strict=True):
            actions = myopic_actions(pull(matrix, line), question.flows)
            flows = push(matrix.take(actions, axis=1), *question.flows)
            if gate.next and question.coalition.holds(gate.next, level) and flows.max() > question.negligible:
                out.append(replace(question, sender=node.name, receiver=gate.next, flows=flows, level=level))
                parts.append(None)
            else:
                parts.append(line[0] * flows[0] + line[1] * flows[1])
        self.open[question.ticket] = (question, parts)
        return out or self._close(node, question.ticket)

    def hear(self, node: Node, side: int, answer: Answer) -> list[Message]:
        """Take a child's answer. One that nobody waits for is dropped."""
        if answer.ticket not in self.open:
            return []
        self.open[answer.ticket][1][side] = answer.costs
        return self._close(node, answer.ticket)

    def _close(self, node: Node, ticket: Ticket) -> list[Message]:
        question, (yes, no) = self.open[ticket]
        if yes is None or no is None:
            return []
        del self.open[ticket]
        return [Answer(node.name, question.sender, ticket, yes + no + node.work * question.flows.sum(axis=0))]
