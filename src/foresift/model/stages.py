"""What training learns. None of it depends on costs, targets or the budget, so `tune` needs no data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from foresift.model.calibration import Calibration
from foresift.model.scorers import Scorer, Views
from foresift.sources.kinds import Reading
from foresift.tree import BinaryTree, Concept
from foresift.views.catalogue import restore_view, store_view
from foresift.views.view import View


@dataclass(frozen=True)
class Novelty:
    """How unlike the training items an item is: the largest of some weighted sums of its views' distances.

    Each entry of `weights` is one such sum. A view's distance counts as no less than its entry in `floors`.
    """

    weights: tuple[dict[str, float], ...]
    floors: dict[str, float]

    def score(self, distances: Mapping[str, np.ndarray], count: int) -> np.ndarray:
        """The novelty scores of `count` items; zero where there is no view to judge by."""
        novelty = np.zeros(count)
        for weights in self.weights:
            weighted = sum(
                weight * np.maximum(distances[name].astype(np.float64), self.floors[name])
                for name, weight in sorted(weights.items())
            )
            novelty = np.maximum(novelty, weighted)
        return novelty


@dataclass(frozen=True, eq=False)
class Stage:
    """The scorers on the views up to one price. Where two fill the same column, the later one counts.

    `price` is what an item has cost once it leaves here, as a share of the price of all views. `weights` gives
    each view's part of the SVMs' kernel, by graph.
    """

    price: float
    scorers: tuple[Scorer, ...]
    calibration: Calibration
    novelty: Novelty
    weights: dict[str, dict[str, float]]
    solver: str

    @cached_property
    def views(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for scorer in self.scorers for name in scorer.views))

    def score(self, features: Views) -> tuple[np.ndarray, np.ndarray]:
        """Give the scores (items, columns) and the novelty scores (items,)."""
        count = len(features[self.views[0]])
        scores = np.zeros((count, self.calibration.width), np.float32)
        distances: dict[str, np.ndarray] = {}
        for scorer in self.scorers:
            scores[:, scorer.columns], own = scorer.score(features)
            distances |= own
        return scores, self.novelty.score(distances, count)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Labelled items, as scored by classifiers that had not seen them.

    `scores` holds one (items, columns) array per stage, `novelty` is (items, stages), `truth` marks each item's
    leaves (items, leaves), and `folds` numbers the parts for cross-validation.
    """

    scores: tuple[np.ndarray, ...]
    novelty: np.ndarray
    truth: np.ndarray
    folds: np.ndarray


@dataclass(frozen=True, eq=False)
class Trained:
    """`leaves` are the concepts of the tree's leaves, and `counts` their numbers of training examples.

    `sample` keeps some training rows of the dearest views, with `sample_truth`, for the report's flat baseline.
    `columns` is the order of the training table, and `window` the seconds of sound in an item.
    """

    tree: BinaryTree
    leaves: tuple[Concept, ...]
    views: tuple[Annotated[View, PlainValidator(restore_view), PlainSerializer(store_view)], ...]
    stages: tuple[Stage, ...]
    counts: np.ndarray
    held_out: HeldOut
    sample: dict[str, np.ndarray]
    sample_truth: np.ndarray
    columns: tuple[str, ...]
    window: float
    seed: int

    @cached_property
    def reading(self) -> Reading:
        return Reading(self.views[0].kind, max(view.size for view in self.views), self.window)

    def views_of(self, stage: Stage) -> list[View]:
        return [view for view in self.views if view.name in stage.views]

    @cached_property
    def inner_concepts(self) -> dict[Concept, np.ndarray]:
        """Each concept above a leaf, with the numbers of the leaves below it."""
        below: dict[Concept, list[int]] = {}
        for number, leaf in enumerate(self.leaves):
            for depth in range(1, len(leaf)):
                below.setdefault(leaf[:depth], []).append(number)
        return {concept: np.array(numbers) for concept, numbers in below.items()}
