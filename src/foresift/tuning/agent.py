"""The node agent: one state machine for `myopic`, `foresighted` and `exact`, whatever carries its messages.

Reports go up: a node that has heard from its children sends its derived costs, with its envelope under
`exact`. Supplies go down: a node that knows its input picks each gate's action and passes the flow on. A
foresighted gate first asks its coalition what each action would cost. A message is sent only if it differs
from the last.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from foresift.errors import UsageError
from foresift.tuning.envelope import Envelope, Outlet, node_envelope, sample_gate
from foresift.tuning.foresight import Member, myopic_actions, own_line
from foresift.tuning.messages import (
    Answer,
    Coalition,
    Message,
    Outlook,
    Question,
    Rejoin,
    Report,
    Stamp,
    Supply,
    Ticket,
)
from foresift.tuning.problem import Node
from foresift.tuning.rates import pull, push, transfer

_NEGLIGIBLE = 1e-30  # This share of a flow is lost in rounding, so deep coalitions need not follow it.


@dataclass(frozen=True)
class Role:
    """A node's place in the tree and its part in the strategy.

    The root has no `parent` and is given the stream's `rate`. Under `exact`, envelopes are sampled at
    `resolution` purities, or kept `whole`. Otherwise each gate has one of `coalitions` or is myopic, and
    `watched` counts the edges up to the farthest gate whose coalition holds this node.
    """

    parent: str | None
    rate: float = 0.0
    resolution: int | None = None
    whole: bool = False
    coalitions: tuple[Coalition | None, Coalition | None] = (None, None)
    watched: int = 0


@dataclass(frozen=True)
class Decision:
    """The actions of a node's yes and no gates. Under `exact`, the root adds the tree's lower bound."""

    actions: tuple[int, int]
    lower_bound: float | None = None


class Agent:
    """Holds one node's curves and costs. Each method returns the messages to deliver.

    Messages may arrive in any order and more than once. In a first negotiation each agent settles once, for
    good. After an update or a restart, the negotiation is over when no message is left to deliver.
    """

    def __init__(self, node: Node, role: Role) -> None:
        self.node = node
        self.role = role
        self._life = self._count = 0
        self._stamps: dict[str, Stamp] = {}
        self._flow = (0.0, role.rate) if role.parent is None else None
        self._below: dict[int, Outlook] = {}
        self._actions: dict[int, int] = {}
        self._tickets: dict[int, Ticket] = {}
        self._report: Report | None = None
        self._supplies: dict[int, Supply] = {}
        self._member = Member()
        self._read_node()

    @property
    def name(self) -> str:
        """The node's name, which messages use as its address."""
        return self.node.name

    @property
    def settled(self) -> bool:
        """Whether both gates have chosen, given all that the agent has heard."""
        return len(self._actions) == 2

    @property
    def decision(self) -> Decision | None:
        """What the gates have chosen, once the agent has settled."""
        if not self.settled:
            return None
        bound = None
        if self.role.parent is None and self.role.resolution is not None:
            gates = sum(sample_gate(self._outlet(side), np.array([[0.0, 1.0]]))[0].item() for side in (0, 1))
            bound = self.role.rate * (gates + self.node.work + self._derived_costs()[0])
        return Decision((self._actions[0], self._actions[1]), bound)

    def start(self, life: int = 0) -> list[Message]:
        """Begin. An agent that replaces a lost one needs a greater `life` than that one had."""
        self._life = life
        neighbours = (self.role.parent, self.node.yes.next, self.node.no.next) if life else ()
        out: list[Message] = [Rejoin(self.name, other) for other in neighbours if other is not None]
        return out + self._reconsider(0, 1)

    def update(self, node: Node) -> list[Message]:
        """Take new curves, costs, `phi` or `work` for this node."""
        if (node.name, node.yes.next, node.no.next) != (self.name, self.node.yes.next, self.node.no.next):
            raise UsageError(
                f"An update to node {self.name!r} must keep its name and the nodes that it feeds."
            )
        self.node = node
        self._read_node()
        return self._reconsider(0, 1)

    def receive(self, message: Message) -> list[Message]:
        """Take a message from the parent or a child."""
        side = int(message.sender == self.node.no.next)
        newest = isinstance(message, Report | Supply) and self._note_stamp(message)
        match message:
            case Report(outlook=outlook) if newest and outlook != self._below.get(side):
                self._below[side] = outlook
                return self._reconsider(side)
            case Report(stale=stale) if stale:
                asked = self._choose(side) if self.role.coalitions[side] else []
                return asked + (self._send_report(self._report.outlook, stale - 1) if self._report else [])
            case Supply(flow=flow) if newest and flow != self._flow:
                self._flow = flow
                return self._choose(0) + self._choose(1)
            case Question() if len(self._below) == 2:  # Else it has restarted, and will be asked again.
                return self._member.ask(self.node, self._matrices, (self._below[0], self._below[1]), message)
            case Answer() if message.ticket == self._tickets.get(side):
                return self._commit(side, int(message.costs.argmin()))
            case Answer():
                return self._member.hear(self.node, side, message)
            case Rejoin():
                last = self._report if message.sender == self.role.parent else self._supplies.get(side)
                return [] if last is None else [last]
        return []

    def _read_node(self) -> None:
        self._matrices = transfer(self.node, 0), transfer(self.node, 1)
        for side, gate in enumerate(self.node.gates):
            if gate.next is None:
                self._below[side] = Outlook(gate.miss, gate.false_alarm, 0.0, None)

    def _note_stamp(self, message: Report | Supply) -> bool:
        """Whether a message is later than all others from its sender."""
        if newest := message.stamp > self._stamps.get(message.sender, (-1, 0)):
            self._stamps[message.sender] = message.stamp
        return newest

    def _stamp(self) -> Stamp:
        self._count += 1
        return self._life, self._count

    def _derived_costs(self) -> tuple[float, float]:
        phi, yes, no = self.node.phi, self._below[0], self._below[1]
        return phi * yes.miss + (1 - phi) * no.miss, phi * yes.false_alarm + (1 - phi) * no.false_alarm

    def _outlet(self, side: int) -> Outlet:
        outlook = self._below[side]
        return self._matrices[side], outlook.envelope or own_line(outlook)

    def _reconsider(self, *sides: int) -> list[Message]:
        """Report upward and choose again, after a change in the node's own data or below the given sides."""
        out: list[Message] = []
        if len(self._below) == 2 and self.role.parent is not None:
            was_known = self._report is not None or self._life > 0
            envelope = None
            if self.role.resolution is not None:
                outlets = self._outlet(0), self._outlet(1)
                envelope = node_envelope(outlets, self.node.work, self.role.resolution, self.role.whole)
            outlook = Outlook(*self._derived_costs(), self.node.work, envelope)
            out = self._send_report(outlook, self.role.watched if was_known else 0)
        for side in sides:
            out += self._choose(side)
        return out

    def _send_report(self, outlook: Outlook, stale: int) -> list[Message]:
        if self.role.parent is None or (self._report and not stale and outlook == self._report.outlook):
            return []
        self._report = Report(self.name, self.role.parent, self._stamp(), outlook, stale)
        return [self._report]

    def _choose(self, side: int) -> list[Message]:
        """Pick a gate's action, or ask its coalition."""
        if self._flow is None or side not in self._below:
            return []
        matrix, below = self._outlet(side)
        child, coalition = self.node.gates[side].next, self.role.coalitions[side]
        if isinstance(below, Envelope):
            strays, goodput = push(matrix, *self._flow)
            lines = below.best_lines(strays, goodput)
            return self._commit(side, int((lines[0] * strays + lines[1] * goodput).argmin()))
        if child is None or coalition is None:
            flows = np.array(self._flow)[:, None]
            return self._commit(side, myopic_actions(pull(matrix, below), flows).item())
        self._actions.pop(side, None)
        self._tickets[side] = ticket = (self.name, self._stamp())
        flows = push(matrix, *self._flow)
        return [Question(self.name, child, ticket, flows, coalition, 1, _NEGLIGIBLE * sum(self._flow))]

    def _commit(self, side: int, action: int) -> list[Message]:
        """Settle a gate, and pass its flow on if that has changed."""
        self._actions[side] = action
        self._tickets.pop(side, None)
        if (child := self.node.gates[side].next) is None or self._flow is None:
            return []
        strays, goodput = push(self._matrices[side][:, action], *self._flow).tolist()
        if side in self._supplies and self._supplies[side].flow == (strays, goodput):
            return []
        self._supplies[side] = Supply(self.name, child, self._stamp(), (strays, goodput))
        return [self._supplies[side]]
