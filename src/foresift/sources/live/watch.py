"""Find the files that come into a run's folders, and hold each back until it is whole.

The system's notifications bring a new file at once. They do not cross network shares and can overflow, so the
folders are also walked again, at a pace that suits their size.
"""

from __future__ import annotations

import contextlib
import heapq
import logging
import math
import os
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from foresift.sources.file_source import Entry, Files, FileSource
from foresift.sources.folders import is_hidden, is_passed_over, walk
from foresift.sources.item import Item
from foresift.sources.ledger import version_of
from foresift.sources.media.formats import printable

log = logging.getLogger(__name__)

QUIET_SECONDS = 1.0
"""How long a picture or a table must be unchanged before it is tried."""
LONG_QUIET_SECONDS = 5.0
"""The same for video, sound and a table's unfinished last row, where half can look whole."""
BROKEN_SECONDS = 15.0
"""How long a file that does not decode must be unchanged before it counts as broken, not half-written."""
LOOK_SECONDS = 0.25
"""The time between two looks at a waiting file."""
WALK_SHARE = 0.1
"""Walks come a second apart, or further if they would take more than this share of the time."""
MAX_SNAPSHOT_BYTES = 32 * 2**20
"""A file that never rests is read into memory and classified from there, up to this size."""


@dataclass
class _Waiting:
    """A file that was first seen at `since`, and last seen to change at `changed`, by `time.monotonic`.

    `tried` is the last version that did not decode, or was read as far as it went. `head` holds a clip's size
    and first bytes, which tell one that is replaced from one that grows.
    """

    entry: Entry
    since: float
    changed: float
    tried: str | None = None
    head: tuple[int, bytes] = (0, b"")


