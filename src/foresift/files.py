"""Write a file so that a crash leaves either the old content or the new."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from foresift.errors import ForesiftError

PathLike = str | os.PathLike[str]

_BUSY_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
"""Seconds between attempts to replace a file that is held open, as virus scanners do on Windows."""
_BUSY = (5, 32, 33)
"""Windows' codes for that: access denied, sharing violation and lock violation."""
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF, errno.EACCES, errno.EPERM)


def as_paths(given: PathLike | Iterable[PathLike]) -> list[str]:
    """One path or several, as a Python caller may give them."""
    return [os.fspath(path) for path in ([given] if isinstance(given, str | os.PathLike) else given)]


def write_atomically(path: PathLike, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give an empty file beside `path` to fill, then sync it and rename it into place, with the old one's rights."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ForesiftError(f"Cannot write {path}: it is not a regular file. Give a file name.")
    temporary = target.with_name(f".foresift-{secrets.token_hex(8)}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.touch(0o600 if target.exists() else 0o666, exist_ok=False)
            yield temporary
            with temporary.open("rb+") as file:
                _copy_rights(target, temporary)
                os.fsync(file.fileno())
            replace_file(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)
        _sync_folder(target.parent)
    except OSError as error:
        raise ForesiftError(f"Cannot write {path}: {error.strerror or error}.") from error


def replace_file(source: Path, target: Path) -> None:
    """`os.replace`, which waits a few seconds for another program to let go of either file."""
    for pause in _BUSY_PAUSES:
        try:
            return os.replace(source, target)
        except OSError as error:
            if getattr(error, "winerror", None) not in _BUSY:
                raise
        time.sleep(pause)
    return os.replace(source, target)


def _copy_rights(old: Path, new: Path) -> None:
    """Give `new` the group, owner and mode of `old`, as far as the user and the file system allow."""
    with contextlib.suppress(OSError, AttributeError):  # There is no old file, or no `chown` on Windows.
        status = old.stat()
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)
    with contextlib.suppress(OSError):
        shutil.copymode(old, new)


def _sync_folder(folder: Path) -> None:
    """Make a rename safe. Windows and some shares cannot open or sync a folder, and do without."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise
