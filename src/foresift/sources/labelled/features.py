"""Choose which columns of a feature table to learn from."""

from __future__ import annotations

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from foresift.errors import ForesiftError, name_some
from foresift.sources.item import Example, Row
from foresift.sources.tables.cells import is_missing, looks_like_quantity
from foresift.sources.tables.table import Table

log = logging.getLogger(__name__)

_INDEX_NAME = re.compile(
    r"(?:row|line|record|sample|item|case|obs|observation|serial|entry|seq|sl?|sr|lfd)?[ ._]*"
    r"(?:#|№|n[or°º]?|num|number|index|idx|id)?\.?|i|level_0|column1",
    re.IGNORECASE,
)
_VECTOR_OR_SCORE = re.compile(r".*\.\d+|\s*score\s*:.*", re.IGNORECASE)
_CLOCK_WORDS = frozenset({"timestamp", "datetime", "date", "unix", "unixtime", "uptime", "counter"})
"""A column whose name ends or starts with one of these is a clock or a counter, in whatever order the rows are."""
_TIME_WORDS = frozenset(
    {"time", "t", "ts", "at", "epoch", "elapsed", "seconds", "ms", "day"}
    | {"frame", "step", "tick", "seq", "sequence"}
)
"""These also name measurements, such as a reaction time, so the values must rise as well."""
_NOTE_NAME = re.compile(r"(?:notes?|comments?|remarks?|suggestion|reason)_*", re.IGNORECASE)
_DATE = re.compile(
    r"\d{1,4}([-/.:])\d{1,2}\1\d{1,4}(?!\d)|\d{1,2}:\d\d|"
    r"(?:\w{1,9},? ){0,2}(?:\d{1,2}-)?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ .,-]+\d{1,4}",
    re.IGNORECASE,
)
_UNIX_TIMES = 1e9, 2.2e9
"""The seconds of the years 2001 to 2039."""
_FEW_ROWS = 10
"""With fewer rows, a measurement may rise all the way by chance."""
_BLOCK = 256


def only_features(table: Table, examples: list[Example], used: set[int]) -> list[Example]:
    """Take out the `used` columns, which have a role, and those that would not hold for later rows.

    These are notes, identifiers, timestamps and counters, which can give a sorted label away. `--column features=`
    keeps a column whatever it looks like.
    """
    header, rows = table.header, [cast(Row, example.item.content) for example in examples]
    texts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        for name, text in row.texts.items():
            if not is_missing(text):
                texts[name][text] += 1
    kept, reasons = [], defaultdict(list)
    for index, (place, values) in enumerate(zip(header.feature_places, _columns(rows), strict=True)):
        name = header.names[place]
        if place in header.given("features"):
            kept.append(index)
        elif header.is_free(place) and place not in used:
            if reason := _why_unfit(name, values[~np.isnan(values)], texts[name]):
                reasons[reason].append(name)
            else:
                kept.append(index)
    said = "; ".join(f"{name_some(map(repr, names))} ({reason})" for reason, names in reasons.items())
    advice = (
        f"To learn from one, give --column features={next(iter(reasons.values()))[0]}." if reasons else ""
    )
    if not kept:
        raise ForesiftError(
            f"{table.name} has no column to learn from{': ' if said else ''}{said}. If it lists files, say where with "
            f"--column path=NAME. {advice}".strip()
        )
    if reasons:
        log.warning("%s: left out the columns %s. %s", table.name, said, advice)
    rows.clear()  # So that each old row is freed as its new one is made.
    return examples if len(kept) == len(header.features) else _narrowed(examples, np.array(kept))


def _columns(rows: Sequence[Row]) -> Iterator[np.ndarray]:
    for start in range(0, len(rows[0].columns), _BLOCK):
        yield from np.array([row.values[start : start + _BLOCK] for row in rows]).T.copy()


def _why_unfit(name: str, numbers: np.ndarray, texts: Counter[str]) -> str | None:
    filled = len(numbers) + texts.total()
    if not filled:
        return "empty"
    if _VECTOR_OR_SCORE.fullmatch(name) and len(numbers):
        return None
    if texts.total() <= len(numbers):
        return _why_unfit_numbers(name, numbers)
    if sum(count for text, count in texts.items() if _DATE.match(text)) > filled / 2:
        return "dates or times"
    if all(map(looks_like_quantity, texts)):
        return None  # Such as "12 mm", which is a category or a fault.
    is_note = _NOTE_NAME.fullmatch(name) or (
        name.rstrip("_") == "how" and texts.keys() <= {"queue", "random"}
    )
    return "notes or names" if len(texts) > filled / 2 or is_note else None


def _why_unfit_numbers(name: str, values: np.ndarray) -> str | None:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]
    if len(values) < 3 or not np.ptp(values):
        return None
    if _CLOCK_WORDS.intersection((words[0], words[-1])):
        return "a timestamp or counter"
    steps, many = np.diff(values), len(values) >= _FEW_ROWS
    is_time = bool(_TIME_WORDS.intersection((words[0], words[-1])))
    whole = not (values % 1).any()
    low, high = values.min(), values.max()
    if (is_time or many) and any(
        _UNIX_TIMES[0] < low / unit and high / unit < _UNIX_TIMES[1] for unit in (1, 1e3, 1e6, 1e9)
    ):
        return "a timestamp or counter"
    ordered = max(np.mean(steps >= 0), np.mean(steps <= 0))
    # A clock may restart with each session, so it need not rise all the way.
    if is_time and many and ordered > 0.95 and np.mean(steps != 0) > 0.1:
        return "a timestamp or counter"
    is_index = bool(_INDEX_NAME.fullmatch(name))
    # Rows that were left out, sorted or split off leave gaps, but far fewer than a measurement has.
    dense = high - low < len(values) * ((10 if is_index else 1.5) if many else is_index)
    if whole and (dense or (many and words[-1] == "id")) and len(np.unique(values)) == len(values):
        return "row numbers or ids"
    if many and ordered == 1 and steps.all() and (whole or np.ptp(steps) < abs(steps.mean())):
        return "a timestamp or counter"
    if len(values) >= 3 * _FEW_ROWS and ordered == 1 and np.mean(steps != 0) > 0.9:
        log.warning("The rows are sorted by %r. If it is a time, give --column ignore=%s.", name, name)
    return None


def _narrowed(examples: list[Example], kept: np.ndarray) -> list[Example]:
    columns = tuple(cast(Row, examples[0].item.content).columns[index] for index in kept)
    names = set(columns)
    for index, example in enumerate(examples):
        row = cast(Row, example.item.content)
        faults, texts = (
            {name: cell for name, cell in own.items() if name in names} for own in (row.faults, row.texts)
        )
        examples[index] = replace(
            example, item=replace(example.item, content=Row(columns, row.values[kept], faults, texts))
        )
    return examples
