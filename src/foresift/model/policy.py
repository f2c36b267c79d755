"""Everything that turns a stage's scores into a decision. Tuning, overload and drift change only this."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from foresift.model.calibration import softmax
from foresift.model.trained import Stage
from foresift.tree import BinaryTree, Costs

SUSPECT_RISK = 1e30
"""The risk of an item that looks strange, which puts it first in line for the next stage."""
NO_RISK = -1.0
"""The risk of an item so strange that no later stage could make it familiar."""


@dataclass(frozen=True, eq=False)
class Policy:
    """Decisions for one set of costs and shares.

    An item goes on from a stage if its risk is above that stage's entry in `cutoffs`; -inf skips the stage.
    Strangeness above `suspect[stage]` sends an item on, above `far[stage]` makes it leave at once, and above
    `limits[stage, leaf]`, for every leaf that it might be given, makes it unfamiliar where it leaves.
    `shift` and `sharpness` move the leaves' log probabilities from the training data to the stream.
    The share `audit` of the items, chosen by id, is also scored at the stages after the one that it leaves.

    Under local scoring, `shares`, `work` (by node) and `pinned` (by gate, NaN where free) record what the
    thresholds were chosen for, so that nodes which work apart can negotiate them again.
    """

    thresholds: np.ndarray
    cutoffs: np.ndarray
    limits: np.ndarray
    suspect: np.ndarray
    far: np.ndarray
    shift: np.ndarray
    sharpness: float = 1.0
    local: bool = False
    one_label: bool = False
    audit: float = 0.0
    version: int | None = None
    shares: np.ndarray | None = None
    work: np.ndarray | None = None
    pinned: np.ndarray | None = None

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON. Array entries are text, since JSON has no infinity."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: value.astype(str).tolist() if isinstance(value, np.ndarray) else value
            for name, value in values.items()
        }

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> Policy:
        values: dict[str, Any] = {
            name: np.array(value, dtype=np.float64) if isinstance(value, list) else value
            for name, value in state.items()
        }
        return cls(**values)

    def fits(self, stages: int, leaves: int) -> bool:
        """Whether a policy read from a file is whole, and made for a model of this size."""
        arrays = (self.thresholds, self.cutoffs, self.limits, self.suspect, self.far, self.shift)
        shapes = [(2 * leaves - 2,), (stages - 1,), (stages, leaves), (stages,), (stages,), (leaves,)]
        record = [np.shape(array) for array in (self.shares, self.work, self.pinned) if array is not None]
        return (
            [np.shape(array) for array in arrays] == shapes
            and record in ([], [(leaves,), (leaves - 1,), (2 * leaves - 2,)])
            and not any(np.isnan(array).any() for array in arrays)
            and bool(np.isfinite([*self.shift, self.sharpness, self.audit]).all())
        )

    def probabilities(self, tree: BinaryTree, stage: Stage, scores: np.ndarray) -> np.ndarray:
        """Leaf probabilities in the stream."""
        return softmax(self.sharpness * stage.calibration.logits(tree, scores, self.local) + self.shift)

    def gate_scores(
        self, tree: BinaryTree, stage: Stage, scores: np.ndarray, probabilities: np.ndarray
    ) -> np.ndarray:
        """What each gate holds against its threshold."""
        return stage.calibration.local_scores(tree, scores) if self.local else tree.gather(probabilities)

    def risk(
        self, number: int, costs: Costs, probabilities: np.ndarray, strangeness: np.ndarray
    ) -> np.ndarray:
        """How much each item stands to gain from the stage after `number`: its expected cost here."""
        # Items that get no label often have the very same expected cost. The factor lets a cut-off part them.
        risk = costs.expected(probabilities) * (1 + 1e-6 * probabilities.max(axis=1))
        risk = np.where(strangeness > self.suspect[number], SUSPECT_RISK, risk)
        return np.where(strangeness > self.far[number], NO_RISK, risk)

    def limit(self, number: int, costs: Costs, probabilities: np.ndarray) -> np.ndarray:
        """The strangeness above which each item is unfamiliar: the most lenient limit of the leaves in play."""
        in_play = probabilities > costs.break_even
        in_play[np.arange(len(in_play)), probabilities.argmax(axis=1)] = True
        return np.where(in_play, self.limits[number], -np.inf).max(axis=1)
