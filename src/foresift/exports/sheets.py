"""Write rows of plain cells as CSV, xlsx or Parquet."""

from __future__ import annotations

import csv
import glob
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from foresift.errors import ForesiftError
from foresift.outputs import Output
from foresift.records import escape_formula

XLSX_ROWS = 1_048_576
TEXT, NUMBER, COUNT, DATE, TIME, MOMENT = "VARCHAR", "DOUBLE", "BIGINT", "DATE", "TIME", "TIMESTAMP"
Columns = dict[str, str]
"""Each column's name and its type, in DuckDB's words."""
Rows = Iterable[list[Any]]


def write_sheet(output: Output, columns: Columns, rows: Rows) -> None:
    with output.writing() as temporary:
        _WRITERS[output.path.suffix.lower()](temporary, columns, rows)


def _write_csv(
    path: Path, columns: Columns, rows: Rows, guard: Callable[[str], str] = escape_formula
) -> None:
    """Without the byte-order mark, Excel reads UTF-8 as its local encoding."""
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        file.write("\ufeff")
        writer = csv.writer(file)
        writer.writerow(columns)
        texts = [place for place, kind in enumerate(columns.values()) if kind == TEXT]
        for row in rows:
            for place in texts:
                if (cell := row[place]) and not cell[0].isalnum():
                    row[place] = guard(cell)
            writer.writerow(row)


def _write_xlsx(path: Path, columns: Columns, rows: Rows) -> None:
    from xlsxwriter import Workbook

    with path.open("wb") as file, Workbook(file, {"constant_memory": True, "use_zip64": True}) as book:
        sheet = book.add_worksheet("results")
        shapes = {DATE: "yyyy-mm-dd", TIME: "hh:mm:ss", MOMENT: "yyyy-mm-dd hh:mm:ss"}
        styles = [book.add_format({"num_format": shapes.get(kind, "General")}) for kind in columns.values()]
        for place, name in enumerate(columns):
            sheet.set_column(
                place, place, 32 if name in ("id", "file") else 19 if columns[name] == MOMENT else 14
            )
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, columns, book.add_format({"bold": True}))
        for number, row in enumerate(rows, 1):
            if number >= XLSX_ROWS:
                raise ForesiftError(
                    f"An xlsx sheet holds {XLSX_ROWS:,} rows at most. Write .csv or .parquet."
                )
            for place, cell in enumerate(row):
                if isinstance(cell, str):  # `write` would make formulas and links of some texts.
                    sheet.write_string(number, place, cell.encode(errors="backslashreplace").decode())
                elif cell is not None:
                    sheet.write(number, place, cell, styles[place])


def _write_parquet(path: Path, columns: Columns, rows: Rows) -> None:
    import duckdb

    with tempfile.TemporaryDirectory() as folder:
        _write_csv(plain := Path(folder, "table.csv"), columns, rows, guard=str)
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "temp_directory": folder,
            "threads": 1,
        }
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            table = database.read_csv(
                glob.escape(str(plain)),
                header=True,
                columns=columns,
                auto_detect=False,
                quotechar='"',
                escapechar='"',
            )
            table.write_parquet(made := os.path.join(folder, "table.parquet"))
        shutil.copyfile(made, path)


_WRITERS: dict[str, Callable[[Path, Columns, Rows], None]] = {
    ".csv": _write_csv,
    ".xlsx": _write_xlsx,
    ".parquet": _write_parquet,
}
SHEET_ENDINGS = tuple(_WRITERS)
