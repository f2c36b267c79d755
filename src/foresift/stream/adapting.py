"""Retune a running model, at fixed item counts, when the stream has really moved."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from foresift.errors import ForesiftError, UsageError
from foresift.model.calibration import softmax
from foresift.model.classifying import ActivePolicy
from foresift.model.decision import Policy
from foresift.model.model import CoreModel
from foresift.model.verdict import Verdict
from foresift.project.meaning import leaf_targets
from foresift.sources.ledger import version_of
from foresift.sources.tables.table import open_table
from foresift.stream.drift import InputWatch, estimate_shares, refit_calibration, saving, shares_differ
from foresift.training.planning.plan import make_plan
from foresift.tree import Concept, Taxonomy

log = logging.getLogger(__name__)

PERIOD = 250
"""Thresholds change only when the count of items is a multiple of this."""
WINDOW = 750
"""The shares are estimated from this many latest items: fewer follow a change sooner, and noise too."""
REMEMBERED = 10_000
"""A late label counts if its item is among this many latest ones."""
AUDIT = 0.02
"""The share of the items that go through every stage, so that the dearest view still sees the stream."""
FLOOR = 0.1
"""The part of the trained shares that is always kept, so that a concept which comes back is still found."""
_FADING = 0.95
"""What is kept, at each turn, of the savings and losses that earlier estimates would have brought. A stream that is
sorted by concept loses much at each change, and must not be trusted again a few blocks later."""
_LEAST_LABELS = 20
"""New late labels that are worth another fit."""
_KEPT_LEAVES = 8
"""The probabilities remembered of each item, which bounds the checkpoint for a large taxonomy."""


@dataclass
class Seen:
    """An item's likeliest leaves with their probabilities before any shift, and its true leaf once known."""

    id: str
    period: int
    leaves: list[int]
    probabilities: list[float]
    truth: int | None = None


class Memory:
    """Holds the last `size` items. Of several with one id, a late label goes to the last."""

    def __init__(self, size: int, prior: np.ndarray) -> None:
        self.items: deque[Seen] = deque()
        self._size, self._prior = size, prior
        self._by_id: dict[str, Seen] = {}

    def add(self, id: str, period: int, probabilities: np.ndarray) -> None:
        leaves = np.argsort(-probabilities, kind="stable")[:_KEPT_LEAVES]
        self._append(Seen(id, period, leaves.tolist(), probabilities[leaves].round(7).tolist()))

    def find(self, id: str) -> Seen | None:
        return self._by_id.get(id)

    def probabilities(self, items: Sequence[Seen]) -> np.ndarray:
        """Full rows (items x leaves). What the kept leaves leave over is spread as in the training data."""
        leaves = np.array([item.leaves for item in items])
        kept = np.array([item.probabilities for item in items])
        rows = np.tile(self._prior, (len(items), 1))
        np.put_along_axis(rows, leaves, 0.0, axis=1)
        rows *= (np.maximum(1 - kept.sum(axis=1), 0) / np.maximum(rows.sum(axis=1), 1e-12))[:, None]
        np.put_along_axis(rows, leaves, kept, axis=1)
        return np.maximum(rows, 1e-7)

    def state(self) -> list[Any]:
        return [[item.id, item.period, item.leaves, item.probabilities, item.truth] for item in self.items]

    def restore(self, state: list[Any]) -> None:
        for fields in state:
            self._append(Seen(*fields))

    def _append(self, item: Seen) -> None:
        self.items.append(item)
        self._by_id[item.id] = item
        if len(self.items) > self._size:
            oldest = self.items.popleft()
            if self._by_id[oldest.id] is oldest:
                del self._by_id[oldest.id]


class FeedbackFile:
    """A table with the columns `id` and `label`, which may grow, or first appear, while the run goes on."""

    def __init__(self, path: str, taxonomy: Taxonomy) -> None:
        self._path, self._taxonomy = path, taxonomy
        self._version: str | None = None
        self._concepts: dict[str, Concept] = {}
        if os.path.exists(path):
            self._read()
        else:
            log.warning("There is no feedback file %s yet. It is read when it appears.", path)

    def concepts(self) -> dict[str, Concept]:
        """Each id's concept. If the file is in a bad state just now, its last good one is used."""
        try:
            if os.path.exists(self._path):
                self._read()
        except (ForesiftError, OSError) as error:
            log.warning("The feedback file is passed over until it changes: %s", error)
        return self._concepts

    def _read(self) -> None:
        if self._version == (version := version_of(self._path)) or not os.path.getsize(self._path):
            return
        self._version = version
        with open_table(self._path) as table:
            self._concepts = {
                id: self._taxonomy.find(label, f"{table.name}, row {number}")
                for number, id, label in table.labels()
            }


