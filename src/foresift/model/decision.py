"""The one rule that turns probabilities into labels. Classifying and the replay that tunes it both call it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from foresift.model.calibration import Calibration, softmax
from foresift.model.scoring import JointScoring, LocalScoring
from foresift.model.stages import MISFIT, Trained
from foresift.tree import Costs, passed_gates

SUSPECT_RISK = 1e30
"""The risk of an item that looks novel, which puts it first in line for the next stage."""
NO_RISK = -1.0
"""The risk of an item so novel that no later stage could make it familiar."""
_FIT_WEIGHTS = (4.0, 1.0, 0.6)
"""In `misfit`, the weights of a leaf's probability, classifier and words. They were chosen by leaving out each
concept of the sports and of a camera trap in turn."""
_CLEAR_SUBJECT = 2.0
"""More misfit for a picture that clearly has a subject. It raised the AUC for each of four species left out."""
_CLEAR_BLANK = 1 / 3
"""The part of a clear blank's expected cost that a later stage might save. See benchmarks/subject.py."""
_ABOVE_ANY_SAVING = 1e15
LIKELY_ENOUGH = 0.8
"""The probability at which an item with no label is said to be of an inner concept, or of the ignored ones."""


@dataclass(frozen=True, eq=False)
class Policy:
    """Decisions for one set of costs and priors. Tuning, overload and drift change only this.

    `thresholds` has one entry per gate. An item goes on from a stage if its risk is above that stage's entry in
    `cutoffs`, where -inf skips the stage; above that in `skips`, it goes straight to the last. A novelty score
    above `suspect[stage]` sends an item on, above `far[stage]` makes it leave at once, and above
    `limits[stage, leaf]`, for every leaf that it might be given, makes it unfamiliar where it leaves. So does a
    `misfit` above its likeliest leaf's entry in `misfit_limits` (stages, leaves). `shift` and `sharpness` move
    the leaves' logits from the training data to the stream.

    `kept`, `barred` and `favoured` serve targets. An item is named as an inner concept whose probability is above
    its entry in `kept`. It gets nothing at or below one whose probability is not above that in `barred`. Under
    `one_label`, the leaves marked in `favoured` win.

    An item with no label is ignored if its `stakes` are at most its likeliest leaf's entry in `ignore_below`, and
    its `signs` lie within `blank_ranges` (stages, signs, 2), as those of the measured blanks do. The stage
    numbered `screening` cannot give every leaf, so only a clear blank may leave there.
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
    skips: np.ndarray | None = None
    misfit_limits: np.ndarray | None = None
    kept: np.ndarray | None = None
    barred: np.ndarray | None = None
    favoured: np.ndarray | None = None
    ignore_below: np.ndarray | None = None
    blank_ranges: np.ndarray | None = None
    screening: int | None = None

    @property
    def scoring(self) -> JointScoring:
        return LocalScoring() if self.local else JointScoring()

    @property
    def joint(self) -> Policy:
        """This policy under joint scoring, which knows best what an item is."""
        return replace(self, local=False)

    def at(self, point: Mapping[str, Any]) -> Policy:
        """This policy with the `cutoffs` and `skips` of a point on a forecast's curve."""
        return replace(self, cutoffs=np.array(point["cutoffs"], float), skips=np.array(point["skips"], float))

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
    and `novelty` is (items,). Photos that were judged together have their `motion`, which is NaN for a lone one.
    `clear` marks the clear blanks, at a stage that scores presence.
    """

    stages: np.ndarray
    probabilities: np.ndarray
    gates: np.ndarray
    novelty: np.ndarray
    motion: np.ndarray | None = None
    clear: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> Beliefs:
        return Beliefs(*(None if each is None else each[rows] for each in vars(self).values()))  # type: ignore[arg-type]

    @property
    def signs(self) -> np.ndarray:
        """What may betray a subject that no classifier knows (items, 3); NaN where it is not known.

        They are the novelty, and how far one spot stands out in the change from the most alike neighbour and from the
        background. That is high for a small animal, and low for one that fills the frame.
        """
        motion = np.full((len(self.novelty), 2), np.nan) if self.motion is None else self.motion[:, [0, 3]]
        return np.c_[self.novelty, motion]


@dataclass(frozen=True, eq=False)
class Decisions:
    """`passed` is (items, gates), `labels` (items, leaves), and `named` (items, inner concepts).

    An item is `unfamiliar` above its entry in `limits`, and `ignored` if it may be discarded.
    """

    passed: np.ndarray
    labels: np.ndarray
    named: np.ndarray
    unfamiliar: np.ndarray
    ignored: np.ndarray
    limits: np.ndarray


def believe(
    trained: Trained, policy: Policy, number: int, scores: np.ndarray, novelty: np.ndarray
) -> Beliefs:
    """Turn the raw scores of stage `number` into beliefs about the stream."""
    scoring, calibration = policy.scoring, trained.stages[number].calibration
    logits = policy.sharpness * scoring.logits(trained, calibration, scores, novelty) + policy.shift
    probabilities = np.exp(-np.logaddexp(0, -logits)) if trained.several else softmax(logits)
    gates = scoring.gates(trained, calibration, scores, probabilities)
    # Counted from the last stage, since models of format 2 hold that row alone.
    rows = () if policy.misfit_limits is None else np.atleast_2d(policy.misfit_limits)[::-1]
    if (back := len(policy.cutoffs) - number) < len(rows) and np.isfinite(rows[back]).any():
        limits = rows[back][probabilities.argmax(axis=1)]
        novelty = np.where(misfit(calibration, scores, probabilities) > limits, MISFIT, novelty)
    clear = calibration.blank.are_clear(probabilities, scores[:, -2:]) if calibration.blank else None
    return Beliefs(np.full(len(scores), number), probabilities, gates, novelty, clear=clear)


def misfit(calibration: Calibration, scores: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """How poorly each item fits its likeliest leaf, by that leaf's probability, classifier and words.

    A new species at a known camera lies no farther from the training photos than known ones do, but fits no leaf.
    Nor does a known one that is barely in the picture, which presence tells apart.
    """
    likeliest = np.arange(len(scores)), probabilities.argmax(axis=1)
    fits = (probabilities, *calibration.blocks(scores))
    fit = np.sum([weight * fit[likeliest] for weight, fit in zip(_FIT_WEIGHTS, fits, strict=False)], axis=0)
    return _CLEAR_SUBJECT * np.clip(scores[:, -1] - 0.5, 0, 1) - fit if calibration.blank else -fit


def pooled(
    trained: Trained,
    beliefs: Beliefs,
    positions: np.ndarray,
    motion: np.ndarray,
    folds: np.ndarray | None = None,
) -> Beliefs:
    """The beliefs under joint scoring once each sequence is judged together, as by `Pooling.apply`."""
    if trained.pooling is None:
        return beliefs
    probabilities = trained.pooling.apply(beliefs.probabilities, positions, motion, folds)
    linked = np.isin(positions - 1, positions) | np.isin(positions + 1, positions)
    known = np.where(linked[:, None], motion, np.nan)
    return Beliefs(beliefs.stages, probabilities, trained.tree.gather(probabilities), beliefs.novelty, known)


def risk(costs: Costs, policy: Policy, beliefs: Beliefs) -> np.ndarray:
    """How much each item stands to gain from a later stage: its expected cost at this one."""
    probabilities, novelty = beliefs.probabilities, beliefs.novelty
    # Items that get no label often have the very same expected cost. The factor lets a cut-off part them.
    expected = costs.expected(probabilities) * (1 + 1e-6 * probabilities.max(axis=1))
    if beliefs.clear is not None:
        others = np.where(beliefs.stages == policy.screening, SUSPECT_RISK, expected)
        expected = np.where(beliefs.clear, _CLEAR_BLANK * expected, others)
    expected = np.where(novelty > policy.suspect[beliefs.stages], SUSPECT_RISK, expected)
    return np.where((novelty > policy.far[beliefs.stages]) & (novelty != MISFIT), NO_RISK, expected)


def next_stages(policy: Policy, number: int, risks: np.ndarray) -> np.ndarray:
    """The stage to which each item goes from stage `number`, which is that one itself if it leaves."""
    straight = risks > (np.inf if policy.skips is None else policy.skips[number])
    return np.where(
        risks <= policy.cutoffs[number], number, np.where(straight, len(policy.cutoffs), number + 1)
    )


def decide(trained: Trained, costs: Costs, policy: Policy, beliefs: Beliefs) -> Decisions:
    """Withhold the unfamiliar items, route the others through the gates, and say what those with no label are."""
    tree, probabilities = trained.tree, beliefs.probabilities
    likeliest, in_play = probabilities.argmax(axis=1), probabilities > costs.break_even
    in_play[np.arange(len(in_play)), likeliest] = True
    limits = np.where(in_play, policy.limits[beliefs.stages], -np.inf).max(axis=1)
    unfamiliar = beliefs.novelty > limits
    passed = passed_gates(tree, beliefs.gates, policy.thresholds) & ~unfamiliar[:, None]
    labels = passed[:, tree.leaf_gates]
    inner = trained.inner_probabilities(probabilities * costs.wanted)
    named, kept = inner >= LIKELY_ENOUGH, np.zeros(len(labels), bool)
    if policy.kept is not None and policy.barred is not None:
        named |= inner > policy.kept
        kept = np.any(inner > policy.kept, axis=1)
        _bar(trained, policy.barred, inner, labels, named)
    if policy.one_label:
        bonus = 0.0 if policy.favoured is None else _ABOVE_ANY_SAVING * policy.favoured
        labels = keep_best_label(labels, costs.saving(probabilities) + bonus)
    ignored = _looks_blank(trained, costs, policy, beliefs) & ~(labels.any(axis=1) | kept | unfamiliar)
    return Decisions(passed, labels, named & ~unfamiliar[:, None], unfamiliar, ignored, limits)


def stakes(costs: Costs, probabilities: np.ndarray) -> np.ndarray:
    """Each item's probability of being wanted. A leaf whose miss is dearer than its false alarm counts for more."""
    return (probabilities * costs.wanted / np.clip(2 * costs.break_even, 1e-6, 1)).sum(axis=1)


