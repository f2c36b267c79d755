"""Raven's selection tables. An Audacity label track is read as one, and so is a table of spans that names no files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator

from foresift.sources.annotations.annotation import Annotation, Record, stated
from foresift.sources.layout import BACKGROUND
from foresift.sources.tables.cells import looks_numeric
from foresift.sources.tables.finding import TIMED_NAME, choose_finder
from foresift.sources.tables.table import Table

NAME = "a table of spans in recordings"
_ENDING = re.compile(
    r"(?:\.BirdNET\..*|(?:[._ -]Table[._ ]\d+)?(?:[._ -](?:selections?|labels?|annotations?))?\.\w+)$",
    re.IGNORECASE,
)
_NO_LABEL = re.compile(r"view|channel|(?:begin|end) .*|notes?|comments?|remarks?", re.IGNORECASE)
_BIRDNET_LABEL = re.compile(r"[A-Z][a-z]+ [a-z]+(?:, |_)(?=.)")
"""The scientific name that BirdNET puts before the common one in a track."""


def recording_stem(path: str) -> str:
    """Give `dawn` for dawn.Table.1.selections.txt, dawn.BirdNET.results.csv or the Audacity track dawn.txt."""
    return _ENDING.sub("", os.path.basename(path))


def is_table(table: Table) -> bool:
    header = table.header
    if header.has("Begin Time (s)"):
        return header.has("End Time (s)") or header.has("Delta Time (s)")
    if table.part_roles != ("start", "end") or table.file_column:
        return False
    stem = [recording_stem(table.name)]
    return len(header.places) <= 3 or bool(choose_finder(table.path, stem).share(stem))


def read_table(table: Table, rows: Iterable[Record]) -> Iterator[Annotation]:
    """A table of several recordings counts its times through all of them, and has an offset into each."""
    rows, header = list(rows), table.header
    free = [place for place in header.places.values() if header.is_free(place)]
    filled = [place for place in free if any(row.at(place) for row in rows)]
    roles = {header.place(role) for role in ("path", "group", "rest", "split")}
    texts = [
        place for place in filled if not all(map(looks_numeric, table.texts(place))) and place not in roles
    ]
    own = [place for place in texts if not _NO_LABEL.fullmatch(header.names[place])]
    usual = [place for place in header.candidates("label") if place in filled]
    likely = usual if len(header.rivals(usual)) > 1 else usual[:1] or own
    place = likely[0] if len(likely) == 1 else None
    times = [header.names[at] for role in ("start", "end") if (at := header.place(role)) is not None]
    for row in rows:
        start, end = row.measure("Begin Time (s)", *times[:1]), row.measure("End Time (s)", *times[1:])
        length = (row.measure("Delta Time (s)") or 0.0) if start is None or end is None else end - start
        offset = row.measure("File Offset (s)")
        label = row.label(row.at(place))
        if ".birdnet." in table.name.lower():
            label = _BIRDNET_LABEL.sub("", label, count=1)
        file = row.text("Begin Path", "Begin File") or row.role("path")
        yield span(row, file, start if offset is None else offset, length, label)


def span(row: Record, file: str, start: float | None, length: float, label: str) -> Annotation:
    """With no `file`, the recording is named like the table. BirdNET's `nocall` marks one in which it heard nothing."""
    file = file or recording_stem(row.table.name)
    return row.annotation(
        file,
        file.rpartition(".")[0] if TIMED_NAME.fullmatch(file) else "",  # It may have been converted since.
        label=BACKGROUND[0] if label.casefold() == "nocall" else label,
        time=start,
        end=None if start is None else round(start + length, 9),
        origin=stated(row.role("group")),
        id=row.id,
    )
