"""The one rule that turns gate scores into labels, for tuning and classifying alike."""

from __future__ import annotations

import numpy as np

from foresift.tree.binary import BinaryTree
from foresift.tree.costs import Costs


def passes(scores: np.ndarray, thresholds: np.ndarray | float) -> np.ndarray:
    """A gate passes an item whose score is strictly above its threshold."""
    return scores > thresholds


def passed_gates(tree: BinaryTree, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Which gates each item both reaches and passes (items x gates)."""
    return tree.accumulate(passes(scores, thresholds), np.logical_and)


def route(tree: BinaryTree, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Which leaves each item reaches (items x leaves), from its gate scores (items x gates)."""
    return passed_gates(tree, scores, thresholds)[..., tree.leaf_gates]


def least_cost_thresholds(tree: BinaryTree, costs: Costs) -> np.ndarray:
    """The best thresholds for calibrated joint scores: an inner gate takes the least of those below it."""
    return tree.gather(costs.break_even, np.minimum)
