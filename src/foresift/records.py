"""Verdicts and events as bytes: JSON Lines, or CSV whose cells a spreadsheet will not run."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

Record = dict[str, Any]

VERDICT_COLUMNS = ("id", "time", "labels", "concept", "scores", "stage", "unfamiliar", "error", "version")
ADDED_COLUMNS = (
    *("status", "likeliest", "probability", "end", "box", "levels", "path", "group", "taken"),
    *("sequence", "subject", "zone", "concepts", "leaf_numbers", "origin"),
)
"""They stand last, after any `explanation`, so that the others keep their places."""
EVENT_COLUMNS = ("id", "label", "start", "end", "score", "error")
ADDED_EVENT_COLUMNS = (
    *("taken", "photos", "event", "source", "zone", "best", "snapshot"),
    *("path", "group", "box", "trouble", "origin"),
)

_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
_FORMULA_STARTS = ("=", "+", "-", "@")


def json_bytes(value: Any) -> bytes:
    """UTF-8 JSON on one line. A stray surrogate, as from a name that is not UTF-8, becomes a JSON escape."""
    return _to_json(value).encode(errors="backslashreplace")


@dataclass(frozen=True)
class JsonLines:
    header = b""

    def encode(self, records: Sequence[Record]) -> bytes:
        return b"".join(json_bytes(record) + b"\n" for record in records)


@dataclass(frozen=True)
class Csv:
    columns: tuple[str, ...]

    @property
    def header(self) -> bytes:
        return _rows([self.columns])

    def encode(self, records: Sequence[Record]) -> bytes:
        rows = map(_with_likeliest, records) if "likeliest" in self.columns else records
        return _rows([_cell(name, row.get(name)) for name in self.columns] for row in rows)


def is_output(first_line: bytes) -> bool:
    """Whether a file that starts with this line was written by `foresift run`."""
    if first_line.startswith(b'{"id": '):
        return b'"error": ' in first_line and (b'"unfamiliar": ' in first_line or b'"start": ' in first_line)
    return first_line.startswith(
        tuple(",".join(names).encode() for names in (VERDICT_COLUMNS, EVENT_COLUMNS))
    )


def _with_likeliest(record: Record) -> Record:
    """Add a verdict's likeliest leaf and its probability, as plain values."""
    scores = record.get("scores") or {}
    leaf = max(scores, key=scores.__getitem__, default=None)
    return {"likeliest": leaf, "probability": scores.get(leaf)} | record


def _rows(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def _cell(column: str, value: Any) -> str:
    if value is None:
        return ""
    if column == "labels":
        return "; ".join(map(escape_formula, value))
    return escape_formula(value) if isinstance(value, str) else _to_json(value)


def escape_formula(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would take for a formula."""
    risky = text.lstrip("'").lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))
    return f"'{text}" if risky else text