class WatchSource(FileSource):
    """Gives the files that come or change during the run, so they need not wait behind those that were there.

    Those come from `backlog_entries`, for another source to read.
    """

    endless = True
    prompt = True

    def __init__(self, files: Files, name: str) -> None:
        super().__init__(files, self._ready(), name=name)
        self._waiting: dict[str, _Waiting] = {}
        self._due: list[tuple[float, str]] = []
        self._lock = threading.Lock()
        self._walked = threading.Event()
        self._threads = [threading.Thread(target=task, daemon=True) for task in (self._listen, self._walk)]

    def backlog_entries(self) -> Iterator[Entry]:
        """The unfinished files that are there now. One that may still be written is left to wait here."""
        for entry in self._files.unfinished():
            if entry.named or entry.path is None or self._is_whole(_Waiting(entry, 0, 0), _age(entry.path)):
                yield entry
            else:
                self._add([entry])
        self._walked.set()

    def close(self) -> None:
        super().close()
        self._walked.set()
        for thread in self._threads:
            if thread.is_alive():  # Python must not exit under it, nor wait for ever on a share that hangs.
                thread.join(BROKEN_SECONDS)

    def _ready(self) -> Iterator[Entry]:
        for thread in self._threads:
            thread.start()
        self._files.decoders.prepare()
        while not self._closed.is_set():
            began = time.monotonic()
            with self._lock:
                key = heapq.heappop(self._due)[1] if self._due and self._due[0][0] <= began else None
            if key is None:
                self._closed.wait(0.05)
                continue
            waiting = self._waiting[key]
            with self._lock:  # So that a change just now is either seen here or added anew.
                if not self._refresh(waiting, began):
                    del self._waiting[key]
                    continue
            if not self._files.is_taken(waiting.entry) and (entry := self._offer(waiting, began)):
                waiting.since = began
                yield entry
            with self._lock:
                heapq.heappush(self._due, (time.monotonic() + LOOK_SECONDS, key))

    def _refresh(self, waiting: _Waiting, now: float) -> bool:
        """Look at the file again, and say whether there is still something to wait for."""
        entry = waiting.entry
        if entry.path is not None and (version := version_of(entry.path)) != entry.version:
            waiting.entry, waiting.changed = entry._replace(version=version), now
        return os.path.lexists(entry.path or entry.item.id) and not self._files.is_done(waiting.entry)

    def _offer(self, waiting: _Waiting, now: float) -> Entry | None:
        """What can be classified of a waiting file now, if anything."""
        entry, quiet = waiting.entry, now - waiting.changed
        if entry.path is None:
            return entry if quiet >= BROKEN_SECONDS else None
        if quiet >= QUIET_SECONDS and self._is_whole(waiting, max(quiet, _age(entry.path))):
            return entry if version_of(entry.path) == entry.version else None
        timed = self._files.is_timed(entry)
        is_restless = now - waiting.since >= QUIET_SECONDS + (LONG_QUIET_SECONDS if timed else QUIET_SECONDS)
        if waiting.tried == entry.version:
            return None
        if self._files.reading.kind.tabular and (is_restless or quiet >= QUIET_SECONDS):
            waiting.tried = entry.version
            return entry._replace(growing=True)
        with contextlib.suppress(OSError):
            if is_restless and (not timed or _is_replaced(waiting, entry.path)):
                return self._snapshot(waiting, entry.path)
        return None

    def _is_whole(self, waiting: _Waiting, untouched: float) -> bool:
        """Whether to take a file that nothing has written for so many seconds."""
        entry, files = waiting.entry, self._files
        if untouched >= BROKEN_SECONDS:
            return True
        if files.reading.kind.tabular:
            return untouched >= LONG_QUIET_SECONDS
        if untouched < (LONG_QUIET_SECONDS if files.is_timed(entry) else QUIET_SECONDS):
            return False
        if waiting.tried != entry.version and files.decoders.can_read(entry.item):
            return True
        waiting.tried = entry.version
        return False

    def _snapshot(self, waiting: _Waiting, path: str) -> Entry | None:
        entry = waiting.entry
        if os.path.getsize(path) > MAX_SNAPSHOT_BYTES:
            return None
        item = replace(entry.item, content=Path(path).read_bytes())
        if version_of(path) == entry.version and self._files.decoders.can_read(item):
            return entry._replace(item=item)
        waiting.tried = entry.version
        return None

    def _add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if self._closed.is_set():
                return
            if not self._files.is_done(entry):
                with self._lock:
                    if entry.key not in self._waiting:
                        now = time.monotonic()
                        self._waiting[entry.key] = _Waiting(entry, now, now)
                        heapq.heappush(self._due, (now + QUIET_SECONDS, entry.key))

    def _walk(self) -> None:
        self._walked.wait()
        pause = 1.0
        while not self._closed.wait(pause):
            began = time.monotonic()
            for number in self._files.folders:
                self._add(self._files.entries(number))
            pause = max(1.0, (time.monotonic() - began) / WALK_SHARE)

    def _listen(self) -> None:
        import watchfiles

        files = self._files
        tops = {number: os.path.realpath(files.paths[number]) for number in files.folders}
        options: dict[str, Any] = {"watch_filter": None, "debounce": 200, "ignore_permission_denied": True}
        try:
            for changes in watchfiles.watch(*tops.values(), stop_event=self._closed, **options):
                for change, path in sorted(changes):
                    for number, top in tops.items():
                        items = self._items(files.paths[number], top, path, change == watchfiles.Change.added)
                        self._add(files.in_folder(number, items))
        except (OSError, RuntimeError) as error:
            log.warning("The system does not report new files (%s), so they are found more slowly.", error)

    def _items(self, folder: str, top: str, changed: str, is_new: bool) -> Iterable[Item]:
        """The items at a path of which the system told. What lies behind a link is left to the walks."""
        if not Path(changed).is_relative_to(top) or os.path.realpath(changed) != changed:
            return ()
        names, tables = Path(changed).relative_to(top).parts, self._files.reading.kind.tabular
        path = os.path.join(folder, *names)
        if any(map(is_hidden, names, (top, *names))):
            return ()
        if os.path.isdir(path):
            return walk(path, tables) if is_new else ()
        return (
            [Item(printable(path), path)] if os.path.isfile(path) and not is_passed_over(path, tables) else ()
        )


def _age(path: str) -> float:
    """Seconds since the file was written. A copy may bear an old time of writing, but its inode is new."""
    try:
        status = os.stat(path)
    except OSError:
        return -math.inf
    now = time.time()
    return now - max(status.st_ctime, status.st_mtime if status.st_mtime <= now else 0)


def _is_replaced(waiting: _Waiting, path: str) -> bool:
    """Whether a clip has begun anew since the last look. One that is being recorded or copied only grows."""
    with open(path, "rb") as file:
        before, waiting.head = waiting.head, (os.path.getsize(path), file.read(2**16))
    return waiting.head[0] <= before[0] and waiting.head[1] != before[1]
