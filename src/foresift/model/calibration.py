"""Turn the scores of the nodes and the leaves into leaf probabilities.

Scores have one column per node, then one per leaf. Joint scoring is
softmax(path_weight x log path probability + leaf_weight x leaf score + bias), where a node sends an item to its
yes side with probability sigmoid(slope x score). Local scoring uses the path probability alone.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from foresift.tree import BinaryTree


@dataclass(frozen=True, eq=False)
class Calibration:
    slope: float
    path_weight: float
    leaf_weights: tuple[float, ...]
    bias: np.ndarray

    @property
    def width(self) -> int:
        """The number of columns in the scores."""
        return len(self.bias) * (1 + len(self.leaf_weights)) - 1

    def logits(self, tree: BinaryTree, scores: np.ndarray, local: bool = False) -> np.ndarray:
        """Log probabilities of the leaves, up to a constant for each item."""
        paths = log_paths(tree, self.local_scores(tree, scores))
        if local:
            return paths
        blocks = np.split(scores[:, len(tree.nodes) :].astype(np.float64), len(self.leaf_weights), axis=1)
        blend = sum(weight * block for weight, block in zip(self.leaf_weights, blocks, strict=True))
        return self.path_weight * paths + blend + self.bias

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
