"""Read the labels of a general sheet: from a column of names, from one-hot columns, or from the files' keywords."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import cast

from foresift.errors import ForesiftError, name_some
from foresift.sources.annotations.listing import Listed
from foresift.sources.item import Example, Row
from foresift.sources.labelled.keywords import keyword_labels
from foresift.sources.labelled.listed import check_given, examples_of, marked_spans, merged, splits_to_read
from foresift.sources.labelled.names import Labels, is_declared, split_labels
from foresift.sources.layout import BACKGROUND
from foresift.sources.splits import Use
from foresift.sources.tables.cells import MARKS, as_measure, as_text, is_missing
from foresift.sources.tables.table import FILE_OR_ADDRESS, Table, TableRow
from foresift.tree.taxonomy import fold, split_label

log = logging.getLogger(__name__)

RANDOM = "random"
"""In the column `how` of our own sheets: the item was drawn at random, and shown without a suggestion."""
_HOWS = {RANDOM, "queue", "chosen", "accepted", "imported", ""}
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)
_MEASURED_COLUMNS = 5
"""A sheet of files may note a few measurements, besides those below. More fractional columns are features."""
_ABOUT_A_FILE = re.compile(
    r"^(?:lat$|lon$|lng|gps|utm|bbox|conf|elev|easting|northing)|(?:lat|long|alt)itude$", re.IGNORECASE
)


def lists_files(table: Table) -> bool:
    """Whether a table is a sheet of files, not one of features. It is an error if that is not plain."""
    header = table.header
    if header.stated("path"):
        return True
    if header.given("features"):
        return bool(table.file_column and table.file_column.found)
    measured = _is_measured(table)
    first_row = (as_text(cell) for cells in table.sample[:1] for cell in cells)
    if measured and not header.candidates("path") and not any(map(FILE_OR_ADDRESS.fullmatch, first_row)):
        return False
    column = table.file_column
    if column is None:
        return False
    if column.found != measured:
        return column.found
    name, example = table.header.names[column.place], table.texts(column.place)[0]
    if column.found:
        raise ForesiftError(
            f"{table.name} lists files and also holds measurements. To learn from the files, give "
            f"--column path={name}; from the measurements, --column id={name}."
        )
    raise ForesiftError(
        f"{table.name} seems to list files in its column {name!r}, but {example[:100]!r} is neither beside it nor in "
        "a folder beside it. Write each path from the sheet, or give their folder with --column folder=FOLDER. "
        f"If it is a table of features, give --column id={name}."
    )


def read_sheet(table: Table, tabular: bool, use: Use) -> tuple[list[Example], set[int]]:
    """Give the examples of a sheet of files or, if `tabular`, of features, and the columns that have a role."""
    rows = list(_feature_rows(table, use) if tabular else table.files())
    for row in rows:
        if not row.cells:
            raise ForesiftError(row.item.error)
    if not rows:
        raise ForesiftError(f"{table.name} has no rows below its header.")
    roles, marked = _roles(table, tabular), marked_spans(row.item for row in rows)
    if not tabular:
        _check_parts(table, rows)
    labels: list[Labels] = [()] * len(rows)
    if use != "unlabelled":
        check_given(table, use)
        rows = _in_split(table, rows, roles, use)
        labels, roles["label"] = _read_labels(table, rows, tabular, roles)
        _say_roles(table, roles)
    listed, unlabelled, rest = [], [], table.header.place("rest")
    for row, own, picked in zip(rows, labels, _picked(table, rows, roles), strict=True):
        if own or use == "unlabelled":
            partial = rest is not None and fold(as_text(row.cells[rest])) == "unknown"
            listed.append(
                (
                    Listed(row.item, f"{table.name}, row {row.number}", rest_unknown=partial, picked=picked),
                    own,
                )
            )
        else:
            unlabelled.append(str(row.number))
    if not listed:
        raise ForesiftError(f"{table.name} has no row with a label.")
    if unlabelled:
        rows_word = "row" if len(unlabelled) == 1 else "rows"
        log.warning(
            "%s: left out, because the label is empty: %s %s.", table.name, rows_word, name_some(unlabelled)
        )
    examples = examples_of(listed, marked)
    if tabular and use != "unlabelled":
        examples = _without_footer(examples)
    used = {place for places in roles.values() for place in places}
    return examples if tabular else merged(examples, bool(table.layout.several_labels)), used


def _feature_rows(table: Table, use: Use) -> Iterator[TableRow]:
    """The rows, with only those cells that may have a role. As text, a number takes eight times its memory."""
    header = table.header
    labels = [*header.stated("label"), *header.candidates("label")]
    if not labels and use != "unlabelled":  # Any column may be one of one-hot labels.
        yield from table.features()
        return
    places = {*labels, header.place("split"), header.place("rest"), header.named("how")}
    for row in table.features():
        cells = [None] * len(row.cells)
        for place in places if cells else ():
            if place is not None:
                cells[place] = row.cells[place]
        yield TableRow(row.item, row.number, cells)


def _picked(table: Table, rows: Sequence[TableRow], roles: dict[str, list[int]]) -> list[bool]:
    """Mark the rows of our own sheets that are no random checks. A review sheet of version 0.2 has none."""
    how = table.header.named("how")
    hows = [fold(as_text(row.cells[how])) for row in rows] if how is not None else []
    if how is None or not (any(hows) and _HOWS.issuperset(hows)):
        return [table.header.has("suggestion", "reason")] * len(rows)
    roles["how"] = [how]
    return [each != RANDOM for each in hows]


def _check_parts(table: Table, rows: Sequence[TableRow]) -> None:
    """Warn of half a span or half a box, if the user named its column or several rows name one file."""
    header, paths = table.header, [row.item.path for row in rows if row.item.path]
    for role in () if table.part_roles else ("start", "end", "x", "bbox"):
        if (place := header.place(role)) is not None and (header.given(role) or len(set(paths)) < len(paths)):
            log.warning(
                "%s: the column %r is not used, so each row is its whole file. A span needs start and end in "
                "seconds, and a box needs x, y, width and height. --column ROLE=NAME names them.",
                *(table.name, header.names[place]),
            )
            return


def _without_footer(examples: list[Example]) -> list[Example]:
    """Leave out last rows whose label no other row has, if they are a total or hold nothing but a note."""
    counts = Counter(example.labels for example in examples)
    while len(examples) > 2 and counts[(last := examples[-1]).labels] == 1:
        row = cast(Row, last.item.content)
        is_note = len(row.texts) == len(row.columns) and not any(row.texts.values())
        if not is_note and not _TOTAL.fullmatch(last.labels[0][-1]):
            break
        log.warning("%s is left out, as it looks like a total or a note.", examples.pop().place)
    return examples


def _is_measured(table: Table) -> bool:
    header, parts = table.header, table.part_places
    fractional = (
        place
        for place in header.feature_places[:200]
        if place not in parts
        and not _ABOUT_A_FILE.search(header.names[place])
        and any(as_measure(cells[place]) % 1 > 0 for cells in table.sample[:20])
    )
    return sum(1 for _ in fractional) >= _MEASURED_COLUMNS or any(
        fold(name).startswith("score:") or name.endswith(".0") for name in header.features
    )


def _roles(table: Table, tabular: bool) -> dict[str, list[int]]:
    header = table.header
    found = {
        "group": header.place("group"),
        "sequence": header.place("sequence"),
        "id": next(iter(header.stated("id")), None),
    }
    if not tabular and (column := table.file_column):
        found |= {"path": column.place, "folder": column.folder_place}
        found |= dict(zip(table.part_roles, table.part_places, strict=True))
    return {role: [place] for role, place in found.items() if place is not None}


def _in_split(table: Table, rows: list[TableRow], roles: dict[str, list[int]], use: Use) -> list[TableRow]:
    place = table.header.place("split")
    if place is None:
        return rows
    chosen = splits_to_read(table.name, {as_text(row.cells[place]) for row in rows}, use)
    if chosen is None:
        return rows
    roles["split"] = [place]
    return [row for row in rows if as_text(row.cells[place]) in chosen]


def _read_labels(
    table: Table, rows: Sequence[TableRow], tabular: bool, roles: dict[str, list[int]]
) -> tuple[list[Labels], list[int]]:
    """Give each row's labels, and the columns that hold them."""
    header, layout = table.header, table.layout
    places = header.stated("label")
    if not places and layout.keywords and not tabular:
        return keyword_labels(table.name, [row.item.path for row in rows], layout), []
    if not places:
        usual = [
            place for place in header.candidates("label") if any(as_text(row.cells[place]) for row in rows)
        ]
        rivals = header.rivals(usual)
        if len(rivals) > 1:
            raise ForesiftError(
                f"{table.name}: the labels could be in {' or '.join(map(repr, rivals))}. Say which, as in "
                f"--column label={rivals[0]}."
            )
        places = (usual or header.candidates("label"))[:1] or _one_hot_columns(table, rows, tabular, roles)
    if len(places) > 1:
        return _one_hot_labels(table, rows, places), places
    texts = [as_text(row.cells[places[0]]) for row in rows]
    meaning = {text: split_labels(text, layout) for text in set(texts)}
    return [meaning[text] for text in texts], places


