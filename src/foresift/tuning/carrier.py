"""Carry the agents' messages within one process."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping

from foresift.tuning.agent import Agent, Decision
from foresift.tuning.messages import Message

Carrier = Callable[[Mapping[str, Agent]], tuple[Mapping[str, Decision], int]]
"""Runs new agents, given by name, until they settle. Gives their decisions and the number of messages."""


def deliver(agents: Mapping[str, Agent], messages: Iterable[Message]) -> int:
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
