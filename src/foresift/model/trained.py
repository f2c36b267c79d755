"""What training learns. None of it depends on costs, targets or the budget, so `tune` needs no data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foresift.model.calibration import Calibration
from foresift.model.features import decode_size
from foresift.model.given import GivenScores
from foresift.model.novelty import Novelty
from foresift.sources.item import Kind
from foresift.svm.scorer import Scorer
from foresift.tree import BinaryTree
from foresift.views.columns import SCORES
from foresift.views.view import View


@dataclass(frozen=True, eq=False)
class Stage:
    """The tree's classifiers, trained on the views up to one price.

    `price` is what an item has cost once it leaves here, as a share of the price of all views. `held_out` and
    `strangeness` are those of the training items in `Trained.truth`, from classifiers that had not seen them.
    """

    views: tuple[str, ...]
    price: float
    scorer: Scorer | None
    calibration: Calibration
    novelty: Novelty
    held_out: np.ndarray
    strangeness: np.ndarray
    weights: dict[str, dict[str, float]]
    solver: str


@dataclass(frozen=True, eq=False)
class Trained:
    """`counts` holds each leaf's training items; `truth` and `folds` describe those that can test the model.

    `sample` keeps some training rows of the dearest views, with `sample_truth`, for the report's flat baseline.
    `columns` is the order of the training table, and `window` the seconds of sound in an item.
    """

    kind: Kind
    tree: BinaryTree
    views: tuple[View, ...]
    stages: tuple[Stage, ...]
    given: GivenScores | None
    counts: np.ndarray
    truth: np.ndarray
    folds: np.ndarray
    sample: dict[str, np.ndarray]
    sample_truth: np.ndarray
    columns: tuple[str, ...]
    window: float
    seed: int

    @cached_property
    def size(self) -> int:
        return decode_size(self.views)

    def views_of(self, stage: Stage) -> list[View]:
        return [view for view in self.views if view.name in stage.views]

    def score(self, stage: Stage, features: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Give the scores (items x nodes and leaves) and the strangeness of items, from their views."""
        count = len(features[stage.views[0]])
        distances: dict[str, np.ndarray] = {}
        if stage.scorer is None:
            scores = np.zeros((count, stage.held_out.shape[1]), np.float32)
        else:
            scores, distances = stage.scorer.scores_and_strangeness(features)
        if self.given is not None:
            scores[:, self.given.tasks] = self.given.scores(features[SCORES])
        return scores, stage.novelty.strangeness(distances, count)
