"""What recent items say about the stream: the concepts' shares without labels, and calibration with them."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize
from scipy.special import chdtri, log_softmax

FALSE_ALARMS = 1e-3
"""How often a test may see a change where there is none."""
LEAST_MOVE = 0.1
"""The part of the stream that must have changed concept. Smaller moves are within the error of calibration."""
_ROUNDS = 100


def estimate_shares(likelihoods: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The likeliest shares of the leaves, by EM (Saerens, Latinne and Decaestecker, 2002).

    `likelihoods` (items x leaves) holds each item's probabilities divided by the shares that they assume.
    """
    shares = start
    for _ in range(_ROUNDS):
        totals = np.einsum("il,l->i", likelihoods, shares)
        shares = (shares * np.einsum("il,i->l", likelihoods, 1 / totals) + start) / (len(likelihoods) + 1)
    return shares


def shares_differ(likelihoods: np.ndarray, estimate: np.ndarray, assumed: np.ndarray) -> bool:
    """Whether the estimate lies far from the assumed shares, and a likelihood ratio test rejects those."""
    gain = np.log(
        np.einsum("il,l->i", likelihoods, estimate) / np.einsum("il,l->i", likelihoods, assumed)
    ).sum()
    moved = np.abs(estimate - assumed).sum() / 2
    return bool(moved > LEAST_MOVE and 2 * gain > chdtri(len(estimate) - 1, FALSE_ALARMS))


def refit_calibration(
    logits: np.ndarray, offsets: np.ndarray, truth: np.ndarray, sharpness: float, bias: np.ndarray
) -> tuple[float, np.ndarray] | None:
    """Fit softmax(sharpness x logits + offsets + bias) to late labels. None unless it clearly beats the given fit.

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
