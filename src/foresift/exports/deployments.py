"""Read when and where each camera was out: a plain table, or Camtrap DP's deployments.csv."""

from __future__ import annotations

import logging
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from foresift.errors import ForesiftError, name_some
from foresift.model.verdict import Verdict
from foresift.sources.annotations.annotation import Record, read_records
from foresift.sources.layout import AUTOMATIC
from foresift.sources.tables.cells import as_measure
from foresift.sources.tables.times import has_clock, read_times
from foresift.tree.taxonomy import fold

log = logging.getLogger(__name__)

_HEADINGS = {
    "group": ("group", "station", "site", "locationname", "locationid", "deploymentid"),
    "start": ("start", "deploymentstart", "startdate", "setupdate"),
    "end": ("end", "deploymentend", "enddate", "retrievaldate"),
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon", "long", "lng"),
    "timezone": ("timezone", "tz"),
}
"""Without case, spaces or underscores. A verdict's group may be the cell of any of the `group` columns."""
_OFFSET = re.compile(r"(?:UTC|GMT)?\s*([+-]?)(\d\d?)(?::?([0-5]\d))?", re.IGNORECASE)
_EVERY_ROW = "Every row needs that, in a column of that name"
_DAY = timedelta(days=1)


@dataclass(frozen=True, eq=False)
class Deployment:
    """One stay of a camera. `start` and `end` are by its clock, which runs in `zone` if that is known.

    `nights` is the effort. A start or an end that is only a date counts from its noon for that, but takes in all of
    that day's photos.
    """

    id: str
    name: str
    start: datetime
    end: datetime
    nights: float
    zone: tzinfo | None
    latitude: float | None
    longitude: float | None
    row: Record

    def clock_time(self, verdict: Verdict) -> datetime:
        """When an item was taken, by this clock. A file that states its own offset from UTC is converted."""
        taken, offset = verdict.taken, verdict.origin.utc_offset
        assert taken is not None
        return _on_clock(
            taken if offset is None else taken.replace(tzinfo=timezone(timedelta(seconds=offset))), self.zone
        )

    def seconds_outside(self, verdict: Verdict) -> float:
        taken = self.clock_time(verdict).replace(microsecond=0)
        return max((self.start - taken).total_seconds(), (taken - self.end).total_seconds(), 0.0)


class Deployments:
    """All rows of the table, which must fill the `needed` columns besides `group`, `start` and `end`."""

    def __init__(self, path: str | os.PathLike[str], needed: Sequence[str] = ()) -> None:
        self.name = os.fspath(path)
        if not (rows := read_records(self.name, AUTOMATIC)):
            raise ForesiftError(
                f"{self.name} is missing or has no rows. Give each camera's group, start and end."
            )
        try:
            self._times = read_times(_cell(row, role) for row in rows for role in ("start", "end"))
        except ValueError as error:
            raise ForesiftError(f"{self.name}: {error}.") from None
        self._by_group: dict[str, list[Deployment]] = defaultdict(list)
        self._ids: Counter[str] = Counter()
        self.all = []
        for row in rows:
            try:
                self.all.append(self._add(row, needed))
            except ValueError as error:
                raise ForesiftError(f"{self.name}, row {row.number}: {error}.") from None
        self._outside: dict[str, None] = {}

    def at(self, group: str | None) -> list[Deployment]:
        """Those of a station. A group such as `may/oak` also matches `oak`, or else `may`."""
        names = [group or "", *reversed((group or "").split("/"))]
        return next(filter(None, (self._by_group.get(fold(name)) for name in names)), [])

    def station(self, group: str | None) -> str | None:
        """The name that the table has for a group, if it lists it."""
        return own[0].name if (own := self.at(group)) else None

    def of(self, group: str | None, verdict: Verdict) -> tuple[Deployment | None, bool]:
        """The station's deployment that is nearest in time, and whether the item lies within it."""
        nearest = min(self.at(group), key=lambda each: each.seconds_outside(verdict), default=None)
        is_within = nearest is not None and not nearest.seconds_outside(verdict)
        if nearest is not None and not is_within:
            self._outside.setdefault(f"{verdict.path or verdict.id} ({verdict.origin.taken:%Y-%m-%d %H:%M})")
        return nearest, is_within

    def name_outside(self, consequence: str) -> None:
        """Warn of the files that `of` has found outside their station's dates."""
        if self._outside:
            log.warning(
                "These files lie outside their station's dates in %s, so its clock may be wrong; %s: %s.",
                *(self.name, consequence, name_some(self._outside)),
            )

    def _add(self, row: Record, needed: Sequence[str]) -> Deployment:
        first, last = self._time(row, "start"), self._time(row, "end")
        name, zone = _cell(row, "group"), _zone(_cell(row, "timezone")) or first.tzinfo
        if lacking := [
            role for role in ("group", *needed) if not (zone if role == "timezone" else _cell(row, role))
        ]:
            raise ValueError(f"it has no {' and no '.join(lacking)}. {_EVERY_ROW}")
        start, end = _on_clock(first, zone), _on_clock(last, zone)
        starts_a_day, ends_a_day = (not has_clock(_cell(row, role)) for role in ("start", "end"))
        nights = max((end - start) / _DAY + (ends_a_day - starts_a_day) / 2, 0.0)
        end += (_DAY - timedelta(seconds=1)) * ends_a_day
        if end < start:
            raise ValueError("its end lies before its start")
        name = next((each.name for each in self.at(name) if fold(each.name) == fold(name)), name)
        self._ids[id := row.text("deploymentid") or name] += 1
        id += f"-{self._ids[id]}" * (self._ids[id] > 1)
        place = _degrees(row, "latitude", 90), _degrees(row, "longitude", 180)
        deployment = Deployment(id, name, start, end, nights, zone, *place, row)
        for alias in {fold(text) for text in map(row.text, _HEADINGS["group"]) if text}:
            self._by_group[alias].append(deployment)
        return deployment

    def _time(self, row: Record, role: str) -> datetime:
        if not (text := _cell(row, role)):
            raise ValueError(f"it has no {role}. {_EVERY_ROW}")
        if (time := self._times[text]) is None:
            raise ValueError(f"its {role} is {text!r}. Write a date as 2024-05-31, or 2024-05-31 14:30")
        return time


def _degrees(row: Record, role: str, most: int) -> float | None:
    if not (text := _cell(row, role)):
        return None
    if math.isnan(degrees := as_measure(text.replace(",", "."))) or abs(degrees) > most:
        raise ValueError(f"its {role} is {text!r}. Give decimal degrees from -{most} to {most}")
    return degrees


def _cell(row: Record, role: str) -> str:
    return row.text(*_HEADINGS[role])


def _zone(text: str) -> tzinfo | None:
    if not text or text.upper() in ("Z", "UTC", "GMT"):
        return UTC if text else None
    with suppress(KeyError, ValueError, OSError):
        if match := _OFFSET.fullmatch(text):
            offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
            return timezone(-offset if match[1] == "-" else offset)
        return ZoneInfo(text)
    raise ValueError(
        f"its timezone is {text!r}. Give a name such as Europe/Berlin, or an offset such as UTC+1"
    )


def _on_clock(time: datetime, zone: tzinfo | None) -> datetime:
    return (time.astimezone(zone) if time.tzinfo and zone else time).replace(tzinfo=None)