class Adapter:
    """Every policy is planned afresh from the model's held-out scores, so errors do not pile up.

    The caller must `observe` every verdict up to `next_turn` and call `turn` before it classifies further.
    `feedback` names a table of late labels; with `late_labels`, they come through `accept`.
    """

    def __init__(self, model: CoreModel, feedback: str | None = None, late_labels: bool = False) -> None:
        _check(model)
        self._model, self._feedback = model, FeedbackFile(feedback, model.taxonomy) if feedback else None
        self._policy = ActivePolicy(model.policy, AUDIT, 1, model.priors)
        self._planned = model.priors
        self._prior = model.trained.priors
        self._numbers = {leaf: number for number, leaf in enumerate(model.leaves)}
        self._memory = Memory(REMEMBERED if late_labels or feedback else WINDOW, self._prior)
        self._inputs = InputWatch(model)
        self._count = self._turns = self._new_labels = 0
        self._shares, self._sharpness, self._bias = model.priors, 1.0, np.zeros(len(model.leaves))
        self._period_shares: dict[int, np.ndarray] = {}
        self._proposed, self._savings = model.priors, 0.0

    @property
    def policy(self) -> ActivePolicy:
        return self._policy

    @property
    def next_turn(self) -> int:
        return (self._turns + 1) * PERIOD

    def observe(self, verdict: Verdict) -> None:
        self._count += 1
        if verdict.trace is None:
            return
        self._inputs.observe(verdict)
        if not verdict.unfamiliar:
            policy, logs = self._policy.policy, np.log(np.maximum(verdict.trace.probabilities, 1e-300))
            logits = (logs - policy.shift) / policy.sharpness
            self._memory.add(verdict.id, self._turns, softmax(logits[None])[0])

    def accept(self, labels: Sequence[tuple[str, str]]) -> int:
        """Take pairs of an id and a label, and give how many were of use. One unknown concept refuses all."""
        concepts = [self._model.taxonomy.find(label, f"The label of {id!r:.200}") for id, label in labels]
        items = [self._memory.find(id) for id, _ in labels]
        return sum(self._label(item, concept) for item, concept in zip(items, concepts, strict=True) if item)

    def turn(self) -> None:
        self._turns += 1
        self._inputs.review(self._count)
        if self._feedback is not None:
            concepts = self._feedback.concepts()
            # Of the frames of a video, the one that has its label keeps it. At first that is the latest.
            items = {item.id: item for item in self._memory.items}
            items |= {item.id: item for item in self._memory.items if item.truth is not None}
            for id, item in items.items():
                if id in concepts:
                    self._label(item, concepts[id])
        if reasons := [reason for reason in (self._review_shares(), self._review_labels()) if reason]:
            self._retune("; ".join(reasons))

    def state(self) -> dict[str, Any]:
        return {
            "policy": self._policy.policy.to_dict()
            | {"version": self._policy.version, "shares": self._planned.tolist()},
            "counts": [self._count, self._turns, self._new_labels],
            "stream": [self._shares.tolist(), self._sharpness, self._bias.tolist()],
            "trial": [self._proposed.tolist(), self._savings],
            "periods": [[period, shares.tolist()] for period, shares in self._period_shares.items()],
            "memory": self._memory.state(),
            "inputs": self._inputs.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        stored = state["policy"]
        self._planned = np.array(stored["shares"] or self._model.priors, np.float64)
        self._policy = ActivePolicy(Policy.from_dict(stored), AUDIT, stored["version"], self._planned)
        self._count, self._turns, self._new_labels = map(int, state["counts"])
        shares, self._sharpness, bias = state["stream"]
        self._shares, self._bias = np.array(shares), np.array(bias)
        # A checkpoint of format 1 or 2 tried nothing, so its shares stay until they lose.
        proposed, self._savings = state.get("trial", (shares, 1e-9))
        self._proposed = np.array(proposed)
        self._period_shares = {period: np.array(shares) for period, shares in state["periods"]}
        self._memory.restore(state["memory"])
        self._inputs.restore(state["inputs"])

    def _label(self, item: Seen, concept: Concept) -> bool:
        truth = self._numbers.get(concept)
        if truth is not None and truth != item.truth:
            item.truth = truth
            self._new_labels += 1
        return truth is not None

    def _review_shares(self) -> str | None:
        """Propose the window's shares if the trained ones do not fit. Adopt them while proposals have paid.

        Each proposal is tried on the block that follows it, whether it was in force or not.
        """
        window = list(islice(reversed(self._memory.items), WINDOW))
        if not window:
            return None
        trained, likelihoods = self._model.priors, self._memory.probabilities(window) / self._prior
        block = likelihoods[[item.period == self._turns - 1 for item in window]]
        saved = saving(block, self._floored(self._proposed), trained, self._model.costs)
        self._savings = _FADING * self._savings + saved
        estimate, before = estimate_shares(likelihoods, trained), self._shares
        if not shares_differ(likelihoods, estimate, trained, self._model.trained.counts.sum()):
            self._proposed = trained
        elif shares_differ(likelihoods, estimate, self._proposed):
            self._proposed = estimate
        self._shares = self._proposed if saved >= 0 and self._savings > 0 else trained
        self._period_shares |= dict.fromkeys((item.period for item in window), self._floored(self._proposed))
        oldest = self._memory.items[0].period
        self._period_shares = {
            period: shares for period, shares in self._period_shares.items() if period >= oldest
        }
        if np.array_equal(before, self._shares):
            return None
        moves = [
            f"{self._model.tree.leaves[leaf]} {before[leaf]:.0%} to {self._shares[leaf]:.0%}"
            for leaf in np.argsort(-np.abs(self._shares - before), kind="stable")[:3]
        ]
        return f"the shares moved ({', '.join(moves)})"

    def _floored(self, shares: np.ndarray) -> np.ndarray:
        return (1 - FLOOR) * shares + FLOOR * self._model.priors

    def _review_labels(self) -> str | None:
        if self._new_labels < _LEAST_LABELS:
            return None
        self._new_labels = 0
        if not (labelled := [item for item in self._memory.items if item.truth is not None]):
            return None
        logits = np.log(self._memory.probabilities(labelled))
        offsets = np.log([self._period_shares[item.period] / self._prior for item in labelled])
        truth = np.array([item.truth for item in labelled])
        if (fit := refit_calibration(logits, offsets, truth, self._sharpness, self._bias)) is None:
            return None
        self._sharpness, self._bias = fit
        return f"{len(labelled):,} late labels changed the calibration"

    def _retune(self, reason: str) -> None:
        model, project, old = self._model, self._model.project, self._policy
        targets = leaf_targets(project, model.taxonomy, model.leaves, model.costs)
        try:
            plan = make_plan(
                model.trained,
                project,
                model.costs,
                self._floored(self._shares),
                targets,
                sharpness=self._sharpness,
                bias=self._bias,
            )
        except UsageError as error:  # Targets or capacities that the new stream puts out of reach.
            log.warning("At item %s %s, but the thresholds stay. %s", f"{self._count:,}", reason, error)
            return
        version = (old.version or 0) + 1
        policy = replace(plan.policy, one_label=old.policy.one_label)
        self._planned = self._floored(self._shares)
        self._policy = ActivePolicy(policy, AUDIT, version, self._planned)
        log.info("Thresholds version %d, after item %s: %s.", version, f"{self._count:,}", reason)


def _check(model: CoreModel) -> None:
    if model.trained.several:
        raise UsageError(
            "--adapt estimates how a stream divides among the concepts, and this model gives several labels to "
            "an item. Leave it out, and use `foresift tune --on` to fit the model to a stream."
        )
    if not model.trained.held_out.measured.any():
        raise UsageError(
            "--adapt plans new thresholds on held-out labelled items, and this model has none. Leave it out, or "
            "train again with some labelled examples."
        )
