"""What training learns. None of it depends on costs, targets or the budget, so `tune` needs no data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from foresift.model.calibration import Calibration
from foresift.model.fingerprints import Fingerprints
from foresift.model.pooling import MOTIONS, SPACING, Pooling
from foresift.model.scorers import WORDS, Scorer, Views
from foresift.sources.item import Item
from foresift.sources.kinds import Reading
from foresift.tree import BinaryTree, Concept
from foresift.views.catalogue import reading_for, restore_view, store_view
from foresift.views.classic import is_grey
from foresift.views.subject.presence import PresenceView
from foresift.views.view import DerivedView, View, with_inputs

FOLDS = 5
MISFIT = 1e6
"""The novelty score of an item that a stage cannot judge, however near it lies to the training items."""


@dataclass(frozen=True, eq=False)
class Featureless:
    """One `view` of some blank and noisy `frames` (frames, columns), with squared `radii` that hold their like."""

    view: str
    frames: np.ndarray
    radii: np.ndarray

    def holds(self, features: Views) -> np.ndarray:
        """Mark the items (items,) that are like one of the frames."""
        rows = np.ascontiguousarray(features[self.view], np.float64)
        distances = np.array([np.square(rows - frame).sum(axis=1) for frame in self.frames])
        return np.logical_or.reduce(distances < self.radii[:, None])


@dataclass(frozen=True)
class Novelty:
    """How unlike the training items an item is: the largest of some weighted sums of its views' distances.

    Each entry of `weights` is one such sum. A view's distance counts as no less than its entry in `floors`.
    The leaves numbered in `described` have too few examples to measure from. An item whose words suggest one of
    them is judged by its distance from the words. `colour` names a view of colour that has seen next to no grey
    picture. It would be sure and wrong on those, so they are misfits. So are `featureless` frames. `elsewhere` is the
    score that a known subject may reach at another place.
    """

    weights: tuple[dict[str, float], ...]
    floors: dict[str, float]
    described: tuple[int, ...] = ()
    colour: str | None = None
    featureless: Featureless | None = None
    elsewhere: float = 0.0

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

    `price` is what an item has cost once it has passed every stage up to this one, as a share of the price of all
    views. `weights` gives each view's part of the SVMs' kernel, by graph.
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
        return scores, self.novelty_of(features, scores, distances)

    def novelty_of(
        self, features: Views, scores: np.ndarray, distances: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """The novelty scores (items,), from the scores and distances that the scorers gave."""
        novelty = self.novelty.score(distances, len(scores))
        if self.novelty.colour:
            novelty = np.where(is_grey(features[self.novelty.colour]), MISFIT, novelty)
        if self.novelty.featureless:
            novelty = np.where(self.novelty.featureless.holds(features), MISFIT, novelty)
        if not self.novelty.described:
            return novelty
        suggested = self.calibration.blocks(scores)[-1].argmax(axis=1)
        return np.where(np.isin(suggested, self.novelty.described), distances[WORDS], novelty)


class RowKind(IntEnum):
    """How a held-out row was made. Only `RANDOM` and `SCENE` rows have real labels."""

    RANDOM = 0
    """A labelled item, scored without its random fold: it stands for items like the training items."""
    SCENE = 1
    """A labelled item, scored without its whole site or scene. Cheap views see it in other light and framing."""
    UNLABELLED = 2
    """An unlabelled training item, with the last stage's guess for a truth."""
    STREAM = 3
    """An item of the stream that the model was tuned on, with such a guess too."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Items as scored by classifiers that had not seen them. Each array has one entry per row.

    `scores` holds one (rows, columns) array per stage, `novelty` is (rows, stages), and `truth` marks each row's
    leaves (rows, leaves). `rows` are the items' places in the training set, `folds` numbers the parts for
    cross-validation, and `units` the independent pieces of evidence. `weights` make a clip count as one example,
    and `emphasis` makes the rows resemble a stream. `origin` holds each row's `RowKind`. `positions` and `motion` are
    as `Pooling` takes them.
    """

    scores: tuple[np.ndarray, ...]
    novelty: np.ndarray
    truth: np.ndarray
    rows: np.ndarray
    folds: np.ndarray
    units: np.ndarray
    weights: np.ndarray
    emphasis: np.ndarray
    origin: np.ndarray
    positions: np.ndarray
    motion: np.ndarray

    @classmethod
    def of(
        cls,
        scores: Sequence[np.ndarray],
        novelty: np.ndarray,
        truth: np.ndarray,
        origin: RowKind = RowKind.RANDOM,
    ) -> HeldOut:
        """Rows that are independent and of equal weight."""
        rows, ones = np.arange(len(truth)), np.ones(len(truth))
        return cls(
            scores=tuple(scores),
            novelty=novelty,
            truth=truth,
            rows=rows,
            folds=rows % FOLDS,
            units=rows,
            weights=ones,
            emphasis=ones,
            origin=np.full(len(rows), origin.value),
            positions=rows * SPACING,
            motion=np.zeros((len(rows), MOTIONS)),
        )

    @property
    def measured(self) -> np.ndarray:
        return self.origin <= RowKind.SCENE

    @property
    def places(self) -> np.ndarray:
        """The `positions`, with the rows of different origins set far apart."""
        return self.positions + (self.origin.astype(np.int64) << 40)

    @property
    def all_folds(self) -> np.ndarray:
        """The `folds`, numbered on from one origin to the next."""
        return self.folds + FOLDS * self.origin.astype(np.int64)

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: np.ndarray) -> HeldOut:
        arrays = (getattr(self, field.name)[rows] for field in fields(self)[1:])
        return HeldOut(tuple(scores[rows] for scores in self.scores), *arrays)

    def __add__(self, other: HeldOut) -> HeldOut:
        arrays = (
            np.concatenate([getattr(each, field.name) for each in (self, other)])
            for field in fields(self)[1:]
        )
        return HeldOut(tuple(map(np.concatenate, zip(self.scores, other.scores, strict=True))), *arrays)


