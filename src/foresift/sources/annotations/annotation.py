"""What every reader gives: annotations. The readers of tables make them from records."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from foresift.errors import ForesiftError
from foresift.sources.item import NOWHERE, Origin
from foresift.sources.layout import Layout
from foresift.sources.media.metadata import split_zone
from foresift.sources.tables.cells import MARKS, as_measure, as_text, is_missing
from foresift.sources.tables.grids import Cells
from foresift.sources.tables.table import Table, open_table
from foresift.sources.tables.times import has_clock, read_times

log = logging.getLogger(__name__)

FRACTIONS = (1.0, 1.0)
"""The `scale` of a box that is given in fractions of its picture."""
EMPTY = "empty"
"""The label of a picture in which a format marks nothing, and has no word of its own for that."""


class Annotation(NamedTuple):
    """What a format says about one file, or about a span or a box in it. The file has not been looked for yet."""

    files: tuple[str, ...]
    """The paths under which the file may be found, best first."""
    place: str
    """Where this stands, for messages."""
    label: str = ""
    """As in a sheet's cell, so `fox;deer` is two. Empty if it has none."""
    time: float | None = None
    end: float | None = None
    frame: int | None = None
    """The number of a video's frame, in place of its `time`."""
    box: Sequence[float] | None = None
    """x, y, width and height in a picture of the size `scale`, or else in the file's own pixels."""
    scale: tuple[float, float] | None = None
    origin: Origin = NOWHERE
    split: str = ""
    id: str | None = None
    """The verdict's id, if it is not the file's path."""
    hosted: bool = False
    """Whether a service keeps the file, so that it is no fault if it is not here."""
    rest_unknown: bool = False
    is_guess: bool = False
    """Whether a program gave the label, and no person has confirmed it."""
    error: str | None = None


def stated(group: Any = None, sequence: Any = None, taken: datetime | None = None) -> Origin:
    """The origin of a file with this station, burst and time."""
    clock, utc_offset = split_zone(taken)
    return Origin(
        None, as_text(group) or None, clock, sequence=as_text(sequence) or None, utc_offset=utc_offset
    )


def enclosing(points: Sequence[Sequence[float]]) -> tuple[float, float, float, float]:
    """The box around a polygon's (x, y) corners."""
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


@dataclass(frozen=True, slots=True)
class Record:
    """A row of a table, whose cells are asked for by name. Letter case, spaces and signs do not matter there."""

    table: Table
    count: int
    number: int
    cells: Cells

    def at(self, place: int | None) -> str:
        text = "" if place is None else as_text(self.cells[place])
        return "" if is_missing(text) else text

    def text(self, *names: str) -> str:
        """The first of these cells that is filled."""
        return next(filter(None, (self.at(self.table.header.named(name)) for name in names)), "")

    def measure(self, *names: str) -> float | None:
        """The same as a number: None if there is none, and NaN if it is something else."""
        return as_measure(text, self.table.separator) if (text := self.text(*names)) else None

    def role(self, role: str) -> str:
        """The cell that a general sheet would take for a role."""
        return self.at(self.table.header.place(role))

    def label(self, default: str = "") -> str:
        """The labels in the columns that the user chose, or else the format's `default`."""
        places = self.table.header.stated("label")
        return self.labels_at(places) if places else default

    def labels_at(self, places: Sequence[int]) -> str:
        """Among several columns, one of flags or counts gives its own name, and `background` is none of them."""
        texts = {self.table.header.names[place]: self.at(place) for place in places}
        if len(places) == 1:
            return self.at(places[0])
        marks = {name: MARKS.get(text.casefold(), text.isdecimal() or None) for name, text in texts.items()}
        labels = [name if marks[name] else text for name, text in texts.items() if marks[name] is not False]
        return ";".join(filter(None, labels)) or ("background" if False in marks.values() else "")

    def annotation(self, *files: str, origin: Origin = NOWHERE, **fields: Any) -> Annotation:
        """Make the row's annotation. Columns that the user named come before the format's own."""
        header = self.table.header
        folder, file, group, sequence = (
            self.at(next(iter(header.given(role)), None)) for role in ("folder", "path", "group", "sequence")
        )
        if file and not any(each.endswith(file) for each in files):
            files = (f"{folder}/{file}" if folder else file, *files)
        return Annotation(
            tuple(dict.fromkeys(filter(None, files))),
            f"{self.table.name}, row {self.number}",
            origin=origin._replace(group=group or origin.group, sequence=origin.sequence or sequence or None),
            split=self.role("split"),
            rest_unknown=self.role("rest").casefold() == "unknown",
            **fields,
        )

    @property
    def id(self) -> str:
        """The id that the row would have in a general sheet."""
        return self.table.row_id(self.cells, self.count)


def records(table: Table, broken: list[Annotation]) -> Iterator[Record]:
    """Give the rows of a table. Those that cannot be split into cells are added to `broken`, as errors."""
    for count, (number, cells) in enumerate(table.rows(), 1):
        if isinstance(cells, str):
            place, id = f"{table.name}, row {number}", table.row_id((), count)
            broken.append(Annotation((), place, origin=Origin(row=count), id=id, error=cells))
        else:
            yield Record(table, count, number, cells)


def read_records(path: str, layout: Layout) -> list[Record]:
    """Give the rows of a table that goes with the one that was given, or none if it is not there."""
    if not os.path.isfile(path):
        return []
    broken: list[Annotation] = []
    with open_table(path, layout=layout) as table:
        found = list(records(table, broken))
    if broken:
        raise ForesiftError(f"{broken[0].place}: {broken[0].error}")
    return found


def times_of(rows: Sequence[Record], texts: Sequence[str]) -> list[datetime | None]:
    """Read a time for each row. Where it is unclear or only a date, there is none, and the file's own will count."""
    try:
        times = read_times(filter(has_clock, texts))
        if unread := [text for text, time in times.items() if time is None]:
            log.warning("%s: %r is no time, so the file's own is used.", rows[0].table.name, unread[0][:60])
    except ValueError as error:
        log.warning("%s: %s. The files' own times are used.", rows[0].table.name, error)
        times = {}
    return [times.get(text) for text in texts]


def stations(places: Mapping[str, str]) -> dict[str, str]:
    """Of deployments and their places, give those that share a place. They are one station, named after it."""
    counts = Counter(places.values())
    return {deployment: place for deployment, place in places.items() if place and counts[place] > 1}
