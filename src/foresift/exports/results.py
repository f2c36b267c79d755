"""Join verdicts with their files, groups and table rows again.

A verdict holds only an id. The checkpoint beside the verdicts names the run's sources, and its tables are read again
to learn what each row's id stood for. All of it goes into a temporary SQLite database, which can sort by file or by
time in bounded memory.
"""

from __future__ import annotations

import itertools
import json
import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path, PurePath
from typing import Any

from foresift.errors import ForesiftError
from foresift.exports.verdicts import WrittenVerdict, read_verdicts
from foresift.sources.folders import CARD_FOLDER
from foresift.sources.kinds import is_table
from foresift.sources.live.address import is_address
from foresift.sources.media.formats import printable
from foresift.sources.tables.table import open_table
from foresift.stream.checkpoint import Origin, run_origin
from foresift.tree.taxonomy import Concept

log = logging.getLogger(__name__)

_CARD_FOLDER = re.compile(f"(?i:DCIM)|{CARD_FOLDER}")
_FILE_NAME = re.compile(r".*\.[A-Za-z]\w{1,4}", re.DOTALL)
_SCHEMA = """
CREATE TABLE rows (key, box, start, path, grp, sequence, detection, used);
CREATE INDEX by_key ON rows (key, box);
CREATE TABLE results (verdict, path, stem, grp, sequence, detection, own_id, time);
CREATE INDEX by_own_id ON results (own_id);
"""


@dataclass(frozen=True)
class Result:
    """`path` is absolute, and None for an item that is no file. `file` is the path as the run saw it.

    `detection` is the place of a box in a MegaDetector file: that of its picture, and its own there.
    """

    verdict: WrittenVerdict
    path: str | None
    file: str | None
    group: str | None
    sequence: str | None
    detection: tuple[int, int | None] | None