def _looks_blank(trained: Trained, costs: Costs, policy: Policy, beliefs: Beliefs) -> np.ndarray:
    likeliest, cuts = beliefs.probabilities.argmax(axis=1), policy.ignore_below
    if cuts is None:  # Before planning has measured a cut, and in models of the formats that stored none.
        cuts = np.where(trained.counts > 0, 1 - LIKELY_ENOUGH, -np.inf)
    blank = ~costs.wanted[likeliest] & (stakes(costs, beliefs.probabilities) <= cuts[likeliest])
    if policy.blank_ranges is not None:
        ranges, signs = policy.blank_ranges[beliefs.stages], beliefs.signs
        blank &= ~((signs < ranges[..., 0]) | (signs > ranges[..., 1])).any(axis=1)
    return blank


def _bar(
    trained: Trained, barred: np.ndarray, inner: np.ndarray, labels: np.ndarray, named: np.ndarray
) -> None:
    """Take back the labels and names at and below each inner concept whose own gate stays shut."""
    concepts = list(trained.inner_concepts)
    for place in np.flatnonzero(barred > -np.inf):
        top, shut = concepts[place], inner[:, place] <= barred[place]
        labels[np.ix_(shut, trained.inner_concepts[top])] = False
        named[np.ix_(shut, np.flatnonzero([each[: len(top)] == top for each in concepts]))] = False


def keep_best_label(labels: np.ndarray, merits: np.ndarray) -> np.ndarray:
    """Of each item's labels, keep the one of highest merit. All three are (items, leaves)."""
    best = np.where(labels, merits, -np.inf).argmax(axis=1)
    return labels & (np.arange(labels.shape[1]) == best[:, None])
