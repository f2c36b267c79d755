"""Statistical tests of whether a stream has moved: in its concepts' shares, its calibration or its inputs."""

from __future__ import annotations

import logging
from collections import deque
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import bdtrc, chdtri, log_softmax

from foresift.model.model import CoreModel
from foresift.model.verdict import Verdict
from foresift.tree import Costs

log = logging.getLogger(__name__)

FALSE_ALARMS = 1e-3
"""How often a test may see a change where there is none."""
LEAST_MOVE = 0.1
"""The part of the stream that must have changed concept. Smaller moves are within the error of calibration."""
_ROUNDS = 100
_NOVEL = 0.05
"""The share of the training items that count as novel."""
_AUDITED_ALARM, _UNFAMILIAR_ALARM = 0.35, 0.15
"""The shares of novel and of unfamiliar items that call for retraining: far above what a new day alone brings."""


def estimate_shares(likelihoods: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The likeliest shares of the leaves, by EM (Saerens, Latinne and Decaestecker, 2002).

    `likelihoods` (items x leaves) holds each item's probabilities divided by the shares that they assume.
    """
    shares = start
    for _ in range(_ROUNDS):
        totals = np.einsum("il,l->i", likelihoods, shares)
        shares = (shares * np.einsum("il,i->l", likelihoods, 1 / totals) + start) / (len(likelihoods) + 1)
    return shares


def shares_differ(
    likelihoods: np.ndarray, estimate: np.ndarray, assumed: np.ndarray, fitted_on: float = np.inf
) -> bool:
    """Whether the estimate lies far from the assumed shares, and a likelihood ratio test rejects those.

    The likelihoods were calibrated on `fitted_on` items, whose sampling error adds to that of these, as in a test
    of two samples.
    """
    gain = np.log(
        np.einsum("il,l->i", likelihoods, estimate) / np.einsum("il,l->i", likelihoods, assumed)
    ).sum()
    gain /= 1 + len(likelihoods) / fitted_on
    moved = np.abs(estimate - assumed).sum() / 2
    return bool(moved > LEAST_MOVE and 2 * gain > chdtri(len(estimate) - 1, FALSE_ALARMS))


def saving(likelihoods: np.ndarray, proposed: np.ndarray, trained: np.ndarray, costs: Costs) -> float:
    """What deciding by the `proposed` shares, not the `trained` ones, would have saved on some items in all.

    The items' own shares, estimated in hindsight, stand in for their labels. `likelihoods` is (items, leaves).
    """

    def probabilities(shares: np.ndarray) -> np.ndarray:
        weighted = likelihoods * shares
        return weighted / weighted.sum(axis=1, keepdims=True)

    hindsight = probabilities(estimate_shares(likelihoods, trained))
    usual, new = (
        costs.expected_for(probabilities(shares) > costs.break_even, hindsight).sum()
        for shares in (trained, proposed)
    )
    return float(usual - new)


def refit_calibration(
    logits: np.ndarray, offsets: np.ndarray, truth: np.ndarray, sharpness: float, bias: np.ndarray
) -> tuple[float, np.ndarray] | None:
    """Fit softmax(sharpness x logits + offsets + bias) to late labels. None unless it clearly beats the given fit.

    `logits` and `offsets` are (items, leaves), `truth` holds each item's leaf, and `bias` is (leaves,).

    The fit is of the label given the scores. Labels that come only for alarms are chosen by the scores alone,
    which leaves that relation as it is, whereas counting labels or errors among them would be biased.
    """
    rows = np.arange(len(truth))

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(parameters[0] * logits + offsets + parameters[1:], axis=1)
        errors = np.exp(logs)
        errors[rows, truth] -= 1
        prior = np.r_[16 * (parameters[0] - 1), parameters[1:]]  # Standard deviations of 1/4 and 1.
        penalty = (prior[0] * (parameters[0] - 1) + prior[1:] @ prior[1:]) / 2
        return penalty - logs[rows, truth].sum(), prior + np.r_[
            np.einsum("il,il->", errors, logits), errors.sum(axis=0)
        ]

    current = np.r_[sharpness, bias]
    best = minimize(loss, current, jac=True, method="L-BFGS-B", bounds=[(0.1, 3)] + [(-20, 20)] * len(bias))
    if 2 * (loss(current)[0] - best.fun) <= chdtri(len(np.unique(truth)) + 1, FALSE_ALARMS):
        return None
    return float(best.x[0]), best.x[1:]


class InputWatch:
    """Watches how many items are unfamiliar, and how novel the audited ones are in the dearest view."""

    def __init__(self, model: CoreModel) -> None:
        self.retraining_due = False
        self._novel = float(np.quantile(model.trained.held_out.novelty[:, -1], 1 - _NOVEL))
        self._unfamiliar: deque[bool] = deque(maxlen=1_000)
        self._audited: deque[bool] = deque(maxlen=40)

    def observe(self, verdict: Verdict) -> None:
        self._unfamiliar.append(verdict.unfamiliar)
        if verdict.trace is not None and verdict.trace.novelty:
            self._audited.append(verdict.trace.novelty[-1] > self._novel)

    def review(self, count: int) -> None:
        """Warn when the inputs move away, and not again until they have clearly come back."""
        easing = 0.5 if self.retraining_due else 1.0
        signs = ((self._unfamiliar, _UNFAMILIAR_ALARM), (self._audited, _AUDITED_ALARM))
        shares = [
            sum(flags) / len(flags)
            for flags, alarm in signs
            if sum(flags) > easing * alarm * len(flags) and bdtrc(sum(flags) - 1, len(flags), _NOVEL) < 1e-4
        ]
        if shares and not self.retraining_due:
            log.warning(
                "Retraining is due: at item %s, %.0f%% of recent items are unlike the training data. "
                "`foresift review` picks the ones most worth labelling.",
                f"{count:,}",
                100 * max(shares),
            )
        elif self.retraining_due and not shares:
            log.info("At item %s the inputs are like the training data again.", f"{count:,}")
        self.retraining_due = bool(shares)

    def state(self) -> list[Any]:
        return [self.retraining_due, list(map(int, self._unfamiliar)), list(map(int, self._audited))]

    def restore(self, state: list[Any]) -> None:
        self.retraining_due = bool(state[0])
        self._unfamiliar.extend(map(bool, state[1]))
        self._audited.extend(map(bool, state[2]))