class Results:
    """`root` is the folder of all files. `inputs` are the verdicts and the run's tables; `detectors` are among them."""

    def __init__(self, verdicts: Path) -> None:
        self.name, self.root, self.inputs = str(verdicts), "", [str(verdicts)]
        self.detectors: list[str] = []
        self.depth = self.count = 0
        self.has_times = self.has_boxes = False
        self._concepts: dict[str, Concept] = {}
        self._folders: list[str] = []
        self._last = 0, 0.0  # The row of the latest verdict, and its time.
        self._database = sqlite3.connect("")
        self._database.executescript(_SCHEMA)
        origin = run_origin(verdicts)
        self._sources = None if origin is None else [each for each in origin.sources if not is_address(each)]
        folders = (origin and origin.folder, os.curdir, verdicts.parent)
        self._bases = [os.path.abspath(folder) for folder in folders if folder]
        if origin is not None:
            for leaf in origin.leaves:
                self._learn(leaf, is_leaf=True)
        if origin is not None and self._sources:
            present = (base for base in self._bases if os.path.exists(os.path.join(base, self._sources[0])))
            self._bases = [next(present, self._bases[0])]
            for source in self._sources:
                self._read_source(source, origin)
        for verdict in read_verdicts(verdicts):
            self._add(verdict)
        if len(self._folders) == 1 and len(self._sources or ()) == 1:
            self.root = self._folders[0]

    def close(self) -> None:
        self._database.close()

    def __iter__(self) -> Iterator[Result]:
        """In the order of the verdicts."""
        return self._select("ORDER BY rowid")

    def by_file(self) -> Iterator[tuple[str, list[Result]]]:
        """The results of each file. Files that differ only in their ending follow each other."""
        results = self._select("WHERE path IS NOT NULL ORDER BY stem, path, time, rowid")
        return ((path, list(own)) for path, own in itertools.groupby(results, attrgetter("path")))

    def require_files(self) -> None:
        if (
            self.count
            and not self._database.execute("SELECT 1 FROM results WHERE path IS NOT NULL").fetchone()
        ):
            raise ForesiftError(
                f"The verdicts in {self.name} name no files. If the run read a table of files, keep that table and "
                f"{self.name}.checkpoint where they were."
            )

    def relative(self, path: str) -> str:
        """A file's path from `root`, with forward slashes."""
        return PurePath(os.path.relpath(path, self.root) if self.root else path).as_posix()

    def concepts(self, verdict: WrittenVerdict) -> list[tuple[str | None, Concept, float | None]]:
        """What a verdict stands behind: each label with its path and probability, or else an inner concept."""
        if verdict.labels:
            return [(name, self._concept(name), verdict.scores.get(name)) for name in verdict.labels]
        if verdict.concept:
            return [(None, tuple(verdict.concept.split("/")), verdict.levels.get(verdict.concept))]
        return []

    def _concept(self, leaf: str) -> Concept:
        return self._concepts.get(leaf) or tuple(leaf.split("/"))

    def _absolute(self, name: str) -> str:
        return os.path.normpath(os.path.join(self._bases[0], name))

    def _learn(self, text: str, is_leaf: bool) -> None:
        """Note a concept's path, since a verdict gives that of its first label only."""
        concept = tuple(text.split("/"))
        self.depth = max(self.depth, len(concept))
        if is_leaf:
            self._concepts[concept[-1]] = concept

    def _read_source(self, name: str, origin: Origin) -> None:
        source = self._absolute(name)
        if os.path.isdir(source):
            self._folders.append(source)
        elif is_table(source) and not os.path.exists(source):
            log.warning("%s is gone, so the files and groups of its rows are unknown.", source)
        elif is_table(source):
            self.inputs.append(source)
            with open_table(source, layout=origin.layout) as table:
                if not (table.format or table.header.stated("id")) and origin.was_edited(name, source):
                    raise ForesiftError(
                        f"{name} has changed since the run, and the verdicts name its rows by number. Put it back as "
                        "it was, or run again with --overwrite. A table with an id column may be edited freely."
                    )
                self.detectors += [source] * (table.format == "megadetector")
                for row in table.files() if table.file_column else table.features():
                    item, detection = row.item, row.detection if table.format == "megadetector" else None
                    path = item.path and _stored(self._absolute(item.path))
                    key = (_stored(self._absolute(item.id)), _box_key(item.part.box), item.time or 0.0)
                    about = (row.group or None, item.sequence, detection and json.dumps(detection))
                    self._database.execute("INSERT INTO rows VALUES (?,?,?,?,?,?,?,0)", (*key, path, *about))

    def _add(self, verdict: WrittenVerdict) -> None:
        self.count += 1
        self.has_times |= verdict.time is not None and not is_address(verdict.id)
        self.has_boxes |= verdict.box is not None
        if verdict.concept:
            self._learn(verdict.concept, is_leaf=bool(verdict.labels))
        if verdict.levels:
            self._learn(max(verdict.levels, key=len), is_leaf=True)
        own_id: bytes | int | None = None
        if (row := self._row(verdict)) is not None:
            own_id, path, *about = row
            path = path and _loaded(path)
        else:
            path, about = self._file_named(verdict.id), [None] * 3
            own_id = _stored(path) if path and verdict.box is None else None
        if own_id is not None:
            self._forget_earlier(own_id, verdict)
        if path:
            self._widen_root(os.path.dirname(path))
        place = (_stored(path), _stored(os.path.splitext(path)[0])) if path else (None, None)
        values = (json.dumps(verdict.model_dump(by_alias=True)), *place, *about)
        self._database.execute(
            "INSERT INTO results VALUES (?,?,?,?,?,?,?,?)", (*values, own_id, verdict.time)
        )

    def _row(self, verdict: WrittenVerdict) -> tuple[Any, ...] | None:
        """The number, path, group, sequence and detection of a verdict's row.

        Rows that share an id take turns, but the frames or windows of one stay with it, in the last span begun.
        """
        time, (last_row, last_time) = verdict.time or 0.0, self._last
        found = self._database.execute(
            "SELECT rowid, path, grp, sequence, detection FROM rows WHERE key = ? AND box IS ? "
            "ORDER BY start > ?, start DESC, rowid != ?, used, rowid LIMIT 1",
            (
                _stored(self._absolute(verdict.id)),
                _box_key(verdict.box),
                time,
                last_row if time > last_time else 0,
            ),
        ).fetchone()
        if found:
            self._database.execute("UPDATE rows SET used = 1 WHERE rowid = ?", found[:1])
            self._last = found[0], time
        return found

    def _file_named(self, id: str) -> str | None:
        """The file that an id is the path of. The id of a broker's message is never taken for one."""
        if self._sources is not None:
            path = PurePath(self._absolute(id))
            if not any(path.is_relative_to(printable(self._absolute(source))) for source in self._sources):
                return None
        raw = os.fsdecode(
            re.sub(rb"\\x([89a-f][\da-f])", lambda byte: bytes([int(byte[1], 16)]), _stored(id))
        )
        paths = [os.path.normpath(os.path.join(base, name)) for base in self._bases for name in (id, raw)]
        is_gone = _FILE_NAME.fullmatch(id) and not is_address(id) and not is_table(paths[0])
        return next(filter(os.path.isfile, paths), paths[0] if is_gone else None)

    def _forget_earlier(self, own_id: bytes | int, verdict: WrittenVerdict) -> None:
        """A file or row that was written again has been classified again, and only the later verdicts hold."""
        first = self._database.execute(
            "SELECT time FROM results WHERE own_id = ? ORDER BY rowid LIMIT 1", (own_id,)
        ).fetchone()
        if first and (first[0] == verdict.time or (first[0] is None and verdict.error is None)):
            self.count -= self._database.execute("DELETE FROM results WHERE own_id = ?", (own_id,)).rowcount

    def _widen_root(self, folder: str) -> None:
        try:
            self.root = os.path.commonpath([self.root or folder, folder])
        except ValueError:
            raise ForesiftError(
                f"The files of {self.name} lie on several drives. Run each on its own."
            ) from None

    def _select(self, clause: str) -> Iterator[Result]:
        query = f"SELECT verdict, path, grp, sequence, detection FROM results {clause}"
        for text, stored, group, sequence, detection in self._database.execute(query):
            verdict, path = WrittenVerdict.model_validate(json.loads(text)), stored and _loaded(stored)
            file = path and printable(path.removeprefix(os.path.join(self._bases[0], "")))
            if group is None:
                group = self._group(path) if path else verdict.id if is_address(verdict.id) else None
            yield Result(verdict, path, file, group, sequence, detection and tuple(json.loads(detection)))

    def _group(self, path: str) -> str:
        """The first folder below the source, or else the source's own name. With several sources, both."""
        source = next((each for each in self._folders if PurePath(path).is_relative_to(each)), self.root)
        above, below = PurePath(source).parts, PurePath(path).parent.relative_to(source).parts
        own, first = (
            [name for name in names if not _CARD_FOLDER.fullmatch(name)] for names in (above, below)
        )
        return printable("/".join(own[-1:] * (len(self._folders) > 1 or not first) + first[:1]))


def _stored(path: str) -> bytes:
    """SQLite takes no text with the stray surrogates of a name that is not UTF-8."""
    return path.encode(errors="surrogatepass")


def _loaded(stored: bytes) -> str:
    return stored.decode(errors="surrogatepass")


def _box_key(box: tuple[float, ...] | None) -> str | None:
    return (box and json.dumps([float(number) for number in box])) or None
