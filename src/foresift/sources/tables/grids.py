"""Read the cells of delimited text, workbooks, Parquet and JSON, row by row, without judging them."""

from __future__ import annotations

import csv
import io
import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

from foresift.errors import ForesiftError, ItemError
from foresift.sources.media.formats import HEAD_BYTES, identify, open_file, printable, refusal
from foresift.sources.tables.headers import HEADER_ROWS, MAX_COLUMNS, find_header, header_fit

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

log = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 16_000_000
MAX_DOCUMENT_BYTES = 1_000_000_000
_ENCODING_SAMPLE = 1 << 24
"""Bytes from which the encoding is told, so that a table of any size is streamed."""
_SEPARATORS = ("\t", ";", "|", ",", " ")
_AUDACITY_LABEL = re.compile(
    r"(?:\d+[.,]\d{6}\t){2}[^\t]*\s*"
    r"|(?:\d+(?:[.,]\d+)?\t){2}(?!(?:label|id|group)\s*$)[^\W\d][^\t]*(?:\t[01]\.\d+\s*)?",
    re.IGNORECASE,
)
"""A track has no header, and BirdNET adds a confidence. A line after a backslash holds a label's frequencies."""
_QUOTED = re.compile(r'"(?:[^"]|"")*"')

Cells = Sequence[Any]
NumberedRow = tuple[int, "Cells | str"]
"""A row's number as a spreadsheet shows it, with its cells or with the reason why it has none."""


@dataclass(frozen=True)
class Grid:
    """A table's header and the rows below it. `separator` is empty unless the table is delimited text.

    `header_row` is the header's own number.
    """

    header: Cells
    rows: Iterator[NumberedRow]
    header_row: int = 0
    separator: str = ""


@contextmanager
def open_grid(name: str, content: str | bytes) -> Iterator[Grid]:
    """Open a table from its path or its bytes. The format is told by content; `name` is for messages."""
    with _opened(name, content) as file:
        head = file.read(HEAD_BYTES)
        file.seek(0)
        if head.startswith(b"PAR1"):
            from foresift.sources.tables.parquet import open_parquet

            with open_parquet(name, content) as (header, rows):
                yield Grid(header, enumerate(rows, 1))
        elif head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            from foresift.sources.tables.workbooks import read_worksheet

            yield Grid(*_below_header(name, read_worksheet(name, file)))
        elif (
            not head
            or identify(head)
            or re.match(rb"\s*<(?:!doctype|html)|version https", head, re.IGNORECASE)
        ):
            raise ForesiftError(f"{name}: {refusal(head, 'a table')}")
        else:
            text = _open_text(name, file)
            is_json = any(re.match(r'\s*\[?\s*\{\s*(?:"|$)', line) for line in islice(_lines(name, text), 5))
            yield _json_grid(name, text) if is_json else _delimited_grid(name, text)


def read_text(path: str) -> str:
    """Give all the text of a file that cannot be read row by row."""
    name = printable(path)
    with _opened(name, path) as file:
        if file.seek(0, io.SEEK_END) > MAX_DOCUMENT_BYTES:
            raise ForesiftError(f"{name} is over the limit of {MAX_DOCUMENT_BYTES:,} bytes. Split it.")
        file.seek(0)
        return "".join(_lines(name, _open_text(name, file), MAX_DOCUMENT_BYTES))


