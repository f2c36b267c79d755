"""Turn the scores of the nodes and the leaves into leaf probabilities.

Scores have one column per node, then one per leaf. Joint scoring is
softmax(path_weight x log path probability + leaf_weight x leaf score + bias), where a node sends an item to its
yes side with probability sigmoid(slope x score). Local scoring uses the path probability alone.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from foresift.tree import BinaryTree

_BIAS_SPREAD = 0.3
"""The prior standard deviation of a leaf's own bias."""


@dataclass(frozen=True, eq=False)
class Calibration:
    slope: float
    path_weight: float
    leaf_weight: float
    bias: np.ndarray

    def logits(self, tree: BinaryTree, scores: np.ndarray, local: bool = False) -> np.ndarray:
        """Log probabilities of the leaves, up to a constant for each item."""
        paths = log_paths(tree, self.local_scores(tree, scores))
        if local:
            return paths
        leaves = scores[:, len(tree.nodes) :].astype(np.float64)
        return self.path_weight * paths + self.leaf_weight * leaves + self.bias

    def local_scores(self, tree: BinaryTree, scores: np.ndarray) -> np.ndarray:
        """Each gate's own score: its node's log odds for that side."""
        odds = self.slope * scores[:, : len(tree.nodes)].astype(np.float64)
        return np.stack([odds, -odds], axis=-1).reshape(len(scores), -1)


def log_paths(tree: BinaryTree, gate_odds: np.ndarray) -> np.ndarray:
    """The log probability of each leaf's path from the root."""
    return tree.accumulate(-np.logaddexp(0, -gate_odds))[:, tree.leaf_gates]


def softmax(logits: np.ndarray) -> np.ndarray:
    """Normalise each row. The copy in C order makes a row's sum the same in any batch."""
    values = np.ascontiguousarray(logits, dtype=np.float64)
    values = np.exp(values - values.max(axis=1, keepdims=True))
    return values / values.sum(axis=1, keepdims=True)


def fit_calibration(
    tree: BinaryTree, scores: np.ndarray, truth: np.ndarray, counts: np.ndarray
) -> Calibration:
    """Fit by log loss on held-out scores. `counts` holds each leaf's number of training items."""
    from scipy.optimize import minimize

    slope = _fit_slope(tree, scores, truth)
    present = np.bincount(truth, minlength=len(counts)) > 0
    paths = log_paths(tree, Calibration(slope, 0, 0, counts).local_scores(tree, scores))[:, present]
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
    return Calibration(slope, float(best[0]), float(best[1]), bias)


def _fit_slope(tree: BinaryTree, scores: np.ndarray, truth: np.ndarray) -> float:
    """One slope for all nodes, from the nodes on each item's true path."""
    from scipy.optimize import minimize_scalar

    rows, gates = np.nonzero(tree.below[truth])
    margins = scores[rows, gates // 2] * (1 - 2.0 * (gates % 2))
    doubt = 1 / (len(truth) + 2)

    def loss(slope: float) -> float:
        return float((np.logaddexp(0, -slope * margins) + doubt * slope * margins).mean())

    return float(minimize_scalar(loss, bounds=(0.05, 50), method="bounded").x)
