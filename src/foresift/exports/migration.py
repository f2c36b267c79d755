"""Give the verdicts of versions 0.1 and 0.2 their origin. They held only an id, so the run's sources are read again."""

from __future__ import annotations

import logging
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import PurePath
from typing import Any

from foresift.errors import ForesiftError, ItemError
from foresift.exports.locating import RunFolder
from foresift.model.verdict import Verdict
from foresift.records import Record
from foresift.sources.annotations import open_listing
from foresift.sources.annotations.listing import Listed, Listing
from foresift.sources.item import Item, Origin
from foresift.sources.kinds import PICTURES, SOUND, Reading, commonest_kind, is_table, is_timed
from foresift.sources.layout import Layout
from foresift.sources.live.address import is_address
from foresift.sources.origin import described, in_folder
from foresift.sources.tables.table import TableRow
from foresift.stream.sinks import file_state

log = logging.getLogger(__name__)

_FILE_NAME = re.compile(r".*\.[A-Za-z]\w{1,4}", re.DOTALL)
_WINDOW = 5.0
"""Seconds. Version 0.1 wrote no `end` for its windows of sound."""


class Migration:
    """Takes the old records of one file in order. What its checkpoint noted of the run is used, if it is there."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._noted: dict[str, Any] = (run.checkpoint and run.checkpoint.origin) or {}
        self._sources: list[str] = run.checkpoint.settings["the sources"] if run.checkpoint else []
        self._folders = [name for name in self._sources if os.path.isdir(run.find(name))]
        self._leaves = {
            path.rpartition("/")[2]: (n, path) for n, path in enumerate(self._noted.get("leaves", ()), 1)
        }
        self._first_times: dict[tuple[str | None, str], float | None] = {}
        self._last: tuple[Verdict, Item, float | None] | None = None

    def __call__(self, record: Record) -> Record:
        verdict = Verdict.from_dict({"stage": 1} | record)
        if is_address(verdict.id) and verdict.time is not None:
            return record | {
                "path": None,
                "group": verdict.id,
                "taken": datetime.fromtimestamp(verdict.time).isoformat(),
            }
        if self._last and _goes_on(verdict, *self._last[:2]):
            item, seconds = self._last[1:]
            item = replace(item, origin=item.origin._replace(replaces=None))
        else:
            item, seconds = self._read(self._listed(verdict), verdict)
        self._last = verdict, item, seconds
        if seconds is not None and verdict.time is not None and verdict.end is None:
            verdict = replace(verdict, part=replace(verdict.part, end=min(verdict.time + _WINDOW, seconds)))
        if self._leaves.keys() >= verdict.scores.keys():
            numbers = [self._leaves[name][0] for name in verdict.scores]
            paths = [self._leaves[name][1] for name in verdict.labels]
            verdict = replace(verdict, leaf_numbers=numbers, concepts=paths)
        return record | replace(verdict, origin=item.origin).to_dict()

    def _listed(self, verdict: Verdict) -> Item:
        """The row or the file that an id stood for. Rows that share an id take turns."""
        if rows := self._rows.get((os.path.normpath(verdict.id), verdict.part.box)):
            rows.rotate(-1)
            return rows[-1]
        name = PurePath(verdict.id)
        is_source = not self._sources or any(name.is_relative_to(source) for source in self._sources)
        is_file = os.path.isfile(self._run.find(verdict.id)) or _FILE_NAME.fullmatch(verdict.id)
        if not (is_source and is_file) or is_address(verdict.id) or is_table(verdict.id):
            return Item(verdict.id)
        item = Item(verdict.id, origin=Origin(verdict.id))
        folder = next((folder for folder in self._folders if name.is_relative_to(folder)), None)
        return item if folder is None else in_folder(item, folder, self._folders)

    def _read(self, item: Item, verdict: Verdict) -> tuple[Item, float | None]:
        """Add what the file says of itself, and give the length of a sound. A file that begins again was run again."""
        origin, seconds = item.origin, None
        if origin.path is None:
            return item, None
        found = replace(item, content=(file := self._run.find(origin.path)))
        if verdict.time is not None and is_timed(file):
            from foresift.sources.media.containers import duration

            kind = commonest_kind([file]) if verdict.end is None else SOUND
            origin = next(Reading(kind).expand(Item(item.id, file, origin=origin)), item).origin
            with suppress(ItemError):
                seconds = None if kind is PICTURES else round(duration(file), 3)
        else:
            origin = described(found).origin
        key = (origin.path, verdict.id)
        if (
            verdict.box is None
            and key in self._first_times
            and self._first_times[key] in (None, verdict.time)
        ):
            origin = origin._replace(replaces=origin.path)
        self._first_times.setdefault(key, verdict.time)
        return replace(item, origin=origin), seconds

    @cached_property
    def _rows(self) -> dict[tuple[str, tuple[float, ...] | None], deque[Item]]:
        rows: dict[tuple[str, tuple[float, ...] | None], deque[Item]] = defaultdict(deque)
        for source in filter(is_table, self._sources):
            for item in self._table(source):
                rows[os.path.normpath(item.id), item.part.box].append(replace(item, content=None))
        return rows

    def _table(self, source: str) -> Iterator[Item]:
        if not os.path.exists(path := self._run.find(source)):
            log.warning("%s is gone, so the files and groups of its rows are unknown.", source)
            return
        then = self._noted.get("tables", {}).get(source)
        with open_listing(path, Layout(**self._noted.get("layout", {}))) as found:
            table = found.table if isinstance(found, Listing) else found
            if then and table and not table.header.stated("id") and file_state(path, then["length"]) != then:
                raise ForesiftError(
                    f"{source} has changed since the run, and the verdicts name its rows by number. Put it back as "
                    "it was, or run again with --overwrite."
                )
            of_files = isinstance(found, Listing) or found.file_column
            rows: Iterator[Listed | TableRow] = (
                found.rows()
                if isinstance(found, Listing)
                else found.files()
                if of_files
                else found.features()
            )
            above = path.removesuffix(source) if path.endswith(source) else ""
            for count, row in enumerate(rows):
                item, origin = row.item, row.item.origin
                origin = origin._replace(
                    path=origin.path and origin.path.removeprefix(above),
                    source=source,
                    replaces=None if of_files or count else source,
                )
                yield replace(item, id=item.id.removeprefix(above), origin=origin)


def _goes_on(verdict: Verdict, last: Verdict, row: Item) -> bool:
    """Whether a verdict is the next frame or window of the same row."""
    if (verdict.id, verdict.box) != (last.id, last.box) or verdict.time is None or last.time is None:
        return False
    return last.time < verdict.time < (row.part.end or float("inf"))
