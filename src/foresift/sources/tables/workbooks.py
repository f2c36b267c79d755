"""Read the sheet of a workbook that holds the table."""

from __future__ import annotations

import logging
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, BinaryIO

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from foresift.errors import ForesiftError
from foresift.sources.tables.headers import HEADER_ROWS, header_fit

log = logging.getLogger(__name__)

MAX_WORKBOOK_BYTES = 1_000_000_000
MAX_SHEET_CELLS = 25_000_000

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d{1,10})"[^<>]*(?<!/)>')


def read_worksheet(name: str, file: BinaryIO) -> Iterator[tuple[int, Sequence[Any]]]:
    """Give the numbered rows of the first visible sheet that names our columns, or else has any cells."""
    try:
        if zipfile.is_zipfile(file):
            _check_size(name, file)
        file.seek(0)
        sheet = _choose(name, CalamineWorkbook.from_filelike(file))
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise ForesiftError(
            f"{name} cannot be read as a workbook ({error}). Save it again as .xlsx, without a password."
        ) from error
    return _rows(sheet)


def _check_size(name: str, file: BinaryIO) -> None:
    """A sheet is loaded as one rectangle, so a single far cell in a small file could fill the memory."""
    with zipfile.ZipFile(file) as archive:
        parts = [part for part in archive.infolist() if part.filename.lower().endswith((".xml", ".bin"))]
        if (size := sum(part.file_size for part in parts)) > MAX_WORKBOOK_BYTES:
            raise ForesiftError(
                f"{name} unpacks to {size:,} bytes, over the limit of {MAX_WORKBOOK_BYTES:,} for a workbook. "
                "Save it as CSV or Parquet."
            )
        for part in parts:
            height = width = 0
            with archive.open(part) as xml:
                tail = b""
                while block := xml.read(1 << 20):
                    if cells := _FILLED_CELL.findall(tail + block):
                        letters, numbers = zip(*cells, strict=True)
                        width = max(width, *map(_column_number, set(letters)))
                        height = max(height, *map(int, set(numbers)))
                    tail = block[-200:]
            if height * width > MAX_SHEET_CELLS:
                raise ForesiftError(
                    f"{name} has a sheet of {height:,} rows by {width:,} columns, over the limit of "
                    f"{MAX_SHEET_CELLS:,} cells. Delete stray cells, or save it as CSV or Parquet."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _choose(name: str, workbook: CalamineWorkbook) -> CalamineSheet:
    chosen, best = None, (0, False)
    rivals: list[str] = []
    for about in workbook.sheets_metadata:
        if about.typ != SheetTypeEnum.WorkSheet or about.visible != SheetVisibleEnum.Visible:
            continue
        sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=True)
        if not sheet.height:
            continue
        named, aligned, _ = header_fit([cells for _, cells in islice(_rows(sheet), HEADER_ROWS)])
        if chosen is None or (named, aligned > 0) > best:
            chosen, best, rivals = sheet, (named, aligned > 0), []
        elif (named, aligned > 0) == best:
            rivals.append(repr(about.name))
    if chosen is None:
        raise ForesiftError(f"{name} has no visible sheet with anything in it.")
    if rivals:
        log.warning("%s: only the sheet %r is read, not %s.", name, chosen.name, ", ".join(rivals))
    return chosen


def _rows(sheet: CalamineSheet) -> Iterator[tuple[int, Sequence[Any]]]:
    """Cells merged down a column each get the value that a spreadsheet shows across them."""
    left = sheet.start[1] if sheet.start else 0
    merges = {(top, column - left): bottom for (top, column), (bottom, _) in sheet.merged_cell_ranges or []}
    carried: dict[int, tuple[int, Any]] = {}
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for index, cells in enumerate(rows):
        for column in range(len(cells)) if merges else ():
            if (index, column) in merges:
                carried[column] = merges[index, column], cells[column]
            elif column in carried and index <= carried[column][0]:
                cells[column] = carried[column][1]
        yield index + 1, [cell.value if isinstance(cell, CellError) else cell for cell in cells]
