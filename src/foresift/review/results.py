"""Train the full model, classify the whole folder, and keep the results, in which a person's label wins.

model-verdicts.jsonl holds what the model said. verdicts.jsonl is made from it and the labels, so undoing a
correction brings the model's verdict back.
"""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from foresift.errors import UsageError
from foresift.files import replace_file, replacing
from foresift.model.verdict import Verdict
from foresift.project.meaning import leaf_costs
from foresift.project.schema import Project
from foresift.records import json_bytes
from foresift.review.editing import concept_of, taxonomy_of
from foresift.review.folder import file_id
from foresift.review.jobs import Job, Pace
from foresift.review.labels import Label
from foresift.review.rehearsal import Rehearsal, decided
from foresift.review.work import Work
from foresift.sources.item import Item
from foresift.sources.media.formats import printable
from foresift.stream.options import RunOptions
from foresift.stream.run import run
from foresift.tree.taxonomy import Concept, split_label

_UNFINISHED = ".unfinished-"


class Result(NamedTuple):
    """As much of a verdict as browsing needs."""

    item: Item
    status: str
    given: tuple[Concept, ...]
    confidence: float
    error: str | None


def result_of(item: Item, verdict: Verdict, project: Project) -> Result:
    named = next(iter(verdict.scores), "") if verdict.status == "ignored" else verdict.concept
    written = map(split_label, verdict.labels or filter(None, [named]))
    given = tuple(concept_of(project, each) or each for each in written)
    confidence = verdict.levels.get(verdict.concept or "", max(verdict.scores.values(), default=1.0))
    return Result(item, verdict.status, given, confidence, verdict.error)


@dataclass(frozen=True)
class Query:
    """One page of results. An empty `status` or `concept` matches all. `order` is `doubtful` or `folder`.

    The page comes `after` or `before` the item of an id, since corrections shift what an offset would point to.
    """

    status: str
    concept: str
    order: str
    count: int
    after: str | None = None
    before: str | None = None


