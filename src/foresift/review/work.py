"""The work folder, which holds the labels and the project.

A change is on disk before anyone is told of it: the whole file is written beside the old one, synced and renamed,
and only then replaces what is in memory. The project goes first, so a label's concept is never missing. One process
holds the folder, and a file that someone has edited meanwhile is read again before it is written.
"""

from __future__ import annotations

import hashlib
import io
import json
import logging
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ruamel.yaml import YAML

from foresift.errors import UsageError, name_some
from foresift.files import write_atomically
from foresift.locks import locked
from foresift.project.schema import Project, read_project
from foresift.review.editing import add_concepts, concept_of, exact_concept, taxonomy_of
from foresift.review.folder import Folder, UnknownItem, file_id, is_reserved
from foresift.review.labels import RANDOM, Label, cells_of, encode_labels, read_labels
from foresift.tree.taxonomy import Concept, split_label

log = logging.getLogger(__name__)

_PROJECT_NOTE = "# The labelling page rewrites this file. It keeps your edits, but not your comments.\n"


@dataclass(frozen=True)
class Change:
    """Give an item the `labels` in place of `was`. Each is a list of paths: empty for skipped, None for unlabelled."""

    id: str
    was: list[str] | None
    labels: list[str] | None
    how: str


@dataclass(frozen=True)
class Refusal:
    """A change that was not made, with the `labels` that the item has."""

    id: str
    labels: list[str] | None
    reason: str


def label_of(labels: Mapping[str, Label], id: str) -> Label | None:
    """An item's own label, or else that of its whole file."""
    return labels.get(id) or labels.get(file_id(id))


def paths_of(label: Label | None) -> list[str] | None:
    return None if label is None else ["/".join(concept) for concept in label.concepts]


