"""One node's classifier, cut out of a model. It gives the same bits as the whole."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from foresift.model.given import GivenScores
from foresift.model.trained import Trained
from foresift.svm.scorer import Scorer
from foresift.views.columns import SCORES


@dataclass(frozen=True, eq=False)
class NodeClassifier:
    """An SVM, or the user's own score columns. `slope` turns its score into the log odds of the yes side."""

    source: Scorer | GivenScores | None
    slope: float

    @classmethod
    def of(cls, trained: Trained, node: int) -> NodeClassifier:
        stage, given = trained.stages[-1], trained.given
        if given is None or node not in given.tasks:
            return cls(stage.scorer and stage.scorer.select([node]), stage.calibration.slope)
        own = [given.tasks.tolist().index(node)]
        parts = {name: getattr(given, name)[own] for name in ("tasks", "scale", "offset")}
        return cls(replace(given, sides=(given.sides[own[0]],), **parts), stage.calibration.slope)

    def scores(self, views: Mapping[str, np.ndarray], rows: np.ndarray) -> np.ndarray:
        """The raw scores of some rows of the views."""
        if isinstance(self.source, Scorer):
            return self.source.scores({view.name: views[view.name][rows] for view in self.source.views})[:, 0]
        if self.source is None:
            return np.zeros(len(rows), np.float32)
        return self.source.scores(views[SCORES][rows])[:, 0].astype(np.float32)
