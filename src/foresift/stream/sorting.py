"""Put a copy of each file, or a link to it, in a folder per label. No original is ever moved or changed.

The files of one shot and their sidecars go together, by the verdicts on all of them. A database in the folder
holds each file's verdicts, and which entries foresift made: only those are ever removed.
"""

from __future__ import annotations

import contextlib
import filecmp
import hashlib
import itertools
import json
import logging
import os
import re
import secrets
import shutil
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from foresift.errors import ForesiftError, UsageError
from foresift.files import replace_file
from foresift.locks import open_database
from foresift.model.verdict import Verdict
from foresift.sources.labelled.shots import shot_mates
from foresift.sources.ledger import version_of
from foresift.sources.media.formats import RAW_ENDINGS
from foresift.sources.media.sidecars import sidecars_of
from foresift.sources.source import Arrival
from foresift.stream.events import kept_concept

log = logging.getLogger(__name__)

UNSURE, UNFAMILIAR, NONE, IGNORED, ERRORS = "_unlabelled", "_unfamiliar", "_none", "_ignored", "_errors"
_ERROR = ""
"""An error verdict's vote, as the database holds it."""
_DATABASE = ".foresift.db"
_UNSAFE = re.compile(
    r'[\x00-\x1f\x7f<>:"\\|?*%]|^[._]|[. ]$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).', re.IGNORECASE
)
"""What some file system forbids, hides or reserves, and the underscore that starts our own folders."""
_LONGEST_NAME = 200
_COARSEST_CLOCK = 2 * 10**9
"""Nanoseconds by which a file system, such as a card's FAT, may round the time that a copy was given."""
_SCHEMA = """
    PRAGMA synchronous = OFF;  -- `Sorter.sync` does it, once for each checkpoint.
    CREATE TABLE IF NOT EXISTS votes (file BLOB PRIMARY KEY, version TEXT, run TEXT, folders TEXT) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS made (
        name BLOB, size INTEGER, entry BLOB, file BLOB, written INTEGER, PRIMARY KEY (name, size, entry)
    ) WITHOUT ROWID;
"""


