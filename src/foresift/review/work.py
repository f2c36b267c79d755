"""The work folder, which holds the labels and the project.

A change is on disk before anyone is told of it: the whole file is written beside the old one, synced and renamed,
and only then replaces what is in memory. The project goes first, so a label's concept is never missing. One process
holds the folder, and a file that someone has edited meanwhile is read again before it is written. While either has
a slip in it, nothing changes.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import logging
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from foresift.errors import ForesiftError, UsageError, name_some, suggest
from foresift.files import write_atomically
from foresift.locks import locked
from foresift.project.comments import with_comments
from foresift.project.schema import Project, read_project
from foresift.review.editing import add_concepts, check_names, concept_of, exact_concept, taxonomy_of
from foresift.review.folder import Folder, UnknownItem, file_id, is_reserved
from foresift.review.history import History
from foresift.review.labels import Label, cells_of, encode_labels, read_labels
from foresift.review.memo import Memo, Moves
from foresift.sources.labelled.sheets import RANDOM
from foresift.sources.tables.grids import decode
from foresift.tree.taxonomy import Concept, split_label

log = logging.getLogger(__name__)

_OLD_NOTE = "# The labelling page rewrites this file. It keeps your edits, but not your comments.\n"
"""The first line of a project file that an earlier release wrote."""


class UnknownConcept(ForesiftError):
    """A row of labels.csv has a concept that the project lacks."""


@dataclass(frozen=True)
class Change:
    """Give an item the `labels` in place of `was`. Each is a list of paths: empty for skipped, None for unlabelled.

    Unless it `may_add` concepts, it was chosen among those that the project had, and is refused if one is gone.
    """

    id: str
    was: list[str] | None
    labels: list[str] | None
    how: str
    may_add: bool = True


@dataclass(frozen=True)
class RefusedChange:
    """A change that was not made, with the `labels` that the item has."""

    id: str
    labels: list[str] | None
    reason: str


@dataclass(frozen=True)
class _Edit:
    """An edit of the concepts: what was there before it, and the labels and the `revision` that it left."""

    project: Project
    memo: Memo
    before: Mapping[str, Label]
    after: Mapping[str, Label]
    moves: Moves
    revision: str


def label_of(labels: Mapping[str, Label], id: str) -> Label | None:
    """An item's own label, or else that of its whole file."""
    return labels.get(id) or labels.get(file_id(id))


def paths_of(label: Label | None) -> list[str] | None:
    return None if label is None else ["/".join(concept) for concept in label.concepts]


def revision_of(project: Project) -> str:
    return hashlib.sha256(json.dumps(project.to_dict()).encode()).hexdigest()[:16]


