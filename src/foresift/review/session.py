"""One run of `foresift label`: its parts, and their work in the background."""

from __future__ import annotations

import threading
import time

from foresift.errors import ForesiftError, UsageError
from foresift.project.meaning import leaf_costs, leaf_targets
from foresift.project.schema import Project
from foresift.review.editing import taxonomy_of
from foresift.review.jobs import Job, explain
from foresift.review.learner import Learner, Round, for_views
from foresift.review.measuring import Trend
from foresift.review.rehearsal import Rehearsal
from foresift.review.results import FolderResults
from foresift.review.sampler import Sampler
from foresift.review.work import Work
from foresift.training.fitting.pricing import price_views
from foresift.training.fitting.words import knows_words
from foresift.views.catalogue import SUBJECT_VIEW, choose_views, reading_for
from foresift.views.runtime import fetch_networks
from foresift.views.store import VectorStore
from foresift.views.view import DerivedView

_MERGE_SECONDS = 5.0
"""How soon a correction reaches verdicts.jsonl. A download does not wait for that."""
_WALK_SECONDS, _WALK_SHARE = 2.0, 0.02
"""The folder is walked again for new files after this long, or later if walking would take more of the time."""


class Session:
    """The views are those that the project names when the session starts."""

    def __init__(self, work: Work) -> None:
        self.work, self.folder = work, work.folder
        views = choose_views(work.project.views, self.folder.reading.kind, folder=work.path)
        self.pricing, self.words = price_views(views, work.project), knows_words(views)
        whole = [view for view in views if not isinstance(view, DerivedView)]
        last = price_views(whole, for_views(work.project, whole)).groups[-1]
        worded = [view for view in whole if knows_words([view])]
        dearest = [view for view in whole if view.name in last or view in worded[-1:]]
        by_default = [SUBJECT_VIEW] * (work.project.views is None and not self.folder.is_sound)
        reading, self._stop = reading_for(views + by_default, self.folder.reading), threading.Event()
        store = self._store = VectorStore()
        self.sampler = Sampler(self.folder, store, dearest, reading, self._stop)
        self.learner = Learner(work, self.sampler, self.words, self._keep)
        self.trend = Trend(work.trend_file)
        self.rehearsal = Rehearsal(work, store, self._stop)
        self.results = FolderResults(work, self.rehearsal, self._stop)
        self._merge_error: str | None = None
        self._sampled: object = None
        self._sampling = Job(self._sample)
        self._jobs = [self._sampling, *map(Job, (self._watch, self._learn, self._merge_often))]

    @property
    def is_sampling(self) -> bool:
        return self._sampling.running and self._sampled is not self.folder.files

    def problems(self) -> list[str | None]:
        """Why each part of the background work has failed, if it has."""
        return [*(job.error for job in self._jobs), self.learner.problem, self._merge_error]

    def close(self) -> None:
        self._stop.set()
        self.results.merge()
        self._store.prune()

    def _watch(self) -> None:
        pause = 0.0
        while not self._stop.wait(pause):
            began = time.monotonic()
            self.folder.list_files()
            pause = max(_WALK_SECONDS, (time.monotonic() - began) / _WALK_SHARE)

    def _sample(self) -> None:
        self.folder.listed.wait()
        fetch_networks([*self.sampler.views, *SUBJECT_VIEW.inputs * bool(self.sampler.reading.detail)])
        while True:
            if (files := self.folder.files) is not self._sampled:
                self.sampler.draw([label.item for label in self.work.labels.values()], self.rehearsal.busy)
                self._sampled = files
            if self._stop.wait(_WALK_SECONDS / 4):
                return

    def _learn(self) -> None:
        self.learner.run(self._stop)

    def _keep(self, latest: Round) -> None:
        """The quick model is saved only until there is a full one."""
        assert latest.model is not None
        with self.results.lock:
            if not self._stop.is_set():
                self.trend.note(latest)
                if not self.results.made:
                    latest.model.save(self.work.model_file)

    def _merge_often(self) -> None:
        while not self._stop.wait(_MERGE_SECONDS):
            try:
                self.results.merge()
                self._merge_error = None
            except (ForesiftError, OSError) as error:
                self._merge_error = explain(error)

    def check(self, project: Project) -> None:
        """Refuse costs, targets or a budget that no labels could make right."""
        from foresift.training.planning.plan import check_budget

        taxonomy, pricing = taxonomy_of(project), self.pricing
        if not taxonomy.concepts:
            raise UsageError("Name the concepts first.")
        leaf_targets(project, taxonomy, taxonomy.leaves, leaf_costs(project, taxonomy, taxonomy.leaves))
        check_budget(project, list(map(pricing.of, pricing.levels)), pricing.full_price)
