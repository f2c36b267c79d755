"""Lock files and open SQLite databases, also on file systems that have no locks, such as some shares."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from foresift.errors import ForesiftError

log = logging.getLogger(__name__)


def has_locks(folder: Path) -> bool:
    """Whether files in `folder` take both kinds of lock: `flock`, and the POSIX locks that SQLite uses."""
    if sys.platform == "win32":
        return True
    import fcntl

    with contextlib.suppress(OSError), tempfile.TemporaryFile(prefix=".foresift-", dir=folder) as probe:
        try:
            for lock in (fcntl.flock, fcntl.lockf):
                lock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lock(probe, fcntl.LOCK_UN)
        except OSError:
            return False
    return True  # Also where nothing can be written, which the caller finds out for itself.


@contextlib.contextmanager
def locked(path: Path, busy: str | None = None) -> Iterator[None]:
    """Hold the lock file `path`. If another process has it, wait, or with `busy` raise that message.

    Where `path` cannot be locked, a stand-in in the temporary folder keeps out this machine's other processes.
    A marker file would keep out other machines too, but after a crash it would keep out everyone.
    """
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    if not has_locks(path.parent):
        name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]
        folder, path = path.parent, Path(tempfile.gettempdir(), f"foresift-{name}.lock")
        stands_in = has_locks(path.parent)
        if busy:
            others = "another machine" if stands_in else "another process"
            log.warning("%s has no file locks. Do not let %s write the same output.", folder, others)
        if not stands_in:
            yield
            return
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(timeout=0 if busy else -1)
    except Timeout:
        raise ForesiftError(busy) from None
    try:
        yield
    finally:
        lock.release()


def open_database(path: Path | None, **options: Any) -> sqlite3.Connection:
    """`sqlite3.connect`, without locking where there is none. There, only one process may use the database.

    With no `path` the database is temporary.
    """
    if path is None or has_locks(path.parent):
        return sqlite3.connect(path or "", **options)
    return sqlite3.connect(f"{path.absolute().as_uri()}?vfs=unix-none", uri=True, **options)