@dataclass(frozen=True, eq=False)
class Trained:
    """`leaves` are the concepts of the tree's leaves, and `counts` their numbers of training examples.

    `prices` gives each view's share of `full_price`, the milliseconds that all views take together. `sample` keeps
    some training rows of the dearest views, with their leaves marked in `sample_truth`, for the report's flat
    baseline. `columns` is the order of the training table. `window` and `hop` are the seconds of sound in an item,
    and between two items. `pooling` judges a sequence of photos together, and `scenes` says what the scene folds
    hold out. `trim` says that the views saw no info bars. A model of format 1 or 2 has no `fingerprints`.
    """

    tree: BinaryTree
    leaves: tuple[Concept, ...]
    views: tuple[Annotated[View, PlainValidator(restore_view), PlainSerializer(store_view)], ...]
    prices: dict[str, float]
    full_price: float
    stages: tuple[Stage, ...]
    counts: np.ndarray
    held_out: HeldOut
    sample: dict[str, np.ndarray]
    sample_truth: np.ndarray
    columns: tuple[str, ...]
    window: float
    seed: int
    hop: float | None = None
    pooling: Pooling | None = None
    scenes: Literal["groups", "cameras", "clusters"] | None = None
    trim: bool = False
    unsampled: np.ndarray | None = None
    """How many more examples each leaf (leaves,) had than `counts` says, as only a sample of background is kept."""
    fingerprints: Fingerprints | None = None

    @cached_property
    def reading(self) -> Reading:
        return reading_for(
            self.views, Reading(self.views[0].kind, 0, self.window, hop=self.hop, trim=self.trim)
        )

    @property
    def several(self) -> bool:
        """Whether an item can truly have several leaves."""
        return self.stages[-1].calibration.presence is not None

    @property
    def by_words(self) -> np.ndarray:
        """Marks the leaves (leaves,) that have no examples, and are given by their words alone."""
        return (self.counts == 0) & self.stages[-1].calibration.has_words

    @cached_property
    def priors(self) -> np.ndarray:
        """The leaves' shares that the calibration assumes. A leaf given by words is as common as the others' mean."""
        mean = self.counts.sum() / max(np.count_nonzero(self.counts), 1)
        counts = np.where(self.counts > 0, self.counts, mean or 1)
        return counts / counts.sum()

    @property
    def true_shares(self) -> np.ndarray:
        """The leaves' shares in the training data before it was sampled."""
        if self.unsampled is None or not self.unsampled.any():
            return self.priors
        shares = self.priors * (1 + self.unsampled / np.maximum(self.counts, 1))
        return shares / shares.sum()

    @property
    def used_views(self) -> list[View]:
        """The `views` that some stage scores."""
        return [view for view in self.views if any(view.name in stage.views for stage in self.stages)]

    @cached_property
    def presence_view(self) -> PresenceView | None:
        """The view that needs each picture's background, if some stage uses it."""
        return next((view for view in self.used_views if isinstance(view, PresenceView)), None)

    def views_of(self, stage: Stage) -> list[View]:
        return [view for view in self.views if view.name in stage.views]

    @cached_property
    def path_prices(self) -> np.ndarray:
        """The price of visiting each set of stages, where stage `n` is bit `n` of the index."""
        return self._path_prices(frozenset())

    @cached_property
    def _idle_prices(self) -> dict[frozenset[str], np.ndarray]:
        return {}

    @cached_property
    def _derived(self) -> list[DerivedView]:
        return [view for view in self.views if isinstance(view, DerivedView)]

    def prices_for(self, item: Item) -> np.ndarray:
        """The `path_prices` for one item, which does not pay for a view that has no work to do on it."""
        idle = frozenset(view.name for view in self._derived if not view.applies(item))
        if idle not in self._idle_prices:
            self._idle_prices[idle] = self._path_prices(idle)
        return self._idle_prices[idle]

    def _path_prices(self, idle: frozenset[str]) -> np.ndarray:
        def paid(view: View) -> list[View]:
            return [*getattr(view, "fallback", ())] if view.name in idle else with_inputs([view])

        names = [{each.name for view in self.views_of(stage) for each in paid(view)} for stage in self.stages]
        used = np.array([[name in own for name in self.prices] for own in names])
        visits = np.arange(2 ** len(used))[:, None] >> np.arange(len(used)) & 1
        return np.minimum((visits @ used > 0) @ np.array(list(self.prices.values())), 1.0)

    @property
    def direct_price(self) -> float:
        """The price of going straight to the last stage."""
        return float(self.path_prices[1 << (len(self.stages) - 1)])

    @cached_property
    def inner_concepts(self) -> dict[Concept, np.ndarray]:
        """Each concept above a leaf, with the numbers of the leaves below it."""
        below: dict[Concept, list[int]] = {}
        for number, leaf in enumerate(self.leaves):
            for depth in range(1, len(leaf)):
                below.setdefault(leaf[:depth], []).append(number)
        return {concept: np.array(numbers) for concept, numbers in below.items()}

    def inner_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """The probability of any leaf below each inner concept: (items, leaves) to (items, inner concepts)."""
        if not self.inner_concepts:
            return probabilities[:, :0]
        members, starts = self._members
        return self.any_of(probabilities, lambda values: np.add.reduceat(values[:, members], starts, axis=1))

    def any_of(self, probabilities: np.ndarray, total: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The probability of any leaf in each of the sets that `total` sums over."""
        if not self.several:
            return total(probabilities)
        return -np.expm1(total(np.log1p(-np.minimum(probabilities, 1 - 1e-12))))

    @cached_property
    def _members(self) -> tuple[np.ndarray, np.ndarray]:
        sets = list(self.inner_concepts.values())
        return np.concatenate(sets), np.cumsum([0, *map(len, sets[:-1])])
