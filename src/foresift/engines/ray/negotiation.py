"""Carry a negotiation from actor to actor."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any

from foresift.cores import usable_cores
from foresift.engines.ray.actors import Lost, Troupe, Vigil, resources, store
from foresift.engines.ray.cluster import connect
from foresift.engines.ray.host import Host, Load, Visit
from foresift.engines.ray.packing import actor_limit, pack_subtrees
from foresift.tuning.agent import Agent, Decision
from foresift.tuning.coalitions import Coalitions
from foresift.tuning.problem import Problem
from foresift.tuning.rates import Solution
from foresift.tuning.solver import NEGOTIATED, check_strategy, solve

_PIN_SHARE = 0.001
"""What a pinned actor takes of its resource, so that many can share one."""
_OPEN_CALLS = 100_000
"""A host's calls stay open while its neighbours work, so it must never refuse one more."""
_WAITING_FOR = "the actors of the tree's nodes"


class ActorTree:
    """The hosts of a tree. `parents` lists parents before children; `pins` maps nodes to Ray resources."""

    def __init__(
        self, parents: Mapping[str, str | None], classifiers: Mapping[str, Any], pins: Mapping[str, str]
    ) -> None:
        self.parts = pack_subtrees(parents, actor_limit(resources().get("CPU", 0)), pins)
        self.round = 0
        self._numbers = itertools.count(1)
        self._troupe = Troupe()
        self._stored = [
            [store({node: classifiers[node] for node in part if node in classifiers})] for part in self.parts
        ]
        self._hosts = [
            self._troupe.spawn(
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
        vigil = Vigil(_WAITING_FOR)
        wait = partial(self._troupe.wait, tick=vigil.tick)
        while True:
            with suppress(Lost):
                number = next(self._numbers)
                wait([self._assign(index, number, agents) for index in range(len(self._hosts))])
                counts = wait([host.begin.remote(number) for host in self._hosts])
                told = wait([host.decisions.remote(number) for host in self._hosts])
                self.round = number
                return {node: decision for part in told for node, decision in part.items()}, sum(counts)
            vigil.tick()
            self._troupe.closed.wait(0.1)

    def send(self, number: int, load: Load) -> list[Visit]:
        """Put items in at the root, under the thresholds of that round. `Lost` if a host has forgotten it."""
        answer = self._hosts[0].take.remote(number, self.parts[0][0], load)
        return self._troupe.wait(answer, tick=Vigil(_WAITING_FOR).tick)

    def close(self) -> None:
        self._troupe.close()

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
