"""Find the row that names a table's columns, and say what each column is for."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from foresift.errors import ForesiftError
from foresift.sources.tables.cells import as_text, is_blank, looks_numeric

HEADER_ROWS = 100
"""The header must be among this many rows at the top."""
MAX_COLUMNS = 100_000

_RESERVED = frozenset({"label", "path", "id", "group"})
_UNNAMED = re.compile(r"|unnamed: [\d.]+|__index_level_\d+__|\.\.\.\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """Where `label`, `path`, `id` and `group` stand, and the names and places of all other named columns."""

    names: tuple[str, ...]
    reserved: Mapping[str, int]
    features: tuple[str, ...]
    feature_places: tuple[int, ...]


def read_header(table: str, cells: Sequence[Any]) -> Header:
    """Sort the columns by their use. One without a name, such as a saved pandas index, has none."""
    check_width(table, len(cells))
    names = [as_text(cell) for cell in cells]
    places: dict[str, int] = {}
    for place, name in enumerate(names):
        if not _UNNAMED.fullmatch(name) and places.setdefault(name.casefold(), place) != place:
            raise ForesiftError(
                f"{table}: columns {places[name.casefold()] + 1} and {place + 1} are both named {name!r}. "
                "Rename or delete one."
            )
    reserved = {name: places.pop(name) for name in sorted(_RESERVED & places.keys())}
    return Header(
        tuple(names), reserved, tuple(names[place] for place in places.values()), tuple(places.values())
    )


def check_width(table: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ForesiftError(f"{table} has more columns than the limit of {MAX_COLUMNS:,}.")


def find_header(rows: Sequence[Sequence[Any]]) -> int | None:
    """Give the index of the first row that names most of our columns, or else is as wide as the data.

    Titles and notes above a header are told from it by filling fewer cells than the rows of data do.
    """
    filled = [sum(not is_blank(cell) for cell in cells) for cells in rows]
    widths = Counter(count for count in filled if count)
    if not widths:
        return None
    usual = max(widths, key=lambda count: (widths[count], count))
    wide = [index for index, count in enumerate(filled) if count >= max(min(usual, 2), usual // 2)]

    def rank(index: int) -> tuple[int, bool]:
        named = _named(rows[index])
        if index != wide[0] and "label" not in named and any(map(looks_numeric, rows[index])):
            named = set()  # A row of data whose label happens to be "path" or "group".
        return len(named), filled[index] + is_blank(rows[index][0]) >= usual

    best = max(wide, key=rank)
    narrow = (index for index in range(best) if _named(rows[index]) & {"label", "path"})
    return best if rank(best)[0] else next(narrow, best)


def header_fit(rows: Sequence[Sequence[Any]]) -> tuple[int, int, int]:
    """Rank a reading of a table's top: our columns named, rows as wide as the header, rows split at all."""
    index = find_header(rows)
    if index is None:
        return 0, 0, 0
    width = len(rows[index])
    below = [len(cells) for cells in rows[index + 1 :] if len(cells) > 1 and width > 1]
    return len(_named(rows[index])), below.count(width), len(below)


def _named(cells: Sequence[Any]) -> set[str]:
    texts = (cell for cell in cells if isinstance(cell, str) and cell.strip()[-1:] not in "0123456789")
    return {as_text(cell).casefold() for cell in texts} & _RESERVED
