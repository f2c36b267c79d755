"""What a model says about one item."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Trace:
    """What lay behind a verdict, for metrics, evaluation and drift. It is never written to a sink.

    `probabilities` has one entry per leaf and `passed` one per gate. `price` is the compute spent, as a share
    of the price of all views. `scores` holds the raw classifier scores of each stage computed, and
    `strangeness` the item's distance from the training items at each of them.
    """

    probabilities: np.ndarray
    passed: np.ndarray
    price: float
    scores: tuple[np.ndarray, ...] = ()
    strangeness: tuple[float, ...] = ()


@dataclass(frozen=True)
class Verdict:
    """One item's labels. `stage` counts from 1, and is None for an error."""

    id: str
    labels: list[str] = field(default_factory=list)
    concept: str | None = None
    scores: dict[str, float] = field(default_factory=dict)
    stage: int | None = None
    unfamiliar: bool = False
    error: str | None = None
    time: float | None = None
    version: int | None = None
    explanation: list[dict[str, Any]] | None = None
    trace: Trace | None = field(default=None, compare=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The verdict as it is written to JSON. `time`, `version` and `explanation` appear only when set."""
        record: dict[str, Any] = {"id": self.id}
        if self.time is not None:
            record["time"] = self.time
        record |= {
            "labels": self.labels,
            "concept": self.concept,
            "scores": self.scores,
            "stage": self.stage,
            "unfamiliar": self.unfamiliar,
            "error": self.error,
        }
        if self.version is not None:
            record["version"] = self.version
        if self.explanation is not None:
            record["explanation"] = self.explanation
        return record
