"""Find the row that names a table's columns, and say what each column is for."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from foresift.errors import ForesiftError, name_some
from foresift.sources.tables.cells import as_text, is_blank, looks_numeric
from foresift.sources.tables.finding import MEDIA_NAME

HEADER_ROWS = 100
"""The header must be among this many rows at the top."""
MAX_COLUMNS = 100_000

OWN_NAMES = frozenset({"label", "path", "id", "group"})
"""A column of one of these names has that role, and is never a feature."""
_USUAL_NAMES = {
    "path": "filepath imagepath imgpath fullpath filename file imagename imagefile image img photo picture "
    "recording audiofile soundfile fname relativepath imageid imgid photoid fileid",
    "folder": "relativepath folder directory",
    "label": "labels class classname species category annotation commonname scientificname target",
    "group": "site siteid sitename station stationid location locationid locationname camera cameraid deploymentid",
    "sequence": "sequence sequenceid seqid episode burst",
    "split": "split",
    "start": "start starttime starttimes starts startsec startseconds begin begintime onset",
    "end": "end endtime endtimes ends endsec endseconds stop stoptime offset",
    "duration": "durations durationsec durationseconds",
    "x": "x bboxx left xmin x1",
    "y": "y bboxy top ymin y1",
    "width": "bboxwidth w width",
    "height": "bboxheight h height",
    "right": "xmax x2 right",
    "bottom": "ymax y2 bottom",
}
"""What else people call each column, best first, reduced to letters and digits. "starts" is `Start (s)`."""
_RIVAL_LABELS = ("class", "species", "category", "target")
_ROLE_OF = {name: role for role in ("path", "label", "group") for name in _USUAL_NAMES[role].split()}
_UNNAMED = re.compile(r"|unnamed: [\d.]+|__index_level_\d+__|\.\.\.\d+", re.IGNORECASE)


class Header:
    """A table's columns, which are known by their places, and what each could be for.

    A column without a name, such as a saved pandas index, is for nothing. `features` are the columns that a row
    of a feature table holds; training chooses among them.
    """

    def __init__(self, table: str, cells: Sequence[Any], columns: Mapping[str, str]) -> None:
        check_width(table, len(cells))
        self.names = tuple(as_text(cell) for cell in cells)
        self.places: dict[str, int] = {}
        for place, name in enumerate(self.names):
            if not _UNNAMED.fullmatch(name) and self.places.setdefault(name.casefold(), place) != place:
                raise ForesiftError(
                    f"{table}: columns {self.places[name.casefold()] + 1} and {place + 1} are both named "
                    f"{name!r}. Rename or delete one."
                )
        self._given = {role: self._find(names) for role, names in columns.items()}
        self._taken = {place for places in self._given.values() for place in places}
        self._by_key = {_key(name): place for name, place in reversed(self.places.items())}
        self.feature_places = tuple(
            place
            for name, place in self.places.items()
            if name not in OWN_NAMES or place in self.given("features")
        )
        self.features = tuple(self.names[place] for place in self.feature_places)

    def given(self, role: str) -> list[int]:
        """The columns that the user named for a role."""
        return self._given.get(role, [])

    def stated(self, role: str) -> list[int]:
        """The columns that the user named for a role, or else the one that has the role's own name."""
        own = self.places.get(role) if role in OWN_NAMES else None
        return self.given(role) or ([] if own is None or own in self._taken else [own])

    def candidates(self, role: str) -> list[int]:
        """The `stated` columns, or else those with a usual name for the role, best first."""
        usual = (self._by_key.get(name) for name in (role, *_USUAL_NAMES.get(role, "").split()))
        free = dict.fromkeys(place for place in usual if place is not None and place not in self._taken)
        return self.stated(role) or list(free)

    def place(self, role: str) -> int | None:
        """The best column for a role."""
        return next(iter(self.candidates(role)), None)

    def has(self, *names: str) -> bool:
        """Whether there are columns of all these names. Letter case, spaces and signs do not matter."""
        return all(_key(name) in self._by_key for name in names)

    def named(self, name: str) -> int | None:
        """The column of such a name, unless the user has it ignored."""
        place = self._by_key.get(_key(name))
        return None if place in self.given("ignore") else place

    def rivals(self, places: Sequence[int]) -> list[str]:
        """The names of those columns that are each as likely as the others to hold the labels."""
        return [self.names[place] for place in places if _key(self.names[place]) in _RIVAL_LABELS]

    def is_free(self, place: int) -> bool:
        """Whether the user has given a column no role."""
        return place not in self._taken

    def __str__(self) -> str:
        return name_some((repr(name[:40]) for name in self.names if name), 8)

    def _find(self, names: str) -> list[int]:
        """A name may hold a comma itself. If one of several is missing, none counts."""
        for parts in ([names], names.split(",")):
            places = [self.places.get(part.strip().casefold(), -1) for part in parts]
            if -1 not in places:
                return places
        return []


@lru_cache(maxsize=256)
def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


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
    first = next(index for index, count in enumerate(filled) if count)
    lists_file = any(MEDIA_NAME.fullmatch(as_text(cell)) for cell in rows[first])
    if lists_file and not any(len(_named(cells)) > 1 for cells in rows):
        return first  # A list of files with no header.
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
    """The roles that a row names. One usual name alone, as in the title "Site, north", does not count."""
    texts = (cell for cell in cells if isinstance(cell, str) and cell.strip()[-1:] not in "0123456789")
    names = {as_text(cell).casefold() for cell in texts}
    roles = names & OWN_NAMES | {_ROLE_OF[key] for key in map(_key, names) if key in _ROLE_OF}
    return roles if len(roles) > 1 else names & OWN_NAMES
