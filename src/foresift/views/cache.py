"""A cache of computed views on disk, bounded in size. SQLite keeps it whole when it is shared or killed."""

from __future__ import annotations

import logging
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from foresift.errors import UsageError
from foresift.locks import has_locks, locked

log = logging.getLogger(__name__)

DEFAULT_MEGABYTES = 2_000
WORTH_CACHING_MS = 20.0
"""A new photo takes up to 0.4 ms longer with the cache, which is 2% of this mean price."""
_FORMAT = b"2"
"""Starts each key. Entries of format 1 have no checksum, so they are never read, and leave as the oldest."""
USED_BYTES = (
    "SELECT (page_count - freelist_count) * page_size "
    "FROM pragma_page_count(), pragma_freelist_count(), pragma_page_size()"
)
_DELETE_OLDEST = "DELETE FROM views WHERE rowid IN (SELECT rowid FROM views ORDER BY rowid LIMIT 16)"


def cache_folder() -> Path:
    """The folder that FORESIFT_CACHE names, or else the user's cache folder."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("FORESIFT_CACHE") or user_cache_path("foresift"))


class ViewCache:
    """Maps keys to float32 vectors; the oldest go first. If the disk fails it, work goes on without it.

    Threads may share one, and each process opens its own. What `put` was given is stored when it returns, so a
    process that ends without `close` loses nothing.
    """

    def __init__(self) -> None:
        megabytes = os.environ.get("FORESIFT_CACHE_MB") or str(DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise UsageError(f"FORESIFT_CACHE_MB is {megabytes!r}. Give a whole number, or 0 for no cache.")
        self.limit = int(megabytes) * 1_000_000
        self._path = cache_folder() / "views-1.sqlite"
        self._lock = threading.Lock()
        self._store: sqlite3.Connection | None = None
        if self.limit:
            with self._guarded():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._open()

    def __bool__(self) -> bool:
        """Whether it is in use. If not, callers need not compute keys."""
        return self._store is not None

    def _open(self) -> None:
        if not has_locks(self._path.parent):  # Processes share the cache, and would damage it.
            _warn_of_no_locks(self._path.parent)
            return
        # Changing the journal mode does not wait for other processes, so they take turns here.
        with locked(Path(f"{self._path}.lock")):
            self._store = sqlite3.connect(self._path, 60, isolation_level=None, check_same_thread=False)
            self._store.executescript(
                "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS views (key BLOB UNIQUE, features BLOB);"
            )

    def get(self, key: bytes) -> np.ndarray | None:
        """Give the vector, or None if it is absent or damaged."""
        with self._guarded():
            query = "SELECT features FROM views WHERE key = ?"
            if self._store and (row := self._store.execute(query, (_FORMAT + key,)).fetchone()):
                stored = row[0]
                if isinstance(stored, bytes) and stored[-4:] == _checksum(key, stored[:-4]):
                    return np.frombuffer(stored[:-4], dtype="<f4")
        return None

    def put(self, vectors: Mapping[bytes, np.ndarray]) -> None:
        """Store vectors by key, in one transaction, and make room for them."""
        contents = {key: np.asarray(vector, "<f4").tobytes() for key, vector in vectors.items()}
        rows = [(_FORMAT + key, content + _checksum(key, content)) for key, content in contents.items()]
        with self._guarded():
            if rows and (store := self._store):
                with store:
                    store.execute("BEGIN IMMEDIATE")
                    store.executemany("INSERT OR REPLACE INTO views VALUES (?, ?)", rows)
                    while store.execute(USED_BYTES).fetchone()[0] > self.limit:
                        if not store.execute(_DELETE_OLDEST).rowcount:
                            break

    def close(self) -> None:
        with self._guarded():
            if self._store:
                self._store.close()
                self._store = None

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


@cache
def _warn_of_no_locks(folder: Path) -> None:
    log.warning(
        "Views are not cached, as %s has no file locks. Set FORESIFT_CACHE to a local folder.", folder
    )


def _checksum(key: bytes, content: bytes) -> bytes:
    """It covers the key too, so that a damaged index cannot pass off another item's vector."""
    return zlib.crc32(content, zlib.crc32(key)).to_bytes(4)
