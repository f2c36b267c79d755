"""A one-parameter family of thresholds around given ones, along which a concept's labels are nested."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foresift.tree.routing import passes
from foresift.tuning.evidence import Evidence


@dataclass(frozen=True)
class Slide:
    """Moves the `moving` gates to a common level: those above it if `loosening`, else those below it.

    A level is a probability for joint scores. For local scores it is in standard deviations of each gate's
    scores, since nodes need not share a scale. Which thresholds the family holds depends on no label.
    """

    evidence: Evidence
    base: np.ndarray
    leaves: Sequence[int]
    moving: np.ndarray
    loosening: bool

    def item_levels(self) -> np.ndarray:
        """For each item, the level below which it is given one of the leaves."""
        tree, scores = self.evidence.tree, self.evidence.scores
        levels = np.full(len(scores), -np.inf)
        for leaf in self.leaves:
            lowest = np.full(len(scores), np.inf)
            for gate in np.flatnonzero(tree.below[leaf]).tolist():
                passed = passes(scores[:, gate], self.base[gate])
                if not self.moving[gate]:
                    level = np.where(passed, np.inf, -np.inf)
                elif self.loosening:
                    level = np.where(passed, np.inf, scores[:, gate].astype(float) / self._unit(gate))
                else:
                    level = np.where(passed, scores[:, gate].astype(float) / self._unit(gate), -np.inf)
                lowest = np.minimum(lowest, level)
            levels = np.maximum(levels, lowest)
        return levels

    def thresholds_down_to(self, level: float, levels: np.ndarray) -> np.ndarray:
        """The thresholds that give the concept to the items of at least this level, out of `levels`."""
        below = levels[levels < level].max(initial=-np.inf)
        if (level == np.inf) if self.loosening else (below == -np.inf):
            return self.base
        if below == -np.inf:
            cut = level - 1e-6 * abs(level) - 1e-12
        else:
            cut = below + 1e-6 * abs(below) if level == np.inf else (level + below) / 2
        thresholds = self.base.copy()
        for gate in np.flatnonzero(self.moving).tolist():
            thresholds[gate] = (min if self.loosening else max)(self.base[gate], cut * self._unit(gate))
        return thresholds

    def _unit(self, gate: int) -> float:
        if self.evidence.joint:
            return 1.0
        scores = self.evidence.scores[:, gate]
        finite = scores[np.isfinite(scores)]
        return (float(finite.std()) if len(finite) else 0.0) or 1.0
