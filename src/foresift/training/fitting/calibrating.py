"""Fit what gives raw numbers a meaning: a stage's calibration, and the user's own score columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foresift.errors import UsageError
from foresift.model.calibration import (
    Blank,
    Calibration,
    PerLeafOdds,
    excess_novelty,
    log_paths,
    log_total,
    per_leaf_inputs,
)
from foresift.model.scorers import ExternalScorer
from foresift.model.stages import HeldOut
from foresift.tree import BinaryTree, Concept, Taxonomy
from foresift.views.columns import SCORES

_USUAL_SLOPE = 2.0
"""The log odds for each unit of a node's score, where no held-out item can tell."""
_BIAS_SPREAD = 0.3
"""The prior standard deviation of a leaf's own bias."""
_PRIORS = {
    "path": (0.2, 0.3),
    "trained": (3.0, 2.0),
    "words": (0.85, 0.25),
    "rarity": (0.0, 1.0),
    "damping": (0.0, 0.5),
}
"""The prior mean and standard deviation of each weight. With few labels or none, they are what the model uses."""
_BLANK_PRIORS = {
    "alone": (0.0, 0.0, -2.4, 0.0),
    "words": (0.0, 0.8, -1.7, -1.0),
    "trained": (0.6, 0.0, -1.2, 0.0),
}
_BLANK_SPREADS = (0.2, 0.2, 0.3, 1.0)
"""The prior means of `Blank.weights`, by what else a stage knows of blanks, and their standard deviations. Presence is
held near its prior: held-out photos share the training photos' season, in which the classifiers seem not to need it."""
_MOST_CELLS = 4_000_000
"""Rows times leaves. More would place a few weights no better."""


