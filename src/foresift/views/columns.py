"""Views of a feature table: `colour.0`, `colour.1`, ... form the view `colour`."""

from __future__ import annotations

import logging
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any

import numpy as np

from foresift.errors import ItemError, name_some
from foresift.sources.item import Example, Row
from foresift.sources.kinds import ROWS, Kind
from foresift.sources.tables.cells import as_text, is_missing, looks_like_quantity, looks_numeric
from foresift.tree.taxonomy import fold
from foresift.views.view import View

log = logging.getLogger(__name__)

PLAIN = "features"
"""The view of the columns that have no dot, or a number for a name."""
SCORES = "score:"
"""The view of the `score:CONCEPT` columns."""
MAX_CATEGORIES = 50
"""The commonest values of a category get a column each. Rarer ones count as none of them."""

_LIMIT = 1e30
_BLOCK = 256
_FAR = 4.0
"""Standard deviations past which a cell is named as a reason why its row is unfamiliar."""
_MOST_NAMED = 5
_BOUND = re.compile(r"[<>≤≥]=?\s*\d+|\d+\s*\+")
_NO_CATEGORY = re.compile(r"#[A-Z/0]+[!?]|[+-]?inf(?:inity)?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Encoding:
    """How a view's cells become numbers, as learned from the training rows. Each array has one entry a column.

    An empty cell gets the value in `fill`, and a flag if the column is `flagged`. A column with no `spread` was
    constant, and gives 0 whatever it holds. `categories` lists the values of each one-hot column, and `dates` the
    columns of ISO dates. Unless `may_be_empty`, a row with nothing at all in this view is an error.
    """

    fill: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    flagged: np.ndarray
    categories: Mapping[str, Sequence[str]]
    dates: Sequence[str]
    may_be_empty: bool

    @cached_property
    def is_mixed(self) -> bool:
        """Whether there are indicators. Standardised, a rare one would outweigh all else, so only numbers are."""
        return bool(self.categories) or bool(self.flagged.any())


class ColumnView:
    """Picks its columns by name, whatever their order or letter case.

    Without an `encoding`, as for scores and in models of format 1, every cell must hold a number.
    """

    kind: Kind = ROWS
    size = 0
    price = 0.0

    def __init__(self, name: str, columns: Sequence[str], encoding: Encoding | None = None) -> None:
        self.name = self.family = name
        self.columns, self.encoding = tuple(columns), encoding
        self.fingerprint = "columns/2" if encoding else "columns/1"
        self.standardize = False if encoding and encoding.is_mixed else None
        self._last: tuple[tuple[str, ...], np.ndarray] | None = None
        categories = encoding.categories if encoding else {}
        self._categories = {self.columns.index(name): list(values) for name, values in categories.items()}
        self._dates = {self.columns.index(name) for name in encoding.dates} if encoding else set()

    def to_dict(self) -> dict[str, Any]:
        """What a model stores of the view."""
        entry = {"name": self.name, "fingerprint": self.fingerprint, "columns": self.columns}
        return entry | ({"encoding": asdict(self.encoding)} if self.encoding else {})

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> ColumnView:
        encoding = Encoding(**entry["encoding"]) if "encoding" in entry else None
        return cls(entry["name"], list(map(str, entry["columns"])), encoding)

    def fitted(self, rows: Sequence[Row]) -> ColumnView:
        """Give this view with an encoding learned from `rows`. A cell that fits none fails later, in `extract`."""
        from sklearn.impute import SimpleImputer

        rows = [row for row in rows if self._fits(row)]
        values = np.array([row.values[self._places(row)] for row in rows])
        categories, dates, empty = {}, [], np.isnan(values)
        for place in np.flatnonzero(empty.any(axis=0)):
            name = self.columns[place]
            texts = Counter(text for row in rows if not is_missing(text := self._text(row, place)))
            if texts and not any(math.isnan(_seconds(text)) for text in texts):
                dates.append(name)
                values[:, place] = [_seconds(self._text(row, place)) for row in rows]
            elif texts and _is_category(name, values[~empty[:, place], place], texts):
                categories[name] = _commonest([self._category(row, place) for row in rows])
                values[:, place] = 0
        values[np.abs(values) >= _LIMIT] = np.nan
        flagged, fill = np.isnan(values).any(axis=0), np.empty(values.shape[1])
        for start in range(0, len(fill), _BLOCK):
            block = slice(start, start + _BLOCK)
            imputer = SimpleImputer(strategy="median", keep_empty_features=True).set_output(
                transform="default"
            )
            values[:, block] = imputer.fit_transform(values[:, block])
            fill[block] = imputer.statistics_
        spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 0)
        may_be_empty = any(self._is_empty(rows[row]) for row in np.flatnonzero(empty.all(axis=1)))
        encoding = Encoding(fill, values.mean(axis=0), spread, flagged, categories, dates, may_be_empty)
        return ColumnView(self.name, self.columns, encoding)

    def extract(self, batch: Sequence[Row]) -> np.ndarray:
        """Give (rows, columns): the numbers, then a flag for each flagged column, then the one-hot categories."""
        values, encoding = self._all_numbers(batch), self.encoding
        if encoding is None:
            return values
        empty = np.isnan(values)
        values = np.where(encoding.spread > 0, np.where(empty, encoding.fill, values), 0.0)
        if not encoding.is_mixed:
            return values
        scaled = (values - encoding.centre) / np.where(encoding.spread > 0, encoding.spread, np.inf)
        one_hot = [
            np.array(
                [[own == name for name in names] for own in (self._category(row, place) for row in batch)]
            )
            for place, names in self._categories.items()
        ]
        return np.hstack(
            [np.delete(scaled, list(self._categories), axis=1), empty[:, encoding.flagged], *one_hot]
        )

    def deviations(self, row: Row) -> dict[str, float]:
        """How many standard deviations each cell lies from its training mean. A new category counts as `_FAR`."""
        if self.encoding is None:
            return {}
        spread = np.where(self.encoding.spread > 0, self.encoding.spread, np.inf)
        scores = np.nan_to_num(np.abs(self._numbers(row) - self.encoding.centre) / spread)
        for place, names in self._categories.items():
            scores[place] = _FAR * (self._category(row, place) not in names)
        return {self.columns[place]: float(scores[place]) for place in np.argsort(-scores)[:_MOST_NAMED]}

    def _all_numbers(self, batch: Sequence[Row]) -> np.ndarray:
        """The `_numbers` of each row (rows, columns). Those of one table's rows are mostly taken at once."""
        if not batch or any(row.columns is not batch[0].columns for row in batch):
            return np.array([self._numbers(row) for row in batch])
        values = np.array([row.values for row in batch]).take(self._places(batch[0]), axis=1)
        values[:, list(self._categories)] = 0
        for row in np.flatnonzero(~(np.abs(values).max(axis=1) < _LIMIT)).tolist():
            values[row] = self._numbers(batch[row])
        return values

    def _numbers(self, row: Row) -> np.ndarray:
        """Give the cells (columns,), with NaN for an empty one and 0 for a category. `ItemError` for any other text."""
        places = self._places(row)
        values = row.values[places]
        values[list(self._categories)] = 0
        if np.abs(values).max() < _LIMIT:
            return values
        lenient = self.encoding is not None and (self.encoding.may_be_empty or not self._is_empty(row))
        for place in np.flatnonzero(~(np.abs(values) < _LIMIT)):
            text = self._text(row, place)
            if place in self._dates and not math.isnan(seconds := _seconds(text)):
                values[place] = seconds
            elif not (lenient and math.isnan(values[place]) and is_missing(text)):
                column = row.columns[places[place]]
                raise ItemError(
                    row.faults.get(column, f"Column {column!r} holds {values[place]}; the limit is 1e30.")
                )
        return values

    def _text(self, row: Row, place: int | np.integer) -> str:
        return row.texts.get(row.columns[self._places(row)[place]], "")

    def _category(self, row: Row, place: int | np.integer) -> str:
        text = self._text(row, place) or as_text(float(row.values[self._places(row)[place]]))
        return "" if is_missing(text) else fold(text)

    def _is_empty(self, row: Row) -> bool:
        no_number = bool(np.isnan(row.values[self._places(row)]).all())
        return no_number and all(is_missing(self._text(row, place)) for place in range(len(self.columns)))

    def _fits(self, row: Row) -> bool:
        try:
            self._places(row)
        except ItemError:
            return False
        return True

    def _places(self, row: Row) -> np.ndarray:
        last = self._last
        if last is None or last[0] is not row.columns:
            last = self._last = row.columns, self._find(row.columns)
        return last[1]

    def _find(self, columns: tuple[str, ...]) -> np.ndarray:
        places = _places_by_key(columns)
        if missing := [column for column in self.columns if _key(column) not in places]:
            raise ItemError(
                f"The table lacks the column {name_some(map(repr, missing), 1)}, which the model was trained on."
            )
        return np.array([places[_key(column)] for column in self.columns])


