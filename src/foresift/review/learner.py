"""Retrain in the background as labels come, and publish what was learned as one unchanging `Round`.

To be quick, this model has only the dearest views. It never learns from a random check, so those measure it.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from foresift.errors import ForesiftError, UsageError
from foresift.evaluation.metrics import doubted_labels
from foresift.model.model import CoreModel
from foresift.model.step import classify_in_order
from foresift.model.verdict import Verdict
from foresift.project.schema import Project
from foresift.review.editing import taxonomy_of
from foresift.review.folder import file_id, is_reserved
from foresift.review.jobs import explain
from foresift.review.labels import Label
from foresift.review.queue import choose_queue, find_clusters, unit_rows
from foresift.review.rehearsal import MOST_FILES, decided, undecided
from foresift.review.sampler import Sampler
from foresift.review.work import Work, label_of
from foresift.sources.item import Example, Item
from foresift.sources.kinds import Reading
from foresift.sources.labelled.sheets import RANDOM
from foresift.training.data.dataset import Dataset
from foresift.training.planning.replay import Scored
from foresift.tree import Concept
from foresift.views.search import text_query
from foresift.views.store import VectorStore
from foresift.views.view import View
from foresift.views.words import VIEWS

FIRST_SAMPLE = 32
"""Learning starts with this many items, and starts over whenever they have doubled."""
QUEUE_LENGTH = 60
"""Enough for the quickest person until the next retrain."""
_PAUSE = 0.5
_ADDED = 64
"""The most newly labelled items whose views are computed before a retrain."""


@dataclass(frozen=True, eq=False)
class Round:
    """One round of active learning: the model, and what it says of the items that had views by then.

    `rows` are their `unit_rows`, in the order of `items`. `verdicts` is empty where there is no `model`, and `need`
    then says why. `clusters` go by the id of their most typical item, and `doubts` give the probabilities (leaves,)
    of doubted items, from classifiers that had not seen them. `reshaped` is the work's at the time.
    """

    version: int = 0
    items: Mapping[str, Item] = field(default_factory=dict)
    rows: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    clusters: Mapping[str, Sequence[str]] = field(default_factory=dict)
    queue: Sequence[str] = ()
    model: CoreModel | None = None
    need: str = "The first views are being computed."
    taught: int = 0
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    suggested: Mapping[Concept, Sequence[str]] = field(default_factory=dict)
    doubts: Mapping[str, np.ndarray] = field(default_factory=dict)
    reshaped: int = 0


def probabilities_of(verdict: Verdict) -> np.ndarray:
    assert verdict.trace is not None
    return verdict.trace.probabilities


def quick_model(
    taught: Sequence[Example],
    unlabelled: Sequence[Item],
    views: Sequence[View],
    reading: Reading,
    store: VectorStore,
    project: Project,
) -> CoreModel:
    """Train on these views as they are, with no altered copies. The model's rows are in the order of `taught`."""
    from foresift.training.fitting.fit import TrainingSet
    from foresift.training.train import train_on

    def dataset(examples: Sequence[Example]) -> Dataset:
        features = store.features([example.item for example in examples], reading)
        good, vectors = features.take(views)
        data = Dataset.of(examples, taxonomy_of(project), reading)[good]
        return replace(data, digests=list(map(features.digest, good)), features=vectors)

    labelled = dataset(taught)
    more = dataset([Example(item, (), "") for item in unlabelled]).without(labelled)
    return train_on(TrainingSet(labelled, tuple(views), more or None), for_views(project, views))


def for_views(project: Project, views: Sequence[View]) -> Project:
    """The project without the prices of other views."""
    names = {name.casefold() for view in views for name in (view.name, view.family)}
    return project.changed(
        prices={name: each for name, each in project.prices.items() if name.casefold() in names}
    )


def _taught(labels: Mapping[str, Label], items: Mapping[str, Item]) -> list[Example]:
    """The items that have a label and are no random checks. The frames of a file count as one shot."""
    return [
        replace(label.example(), item=item, shot=None if item.time is None else file_id(id))
        for id, item in sorted(items.items())
        if (label := label_of(labels, id)) and label.concepts and label.how != RANDOM
    ]