def fit_calibration(
    tree: BinaryTree,
    rows: HeldOut,
    counts: np.ndarray,
    *,
    words: bool,
    several: bool,
    empty: Sequence[int] = (),
) -> Calibration:
    """Fit by log loss on one stage's held-out `rows`. `counts` holds each leaf's number of training examples.

    `empty` numbers the leaves that mean "no subject", if the scores end with the columns of presence.
    """
    taught = counts > 0
    weights = tuple(_PRIORS[name][0] for name in (("trained", "words") if words else ("trained",)))
    untaught = tuple(np.flatnonzero(~taught).tolist())
    calibration = Calibration(
        _USUAL_SLOPE, _PRIORS["path"][0], weights, np.zeros(len(counts)), untaught=untaught
    )
    rows = rows[np.any(rows.truth[:, taught], axis=1)]
    rows = rows[np.arange(0, len(rows), rows.truth.size // _MOST_CELLS + 1)]
    if np.count_nonzero((rows.truth & taught).any(axis=0)) > 1:
        usual = float(np.median(rows.novelty)) or 1.0
        calibration = replace(calibration, slope=_fit_slope(tree, rows), usual_novelty=usual)
        calibration = _fit_blend(tree, calibration, rows, counts)
    if empty:
        calibration = replace(calibration, blank=_fit_blank(tree, calibration, rows, tuple(empty)))
    return replace(calibration, presence=_fit_per_leaf(tree, calibration, rows)) if several else calibration


def held_out_loss(tree: BinaryTree, calibration: Calibration, rows: HeldOut) -> float | None:
    """The mean log loss of one stage's rows; None if there are none."""
    rows = rows[np.any(rows.truth[:, calibration.taught], axis=1)]
    if not len(rows):
        return None
    logits = calibration.logits(tree, rows.scores[0], rows.novelty[:, 0])[:, calibration.taught]
    truth = rows.truth[:, calibration.taught]
    losses = (
        np.logaddexp(0, np.where(truth, -logits, logits))
        if calibration.presence
        else (log_total(logits) - logits) * truth
    )
    return float(np.average(losses.sum(axis=1), weights=rows.weights))


def _evidence_weights(rows: HeldOut) -> np.ndarray:
    """Weights (rows,) of at most 1. A labelled item has a row for each kind of fold, so each counts half."""
    return rows.weights / rows.weights.max() * np.where(rows.measured, 0.5, 1.0)


def _fit_blend(tree: BinaryTree, start: Calibration, rows: HeldOut, counts: np.ndarray) -> Calibration:
    """Fit the softmax among the leaves that the rows have. An item with several leaves counts a part for each."""
    from scipy.optimize import minimize

    (scores,), present, weights = rows.scores, rows.truth.any(axis=0) & start.taught, _evidence_weights(rows)
    paths = log_paths(tree, start.local_scores(tree, scores))[:, present]
    trained, *words = (block[:, present] for block in start.blocks(scores))
    word_scores = words[0] if words else np.zeros_like(trained)
    excess = excess_novelty(rows.novelty[:, 0], start.usual_novelty)
    rarity = np.log(np.where(counts > 0, counts, 1)) - np.log(counts[present]).mean()
    # As in Platt's method: without doubt, separable scores get infinite weights. With words, the priors see to that.
    doubt = 0.0 if words else 1 / (weights.sum() + 2)
    aims = rows.truth[:, present] / rows.truth[:, present].sum(axis=1, keepdims=True)
    aims = (1 - doubt) * aims + doubt / aims.shape[1]
    means, spreads = np.array([*_PRIORS.values(), *[(0, _BIAS_SPREAD)] * present.sum()]).T
    if not words:  # Then the classifiers are all there is, and the data alone says how sure they are.
        spreads[:2] = np.inf

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        path_weight, trained_weight, word_weight, rarity_weight, damping = point[:5]
        trust, learned = np.exp(-damping * excess)[:, None], path_weight * paths + trained_weight * trained
        logits = trust * learned + word_weight * word_scores + (rarity_weight * rarity[present] + point[5:])
        logits -= logits.max(axis=1, keepdims=True)
        errors = np.exp(logits)
        totals = errors.sum(axis=1, keepdims=True)
        fit = weights @ (np.log(totals[:, 0]) - np.einsum("ij,ij->i", aims, logits))
        errors = weights[:, None] * (errors / totals - aims)
        by_leaf, trusted = errors.sum(axis=0), trust * errors
        shared = [np.vdot(trusted, paths), np.vdot(trusted, trained), np.vdot(errors, word_scores)]
        by_damping = -excess @ np.einsum("ij,ij->i", trusted, learned)
        gradient = np.r_[shared, by_leaf @ rarity[present], by_damping, by_leaf]
        if not words:  # A prior that the scores mean something, for when a handful of items cannot show it.
            fit -= np.log(trained_weight)
            gradient[1] -= 1 / trained_weight
        apart = (point - means) / spreads
        return (fit + apart @ apart / 2) / weights.sum(), (gradient + apart / spreads) / weights.sum()

    bounds = [(0, 10), (1e-3, 100), (0, 10), (None, None), (0, 3)] + [(None, None)] * present.sum()
    best = minimize(loss, means, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 80}).x
    bias = best[3] * rarity
    bias[present] += best[5:]
    leaf_weights = tuple(best[1 : 2 + len(words)].tolist())
    return replace(
        start, path_weight=float(best[0]), leaf_weights=leaf_weights, bias=bias, damping=float(best[4])
    )


def _fit_blank(tree: BinaryTree, calibration: Calibration, rows: HeldOut, leaves: tuple[int, ...]) -> Blank:
    """Fit a logistic model on the rows whose presence is known, if they hold both blanks and subjects."""
    from scipy.optimize import minimize
    from scipy.special import expit

    taught = calibration.taught[list(leaves)].any()
    means = np.array(_BLANK_PRIORS["trained" if taught else "words" if calibration.has_words else "alone"])
    blank, rows = Blank(leaves, means), rows[rows.scores[0][:, -2] > 0]
    (scores,), aims = rows.scores, rows.truth[:, leaves].any(axis=1)
    if not taught or aims.all() or not aims.any():
        return blank
    words = calibration.blocks(scores)[-1] if calibration.has_words else None
    inputs = blank.inputs(calibration.logits(tree, scores, rows.novelty[:, 0]), words, scores[:, -1])
    weights, precision = _evidence_weights(rows), np.array(_BLANK_SPREADS) ** -2.0

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        odds, apart = point @ inputs, point - means
        fit = weights @ (np.logaddexp(0, odds) - aims * odds) + precision @ apart**2 / 2
        return fit, inputs @ (weights * (expit(odds) - aims)) + precision * apart

    return Blank(leaves, minimize(loss, means, jac=True, method="L-BFGS-B").x)


def _fit_per_leaf(tree: BinaryTree, calibration: Calibration, rows: HeldOut) -> PerLeafOdds:
    """Fit one logistic model for all leaves, with a bias for each. It starts from leaves that exclude each other."""
    from scipy.optimize import minimize
    from scipy.special import expit

    (scores,), taught, count = rows.scores, calibration.taught, 1 + len(calibration.leaf_weights)
    start = np.r_[1.0, np.zeros(count + len(taught))]
    if not len(rows):
        return PerLeafOdds(start[:count], start[count + 1 :], calibration.has_words)
    inputs = np.array(
        per_leaf_inputs(calibration.logits(tree, scores, rows.novelty[:, 0]), calibration.blocks(scores))
    )
    weights = _evidence_weights(rows)[:, None] * taught
    precision = np.r_[np.full(count + 1, 0.1), np.full(len(taught), 2.0)]

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.tensordot(point[:count], inputs, 1) + (point[count] + point[count + 1 :])
        errors, apart = weights * (expit(odds) - rows.truth), point - start
        fit = np.vdot(weights, np.logaddexp(0, np.where(rows.truth, -odds, odds))) + precision @ apart**2 / 2
        gradient = (
            np.r_[np.tensordot(inputs, errors, 2), errors.sum(), errors.sum(axis=0)] + precision * apart
        )
        return fit / len(rows), gradient / len(rows)

    best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}).x
    return PerLeafOdds(best[:count], best[count] + best[count + 1 :], calibration.has_words)


