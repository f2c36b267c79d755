"""The node agent: one state machine for `myopic`, `foresighted` and `exact`, whatever carries its messages.

Reports go up: a node that has heard from its children sends its derived costs, with its envelope under
`exact`. Supplies go down: a node that knows its input picks each gate's action and passes the flow on. A
foresighted gate first asks its coalition what each action would cost. A message is sent only if it differs
from the last. Every message is plain data, and can be pickled.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from foresift.errors import UsageError
from foresift.tuning.coalitions import Coalition
from foresift.tuning.envelope import Envelope, Outlet, node_envelope, sample_gate
from foresift.tuning.problem import Node
from foresift.tuning.rates import pull, push, transfer

Stamp = tuple[int, int]
"""The sender's restarts so far, and a count since the last. Of two messages on one subject, the later stamp holds."""

Ticket = tuple[str, Stamp]
"""Tells one question from all others: the node that asked it, and when."""

_NEGLIGIBLE = 1e-30  # This share of a flow is lost in rounding, so deep coalitions need not follow it.

_BLOCK = 256  # Flows priced at once, which bounds memory for gates with many actions.


@dataclass(frozen=True)
class Outlook:
    """What a node tells the gate above: its derived costs, its price, and under `exact` its envelope."""

    miss: float
    false_alarm: float
    work: float
    envelope: Envelope | None


@dataclass(frozen=True, eq=False)
class NodeMessage:
    """From one node to its parent or its child, both by name."""

    sender: str
    receiver: str


@dataclass(frozen=True, eq=False)
class Report(NodeMessage):
    """Upward: the sender's outlook. For `stale` edges up, answers that came through it no longer hold."""

    stamp: Stamp
    outlook: Outlook
    stale: int


@dataclass(frozen=True, eq=False)
class Supply(NodeMessage):
    """Downward: the flow, (strays, goodput), that the chosen action passes on."""

    stamp: Stamp
    flow: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Question(NodeMessage):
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
class Answer(NodeMessage):
    """Upward: the cost of each flow of a question."""

    ticket: Ticket
    costs: np.ndarray


@dataclass(frozen=True, eq=False)
class Rejoin(NodeMessage):
    """Either way: the sender has restarted, and needs the last report or supply again."""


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
        self._restarts = self._count = 0
        self._stamps: dict[str, Stamp] = {}
        self._flow = (0.0, role.rate) if role.parent is None else None
        self._below: dict[int, Outlook] = {}
        self._actions: dict[int, int] = {}
        self._tickets: dict[int, Ticket] = {}
        self._report: Report | None = None
        self._supplies: dict[int, Supply] = {}
        self._member = _CoalitionMember()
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

    def start(self, restarts: int = 0) -> list[NodeMessage]:
        """Begin. An agent that replaces a lost one needs a greater `restarts` than that one had."""
        self._restarts = restarts
        neighbours = (self.role.parent, self.node.yes.next, self.node.no.next) if restarts else ()
        out: list[NodeMessage] = [Rejoin(self.name, other) for other in neighbours if other is not None]
        return out + self._reconsider(0, 1)

    def update(self, node: Node) -> list[NodeMessage]:
        """Take new curves, costs, `phi` or `work` for this node."""
        if (node.name, node.yes.next, node.no.next) != (self.name, self.node.yes.next, self.node.no.next):
            raise UsageError(
                f"An update to node {self.name!r} must keep its name and the nodes that it feeds."
            )
        self.node = node
        self._read_node()
        return self._reconsider(0, 1)

    def receive(self, message: NodeMessage) -> list[NodeMessage]:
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
        return self._restarts, self._count

    def _derived_costs(self) -> tuple[float, float]:
        phi, yes, no = self.node.phi, self._below[0], self._below[1]
        return phi * yes.miss + (1 - phi) * no.miss, phi * yes.false_alarm + (1 - phi) * no.false_alarm

    def _outlet(self, side: int) -> Outlet:
        outlook = self._below[side]
        return self._matrices[side], outlook.envelope or _own_line(outlook)

    def _reconsider(self, *sides: int) -> list[NodeMessage]:
        """Report upward and choose again, after a change in the node's own data or below the given sides."""
        out: list[NodeMessage] = []
        if len(self._below) == 2 and self.role.parent is not None:
            was_known = self._report is not None or self._restarts > 0
            envelope = None
            if self.role.resolution is not None:
                outlets = self._outlet(0), self._outlet(1)
                envelope = node_envelope(outlets, self.node.work, self.role.resolution, self.role.whole)
            outlook = Outlook(*self._derived_costs(), self.node.work, envelope)
            out = self._send_report(outlook, self.role.watched if was_known else 0)
        for side in sides:
            out += self._choose(side)
        return out

    def _send_report(self, outlook: Outlook, stale: int) -> list[NodeMessage]:
        if self.role.parent is None or (self._report and not stale and outlook == self._report.outlook):
            return []
        self._report = Report(self.name, self.role.parent, self._stamp(), outlook, stale)
        return [self._report]

    def _choose(self, side: int) -> list[NodeMessage]:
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
            return self._commit(side, _myopic_actions(pull(matrix, below), flows).item())
        self._actions.pop(side, None)
        self._tickets[side] = ticket = (self.name, self._stamp())
        flows = push(matrix, *self._flow)
        return [Question(self.name, child, ticket, flows, coalition, 1, _NEGLIGIBLE * sum(self._flow))]

    def _commit(self, side: int, action: int) -> list[NodeMessage]:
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


