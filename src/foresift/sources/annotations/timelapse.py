"""The CSV file that Timelapse exports. Its columns beyond the file's name and time are each project's own."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse

from foresift.sources.annotations.annotation import EMPTY, Annotation, Record, stated, times_of
from foresift.sources.annotations.locating import shared_start
from foresift.sources.folders import is_card_folder
from foresift.sources.tables.cells import MARKS, looks_numeric
from foresift.sources.tables.table import Table

NAME = "a Timelapse table"
_OWN_COLUMNS = ("RootFolder", "DeleteFlag", "DateTime", "ImageQuality", "Episode", "Sequence")
_SPECIES = re.compile(r"(?:[^\W_]+[ _.])?(?:species|animal)(?:[ _.]?(?:\d|name|id))?", re.IGNORECASE)
_FLAG = re.compile(r"(?:[^\W_]+[ _.])?(empty|blank|person|human|people|vehicle)", re.IGNORECASE)
_BURST = re.compile(r"(?:(\d+):)?(\d+)\|(\d+)")
"""An episode's `23:1|7`, or a sequence's `1|7`: the first of seven photos."""


def is_table(table: Table) -> bool:
    header = table.header
    return header.has("File", "RelativePath") and any(map(header.has, _OWN_COLUMNS)) and not table.part_roles


def read_table(table: Table, rows: Iterable[Record]) -> Iterator[Annotation]:
    """Flags such as DeleteFlag are no labels. Only a photo with no species is what a flag `empty` or `person` says."""
    rows, header = list(rows), table.header
    free = [place for place in header.places.values() if header.is_free(place)]
    words = [place for place in free if any(_is_word(row.at(place)) for row in rows)]
    species = [place for place in words if _SPECIES.fullmatch(header.names[place])]
    species = species or [place for place in header.candidates("label") if place in words][:1]
    flags = {place: match[1].lower() for place in free if (match := _FLAG.fullmatch(header.names[place]))}
    folders = [
        tuple(filterfalse(is_card_folder, re.findall(r"[^\\/]+", row.text("RelativePath")))) for row in rows
    ]
    depth = shared_start(folders)
    # Before version 2.3, the date and the time stood apart.
    times = times_of(rows, [row.text("DateTime") or f"{row.text('Date')} {row.text('Time')}" for row in rows])
    for row, names, time, burst in zip(rows, folders, times, _bursts(table, rows, free), strict=True):
        flagged = (
            EMPTY if name == "blank" else name
            for at, name in flags.items()
            if MARKS.get(row.at(at).casefold())
        )
        label = row.label(row.labels_at(species)) or (";".join(flagged) if species else "")
        # The first folder in which the rows differ is the station, unless the photos are sorted by species.
        folder = next((name for name in names[depth:] if name.casefold() != label.casefold()), None)
        path = "/".join(filter(None, (row.text("RelativePath").rstrip("\\/"), row.text("File"))))
        yield row.annotation(
            path, label=label, origin=stated(row.role("group") or folder, burst, time), id=row.id
        )


def _is_word(text: str) -> bool:
    return bool(text) and text.casefold() not in MARKS and not looks_numeric(text)


def _bursts(table: Table, rows: Sequence[Record], free: Sequence[int]) -> list[str]:
    """Name each row's burst. A sequence has no number, so a new one starts where the count within it starts again."""
    marked = {
        place: match for place in free if (match := _BURST.fullmatch(next(iter(table.texts(place)), "")))
    }
    places = table.header.given("sequence") or sorted(marked, key=lambda place: not marked[place][1])
    place = places[0] if places else table.header.place("sequence")
    names, last = [""] * len(rows), ("", 0, "")
    for index in sorted(
        range(len(rows)), key=lambda at: (rows[at].text("RelativePath"), rows[at].text("File"))
    ):
        folder, name = rows[index].text("RelativePath"), rows[index].at(place)
        if (match := _BURST.fullmatch(name)) and not match[1]:
            if (folder, match[3]) != last[::2] or int(match[2]) <= last[1]:
                first = rows[index].text("File")
            name, last = first, (folder, int(match[2]), match[3])
        elif match:
            name = match[1]
        names[index] = name and f"{folder}#{name}"
    return names