class Work:
    """`project`, `labels` and `memo` are replaced and never changed, so a reader needs no lock unless it wants two.

    `reshaped` counts the edits after which a concept may mean something else, so that earlier suggestions are void.
    `rescued` counts the labels that the last save of labels.csv lacked, as it came from an older copy.
    """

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
        self.results_file, self._memo_file = self.path / "verdicts.jsonl", self.path / "memo.json"
        self.uncorrected_file = self.path / "model-verdicts.jsonl"
        self._check_nothing_is_replaced()
        self.id = hashlib.sha256(repr((self.path, folder.root)).encode()).hexdigest()[:16]
        self.project, self.labels = project, dict[str, Label]()
        self.lock, self.reshaped, self.rescued = threading.RLock(), 0, 0
        self._stamps: dict[Path, tuple[int, int, int] | None] = {}
        self._as_saved: dict[str, Label | None] = {}
        self._edit: _Edit | None = None
        busy = f"Another `foresift label` is using {path}. Use its page, stop it, or give another --work."
        with contextlib.ExitStack() as holder:
            holder.enter_context(locked(self.path / ".lock", busy))
            self.memo = Memo.read(self._memo_file)
            self._history = History(self.path / "history.jsonl", folder)
            self.refresh()
            self._holder = holder.pop_all()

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
        return revision_of(self.project)

    def refresh(self) -> None:
        """Read the files, if they have changed on disk. One that has been deleted is written again."""
        with self.lock:
            stamps = {file: _stamp(file) for file in (self.labels_file, self.project_file)}
            if stamps == self._stamps:
                return
            has_labels, has_project = stamps.values()
            read = read_project(self.project_file) if has_project else self.project
            check_names(read)
            saved = _matched(
                read, read_labels(self.labels_file, self.folder) if has_labels else self.labels.values()
            )
            merged = self._history.merged(saved) if has_labels else saved
            # Labels that come before the folder has concepts of its own bring theirs with them.
            project = read if has_project and read.concepts else _widened(read, merged)
            self._check_concepts(project, labels := _matched(project, merged.values()))
            if not set(taxonomy_of(self.project).concepts) <= set(taxonomy_of(project).concepts):
                self.reshaped += 1
            if stamps[self.labels_file] != self._stamps.get(self.labels_file):
                self._note_rescue(saved, merged)
            if not has_project or project is not read:
                stamps[self.project_file] = self._write(self.project_file, self._encode(project))
            if not has_labels or merged != saved:
                stamps[self.labels_file] = self._write(
                    self.labels_file, encode_labels(labels.values(), self.path)
                )
            self.project, self.labels, self._stamps = project, labels, stamps
            self._history.note(labels)
            self.remember()

    def _check_concepts(self, project: Project, labels: Mapping[str, Label]) -> None:
        taxonomy = taxonomy_of(project)
        for label in labels.values():
            for concept in set(label.concepts) - taxonomy.children.keys():
                raise UnknownConcept(
                    f"{self.labels_file}, line {label.line}: there is no concept {'/'.join(concept)!r:.60}."
                    f"{suggest(concept[-1], map(taxonomy.name, taxonomy.concepts))} "
                    "Mend the line, or add the concept to the project."
                )

    def _note_rescue(self, saved: Mapping[str, Label], labels: Mapping[str, Label]) -> None:
        ids = (id for id in {**saved, **labels} if paths_of(saved.get(id)) != paths_of(labels.get(id)))
        self._as_saved = {id: saved.get(id) for id in ids}
        self.rescued = len(self._as_saved)
        if self.rescued:
            log.warning(
                "%s was saved from an older copy. The %d later changes are kept.",
                self.labels_file,
                self.rescued,
            )

    def settle_rescue(self, keep: bool) -> None:
        """Keep the rescued labels, or take labels.csv just as it was saved."""
        with self.lock:
            self.refresh()
            if not keep:
                labels = _matched(self.project, filter(None, (self.labels | self._as_saved).values()))
                self._check_concepts(self.project, labels)
                self.save(self.project, labels)
            self._as_saved, self.rescued = {}, 0

    def bring_in(self, rows: Sequence[Label]) -> int:
        """Add labels from elsewhere to the items that have none, and count them. New concepts are added."""
        with self.lock:
            fresh = _matched(self.project, (row for row in rows if row.item.id not in self.labels))
            project = _widened(self.project, fresh)
            self.save(project, self.labels | _matched(project, fresh.values()))
            return len(fresh)

    def change(self, changes: Sequence[Change]) -> list[RefusedChange]:
        """Make the changes in order, and add any new concept. Repeating them does no harm."""
        with self.lock:
            self.refresh()
            project, labels, refused = self.project, dict(self.labels), dict[str, RefusedChange]()
            for change in changes:
                try:
                    project = self._apply(change, project, labels)
                    refused.pop(change.id, None)
                except (UnknownItem, UsageError) as error:
                    refused[change.id] = RefusedChange(
                        change.id, paths_of(label_of(labels, change.id)), str(error)
                    )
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
        wider = add_concepts(project, map(split_label, change.labels))
        if wider is not project and not change.may_add:
            raise UsageError(f"The concept {name_some(change.labels)} has been renamed or removed.")
        concepts = tuple(dict.fromkeys(exact_concept(wider, split_label(path)) for path in change.labels))
        checked = own.how == RANDOM if own else change.how == RANDOM and is_reserved(item.id)
        how = RANDOM if checked else "chosen" if change.how == RANDOM else change.how
        labels[item.id] = Label(item, concepts, how, own.cells if own else cells_of(item, rest_unknown=True))
        return wider

    def check_revision(self, revision: str) -> None:
        self.refresh()
        if revision != self.revision:
            raise UsageError("The project has just changed elsewhere. Look it over, and save again.")

    def edit_concepts(self, revision: str, project: Project, moves: Moves) -> None:
        """Take a project with other concepts, in place of the one of this `revision`. Labels follow the `moves`."""
        with self.lock:
            old, memo, before = self.project, self.memo, self.labels
            concepts = taxonomy_of(old).concepts
            only_adds = all(moves.get(concept) == concept for concept in concepts)
            try:
                self.check_revision(revision)
            except UnknownConcept:  # Adding the concept is one way to mend that.
                if not only_adds or revision != revision_of(read_project(self.project_file)):
                    raise
            used = {concept for label in before.values() for concept in label.concepts}
            if gone := sorted(used - moves.keys()):
                raise UsageError(f"These have labels, and so must stay: {name_some(map('/'.join, gone))}.")
            after = {id: _moved(label, moves) for id, label in before.items()}
            self._reshape(project, after, memo.after(concepts, moves), not only_adds)
            self._edit = _Edit(old, memo, before, after, moves, self.revision)

    @property
    def can_undo(self) -> bool:
        """Whether the last change to the project was an edit of its concepts that can be taken back."""
        return self._edit is not None and self._edit.revision == self.revision

    def undo_edit(self) -> Moves:
        """Take the last edit of the concepts back, and give the moves of that. Labels given since follow them."""
        with self.lock:
            self.refresh()
            if not (edit := self._edit) or not self.can_undo:
                raise UsageError("The project has changed since, so that cannot be undone.")
            back = {new: old for old, new in sorted(edit.moves.items(), key=lambda move: move[0] == move[1])}
            labels = {
                id: replace(label, concepts=edit.before[id].concepts)
                if paths_of(label) == paths_of(edit.after.get(id))
                else _moved(label, back)
                for id, label in self.labels.items()
            }
            memo = replace(self.memo, keys=edit.memo.keys, edits=edit.memo.edits)
            self._reshape(_widened(edit.project, labels), labels, memo, True)
            self._edit = None
            return back

    def forget_edit(self) -> None:
        self._edit = None

    def _reshape(self, project: Project, labels: dict[str, Label], memo: Memo, changes_meaning: bool) -> None:
        """Until the labels have moved, the project holds their old concepts too."""
        self._write(self.project_file, self._encode(add_concepts(project, _used(self.labels))))
        self._save_labels(labels)
        self._write(self.project_file, self._encode(project))
        self.project, self.reshaped = project, self.reshaped + changes_meaning
        self.remember(**vars(memo))

    def remember(self, **changes: Any) -> None:
        """Change the memo, and give keys to any new concepts."""
        with self.lock:
            if (memo := replace(self.memo, **changes).with_keys(taxonomy_of(self.project))) != self.memo:
                write_atomically(self._memo_file, memo.encode())
                self.memo = memo

    def save(self, project: Project, labels: dict[str, Label] | None = None) -> None:
        with self.lock:
            if project is not self.project:
                self._write(self.project_file, self._encode(project))
                self.project = project
                self.remember()
            if labels is not None:
                self._save_labels(labels)

    def _save_labels(self, labels: dict[str, Label]) -> None:
        if labels != self.labels:
            self._write(self.labels_file, encode_labels(labels.values(), self.path))
            self.labels = labels
            self._history.note(labels)

    def _encode(self, project: Project) -> bytes:
        """The project's file, with the comments that it has now."""
        YAML().dump(project.to_dict(), text := io.StringIO())
        old = decode(self.project_file.read_bytes()) if self.project_file.exists() else None
        lines = io.StringIO(str(old or ""), newline=None).read()
        return with_comments(text.getvalue(), lines.removeprefix(_OLD_NOTE)).encode()

    def _write(self, file: Path, content: bytes) -> tuple[int, int, int] | None:
        write_atomically(file, content)
        self._stamps[file] = _stamp(file)
        return self._stamps[file]


