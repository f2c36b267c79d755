"""BirdNET's results as CSV, for R and for Kaleidoscope. Its Raven tables and Audacity tracks are read as such."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from foresift.sources.annotations.annotation import Annotation, Record
from foresift.sources.annotations.raven import span
from foresift.sources.tables.table import Table

NAME = "a BirdNET table"
_STARTS, _ENDS = ("Start (s)", "start", "start_time", "OFFSET"), ("End (s)", "end", "end_time")


def is_table(table: Table) -> bool:
    header = table.header
    is_named = header.has("Scientific name", "Common name") or header.has("species_name", "input")
    return is_named and header.has("Confidence") and any(map(header.has, _STARTS))


def read_table(table: Table, rows: Iterable[Record]) -> Iterator[Annotation]:
    """Every row counts, however low its confidence: a table that is used as labels has been reviewed."""
    for row in rows:
        start, end = row.measure(*_STARTS), row.measure(*_ENDS)
        length = (row.measure("DURATION") or 0.0) if start is None or end is None else end - start
        in_folder = "/".join(filter(None, map(row.text, ("INDIR", "FOLDER", "IN FILE"))))
        label = row.text("Common name", "Scientific name") or row.text("species_name").rpartition("_")[2]
        yield span(
            row,
            row.text("File", "filepath", "input") or in_folder or row.role("path"),
            start,
            length,
            row.label(label),
        )
