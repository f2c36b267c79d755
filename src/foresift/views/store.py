"""The vectors of a person's own folders, kept for as long as their files, so that a file is read once.

The cache of views must read a file to know it. The store knows an unchanged file by its path, size and times. Vectors
are kept under the digest of the content, so a moved file is only hashed again. Past the cache's size, those of files
that were deleted or rewritten are dropped. Those of a whole folder that has gone stay: its drive may only be unplugged.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from foresift.cores import in_batches, map_on_threads
from foresift.errors import ForesiftError, ItemError
from foresift.locks import open_database
from foresift.progress import progress
from foresift.sources.item import WHOLE, Item, Part
from foresift.sources.kinds import Reading
from foresift.views.cache import USED_BYTES, ViewCache, cache_folder
from foresift.views.features import Features
from foresift.views.runtime import on_gpu
from foresift.views.view import View

log = logging.getLogger(__name__)

_SCHEMA = """
    PRAGMA page_size = 32768;  -- A vector of 3 KB would leave a quarter of the usual page empty.
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA mmap_size = 2000000000;
    CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT, digest BLOB) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS vectors (digest BLOB, how TEXT, moments TEXT, block BLOB, UNIQUE (digest, how));
"""
_LOOKUP = (
    "SELECT path, stamp, moments, block FROM files JOIN vectors USING (digest) WHERE how = ? AND path IN ({})"
)
_AT_ONCE = 500
"""Files in one query, and so in one `Block` of a scan."""

_Record = tuple[str | None, bytes]
"""The times of a video's frames as JSON, or None for one item, and the vectors as float32 bytes."""


@dataclass(frozen=True, eq=False)
class Block:
    """Photos and frames with their `vectors` (items, columns). A frame is its file with a time."""

    items: list[Item]
    vectors: np.ndarray


class VectorStore:
    """Threads may share one, and processes the file. With the cache turned off, it lasts until it is closed."""

    def __init__(self) -> None:
        self._cache, self._lock = ViewCache(), threading.Lock()
        self._path, self._has_grown = cache_folder() / "folders-1.sqlite", False
        try:
            self._database = _open(self._path if self._cache else None)
        except sqlite3.Error as error:
            log.warning("Going on without %s (%s). It is safe to delete.", self._path, error)
            self._database = _open(None)

    def close(self) -> None:
        self.prune()
        self._cache.close()
        with self._lock:
            self._database.close()

    def prune(self) -> None:
        """Drop deleted and rewritten files, if this store has added to a database past the cache's size."""
        with suppress(ForesiftError):  # The work is done, and the next store that adds a file tries again.
            if self._has_grown and self._cache and self._run(USED_BYTES)[0][0] > self._cache.limit:
                self._drop_stale()

    def _drop_stale(self) -> None:
        last = b""
        while rows := self._run(
            "SELECT path, stamp FROM files WHERE path > ? ORDER BY path LIMIT ?", last, _AT_ONCE
        ):
            if stale := [path for path, stamp in rows if _is_stale(path, stamp)]:
                self._run(f"DELETE FROM files WHERE path IN ({','.join('?' * len(stale))})", *stale)
            last = rows[-1][0]
        self._run("DELETE FROM vectors WHERE digest NOT IN (SELECT digest FROM files)")

    def features(self, items: Sequence[Item], reading: Reading) -> Features:
        """`Features` that come from the store where it has them, and are added to it where it does not."""
        return _StoredFeatures(items, reading, self._cache, self)

    def scan(
        self,
        files: Iterable[Item],
        view: View,
        reading: Reading,
        workers: int | None = None,
        errors: list[Item] | None = None,
    ) -> Iterator[Block]:
        """Give one view of each photo and of each video's frames: first those that are stored, then the new ones.

        `files` come from `Reading.entries`. Those that cannot be read are added to `errors`, each with its reason.
        """
        new, errors = list[Item](), [] if errors is None else errors
        for batch in in_batches(files, _AT_ONCE):
            records = self._find(batch, view, reading, sampled=True)
            new += [file for place, file in enumerate(batch) if place not in records]
            if records:
                yield _block([(batch[place], record) for place, record in records.items()])
        if not new:
            return
        with progress("Reading new files", len(new)) as advance:
            outcomes = map_on_threads(lambda file: self._sample(file, view, reading), new, workers)
            for file, outcome in zip(new, outcomes, strict=True):
                if isinstance(outcome, str):
                    errors.append(replace(file, content=None, error=outcome))
                else:
                    yield _block([(file, outcome)])
                advance(1)

    def digest(self, path: str, reading: Reading) -> bytes:
        """The SHA-256 of a file, which is read only if it is new or has changed. `ItemError` if it cannot be."""
        key, stamp = _key(path), _stamp(path)
        if found := self._run("SELECT digest FROM files WHERE path = ? AND stamp = ?", key, stamp):
            return bytes(found[0][0])
        digest = Features([Item(path, path)], reading).digest(0)
        self._run("REPLACE INTO files VALUES (?, ?, ?)", key, stamp, digest)
        return digest

    def _sample(self, file: Item, view: View, reading: Reading) -> _Record | str:
        """Compute and store a photo or all of a video's frames, or say why that failed."""
        if file.path is None:
            return file.error or "This is no file."
        try:
            stamp, _ = _stamp(file.path), self.digest(file.path, reading)
        except ItemError as error:
            return str(error)
        if moved := self._find([file], view, reading, sampled=True):
            return moved[0]
        still, parts, vectors, failure = reading.kind.is_still(file.path), [], [], "It holds no picture."
        for items in in_batches(reading.expand(file), reading.kind.batch):
            features = Features(items, reading, self._cache if still else None)
            good, found = features.take([view])
            parts += [items[row].part.to_dict() for row in good]
            vectors.append(found[view.name].astype("<f4").tobytes())
            failure = next(iter(features.errors.values()), failure)
        if not parts:
            return failure
        record = None if still else json.dumps(parts), b"".join(vectors)
        self._keep(file.path, stamp, _how(view, reading, file.part, sampled=not still), record)
        return record

    def _find(
        self, items: Sequence[Item], view: View, reading: Reading, *, sampled: bool = False
    ) -> dict[int, _Record]:
        """The records of unchanged files, by their places in `items`. With `sampled`, a video gives its frames."""
        places: dict[Part, dict[bytes, list[int]]] = {}
        for place, item in enumerate(items):
            if path := item.path:
                places.setdefault(item.part, {}).setdefault(_key(path), []).append(place)
        records = {}
        for part, wanted in places.items():
            for frames in (False, True)[: 1 + sampled]:
                for keys in in_batches(list(wanted), _AT_ONCE):
                    query, how = _LOOKUP.format(",".join("?" * len(keys))), _how(view, reading, part, frames)
                    for key, stamp, moments, block in self._run(query, how, *keys):
                        if stamp == _stamp(key):
                            records.update(dict.fromkeys(wanted.pop(key), (moments, block)))
        return records

    def _keep(self, path: str, stamp: str | None, how: str, record: _Record) -> None:
        """`stamp` is from before the file was decoded. If it has changed since, nothing is kept."""
        if stamp == _stamp(path):
            query = "REPLACE INTO vectors SELECT digest, ?, ?, ? FROM files WHERE path = ? AND stamp = ?"
            self._run(query, how, *record, _key(path), stamp)
            self._has_grown = True

    def _run(self, query: str, *values: Any) -> list[Any]:
        try:
            with self._lock:
                return self._database.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise ForesiftError(f"Cannot use {self._path}: {error}. It is safe to delete.") from error


