"""The two ways from a stage's scores to what the gates compare with their thresholds. A `Policy` names one."""

from __future__ import annotations

import numpy as np

from foresift.model.calibration import Calibration, log_paths
from foresift.model.stages import Trained


class JointScoring:
    """All of a stage's scores are blended, and a gate sees the summed probability of the leaves below it."""

    sees_all_leaves = True
    """Whether a decision may use every leaf's probability, as pooling, misfit and free early exits do."""

    def logits(
        self, trained: Trained, calibration: Calibration, scores: np.ndarray, novelty: np.ndarray
    ) -> np.ndarray:
        """From scores (items, columns) and novelty (items,), the leaves' logits (items, leaves)."""
        return calibration.logits(trained.tree, scores, novelty)

    def gates(
        self, trained: Trained, calibration: Calibration, scores: np.ndarray, probabilities: np.ndarray
    ) -> np.ndarray:
        """From scores and the leaves' probabilities (items, leaves), each gate's score (items, gates)."""
        return trained.any_of(probabilities, trained.tree.gather)


class LocalScoring(JointScoring):
    """The paper's way: a gate sees only its own node's log odds, so the nodes can work apart."""

    sees_all_leaves = False

    def logits(
        self, trained: Trained, calibration: Calibration, scores: np.ndarray, novelty: np.ndarray
    ) -> np.ndarray:
        return log_paths(trained.tree, calibration.local_scores(trained.tree, scores))

    def gates(
        self, trained: Trained, calibration: Calibration, scores: np.ndarray, probabilities: np.ndarray
    ) -> np.ndarray:
        return calibration.local_scores(trained.tree, scores)
