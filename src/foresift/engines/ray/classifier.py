"""One node's classifier, cut out of a model. It gives the same bits as the whole."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from foresift.model.scorers import Scorer, Views
from foresift.model.stages import Trained


@dataclass(frozen=True, eq=False)
class NodeClassifier:
    """The scorer of one node, if it has any. `slope` turns its score into the log odds of the yes side."""

    scorer: Scorer | None
    slope: float

    @classmethod
    def of(cls, trained: Trained, node: int) -> NodeClassifier:
        stage = trained.stages[-1]
        own = (
            each.select([each.columns.tolist().index(node)])
            for each in stage.scorers[::-1]
            if node in each.columns
        )
        return cls(next(own, None), stage.calibration.slope)

    def scores(self, views: Views, rows: np.ndarray) -> np.ndarray:
        """The raw scores of some rows of the views."""
        if self.scorer is None:
            return np.zeros(len(rows), np.float32)
        return self.scorer.score({name: views[name][rows] for name in self.scorer.views})[0][:, 0].astype(
            np.float32
        )