class Learner:
    """`run` keeps `latest` up to date until `stop` is set, and hands each new one with a model to `learned`."""

    def __init__(self, work: Work, sampler: Sampler, words: bool, learned: Callable[[Round], None]) -> None:
        self._latest = Round()
        self.problem: str | None = None
        self._work, self._sampler, self._words, self._learned = work, sampler, words, learned
        self._seen: object = None
        self._clustered: object = None
        self._fitted: tuple[object, CoreModel] | None = None

    @property
    def latest(self) -> Round:
        """After an edit that changes what concepts mean, it suggests nothing until the next round."""
        if (last := self._latest).reshaped == self._work.reshaped:
            return last
        need = "It is learning the new concepts."
        return Round(last.version, last.items, last.rows, last.clusters, last.queue, need=need)

    @property
    def behind(self) -> bool:
        """Whether something has changed since the round was made."""
        return self._inputs() != self._seen

    def _inputs(self) -> tuple[Mapping[str, Label], Project, int, int]:
        """The labels, the project, `reshaped`, and the sample's stage.

        That is its size once it is whole. Until then it is -1, less one for each time that its first size has doubled.
        """
        sampler = self._sampler
        stage = len(sampler.drawn) if sampler.finished else ~(len(sampler.ready) // FIRST_SAMPLE).bit_length()
        with self._work.lock:
            return self._work.labels, self._work.project, self._work.reshaped, stage

    def run(self, stop: threading.Event) -> None:
        rest = _PAUSE
        while not stop.wait(rest):
            began, rest = time.monotonic(), _PAUSE
            labels, project, reshaped, stage = inputs = self._inputs()
            if stage == -1 or inputs == self._seen:
                continue
            try:
                self.problem = None
                self._learn(labels, project, reshaped, stage)
                if stage >= 0 and any(self._sampler.lacks(label.item) for label in labels.values()):
                    continue
            except Exception as error:
                self.problem = explain(error)
            self._seen = inputs
            if stage < 0:  # While views are being computed, they get at least half of the time.
                rest = max(_PAUSE, time.monotonic() - began)

    def like(self, item: Item) -> list[str]:
        """The ids of the round's items, those most like this one first. It may lie outside the sample."""
        items, rows = self.latest.items, self.latest.rows
        if item.id not in items:
            items, rows = self._rows([*items.values(), item])
        return _ranked(items, rows @ rows[list(items).index(item.id)]) if item.id in items else []

    def matching(self, text: str) -> list[str]:
        """The ids of the round's items, those that fit the words best first."""
        if not (views := [view for view in self._sampler.views if view.name in VIEWS][:1]):
            raise UsageError("Searching by words needs the view siglip2.")
        items = list(self.latest.items.values())
        good, vectors = self._sampler.features(items).take(views)
        return (
            _ranked([items[row].id for row in good], vectors[views[0].name] @ text_query(text))
            if good
            else []
        )

    def _learn(self, labels: Mapping[str, Label], project: Project, reshaped: int, stage: int) -> None:
        """Make the round for these labels. Clusters are found anew only at a new `stage` of the sample."""
        sampler, last = self._sampler, self.latest
        sampler.add((label.item for label in reversed(list(labels.values()))), _ADDED)
        drawn = list(sampler.drawn)
        items, rows = self._rows(list(({item.id: item for item in drawn} | sampler.ready).values()))
        if not items:
            self._latest = Round(need="None of the files could be read.", reshaped=reshaped)
            return
        shown = np.array([id in sampler.folder and not is_reserved(id) for id in items])
        ids, clusters = np.array(list(items), dtype=object), last.clusters
        if self._clustered != (stage,):  # Groups stay as they are while they are being named.
            found = [ids[shown][members].tolist() for members in find_clusters(rows[shown])]
            clusters, self._clustered = {members[0]: members for members in found}, (stage,)
        latest = Round(last.version + 1, items, rows, clusters, need=self._need(), reshaped=reshaped)
        if self._latest.model is None:  # The first training also compiles the solvers, which takes a while.
            self._latest = _with_queue(latest, labels, shown)
        try:
            latest = self._with_model(latest, labels, project, drawn[:MOST_FILES])
        except ForesiftError as error:
            latest = replace(latest, need=f"{latest.need} {error}") if labels else latest
        self._latest = _with_queue(latest, labels, shown)
        if (published := self.latest).model:
            self._learned(published)

    def _rows(self, items: Sequence[Item]) -> tuple[dict[str, Item], np.ndarray]:
        """Those of the items that can still be read, and their `unit_rows`."""
        good, vectors = self._sampler.features(items).take(self._sampler.views)
        rows = unit_rows(self._sampler.views, vectors) if good else np.zeros((0, 0))
        return {items[row].id: items[row] for row in good}, rows

    def _need(self) -> str:
        return "Name a concept." if self._words else "Label a few of at least two concepts."

    def _with_model(
        self, latest: Round, labels: Mapping[str, Label], project: Project, unlabelled: Sequence[Item]
    ) -> Round:
        taught, sampler = _taught(labels, latest.items), self._sampler
        if len(taxonomy_of(project).leaves) < (1 if self._words else 2) or not (taught or self._words):
            return latest
        inputs = (taught, undecided(project).to_dict(), len(unlabelled))
        if not self._fitted or self._fitted[0] != inputs:
            self._fitted = (
                inputs,
                quick_model(
                    taught, unlabelled, sampler.views, sampler.reading, sampler.store, undecided(project)
                ),
            )
        try:
            model = decided(self._fitted[1], project.changed(budget=None))[0]
        except UsageError as error:  # Costs that cannot be applied are no reason to suggest nothing.
            model, self.problem = self._fitted[1], str(error)
        judged = classify_in_order(model, latest.items.values(), features=self._sampler.features)
        verdicts = {verdict.id: verdict for verdict in judged if verdict.error is None}
        suggested: dict[Concept, list[str]] = {leaf: [] for leaf in model.leaves}
        for id, verdict in sorted(verdicts.items(), key=lambda pair: -probabilities_of(pair[1]).max()):
            if not verdict.unfamiliar and not is_reserved(id):
                suggested[model.leaves[int(probabilities_of(verdict).argmax())]].append(id)
        doubts = {}
        held_out = Scored.held_out(model.trained, model.costs, model.priors).measured
        if len(held_out.weights):
            chances = held_out.beliefs(model.policy)[-1].probabilities
            for row in doubted_labels(chances, held_out.items.truth):
                doubts[taught[held_out.items.rows[row]].item.id] = chances[row]
        return replace(
            latest,
            model=model,
            need="",
            taught=len(taught),
            verdicts=verdicts,
            suggested=suggested,
            doubts=doubts,
        )


def _ranked(ids: Iterable[str], scores: np.ndarray) -> list[str]:
    """By falling score, and without the items that are kept for random checks."""
    listed = list(ids)
    return [listed[row] for row in np.argsort(-scores) if not is_reserved(listed[row])]


def _with_queue(latest: Round, labels: Mapping[str, Label], shown: np.ndarray) -> Round:
    """A skipped item counts as known, or the queue would come back with its twin."""
    ids, own = list(latest.items), [label_of(labels, id) for id in latest.items]
    known = np.array([label is not None and label.how != RANDOM for label in own])
    judged = np.array([not latest.model or id in latest.verdicts for id in ids])
    free = np.flatnonzero(shown & judged & np.array([label is None for label in own]))
    verdicts = [latest.verdicts[ids[row]] for row in free] if latest.model else None
    picks = choose_queue(latest.rows[free], verdicts, latest.rows[known], QUEUE_LENGTH)
    return replace(latest, queue=[ids[row] for row in free[picks]])
