"""Hold a least precision or recall with a stated confidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from foresift.errors import UsageError
from foresift.tuning.evidence import Evidence


class UnreachableTarget(UsageError):
    """The labels cannot support a target."""


@dataclass(frozen=True)
class Target:
    """A least precision or recall for a concept, whose leaves are given by number."""

    concept: str
    leaves: tuple[int, ...]
    measure: Literal["precision", "recall"]
    least: float
    confidence: float = 0.9


def meet_targets(evidence: Evidence, thresholds: np.ndarray, targets: Sequence[Target]) -> np.ndarray:
    """Move thresholds until every target holds."""
    if targets:
        raise UnreachableTarget("Targets are not supported yet.")
    return thresholds
