"""Stream the rows of a Parquet file through DuckDB, which may read that one file and nothing else."""

from __future__ import annotations

import glob
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import duckdb

from foresift.errors import ForesiftError
from foresift.sources.media.formats import printable
from foresift.sources.tables.headers import check_width

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,
}
_TABLE = "read_parquet($file, hive_partitioning = false, binary_as_string = true)"
_NUMBERS = ("float", "double", "decimal", "boolean", "int")
_BATCH_CELLS = 200_000


@contextmanager
def open_parquet(name: str, content: str | bytes) -> Iterator[tuple[list[str], Iterator[Sequence[Any]]]]:
    """Give the column names and the rows. A list of numbers `colour` becomes `colour.0`, `colour.1`, ..."""
    with ExitStack() as stack:
        if isinstance(content, bytes) or printable(content) != content:  # DuckDB takes only a UTF-8 path.
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "table.parquet")
            copy.write_bytes(content if isinstance(content, bytes) else Path(content).read_bytes())
            content = str(copy)
        file = {"file": glob.escape(os.path.abspath(content))}
        database = stack.enter_context(duckdb.connect(config=_SETTINGS))
        database.execute("SET enable_progress_bar = false")
        try:
            header, expressions = _columns(name, database, file)
            database.execute(f"SELECT {', '.join(expressions)} FROM {_TABLE}", file)
        except (duckdb.Error, UnicodeError) as error:
            raise _damaged(name, error) from error
        yield header, _rows(name, database, max(1, _BATCH_CELLS // len(header)))


def _columns(
    name: str, database: duckdb.DuckDBPyConnection, file: dict[str, str]
) -> tuple[list[str], list[str]]:
    """Name each column and say how to select it: by position, so that no name ever becomes SQL."""
    types = [row[1].lower() for row in database.execute(f"DESCRIBE FROM {_TABLE}", file).fetchall()]
    header: list[str] = []
    expressions: list[str] = []
    for place, (column, type_) in enumerate(zip(_names(database, file), types, strict=True), 1):
        is_number = type_.partition("(")[0].rstrip("[]0123456789").removesuffix("eger").endswith(_NUMBERS)
        if is_number and type_.endswith("]") and type_.count("[") == 1:
            [(width,)] = database.execute(f"SELECT max(len(#{place})) FROM {_TABLE}", file).fetchall()
            check_width(name, len(header) + (width or 0))
            header += [f"{column}.{index}" for index in range(width or 0)]
            expressions += [f"#{place}[{index + 1}]" for index in range(width or 0)]
        else:
            header.append(column)
            expressions.append(f"#{place}" if is_number else f"#{place}::VARCHAR")
    check_width(name, len(header))
    return header, expressions


def _names(database: duckdb.DuckDBPyConnection, file: dict[str, str]) -> list[str]:
    """Read the names from the file's schema, as DuckDB would rename a duplicate."""
    names, inner = [], 0
    schema = database.execute("SELECT name, num_children FROM parquet_schema($file)", file).fetchall()
    for column, children in schema[1:]:
        if inner:
            inner -= 1
        else:
            names.append(column)
        inner += children or 0
    return names


def _rows(name: str, database: duckdb.DuckDBPyConnection, batch: int) -> Iterator[Sequence[Any]]:
    try:
        while rows := database.fetchmany(batch):
            yield from rows
    except (duckdb.Error, UnicodeError) as error:
        raise _damaged(name, error) from error


def _damaged(name: str, error: Exception) -> ForesiftError:
    return ForesiftError(f"{name} is a damaged Parquet file, or one cut short: {str(error).splitlines()[0]}")
