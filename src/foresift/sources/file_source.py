"""Files, folders and tables as a source, which gives whatever the run's ledger does not yet have."""

from __future__ import annotations

import contextlib
import logging
import os
import queue
import threading
import zlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from foresift.sources.decoders import Decoders
from foresift.sources.folders import walk
from foresift.sources.item import Item, Row
from foresift.sources.kinds import is_table, is_timed
from foresift.sources.ledger import UNREAD, Ledger, Position, version_of
from foresift.sources.media.formats import printable
from foresift.sources.origin import in_folder, named_file
from foresift.sources.source import Arrival, Source

log = logging.getLogger(__name__)

PIECES_AHEAD = 64
"""Frames that each decoder may have ready, so that short clips are decoded side by side."""
ENTRIES_AHEAD = 64
"""How far past a clip to look for the next ones to decode."""
LATER_WALKS = 2
"""How often a folder is walked again for files that came, or were moved, meanwhile. More could go on for ever."""


class Entry(NamedTuple):
    """One version of a file, or of a part of one that a table lists. `key` names it in the ledger.

    `named` says that it is itself one of the run's sources, and `growing` that a writer may be in its last row.
    """

    key: str
    item: Item
    path: str | None
    version: str
    named: bool = False
    growing: bool = False


class Files:
    """The run's `paths`, shared by the sources that read them, so that no two take the same file.

    `own` names the files and folders that the run writes, which are never items. `given` are files that a caller
    has listed itself. They count as one more source, after the paths.
    """

    def __init__(
        self,
        paths: Sequence[str],
        own: Sequence[str],
        decoders: Decoders,
        ledger: Ledger,
        given: Sequence[Item] = (),
    ) -> None:
        self.paths, self.decoders, self.ledger = paths, decoders, ledger
        self.reading, self._given, self.numbers = decoders.reading, given, range(len(paths) + bool(given))
        self.folders = [
            number for number, path in enumerate(paths) if os.path.isdir(path) and not is_table(path)
        ]
        self._own = {number: _own_below(paths[number], own) for number in self.folders}
        self._taken: set[str] = set()
        self._lock = threading.Lock()

    def entries(self, number: int) -> Iterator[Entry]:
        """Everything in the source of that number, in a fixed order."""
        if number == len(self.paths):
            yield from _listed(number, self._given)
            return
        source = self.paths[number]
        if number in self.folders:
            yield from self.in_folder(number, walk(source, self.reading.kind.tabular))
        elif self.reading.kind.tabular or not is_table(source):
            yield Entry(str(number), named_file(source), source, version_of(source), named=True)
        else:
            yield from _listed(number, self.reading.entries(source))

    def in_folder(self, number: int, items: Iterable[Item]) -> Iterator[Entry]:
        """The entries for items that lie below the source of that number."""
        own, top = self._own[number], len(printable(os.path.join(self.paths[number], "")))
        folders = [self.paths[each] for each in self.folders]
        for item in items:
            if not (name := f"{item.id[top:]}{os.sep}").startswith(own):
                placed = in_folder(item, self.paths[number], folders)
                yield Entry(f"{number}/{name}", placed, item.path, version_of(item.path or ""))

    def unfinished(self) -> Iterator[Entry]:
        every = (entry for number in self.numbers for entry in self.entries(number))
        return (entry for entry in every if not self.is_done(entry))

    def survey(self) -> Iterator[Entry]:
        """Everything, and then what has appeared in the folders meanwhile."""
        for number in self.numbers:
            yield from self.entries(number)
        for _ in range(LATER_WALKS):
            found = False
            for entry in (entry for number in self.folders for entry in self.entries(number)):
                if not self.is_taken(entry) and self.ledger.find(entry.key) is None:
                    found = True
                    yield entry
            if not found:
                return

    def is_done(self, entry: Entry) -> bool:
        known = self.ledger.find(entry.key)
        if known is None or not known.ended:
            return False
        return known.version == entry.version or (known.version == UNREAD and _is_unreadable(entry.path))

    def is_taken(self, entry: Entry) -> bool:
        """Whether some version of the file is on its way through the loop."""
        return entry.key in self._taken

    def take(self, entry: Entry) -> bool:
        """Claim a file until `written` ends it. False if it is claimed or done."""
        with self._lock:
            if is_free := not (self.is_taken(entry) or self.is_done(entry)):
                self.hold(entry.key)
        return is_free

    def hold(self, key: str) -> None:
        self._taken.add(key)

    def written(self, position: Position) -> None:
        self.ledger.add(position)
        if position.ended:
            self._taken.discard(position.key)

    def with_former_name(self, entry: Entry) -> Entry:
        """Note in a file's origin that it was done under a name that is gone, as after a folder was renamed."""
        number = entry.key.partition("/")[0]
        if not (self.ledger.has_history and number.isdecimal() and entry.version != UNREAD):
            return entry
        places = (key.partition("/") for key in self.ledger.keys_with(entry.version))
        done = (
            os.path.join(self.paths[int(top)], name[:-1])
            for top, _, name in places
            if name and top.isdecimal()
        )
        gone = [path for path in done if not os.path.lexists(path)]
        if not gone:
            return entry
        former = max(gone, key=lambda path: os.path.basename(path) == os.path.basename(entry.item.id))
        return entry._replace(item=_replacing(entry.item, printable(former)))

    def is_timed(self, entry: Entry) -> bool:
        content = entry.item.content
        return not self.reading.kind.tabular and isinstance(content, str | bytes) and is_timed(content)

    def frames(self, entry: Entry) -> Iterator[Arrival]:
        """The frames or windows of a video or a sound that are not yet done."""
        key, version, skip = entry.key, entry.version, self._pieces_done(entry)
        for done, (item, signature) in enumerate(self.decoders.expand(entry.item, skip), skip + 1):
            position, listed = Position(key, version, done, 0, False), entry.item.time is not None
            yield Arrival(item, position, False, signature, entry.path, version, listed)
        yield Arrival(None, Position(key, version), path=entry.path, version=version)

    def zones(self, entry: Entry) -> list[Arrival]:
        """A photo's zones that are not yet done, or the photo itself if there are none."""
        items, key, version = self.reading.in_zones(entry.item), entry.key, entry.version
        skip = self._pieces_done(entry) if len(items) > 1 else 0
        arrivals = []
        for done, item in enumerate(items[skip:], skip + 1):
            position = (
                Position(key, version) if done == len(items) else Position(key, version, done, 0, False)
            )
            arrivals.append(Arrival(item, position, position.ended, path=entry.path, version=version))
        return arrivals

    def _pieces_done(self, entry: Entry) -> int:
        known = self.ledger.find(entry.key)
        return known.pieces if known and not known.ended and known.version == entry.version else 0

    def rows(self, entry: Entry) -> Iterator[Arrival]:
        """The rows of a table that follow those done, or all of them if one of those has changed."""
        key, version, rows = entry.key, entry.version, self._table(entry)
        done = checksum = 0
        is_again = False
        if (known := self.ledger.find(key)) and known.pieces:
            for earlier in islice(rows, known.pieces):
                done, checksum = done + 1, _add_row(earlier, checksum)
            if entry.growing and done < known.pieces:  # It is being saved anew, perhaps with the same rows.
                yield Arrival(None, known._replace(version=UNREAD, ended=True))
                return
            if (done, checksum) != (known.pieces, known.checksum):
                log.info("Earlier rows of %s have changed, so all of it is classified again.", entry.item.id)
                done, checksum, rows, is_again = 0, 0, self._table(entry), True
        following = next(rows, None)
        while (row := following) is not None:
            following = next(rows, None)
            if following is None and entry.growing and (row.error or not _ends_a_line(entry)):
                version = UNREAD
                break
            done, checksum = done + 1, _add_row(row, checksum)
            row = _replacing(row, row.origin.source) if is_again and done == 1 else row
            yield Arrival(row, Position(key, version, done, checksum, False), False)
        yield Arrival(None, Position(key, version, done, checksum))

    def _table(self, entry: Entry) -> Iterator[Item]:
        """A bad table fails the run if the user named it, and is one error among those of a folder."""
        return (
            self.reading.entries(entry.path)
            if entry.named and entry.path
            else self.reading.expand(entry.item)
        )


