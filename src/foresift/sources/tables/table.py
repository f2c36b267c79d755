"""Turn the rows of a table into items: the files that it lists, or rows of features."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple

from foresift.errors import ForesiftError, ItemError
from foresift.sources.item import WHOLE, Item, Origin, Part, Row, check_span
from foresift.sources.layout import AUTOMATIC, Layout
from foresift.sources.media.formats import printable
from foresift.sources.tables.cells import (
    NumberReader,
    as_measure,
    as_text,
    is_blank,
    is_missing,
    looks_numeric,
)
from foresift.sources.tables.finding import MEDIA_NAME, STILL_NAME, Finder, choose_finder, given_folder
from foresift.sources.tables.grids import Cells, Grid, NumberedRow, open_grid, parse_object
from foresift.sources.tables.headers import Header

_SAMPLE_CELLS = 100_000
_ID_NAME = re.compile(r"(?i:(?:.*[\W_])?(?:id|name))|.*[a-z]I[Dd]")
FILE_OR_ADDRESS = re.compile(rf"(?:{MEDIA_NAME.pattern})(?:\?.*)?|(?:gs|s3)://.+", re.IGNORECASE)
_SPAN = ("start", "end")
_SPANS = (_SPAN, ("start", "duration"))
_BOXES = (("x", "y", "right", "bottom"), ("x", "y", "width", "height"))


class TableRow(NamedTuple):
    """An item with the rest of its row. `number` is a spreadsheet's; a broken row has no `cells`."""

    item: Item
    number: int
    cells: Cells = ()


@dataclass(frozen=True)
class FileColumn:
    """Where a sheet names its files."""

    place: int
    folder_place: int | None
    finder: Finder
    found: bool


@contextmanager
def open_table(path: str, content: bytes | None = None, layout: Layout = AUTOMATIC) -> Iterator[Table]:
    """Open the table at `path`, or the one in `content` under that name. `ForesiftError` if it is none."""
    with open_grid(printable(path), path if content is None else content) as grid:
        yield Table(path, grid, layout)


def table_of_object(name: str, content: bytes, layout: Layout = AUTOMATIC) -> Table | None:
    """Give the one-row table of a JSON object, however it is laid out, or None if `content` is no object."""
    record = parse_object(content)
    if isinstance(record, str) or not record:
        return None
    return Table(name, Grid(list(record), iter([(1, list(record.values()))])), layout)


