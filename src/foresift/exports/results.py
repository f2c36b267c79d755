"""Gather the verdicts that count, in a temporary SQLite database that sorts them in bounded memory."""

from __future__ import annotations

import itertools
import logging
import marshal
import math
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from foresift.errors import ForesiftError, name_some
from foresift.exports.locating import RunFolder
from foresift.exports.migration import Migration
from foresift.exports.verdicts import VerdictFile
from foresift.model.verdict import Verdict, origin_of
from foresift.records import Record
from foresift.sources.item import Origin
from foresift.sources.origin import group_below
from foresift.sources.sequences import Capture, SequenceFinder

log = logging.getLogger(__name__)

DEFAULT_GAP = 60.0
"""Seconds within a sequence. It also joins the bursts of cameras that record only minutes."""

_PART_KEYS = ("time", "end", "box", "zone", "is_event", "label")
"""They tell the items of one file apart. Only an event has the last two."""
_SCHEMA = """
    PRAGMA page_size = 32768;
    PRAGMA journal_mode = OFF;
    CREATE TABLE records (record);
    CREATE TABLE items (run, item, path, stamp, station, camera, start, seconds, stated, source, replaces);
    CREATE TABLE sequences (number INTEGER PRIMARY KEY, name);
"""
_INSERT = "INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?, nullif(?, ''), ?, nullif(?, ''))"
"""Python binds an empty text much faster than None."""
_REPLACED = """
    WITH last AS (SELECT run, replaces, stamp, max(rowid) AS number FROM items WHERE replaces NOT NULL GROUP BY 1, 2, 3)
    SELECT old.rowid FROM last JOIN items old ON old.path = last.replaces AND old.stamp IS last.stamp
    WHERE old.run = last.run AND old.rowid < number
    UNION ALL
    SELECT old.rowid FROM items old JOIN last ON old.source = last.replaces
    WHERE old.path IS NULL AND old.run = last.run AND old.rowid < number
"""
"""The verdicts on a file under its former name, and on a table that was then classified again from its top."""
_OUTDATED = """
    WITH last AS (
        SELECT run, path, stamp, start, max(rowid) AS number FROM items
        WHERE path IN (SELECT path FROM items GROUP BY path HAVING count(DISTINCT ifnull(stamp, '')) > 1)
        GROUP BY 1, 2, 3, 4
    )
    SELECT old.rowid, old.path, old.stamp FROM last JOIN items old USING (path, run)
    WHERE old.rowid < number AND old.stamp IS NOT last.stamp AND (old.start IS NULL OR old.start = last.start)
"""
"""The verdicts on an earlier version of a file. One that was taken at another time is another photo, and stays."""
_REPEATED = """
    SELECT old.rowid FROM (
        SELECT path, stamp, item, max(rowid) AS number FROM items WHERE path NOT NULL
        GROUP BY 1, 2, 3 HAVING count(*) > 1
    ) last JOIN items old ON old.path = last.path AND old.stamp IS last.stamp AND old.item = last.item
    WHERE old.rowid < number
"""
_UNTIMED = "SELECT DISTINCT path FROM items WHERE start IS NULL AND stamp NOT NULL AND path NOT NULL"
_COPIED = "SELECT stamp, start, min(path) AS path FROM items GROUP BY 1, 2 HAVING min(path) < max(path)"
_COPIES = f"""
    SELECT stamp, start, station, path FROM items JOIN records ON records.rowid = items.rowid
    WHERE path NOT NULL AND (stamp, start) IN (SELECT stamp, start FROM ({_COPIED})) GROUP BY stamp, start, path
    ORDER BY stamp, start, sum(weight(record)) DESC, items_at(station) DESC, min(items.rowid)
"""
"""The files that have the content and the time of another, the one to keep first. Between equal verdicts, that is the
one in the fuller group, so that a partial backup does not split a visit."""


class Result(NamedTuple):
    """A verdict with its station, its sequence, and the run that gave it. An event may stand for several `photos`."""

    verdict: Verdict
    group: str | None
    sequence: str | None
    run: RunFolder
    photos: int