@lru_cache(maxsize=100_000)
def _key(column: str) -> str:
    return re.sub(r"^score\s*:\s*", SCORES, fold(column))


@lru_cache(maxsize=8)
def _places_by_key(columns: tuple[str, ...]) -> dict[str, int]:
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
    rows = [example.item.content for example in examples if isinstance(example.item.content, Row)]
    views = [
        view if view.name == SCORES else view.fitted(rows)
        for view in column_views(rows[0].columns if rows else ())
    ]
    encodings = [(view.columns, view.encoding) for view in views if view.encoding]
    if names := [repr(name) for _, encoding in encodings for name in encoding.categories]:
        log.info("Read as categories: %s.", name_some(names))
    if names := [
        repr(name) for columns, encoding in encodings for name in compress(columns, encoding.flagged)
    ]:
        log.info("Empty cells get their column's median and a flag in: %s.", name_some(names))
    return views


def unusual_columns(views: Sequence[View], row: object) -> tuple[str, ...]:
    """Name the columns that lie far from the training rows, farthest first, or else the one that lies farthest."""
    scores: dict[str, float] = {}
    for view in views:
        if isinstance(view, ColumnView) and isinstance(row, Row):
            with suppress(ItemError):  # A dear view that the row left empty, and did not need.
                scores |= view.deviations(row)
    ranked = sorted((name for name in scores if scores[name] > 0), key=lambda name: -scores[name])
    return tuple([name for name in ranked if scores[name] >= _FAR][:_MOST_NAMED] or ranked[:1])


