"""Read a table's cells as text or as numbers, in the spellings that spreadsheets give them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from foresift.sources.item import Row

_GUARDED = re.compile(r"'+(?:\s*[=+\-@]|[\t\r])")
_SPACE = "\0\t\n\v\f\r \xa0\u2002\u2003\u2007\u2009\u200b\u200e\u200f\u202a\u202c\u202f\u3000\ufeff"
_QUANTITY = re.compile(r"\W{0,3}\d[\d.,' ]*(?:[eE][+-]?\d+)?\D{0,6}")
_GROUPING = " '\u2019\xa0\u202f\u2009"
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:[{group}{_GROUPING}]\d{{3}})+|(?:{indian}\d\d)+,\d{{3}}))"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    )
    for mark, group, indian in ((".", ",", ","), (",", ".", "(?!)"))
}
"""How a number may be written, for each decimal mark."""
_MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
_TRUTH = {"true": 1.0, "false": 0.0}
MARKS = dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "x"), True) | dict.fromkeys(
    ("0", "0.0", "0,0", "false", "no", "n"), False
)
"""How a flag may be written, in lower case."""


def as_text(cell: Any) -> str:
    """Give what the user wrote: 3.0 in a workbook is "3", and an apostrophe that guards a formula goes."""
    if isinstance(cell, str):
        text = cell.strip(_SPACE).encode(errors="replace").decode()
        return text[1:] if _GUARDED.match(text) else text
    if isinstance(cell, float):
        return "" if math.isnan(cell) else str(int(cell)) if cell.is_integer() else repr(cell)
    return "" if cell is None else str(cell)


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_missing(text: str) -> bool:
    """Whether a cell is empty, or says so as R, pandas, Excel or a database does."""
    return text.casefold() in _MISSING


def as_measure(cell: Any, separator: str = "") -> float:
    """Read seconds or pixels, as in 1.5, 1,5 or 0:01:30.5. NaN if the cell holds no such thing.

    The mark in 1,025 is a decimal one, unless commas are the table's `separator` too.
    """
    total = 0.0
    for part in as_text(cell).split(":", 2):
        readings = _readings(part)
        marks = ".," if separator == "," or "," not in part else ",."
        total = 60 * total + next((readings[mark] for mark in marks if mark in readings), math.nan)
    return total


def row_of(columns: tuple[str, ...], cells: Sequence[Any]) -> Row:
    """Make a row of Python values, such as a dict's or a data frame's."""
    values = np.array([_as_number(cell) for cell in cells], dtype=np.float64)
    bad = {columns[place]: cells[place] for place in np.flatnonzero(~np.isfinite(values)).tolist()}
    faults = {
        name: f"Column {name!r} holds {cell!r:.60}, which is no finite number." for name, cell in bad.items()
    }
    return Row(columns, values, faults, {name: as_text(cell) for name, cell in bad.items()})


def _as_number(cell: Any) -> float:
    try:
        return float(_TRUTH.get(cell.lower(), cell) if isinstance(cell, str) else cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def looks_numeric(cell: Any) -> bool:
    return bool(_readings(cell)) if isinstance(cell, str) else isinstance(cell, int | float | Decimal)


def looks_like_quantity(cell: Any) -> bool:
    """Whether a cell holds a number, even one that cannot be read as it stands, such as "12 mm" or "45%"."""
    return looks_numeric(cell) or bool(_QUANTITY.fullmatch(as_text(cell)[:100]))


def _readings(cell: str) -> dict[str, float]:
    """Give the value of a text under each decimal mark that it could be written with."""
    text = as_text(cell).replace("\u2212", "-")
    return {
        mark: float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(",", "."))
        for mark, spelling in _SPELLINGS.items()
        if spelling.fullmatch(text)
    }


class NumberReader:
    """Reads the feature cells of one table.

    Most numbers show their own decimal mark. One such as 1,234 does not: it follows the other numbers of its
    column in `sample`, or else those of the whole sample, and is a fault if they do not settle it.
    """

    def __init__(self, sample: Sequence[Sequence[Any]], separator: str) -> None:
        self._sample = sample
        self._column_marks: dict[int, set[str]] = {}
        self._expects_commas = separator == ";"
        self._mark = "."
        self._irregular: set[int] = set()  # Columns that have held text, and are read apart from the others.
        self._read_text = lru_cache(4096)(self._read_cell)
        texts = [cell for cells in sample for cell in cells if isinstance(cell, str)]
        # Pixels and counts repeat a few values, and looking one up is several times quicker than parsing it.
        self._parse = lru_cache(4096)(float) if len(set(texts)) < min(len(texts) / 10, 2048) else float
        if self._expects_commas or any("," in cell for cell in texts):
            self._mark = "".join(self._table_marks) if len(self._table_marks) == 1 else ""

    def read(self, cells: Sequence[Any]) -> tuple[np.ndarray, dict[int, str]]:
        """Give a row's values, with NaN for each cell that is no finite number, and what is wrong there."""
        plain = list(cells) if self._irregular else cells
        for column in self._irregular:
            plain[column] = "0"  # type: ignore[index]
        values, faults = self._read_at_once(plain), {}
        columns: Sequence[int] = range(len(cells)) if values is None else tuple(self._irregular)
        values = np.empty(len(cells)) if values is None else values
        for column in columns:
            cell = cells[column]
            value = self._read_text(cell, column) if isinstance(cell, str) else self._read_cell(cell, column)
            values[column] = np.nan if isinstance(value, str) else value
            if isinstance(value, str):
                faults[column] = value
        if 0 < len(faults) < len(cells) / 2:
            self._irregular.update(faults)
        return values, faults

    def _read_at_once(self, cells: Sequence[Any]) -> np.ndarray | None:
        try:
            text = "\n".join(cells)
        except TypeError:
            text = "\n".join([cell for cell in cells if isinstance(cell, str)])
        if "_" in text or ("." in text and self._mark != "."):
            return None
        try:
            plain = [cell.replace(",", ".") for cell in cells] if self._mark == "," else cells
            values = np.fromiter(map(self._parse, plain), np.float64, len(cells))
        except (ValueError, TypeError, AttributeError, OverflowError):
            return None
        return values if np.count_nonzero(np.isfinite(values)) == len(values) else None

    def _read_cell(self, cell: Any, column: int) -> float | str:
        if is_blank(cell):
            return "the cell is empty. Put a number in it, or delete the row."
        if isinstance(cell, int | float | Decimal):
            readings = {".": float(Decimal(cell))}
        elif isinstance(cell, str) and self._mark == "." and _is_plain(cell):
            readings = {".": float(cell)}
        elif (word := as_text(cell).lower()) in _TRUTH:
            return _TRUTH[word]
        else:
            readings = _readings(cell) if isinstance(cell, str) else {}
        seen = repr(str(cell)[:60])
        if not readings or not all(map(math.isfinite, readings.values())):
            return f"{seen} is not a number. Put a number there, or delete the row or the column."
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        marks = self._marks_of(column) or self._table_marks
        if not marks and "." in cell and not self._expects_commas:
            return readings["."]
        if len(marks) == 1:
            return readings[next(iter(marks))]
        low, high = sorted(readings.values())
        return (
            f"{seen} could be {low:g} or {high:g}. Write it without a thousands mark, or with four decimals."
        )

    def _marks_of(self, column: int) -> set[str]:
        if column not in self._column_marks:
            texts = {cell for cells in self._sample if isinstance(cell := cells[column], str)}
            found = (_readings(text) for text in texts if "," in text or "." in text)
            self._column_marks[column] = {
                mark for readings in found if len(readings) == 1 for mark in readings
            }
        return self._column_marks[column]

    @cached_property
    def _table_marks(self) -> set[str]:
        return set().union(*map(self._marks_of, range(len(self._sample[0]) if self._sample else 0)))


def _is_plain(text: str) -> bool:
    return text.strip().removeprefix("-").replace(".", "", 1).isdecimal()