class Results:
    """The verdicts of one or more runs. Where an item was classified twice, the later verdict counts.

    `root` is the folder of all files. `keys` holds those of `_PART_KEYS` and `category` that occur, `depth` is that
    of the deepest concept, and `leaf_numbers` gives each leaf's number in its model.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self.name = ", ".join(map(str, paths))
        self.keys: set[str] = set()
        self.leaf_numbers: dict[str, int] = {}
        self._folders: set[str] = set()
        self._concepts = {""}
        self._runs: list[RunFolder] = []
        self._database = sqlite3.connect("")
        self._database.executescript(_SCHEMA)
        try:
            for path in paths:
                self._read(VerdictFile(path))
            self._drop_superseded()
            self.root = self._common_folder()
            self.depth = max(concept.count("/") for concept in self._concepts) + 1
            self._database.create_function("station_of", 1, self._station_of)
            self._database.create_function("stem", 1, lambda path: os.path.splitext(path)[0])
            self._database.execute(
                "UPDATE items SET station = station_of(path) WHERE station IS NULL AND path NOT NULL"
            )
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._database.close()

    def __len__(self) -> int:
        return self._database.execute("SELECT count(*) FROM items").fetchone()[0]

    def __iter__(self) -> Iterator[Result]:
        """In the order of the verdicts."""
        return self._select("ORDER BY items.rowid")

    def by_file(self) -> Iterator[list[Result]]:
        """The results of each file. Files that differ only in their ending follow each other."""
        if not self._database.execute("SELECT 1 FROM items WHERE path NOT NULL").fetchone() and len(self):
            raise ForesiftError(f"The verdicts in {self.name} name no files.")
        latest = "max(items.rowid) OVER (PARTITION BY path, stamp)"
        results = self._select(
            f"WHERE path NOT NULL ORDER BY stem(path), path, {latest}, seconds, items.rowid"
        )
        files = itertools.groupby(results, lambda each: (each.verdict.path, each.verdict.origin.stamp))
        return (list(own) for _, own in files)

    def by_station(self) -> Iterator[tuple[str | None, Iterator[Result]]]:
        return itertools.groupby(self._select("ORDER BY station, items.rowid"), lambda each: each.group)

    def find_sequences(self, gap: float | None = None) -> None:
        """Name the sequences of the files that have a time, such as `oak-1`, for the results from here on."""
        gap = DEFAULT_GAP if gap is None else gap
        rows = self._database.execute(
            "SELECT rowid, station, camera, start, seconds FROM items "
            "WHERE start NOT NULL AND path NOT NULL AND stated IS NULL ORDER BY station, start, path"
        )

        def named() -> Iterator[tuple[int, str]]:
            for station, own in itertools.groupby(rows, lambda row: row[1]):
                finders: dict[str | None, SequenceFinder] = defaultdict(lambda: SequenceFinder(gap))
                latest: dict[str | None, tuple[int, str]] = {}  # Each camera's sequence: its number and name.
                names = (f"{station or 'sequence'}-{count}" for count in itertools.count(1))
                camera = None
                for number, _, its_own, start, seconds in own:
                    # A clip often names no camera. It goes with the one that fired last, or else with the first.
                    if its_own and camera is None and latest:
                        finders[its_own], latest[its_own] = finders.pop(None), latest.pop(None)
                    camera = its_own or camera
                    capture = Capture(Origin(taken=datetime.fromisoformat(start)), None, seconds)
                    sequence = finders[camera].place(capture)
                    if latest.get(camera, (None,))[0] != sequence:
                        latest[camera] = sequence, next(names)
                    yield number, latest[camera][1]

        self._database.executemany("INSERT INTO sequences VALUES (?, ?)", named())

    def relative(self, path: str) -> str:
        """A file's path from `root`, with forward slashes."""
        return PurePath(os.path.relpath(path, self.root or os.curdir)).as_posix()

    def name_untimed(self, consequence: str) -> None:
        """Warn of the files that could be read but have no time."""
        if names := self._some(_UNTIMED):
            log.warning("These files have no time, %s: %s.", consequence, names)

    def name_copies(self) -> None:
        copied = f"SELECT DISTINCT path FROM ({_COPIED}) WHERE stamp NOT NULL AND start NOT NULL"
        if names := self._some(copied):
            log.warning("These files have a copy, so they may be counted twice: %s.", names)

    def drop_copies(self, listed_as: Callable[[str | None], str | None] | None) -> None:
        """Count a file once at its station, and not at all in a folder such as `backup` if a listed station has it.

        `listed_as` names a group's station, which `cards/oak` and `backup/oak` share.
        """
        sizes = dict(self._database.execute("SELECT station, count(*) FROM items GROUP BY 1").fetchall())
        self._database.create_function("items_at", 1, sizes.get)
        self._database.create_function("weight", 1, _weight)
        dropped, doubtful = dict[tuple[str, str], str](), list[str]()
        for _, rows in itertools.groupby(self._database.execute(_COPIES).fetchall(), lambda row: row[:2]):
            copies = list(rows)
            places = [(group, path) for _, _, group, path in copies]
            listed = [(name, path) for group, path in places if listed_as and (name := listed_as(group))]
            kept = dict(reversed(listed or places))
            dropped |= {(stamp, path): path for stamp, _, _, path in copies if path not in kept.values()}
            doubtful += [" and ".join(sorted(kept.values()))] * (len(kept) > 1)
        if dropped:
            self._database.execute("CREATE INDEX by_stamp ON items (stamp, path)")
            self._database.executemany("DELETE FROM items WHERE stamp = ? AND path = ?", dropped)
            log.info("These files are copies, so they do not count again: %s.", name_some(dropped.values()))
        if doubtful:
            log.warning("Two stations have the same file, and it counts at both: %s.", name_some(doubtful, 3))

    def _read(self, file: VerdictFile) -> None:
        self._runs.append(run := RunFolder(file.path))
        if run.checkpoint and not run.checkpoint.finished:
            log.warning("The run that writes %s has not finished, so this is only a part of it.", file.path)
        rows = self._rows(file, Migration(run), len(self._runs) - 1)
        while batch := list(itertools.islice(rows, 1000)):
            self._database.executemany("INSERT INTO records VALUES (?)", [row[:1] for row in batch])
            self._database.executemany(_INSERT, [row[1:] for row in batch])

    def _rows(self, file: VerdictFile, migrate: Migration, run: int) -> Iterator[tuple[Any, ...]]:
        """Give each record with its row of `items`."""
        for record in file:
            try:
                record = record if "path" in record else migrate(record)
                self._note(record, origin := origin_of(record))
            except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
                raise file.fault(error) from None
            item, seconds = record["id"], 0.0
            if not record.keys().isdisjoint(_PART_KEYS):
                part = [record.get(key) for key in _PART_KEYS]
                item, seconds = repr([item, *part, origin.detection]), part[1] or part[0] or 0.0
                self.keys.update(
                    key for key, value in zip(_PART_KEYS, part, strict=True) if value is not None
                )
            stored, start = bytearray(marshal.dumps(record)), origin.taken and origin.taken.isoformat()
            about = origin.path, origin.stamp, origin.group, origin.camera, start, seconds
            yield stored, run, item, *about, origin.sequence or "", origin.source, origin.replaces or ""

    def _note(self, record: Record, origin: Origin) -> None:
        """Gather what the exports must know of all verdicts before they write the first."""
        path, source = origin.path, origin.source
        if path is not None:
            self._folders.add(source if source and path.startswith(source) else os.path.dirname(path))
        if origin.category:
            self.keys.add("category")
        if (scores := record.get("scores", {})).keys() - self.leaf_numbers.keys():
            self.leaf_numbers.update(zip(scores, record.get("leaf_numbers") or (), strict=False))
        self._concepts.update(
            record.get("levels", ()), record.get("concepts") or (), [record.get("concept") or ""]
        )

    def _drop_superseded(self) -> None:
        execute = self._database.execute
        if execute("SELECT count(path) > count(DISTINCT path) OR count(replaces) FROM items").fetchone()[0]:
            execute("CREATE INDEX by_path ON items (path, stamp, item)")
            if names := self._some(f"SELECT DISTINCT path FROM ({_OUTDATED}) WHERE stamp NOT NULL"):
                log.info("These files have changed, so only their later verdicts count: %s.", names)
            for query in (_REPLACED, f"SELECT rowid FROM ({_OUTDATED})", _REPEATED):
                execute(f"DELETE FROM items WHERE rowid IN ({query})")

    def _some(self, query: str) -> str:
        """List the first few of the names that a query gives, and count the others."""
        rows = self._database.execute(query)
        names = ", ".join(name for (name,) in itertools.islice(rows, 5))
        return f"{names} and {more:,} more" if (more := sum(1 for _ in rows)) else names

    def _common_folder(self) -> str:
        folders = self._folders or {""}
        if len(set(map(os.path.isabs, folders))) > 1 or any(os.pardir in each for each in folders):
            folders = set(map(os.path.abspath, folders))
        try:
            return os.path.commonpath(list(folders))
        except ValueError:
            raise ForesiftError(
                f"The files of {self.name} lie on several drives. Export each on its own."
            ) from None

    def _station_of(self, path: str) -> str | None:
        """A table may list files without saying where they were taken. Their folders then do."""
        return group_below(parent, self.root) if (parent := os.path.dirname(path)) else None

    def _select(self, clause: str) -> Iterator[Result]:
        query = (
            "SELECT record, station, ifnull(stated, name), run FROM items JOIN records ON records.rowid = items.rowid "
            f"LEFT JOIN sequences ON number = items.rowid {clause}"
        )
        for stored, station, sequence, run in self._database.execute(query):
            verdict = Verdict.from_dict(record := marshal.loads(stored))
            yield Result(
                verdict, station, sequence or verdict.sequence, self._runs[run], record.get("photos") or 1
            )


def _weight(stored: bytes) -> float:
    """What is lost with a record: the photos that it stands for, or a person's label, which has no stage."""
    record = marshal.loads(stored)
    return 0 if record.get("error") else (record.get("photos") or 1) if record.get("stage") else math.inf
