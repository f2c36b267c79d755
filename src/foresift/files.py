"""Write a file so that a crash leaves either the old content or the new."""

from __future__ import annotations

import os
import secrets
from pathlib import Path

from foresift.errors import ForesiftError


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Write `content` beside `path`, sync it, then rename it into place."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ForesiftError(f"Cannot write {path}: it is not a regular file. Give a file name.")
    temporary = target.with_name(f".foresift-{secrets.token_hex(8)}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)
        if os.name == "posix":  # Elsewhere a folder cannot be opened.
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        raise ForesiftError(f"Cannot write {path}: {error.strerror or error}.") from error
