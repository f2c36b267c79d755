"""A tree of actors. Each hosts one node, or a connected few, and talks only to its neighbours.

A call returns when all that followed from it has returned, so the end of a negotiation needs no counting of
messages. Each negotiation is a numbered round. A restarted host has forgotten its rounds and raises `Lost`,
upon which the driver hands out the curves again.
"""

from __future__ import annotations

import asyncio
import itertools
import time
from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from foresift.cores import usable_cores
from foresift.engines.ray.actors import Actor, ActorGroup, Lost, Timeout, resources, store
from foresift.engines.ray.cluster import connect
from foresift.tree.routing import passes
from foresift.tuning.agent import Agent, Decision, NodeMessage
from foresift.tuning.coalitions import Coalitions
from foresift.tuning.problem import Problem
from foresift.tuning.rates import Solution
from foresift.tuning.solver import NEGOTIATED, check_strategy, solve

_ROUNDS_KEPT = 8  # Batches under way may still name a round before the last.

_PIN_SHARE = 0.001
"""What a pinned actor takes of its resource, so that many can share one."""
_OPEN_CALLS = 100_000
"""A host's calls stay open while its neighbours work, so it must never refuse one more."""
_WAITING_FOR = "the actors of the tree's nodes"

# Each actor is a process of about 60 MB that takes a second to start.
_ACTORS_PER_CORE = 4
_MOST_ACTORS = 64


@dataclass(frozen=True)
class Visit:
    """The items that a node scored, by their numbers in the batch, and the seconds that it took."""

    node: str
    items: np.ndarray
    scores: np.ndarray
    seconds: float


@dataclass(frozen=True)
class Load:
    """Items on their way to a node: their numbers in the batch (items,), and each view as (items, columns).

    Those marked in `everywhere` (items,) go on to every node, whatever the gates say.
    """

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
    """Its payload maps its nodes' names to their classifiers, and is empty where it only negotiates."""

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
        if len(self._rounds) > _ROUNDS_KEPT:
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
            agent, classifier, began = own.agents[name], self.payload[name], time.perf_counter()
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


class ActorTree:
    """The hosts of a tree. `parents` lists parents before children; `pins` maps nodes to Ray resources."""

    def __init__(
        self, parents: Mapping[str, str | None], classifiers: Mapping[str, Any], pins: Mapping[str, str]
    ) -> None:
        most = min(_MOST_ACTORS, _ACTORS_PER_CORE * max(2, int(resources().get("CPU", 0))))
        self.parts = pack_subtrees(parents, most, pins)
        self.round = 0
        self._numbers = itertools.count(1)
        self._group = ActorGroup()
        self._stored = [
            [store({node: classifiers[node] for node in part if node in classifiers})] for part in self.parts
        ]
        self._hosts = [
            self._group.spawn(
                Host,
                num_cpus=0,
                resources={pins[part[0]]: _PIN_SHARE} if part[0] in pins else {},
                max_task_retries=-1,
                max_concurrency=_OPEN_CALLS,
            )
            for part in self.parts
        ]
        place = {node: index for index, part in enumerate(self.parts) for node in part}
        self._neighbours: list[dict[str, Any]] = [{} for _ in self.parts]
        for index, (top, *_) in enumerate(self.parts):
            if (parent := parents[top]) is not None:
                self._neighbours[index][parent] = self._hosts[place[parent]]
                self._neighbours[place[parent]][top] = self._hosts[index]

    def carry(self, agents: Mapping[str, Agent]) -> tuple[Mapping[str, Decision], int]:
        """The `Carrier`: give each host its agents, and let them settle. `round` then names the outcome."""
        timeout = Timeout(_WAITING_FOR)
        wait = partial(self._group.wait, check=timeout.check)
        while True:
            with suppress(Lost):
                number = next(self._numbers)
                wait([self._assign(index, number, agents) for index in range(len(self._hosts))])
                counts = wait([host.begin.remote(number) for host in self._hosts])
                told = wait([host.decisions.remote(number) for host in self._hosts])
                self.round = number
                return {node: decision for part in told for node, decision in part.items()}, sum(counts)
            timeout.check()
            self._group.closed.wait(0.1)

    def send(self, number: int, load: Load) -> list[Visit]:
        """Put items in at the root, under the thresholds of that round. `Lost` if a host has forgotten it."""
        answer = self._hosts[0].take.remote(number, self.parts[0][0], load)
        return self._group.wait(answer, check=Timeout(_WAITING_FOR).check)

    def close(self) -> None:
        self._group.close()

    def _assign(self, index: int, number: int, agents: Mapping[str, Agent]) -> Any:
        own = {node: agents[node] for node in self.parts[index]}
        return self._hosts[index].assign.remote(number, self._stored[index], own, self._neighbours[index])


def solve_on_ray(
    problem: Problem,
    strategy: str = "exact",
    *,
    depth: int | None = None,
    coalitions: Coalitions | None = None,
    address: str | None = None,
) -> Solution:
    """Do what `solve` does, with the node agents in actors: on a private cluster, or the one at `address`."""
    check_strategy(strategy, NEGOTIATED, depth, coalitions)
    parents = {node.name: problem.parents.get(node.name) for node in problem.top_down}
    with connect(address, usable_cores()), closing(ActorTree(parents, {}, {})) as tree:
        return solve(problem, strategy, depth, coalitions=coalitions, carrier=tree.carry)


def pack_subtrees(
    parents: Mapping[str, str | None], most: int, alone: Collection[str] = ()
) -> list[list[str]]:
    """Cut the tree into connected parts of like size: `most` of them, or one per node if that is fewer.

    `parents` lists parents before their children, and so does each part. A node in `alone` is a part by
    itself, even if that makes more than `most`.
    """
    tops = {node for node, parent in parents.items() if parent is None or node in alone or parent in alone}
    while True:
        parts: dict[str, list[str]] = {}
        top_of: dict[str | None, str] = {}
        for node, parent in parents.items():
            top_of[node] = node if node in tops else top_of[parent]
            parts.setdefault(top_of[node], []).append(node)
        largest = max(parts.values(), key=len)
        if len(parts) >= most or len(largest) == 1:
            return list(parts.values())
        tops.add(_middle(largest, parents))


def _middle(part: list[str], parents: Mapping[str, str | None]) -> str:
    """The node whose subtree is nearest to half of the part."""
    sizes: dict[str | None, int] = dict.fromkeys(part, 1)
    for node in reversed(part[1:]):
        sizes[parents[node]] += sizes[node]
    return min(part[1:], key=lambda node: abs(2 * sizes[node] - len(part)))