def read_json(path: str) -> Any:
    """Give the document in a JSON file, or None if it holds JSON Lines or other text."""
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data" or not re.match(r"\s*[\[{]", text):
            return None
        raise ForesiftError(f"{printable(path)} is damaged JSON, or was cut short: {error}.") from error


def _opened(name: str, content: str | bytes) -> BinaryIO:
    try:
        return open_file(content)
    except ItemError as error:
        raise ForesiftError(f"{name}: {error}") from error


def decode(content: bytes) -> CharsetMatch | None:
    """Decode UTF-8, UTF-16 or Windows-1252. `str()` of the result is the text.

    The library judges by one character, and so takes the first encoding that is valid. Judging by more, it takes
    a table in UTF-8 with a few Chinese names for Windows-1252, because tables do not look like prose.
    """
    from charset_normalizer import from_bytes

    return from_bytes(
        content, steps=1, chunk_size=1, cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"]
    ).best()


def _open_text(name: str, file: BinaryIO) -> TextIO:
    start = file.read(_ENCODING_SAMPLE)
    while not start[-1:].isascii() and len(start) < 2 * _ENCODING_SAMPLE and (more := file.read(4)):
        start += more  # So that the sample ends with a whole character.
    match = decode(start)
    if match is None:
        raise ForesiftError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8.")
    if match.encoding == "cp1252" and (word := re.search(r"\w{0,20}[^\0-\x7f]{1,20}\w{0,20}", str(match))):
        log.warning("%s is read as Windows-1252. If %r looks wrong, save it as CSV UTF-8.", name, word[0])
    file.seek(0)
    return io.TextIOWrapper(file, match.encoding, newline="")


def _lines(name: str, text: TextIO, longest: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
    text.seek(0)
    try:
        while line := text.readline(longest + 1):
            if len(line) > longest:
                raise ForesiftError(f"{name} has a line over the limit of {longest:,} characters.")
            yield line.lstrip("\ufeff").rstrip("\x1a")
    except UnicodeError as error:
        raise ForesiftError(f"{name} mixes text encodings ({error}). Save it as CSV UTF-8.") from error


def _delimited_grid(name: str, text: TextIO) -> Grid:
    """The separator is the one under which a row names our columns and the rows below it line up."""
    top = list(islice(_uncommented(_lines(name, text)), HEADER_ROWS))
    if top and _AUDACITY_LABEL.fullmatch(top[0]):
        labels = (
            (number, cells[:3]) for number, cells in _tab_records(_lines(name, text)) if cells[0] != "\\"
        )
        return Grid(["start", "end", "label"], labels)
    if any("\tBegin Time (s)\t" in line for line in top):
        return Grid(*_below_header(name, _tab_records(_lines(name, text))), "\t")
    separator = max(_SEPARATORS, key=lambda mark: header_fit([_split(line, mark) for line in top]))
    records = _records(name, _uncommented(_lines(name, text)), separator)
    return Grid(*_below_header(name, records), separator)


def _tab_records(lines: Iterator[str]) -> Iterator[tuple[int, Cells]]:
    """Raven and Audacity write a quotation mark as it was typed. Only a spreadsheet puts a cell between two."""
    for number, line in enumerate(lines, 1):
        cells = line.rstrip("\r\n").split("\t")
        yield number, [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in cells]


def _uncommented(lines: Iterator[str]) -> Iterator[str]:
    """Take off the "# " that numpy.savetxt puts before a header, but not that of "# of legs"."""
    return chain([re.sub(r"^# (?!of )", "", next(lines, ""))], lines)


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]


def _records(name: str, lines: Iterable[str], separator: str) -> Iterator[tuple[int, Cells]]:
    """A line of bare numbers is split directly, in half the time. A quoted cell may go on over the next lines."""
    number, lines = 0, iter(lines)
    try:
        for number, line in enumerate(lines, 1):
            if '"' in line or " " in line or len(line) > csv.field_size_limit():
                yield (
                    number,
                    next(
                        csv.reader(
                            chain([line], lines), delimiter=separator, skipinitialspace=True, strict=True
                        )
                    ),
                )
            else:
                yield number, line.rstrip("\r\n").split(separator)
    except csv.Error as error:
        raise ForesiftError(
            f'{name}, row {number} cannot be split into cells ({error}). Look for a quotation mark (") '
            "that is not closed, or save the table again from a spreadsheet."
        ) from error


def _below_header(name: str, rows: Iterator[tuple[int, Cells]]) -> tuple[Cells, Iterator[NumberedRow], int]:
    top = list(islice(rows, HEADER_ROWS))
    index = find_header([cells for _, cells in top])
    if index is None:
        raise ForesiftError(
            f"{name} has no header in its first {HEADER_ROWS} rows. Name the columns in row 1."
        )
    return top[index][1], chain(top[index + 1 :], rows), top[index][0]


def _json_grid(name: str, text: TextIO) -> Grid:
    keys: dict[str, None] = {}
    first_fault = ""
    for number, record in _objects(name, text):
        if isinstance(record, str):
            first_fault = first_fault or f"{name}, row {number}: {record}"
        else:
            keys.update(dict.fromkeys(record))
        if len(keys) > MAX_COLUMNS:
            break
    if not keys:
        raise ForesiftError(first_fault or f"{name} holds only empty objects.")
    rows = (
        (number, record if isinstance(record, str) else [record.get(key) for key in keys])
        for number, record in _objects(name, text)
    )
    return Grid(list(keys), rows)


def _objects(name: str, text: TextIO) -> Iterator[tuple[int, dict[str, Any] | str]]:
    for number, line in enumerate(_lines(name, text), 1):
        if line.strip():
            yield number, parse_object(line)


def parse_object(text: str | bytes) -> dict[str, Any] | str:
    """Give the cells of one JSON object by column, or the reason why `text` is no such object."""
    try:
        record = json.loads(text, parse_float=Decimal, object_pairs_hook=_columns_of)
    except (ValueError, ArithmeticError, RecursionError) as error:
        return f"this is not a JSON object ({getattr(error, 'msg', error)}). Write one whole object a line."
    return record if isinstance(record, dict) else "this is JSON, but no object. Write one object a line."


def _columns_of(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Spread a list of numbers such as `colour` over the columns `colour.0`, `colour.1`, ..."""
    cells: dict[str, Any] = {}
    for key, value in pairs:
        is_vector = isinstance(value, list | tuple) and value and not isinstance(value[0], str | list | dict)
        for column, cell in ((f"{key}.{i}", x) for i, x in enumerate(value)) if is_vector else [(key, value)]:
            if column in cells:
                raise ValueError(f"the key {column!r} appears twice")
            cells[column] = cell
    return cells