def _stamp(file: Path) -> tuple[int, int, int] | None:
    found = file.stat() if file.exists() else None
    return found and (found.st_ino, found.st_size, found.st_mtime_ns)


def _moved(label: Label, moves: Moves) -> Label:
    return replace(label, concepts=tuple(dict.fromkeys(moves.get(each, each) for each in label.concepts)))


def _used(labels: Mapping[str, Label]) -> list[Concept]:
    return list(dict.fromkeys(concept for label in labels.values() for concept in label.concepts))


def _matched(project: Project, rows: Iterable[Label]) -> dict[str, Label]:
    """The rows with their concepts as the project spells them, if it has them. An item's rows become one."""
    match, labels = cache(lambda written: concept_of(project, written) or written), dict[str, Label]()
    for row in rows:
        first = labels.get(row.item.id, row)
        concepts = tuple(dict.fromkeys(map(match, (*first.concepts, *row.concepts))))
        labels[row.item.id] = replace(first, concepts=concepts)
    return labels


def _widened(project: Project, labels: Mapping[str, Label]) -> Project:
    """The project with the concepts that the labels have and it lacks."""
    had, new = bool(project.concepts), []
    for written in _used(labels):
        if concept_of(project, written) is None:
            project = add_concepts(project, [written])
            new.append("/".join(written))
    if new and had:
        log.warning("New concepts, which the labels have and the project lacked: %s.", name_some(new))
    return project