class Work:
    """`project` and `labels` are replaced and never changed, so a reader needs no lock unless it wants both."""

    def __init__(self, path: Path, folder: Folder, project: Project) -> None:
        """`project` is the one to start with, if the folder has none."""
        self.path, self.folder = path.resolve(), folder
        if self.path.is_relative_to(folder.root):
            raise UsageError(
                f"The work folder {path} would lie among the photos, where nothing is written. "
                "Give another with --work, such as --work ../foresift-work."
            )
        self.labels_file, self.project_file = self.path / "labels.csv", self.path / "project.yaml"
        self.model_file, self.trend_file = self.path / "model.sift", self.path / "trend.json"
        self.results_file = self.path / "verdicts.jsonl"
        self.uncorrected_file = self.path / "model-verdicts.jsonl"
        self._check_nothing_is_replaced()
        self.id = hashlib.sha256(repr((self.path, folder.root)).encode()).hexdigest()[:16]
        self.project, self.labels = project, dict[str, Label]()
        self.lock = threading.RLock()
        self._stamps: dict[Path, tuple[int, int, int] | None] = {}
        busy = f"Another `foresift label` is using {path}. Use its page, stop it, or give another --work."
        self._holder = ExitStack()
        self._holder.enter_context(locked(self.path / ".lock", busy))
        self.refresh()

    def _check_nothing_is_replaced(self) -> None:
        """The page never leaves a model or results without a file of its own beside them."""
        ours = {
            self.model_file: self.trend_file.exists() or self.uncorrected_file.exists(),
            self.results_file: self.uncorrected_file.exists(),
        }
        for file, is_ours in ours.items():
            if file.exists() and not is_ours:
                raise UsageError(
                    f"The page would replace {file}, which it did not make. Move that, or give another --work."
                )

    def close(self) -> None:
        self._holder.close()

    @property
    def revision(self) -> str:
        """Changes with the project, so that a tab can tell whether it is editing an old one."""
        return hashlib.sha256(json.dumps(self.project.to_dict()).encode()).hexdigest()[:16]

    def refresh(self) -> None:
        """Read the files, if they have changed on disk. One that has been deleted is written again."""
        with self.lock:
            stamps = {file: _stamp(file) for file in (self.labels_file, self.project_file)}
            if stamps == self._stamps:
                return
            has_labels, has_project = stamps.values()
            project = read_project(self.project_file) if has_project else self.project
            rows = read_labels(self.labels_file, self.folder) if has_labels else self.labels.values()
            wider, labels = _matched(project, list(rows))
            self.project, self.labels, self._stamps = wider, labels, stamps
            if not has_project or wider is not project:
                self._write(self.project_file, _encode_project(wider))
            if not has_labels:
                self._write(self.labels_file, encode_labels(labels.values(), self.path))

    def bring_in(self, rows: Sequence[Label]) -> int:
        """Add labels from elsewhere to the items that have none, and count them."""
        with self.lock:
            project, fresh = _matched(self.project, [row for row in rows if row.item.id not in self.labels])
            self.save(project, self.labels | fresh)
            return len(fresh)

    def change(self, changes: Sequence[Change]) -> list[Refusal]:
        """Make the changes in order, and add any new concept. Repeating them does no harm."""
        with self.lock:
            self.refresh()
            project, labels, refused = self.project, dict(self.labels), dict[str, Refusal]()
            for change in changes:
                try:
                    project = self._apply(change, project, labels)
                    refused.pop(change.id, None)
                except (UnknownItem, UsageError) as error:
                    refused[change.id] = Refusal(change.id, paths_of(label_of(labels, change.id)), str(error))
            self.save(project, labels)
            return list(refused.values())

    def _apply(self, change: Change, project: Project, labels: dict[str, Label]) -> Project:
        item = self.folder.find(change.id)
        own, now = labels.get(item.id), paths_of(label_of(labels, item.id))
        if now == change.labels:
            return project
        if now != change.was:
            raise UsageError("It was labelled elsewhere in the meantime, and that label stays.")
        if change.labels is None:
            labels.pop(item.id, None)
            return project
        project = add_concepts(project, map(split_label, change.labels))
        concepts = tuple(dict.fromkeys(exact_concept(project, split_label(path)) for path in change.labels))
        checked = own.how == RANDOM if own else change.how == RANDOM and is_reserved(item.id)
        how = RANDOM if checked else "chosen" if change.how == RANDOM else change.how
        labels[item.id] = Label(item, concepts, how, own.cells if own else cells_of(item, rest_unknown=True))
        return project

    def check_revision(self, revision: str) -> None:
        self.refresh()
        if revision != self.revision:
            raise UsageError(
                "The project has changed elsewhere since this screen was opened. Reload the page."
            )

    def move_concepts(self, project: Project, moves: Mapping[Concept, Concept]) -> None:
        """Take a project with other concepts. `moves` says what has become of each old one that is kept."""
        with self.lock:
            used = {concept for label in self.labels.values() for concept in label.concepts}
            if gone := sorted(used - moves.keys()):
                raise UsageError(f"These have labels, and so must stay: {name_some(map('/'.join, gone))}.")
            labels = {
                id: replace(label, concepts=tuple(dict.fromkeys(moves[each] for each in label.concepts)))
                for id, label in self.labels.items()
            }
            self.save(project, labels)

    def save(self, project: Project, labels: dict[str, Label] | None = None) -> None:
        with self.lock:
            if project is not self.project:
                self._write(self.project_file, _encode_project(project))
                self.project = project
            if labels is not None and labels != self.labels:
                self._write(self.labels_file, encode_labels(labels.values(), self.path))
                self.labels = labels

    def _write(self, file: Path, content: bytes) -> None:
        write_atomically(file, content)
        self._stamps[file] = _stamp(file)


def _stamp(file: Path) -> tuple[int, int, int] | None:
    found = file.stat() if file.exists() else None
    return found and (found.st_ino, found.st_size, found.st_mtime_ns)


def _encode_project(project: Project) -> bytes:
    YAML().dump(project.to_dict(), text := io.StringIO())
    return (_PROJECT_NOTE + text.getvalue()).encode()


def _matched(project: Project, rows: Iterable[Label]) -> tuple[Project, dict[str, Label]]:
    """Match the rows' labels to the project, which gains the concepts that it lacks. An item's rows become one."""
    known, new = taxonomy_of(project), []

    @cache
    def match(written: Concept) -> Concept:
        nonlocal project
        if (concept := concept_of(project, written)) is None:
            project = add_concepts(project, [written])
            new.append(concept := exact_concept(project, written))
        return concept

    labels: dict[str, Label] = {}
    for row in rows:
        first = labels.get(row.item.id, row)
        concepts = tuple(dict.fromkeys(map(match, (*first.concepts, *row.concepts))))
        labels[row.item.id] = replace(first, concepts=concepts)
    if new and known.concepts:
        log.warning(
            "New concepts, which the labels have and the project lacked: %s.", name_some(map("/".join, new))
        )
    return project, labels
