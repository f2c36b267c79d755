"""Retrain in the background as labels come, and publish what was learned as one unchanging `Lesson`.

To be quick, this model has only the dearest views. It never learns from a random check, so those measure it.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from foresift.cores import in_batches
from foresift.errors import ForesiftError
from foresift.model.classifying import ActivePolicy, classify_features
from foresift.model.model import Model
from foresift.model.verdict import Verdict
from foresift.project.schema import Project
from foresift.review.editing import taxonomy_of
from foresift.review.folder import file_id, is_reserved
from foresift.review.jobs import explain, training_warnings
from foresift.review.labels import RANDOM, Label
from foresift.review.pool import Known, Pool, Stacked, stack
from foresift.review.queue import choose_queue, find_clusters, unit_rows
from foresift.review.work import Work, label_of
from foresift.sources.item import Example, Item
from foresift.sources.kinds import Reading
from foresift.training.tune import retune
from foresift.tree import Concept
from foresift.views.view import View

if TYPE_CHECKING:
    from foresift.training.data.dataset import Dataset

FIRST_SAMPLE = 32
"""Learning starts with this many items, and starts over whenever they have doubled."""
UNLABELLED = 1_000
"""The unlabelled items that a retrain takes in. More would make it slower, and hardly better."""
QUEUE_LENGTH = 60
"""Enough for the quickest person until the next retrain."""
_PAUSE = 0.5
_ADDED = 64
"""The most newly labelled items whose views are computed before a retrain."""
_BATCH = 512


@dataclass(frozen=True, eq=False)
class Lesson:
    """What is known of the items that had views when it was made.

    `rows` are their `unit_rows`, in the order of `items`. `verdicts` is empty where there is no `model`, and `need`
    then says why. `clusters` go by the id of their most typical item, and `doubts` give the probabilities (leaves,)
    of doubted items, from classifiers that had not seen them.
    """

    version: int = 0
    items: Mapping[str, Known] = field(default_factory=dict)
    rows: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    clusters: Mapping[str, Sequence[str]] = field(default_factory=dict)
    queue: Sequence[str] = ()
    model: Model | None = None
    need: str = "The first views are being computed."
    taught: int = 0
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    suggested: Mapping[Concept, Sequence[str]] = field(default_factory=dict)
    doubts: Mapping[str, np.ndarray] = field(default_factory=dict)


def probabilities_of(verdict: Verdict) -> np.ndarray:
    assert verdict.trace is not None
    return verdict.trace.probabilities


def expected_costs(verdicts: Iterable[Verdict]) -> np.ndarray:
    """What the model expects each verdict to cost. That of an unfamiliar item is a miss."""
    return np.array([verdict.trace.expected_cost for verdict in verdicts if verdict.trace])


def teaching(labels: Mapping[str, Label], known: Mapping[str, Known]) -> list[tuple[Known, Label]]:
    """The known items that have a label and are no random checks."""
    pairs = ((each, label_of(labels, id)) for id, each in sorted(known.items()))
    return [(each, label) for each, label in pairs if label and label.concepts and label.how != RANDOM]


def undecided(project: Project) -> Project:
    """The keys that shape what is learned. Tuning applies the others."""
    return project.changed(costs=None, targets=None, budget=None)


def decided(model: Model, project: Project) -> tuple[Model, list[str]]:
    """Apply the costs, targets and budget, and say what could not be done. A target may wait for more labels."""
    keys = {key: getattr(project, key) for key in ("costs", "targets", "budget") if getattr(project, key)}
    with training_warnings() as notes:
        try:
            return retune(model, **keys) if keys else model, notes
        except ForesiftError as error:
            if not keys.pop("targets", None):
                raise
            return retune(model, **keys), [
                f"The targets do not apply yet: {str(error).removeprefix('targets: ')}"
            ]


def train_known(
    taught: Sequence[tuple[Known, Label]],
    unlabelled: Sequence[Known],
    views: Sequence[View],
    reading: Reading,
    project: Project,
) -> Model:
    """Train on views that are in memory. The model's training rows are in the order of `taught`."""
    from foresift.training.data.dataset import Dataset
    from foresift.training.fitting.fit import TrainingSet
    from foresift.training.train import train_on

    def dataset(known: Sequence[Known], labels: Sequence[Label | None]) -> Dataset:
        examples = [
            Example(
                each.item,
                label.concepts if label else (),
                "labels.csv",
                label.group if label else None,
                _shot(each),
            )
            for each, label in zip(known, labels, strict=True)
        ]
        data = Dataset.of(examples, taxonomy_of(project), reading)
        return replace(data, digests=[each.digest for each in known], features=stack(known, views))

    labelled = dataset([each for each, _ in taught], [label for _, label in taught])
    more = dataset(unlabelled, [None] * len(unlabelled)).without(labelled)
    names = {name.casefold() for view in views for name in (view.name, view.family)}
    prices = {name: price for name, price in project.prices.items() if name.casefold() in names}
    return train_on(TrainingSet(labelled, tuple(views), more or None), project.changed(prices=prices))


def _shot(known: Known) -> str | None:
    return None if known.item.time is None else file_id(known.item.id)


def judge(model: Model, known: Sequence[Known]) -> list[Verdict]:
    """Classify items from their views in memory."""
    policy = ActivePolicy(model.policy)
    return [
        verdict
        for batch in in_batches(known, _BATCH)
        for verdict in classify_features(
            model.trained, model.costs, policy, Stacked(batch, model.reading), False
        )
    ]


