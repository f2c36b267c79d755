"""The one rule that turns probabilities into labels. Classifying and the replay that tunes it both call it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from foresift.model.calibration import softmax
from foresift.model.stages import Trained
from foresift.tree import Costs, passed_gates

SUSPECT_RISK = 1e30
"""The risk of an item that looks novel, which puts it first in line for the next stage."""
NO_RISK = -1.0
"""The risk of an item so novel that no later stage could make it familiar."""


@dataclass(frozen=True, eq=False)
class Policy:
    """Decisions for one set of costs and priors. Tuning, overload and drift change only this.

    `thresholds` has one entry per gate. An item goes on from a stage if its risk is above that stage's entry in
    `cutoffs`; -inf skips the stage. A novelty score above `suspect[stage]` sends an item on, above `far[stage]`
    makes it leave at once, and above `limits[stage, leaf]`, for every leaf that it might be given, makes it
    unfamiliar where it leaves. `shift` and `sharpness` move the leaves' logits from the training data to the stream.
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

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON. Array entries are text, since JSON has no infinity."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: value.astype(str).tolist() if isinstance(value, np.ndarray) else value
            for name, value in values.items()
        }

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> Policy:
        """Undo `to_dict`. Keys that are no fields are passed over."""
        values = {field.name: state[field.name] for field in fields(cls) if field.name in state}
        arrays: dict[str, Any] = {
            name: np.array(value, np.float64) for name, value in values.items() if isinstance(value, list)
        }
        return cls(**values | arrays)


@dataclass(frozen=True, eq=False)
class Beliefs:
    """What is known of some items, each at its entry in `stages`, counted from 0.

    `probabilities` is (items, leaves), `gates` holds what each gate compares with its threshold (items, gates),
    and `novelty` is (items,).
    """

    stages: np.ndarray
    probabilities: np.ndarray
    gates: np.ndarray
    novelty: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Beliefs:
        return Beliefs(self.stages[rows], self.probabilities[rows], self.gates[rows], self.novelty[rows])


@dataclass(frozen=True, eq=False)
class Decisions:
    """`passed` is (items, gates) and `labels` (items, leaves). An item is `unfamiliar` above its entry in `limits`."""

    passed: np.ndarray
    labels: np.ndarray
    unfamiliar: np.ndarray
    limits: np.ndarray


def believe(
    trained: Trained, policy: Policy, number: int, scores: np.ndarray, novelty: np.ndarray
) -> Beliefs:
    """Turn the raw scores of stage `number` into beliefs about the stream."""
    tree, calibration = trained.tree, trained.stages[number].calibration
    probabilities = softmax(policy.sharpness * calibration.logits(tree, scores, policy.local) + policy.shift)
    gates = calibration.local_scores(tree, scores) if policy.local else tree.gather(probabilities)
    return Beliefs(np.full(len(scores), number), probabilities, gates, novelty)


def risk(costs: Costs, policy: Policy, beliefs: Beliefs) -> np.ndarray:
    """How much each item stands to gain from a later stage: its expected cost at this one."""
    probabilities, novelty = beliefs.probabilities, beliefs.novelty
    # Items that get no label often have the very same expected cost. The factor lets a cut-off part them.
    expected = costs.expected(probabilities) * (1 + 1e-6 * probabilities.max(axis=1))
    expected = np.where(novelty > policy.suspect[beliefs.stages], SUSPECT_RISK, expected)
    return np.where(novelty > policy.far[beliefs.stages], NO_RISK, expected)


def decide(trained: Trained, costs: Costs, policy: Policy, beliefs: Beliefs) -> Decisions:
    """Withhold the unfamiliar items, and route the others through the gates."""
    tree, probabilities = trained.tree, beliefs.probabilities
    in_play = probabilities > costs.break_even
    in_play[np.arange(len(in_play)), probabilities.argmax(axis=1)] = True
    limits = np.where(in_play, policy.limits[beliefs.stages], -np.inf).max(axis=1)
    unfamiliar = beliefs.novelty > limits
    passed = passed_gates(tree, beliefs.gates, policy.thresholds) & ~unfamiliar[:, None]
    labels = passed[:, tree.leaf_gates]
    if policy.one_label:
        labels = keep_best_label(labels, costs.saving(probabilities))
    return Decisions(passed, labels, unfamiliar, limits)


def keep_best_label(labels: np.ndarray, merits: np.ndarray) -> np.ndarray:
    """Of each item's labels, keep the one of highest merit. All three are (items, leaves)."""
    best = np.where(labels, merits, -np.inf).argmax(axis=1)
    return labels & (np.arange(labels.shape[1]) == best[:, None])
