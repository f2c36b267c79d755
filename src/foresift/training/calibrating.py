"""Fit the maps from raw scores to log odds: a stage's calibration, and that of the user's own score columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foresift.errors import UsageError
from foresift.model.calibration import Calibration, log_paths
from foresift.model.scorers import ExternalScorer
from foresift.tree import BinaryTree, Concept, Taxonomy
from foresift.views.columns import SCORES

_BIAS_SPREAD = 0.3
"""The prior standard deviation of a leaf's own bias."""


def fit_calibration(
    tree: BinaryTree, scores: np.ndarray, truth: np.ndarray, counts: np.ndarray
) -> Calibration:
    """Fit by log loss on held-out scores. `counts` holds each leaf's number of training items."""
    from scipy.optimize import minimize

    slope = _fit_slope(tree, scores, truth)
    present = np.bincount(truth, minlength=len(counts)) > 0
    paths = log_paths(tree, Calibration(slope, 0, (0,), counts).local_scores(tree, scores))[:, present]
    leaves = scores[:, len(tree.nodes) :][:, present].astype(np.float64)
    rarity = np.log(counts) - np.log(counts[present]).mean()
    rows, columns = np.arange(len(truth)), np.cumsum(present)[truth] - 1
    doubt = 1 / (len(truth) + 2)  # As in Platt's method: without it, separable scores get infinite weights.

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        path_weight, leaf_weight, rarity_weight = parameters[:3]
        own = parameters[3:]
        logits = path_weight * paths + leaf_weight * leaves + (rarity_weight * rarity[present] + own)
        logits -= logits.max(axis=1, keepdims=True)
        errors = np.exp(logits)
        totals = errors.sum(axis=1)
        fit = (
            np.log(totals).sum()
            - (1 - doubt) * logits[rows, columns].sum()
            - doubt * logits.mean(axis=1).sum()
        )
        errors /= totals[:, None]
        errors -= doubt / errors.shape[1]
        errors[rows, columns] -= 1 - doubt
        by_leaf = errors.sum(axis=0)
        shared = [np.einsum("ij,ij->", errors, paths), np.einsum("ij,ij->", errors, leaves)]
        gradient = np.r_[shared, by_leaf @ rarity[present] + rarity_weight, by_leaf + own / _BIAS_SPREAD**2]
        # A prior that the leaves' scores mean something, for when a handful of items cannot show it.
        fit -= np.log(leaf_weight)
        gradient[1] -= 1 / leaf_weight
        return (fit + (rarity_weight**2 + own @ own / _BIAS_SPREAD**2) / 2) / len(rows), gradient / len(rows)

    start = np.r_[0.3, 2.0, np.zeros(1 + present.sum())]
    bounds = [(0, 10), (1e-3, 100)] + [(None, None)] * (len(start) - 2)
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 60}).x
    bias = best[2] * rarity
    bias[present] += best[3:]
    return Calibration(slope, float(best[0]), (float(best[1]),), bias)


def _fit_slope(tree: BinaryTree, scores: np.ndarray, truth: np.ndarray) -> float:
    """One slope for all nodes, from the nodes on each item's true path."""
    from scipy.optimize import minimize_scalar

    rows, gates = np.nonzero(tree.below[truth])
    margins = scores[rows, gates // 2] * (1 - 2.0 * (gates % 2))
    doubt = 1 / (len(truth) + 2)

    def loss(slope: float) -> float:
        return float((np.logaddexp(0, -slope * margins) + doubt * slope * margins).mean())

    return float(minimize_scalar(loss, bounds=(0.05, 50), method="bounded").x)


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
        return (np.logaddexp(0, odds) - aims * odds).mean(), np.array(
            [(errors * standard).mean(), errors.mean()]
        )

    slope, intercept = minimize(loss, [1.0, 0.0], jac=True, method="L-BFGS-B").x
    return slope / spread, intercept - slope * centre / spread
