"""A cache of computed views on disk, bounded in size. SQLite keeps it whole when it is shared or killed."""

from __future__ import annotations

import logging
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from foresift.errors import UsageError

log = logging.getLogger(__name__)

DEFAULT_MEGABYTES = 2_000
_TRIM_EVERY = 64


def cache_folder() -> Path:
    """The folder that FORESIFT_CACHE names, or else the user's cache folder."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("FORESIFT_CACHE") or user_cache_path("foresift"))


class ViewCache:
    """Maps keys to float32 vectors; the oldest go first. If the disk fails it, work goes on without it."""

    def __init__(self) -> None:
        megabytes = os.environ.get("FORESIFT_CACHE_MB") or str(DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise UsageError(f"FORESIFT_CACHE_MB is {megabytes!r}. Give a whole number, or 0 for no cache.")
        self._limit = int(megabytes) * 1_000_000
        self._path = cache_folder() / "views-1.sqlite"
        self._lock = threading.Lock()
        self._writes = 0
        self._store: sqlite3.Connection | None = None
        if self._limit:
            with self._guarded():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._open()

    def _open(self) -> None:
        from filelock import FileLock

        # Changing the journal mode does not wait for other processes, so they take turns here.
        with FileLock(f"{self._path}.lock"):
            self._store = sqlite3.connect(self._path, 60, isolation_level=None, check_same_thread=False)
            self._store.executescript(
                "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS views (key BLOB UNIQUE, features BLOB);"
            )

    def get(self, key: bytes) -> np.ndarray | None:
        with self._guarded():
            query = "SELECT features FROM views WHERE key = ?"
            if self._store and (row := self._store.execute(query, (key,)).fetchone()):
                return np.frombuffer(row[0], dtype="<f4")
        return None

    def put(self, key: bytes, features: np.ndarray) -> None:
        with self._guarded():
            if self._store:
                content = features.astype("<f4").tobytes()
                self._store.execute("INSERT OR REPLACE INTO views VALUES (?, ?)", (key, content))
                self._writes += 1
                if self._writes % _TRIM_EVERY == 0:
                    self._trim(self._store)

    def close(self) -> None:
        with self._guarded():
            if self._store:
                self._trim(self._store)
                self._store.close()
                self._store = None

    def _trim(self, store: sqlite3.Connection) -> None:
        size = "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()"
        oldest = "DELETE FROM views WHERE rowid IN (SELECT rowid FROM views ORDER BY rowid LIMIT ?)"
        while (
            store.execute(size).fetchone()[0] > self._limit and store.execute(oldest, (_TRIM_EVERY,)).rowcount
        ):
            pass

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                log.warning(
                    "Going on without the cache of views, %s (%s). It is safe to delete.", self._path, error
                )
                self._store = None