def cells_of(row: Row, columns: Sequence[str]) -> list[str | float]:
    """Give these cells of a row as its table had them, for writing to another. A missing column gives ""."""
    places = (_places_by_key(row.columns).get(_key(column)) for column in columns)
    cells = ["" if at is None else row.texts.get(row.columns[at], float(row.values[at])) for at in places]
    return [
        int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell
        for cell in cells
    ]


def _is_category(name: str, numbers: np.ndarray, texts: Counter[str]) -> bool:
    """Tell `red, green` and `1, 2, 3, 4+` from measurements with a slip, a unit or a spreadsheet's error in them."""
    if any(looks_numeric(text) or _NO_CATEGORY.fullmatch(text) for text in texts):
        return False
    few = len(np.unique(numbers)) + len(texts) <= min(MAX_CATEGORIES, (len(numbers) + texts.total() + 4) / 2)
    if texts.total() > len(numbers):
        return few or not all(map(looks_like_quantity, texts))
    meant = any(count > 1 or _BOUND.fullmatch(text) for text, count in texts.items())
    return few and meant and not re.search(r"\.\d+$", name)


def _commonest(values: Sequence[str]) -> list[str]:
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(max_categories=MAX_CATEGORIES + 1).fit(np.array(values, dtype=object)[:, None])
    (rare,) = encoder.infrequent_categories_
    return sorted(set(encoder.categories_[0]) - set(() if rare is None else rare))


def _seconds(text: str) -> float:
    """The Unix time of an ISO date, or NaN."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
