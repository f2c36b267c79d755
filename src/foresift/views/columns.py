"""Views of a feature table: `colour.0`, `colour.1`, ... form the view `colour`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from foresift.errors import ItemError, name_some
from foresift.sources.item import Example, Row
from foresift.sources.kinds import ROWS, Kind
from foresift.tree.taxonomy import fold

PLAIN = "features"
"""The view of the columns that have no dot, or a number for a name."""
SCORES = "score:"
"""The view of the `score:CONCEPT` columns."""


class ColumnView:
    """Picks its columns by name, whatever their order or letter case."""

    kind: Kind = ROWS
    size = 0
    price = 0.0
    standardize = None
    fingerprint = "columns/1"

    def __init__(self, name: str, columns: Sequence[str]) -> None:
        self.name = self.family = name
        self.columns = tuple(columns)
        self._last: tuple[tuple[str, ...], np.ndarray] | None = None

    def to_dict(self) -> dict[str, Any]:
        """What a model stores of the view, as JSON."""
        return {"name": self.name, "fingerprint": self.fingerprint, "columns": self.columns}

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> ColumnView:
        return cls(entry["name"], list(map(str, entry["columns"])))

    def extract(self, batch: Sequence[Row]) -> np.ndarray:
        return np.array([self._vector(row) for row in batch])

    def _vector(self, decoded: Row) -> np.ndarray:
        last = self._last
        if last is None or last[0] is not decoded.columns:
            last = self._last = decoded.columns, self._find(decoded.columns)
        values = decoded.values[last[1]]
        if not np.abs(values).max() < 1e30:
            place = last[1][np.argmin(np.abs(values) < 1e30)]
            column, value = decoded.columns[place], decoded.values[place]
            raise ItemError(
                decoded.faults.get(column, f"Column {column!r} holds {value}; the limit is 1e30.")
            )
        return values

    def _find(self, columns: tuple[str, ...]) -> np.ndarray:
        places = _places(columns)
        if missing := [column for column in self.columns if _key(column) not in places]:
            raise ItemError(
                f"The table lacks the column {name_some(map(repr, missing), 1)}, which the model was trained on."
            )
        return np.array([places[_key(column)] for column in self.columns])


@lru_cache(maxsize=100_000)
def _key(column: str) -> str:
    return re.sub(r"^score\s*:\s*", SCORES, fold(column))


@lru_cache(maxsize=8)
def _places(columns: tuple[str, ...]) -> dict[str, int]:
    return {_key(column): place for place, column in enumerate(columns)}


def _natural(column: str) -> list[tuple[int, str]]:
    """Sorts `a.2` before `a.10`."""
    return [(len(part) if part.isdecimal() else 0, part) for part in re.split(r"(\d+)", _key(column))]


def _view_of(column: str) -> str:
    if _key(column).startswith(SCORES):
        return SCORES
    prefix, dot, _ = column.partition(".")
    is_number = re.fullmatch(r"-?\d+\.\d+", column)  # Such as a wavelength.
    return PLAIN if is_number or not dot else prefix.strip() or PLAIN


def column_views(columns: Sequence[str]) -> list[ColumnView]:
    """Group a table's columns into views. The order of the columns does not matter."""
    groups: dict[str, tuple[str, list[str]]] = {}
    for column in sorted(columns, key=_natural):
        name = _view_of(column)
        groups.setdefault(fold(name), (name, []))[1].append(column)
    return [ColumnView(name, members) for name, members in groups.values()]


def table_views(examples: Sequence[Example]) -> list[ColumnView]:
    """Give the views of a feature table, fitted to these rows; none for files."""
    first = examples[0].item.content if examples else None
    return column_views(first.columns) if isinstance(first, Row) else []
