"""One row for each item and label, in plain cells, as CSV, xlsx or Parquet."""

from __future__ import annotations

import csv
import glob
import logging
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from foresift.errors import ForesiftError, UsageError
from foresift.exports.results import Result, Results
from foresift.files import replacing
from foresift.records import as_text
from foresift.sources.live.address import is_address
from foresift.sources.media.metadata import read_capture

log = logging.getLogger(__name__)

DEFAULT_GAP = 60.0
"""Seconds. It also joins the bursts of cameras that record only minutes."""
XLSX_ROWS = 1_048_576
_TEXT, _NUMBER = "VARCHAR", "DOUBLE"
_Columns = dict[str, str]
_Rows = Iterable[list[Any]]


def write_table(results: Results, output: Path, gap: float | None) -> str:
    columns = _columns(results)
    with closing(sqlite3.connect("")) as files, replacing(output) as temporary:
        _find_sequences(results, files, DEFAULT_GAP if gap is None else gap)
        rows = (
            [row.get(name) for name in columns] for result in results for row in _rows(results, result, files)
        )
        _WRITERS[output.suffix.lower()](temporary, columns, rows)
    return f"Wrote {results.count:,} items to {output}."


def check_ending(output: Path) -> None:
    if output.suffix.lower() not in _WRITERS:
        raise UsageError(f"The table {output} must end in .csv, .xlsx or .parquet.")


def _columns(results: Results) -> _Columns:
    """Each column's name and its type, in DuckDB's words."""
    columns = dict.fromkeys(("id", "file", "group"), _TEXT) | {
        "date": "DATE",
        "time": "TIME",
        "sequence": _TEXT,
    }
    part = ["start", "end"] * results.has_times + ["x", "y", "width", "height"] * results.has_boxes
    columns |= dict.fromkeys(part, _NUMBER) | {"status": _TEXT, "label": _TEXT, "confidence": _NUMBER}
    for level in range(1, max(results.depth, 1) + 1):
        columns |= {f"level_{level}": _TEXT, f"confidence_{level}": _NUMBER}
    return columns | {"likeliest": _TEXT, "probability": _NUMBER, "error": _TEXT}


def _find_sequences(results: Results, files: sqlite3.Connection, gap: float) -> None:
    """Fill `files` with each file's time, and number the sequences of each group in the order of their start."""
    files.executescript(
        "CREATE TABLE captures (file PRIMARY KEY, grp, camera, taken, seconds);"
        "CREATE TABLE sequences (file PRIMARY KEY, name);"
    )
    missing = 0
    for path, (first, *others) in results.by_file():
        missing += not os.path.exists(path)
        if (capture := read_capture(path)).taken is not None:
            seconds = max(each.verdict.end or each.verdict.time or 0.0 for each in (first, *others))
            about = (first.file, first.group, capture.camera, capture.taken.isoformat(), seconds)
            files.execute("INSERT OR IGNORE INTO captures VALUES (?,?,?,?,?)", about)
    if missing:
        log.warning("%d of the files are no longer where the run read them, so they have no time.", missing)
    current, count = None, 0
    latest: dict[str | None, tuple[str, datetime]] = {}  # Each camera's last sequence, and when it ended.
    for file, group, camera, text, seconds in files.execute(
        "SELECT * FROM captures ORDER BY grp, taken, file"
    ):
        if group != current:
            current, count, latest = group, 0, {}
        taken = datetime.fromisoformat(text)
        name, ended = latest.get(camera, ("", taken))
        if not name or (taken - ended).total_seconds() > gap:
            name = f"{group}-{(count := count + 1)}"
        latest[camera] = name, max(ended, taken + timedelta(seconds=seconds))
        files.execute("INSERT INTO sequences VALUES (?,?)", (file, name))


def _rows(results: Results, result: Result, files: sqlite3.Connection) -> Iterator[dict[str, Any]]:
    verdict, likeliest = result.verdict, result.verdict.likeliest
    row: dict[str, Any] = {
        "id": verdict.id,
        "file": result.file,
        "group": result.group,
        "error": verdict.error,
    }
    query = "SELECT taken, name FROM captures JOIN sequences USING (file) WHERE file = ?"
    taken, sequence = files.execute(query, (result.file,)).fetchone() or (None, None)
    with suppress(OverflowError, OSError, ValueError):
        if taken is not None or (is_address(verdict.id) and verdict.time is not None):
            offset = verdict.time or 0.0
            moment = (
                datetime.fromisoformat(taken) + timedelta(seconds=offset)
                if taken
                else datetime.fromtimestamp(offset)
            )
            row |= {"date": moment.date(), "time": moment.time().replace(microsecond=0)}
    row |= {
        "sequence": result.sequence or sequence or verdict.sequence,
        "start": verdict.time,
        "end": verdict.end,
    }
    row |= zip(("x", "y", "width", "height"), verdict.box or (), strict=False)
    row |= {
        "status": verdict.status,
        "likeliest": likeliest,
        "probability": verdict.scores.get(likeliest or ""),
    }
    concepts = results.concepts(verdict)
    if verdict.status == "ignored" and verdict.levels:
        leaf = max(verdict.levels, key=len)
        concepts = [(None, tuple(leaf.split("/")), verdict.levels[leaf])]
    for label, concept, confidence in concepts or [(None, (), None)]:
        own: dict[str, Any] = {"label": label, "confidence": confidence}
        for level, name in enumerate(concept, 1):
            own[f"level_{level}"] = name
            own[f"confidence_{level}"] = (
                confidence if level == len(concept) else verdict.levels.get("/".join(concept[:level]))
            )
        yield row | own


def _write_csv(path: Path, columns: _Columns, rows: _Rows, guard: Callable[[str], str] = as_text) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([guard(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _write_xlsx(path: Path, columns: _Columns, rows: _Rows) -> None:
    from xlsxwriter import Workbook

    with path.open("wb") as file, Workbook(file, {"constant_memory": True, "use_zip64": True}) as book:
        sheet = book.add_worksheet("results")
        shapes = {"DATE": "yyyy-mm-dd", "TIME": "hh:mm:ss"}
        styles = [book.add_format({"num_format": shapes.get(kind, "General")}) for kind in columns.values()]
        for place, name in enumerate(columns):
            sheet.set_column(place, place, 32 if name in ("id", "file") else 14)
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


def _write_parquet(path: Path, columns: _Columns, rows: _Rows) -> None:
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


_WRITERS: dict[str, Callable[[Path, _Columns, _Rows], None]] = {
    ".csv": _write_csv,
    ".xlsx": _write_xlsx,
    ".parquet": _write_parquet,
}