class FileSource(Source):
    """Reads the entries of `feed`, with `at_once` clips decoded side by side. Its positions are those of the ledger.

    A resumed source first finishes the file that it was in, so the frames of one video stay together.
    """

    endless = False

    def __init__(
        self, files: Files, feed: Iterable[Entry] = (), at_once: int = 1, name: str = "files"
    ) -> None:
        self.name = name
        self._files, self._feed, self._at_once = files, feed, at_once
        self._begun: str | None = None
        self._unread = False
        self._closed = threading.Event()

    def arrivals(self) -> Iterator[Arrival]:
        if self._begun is not None:
            yield from self._finish(self._begun)
        ahead: deque[tuple[Iterable[Arrival], bool]] = deque()
        decoding = 0
        for entry in self._feed:
            if self._closed.is_set():
                return
            if not self._files.take(entry):
                continue
            entry, timed = self._files.with_former_name(entry), self._files.is_timed(entry)
            ahead.append((self._read(entry, timed), timed))
            decoding += timed
            while ahead and (not ahead[0][1] or decoding >= self._at_once or len(ahead) > ENTRIES_AHEAD):
                arrivals, timed = ahead.popleft()
                yield from arrivals
                decoding -= timed
        for arrivals, _ in ahead:
            yield from arrivals

    def close(self) -> None:
        self._closed.set()

    def failed(self, arrival: Arrival) -> None:
        """A file that was away or barred at its turn is not done: it is taken again once it can be read."""
        self._unread |= _is_unreadable(arrival.path)

    def written(self, position: Position | None) -> None:
        if position is None:
            return
        self._files.written(position._replace(version=UNREAD) if self._unread else position)
        self._begun = None if position.ended else position.key
        self._unread &= not position.ended

    def state(self) -> Any:
        return {"begun": self._begun, "ledger": self._files.ledger.sync()}

    def restore(self, state: Any) -> None:
        self._files.ledger.restore(state["ledger"])
        self._begun = state["begun"]
        if self._begun is not None:
            self._files.hold(self._begun)

    def _finish(self, key: str) -> Iterator[Arrival]:
        files, known = self._files, self._files.ledger.find(key)
        assert known is not None
        entry = next((entry for entry in files.unfinished() if entry.key == key), None)
        if entry is None:  # It may come back, and a table then goes on from here.
            yield Arrival(None, known._replace(version=UNREAD, ended=True))
            return
        if entry.version != known.version:
            yield Arrival(None)
        yield from self._read(entry, files.is_timed(entry))

    def _read(self, entry: Entry, timed: bool) -> Iterable[Arrival]:
        if timed:
            return self._in_background(self._files.frames(entry))
        if self._files.reading.kind.tabular and entry.path is not None:
            return self._files.rows(entry)
        return self._files.zones(entry)

    def _in_background(self, arrivals: Iterator[Arrival]) -> Iterator[Arrival]:
        """Start on `arrivals` now, in a thread, and keep up to `PIECES_AHEAD` ready."""
        ready: queue.Queue[Arrival | Exception | None] = queue.Queue(PIECES_AHEAD)

        def put(value: Arrival | Exception | None) -> None:
            while not (self._closed.is_set() and ready.full()):
                with contextlib.suppress(queue.Full):
                    return ready.put(value, timeout=0.5)
            return None

        def produce() -> None:
            try:
                for arrival in arrivals:
                    put(arrival)
                put(None)
            except Exception as error:
                put(error)

        def consume() -> Iterator[Arrival]:
            while (value := ready.get()) is not None:
                if isinstance(value, Exception):
                    raise value
                yield value

        threading.Thread(target=produce, daemon=True).start()
        return consume()