def _one_hot_columns(
    table: Table, rows: Sequence[TableRow], tabular: bool, roles: dict[str, list[int]]
) -> list[int]:
    """In a feature table, columns of 0 and 1 are as likely to be features, unless they name declared concepts."""
    header, taken = table.header, {place for places in roles.values() for place in places}
    marked = [
        place
        for place in header.feature_places
        if place not in taken
        and header.is_free(place)
        and _holds_marks(table.texts(place) or _texts(rows, place))
    ]
    declared = [place for place in marked if is_declared(split_label(header.names[place]), table.layout)]
    if len(marked) < 2 or (tabular and len(declared) < 2):
        hint = (
            f" For one-hot labels, list them: --column label={','.join(header.names[p] for p in marked[:30])}"
        )
        raise ForesiftError(f"{table.lacks('label', 'the labels')}{hint if len(marked) > 1 else ''}")
    return declared if tabular else marked


def _texts(rows: Sequence[TableRow], place: int) -> list[str]:
    return [text for row in rows if (text := as_text(row.cells[place]))]


def _holds_marks(texts: Sequence[str]) -> bool:
    """A stray value must not hide a column, or its concept would silently become background."""
    filled = [text.casefold() for text in texts if not is_missing(text)]
    return sum(text in MARKS for text in filled) > 0.9 * len(filled)


