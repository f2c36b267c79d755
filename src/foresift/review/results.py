"""Classify the whole folder with the full model, and keep the results, in which a person's label wins.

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
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

from foresift.errors import UsageError
from foresift.files import replace_file, replacing
from foresift.model.model import CoreModel
from foresift.model.storage import read_model
from foresift.model.verdict import Verdict
from foresift.project.schema import Project
from foresift.records import json_bytes
from foresift.review.corrections import Corrections, ResultRow
from foresift.review.editing import taxonomy_of
from foresift.review.jobs import Job, Pace
from foresift.review.labels import Label
from foresift.review.rehearsal import Rehearsal, decided
from foresift.review.work import Work, revision_of
from foresift.sources.item import Item
from foresift.sources.media.formats import printable
from foresift.sources.origin import described, in_folder
from foresift.stream.options import RunOptions
from foresift.stream.run import run
from foresift.tree.taxonomy import Concept, split_label

UNFINISHED = ".unfinished-"
_PROBES = 200
"""The verdicts whose files are looked for, to tell where the folder lay when they were made."""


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


class FolderResults:
    """`lock` guards the model's file."""

    def __init__(self, work: Work, rehearsal: Rehearsal, stop: threading.Event) -> None:
        self.file, self.lock = work.results_file, threading.RLock()
        self._work, self._rehearsal, self._stop, self._own = work, rehearsal, stop, work.uncorrected_file
        self._job: Job | None = None
        self._cancelled = threading.Event()
        self._pace: Pace | None = None
        self._model: CoreModel | None = None
        self._rows: tuple[object, list[ResultRow]] = (None, [])
        self._asked: object = None
        self._merged: object = None
        for unfinished in work.path.glob(f"{UNFINISHED}*"):
            shutil.rmtree(unfinished, ignore_errors=True)
        if (made := self.made) and work.memo.revision is None:  # Release 0.2 went by the files' times.
            work.remember(revision=work.revision if _microseconds(work.project_file) <= made else "")

    @property
    def made(self) -> int | None:
        """When the labels and the project behind the results were read, in microseconds; None if there are none."""
        return _microseconds(self._own) or None

    def state(self) -> dict[str, Any]:
        """`changed` names what differs from when the results were made. An error is dropped once that is mended."""
        work, made = self._work, self.made
        running = self._job is not None and self._job.running and not self._cancelled.is_set()
        changed = {
            "labels": _microseconds(work.labels_file) > (made or 0),
            "project": work.memo.revision != work.revision,
            "files": work.folder.listed.is_set() and work.memo.files not in (None, len(work.folder.files)),
        }
        return (self._pace or self._rehearsal.pace).to_dict() | {
            "step": ("classifying" if self._pace else "training") if running else None,
            "error": self._job.error if self._job and self._asked == (work.labels, work.revision) else None,
            "results": made,
            "changed": [name for name in changed if made and changed[name]],
        }

    def start(self) -> None:
        work = self._work
        with self.lock, work.lock:
            if self.state()["step"] is None:
                work.refresh()
                work.forget_edit()  # The results count the edits that they have seen.
                cancelled = self._cancelled = threading.Event()
                inputs = work.labels, work.project, len(work.memo.edits), time.time_ns()
                self._pace, self._asked = None, (work.labels, work.revision)
                self._job = Job(lambda: self._finish(*inputs, cancelled))

    def cancel(self) -> None:
        self._cancelled.set()

    def _finish(
        self,
        labels: Mapping[str, Label],
        project: Project,
        edits: int,
        began: int,
        cancelled: threading.Event,
    ) -> None:
        def halted() -> bool:
            return cancelled.is_set() or self._stop.is_set()

        work = self._work
        model, refusal = decided(self._rehearsal.model(labels, project), project)
        if refusal:
            raise refusal
        if halted():
            return
        files = [replace(file, id=printable(str(file.content))) for file in work.folder.files]
        pace = self._pace = Pace(len(files))
        with tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=work.path) as scratch:
            unfinished = Path(scratch, self._own.name)
            options = RunOptions(str(work.model_file), (), str(unfinished))
            run(options, halted, advance=pace.advance, model=model, items=files)
            os.utime(unfinished, ns=(began, began))
            with self.lock:
                if not halted():
                    model.save(work.model_file)
                    replace_file(unfinished, self._own)
                    work.remember(revision=revision_of(project), edits_before=edits, files=len(files))
                    self._model = model
                    self.merge()

    def merge(self) -> None:
        """Bring verdicts.jsonl up to date with the labels and the concepts."""
        with self.lock:
            inputs = (self.made, self._work.labels, self._work.project, self._work.memo)
            if self.made and not (inputs == self._merged and self.file.exists()):
                corrections = self._corrections()
                _write(self.file, (corrections.verdict(each, self._item(each)) for each in self._read()))
                self._merged = inputs

    def browse(self, query: Query) -> dict[str, Any]:
        """A page of results, and the counts of each status and concept under the other filter.

        The doubtful order lists nothing that a person has labelled. `own` counts those.
        """
        with self.lock:
            if not self.made:
                raise UsageError("There are no results yet.")
            corrections = self._corrections()
            inputs = (self.made, self._work.project.concepts, self._work.memo)
            if self._rows[0] != inputs:
                self._rows = inputs, [corrections.result(each, self._item(each)) for each in self._read()]
            rows = self._rows[1]
        doubtful, wanted, offset, own = query.order == "doubtful", split_label(query.concept), 0, 0
        statuses, givens, found = Counter[str](), Counter[tuple[Concept, ...]](), list[ResultRow]()
        for row in sorted(rows, key=lambda row: row.confidence) if doubtful else rows:
            if row.item.id == query.before:
                offset = max(0, len(found) - query.count)
            row = (corrected := corrections.own_result(row.item)) or row
            of_status = query.status in ("", row.status)
            of_concept = not wanted or any(concept[: len(wanted)] == wanted for concept in row.given)
            statuses[row.status] += of_concept
            givens[row.given] += of_status
            if of_status and of_concept and doubtful and corrected:
                own += 1
            elif of_status and of_concept:
                found.append(row)
            if row.item.id == query.after:
                offset = len(found)
        concepts = Counter[str]()
        for given, items in givens.items():
            above = {each[:depth] for each in given for depth in range(1, len(each) + 1)}
            concepts.update(dict.fromkeys(map("/".join, above), items))
        counts = {
            "offset": offset,
            "total": len(found),
            "own": own,
            "statuses": statuses,
            "concepts": concepts,
        }
        return counts | {"cards": found[offset : offset + query.count]}

    def _corrections(self) -> Corrections:
        work = self._work
        if self._model is None:
            self._follow_folder()
            self._model = CoreModel.of(*read_model(work.model_file))
        with work.lock:
            return Corrections(self._model, taxonomy_of(work.project), work.labels, work.memo.present)

    def _item(self, verdict: Verdict) -> Item:
        return self._work.folder.item_at(verdict.id, verdict.part)

    def _read(self) -> Iterator[Verdict]:
        with self._own.open("rb") as file:
            yield from (Verdict.from_dict(json.loads(line)) for line in file)

    def _follow_folder(self) -> None:
        """Rewrite verdicts that were made when the folder lay elsewhere, or before verdicts had an origin."""
        root, stamp = self._work.folder.root, self._own.stat().st_mtime_ns
        ids, has_origin = zip(*((each.id, each.path is not None) for each in self._read()), strict=True)
        old = _former_root(ids[:: len(ids) // _PROBES + 1], root)
        if old == root and any(has_origin):
            return

        def moved(path: str | None) -> Any:
            return path and root + path.removeprefix(old)

        def followed(verdict: Verdict) -> Verdict:
            path, origin = moved(verdict.id), verdict.origin
            if origin.path is None:
                origin = described(in_folder(Item(path, path), root)).origin
            origin = origin._replace(path=path, source=origin.source and root)
            return replace(verdict, id=path, sequence=moved(verdict.sequence), origin=origin)

        _write(self._own, map(followed, self._read()))
        os.utime(self._own, ns=(stamp, stamp))


def _former_root(paths: tuple[str, ...], root: str) -> str:
    """Of the folders that hold all these paths, the one from which most of them lead to a file below `root`."""

    def found(old: str) -> tuple[int, bool]:
        return sum(os.path.exists(root + path.removeprefix(old)) for path in paths), old == root

    common = PurePath(os.path.commonpath([os.path.dirname(path) for path in paths]))
    return max(map(str, (common, *common.parents)), key=found)


def _write(path: Path, verdicts: Iterable[Verdict]) -> None:
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        file.writelines(json_bytes(verdict.to_dict()) + b"\n" for verdict in verdicts)


def _microseconds(file: Path) -> int:
    """When a file was last written; 0 if there is none."""
    return file.stat().st_mtime_ns // 1000 if file.exists() else 0
