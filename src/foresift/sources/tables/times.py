"""Read a column of dates and times, in the spellings that spreadsheets give them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta

from foresift.sources.media.metadata import parse_time

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})([-/.: ]) ?(\d\d?|[a-z]{3,9})[-/.:, ]+(\d{1,4})(?:[T, ]+(.+))?", re.IGNORECASE
)
_SERIAL = re.compile(r"[3-6]\d{4}(?:[.,]\d+)?")
"""A spreadsheet's own count of days, from 1982 on."""
_SERIAL_ZERO = datetime(1899, 12, 30)


def read_times(texts: Iterable[str]) -> dict[str, datetime | None]:
    """Give the time that each text means, or None. A date alone is its midnight.

    Whether 05/06/2024 is in May or in June must follow from the other texts. `ValueError` if it does not.
    """
    distinct = dict.fromkeys(texts)
    readings = [{text: _read(text, day_first) for text in distinct} for day_first in (True, False)]
    failures = [sum(time is None for time in times.values()) for times in readings]
    if failures[0] == failures[1] and (
        unclear := [text for text in distinct if readings[0][text] != readings[1][text]]
    ):
        raise ValueError(f"in {unclear[0]!r}, the day or the month may come first. Write dates as 2024-05-31")
    return readings[failures[1] < failures[0]]


def has_clock(text: str) -> bool:
    """Whether a time says more than its date."""
    return bool(re.search(r"[ T]\d\d?:\d\d|T\d{4}|^\d{5}[.,]\d*[1-9]", text))


def _read(text: str, day_first: bool) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if _SERIAL.fullmatch(text):
        return _SERIAL_ZERO + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    if not (match := _DATE.fullmatch(text)):
        return None
    first, mark, second, last, clock = match.groups()
    if len(first) == 4 and first.isdecimal():
        year, month, day = first, second, last
    elif first.isdecimal() and (day_first or mark == "." or not second.isdecimal()):
        day, month, year = first, second, last
    else:
        month, day, year = first, second, last
    if month[:3].lower() in _MONTHS:
        month = str(_MONTHS.index(month[:3].lower()) + 1)
    return parse_time(f"{'20' * (len(year) == 2)}{year}-{month}-{day} {clock or '0:00'}")
