"""Turn the rows of a table into items: files by their `path`, or rows of features."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from foresift.errors import ForesiftError
from foresift.sources.item import Item, Row
from foresift.sources.layout import AUTOMATIC, Layout
from foresift.sources.media.formats import printable
from foresift.sources.tables.cells import NumberReader, as_text, is_blank, looks_like_quantity, looks_numeric
from foresift.sources.tables.grids import Grid, NumberedRow, open_grid, parse_object
from foresift.sources.tables.headers import read_header

_SAMPLE_CELLS = 100_000


@dataclass(frozen=True)
class TableRow:
    """An item with what else its row says. `number` is a spreadsheet's; a `broken` row has no cells."""

    item: Item
    number: int
    label: str = ""
    group: str = ""
    broken: bool = False


@contextmanager
def open_table(path: str, content: bytes | None = None, layout: Layout = AUTOMATIC) -> Iterator[Table]:
    """Open the table at `path`, or the one in `content` under that name. `ForesiftError` if it is none."""
    with open_grid(printable(path), path if content is None else content) as grid:
        yield Table(path, grid)


def table_of_object(name: str, content: bytes, layout: Layout = AUTOMATIC) -> Table | None:
    """Give the one-row table of a JSON object, however it is laid out, or None if `content` is no object."""
    record = parse_object(content)
    if isinstance(record, str) or not record:
        return None
    return Table(name, Grid(list(record), iter([(1, list(record.values()))])))


class Table:
    """An open table, whose rows can be read once: by `files`, `labels` or `features`.

    `features` also fills `wordy`: the columns that hold nothing like a number in the rows at the top.
    """

    def __init__(self, path: str, grid: Grid) -> None:
        self.name = printable(path)
        self.header = read_header(self.name, grid.header)
        self.wordy: set[str] = set()
        self._folder = os.path.dirname(path)
        self._separator = grid.separator
        self._rows = self._tidy(grid)

    def require(self, column: str, purpose: str) -> None:
        """Refuse a table that lacks one of our columns."""
        if column not in self.header.reserved:
            names = [name[:40] for name in self.header.names if name]
            seen = ", ".join(map(repr, names[:8])) + (", ..." if len(names) > 8 else "")
            raise ForesiftError(
                f"{self.name} has no column named {column!r}; its header reads {seen}. Give that name to the "
                f"column that holds {purpose}."
            )

    def files(self) -> Iterator[TableRow]:
        """Give each row's file, undecoded."""
        self.require("path", "each file's path")
        for count, (number, cells) in enumerate(self._rows, 1):
            if isinstance(cells, str):
                yield self._failed(count, number, cells)
                continue
            id, written = self._text(cells, "id") or str(count), self._text(cells, "path")
            path = _locate(self._folder, written)
            item = Item(id, path) if path else Item(id, error=self._no_file(number, written))
            yield TableRow(item, number, self._text(cells, "label"), self._text(cells, "group"))

    def labels(self) -> Iterator[tuple[int, str, str]]:
        """Give the number, id and label of each row that has both."""
        self.require("id", "the id in each item's verdict")
        self.require("label", "each item's concept")
        for number, cells in self._rows:
            if (
                not isinstance(cells, str)
                and (id := self._text(cells, "id"))
                and (label := self._text(cells, "label"))
            ):
                yield number, id, label

    def features(self) -> Iterator[TableRow]:
        """Give each row's numbers, as a `Row`."""
        columns, places = self.header.features, self.header.feature_places
        if not columns:
            raise ForesiftError(
                f"{self.name} has no feature columns, only {', '.join(self.header.reserved)}."
            )
        adjacent = places[-1] - places[0] == len(places) - 1
        pick = itemgetter(slice(places[0], places[-1] + 1)) if adjacent else itemgetter(*places)
        top = list(islice(self._rows, max(10, min(2000, _SAMPLE_CELLS // len(columns)))))
        sample = [cells for _, cells in top if not isinstance(cells, str)]
        self._check_unnamed(sample)
        self.wordy = {
            name
            for name, place in zip(columns, places, strict=True)
            if not any(looks_like_quantity(cells[place]) for cells in sample)
        }
        numbers = NumberReader([pick(cells) for cells in sample], self._separator)
        for count, (number, cells) in enumerate(chain(top, self._rows), 1):
            if isinstance(cells, str):
                yield self._failed(count, number, cells)
                continue
            values, reasons = numbers.read(pick(cells))
            faults = {
                columns[index]: f"{self.name}, row {number}, column {columns[index]!r}: {reason}"
                for index, reason in reasons.items()
            }
            item = Item(self._text(cells, "id") or str(count), Row(columns, values, faults))
            yield TableRow(item, number, self._text(cells, "label"), self._text(cells, "group"))

    def _tidy(self, grid: Grid) -> Iterator[NumberedRow]:
        """Pass over blank rows and repeats of the header, and bring each row to the header's width."""
        width = len(grid.header)
        named_width = max((place + 1 for place, name in enumerate(self.header.names) if name), default=0)
        can_repeat = not all(is_blank(cell) or looks_numeric(cell) for cell in grid.header)
        for number, cells in grid.rows:
            if isinstance(cells, str):
                yield number, cells
            elif (can_repeat and cells == grid.header) or all(map(is_blank, cells)):
                continue
            elif len(cells) > width and not all(map(is_blank, cells[named_width:])):
                yield number, _too_wide(cells, named_width)
            else:
                yield number, cells if len(cells) >= width else [*cells, *[None] * (width - len(cells))]

    def _check_unnamed(self, sample: Sequence[Sequence[Any]]) -> None:
        """Numbers without a name are an index if they stand first. Anywhere else, a feature would be lost."""
        first = min(*self.header.feature_places, *self.header.reserved.values(), len(self.header.names))
        for place, name in enumerate(self.header.names):
            if not name and place > first and sample and all(looks_numeric(cells[place]) for cells in sample):
                raise ForesiftError(
                    f"{self.name}: column {place + 1} holds numbers but has no name. Name it."
                )

    def _text(self, cells: Sequence[Any], column: str) -> str:
        place = self.header.reserved.get(column)
        return "" if place is None else as_text(cells[place])

    def _failed(self, count: int, number: int, reason: str) -> TableRow:
        return TableRow(Item(str(count), error=f"{self.name}, row {number}: {reason}"), number, broken=True)

    def _no_file(self, number: int, written: str) -> str:
        if not written:
            return f"{self.name}, row {number}, column 'path': the cell is empty."
        return (
            f"{self.name}, row {number}: there is no file {written[:300]}. A path must be absolute on this "
            "machine, or relative to the table."
        )


def _too_wide(cells: Sequence[Any], width: int) -> str:
    extra = next(cell for cell in cells[width:] if not is_blank(cell))
    return (
        f"{as_text(extra)[:60]!r} stands past the header's {width} columns. Name every column, and put a "
        "cell that holds the separator in quotation marks."
    )


def _locate(folder: str, written: str) -> str | None:
    """Find a file whose path was written on any system: with either slash, in either Unicode form."""
    slashed = written.replace("\\", "/")
    for spelling in (written, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))):
        # Names on disk are UTF-8 even where the locale says ASCII, as it may under cron.
        if written and os.path.lexists(path := os.path.join(folder, os.fsdecode(spelling.encode()))):
            return path
    return None
