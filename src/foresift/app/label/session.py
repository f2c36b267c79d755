"""One run of `foresift label`: its parts, its background work, and the state that the page polls."""

from __future__ import annotations

import re
import threading
import time
from collections import Counter
from statistics import fmean
from typing import Any

from foresift.app.label.cards import result_card
from foresift.errors import ForesiftError, UsageError
from foresift.project.meaning import empty_leaves, leaf_costs, leaf_targets
from foresift.project.schema import Project
from foresift.review.corrections import Corrections
from foresift.review.editing import descriptions_of, taxonomy_of
from foresift.review.folder import is_reserved
from foresift.review.jobs import Job, explain
from foresift.review.learner import Learner, Lesson, for_views
from foresift.review.measuring import Trend, checks_of, measure
from foresift.review.prediction import predict
from foresift.review.rehearsal import Rehearsal
from foresift.review.results import Results
from foresift.review.sampler import Sampler
from foresift.review.work import Work, label_of
from foresift.sources.labelled.sheets import RANDOM
from foresift.training.fitting.pricing import price_views
from foresift.training.fitting.words import knows_words
from foresift.tuning.targets import WANTED
from foresift.views.catalogue import SUBJECT_VIEW, choose_views, reading_for
from foresift.views.runtime import fetch_networks
from foresift.views.store import VectorStore
from foresift.views.view import DerivedView

_MERGE_SECONDS = 5.0
"""How soon a correction reaches verdicts.jsonl. A download does not wait for that."""
_WALK_SECONDS, _WALK_SHARE = 2.0, 0.02
"""The folder is walked again for new files after this long, or later if walking would take more of the time."""
_EXAMPLES = 200
_PLACE = re.compile(
    r"(?:the project|.*?(project\.yaml(?:, line \d+)?))(?: \(.*?\))?: (.)|(?:targets|budget): (.)"
)


def plain(message: str | None, by_hand: bool = False) -> str | None:
    """A message without the path of keys that it starts with. Only of a slip made `by_hand` is the line kept."""
    if not (message and (found := _PLACE.match(message))):
        return message
    first = found[2] or found[3]
    return (f"{found[1]}: {first}" if by_hand and found[1] else first.upper()) + message[found.end() :]


class Session:
    """The views are those that the project names when the session starts."""

    def __init__(self, work: Work) -> None:
        self.work, self.folder = work, work.folder
        views = choose_views(work.project.views, self.folder.reading.kind, folder=work.path)
        self.pricing, self.words = price_views(views, work.project), knows_words(views)
        whole = [view for view in views if not isinstance(view, DerivedView)]
        last = price_views(whole, for_views(work.project, whole)).groups[-1]
        dearest = [view for view in whole if view.name in last or knows_words([view])]
        by_default = [SUBJECT_VIEW] * (work.project.views is None and not self.folder.is_sound)
        reading, self._stop = reading_for(views + by_default, self.folder.reading), threading.Event()
        store = VectorStore()
        self.sampler = Sampler(self.folder, store, dearest, reading, self._stop)
        self.learner = Learner(work, self.sampler, self.words, self._keep)
        self.trend = Trend(work.trend_file)
        self.rehearsal = Rehearsal(work, store, self._stop)
        self.results = Results(work, self.rehearsal, self._stop)
        self._merge_error: str | None = None
        self._sampled: object = None
        self._sampling = Job(self._sample)
        self._jobs = [self._sampling, *map(Job, (self._watch, self._learn, self._merge_often))]

    def close(self) -> None:
        self._stop.set()
        self.results.merge()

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

    def effect(self, project: Project, train: bool = True) -> dict[str, Any]:
        """What finishing would give under this project, or what that is `waiting` for."""
        work = self.work
        if self.learner.lesson.model is None:
            return {"waiting": self.learner.lesson.need}
        if (trial := self.rehearsal.trial(project, train)) is None:
            return {"waiting": "Training the full model", "pace": self.rehearsal.pace.to_dict()}
        corrections = Corrections(trial.model, taxonomy_of(project), work.labels)
        refusal, pairs = (
            trial.refusal,
            sorted(zip(trial.items, trial.verdicts, strict=True), key=lambda pair: pair[0].id),
        )
        free = [
            (item, each) for item, each in pairs if not (is_reserved(item.id) or corrections.label_of(item))
        ]
        prices = [each.trace.price for each in trial.verdicts if each.trace]
        return {
            "model": self.rehearsal.version,
            "refusal": refusal and plain(str(refusal)),
            **(
                {"highest": refusal.support.highest}
                if refusal and refusal.support and refusal.target and refusal.target.concept == WANTED
                else {}
            ),
            "checks": len(free),
            "notes": list(map(plain, trial.notes)),
            "figures": predict(trial, corrections),
            "price": fmean(prices) * trial.model.trained.full_price if project.budget and prices else None,
            "examples": [
                result_card(corrections.result(verdict, item), work) for item, verdict in free[:_EXAMPLES]
            ],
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
        try:
            work.refresh()
        except ForesiftError as error:
            slip = str(plain(str(error), by_hand=True)).replace(str(work.labels_file), work.labels_file.name)
            problems.insert(0, f"{slip} Until then, nothing is changed.")
        with work.lock:
            labels, project, revision, memo = work.labels, work.project, work.revision, work.memo
        running = self._sampling.running and self._sampled is not folder.files
        behind, lesson, finish = self.learner.behind, self.learner.lesson, self.results.state()
        descriptions, checks = descriptions_of(project), (id for id in lesson.items if is_reserved(id))
        taxonomy = taxonomy_of(project)
        blanks = empty_leaves(Project(), taxonomy, taxonomy.concepts)
        counts = Counter(concept for label in labels.values() for concept in label.concepts)
        return {
            "work": work.id,
            "revision": revision,
            "reshaped": work.reshaped,
            "can_undo": work.can_undo,
            "rescued": work.rescued,
            "problem": next(filter(None, problems), None),
            "checks_left": running
            or behind
            or any(id in folder and not label_of(labels, id) for id in checks),
            "folder": folder.name,
            "sound": folder.is_sound,
            "noun": "sound" if folder.is_sound else "photo",
            "words": self.words,
            "subjects": self.sampler.has_subjects,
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
                    "blank": bool(blank),
                    "key": memo.keys.get("/".join(concept)),
                }
                for concept, blank in zip(taxonomy.concepts, blanks, strict=True)
            ],
            "views": self.sampler.pace.to_dict() | {"running": running, "grouped": bool(lesson.clusters)},
            "model": {
                "version": lesson.version if lesson.model else 0,
                "labels": lesson.taught,
                "training": behind and bool(self.sampler.ready),
                "leaves": list(map("/".join, lesson.suggested)),
                "need": lesson.need,
            },
            "finish": finish | {"error": plain(finish["error"])},
        }