class Sorter:
    """Sorting a file twice leaves one entry, so a resumed run ends with the folders of an unbroken one.

    Verdicts on a file add up within one `run`, a token that the checkpoint keeps, and replace those of other runs.
    An item with no label whose concept is among those `kept`, or below one, is sorted as if that were its label.
    """

    def __init__(self, folder: str, link: bool, sources: Sequence[str], kept: Sequence[str] = ()) -> None:
        self.run = secrets.token_hex(8)
        self._folder, self._link, self._kept = Path(folder), link, kept
        self._file: tuple[str, str | None] | None = None
        self._votes: set[str] = set()
        self._settled = False
        if self._folder.exists() and not self._folder.is_dir():
            raise UsageError(f"--sort-into {folder} is a file. Give a folder.")
        for source in sources:
            if os.path.isdir(source) and Path(source).resolve().is_relative_to(self._folder.resolve()):
                raise UsageError(f"--sort-into {folder} holds the source {source}. Give a folder of its own.")

    def follow(self, arrival: Arrival, verdict: Verdict | None) -> bool:
        """Note a verdict, and sort the file if it ends there. False if it is no longer what was classified."""
        if arrival.path is None:
            return True
        path = os.path.abspath(arrival.path)
        if self._file != (path, arrival.version):
            self._file, self._votes, self._settled = (path, arrival.version), set(), False
        try:
            if verdict is not None and not (folders := self._folders(verdict)) <= self._votes:
                self._votes, self._settled = self._vote(path, arrival.version, folders), False
            if arrival.ends and not self._settled:
                if version_of(path) != arrival.version:
                    return False
                self._settle(path)
                self._settled = True
        except (OSError, sqlite3.Error) as error:
            if version_of(path) != arrival.version:
                return False
            hint = " Where links are not allowed, leave out --link." if self._link else ""
            reason = getattr(error, "strerror", None) or error
            raise ForesiftError(f"Cannot sort {arrival.path} into {self._folder}: {reason}.{hint}") from error
        return True

    def add(self, path: str) -> None:
        """Put a file and its sidecars in the folder itself."""
        self._put([os.path.abspath(path)], sidecars_of([os.path.abspath(path)]), self._folder)

    def sync(self) -> None:
        """Make the votes safe. A clip that lost its first ones to a power cut could be resumed into `_ignored`."""
        if "_database" in vars(self):
            with (self._folder / _DATABASE).open("rb+") as file:
                os.fsync(file.fileno())

    def close(self) -> None:
        if "_database" in vars(self):
            self._database.close()

    @cached_property
    def _database(self) -> sqlite3.Connection:
        self._folder.mkdir(parents=True, exist_ok=True)
        database = open_database(self._folder / _DATABASE, timeout=60, isolation_level=None)
        database.executescript(_SCHEMA)
        return database

    def _folders(self, verdict: Verdict) -> set[str]:
        if names := verdict.labels or list(filter(None, [kept_concept(verdict, self._kept)])):
            return set(map(_safe_path, names))
        if verdict.status == "unsure":
            return {f"{UNSURE}/{_safe_path(verdict.concept)}" if verdict.concept else UNSURE}
        return {{"ignored": IGNORED, "none": NONE, "unfamiliar": UNFAMILIAR, "error": _ERROR}[verdict.status]}

    def _vote(self, path: str, version: str | None, folders: set[str]) -> set[str]:
        """Add folders to those that this run has for a file, and give them all."""
        key = os.fsencode(path), version, self.run
        query = "SELECT folders FROM votes WHERE file = ? AND version = ? AND run = ?"
        folders = folders.union(*(json.loads(text) for (text,) in self._database.execute(query, key)))
        self._database.execute("REPLACE INTO votes VALUES (?, ?, ?, ?)", (*key, json.dumps(sorted(folders))))
        return folders

    def _settle(self, path: str) -> None:
        shot = sorted([path, *shot_mates(path)])
        query = "SELECT folders FROM votes WHERE file = ? AND version = ?"
        votes = {
            file: {
                folder
                for (text,) in self._database.execute(query, (os.fsencode(file), version_of(file)))
                for folder in json.loads(text)
            }
            for file in shot
        }
        if lost := [file for file in shot if _ERROR in votes[file] and not _can_be_read(file)]:
            if path in lost and os.path.exists(path):
                log.warning("%s cannot be read to its end, so it is not in %s.", path, self._folder)
            if not (shot := [file for file in shot if file not in lost]):
                return
        folders, sidecars = _choose(votes), sidecars_of(shot)
        for folder in folders:
            self._put(shot, sidecars, self._folder / folder)
        for file in [*shot, *sidecars]:
            self._remove_others(file, folders, may_have_moved=file in shot)

    def _put(self, shot: Sequence[str], sidecars: Mapping[str, str], folder: Path) -> None:
        """Keep the files' own names, or else add to all the same hash: every camera has an IMG_0001.JPG."""
        folder.mkdir(parents=True, exist_ok=True)
        stem = Path(shot[0]).stem
        short = stem if len(os.fsencode(stem)) <= _LONGEST_NAME else stem[:40]
        stems = (f"{short}-{_short_hash(f'{shot[0]}:{attempt}')}" for attempt in itertools.count())
        endings = {file: os.path.basename(file)[len(stem) :] for file in shot} | dict(sidecars)
        for new in itertools.chain([stem], stems):
            entries = {
                file: folder / (os.path.basename(file) if new == stem else new + ending)
                for file, ending in endings.items()
            }
            if all(not os.path.lexists(entries[file]) or _shows(entries[file], file) for file in shot):
                break
        for file, entry in entries.items():
            if os.path.lexists(entry) and (self._link or not (entry.is_symlink() and _shows(entry, file))):
                continue
            copy = None if self._link else _hidden_copy(file, folder)
            place, written = os.fsencode(entry.relative_to(self._folder)), os.stat(copy or file).st_mtime_ns
            # The row comes first, so that a kill leaves no entry without one.
            row = _name(file), self._size(file), place, os.fsencode(file), written
            self._database.execute("REPLACE INTO made VALUES (?, ?, ?, ?, ?)", row)
            replace_file(copy, entry) if copy else entry.symlink_to(file)

    def _size(self, file: str) -> int:
        """What entries are looked up by, beside the name. A link shows its file whatever is written there."""
        return -1 if self._link else os.path.getsize(file)

    def _remove_others(self, file: str, folders: Iterable[str], may_have_moved: bool) -> None:
        """Remove our entries for a file from other folders. A copy goes only if the file has the same bytes."""
        query = "SELECT size, entry, file, written FROM made WHERE name = ? AND size IN (-1, ?)"
        rows = self._database.execute(query, (_name(file), os.path.getsize(file))).fetchall()
        wanted = {self._folder / folder for folder in folders}
        for size, name, original, written in rows:
            entry = self._folder / os.fsdecode(name)
            is_its = original == os.fsencode(file) or (
                may_have_moved and size >= 0 and not os.path.exists(original)
            )
            if not is_its or entry.parent in wanted or not _shows(entry, file) or _is_itself(entry, file):
                continue
            if (
                entry.is_symlink()
                if size < 0
                else abs(entry.lstat().st_mtime_ns - written) <= _COARSEST_CLOCK
            ):
                entry.unlink()
                key = _name(file), size, name
                self._database.execute("DELETE FROM made WHERE name = ? AND size = ? AND entry = ?", key)
                with contextlib.suppress(OSError):  # It stops at the first folder that is not empty.
                    os.removedirs(entry.parent)


