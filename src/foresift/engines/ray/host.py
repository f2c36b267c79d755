"""The actor that hosts one node of the tree, or a connected few. It talks only to its neighbours.

A call returns when all that followed from it has returned, so the end of a negotiation needs no counting of
messages. Each negotiation is a numbered round. A restarted host has forgotten its rounds and raises `Lost`,
upon which the driver hands out the curves again.
"""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from foresift.engines.ray.actors import Actor, Lost
from foresift.tree.routing import passes
from foresift.tuning.agent import Agent, Decision, NodeMessage

ROUNDS_KEPT = 8


@dataclass(frozen=True)
class Visit:
    """The items that a node scored, by their numbers in the batch, and the seconds that it took."""

    node: str
    items: np.ndarray
    scores: np.ndarray
    seconds: float


@dataclass(frozen=True)
class Load:
    """Items on their way to a node. Those marked `everywhere` go on to every node, whatever the gates say."""

    items: np.ndarray
    views: dict[str, np.ndarray]
    everywhere: np.ndarray

    def part(self, rows: np.ndarray) -> Load:
        views = {name: values[rows] for name, values in self.views.items()}
        return Load(self.items[rows], views, self.everywhere[rows])


@dataclass(frozen=True)
class _Round:
    agents: Mapping[str, Agent]
    neighbours: Mapping[str, Any]
    opening: list[NodeMessage]


class Host(Actor):
    """Its cargo maps its nodes' names to their classifiers, and is empty where it only negotiates."""

    def __init__(self, version: str) -> None:
        super().__init__(version)
        self._rounds: dict[int, _Round] = {}

    async def assign(
        self, number: int, stored: list[Any], agents: Mapping[str, Agent], neighbours: Mapping[str, Any]
    ) -> None:
        """Take the classifiers and agents of this host's nodes, and the hosts of the nodes next to them."""
        self.load(stored)
        opening = [message for agent in agents.values() for message in agent.start()]
        self._rounds[number] = _Round(agents, neighbours, opening)
        if len(self._rounds) > ROUNDS_KEPT:
            del self._rounds[min(self._rounds)]

    async def begin(self, number: int) -> int:
        return await self._deliver(number, self._round(number).opening)

    async def receive(self, number: int, messages: list[NodeMessage]) -> int:
        return await self._deliver(number, messages)

    async def decisions(self, number: int) -> dict[str, Decision]:
        return {name: _decision(agent) for name, agent in self._round(number).agents.items()}

    async def take(self, number: int, top: str, load: Load) -> list[Visit]:
        """Score what has reached the node `top`, and forward what passes each gate."""
        own, visits, forwarded = self._round(number), [], []
        waiting = deque([(top, np.arange(len(load.items)))])
        while waiting:
            name, rows = waiting.popleft()
            agent, classifier, began = own.agents[name], self.cargo[name], time.perf_counter()
            scores = classifier.scores(load.views, rows)
            visits.append(Visit(name, load.items[rows], scores, time.perf_counter() - began))
            odds = classifier.slope * scores.astype(np.float64)
            for gate, action, sign in zip(agent.node.gates, _decision(agent).actions, (1, -1), strict=True):
                assert gate.threshold is not None
                onward = rows[passes(sign * odds, gate.threshold[action]) | load.everywhere[rows]]
                if gate.next is None or not len(onward):
                    continue
                if gate.next in own.agents:
                    waiting.append((gate.next, onward))
                else:
                    forwarded.append(
                        own.neighbours[gate.next].take.remote(number, gate.next, load.part(onward))
                    )
        return visits + [visit for below in await asyncio.gather(*forwarded) for visit in below]

    def _round(self, number: int) -> _Round:
        if number not in self._rounds:
            raise Lost("the actor has restarted")
        return self._rounds[number]

    async def _deliver(self, number: int, messages: list[NodeMessage]) -> int:
        """Deliver messages and all that follow from them, here or next door. Return how many there were."""
        own, queue, count = self._round(number), deque(messages), 0
        outgoing: defaultdict[str, list[NodeMessage]] = defaultdict(list)
        while queue:
            if (message := queue.popleft()).receiver in own.agents:
                queue.extend(own.agents[message.receiver].receive(message))
                count += 1
            else:
                outgoing[message.receiver].append(message)
        calls = [own.neighbours[name].receive.remote(number, sent) for name, sent in outgoing.items()]
        return count + sum(await asyncio.gather(*calls))


def _decision(agent: Agent) -> Decision:
    if (decision := agent.decision) is None:
        raise Lost("the negotiation was cut short")
    return decision
