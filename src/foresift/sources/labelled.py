"""Read labelled data: a folder tree, a table of paths, or a table of features."""

from __future__ import annotations

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from foresift.errors import ForesiftError, name_some
from foresift.sources.folders import walk_with_folders
from foresift.sources.item import Example, Item, Row
from foresift.sources.kinds import PICTURES, ROWS, SOUND, Kind
from foresift.sources.layout import AUTOMATIC, Layout
from foresift.sources.media.formats import identify_file, printable
from foresift.sources.tables.table import Table, TableRow, open_table
from foresift.tree.taxonomy import split_label

log = logging.getLogger(__name__)

_KIND_SAMPLE = 200
_INDEX_NAME = re.compile(
    r"(?:row|line|record|sample|item|case|obs|observation|serial|entry|seq|sl?|sr|lfd)?[ ._]*"
    r"(?:#|№|n[or°º]?|num|number|index|idx|id)?\.?|i|level_0|column1",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Labelled:
    """Examples of one kind. Files are undecoded, and one that cannot be reached is an error item."""

    kind: Kind
    examples: list[Example]


def read_labelled(
    data: str | os.PathLike[str],
    kind: Kind | None = None,
    layout: Layout = AUTOMATIC,
    *,
    need_labels: bool = True,
) -> Labelled:
    """Read `data` for a model of `kind`, or for the kind that most of its files have.

    Only without a `kind` are a table's columns sifted for features: a model already knows its own.
    Without `need_labels`, every item is kept and has no labels.
    """
    path = os.fspath(data)
    if not os.path.exists(path):
        raise ForesiftError(f"There is no file or folder {printable(path)}.")
    if os.path.isdir(path):
        if kind is ROWS:
            raise ForesiftError(f"{printable(path)} is a folder, but the model takes a table of features.")
        examples = _from_folders(path, need_labels)
    elif not need_labels and kind is not ROWS and identify_file(path):
        examples = [Example(Item(printable(path), path), (), printable(path))]
    else:
        with open_table(path, layout=layout) as table:
            if kind is ROWS or (kind is None and "path" not in table.header.reserved):
                examples = _from_rows(table, table.features(), need_labels)
                return Labelled(ROWS, examples if kind else _only_features(table, examples))
            examples = _from_rows(table, table.files(), need_labels)
    return Labelled(kind or _commonest_kind(examples), examples)


def _from_folders(folder: str, need_labels: bool) -> list[Example]:
    examples, loose = [], []
    for item, names in walk_with_folders(folder):
        if need_labels and not names:
            loose.append(item.id)
        else:
            place = os.path.join(printable(folder), *names)
            examples.append(Example(item, (names,) if need_labels else (), place))
    if not examples:
        raise ForesiftError(
            f"{printable(folder)} holds no labelled files. Put each concept's files in a folder of its name."
        )
    if loose:
        log.warning("Left out, because no folder gives them a label: %s.", name_some(loose))
    return examples


def _from_rows(table: Table, rows: Iterable[TableRow], need_labels: bool) -> list[Example]:
    if need_labels:
        table.require("label", "each item's concept")
    examples, unlabelled = [], []
    for row in rows:
        if row.broken:
            raise ForesiftError(row.item.error)
        label = split_label(row.label) if need_labels else ()
        if need_labels and not label:
            unlabelled.append(str(row.number))
        else:
            examples.append(
                Example(
                    row.item, (label,) if label else (), f"{table.name}, row {row.number}", row.group or None
                )
            )
    if not examples:
        lacking = "no row with a label" if unlabelled else "no rows below its header"
        raise ForesiftError(f"{table.name} has {lacking}.")
    if unlabelled:
        rows_word = "row" if len(unlabelled) == 1 else "rows"
        log.warning(
            "%s: left out, because the label is empty: %s %s.", table.name, rows_word, name_some(unlabelled)
        )
    return examples


def _only_features(table: Table, examples: list[Example]) -> list[Example]:
    """Take out columns of notes, and those that only number the rows, which can give a sorted label away."""
    rows = [cast(Row, example.item.content) for example in examples]
    columns = table.header.features
    notes = [name for name in columns if name in table.wordy and all(name in row.faults for row in rows)]
    dropped = set(notes)
    dropped.update(name for place, name in enumerate(columns) if _numbers_rows(table.name, name, place, rows))
    if notes and len(dropped) == len(columns):
        hint = "If the column holds the paths of files, name it 'path'."
        raise ForesiftError(f"{rows[0].faults[notes[0]]} {hint}")
    if notes:
        log.warning(
            "%s: left out, because they hold no number: columns %s.", table.name, name_some(map(repr, notes))
        )
    if 0 < len(dropped) < len(columns):
        places = np.array([place for place, name in enumerate(columns) if name not in dropped])
        columns = tuple(columns[place] for place in places)
        rows.clear()  # So that each old row is freed as its new one is made.
        for index, example in enumerate(examples):
            row = cast(Row, example.item.content)
            faults = {name: fault for name, fault in row.faults.items() if name not in dropped}
            item = replace(example.item, content=Row(columns, row.values[places], faults))
            examples[index] = replace(example, item=item)
    return examples


def _numbers_rows(table: str, name: str, place: int, rows: Sequence[Row]) -> bool:
    if len(rows) < 3:
        return False
    if _INDEX_NAME.fullmatch(name):
        values = np.array([row.values[place] for row in rows])
        distinct = bool((values % 1 == 0).all()) and len(np.unique(values)) == len(values)
        # Rows that were left out, sorted or split off leave gaps, but far fewer than a measurement has.
        if distinct and np.ptp(values) < len(values) * (10 if len(values) >= 10 else 1):
            log.info("%s: the column %r only numbers the rows, so it is no feature.", table, name)
            return True
    elif len(rows) >= 10 and any(_counts_up(rows, place, first) for first in (0, 1)):
        log.warning("%s: the column %r counts up by one. If it is no feature, name it 'id'.", table, name)
    return False


def _counts_up(rows: Sequence[Row], place: int, first: int) -> bool:
    return all(row.values[place] == number for number, row in enumerate(rows, first))


def _commonest_kind(examples: Sequence[Example]) -> Kind:
    paths = (example.item.content for example in examples[:: len(examples) // _KIND_SAMPLE + 1])
    media = Counter(_medium(path) for path in paths if isinstance(path, str))
    return SOUND if media["sound"] > media["image"] + media["video"] else PICTURES


def _medium(path: str) -> str | None:
    found = identify_file(path)
    if found and found.medium == "video":
        from foresift.sources.media.containers import has_pictures

        return "video" if has_pictures(path) else "sound"
    return found.medium if found else None
