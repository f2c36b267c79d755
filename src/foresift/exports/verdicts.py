"""Read back the JSON Lines or CSV that `run` wrote."""

from __future__ import annotations

import csv
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from foresift.errors import ForesiftError
from foresift.records import as_text

log = logging.getLogger(__name__)

_JSON_COLUMNS = ("scores", "levels", "box")
_MOST_LINE_CHARACTERS = 2**24


class WrittenVerdict(BaseModel, allow_inf_nan=False):
    """A verdict as it stands in a file. Those of version 0.1 have no `status`, `levels` or `end`."""

    id: str
    labels: list[str] = []
    scores: dict[str, float] = {}
    concept: str | None = None
    unfamiliar: bool
    error: str | None = None
    given_status: Annotated[str | None, Field(alias="status")] = None
    levels: dict[str, float] = {}
    sequence: str | None = None
    time: float | None = None
    end: float | None = None
    box: tuple[float, float, float, float] | None = None

    @property
    def status(self) -> str:
        if self.error is not None:
            return "error"
        return self.given_status or (
            "unfamiliar" if self.unfamiliar else "labelled" if self.labels else "unsure"
        )

    @property
    def likeliest(self) -> str | None:
        return max(self.scores, key=self.scores.__getitem__, default=None)


def read_verdicts(path: Path) -> Iterator[WrittenVerdict]:
    """Give each verdict in turn. A last line that a run has not finished is left out, with a warning."""
    if not path.is_file():
        raise ForesiftError(f"There is no file {path}. Give the output of `foresift run`.")
    number, last = 0, ""

    def lines() -> Iterator[str]:
        nonlocal number, last
        with path.open(encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
            while line := file.readline(_MOST_LINE_CHARACTERS):
                number, last = number + 1, line
                if line.strip():
                    yield line

    is_csv = path.suffix.lower() == ".csv"
    try:
        for record in map(_from_cells, csv.DictReader(lines())) if is_csv else map(json.loads, lines()):
            if (
                isinstance(record, dict)
                and "label" in record
                and "labels" not in record
                and "score" in record
            ):
                raise ForesiftError(f"{path} holds events, not verdicts. Run without --events to export.")
            yield WrittenVerdict.model_validate(record)
    except (ValueError, csv.Error, RecursionError) as error:
        if number > 1 + is_csv and not last.endswith("\n") and len(last) < _MOST_LINE_CHARACTERS:
            log.warning("%s ends in half a line, which is left out. Its run has not finished.", path)
            return
        first = error.errors()[0] if isinstance(error, ValidationError) else None
        fault = f"{'.'.join(map(str, first['loc']))}: {first['msg']}" if first else error
        raise ForesiftError(
            f"{path}, line {number}, is no verdict ({fault}). Give the .jsonl or .csv as `foresift run` wrote it."
        ) from None


def _from_cells(cells: dict[str, Any]) -> dict[str, Any]:
    if None in cells.values():
        raise ValueError("it has fewer cells than the header")
    record: dict[str, Any] = {
        name: json.loads(cell) if name in _JSON_COLUMNS else _plain(cell)
        for name, cell in cells.items()
        if name and cell
    }
    if "score" in cells and "label" in cells:
        record |= {"label": None, "score": None}
    if "labels" in record:
        record["labels"] = _split_labels(cells["labels"], record.get("scores", {}))
    return record


def _plain(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if cell.startswith("'") and as_text(cell[1:]) == cell else cell


def _split_labels(cell: str, scores: dict[str, float]) -> list[str]:
    """A name may hold the separator, but every label is among the scores."""
    labels, pieces = [], cell.split("; ")
    while pieces:
        whole = (n for n in range(len(pieces), 0, -1) if _plain("; ".join(pieces[:n])) in scores)
        count = next(whole, 1)
        labels.append(_plain("; ".join(pieces[:count])))
        del pieces[:count]
    return labels
