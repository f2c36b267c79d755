"""Read and write labels.csv, a table that every other command reads and that the person may edit."""

from __future__ import annotations

import codecs
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from foresift.errors import ForesiftError
from foresift.records import Csv
from foresift.review.folder import Folder
from foresift.sources.item import Example, Item, Part
from foresift.sources.labelled.sheets import RANDOM
from foresift.sources.tables.cells import as_text
from foresift.sources.tables.grids import open_grid
from foresift.tree.taxonomy import Concept, fold, split_label

QUEUE = "queue"
"""In the column `how`: the queue chose the item. One that is `RANDOM` was shown without a suggestion."""
_BOX = ("x", "y", "width", "height")
_OWN = ("path", "label", "how", "start", "end", *_BOX)


@dataclass(frozen=True)
class Label:
    """What a person said of an item; no `concepts` means that they skipped it. `cells` are any other columns.

    `line` is where it stood in the file, if it was read from one.
    """

    item: Item
    concepts: tuple[Concept, ...]
    how: str
    cells: Mapping[str, str] = field(default_factory=dict)
    line: int = field(default=0, compare=False)

    def example(self) -> Example:
        """The label as training would read its row."""
        cells = {fold(name): text for name, text in self.cells.items()}
        unknown = fold(cells.get("rest", "")) == "unknown"
        return Example(
            self.item,
            self.concepts,
            "labels.csv",
            cells.get("group") or None,
            rest_unknown=unknown,
            picked=self.how != RANDOM,
        )


def cells_of(item: Item, group: str | None = None, *, rest_unknown: bool) -> dict[str, str]:
    """A new row's other columns. Without `rest`, training takes a recording to be background outside its spans."""
    cells = {"group": group, "rest": "unknown" if rest_unknown and item.part.end is not None else None}
    return {name: text for name, text in cells.items() if text}


def read_labels(path: Path, folder: Folder) -> Iterator[Label]:
    """Give each row. One that cannot be read is an error, as the next save would drop it."""
    with open_grid(str(path), str(path)) as grid:
        names = [as_text(cell) or f"column {place}" for place, cell in enumerate(grid.header, 1)]
        names = [fold(name) if fold(name) in _OWN else name for name in names]
        if not {"path", "label"} <= set(names) or len(set(names)) < len(names):
            raise ForesiftError(
                f"{path} needs the columns 'path' and 'label', and no name twice. To bring in a table of another "
                "shape, move it elsewhere and give it with --labels."
            )
        for number, cells in grid.rows:
            try:
                if isinstance(cells, str) or any(map(as_text, cells[len(names) :])):
                    raise ValueError(cells if isinstance(cells, str) else "it has more cells than the header")
                if any(row := [as_text(cell) for cell in cells]):
                    label = label_in(dict(zip(names, row, strict=False)), path.parent, folder)
                    yield replace(label, line=number)
            except ValueError as error:
                raise ForesiftError(
                    f"{path}, line {number}: {str(error).rstrip('.')}. Mend the line."
                ) from error


def label_in(row: dict[str, Any], home: Path, folder: Folder) -> Label:
    """The label in a row of the table that is in the directory `home`. `ValueError` if there is none."""
    written, label, how, *texts = (str(row.pop(name, "")) for name in _OWN)
    if not written:
        raise ValueError("the path is empty")
    start, end, *box = (float(text.replace(",", ".")) if text else None for text in texts)
    part = Part(start, end, tuple(side for side in box if side is not None) or None)
    item = folder.item_at(os.path.join(home, written), part)
    return Label(item, tuple(filter(None, map(split_label, label.split(";")))), how, row)


def rows_of(labels: Collection[Label], home: Path) -> list[dict[str, Any]]:
    """The rows of the table that is in the directory `home`, with paths that lead from there."""

    @cache
    def way_to(directory: str) -> str:
        same_drive = Path(directory).anchor == home.anchor
        return Path(os.path.relpath(directory, home) if same_drive else directory).as_posix()

    rows = []
    for label in labels:
        (directory, name), part = os.path.split(str(label.item.content)), label.item.part
        row = {"path": f"{way_to(directory)}/{name}", "label": "; ".join(map("/".join, label.concepts))}
        place = zip(_OWN[3:], (part.time, part.end, *(part.box or ())), strict=False)
        rows.append(
            row | {"how": label.how, **label.cells} | {key: at for key, at in place if at is not None}
        )
    return rows


def encode_labels(labels: Collection[Label], home: Path) -> bytes:
    rows = rows_of(labels, home)
    used = dict.fromkeys(name for row in rows for name in row)
    own = [name for name in _OWN if name in used or name in _OWN[:3] or (name == "end" and "start" in used)]
    form = Csv((*own, *(name for name in used if name not in _OWN)))
    return codecs.BOM_UTF8 + form.header + form.encode(rows)  # Without the mark, Excel misreads UTF-8.
