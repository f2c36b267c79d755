"""Try costs, targets and a budget on the present model, and show what they do.

A budget needs a model with all its stages. That one is trained when a budget is first tried, and again once the
labels have changed. Like the quick model, it never learns from a random check.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from foresift.app.label.cards import card_of
from foresift.errors import ForesiftError
from foresift.model.model import Model
from foresift.model.verdict import Verdict
from foresift.project.meaning import leaf_costs
from foresift.project.schema import Project
from foresift.review.editing import taxonomy_of
from foresift.review.folder import is_reserved
from foresift.review.jobs import Job
from foresift.review.learner import Lesson, decided, judge, teaching, train_known, undecided
from foresift.review.measuring import checks_of, measure
from foresift.review.pool import Known, Pool
from foresift.review.work import Work

EXAMPLES = 200
"""The items on which the effect is shown."""
_UNLABELLED = 400
"""The items from which cheap stages learn. Each takes a tenth of a second for the views that it still lacks."""


@dataclass(frozen=True)
class _Basis:
    """A model to tune, and the items that it can classify from memory."""

    name: str
    model: Model
    items: Mapping[str, Known]


def given_paths(verdict: Verdict, model: Model) -> list[str]:
    """Its labels by their whole paths, or else the broader concept that it names."""
    return ["/".join(model.taxonomy.find(name)) for name in verdict.labels] or list(
        filter(None, [verdict.concept])
    )


class Trials:
    """`pool` is for all the project's views. It stays empty until a budget is tried."""

    def __init__(self, work: Work, pool: Pool) -> None:
        self._work, self._pool = work, pool
        self._lock = threading.Lock()
        self._job: Job | None = None
        self._inputs: object = None
        self._staged: _Basis | None = None

    def effect(self, lesson: Lesson, project: Project) -> dict[str, Any]:
        """The figures and examples under this project, or what they are `waiting` for."""
        if lesson.model is None:
            return {"waiting": lesson.need}
        basis = (
            self._with_stages(lesson)
            if project.budget
            else _Basis(f"{lesson.version}", lesson.model, lesson.items)
        )
        if basis is None:
            return {"waiting": "A budget needs the model with all its stages, which is being trained"}
        model, notes = decided(basis.model, project)
        folder, labels = self._work.folder, self._work.labels
        checks = checks_of(labels, taxonomy_of(project))
        free = [id for id in lesson.items if not is_reserved(id)]
        shown = (id for id in free[::3] if id in basis.items and id in folder)
        examples = list(islice(shown, EXAMPLES))
        ids = list(dict.fromkeys([*examples, *(id for id in checks if id in basis.items)]))
        verdicts = dict(zip(ids, judge(model, [basis.items[id] for id in ids]), strict=True))
        prices = [verdict.trace.price for verdict in verdicts.values() if verdict.trace]
        return {
            "model": basis.name,
            "notes": notes,
            "figures": measure(
                model, verdicts, checks, leaf_costs(project, model.taxonomy, model.taxonomy.leaves)
            ),
            "price": float(np.mean(prices)) * model.trained.full_price if project.budget else None,
            "examples": [
                card_of(
                    basis.items[id].item, folder, labels, status=own.status, given=given_paths(own, model)
                )
                for id in examples
                if (own := verdicts[id])
            ],
        }

    def _with_stages(self, lesson: Lesson) -> _Basis | None:
        with self._lock:
            labels, project = self._work.labels, undecided(self._work.project)
            if self._job and self._job.running:
                return None
            if self._job and self._inputs == (labels, project.to_dict()):
                if self._job.error:
                    raise ForesiftError(self._job.error)
                return self._staged

            def train() -> None:
                # Cheap stages learn from the unlabelled items, and would look too good on them.
                pool, free = self._pool, [each for id, each in lesson.items.items() if not is_reserved(id)]
                examples, unlabelled = free[::3][:EXAMPLES], [*free[1::3], *free[2::3]][:_UNLABELLED]
                taught = [each for each, _ in teaching(labels, lesson.items)]
                pool.add(each.item for each in [*examples, *unlabelled, *taught])
                pool.add(label.item for label in labels.values())
                unlabelled = [pool.known[each.item.id] for each in unlabelled if each.item.id in pool.known]
                model = train_known(
                    teaching(labels, pool.known), unlabelled, pool.views, pool.reading, project
                )
                seen = {each.item.id for each in unlabelled}
                unseen = {id: each for id, each in dict(pool.known).items() if id not in seen}
                self._staged = _Basis(f"staged {lesson.version}", model, unseen)

            self._inputs, self._job = (labels, project.to_dict()), Job(train)
            return None
