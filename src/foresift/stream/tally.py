"""Running counts of verdicts, for the closing summary and for metrics."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from foresift.model.verdict import Verdict


@dataclass
class Tally:
    """What this process has done. One thread adds; any may read.

    `passed` counts the items through each gate, and `price` sums their shares of the price of all views. A
    reused verdict adds to neither, nor to `stages`. `lag` is the seconds from the latest item's arrival to
    its verdict.
    """

    gates: tuple[str, ...]
    items: int = 0
    errors: int = 0
    reused: int = 0
    price: float = 0.0
    lag: float = 0.0
    stages: Counter[int] = field(default_factory=Counter)
    passed: np.ndarray = field(init=False)
    first_error: str | None = None

    def __post_init__(self) -> None:
        self.passed = np.zeros(len(self.gates), dtype=np.int64)

    def add(self, verdict: Verdict, reused: bool = False) -> None:
        self.items += 1
        if verdict.error is not None:
            self.errors += 1
            self.first_error = self.first_error or f"{verdict.id!r}: {verdict.error}"
        elif reused:
            self.reused += 1
        else:
            self.stages[verdict.stage or 0] += 1
            if verdict.trace is not None:
                self.passed += verdict.trace.passed
                self.price += verdict.trace.price