def _choose(votes: Mapping[str, set[str]]) -> set[str]:
    """The folders for a shot, from those of each file's verdicts.

    A file with no verdict counts as unsure, so that it is never discarded unseen. A raw file that nothing was read
    from does not count beside another file, as it shows no more than its JPEG.
    """
    counted = [
        folders
        for file, folders in votes.items()
        if folders - {_ERROR} or not file.lower().endswith(RAW_ENDINGS)
    ]
    every = {folder or ERRORS for folders in counted or votes.values() for folder in folders or {UNSURE}}
    labels = {folder for folder in every if not folder.startswith("_")}
    doubts = every - {NONE, IGNORED} - {UNSURE for folder in every if folder.startswith(f"{UNSURE}/")}
    return labels or doubts or every - {IGNORED} or every


def _shows(entry: Path, file: str) -> bool:
    if entry.is_symlink():
        return entry.exists() and entry.samefile(file)
    filecmp.clear_cache()  # It would trust sizes and times.
    return entry.is_file() and filecmp.cmp(entry, file, shallow=False)


def _is_itself(entry: Path, file: str) -> bool:
    """Whether a file that was given as a source is this very copy, which must then stay."""
    return not entry.is_symlink() and entry.samefile(file)


def _name(file: str) -> bytes:
    return os.fsencode(os.path.basename(file))


def _safe_path(concept: str) -> str:
    return "/".join(map(_safe, concept.split("/")))


def _safe(name: str) -> str:
    safe = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", name) or "%"
    safe = os.fsdecode(safe.encode())  # Names on disk are UTF-8 even where the locale says ASCII.
    return safe if len(os.fsencode(safe)) <= _LONGEST_NAME else f"{safe[:40]}-{_short_hash(name)}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]


def _can_be_read(file: str) -> bool:
    try:
        with open(file, "rb") as opened:
            while opened.read(1 << 20):
                pass
    except OSError:
        return False
    return True


def _hidden_copy(original: str, folder: Path) -> Path:
    """Copy a file into a folder under a hidden name. If the run is killed, the resumed one writes it again."""
    partial = folder / f".foresift-{_short_hash(original)}.part"
    partial.unlink(missing_ok=True)
    shutil.copyfile(original, partial)
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    status = os.stat(original)
    with contextlib.suppress(OSError):  # Shares and exFAT cards may let only the owner set a time.
        os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
    return partial