class Table:
    """An open table, whose rows can be read once: by `rows`, `files`, `labels` or `features`.

    `sample` holds the cells of the rows at the top, by which the columns are judged.
    """

    def __init__(self, path: str, grid: Grid, layout: Layout) -> None:
        self.name, self.separator, self.layout = printable(path), grid.separator, layout
        self.header = Header(self.name, grid.header, layout.columns)
        self.folder, self.path, self._grid = os.path.dirname(path), path, grid
        self._rest = self._tidy(grid)
        self._top = list(islice(self._rest, max(10, min(2000, _SAMPLE_CELLS // max(len(grid.header), 1)))))

    @property
    def sample(self) -> list[Cells]:
        return [cells for _, cells in self._top if not isinstance(cells, str)]

    def texts(self, place: int) -> list[str]:
        """A column's cells in `sample` that are not empty."""
        return [text for cells in self.sample if (text := as_text(cells[place]))]

    def require(self, role: str, purpose: str) -> int:
        """Give the place of a column that the table must have."""
        place = self.header.place(role)
        if place is None:
            raise self.lacks(role, purpose)
        return place

    def lacks(self, role: str, purpose: str) -> ForesiftError:
        return ForesiftError(
            f"{self.name} has no column named {self.layout.columns.get(role, role)!r}; its header reads "
            f"{self.header}. Say which column holds {purpose}, with --column {role}=NAME."
        )

    @cached_property
    def file_column(self) -> FileColumn | None:
        """The column whose files are found, or else one that looks as if it named files. It looks at the disk."""
        self._restore_first_row()
        header = self.header
        if stated := header.stated("path"):
            return self._fit(stated[0])
        usual = header.candidates("path")
        free = [place for place in header.places.values() if header.is_free(place)]
        named = [place for place in free if _mostly(FILE_OR_ADDRESS, self.texts(place)[:20])]
        ids = [place for place in free if _ID_NAME.fullmatch(header.names[place])]
        fitted = {place: self._fit(place) for place in dict.fromkeys([*usual, *named, *ids][:10])}
        for place, column in fitted.items():
            if column.found and (place in named or self._is_varied(place)):
                return column
        likely = [*named, *filter(self._is_varied, usual)]
        return fitted.get(likely[0]) if likely else None

    @cached_property
    def part_roles(self) -> tuple[str, ...]:
        """The roles of the columns that make a row a span, a box or both."""
        return self._time_roles + self._box_roles

    @cached_property
    def part_places(self) -> list[int]:
        return [self.require(role, role) for role in self.part_roles]

    @cached_property
    def _box_roles(self) -> tuple[str, ...]:
        return self._first_whole(_BOXES)

    @cached_property
    def _time_roles(self) -> tuple[str, ...]:
        """A start alone is a point in time only beside a box, or if the user named it."""
        is_point = self._box_roles or self.header.given("start")
        return self._first_whole([*_SPANS, ("start",)] if is_point else _SPANS)

    def _first_whole(self, sets: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
        """The first of these sets of roles that has all of its columns, unless they hold text such as dates."""
        for roles in sets:
            places = [place for role in roles if (place := self.header.place(role)) is not None]
            if len(places) == len(roles):
                measures = [as_measure(text) for text in self.texts(places[0])]
                if not measures or not all(map(math.isnan, measures)) or self.header.given(roles[0]):
                    return roles
        return ()

    def rows(self) -> Iterator[NumberedRow]:
        """Give each row's number, and its cells or the reason why it has none."""
        return chain(self._top, self._rest)

    def files(self) -> Iterator[TableRow]:
        """Give each row's file, undecoded, with its span or box."""
        column = self.file_column
        if column is None:
            raise self.lacks("path", "each file's path")
        group, sequence = self.header.place("group"), self.header.place("sequence")
        for count, (number, cells) in enumerate(self.rows(), 1):
            if isinstance(cells, str):
                yield self._failed(count, number, cells)
                continue
            written = self._written(cells, column.place, column.folder_place)
            id, path = self.row_id(cells, count), column.finder.find(written)
            site, burst = _text(cells, group), _text(cells, sequence)
            origin = Origin(path, site or None, sequence=burst or None, source=self.name)
            try:
                if path is None:
                    raise ItemError(self._no_file(written, column))
                item = Item(id, path, self._part(cells, path), origin=origin)
            except ItemError as error:
                item = Item(id, error=f"{self.name}, row {number}: {error}", origin=origin)
            yield TableRow(item, number, cells)

    def labels(self) -> Iterator[tuple[int, str, str]]:
        """Give the number, id and label of each row that has both."""
        places = (
            self.require("id", "the id in each item's verdict"),
            self.require("label", "each item's concept"),
        )
        for number, cells in self.rows():
            if not isinstance(cells, str):
                id, label = (as_text(cells[place]) for place in places)
                if id and label:
                    yield number, id, label

    def features(self) -> Iterator[TableRow]:
        """Give each row's cells as a `Row`."""
        columns, places = self.header.features, self.header.feature_places
        if not columns:
            raise ForesiftError(f"{self.name} has no feature columns, only {self.header}.")
        adjacent = places[-1] - places[0] == len(places) - 1
        pick = itemgetter(slice(places[0], places[-1] + 1)) if adjacent else itemgetter(*places)
        self._check_unnamed()
        numbers = NumberReader([pick(cells) for cells in self.sample], self.separator)
        group, sequence = self.header.place("group"), self.header.place("sequence")
        none: dict[str, str] = {}
        for count, (number, cells) in enumerate(self.rows(), 1):
            if isinstance(cells, str):
                yield self._failed(count, number, cells)
                continue
            (values, reasons), faults, texts = numbers.read(pick(cells)), none, none
            if reasons:
                faults = {
                    columns[index]: f"{self.name}, row {number}, column {columns[index]!r}: {reason}"
                    for index, reason in reasons.items()
                }
                texts = {columns[index]: as_text(cells[places[index]]) for index in reasons}
            site, burst = _text(cells, group), _text(cells, sequence)
            origin = Origin(group=site or None, sequence=burst or None, source=self.name, row=count)
            item = Item(self.row_id(cells, count), Row(columns, values, faults, texts), origin=origin)
            yield TableRow(item, number, cells)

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

    def _restore_first_row(self) -> None:
        """What was taken for the header is a row, if it names a file and at most a label besides."""
        names, first = self.header.names, self._grid.header
        if any(names[2:]) or self.header.candidates("path"):
            return
        for place, name in enumerate(names[:2]):
            if MEDIA_NAME.fullmatch(name) or (
                not self.header.candidates("label") and self._finder([name]).share([name])
            ):
                roles = ["label", "label", *names[2:]][: len(names)]
                roles[place] = "path"
                self.header = Header(self.name, roles, {})
                self._top.insert(0, (self._grid.header_row, first))
                return

    def _fit(self, place: int) -> FileColumn:
        """Try a column's names below those in a column of folders, if there is one, and then on their own."""
        tried = []
        for folder in (*(folder for folder in self.header.candidates("folder") if folder != place), None):
            names = [name for cells in self.sample if (name := self._written(cells, place, folder))]
            finder = self._finder(names)
            tried.append((finder.share(names), folder, finder))
        share, folder, finder = max(tried, key=itemgetter(0))
        return FileColumn(place, folder, finder, share >= 0.5)

    def _finder(self, names: Sequence[str]) -> Finder:
        """`--column folder=` may name a real folder, from the sheet or from here, in place of a column."""
        named = None if self.header.given("folder") else self.layout.columns.get("folder")
        folder = given_folder(self.folder, named)
        return Finder(folder) if folder else choose_finder(self.path, names)

    def _is_varied(self, place: int) -> bool:
        """Whether a column could name a file for each row. Rows of spans or boxes may well share one."""
        texts = self.texts(place)
        return len(set(texts)) > len(texts) / 2 or bool(texts and self.part_roles)

    def _written(self, cells: Cells, place: int, folder_place: int | None) -> str:
        folder, name = _text(cells, folder_place), as_text(cells[place])
        return f"{folder}/{name}" if folder and name else name

    def _part(self, cells: Cells, path: str) -> Part:
        texts = {role: as_text(cells[at]) for role, at in zip(self.part_roles, self.part_places, strict=True)}

        def measure(role: str) -> float:
            value = as_measure(texts[role], self.separator)
            if not math.isfinite(value):
                name = self.header.names[self.require(role, role)]
                unit = "seconds" if role in self._time_roles else "pixels"
                raise ItemError(f"{name!r} is {texts[role][:60]!r}. Give a number of {unit}.")
            return value

        part, filled = WHOLE, {role for role, text in texts.items() if not is_missing(text)}
        if filled.intersection(self._time_roles) and not STILL_NAME.fullmatch(path):
            start = end = measure("start")
            if "end" in filled:
                end = measure("end")
            elif "duration" in filled:
                end = round(start + measure("duration"), 9)
            check_span(start, end)
            part = Part(start, end)
        if filled.intersection(self._box_roles):
            part = replace(part, box=self._box(*map(measure, self._box_roles)))
        return part

    def _box(self, x: float, y: float, width: float, height: float) -> tuple[float, ...]:
        if "right" in self._box_roles:
            width, height = width - x, height - y
        if 0 < max(x, y, width, height) <= 1.001:
            raise ItemError("the box is given in fractions of the picture. Give it in pixels.")
        return tuple(round(value, 2) for value in (x, y, width, height))

    def _check_unnamed(self) -> None:
        """Numbers without a name are an index if they stand first. Anywhere else, a feature would be lost."""
        first, sample = min(self.header.places.values()), self.sample
        for place, name in enumerate(self.header.names):
            if not name and place > first and sample and all(looks_numeric(cells[place]) for cells in sample):
                raise ForesiftError(
                    f"{self.name}: column {place + 1} holds numbers but has no name. Name it."
                )

    @cached_property
    def _id_place(self) -> int | None:
        return next(iter(self.header.stated("id")), None)

    def row_id(self, cells: Cells, count: int) -> str:
        """The id of the row with this count, from 1."""
        own = _text(cells, self._id_place) if cells else ""
        return own or (f"{self.name}#{count}" if self.layout.name_tables else str(count))

    def _failed(self, count: int, number: int, reason: str) -> TableRow:
        error, origin = f"{self.name}, row {number}: {reason}", Origin(source=self.name, row=count)
        return TableRow(Item(self.row_id((), count), error=error, origin=origin), number)

    def _no_file(self, written: str, column: FileColumn) -> str:
        if not written:
            return f"the cell in column {self.header.names[column.place]!r} is empty."
        return f"there is no file {written[:300]}. A path must be absolute on this machine, or relative to the table."


def _text(cells: Cells, place: int | None) -> str:
    return "" if place is None else as_text(cells[place])


def _mostly(pattern: re.Pattern[str], texts: Sequence[str]) -> bool:
    return sum(bool(pattern.fullmatch(text)) for text in texts) > len(texts) / 2


def _too_wide(cells: Cells, width: int) -> str:
    extra = next(cell for cell in cells[width:] if not is_blank(cell))
    return (
        f"{as_text(extra)[:60]!r} stands past the header's {width} columns. Name every column, and put a "
        "cell that holds the separator in quotation marks."
    )