class Learner:
    """`run` keeps `lesson` up to date until `stop` is set, and hands each new one with a model to `learned`."""

    def __init__(self, work: Work, pool: Pool, words: bool, learned: Callable[[Lesson], None]) -> None:
        self.lesson = Lesson()
        self.problem: str | None = None
        self._work, self._pool, self._words, self._learned = work, pool, words, learned
        self._seen: object = None
        self._clustered: object = None
        self._fitted: tuple[object, Model] | None = None

    @property
    def behind(self) -> bool:
        """Whether something has changed since the lesson was made."""
        return self._inputs() != self._seen

    def _inputs(self) -> tuple[Mapping[str, Label], Project, int | None]:
        """The labels, the project, and how often the first sample has doubled: -1 before it, None at the end."""
        stage = None if self._pool.sampled else (len(self._pool.known) // FIRST_SAMPLE).bit_length() - 1
        with self._work.lock:
            return self._work.labels, self._work.project, stage

    def run(self, stop: threading.Event) -> None:
        rest = _PAUSE
        while not stop.wait(rest):
            began, rest = time.monotonic(), _PAUSE
            labels, project, stage = inputs = self._inputs()
            if stage == -1 or inputs == self._seen:
                continue
            try:
                self.problem = None
                self._learn(labels, project, stage)
                if stage is None and any(self._pool.lacks(label.item) for label in labels.values()):
                    continue
            except Exception as error:
                self.problem = explain(error)
            self._seen = inputs
            if stage is not None:  # While views are being computed, they get at least half of the time.
                rest = max(_PAUSE, time.monotonic() - began)

    def including(self, item: Item) -> Lesson:
        """The lesson with a row for this item, which may lie outside the sample."""
        lesson, pool = self.lesson, self._pool
        pool.add([item])
        if item.id in lesson.items or item.id not in pool.known:
            return lesson
        items = {**lesson.items, item.id: pool.known[item.id]}
        return replace(
            lesson, items=items, rows=unit_rows(pool.views, stack(list(items.values()), pool.views))
        )

    def _learn(self, labels: Mapping[str, Label], project: Project, stage: int | None) -> None:
        pool, last = self._pool, self.lesson
        pool.add((label.item for label in reversed(list(labels.values()))), _ADDED)
        sample = list(pool.sample)
        items = {each.item.id: each for each in sample} | dict(pool.known)
        if not items:
            self.lesson = Lesson(need="None of the files could be read.")
            return
        rows = unit_rows(pool.views, stack(list(items.values()), pool.views))
        shown = np.array([id in pool.folder and not is_reserved(id) for id in items])
        ids, clusters = np.array(list(items), dtype=object), last.clusters
        if self._clustered != (stage,):  # Groups stay as they are while they are being named.
            found = [ids[shown][members].tolist() for members in find_clusters(rows[shown])]
            clusters, self._clustered = {members[0]: members for members in found}, (stage,)
        lesson = Lesson(last.version + 1, items, rows, clusters)
        if (
            last.model is None
        ):  # The first training also compiles the solvers, so it is worth not waiting for.
            self.lesson = self._with_queue(replace(lesson, need=self._need()), labels, shown)
        try:
            lesson = self._with_model(lesson, labels, project, sample)
        except ForesiftError as error:
            lesson = replace(lesson, need=f"{self._need()} {error}" if labels else self._need())
        self.lesson = self._with_queue(lesson, labels, shown)
        if lesson.model:
            self._learned(self.lesson)

    def _need(self) -> str:
        return "Name at least two concepts." if self._words else "Label a few of at least two concepts."

    def _with_model(
        self, lesson: Lesson, labels: Mapping[str, Label], project: Project, sample: Sequence[Known]
    ) -> Lesson:
        from foresift.evaluation.metrics import doubted_labels
        from foresift.training.planning.replay import Scored

        taught = teaching(labels, lesson.items)
        if len(taxonomy_of(project).leaves) < 2 or not (taught or self._words):
            return replace(lesson, need=self._need())
        unlabelled = sample[:UNLABELLED]
        inputs = (
            [(each.item.id, label) for each, label in taught],
            undecided(project).to_dict(),
            len(unlabelled),
        )
        if not self._fitted or self._fitted[0] != inputs:
            pool = self._pool
            self._fitted = (
                inputs,
                train_known(taught, unlabelled, pool.views, pool.reading, undecided(project)),
            )
        model = decided(self._fitted[1], project.changed(budget=None))[0]
        verdicts = dict(zip(lesson.items, judge(model, list(lesson.items.values())), strict=True))
        suggested: dict[Concept, list[str]] = {leaf: [] for leaf in model.leaves}
        for id, verdict in sorted(verdicts.items(), key=lambda pair: -probabilities_of(pair[1]).max()):
            if not verdict.unfamiliar and not is_reserved(id):
                suggested[model.leaves[int(probabilities_of(verdict).argmax())]].append(id)
        doubts = {}
        held_out = Scored.held_out(model.trained, model.costs, model.priors).measured
        if len(held_out.weights):
            chances = held_out.beliefs(model.policy)[-1].probabilities
            for row in doubted_labels(chances, held_out.items.truth):
                doubts[taught[held_out.items.rows[row]][0].item.id] = chances[row]
        return replace(
            lesson,
            model=model,
            need="",
            taught=len(taught),
            verdicts=verdicts,
            suggested=suggested,
            doubts=doubts,
        )

    def _with_queue(self, lesson: Lesson, labels: Mapping[str, Label], shown: np.ndarray) -> Lesson:
        own = [label_of(labels, id) for id in lesson.items]
        costs = expected_costs(lesson.verdicts.values()) if lesson.model else None
        # A skipped item counts as covered, or the queue would come back with its twin.
        labelled = np.array([label is not None and label.how != RANDOM for label in own])
        free = shown & np.array([label is None for label in own])
        ids = list(lesson.items)
        return replace(
            lesson, queue=[ids[row] for row in choose_queue(lesson.rows, costs, labelled, free, QUEUE_LENGTH)]
        )
