"""Put a link to each file, or a copy of it, in a folder per label. Nothing is ever moved or overwritten."""

from __future__ import annotations

import filecmp
import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from foresift.errors import ForesiftError, UsageError
from foresift.model.verdict import Verdict

UNLABELLED = "_unlabelled"
UNFAMILIAR = "_unfamiliar"

_UNSAFE = re.compile(
    r'[\x00-\x1f\x7f<>:"\\|?*%]|^[._]|[. ]$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).', re.IGNORECASE
)
"""What some file system forbids, hides or reserves, and the underscore that starts our own two folders."""
_LONGEST_NAME = 200


class Sorter:
    """Placing a file twice leaves one entry, so a resumed run ends with the folders of an unbroken one."""

    def __init__(self, folder: str, copy: bool, sources: Sequence[str]) -> None:
        self._folder, self._copy = Path(folder), copy
        self._last: tuple[str, set[Path]] = ("", set())
        if self._folder.exists() and not self._folder.is_dir():
            raise UsageError(f"--sort-into {folder} is a file. Give a folder.")
        for source in sources:
            if os.path.isdir(source) and Path(source).resolve().is_relative_to(self._folder.resolve()):
                raise UsageError(f"--sort-into {folder} holds the source {source}. Give a folder of its own.")

    def place(self, path: str, verdict: Verdict) -> None:
        """Sort a file by a verdict. A video or a sound goes under every label that any part of it gets."""
        if self._last[0] != path:
            self._last = (path, set())
        for folder in set(map(self._folder.joinpath, _folders(verdict))) - self._last[1]:
            try:
                self._put(os.path.abspath(path), folder)
            except OSError as error:
                if not os.path.exists(path):  # Taken away since it was classified.
                    return
                hint = "" if self._copy else " Where links are not allowed, give --copy."
                raise ForesiftError(
                    f"Cannot sort {path} into {folder}: {error.strerror or error}.{hint}"
                ) from error
            self._last[1].add(folder)

    def _put(self, original: str, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for target in map(folder.joinpath, _names(original)):
            if not os.path.lexists(target):
                return _copy(original, target) if self._copy else target.symlink_to(original)
            if self._holds(target, original):
                return None
        return None

    def _holds(self, target: Path, original: str) -> bool:
        if target.is_symlink():
            return not self._copy and target.exists() and target.samefile(original)
        return self._copy and target.is_file() and filecmp.cmp(target, original, shallow=False)


def _folders(verdict: Verdict) -> list[Path]:
    if verdict.labels:
        return [Path(*map(_safe, label.split("/"))) for label in verdict.labels]
    if verdict.error is not None:
        return []
    if verdict.unfamiliar:
        return [Path(UNFAMILIAR)]
    return [Path(UNLABELLED, *map(_safe, verdict.concept.split("/") if verdict.concept else ()))]


def _safe(name: str) -> str:
    safe = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", name) or "%"
    safe = os.fsdecode(safe.encode())  # Names on disk are UTF-8 even where the locale says ASCII.
    return safe if len(os.fsencode(safe)) <= _LONGEST_NAME else f"{safe[:40]}-{_short_hash(name)}"


def _names(original: str) -> Iterator[str]:
    """The file's own name, then names made from its whole path: every camera has an IMG_0001.JPG."""
    name = os.path.basename(original)
    yield name
    stem, ending = os.path.splitext(name)
    stem = stem if len(os.fsencode(name)) <= _LONGEST_NAME else stem[:40]
    for attempt in itertools.count():
        yield f"{stem}-{_short_hash(f'{original}:{attempt}')}{ending[:16]}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]


def _copy(original: str, target: Path) -> None:
    """A killed copy leaves only a hidden file, which the resumed run writes again and renames."""
    partial = target.with_name(f".foresift-{_short_hash(original)}.part")
    partial.unlink(missing_ok=True)
    shutil.copyfile(original, partial)
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    status = os.stat(original)
    os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
    partial.rename(target)
