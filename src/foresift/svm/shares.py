"""Decide from held-out loss how much say each view gets, so that a weak view does no harm.

The judge is kernel ridge regression on a sample of the rows. Its held-out predictions come from one matrix
inverse, and their softmax log loss has a cheap gradient in the views' shares.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from foresift.svm.kernels import Kernel, fit_kernel, normalise

_SAMPLE_ROWS = 1000
_SAMPLE_CLASSES = 50
_FEWEST_ROWS = 12
_RIDGE = 1 / 6  # what the squared hinge adds to the diagonal at C = 3
# Losses are sums over rows, in nats. A difference below this may well be luck.
_EVIDENCE = 3.0
_SLIGHT = 1.0  # and one below this counts as a tie
# The standard deviation of the prior on log shares and on the log ridge, which keeps them finite.
_PRIOR_SPREAD = 2.0
# A share below this part of the largest must lower the loss, or it becomes zero.
_SMALL_SHARE = 0.15
# A prior below this part of the largest gives no share at all, unless evidence does.
_NEGLIGIBLE = 0.03


class KernelSelector:
    """Measures the held-out loss of kernels on a sample of the labelled rows."""

    def __init__(self, classes: np.ndarray, folds: np.ndarray, seed: int) -> None:
        """`folds` numbers each row's fold (rows,), or its folds under several foldings (foldings, rows)."""
        foldings = np.atleast_2d(folds)
        self._rows = rows = _sample(classes, foldings, np.random.default_rng(seed))
        self._folds = [np.flatnonzero(own == fold) for own in foldings[:, rows] for fold in np.unique(own)]
        self._foldings = len(foldings)
        labels, numbers = np.unique(classes[self._rows], return_inverse=True)
        self._truth = np.eye(len(labels))[numbers]
        self._grams: dict[Kernel, np.ndarray] = {}
        self._can_judge = len(rows) >= _FEWEST_ROWS and len(labels) > 1 and len(self._folds) > 1

    def _gram(self, kernel: Kernel, raw: np.ndarray) -> np.ndarray:
        """Return a view's normalised kernel on the sample."""
        if kernel not in self._grams:
            rows = kernel.scaled(raw[self._rows], np.float64)
            gram = kernel.between(rows, self._rows if kernel.kind == "precomputed" else rows)
            normalise(gram)
            self._grams[kernel] = gram.astype(np.float32)
        return self._grams[kernel]

    def choose_kernel(
        self, kind: str, raw: np.ndarray, standardize: bool | None, gamma: float = 1.0, degree: int = 3
    ) -> Kernel:
        """Fit a view's kernel. With `standardize=None`, standardise unless that raises the loss."""
        kernel = fit_kernel(kind, raw, standardize is not False, gamma, degree)
        if standardize is not None or not self._can_judge or kind in ("chi2", "precomputed"):
            return kernel
        unscaled = fit_kernel(kind, raw, False, gamma, degree)
        gain = self._loss(self._gram(kernel, raw)) - self._loss(self._gram(unscaled, raw))
        return unscaled if gain > _SLIGHT else kernel

    def view_weights(
        self,
        kernels: Sequence[Kernel],
        raws: Sequence[np.ndarray],
        families: Sequence[str],
        priors: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return each view's share, summing to 1.

        The views of a family keep the proportions of their `priors` (views,), which are equal by default. A family
        starts from the prior of its strongest view, and moves from there as far as the evidence goes.
        """
        priors = np.ones(len(raws)) if priors is None else priors
        useful = np.array([np.ptp(raw, axis=0).any() for raw in raws])
        useful[0] |= not useful.any()
        if not self._can_judge or useful.sum() == 1:
            return without_negligible(useful * priors)
        grams = [self._gram(kernel, raw) for kernel, raw in zip(kernels, raws, strict=True)]
        useful = self._without_noise(grams, useful)
        names = np.array(families)
        members = np.array([priors * (useful & (names == name)) for name in dict.fromkeys(names[useful])])
        start, members = members.max(axis=1), members / members.sum(axis=1, keepdims=True)
        if len(members) == 1:
            return members[0]
        return self._balance([_mix(grams, row) for row in members], start) @ members

    def choose_C(
        self,
        kernels: Sequence[Kernel],
        raws: Sequence[np.ndarray],
        shares: np.ndarray,
        choices: Sequence[float],
    ) -> float:
        """Return the first of the `choices` for the SVM's C, unless another clearly wins."""
        if not self._can_judge:
            return choices[0]
        mixed = _mix([self._gram(kernel, raw) for kernel, raw in zip(kernels, raws, strict=True)], shares)
        return min(choices, key=lambda C: self._loss(mixed, 0.5 / C) + _EVIDENCE * (choices[0] != C))

    def _without_noise(self, grams: Sequence[np.ndarray], useful: np.ndarray) -> np.ndarray:
        """Leave out each view that neither beats guessing by itself nor helps those that do."""
        guessing = -np.sum(self._truth @ np.log(self._truth.mean(axis=0)))
        alone = np.array([self._loss(gram) < guessing - 2 * _EVIDENCE for gram in grams]) & useful
        if not alone.any() or (alone == useful).all():
            return useful
        others = _mix(grams, alone / alone.sum())
        # Noise in many columns acts like a larger ridge, which is no reason to keep it.
        to_beat = min(self._loss(others), self._loss(others, _RIDGE + 0.5)) - 2 * _EVIDENCE
        for view in np.flatnonzero(useful & ~alone).tolist():
            alone[view] = self._loss(others + 0.5 * grams[view]) < to_beat
        return alone

    def _balance(self, grams: Sequence[np.ndarray], priors: np.ndarray) -> np.ndarray:
        """Move from the priors towards the best shares as far as the evidence goes, then drop idle ones."""
        start, centre = without_negligible(priors), np.log(np.maximum(priors / priors.max(), _NEGLIGIBLE))
        best, ridge, least = self._optimise(grams, centre)
        gain = min(self._loss(_mix(grams, start), tried) for tried in (ridge, _RIDGE)) - least
        luck = _EVIDENCE + len(grams) - 1
        if gain <= luck:
            return start
        doubt = (luck / gain) ** 2
        shares = softmax((1 - doubt) * np.log(best) + doubt * centre)
        loss = self._loss(_mix(grams, shares), ridge)
        for family in np.argsort(shares)[:-1]:
            fewer = np.where(np.arange(len(shares)) == family, 0, shares / (1 - shares[family]))
            without = self._loss(_mix(grams, fewer), ridge)
            if without < loss + (_SLIGHT if shares[family] < _SMALL_SHARE * shares.max() else -_EVIDENCE):
                shares, loss = fewer, without
        return shares

    def _optimise(self, grams: Sequence[np.ndarray], centre: np.ndarray) -> tuple[np.ndarray, float, float]:
        """Return the best shares and ridge, and their loss. A free ridge keeps a view from posing as one.

        `centre` is the mean of the prior on the log shares.
        """

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            shares, ridge = softmax(centre + point[1:]), _RIDGE * np.exp(point[0])
            loss, left, right = self._held_out(_mix(grams, shares), ridge)
            slopes = np.array([np.vdot(left, gram @ right) for gram in grams], dtype=np.float64)
            gradient = np.array([ridge * np.vdot(left, right), *(shares * (slopes - shares @ slopes))])
            return loss + point @ point / (2 * _PRIOR_SPREAD**2), gradient + point / _PRIOR_SPREAD**2

        start = np.zeros(len(grams) + 1)
        bounds = [(-2.0, 4.0)] + [(-6.0, 6.0)] * len(grams)
        options = {"maxfun": 15, "gtol": 0.3}
        point = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        shares, ridge = softmax(centre + point[1:]), _RIDGE * np.exp(point[0])
        return shares, ridge, self._loss(_mix(grams, shares), ridge)

    def _loss(self, gram: np.ndarray, ridge: float = _RIDGE) -> float:
        return self._held_out(gram, ridge)[0]

    def _held_out(self, gram: np.ndarray, ridge: float) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the held-out loss, and two thin matrices: left @ right.T is its gradient in the kernel.

        With H the inverse of the ridged kernel, fold F's held-out residuals are H[F, F]^-1 (H targets)[F].
        """
        inverse = _inverse(gram, ridge)
        prior = self._truth.mean(axis=0)
        targets = (self._truth - prior).astype(np.float32)
        duals = inverse @ targets
        factors = [cho_factor(inverse[np.ix_(fold, fold)], check_finite=False) for fold in self._folds]
        residuals = [
            cho_solve(own, duals[fold], check_finite=False)
            for fold, own in zip(self._folds, factors, strict=True)
        ]
        order = np.concatenate(self._folds)
        loss, slopes = softmax_loss(targets[order] - np.vstack(residuals), np.log(prior), self._truth[order])
        parts = np.split(
            slopes.astype(np.float32) / self._foldings, np.cumsum([len(fold) for fold in self._folds])
        )
        left, right = [], []
        for fold, factor, own, slope in zip(self._folds, factors, residuals, parts, strict=False):
            left.append(inverse[fold].T @ cho_solve(factor, slope, check_finite=False))
            right.append(duals - inverse[fold].T @ own)
        return loss / self._foldings, np.hstack(left), np.hstack(right)


def without_negligible(priors: np.ndarray) -> np.ndarray:
    """Turn priors (views,) into shares that sum to 1, with zero for those too small to be worth computing."""
    kept = priors * (priors >= _NEGLIGIBLE * priors.max())
    return kept / kept.sum()


def _sample(classes: np.ndarray, folds: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw rows evenly from some of the classes that lie in more than one fold of each folding."""
    groups = [
        np.flatnonzero(classes == label) for label in random.permutation(np.unique(classes[classes >= 0]))
    ]
    groups = [random.permutation(rows) for rows in groups if np.ptp(folds[:, rows], axis=1).all()]
    groups = groups[:_SAMPLE_CLASSES]
    if not groups:
        return np.zeros(0, np.intp)
    turns = np.concatenate([np.arange(len(rows)) for rows in groups])
    return np.concatenate(groups)[np.argsort(turns, kind="stable")[:_SAMPLE_ROWS]]


def _mix(grams: Sequence[np.ndarray], shares: np.ndarray) -> np.ndarray:
    mixed = np.zeros_like(grams[0])
    for gram, share in zip(grams, shares, strict=True):
        if share:
            mixed += float(share) * gram
    return mixed


def _inverse(gram: np.ndarray, ridge: float) -> np.ndarray:
    system = gram.copy().T
    system[np.diag_indices(len(gram))] += ridge
    factor = cho_factor(system, lower=True, overwrite_a=True, check_finite=False)[0]
    lower = np.tril(lapack.spotri(factor, lower=True, overwrite_c=True)[0])
    return lower + np.tril(lower, -1).T


def softmax_loss(scores: np.ndarray, log_prior: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the log loss of softmax(log prior + sharpness * scores) at the best sharpness, and its gradient.

    A prior on the sharpness keeps it finite where the scores separate the classes.
    """
    stiffness = 0.01
    sharpness = 0.0
    for _ in range(30):
        logs = log_softmax(log_prior + sharpness * scores, axis=1)
        chances = np.exp(logs)
        means = np.sum(chances * scores, axis=1)
        slope = means.sum() - np.vdot(truth, scores) + stiffness * sharpness
        curvature = np.vdot(chances, scores**2) - means @ means + stiffness
        step = max(np.clip(-slope / curvature, -0.5 * sharpness, 3 + sharpness), -sharpness)
        if abs(step) < 1e-3:
            break
        sharpness += step
    return float(stiffness * sharpness**2 / 2 - np.vdot(truth, logs)), sharpness * (chances - truth)