def _own_line(outlook: Outlook) -> tuple[float, float]:
    """The line of a gate's own cost, on its output."""
    return outlook.false_alarm + outlook.work, outlook.work - outlook.miss


def _myopic_actions(lines: np.ndarray, flows: np.ndarray) -> np.ndarray:
    """The action of least own cost (lines: 2 x actions) for each flow (2 x flows)."""
    if flows.shape[1] > _BLOCK:
        return np.concatenate([_myopic_actions(lines, half) for half in np.array_split(flows, 2, axis=1)])
    # No matrix product: its rounding varies with the shape, and a tie must fall the same way in every call.
    return (flows[0, :, None] * lines[0] + flows[1, :, None] * lines[1]).argmin(axis=1)


@dataclass
class _CoalitionMember:
    """A node's part in the coalitions of gates above it: it answers myopically, and asks its children for the rest.

    `open` holds each unanswered question with its costs by side; None marks a child that has yet to answer.
    """

    open: dict[Ticket, tuple[Question, list[np.ndarray | None]]] = field(default_factory=dict)

    def ask(
        self, node: Node, matrices: Sequence[np.ndarray], outlooks: Sequence[Outlook], question: Question
    ) -> list[NodeMessage]:
        """Take a question from the parent, given each gate's matrix and the outlook below it."""
        out: list[NodeMessage] = []
        parts: list[np.ndarray | None] = []
        level = question.level + 1
        for gate, matrix, line in zip(node.gates, matrices, map(_own_line, outlooks), strict=True):
            actions = _myopic_actions(pull(matrix, line), question.flows)
            flows = push(matrix.take(actions, axis=1), *question.flows)
            if gate.next and question.coalition.holds(gate.next, level) and flows.max() > question.negligible:
                out.append(replace(question, sender=node.name, receiver=gate.next, flows=flows, level=level))
                parts.append(None)
            else:
                parts.append(line[0] * flows[0] + line[1] * flows[1])
        self.open[question.ticket] = (question, parts)
        return out or self._close(node, question.ticket)

    def hear(self, node: Node, side: int, answer: Answer) -> list[NodeMessage]:
        """Take a child's answer. One that nobody waits for is dropped."""
        if answer.ticket not in self.open:
            return []
        self.open[answer.ticket][1][side] = answer.costs
        return self._close(node, answer.ticket)

    def _close(self, node: Node, ticket: Ticket) -> list[NodeMessage]:
        question, (yes, no) = self.open[ticket]
        if yes is None or no is None:
            return []
        del self.open[ticket]
        return [Answer(node.name, question.sender, ticket, yes + no + node.work * question.flows.sum(axis=0))]


def deliver(agents: Mapping[str, Agent], messages: Iterable[NodeMessage]) -> int:
    """Deliver messages, and all that follow from them. Returns how many there were."""
    queue, count = deque(messages), 0
    while queue:
        message = queue.popleft()
        queue.extend(agents[message.receiver].receive(message))
        count += 1
    return count


def carry_in_process(agents: Mapping[str, Agent]) -> tuple[Mapping[str, Decision], int]:
    """The `Carrier` for one process."""
    count = deliver(agents, (message for agent in agents.values() for message in agent.start()))
    return {name: decision for name, agent in agents.items() if (decision := agent.decision)}, count


Carrier = Callable[[Mapping[str, Agent]], tuple[Mapping[str, Decision], int]]
"""Runs new agents, given by name, until they settle. Gives their decisions and the number of messages."""
