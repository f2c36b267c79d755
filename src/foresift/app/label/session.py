"""One run of `foresift label`: its parts, its background work, and the state that the page polls."""

from __future__ import annotations

import threading
from collections import Counter
from statistics import fmean
from typing import Any

from foresift.app.label.cards import result_card
from foresift.errors import ForesiftError, UsageError
from foresift.project.meaning import leaf_costs, leaf_targets
from foresift.project.schema import Project
from foresift.review.editing import descriptions_of, taxonomy_of
from foresift.review.jobs import Job, explain
from foresift.review.labels import RANDOM
from foresift.review.learner import Learner, Lesson
from foresift.review.measuring import Trend, checks_of, measure
from foresift.review.rehearsal import Rehearsal
from foresift.review.results import Results, result_of
from foresift.review.sampler import Sampler
from foresift.review.work import Work
from foresift.training.fitting.pricing import price_views
from foresift.training.fitting.words import knows_words
from foresift.views.catalogue import choose_views, reading_for
from foresift.views.runtime import fetch_networks
from foresift.views.store import VectorStore

_MERGE_SECONDS = 5.0
"""How soon a correction reaches verdicts.jsonl. A download does not wait for that."""


class Session:
    """The views are those that the project names when the session starts."""

    def __init__(self, work: Work) -> None:
        self.work, self.folder = work, work.folder
        views = choose_views(work.project.views, self.folder.reading.kind, folder=work.path)
        self.pricing, self.words = price_views(views, work.project), knows_words(views)
        dearest = [view for view in views if view.name in self.pricing.groups[-1] or knows_words([view])]
        reading, self._stop = reading_for(views, self.folder.reading), threading.Event()
        store = VectorStore()
        self.sampler = Sampler(self.folder, store, dearest, reading, self._stop)
        self.learner = Learner(work, self.sampler, self.words, self._keep)
        self.trend = Trend(work.trend_file)
        self.rehearsal = Rehearsal(work, store, self._stop)
        self.results = Results(work, self.rehearsal, self._stop)
        self._merge_error: str | None = None
        self._sampling = Job(self._sample)
        self._jobs = [self._sampling, Job(lambda: self.learner.run(self._stop)), Job(self._merge_often)]

    def close(self) -> None:
        self._stop.set()
        self.results.merge()

    def _sample(self) -> None:
        self.folder.list_files()
        fetch_networks(self.sampler.views)
        self.sampler.draw([label.item for label in self.work.labels.values()])

    def _keep(self, lesson: Lesson) -> None:
        """The quick model is saved only until there is a full one."""
        assert lesson.model is not None
        with self.results.lock:
            if not self._stop.is_set():
                self.trend.note(lesson)
                if not self.results.made:
                    lesson.model.save(self.work.model_file)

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

    def effect(self, project: Project) -> dict[str, Any]:
        """The figures and examples under this project, or what they are `waiting` for."""
        if self.learner.lesson.model is None:
            return {"waiting": self.learner.lesson.need}
        if (trial := self.rehearsal.trial(project)) is None:
            return {"waiting": "Training the full model"}
        model, verdicts = trial.model, {each.id: each for each in trial.verdicts if each.trace}
        costs = leaf_costs(project, model.taxonomy, model.taxonomy.leaves)
        prices = [each.trace.price for each in trial.verdicts if each.trace]
        pairs = zip(trial.items, trial.verdicts, strict=True)
        return {
            "model": self.rehearsal.version,
            "notes": [f"The targets do not apply yet: {trial.refusal}"] if trial.refusal else trial.notes,
            "figures": measure(model, verdicts, checks_of(self.work.labels, taxonomy_of(project)), costs),
            "price": fmean(prices) * model.trained.full_price if project.budget else None,
            "examples": [result_card(result_of(item, each, project), self.work) for item, each in pairs],
        }

    def figures(self) -> dict[str, Any]:
        lesson, labels, project = self.learner.lesson, self.work.labels, self.work.project
        if (model := lesson.model) is None:
            return {"checks": 0}
        checks = checks_of(labels, taxonomy_of(project))
        costs = leaf_costs(model.project, model.taxonomy, model.taxonomy.leaves)
        return measure(model, lesson.verdicts, checks, costs) | {
            "trend": self.trend.measured(checks),
            "too_broad": sum(label.how == RANDOM for label in labels.values()) - len(checks),
        }

    def state(self) -> dict[str, Any]:
        work, folder = self.work, self.folder
        problems = [*(job.error for job in self._jobs), self.learner.problem, self._merge_error]
        descriptions = {}
        try:
            work.refresh()
            descriptions = descriptions_of(work.project)
        except ForesiftError as error:
            problems.insert(0, str(error))
        with work.lock:
            labels, project, revision = work.labels, work.project, work.revision
        running, behind, lesson = self._sampling.running, self.learner.behind, self.learner.lesson
        taxonomy = taxonomy_of(project)
        counts = Counter(concept for label in labels.values() for concept in label.concepts)
        return {
            "work": work.id,
            "revision": revision,
            "problem": next(filter(None, problems), None),
            "folder": folder.name,
            "sound": folder.is_sound,
            "noun": "sound" if folder.is_sound else "photo",
            "words": self.words,
            "price": self.pricing.full_price if len(self.pricing.levels) > 1 else None,
            "files": len(folder.files),
            "listed": folder.listed.is_set(),
            "left_out": len(folder.left_out),
            "labelled": sum(bool(label.concepts) for label in labels.values()),
            "context": project.to_dict().get("context", ""),
            "concepts": [
                {
                    "path": "/".join(concept),
                    "name": taxonomy.name(concept),
                    "leaf": not taxonomy.children[concept],
                    "description": descriptions.get(concept, ""),
                    "count": counts[concept],
                }
                for concept in taxonomy.concepts
            ],
            "views": self.sampler.pace.to_dict() | {"running": running, "grouped": bool(lesson.clusters)},
            "model": {
                "version": lesson.version if lesson.model else 0,
                "labels": lesson.taught,
                "training": behind and bool(self.sampler.ready),
                "leaves": list(map("/".join, lesson.suggested)),
                "need": lesson.need,
            },
            "finish": self.results.state(),
        }
