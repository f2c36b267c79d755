"""Lock files and open SQLite databases, also on file systems that have no locks, such as some shares."""

from __future__ import annotations

import contextlib
import hashlib
import os
import socket
import sqlite3
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from foresift.errors import ForesiftError

_LEASE_SECONDS, _RENEW_SECONDS = 90.0, 10.0
"""How long a crashed machine keeps others out. NFS may show a file's time up to a minute late."""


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

    Where `path` cannot be locked, a stand-in in the temporary folder keeps out this machine's other processes,
    and with `busy` a lease keeps out the rest.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        if has_locks(path.parent):
            stack.enter_context(_file_lock(path, busy))
        else:
            name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]
            stand_in = Path(tempfile.gettempdir(), f"foresift-{name}.lock")
            if stands_in := has_locks(stand_in.parent):
                stack.enter_context(_file_lock(stand_in, busy))
            if busy:
                holder = f"{socket.gethostname()} {_token(stand_in) if stands_in else uuid.uuid4()}"
                stack.enter_context(_lease(Path(f"{path}.lease"), os.fsencode(holder), busy))
        yield


def _token(stand_in: Path) -> str:
    """Tells the holders of this stand-in from those on a machine of the same name, such as `raspberrypi`."""
    if not (file := stand_in.with_suffix(".token")).exists():
        file.write_text(str(uuid.uuid4()), "ascii")
    return file.read_text("ascii") or str(uuid.uuid4())


@contextlib.contextmanager
def _file_lock(path: Path, busy: str | None) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(timeout=0 if busy else -1)
    except Timeout:
        raise ForesiftError(busy) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _lease(path: Path, holder: bytes, busy: str) -> Iterator[None]:
    """Make the file `path` and keep it fresh. One that has lapsed is taken over, and so is this `holder`'s own."""
    with contextlib.suppress(FileNotFoundError):
        # A new file's time is by the server's clock, as the lease's is.
        with tempfile.TemporaryFile(prefix=".foresift-", dir=path.parent) as probe:
            now = os.fstat(probe.fileno()).st_mtime
        if path.read_bytes() == holder or now - path.stat().st_mtime > _LEASE_SECONDS:
            path.unlink()
    try:
        with path.open("xb") as file:
            file.write(holder)
    except FileExistsError:
        raise ForesiftError(f"{busy} If it has crashed, try again in {_LEASE_SECONDS:g} seconds.") from None

    def renew() -> None:
        while not ended.wait(_RENEW_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(path)

    ended = threading.Event()
    (renewer := threading.Thread(target=renew, name="foresift-lease", daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        renewer.join()
        with contextlib.suppress(OSError):
            if path.read_bytes() == holder:
                path.unlink()


def open_database(path: Path | None, **options: Any) -> sqlite3.Connection:
    """`sqlite3.connect`, without locking where there is none. There, only one process may use the database.

    With no `path` the database is temporary.
    """
    if path is None or has_locks(path.parent):
        return sqlite3.connect(path or "", **options)
    return sqlite3.connect(f"{path.absolute().as_uri()}?vfs=unix-none", uri=True, **options)