def _replacing(item: Item, name: str | None) -> Item:
    return replace(item, origin=item.origin._replace(replaces=name))


def _listed(number: int, items: Iterable[Item]) -> Iterator[Entry]:
    """The entries of a list, which may name a file or a part more than once."""
    seen: Counter[int] = Counter()
    for item in items:
        name = ascii([item.id, os.path.basename(item.path or ""), *item.part.to_dict().values()])
        seen[hash(name)] += 1
        yield Entry(f"{number}{name}{seen[hash(name)]}", item, item.path, version_of(item.path or ""))


def _own_below(folder: str, own: Sequence[str]) -> tuple[str, ...]:
    """Those of `own` that lie below a folder, relative to it, each with a separator at its end."""
    top, places = Path(folder).resolve(), (Path(name).resolve() for name in own)
    below = (place.relative_to(top) for place in places if place.is_relative_to(top))
    return tuple(printable(f"{name}{os.sep}") for name in below)


def _is_unreadable(path: str | None) -> bool:
    return path is not None and not os.access(path, os.R_OK)


def _add_row(row: Item, checksum: int) -> int:
    if not isinstance(row.content, Row):
        return zlib.crc32(b"error", checksum)
    texts = row.id + "".join(row.content.texts.values())
    return zlib.crc32(row.content.values.tobytes() + texts.encode(errors="replace"), checksum)


def _ends_a_line(entry: Entry) -> bool:
    """Whether a table's file ends in a line break, and is still the version that was read."""
    with contextlib.suppress(OSError), open(entry.path or "", "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) == b"\n" and version_of(file.name) == entry.version
    return False
