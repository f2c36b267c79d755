"""What a strategy answers."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class OperatingPoint:
    """A gate's choice. `action` is None between the points; `threshold` is None if the problem gave none."""

    action: int | None
    pf: float
    pd: float
    ps: float
    threshold: float | None


@dataclass(frozen=True)
class Solution:
    """The operating point of each gate, by name, and the tree's cost in the rate model.

    `exact` gives a `lower_bound` that no choice of actions can beat. The strategies that node agents
    negotiate give the number of `messages`; `centralized` gives the `average_cost` of its starts.
    """

    strategy: str
    cost: float
    gates: dict[str, OperatingPoint]
    lower_bound: float | None = None
    messages: int | None = None
    average_cost: float | None = None