class Results:
    """`step` is "training" or "classifying" while the work runs, and `lock` guards the model's file."""

    def __init__(self, work: Work, rehearsal: Rehearsal, stop: threading.Event) -> None:
        self._rehearsal = rehearsal
        self.file = work.results_file
        self.lock = threading.RLock()
        self._work, self._stop, self._own = work, stop, work.uncorrected_file
        self._job: Job | None = None
        self._cancelled = threading.Event()
        self._step, self._pace = "", Pace()
        self._rows: tuple[object, list[Result]] = (None, [])
        self._merged: object = None
        for unfinished in work.path.glob(f"{_UNFINISHED}*"):
            shutil.rmtree(unfinished, ignore_errors=True)

    @property
    def made(self) -> int | None:
        """When the labels and the project behind the results were read, in microseconds; None if there are none."""
        return self._own.stat().st_mtime_ns // 1000 if self._own.exists() else None

    def state(self) -> dict[str, Any]:
        running = self._job is not None and self._job.running and not self._cancelled.is_set()
        made, files = self.made, (self._work.labels_file, self._work.project_file)
        return self._pace.to_dict() | {
            "step": self._step if running else None,
            "error": self._job and self._job.error,
            "results": made,
            "outdated": made
            and any(file.exists() and file.stat().st_mtime_ns // 1000 > made for file in files),
        }

    def start(self) -> None:
        with self.lock:
            if self.state()["step"] is None:
                cancelled = self._cancelled = threading.Event()
                self._step, self._job = "training", Job(lambda: self._finish(cancelled))

    def cancel(self) -> None:
        self._cancelled.set()

    def _finish(self, cancelled: threading.Event) -> None:
        work = self._work
        with work.lock:
            work.refresh()
            began, project, labels = time.time_ns(), work.project, work.labels
        model, refusal = decided(self._rehearsal.model(labels, project), project)
        if refusal:
            raise UsageError(refusal)
        if cancelled.is_set():
            return
        self._step, self._pace = "classifying", Pace(len(work.folder.files))
        with tempfile.TemporaryDirectory(prefix=_UNFINISHED, dir=work.path) as scratch:
            unfinished = Path(scratch, self._own.name)
            files = [replace(file, id=printable(str(file.content))) for file in work.folder.files]
            options = RunOptions(str(work.model_file), (), str(unfinished))
            run(
                options, lambda: self._halted(cancelled), advance=self._pace.advance, model=model, items=files
            )
            os.utime(unfinished, ns=(began, began))
            with self.lock:
                if not self._halted(cancelled):
                    model.save(work.model_file)
                    replace_file(unfinished, self._own)
                    self.merge()

    def _halted(self, cancelled: threading.Event) -> bool:
        return cancelled.is_set() or self._stop.is_set()

    def _read(self) -> Iterator[Verdict]:
        with self._own.open("rb") as file:
            yield from (Verdict.from_dict(json.loads(line)) for line in file)

    def merge(self) -> None:
        """Bring verdicts.jsonl up to date with the labels."""
        with self.lock:
            labels, project = self._work.labels, self._work.project
            inputs = (self.made, labels, project)
            if not self.made or (inputs == self._merged and self.file.exists()):
                return
            winner = _Winner(labels, project)
            verdicts = (
                winner.over(each, self._work.folder.item_at(each.id, each.part)) for each in self._read()
            )
            with replacing(self.file) as unfinished, unfinished.open("wb") as file:
                file.writelines(json_bytes(verdict.to_dict()) + b"\n" for verdict in verdicts)
            self._merged = inputs

    def browse(self, query: Query) -> dict[str, Any]:
        """A page of cards, and the counts of each status and concept under the other filter."""
        labels, project = self._work.labels, self._work.project
        winner, wanted = _Winner(labels, project), split_label(query.concept)
        statuses, givens, found = Counter[str](), Counter[tuple[Concept, ...]](), list[Result]()
        rows, offset = self._model_rows(project), 0
        for row in sorted(rows, key=lambda row: row.confidence) if query.order == "doubtful" else rows:
            if row.item.id == query.before:
                offset = max(0, len(found) - query.count)
            if label := winner.label_of(row.item):
                row = Result(row.item, winner.status_of(label), label.concepts, 1.0, None)
            of_status = query.status in ("", row.status)
            of_concept = not wanted or any(concept[: len(wanted)] == wanted for concept in row.given)
            statuses[row.status] += of_concept
            givens[row.given] += of_status
            if of_status and of_concept:
                found.append(row)
            if row.item.id == query.after:
                offset = len(found)
        concepts = Counter[str]()
        for given, items in givens.items():
            above = {each[:depth] for each in given for depth in range(1, len(each) + 1)}
            concepts.update(dict.fromkeys(map("/".join, above), items))
        return {
            "offset": offset,
            "total": len(found),
            "statuses": statuses,
            "concepts": concepts,
            "cards": found[offset : offset + query.count],
        }

    def _model_rows(self, project: Project) -> list[Result]:
        def row(verdict: Verdict) -> Result:
            return result_of(self._work.folder.item_at(verdict.id, verdict.part), verdict, project)

        with self.lock:
            if self._rows[0] != (inputs := (self.made, project.concepts)):
                self._rows = inputs, list(map(row, self._read())) if self.made else []
            return self._rows[1]


class _Winner:
    """Finds the label that covers an item: its own, that of a span around it, or that of its whole file."""

    def __init__(self, labels: Mapping[str, Label], project: Project) -> None:
        self._labels = {id: label for id, label in labels.items() if label.concepts}
        self._taxonomy = taxonomy = taxonomy_of(project)
        wanted = leaf_costs(project, taxonomy, taxonomy.leaves).wanted if self._labels else ()
        kept = (leaf for leaf, own in zip(taxonomy.leaves, wanted, strict=False) if own)
        self._wanted = {leaf[:depth] for leaf in kept for depth in range(1, len(leaf) + 1)}
        self._timed: dict[str, list[Label]] = defaultdict(list)
        for id, label in self._labels.items():
            if label.item.time is not None and not label.item.part.box:
                self._timed[file_id(id)].append(label)

    def label_of(self, item: Item) -> Label | None:
        file = file_id(item.id)
        spans = (each for each in self._timed.get(file, ()) if _covers(each.item, item))
        return self._labels.get(item.id) or next(spans, None) or self._labels.get(file)

    def status_of(self, label: Label) -> str:
        return "labelled" if self._wanted.intersection(label.concepts) else "ignored"

    def over(self, verdict: Verdict, item: Item) -> Verdict:
        """A person's verdict has no stage, and a probability of 1. A broader concept is named, but is no label."""
        if (label := self.label_of(item)) is None:
            return verdict
        taxonomy = self._taxonomy
        wanted = [concept for concept in label.concepts if concept in self._wanted]
        leaves = [concept for concept in label.concepts if not taxonomy.children[concept]]
        first = (wanted or label.concepts)[0]
        return Verdict(
            verdict.id,
            labels=[taxonomy.name(leaf) for leaf in leaves if leaf in wanted],
            concept="/".join(first) if wanted else None,
            scores=dict.fromkeys(map(taxonomy.name, leaves), 1.0),
            part=verdict.part,
            ignored=not wanted,
            levels={"/".join(first[:depth]): 1.0 for depth in range(1, len(first) + 1)},
        )


def _covers(labelled: Item, item: Item) -> bool:
    """A span covers what has its middle there. A moment covers the first frame from then on, at 2 a second."""
    if item.time is None or labelled.time is None:
        return False
    end = labelled.part.end if labelled.part.end not in (None, labelled.time) else labelled.time + 0.499
    return labelled.time - 1e-3 <= (item.time + (item.part.end or item.time)) / 2 < (end or 0)
