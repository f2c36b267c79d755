"""One row for each independent detection of a species at a station, as in camtrapR's record table."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from foresift.errors import name_some
from foresift.exports.concepts import findings
from foresift.exports.deployments import Deployment, Deployments
from foresift.exports.results import Result, Results
from foresift.exports.sheets import COUNT, MOMENT, NUMBER, TEXT, write_sheet
from foresift.outputs import Output

log = logging.getLogger(__name__)

DEFAULT_GAP = 1800.0
_VISITS = {
    "group": TEXT,
    "label": TEXT,
    "start": MOMENT,
    "end": MOMENT,
    "photos": COUNT,
    "confidence": NUMBER,
    "file": TEXT,
}
_EFFORT = {"trap_nights": NUMBER, "rate": NUMBER}


@dataclass(slots=True)
class _Visit:
    """`photos` has the count that each file stands for. A visit outside every deployment has no `deployment`."""

    group: str | None
    label: str
    start: datetime
    end: datetime
    photos: dict[str, int]
    confidence: float
    deployment: Deployment | None

    def row(self) -> list[Any]:
        start, end = (time.replace(microsecond=0) for time in (self.start, self.end))
        count, first = sum(self.photos.values()), next(iter(self.photos))
        return [self.group, self.label, start, end, count, self.confidence or None, first]


def write_visits(
    results: Results, output: Output, gap: float = DEFAULT_GAP, deployments: Path | None = None
) -> str:
    """With `deployments`, a second table has every station and label, also where there was no visit."""
    table = Deployments(deployments) if deployments else None
    second = output.beside(output.path.with_stem(f"{output.path.stem}-stations")) if table else None
    results.drop_copies(table.station if table else None)
    finder = _Finder(gap, table)
    visits = [visit for _, own in results.by_station() for visit in finder.visits(own)]
    finder.warn()
    rows = [visit.row() for visit in visits]
    if table is None or second is None:
        write_sheet(output, _VISITS, rows)
        return f"Wrote {len(visits):,} visits to {output.path}."
    stations = {(row[0], row[1]): row for row in _stations(visits, table)}
    for row, visit in zip(rows, visits, strict=True):
        station = table.station(visit.group)
        row += stations[station, visit.label][3:] if station else (None, None)
        row.append(visit.deployment and visit.deployment.id)
    write_sheet(output, _VISITS | _EFFORT | {"deployment": TEXT}, rows)
    write_sheet(second, {"group": TEXT, "label": TEXT, "visits": COUNT} | _EFFORT, stations.values())
    return f"Wrote {len(visits):,} visits to {output.path}, and each station's rates to {second.path}."


def _stations(visits: list[_Visit], table: Deployments) -> Iterator[list[Any]]:
    """The rate is in visits for each 100 trap nights."""
    counts = Counter((visit.deployment.name, visit.label) for visit in visits if visit.deployment)
    nights: dict[str, float] = defaultdict(float)
    for deployment in table.all:
        nights[deployment.name] += deployment.nights
    for label in sorted({visit.label for visit in visits}) or [""]:
        for name, effort in nights.items():
            count = counts[name, label]
            yield [name, label, count, round(effort, 2), round(100 * count / effort, 3) if effort else None]


class _Finder:
    """Finds the visits of one station after another, and notes what it had to leave out."""

    def __init__(self, gap: float, deployments: Deployments | None) -> None:
        self._gap, self._deployments = timedelta(seconds=gap), deployments
        self._untimed: dict[str, None] = {}
        self._unlisted: dict[str, None] = {}
        self._undecided = 0

    def visits(self, results: Iterable[Result]) -> list[_Visit]:
        """A species' photo begins a visit if its last one there is at least the gap ago, whatever came between."""
        visits: list[_Visit] = []
        latest: dict[str, _Visit] = {}
        for seen in sorted(self._sightings(results), key=lambda each: (each.start, each.label)):
            visit = latest.get(seen.label)
            is_over = visit and seen.start > visit.end and seen.start - visit.end >= self._gap
            if visit is None or is_over:
                visits.append(seen)
                latest[seen.label] = seen
            else:
                visit.end, visit.confidence = max(visit.end, seen.end), max(visit.confidence, seen.confidence)
                visit.photos |= seen.photos
                visit.deployment = visit.deployment or seen.deployment
        return visits

    def warn(self) -> None:
        if self._untimed:
            log.warning(
                "These have a label but no time, so they are in no visit: %s.", name_some(self._untimed)
            )
        if self._undecided:
            log.info(
                "%s items have no label and may show something. They are in no visit.", f"{self._undecided:,}"
            )
        if self._deployments:
            self._deployments.name_outside("they count in no rate")
            if self._unlisted:
                log.warning(
                    "%s has no row for these groups, so they have no rate: %s.",
                    self._deployments.name,
                    name_some(self._unlisted),
                )

    def _sightings(self, results: Iterable[Result]) -> Iterator[_Visit]:
        for verdict, group, _, _, photos in results:
            labelled = [each for each in findings(verdict) if each.label and each.category != "blank"]
            self._undecided += verdict.status in ("unsure", "unfamiliar", "error")
            name, start, deployment = verdict.path or verdict.id, verdict.taken, None
            if start is None:
                self._untimed.update({name: None} if labelled else {})
                continue
            if self._deployments:
                nearest, is_within = self._deployments.of(group, verdict)
                if nearest is None:
                    self._unlisted[group or name] = None
                else:
                    start, deployment = nearest.clock_time(verdict), nearest if is_within else None
            end = start + timedelta(seconds=verdict.end - (verdict.time or 0.0) if verdict.end else 0.0)
            for finding in labelled:
                yield _Visit(
                    group, finding.name, start, end, {name: photos}, finding.confidence or 0.0, deployment
                )
