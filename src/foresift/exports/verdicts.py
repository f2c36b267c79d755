"""Read back the verdicts or events that `run` wrote, as JSON Lines or as a table that a spreadsheet may have saved."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Required

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from foresift.errors import ForesiftError, first_fault
from foresift.records import Record, escape_formula
from foresift.sources.folders import TABLE_ENDINGS
from foresift.sources.tables import cells
from foresift.sources.tables.grids import MAX_LINE_CHARACTERS, open_grid

log = logging.getLogger(__name__)

_JSON_COLUMNS = ("scores", "levels", "box", "subject", "origin", "concepts", "leaf_numbers")
_NUMBER_COLUMNS = ("time", "start", "end", "score", "stage", "photos")


@with_config(ConfigDict(allow_inf_nan=False, extra="allow"))
class _Keys(TypedDict, total=False):
    """The types that the exports rely on."""

    id: Required[str]
    labels: list[str]
    concept: str | None
    scores: dict[str, float]
    levels: dict[str, float]
    unfamiliar: bool
    error: str | None
    time: float | None
    end: float | None
    box: tuple[float, float, float, float] | None
    subject: Annotated[list[float], Field(min_length=4, max_length=4)] | None
    concepts: list[str] | None
    leaf_numbers: list[int] | None
    path: str | None
    group: str | None
    photos: int | None


_CHECK = TypeAdapter(_Keys).validator


class VerdictFile:
    """Gives each line as a verdict's record. An event becomes that of a verdict on its span, with `is_event` set."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise ForesiftError(f"There is no file {path}. Give the output of `foresift run`.")
        self.path = path
        self._line = 0

    def __iter__(self) -> Iterator[Record]:
        is_table = self.path.suffix.lower() in set(TABLE_ENDINGS) - {".jsonl", ".ndjson"}
        try:
            for record in self._rows() if is_table else self._lines():
                yield record if "labels" in record else _CHECK.validate_python(_from_event(record))
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise self.fault(error) from None

    def fault(self, error: Exception) -> ForesiftError:
        """The error for the line that was given last."""
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        if isinstance(error, ValidationError):
            reason = first_fault(error.errors())
        return ForesiftError(
            f"{self.path}, line {self._line}, is no verdict ({reason}). Give what `foresift run` wrote."
        )

    def _lines(self) -> Iterator[Any]:
        with self.path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
            while line := file.readline(MAX_LINE_CHARACTERS):
                self._line += 1
                try:
                    # Only Python's own parser takes a stray surrogate.
                    yield (
                        _CHECK.validate_python(json.loads(line))
                        if "\\u" in line
                        else _CHECK.validate_json(line)
                    )
                except ValueError:
                    if self._line > 1 and not line.endswith("\n") and not file.read(1):
                        self._warn_of_half_line()
                    elif line.strip():
                        raise

    def _rows(self) -> Iterator[Record]:
        with open_grid(str(self.path), str(self.path)) as grid:
            header = [cells.as_text(name).lower() for name in grid.header]
            for self._line, row in grid.rows:
                if isinstance(row, str) or (grid.separator and 0 < len(row) < len(header)):
                    if next(grid.rows, None) is not None:
                        raise ValueError(row if isinstance(row, str) else "it has too few cells")
                    self._warn_of_half_line()
                elif not all(map(cells.is_blank, row)):
                    yield _CHECK.validate_python(
                        _from_cells(dict(zip(header, row, strict=False)), grid.separator)
                    )

    def _warn_of_half_line(self) -> None:
        log.warning("%s ends in half a line, which is left out.", self.path)


def _from_event(event: Record) -> Record:
    """An event of `photos` has the times of day as its start and end, so only its length is kept."""
    label, start, end, error = map(event.get, ("label", "start", "end", "error"))
    if label is None and not (error or event.get("trouble")):
        raise KeyError("labels")
    if event.get("photos"):
        start, end = None, start and end and end - start
    if event.get("trouble"):
        error = f"The camera was {event['trouble']}."
    said = {"labels": [label], "concept": label, "scores": {label: event["score"]}} if label else {}
    return {
        "labels": [],
        **event,
        **said,
        "time": start,
        "end": end,
        "stage": 1,
        "error": error,
        "origin": event.get("origin") or {},
        "is_event": True,
    }


def _from_cells(row: dict[str, Any], separator: str) -> Record:
    record: Record = {}
    for name, cell in row.items():
        if not (text := cell if isinstance(cell, str) else cells.as_text(cell)):
            if name in ("path", "stage"):
                record[name] = None
        elif name in _NUMBER_COLUMNS:
            record[name] = cells.as_measure(cell, separator)
        else:
            record[name] = json.loads(text) if name in _JSON_COLUMNS else _plain(text)
    if "labels" in row:
        record["labels"] = _split_labels(cells.as_text(row["labels"]), record.get("scores", {}))
    if record.get("status"):  # A spreadsheet writes true and false in its own language.
        record["unfamiliar"] = record["status"] == "unfamiliar"
    return record


def _plain(cell: str) -> str:
    """Undo `escape_formula`."""
    return cell[1:] if cell.startswith("'") and escape_formula(cell[1:]) == cell else cell


def _split_labels(cell: str, scores: dict[str, float]) -> list[str]:
    """A name may hold the separator, but every label is among the scores."""
    labels, pieces = [], cell.split("; ") if cell else []
    while pieces:
        whole = (n for n in range(len(pieces), 0, -1) if _plain("; ".join(pieces[:n])) in scores)
        count = next(whole, 1)
        labels.append(_plain("; ".join(pieces[:count])))
        del pieces[:count]
    return labels