def _one_hot_labels(table: Table, rows: Sequence[TableRow], places: Sequence[int]) -> list[Labels]:
    """A row with no mark is background. In a sheet that writes its zeros, a row of empty cells has no label yet."""
    names = [split_label(table.header.names[place]) for place in places]
    marks = [[_mark(table, row, place) for place in places] for row in rows]
    has_zeros = any(False in own for own in marks)
    return [
        tuple(name for name, mark in zip(names, own, strict=True) if mark and name)
        or (() if has_zeros and False not in own else (BACKGROUND,))
        for own in marks
    ]


def _mark(table: Table, row: TableRow, place: int) -> bool | None:
    text = as_text(row.cells[place])
    if text.casefold() not in MARKS and not is_missing(text):
        raise ForesiftError(
            f"{table.name}, row {row.number}, column {table.header.names[place]!r}: {text[:60]!r} is neither 0 nor 1."
        )
    return MARKS.get(text.casefold())


def _say_roles(table: Table, roles: dict[str, list[int]]) -> None:
    names = {
        role: name_some((repr(table.header.names[place]) for place in places), 8)
        for role, places in roles.items()
    }
    told = [f"{role} = {name}" for role, name in names.items() if name and fold(name) != repr(role)]
    if (column := table.file_column if "path" in roles else None) and column.finder.folder != table.folder:
        told.append(f"files in {column.finder.folder}")
    if told:
        log.info("%s: read with %s.", table.name, "; ".join(told))
