"""The full model, and what it does to a part of the folder under some settings.

Finishing takes this very model, so what is seen here is what will come out.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from foresift.cores import map_on_threads
from foresift.errors import ForesiftError
from foresift.model.model import CoreModel
from foresift.model.step import classify_in_order
from foresift.model.verdict import Verdict
from foresift.project.schema import Project
from foresift.review.jobs import Job, Pace, training_warnings
from foresift.review.labels import Label
from foresift.review.work import Work
from foresift.sources.item import Item
from foresift.sources.kinds import Reading
from foresift.training.data.dataset import Dataset
from foresift.training.tune import retune
from foresift.tuning.targets import UnreachableTarget
from foresift.views.store import VectorStore

log = logging.getLogger(__name__)

MOST_FILES = 1_000
"""The files that the full model adapts to and is tried on. More would make it slower, and hardly better."""
RUN = 10
"""Of a larger folder they are taken in runs of this many, since a photo is judged with its neighbours."""
_DECISIONS = ("costs", "targets", "budget")


def undecided(project: Project) -> Project:
    """The keys that shape what is learned. Tuning applies the others."""
    return project.changed(**dict.fromkeys(_DECISIONS))


def decided(model: CoreModel, project: Project) -> tuple[CoreModel, UnreachableTarget | None]:
    """Apply the costs, targets and budget. If a target cannot be held, leave out the targets, and say why."""
    keys = {key: project.to_dict().get(key) for key in _DECISIONS}
    try:
        if keys["targets"] and not model.trained.held_out.measured.any():
            raise UnreachableTarget("A promise needs labels that have measured the model.")
        return retune(model, **keys) if any(keys.values()) else model, None
    except UnreachableTarget as error:
        return retune(model, **keys | {"targets": None}), error


@dataclass(frozen=True, eq=False)
class Trial:
    """A tuned `model`, and its verdicts on the `items`. `refusal` says why it lacks the project's targets.

    The folder has `scale` times as many files as were tried.
    """

    model: CoreModel
    items: Sequence[Item]
    verdicts: Sequence[Verdict]
    refusal: UnreachableTarget | None
    notes: Sequence[str]
    scale: float


class Rehearsal:
    """`pace` counts the files whose views the present training has. `version` counts the models so far.

    `busy` is held during a training, and `last` is the latest trial.
    """

    def __init__(self, work: Work, store: VectorStore, stop: threading.Event) -> None:
        self.pace, self.version = Pace(), 0
        self.last: Trial | None = None
        self._work, self._store, self._stop = work, store, stop
        self.busy, self._asking = threading.Lock(), threading.Lock()
        self._trained: tuple[object, CoreModel] | None = None
        self._job: tuple[object, Job] | None = None

    def model(self, labels: Mapping[str, Label], project: Project) -> CoreModel:
        """Train as `foresift train` would, unless the last model has learned from just this."""
        from foresift.training.train import train  # Its solvers would hold up the first screen.

        self._work.folder.listed.wait()
        with self.busy:
            taught, learning, files = inputs = self._inputs(labels, project)
            if not self._trained or self._trained[0] != inputs:
                examples = (
                    [label.example() for label in taught] if any(each.concepts for each in taught) else None
                )
                self.pace, extract = Pace(), partial(Dataset.with_views, spread=self._from_store)
                with training_warnings() as warnings:
                    self._trained = inputs, train(examples, learning, unlabelled=files, extract=extract)
                self.version += 1
                for warning in warnings:
                    log.warning("%s", warning)
            return self._trained[1]

    def trial(self, project: Project, start: bool = True) -> Trial | None:
        """What the full model does under this project. None until it is trained, which begins if `start`."""
        labels, folder = self._work.labels, self._work.folder
        with self._asking:
            inputs, trained = self._inputs(labels, project), self._trained
            if not trained or trained[0] != inputs:
                if self._job and self._job[0] == inputs and self._job[1].error:
                    raise ForesiftError(self._job[1].error)
                if start and not (self._job and self._job[1].running):
                    self._job = inputs, Job(lambda: self.model(labels, project))
                return None
        with training_warnings() as notes:
            model, refusal = decided(trained[1], project)
        items = [item for file in inputs[2] for item in folder.items_of(file, MOST_FILES // len(inputs[2]))]
        features = partial(self._store.features, reading=model.reading)
        verdicts = list(classify_in_order(model, items, captures=True, features=features))
        self.last = trial = Trial(model, items, verdicts, refusal, notes, len(folder.files) / len(inputs[2]))
        return trial

    def _inputs(
        self, labels: Mapping[str, Label], project: Project
    ) -> tuple[list[Label], Project, list[Item]]:
        """The labels, the settings and the unlabelled files that a model depends on."""
        folder = self._work.folder
        files, runs = list(folder.files), MOST_FILES // RUN
        if len(files) > MOST_FILES:
            starts = (run * len(files) // runs for run in range(runs))
            files = [file for start in starts for file in files[start : start + RUN]]
        # Calls are mixed into the sounds that are ignored, so there the costs shape what is learned too.
        learning = project.changed(targets=None, budget=None) if folder.is_sound else undecided(project)
        return list(labels.values()), learning, files

    def _from_store(
        self, function: Callable[..., Any], batches: Any, reading: Reading, *_: Any
    ) -> Iterator[Any]:
        """A `Spread` that takes views from the store."""
        self.pace.total += sum(map(len, batches))
        features = partial(self._store.features, reading=reading)
        for done in map_on_threads(lambda rows: function(rows, features), batches):
            if self._stop.is_set():
                raise ForesiftError("The page was closed.")
            self.pace.advance(len(done))
            yield done