def _fit_slope(tree: BinaryTree, rows: HeldOut) -> float:
    """One slope for all nodes, from the nodes on the path to each item's first true leaf."""
    from scipy.optimize import minimize_scalar

    items, gates = np.nonzero(tree.below[rows.truth.argmax(axis=1)])
    margins = rows.scores[0][items, gates // 2] * (1 - 2.0 * (gates % 2))
    doubt = 1 / (_evidence_weights(rows).sum() + 2)

    def loss(slope: float) -> float:
        return float((np.logaddexp(0, -slope * margins) + doubt * slope * margins).mean())

    return (
        float(minimize_scalar(loss, bounds=(0.05, 50), method="bounded").x) if margins.any() else _USUAL_SLOPE
    )


def fit_external(
    names: Sequence[str],
    columns: np.ndarray,
    taxonomy: Taxonomy,
    leaves: Sequence[Concept],
    tree: BinaryTree,
    targets: np.ndarray,
) -> ExternalScorer:
    """Match the columns to the nodes and leaves that they can score, and put them on one scale."""
    covered: dict[frozenset[int], int] = {}
    for column, name in enumerate(names):
        concept = taxonomy.find(name.partition(":")[2], f"Column {name!r}")
        if members := frozenset(i for i, leaf in enumerate(leaves) if leaf[: len(concept)] == concept):
            covered.setdefault(members, column)

    # A gate's columns are its concept's own or, failing that, those of both gates below it.
    speakers: dict[int, tuple[int, ...]] = {}
    for gate in reversed(range(len(tree.gates))):
        own, node = covered.get(frozenset(np.flatnonzero(tree.below[:, gate]).tolist())), tree.feeds[gate]
        both = node >= 0 and speakers[2 * node] and speakers[2 * node + 1]
        speakers[gate] = (
            (own,) if own is not None else speakers[2 * node] + speakers[2 * node + 1] if both else ()
        )
    sides = {node: (speakers[2 * node], speakers[2 * node + 1]) for node in range(len(tree.nodes))}
    sides |= {len(tree.nodes) + leaf: (speakers[gate], ()) for leaf, gate in enumerate(tree.leaf_gates)}
    tasks = np.array([task for task, (yes, no) in sides.items() if yes or no], dtype=np.int64)
    if not len(tasks):
        raise UsageError("No score:CONCEPT column tells any two concepts of the data apart.")
    is_probability = (columns.min(axis=0) >= 0) & (columns.max(axis=0) <= 1)
    scorer = ExternalScorer(
        tasks, tuple(sides[task] for task in tasks), is_probability, np.ones(len(tasks)), np.zeros(len(tasks))
    )
    raw = scorer.score({SCORES: columns[: len(targets)]})[0]
    fits = [_logistic(raw[:, index], targets[:, task]) for index, task in enumerate(tasks)]
    return replace(
        scorer, scale=np.array([fit[0] for fit in fits]), offset=np.array([fit[1] for fit in fits])
    )


def _logistic(scores: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Platt's fit, on the items that take part."""
    from scipy.optimize import minimize
    from scipy.special import expit

    scores, positive = scores[targets != 0], targets[targets != 0] > 0
    centre, spread = scores.mean(), scores.std() or 1.0
    standard = (scores - centre) / spread
    aims = np.where(positive, 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        odds = line[0] * standard + line[1]
        errors = expit(odds) - aims
        gradient = np.array([(errors * standard).mean(), errors.mean()])
        return (np.logaddexp(0, odds) - aims * odds).mean(), gradient

    slope, intercept = minimize(loss, [1.0, 0.0], jac=True, method="L-BFGS-B").x
    return slope / spread, intercept - slope * centre / spread
