"""How far a run has got with each of its files, in an SQLite database beside its checkpoint.

Rows are only ever added, and numbered. The checkpoint holds the last number and a checksum, so its size does not
depend on the number of files, and a resumed run deletes the rows that were added after it.
"""

from __future__ import annotations

import os
import sqlite3
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from foresift.errors import ForesiftError
from foresift.locks import open_database
from foresift.sources.source import START_AGAIN

UNREAD = "unread"
"""The version of a file that cannot be opened, or that was left before its end because it was still growing."""
_MOST_UNSAVED = 2_000
_PAGE = 64
"""Files that are looked up at once. A walk asks for them in nearly the order of their keys."""
_PAGE_QUERY = f"""
    SELECT key, version, pieces, checksum, ended, max(number) FROM progress
    WHERE key >= ? GROUP BY key ORDER BY key LIMIT {_PAGE}
"""

_SCHEMA = """
    PRAGMA locking_mode = EXCLUSIVE;  -- So WAL needs no shared memory, which a network share cannot give.
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS progress (
        key TEXT, version TEXT, pieces INTEGER, checksum INTEGER, ended INTEGER, number INTEGER,
        PRIMARY KEY (key, number)
    ) WITHOUT ROWID;
"""


class Position(NamedTuple):
    """The count of frames, windows or rows done of one version of a file, and a `checksum` of those rows."""

    key: str
    version: str
    pieces: int = 0
    checksum: int = 0
    ended: bool = True


def version_of(path: str) -> str:
    """A text that changes whenever the file is written."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return UNREAD
    return f"{status.st_size} {status.st_mtime_ns}"


class Ledger:
    """Any thread may call it. With no `path` it is temporary. Unless restored, it starts empty at first use."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._unsaved: dict[str, Position] = {}
        self._page: dict[str, Position] = {}  # All that is saved for the keys from `_first` to `_last`.
        self._first = self._last = ""
        self._rows = self._checksum = 0
        self._is_restored = False
        self._lock = threading.RLock()

    def find(self, key: str) -> Position | None:
        with self._lock:
            if key in self._unsaved or not self._rows:
                return self._unsaved.get(key)
            if not self._first <= key <= self._last:
                with self._guarded():
                    rows = self._database.execute(_PAGE_QUERY, (key,)).fetchall()
                self._page = {row[0]: Position(*row[:-1]) for row in rows}
                self._first, self._last = key, rows[-1][0] if len(rows) == _PAGE else chr(sys.maxunicode)
            return self._page.get(key)

    @property
    def has_history(self) -> bool:
        """Whether it goes on from an earlier run."""
        return self._is_restored

    def keys_with(self, version: str) -> list[str]:
        """The keys of some saved files of this version. The index for that is made at the first call."""
        with self._guarded():
            self._database.execute("CREATE INDEX IF NOT EXISTS by_version ON progress (version)")
            query = f"SELECT DISTINCT key FROM progress WHERE version = ? LIMIT {_PAGE}"
            return [key for (key,) in self._database.execute(query, (version,))]

    def add(self, position: Position) -> None:
        with self._lock:
            self._unsaved[position.key] = position
            if len(self._unsaved) >= _MOST_UNSAVED:
                self.sync()

    def sync(self) -> list[int]:
        """Make all that was added safe, and give the state to restore."""
        with self._guarded():
            if self._unsaved:
                rows = [(*each, number) for number, each in enumerate(self._unsaved.values(), self._rows + 1)]
                with self._database:
                    self._database.executemany("INSERT INTO progress VALUES (?, ?, ?, ?, ?, ?)", rows)
                self._rows, self._unsaved, self._last = self._rows + len(rows), {}, ""
                self._checksum += sum(map(_checksum, rows))
            return [self._rows, self._checksum]

    def restore(self, state: list[int]) -> None:
        """Go back to what `sync` gave, or raise `ForesiftError` if the database does not hold it."""
        if state == [self._rows, self._checksum]:
            return
        (self._rows, self._checksum), self._is_restored = state, True
        try:
            with self._database:
                self._database.execute("DELETE FROM progress WHERE number > ?", (self._rows,))
            is_whole = sum(map(_checksum, self._database.execute("SELECT * FROM progress"))) == self._checksum
        except (sqlite3.Error, TypeError, ValueError):
            is_whole = False
        if not is_whole:
            raise ForesiftError(
                f"Cannot resume: {self._path}, the checkpoint's list of files, is missing or damaged. {START_AGAIN}"
            )

    def close(self) -> None:
        with self._lock:
            if "_database" in vars(self):
                self._database.close()

    @cached_property
    def _database(self) -> sqlite3.Connection:
        if self._path is not None and not self._rows:
            for ending in ("", "-wal"):
                Path(f"{self._path}{ending}").unlink(missing_ok=True)
        database = open_database(self._path, check_same_thread=False)
        database.executescript(_SCHEMA)
        return database

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise ForesiftError(
                f"Cannot write {self._path or 'a temporary file'}: {error}. Mend that, then go on with --resume."
            ) from error


def _checksum(row: tuple[Any, ...]) -> int:
    return zlib.crc32(b"%a %a %d %d %d %d" % row)
