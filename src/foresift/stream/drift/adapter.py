"""Retune a running model, at fixed item counts, when the stream has really moved."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from foresift.errors import UsageError
from foresift.model.calibration import softmax
from foresift.model.classifying import ActivePolicy
from foresift.model.decision import Policy
from foresift.model.model import Model
from foresift.model.verdict import Verdict
from foresift.project.meaning import leaf_targets
from foresift.stream.drift.estimates import estimate_shares, refit_calibration, shares_differ
from foresift.stream.drift.feedback import FeedbackFile, Label
from foresift.stream.drift.inputs import InputWatch
from foresift.stream.drift.memory import Memory, Seen
from foresift.stream.steering import Steering
from foresift.training.planning import make_plan
from foresift.tree import Concept

log = logging.getLogger(__name__)

PERIOD = 250
"""Thresholds change only when the count of items is a multiple of this."""
WINDOW = 750
REMEMBERED = 10_000
"""A late label counts if its item is among this many latest ones."""
AUDIT = 0.02
FLOOR = 0.1
"""The part of the trained shares that is always kept, so that a concept which comes back is still found."""
_LEAST_LABELS = 20


class Adapter(Steering):
    """Every policy is planned afresh from the model's held-out scores, so errors do not pile up."""

    def __init__(
        self, model: Model, first: Policy, feedback: FeedbackFile | None = None, remember: bool = False
    ) -> None:
        self._model, self._feedback = model, feedback
        self._policy = ActivePolicy(first, AUDIT, 1, model.priors)
        self._earlier, self._planned = self._policy, model.priors
        self._prior = model.trained.counts / model.trained.counts.sum()
        self._numbers = {leaf: number for number, leaf in enumerate(model.leaves)}
        self._memory = Memory(REMEMBERED if remember or feedback else WINDOW, self._prior)
        self._inputs = InputWatch(model)
        self._count = self._turns = self._new_labels = 0
        self._shares, self._sharpness, self._bias = model.priors, 1.0, np.zeros(len(model.leaves))
        self._period_shares: dict[int, np.ndarray] = {}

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
        # A server's request may have set out before the last change.
        policy = next(
            (each.policy for each in (self._policy, self._earlier) if each.version == verdict.version), None
        )
        if policy is not None and not verdict.unfamiliar:
            logits = (
                np.log(np.maximum(verdict.trace.probabilities, 1e-300)) - policy.shift
            ) / policy.sharpness
            self._memory.add(verdict.id, self._turns, softmax(logits[None])[0])

    def accept(self, labels: Sequence[Label]) -> int:
        """Take late labels, and give how many were of use. One unknown concept refuses them all."""
        concepts = [
            self._model.taxonomy.find(label.label, f"The label of {label.id!r:.200}") for label in labels
        ]
        items = [self._memory.find(label.id) for label in labels]
        return sum(self._label(item, concept) for item, concept in zip(items, concepts, strict=True) if item)

    def turn(self) -> None:
        self._turns += 1
        self._inputs.review(self._count)
        if self._feedback is not None:
            concepts = self._feedback.concepts()
            for item in self._memory.items:
                if item.id in concepts:
                    self._label(item, concepts[item.id])
        if reasons := [reason for reason in (self._review_shares(), self._review_labels()) if reason]:
            self._retune("; ".join(reasons))

    def state(self) -> dict[str, Any]:
        return {
            "policy": self._policy.policy.to_dict()
            | {"version": self._policy.version, "shares": self._planned.tolist()},
            "counts": [self._count, self._turns, self._new_labels],
            "stream": [self._shares.tolist(), self._sharpness, self._bias.tolist()],
            "periods": [[period, shares.tolist()] for period, shares in self._period_shares.items()],
            "memory": self._memory.state(),
            "inputs": self._inputs.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        stored = state["policy"]
        self._planned = np.array(stored["shares"] or self._model.priors, np.float64)
        self._policy = self._earlier = ActivePolicy(
            Policy.from_dict(stored), AUDIT, stored["version"], self._planned
        )
        self._count, self._turns, self._new_labels = map(int, state["counts"])
        shares, self._sharpness, bias = state["stream"]
        self._shares, self._bias = np.array(shares), np.array(bias)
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
        """Adopt the window's shares if they differ from those in force; go back to the trained ones if those fit."""
        window = list(islice(reversed(self._memory.items), WINDOW))
        if not window:
            return None
        trained, likelihoods = self._model.priors, self._memory.probabilities(window) / self._prior
        estimate = estimate_shares(likelihoods, trained)
        before = self._shares
        if not shares_differ(likelihoods, estimate, trained):
            self._shares = trained
        elif shares_differ(likelihoods, estimate, before):
            self._shares = estimate
        self._period_shares |= dict.fromkeys((item.period for item in window), self._assumed())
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

    def _assumed(self) -> np.ndarray:
        return (1 - FLOOR) * self._shares + FLOOR * self._model.priors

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
                self._assumed(),
                targets,
                sharpness=self._sharpness,
                bias=self._bias,
            )
        except UsageError as error:  # Targets or capacities that the new stream puts out of reach.
            log.warning("At item %s %s, but the thresholds stay. %s", f"{self._count:,}", reason, error)
            return
        version = (old.version or 0) + 1
        policy, self._planned = replace(plan.policy, one_label=old.policy.one_label), self._assumed()
        self._earlier, self._policy = old, ActivePolicy(policy, AUDIT, version, self._planned)
        log.info("Thresholds version %d, after item %s: %s.", version, f"{self._count:,}", reason)