class _StoredFeatures(Features):
    def __init__(self, items: Sequence[Item], reading: Reading, cache: ViewCache, store: VectorStore) -> None:
        super().__init__(items, reading, cache)
        self._store = store

    def digest(self, row: int) -> bytes:
        item = self.items[row]
        if not item.path:
            return super().digest(row)
        whole = self._store.digest(item.path, self._reading)
        return whole if item.part == WHOLE else hashlib.sha256(whole + repr(item.part).encode()).digest()

    def _fill(self, view: View, rows: Sequence[int]) -> None:
        store, reading, vectors = self._store, self._reading, self._vectors.setdefault(view.name, {})
        missing = [row for row in rows if row not in vectors]
        for place, (_, block) in store._find([self.items[row] for row in missing], view, reading).items():
            vectors[missing[place]] = np.frombuffer(block, "<f4")
        paths = {row: path for row in missing if row not in vectors and (path := self.items[row].path)}
        stamps = {row: _stamp(path) for row, path in paths.items()}
        super()._fill(view, rows)
        for row in paths.keys() & vectors.keys():
            try:
                store.digest(paths[row], reading)
            except ItemError:
                continue
            record = None, vectors[row].astype("<f4").tobytes()
            store._keep(paths[row], stamps[row], _how(view, reading, self.items[row].part), record)


def _open(path: Path | None) -> sqlite3.Connection:
    """With no path, the database is a temporary one."""
    database = open_database(path, timeout=60, isolation_level=None, check_same_thread=False)
    database.executescript(_SCHEMA)
    return database


def _key(path: str) -> bytes:
    return os.fsencode(os.path.abspath(path))


def _stamp(path: str | bytes) -> str | None:
    """What changes when a file is written. The inode is left out, as cards and shares renumber theirs."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _is_stale(path: bytes, stamp: str | None) -> bool:
    """Whether a file was rewritten, or has left a folder that holds others. An empty one may be a mount point."""
    if now := _stamp(path):
        return now.split()[:2] != (stamp or "").split()[:2]  # A new owner or mode changes only the last time.
    try:
        with os.scandir(os.path.dirname(path)) as entries:
            return any(entries)
    except (OSError, ValueError):
        return False


def _how(view: View, reading: Reading, part: Part, sampled: bool = False) -> str:
    """All that shapes a file's vectors, apart from its content."""
    where = "" if part == WHOLE else f" {part.to_dict()} {reading.window}"
    frames = f" {reading.fps:g} fps" if sampled else ""
    device = " on a GPU" * on_gpu([view])
    return f"{view.fingerprint}@{reading.size}/{reading.detail}/{reading.trim}{where}{frames}{device}"


def _block(records: Sequence[tuple[Item, _Record]]) -> Block:
    items = []
    for file, (moments, _) in records:
        if moments is None:
            items.append(file)
        else:
            parts = (Part(each.get("time"), each.get("end"), file.part.box) for each in json.loads(moments))
            items += [replace(file, part=part) for part in parts]
    vectors = np.frombuffer(b"".join(block for _, (_, block) in records), "<f4")
    return Block(items, vectors.reshape(len(items), -1))
