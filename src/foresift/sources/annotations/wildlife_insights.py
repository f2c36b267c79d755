"""The images.csv or sequences.csv of a Wildlife Insights download."""

from __future__ import annotations

import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from foresift.errors import ForesiftError
from foresift.sources.annotations.annotation import (
    Annotation,
    Record,
    read_records,
    stated,
    stations,
    times_of,
)
from foresift.sources.tables.cells import MARKS
from foresift.sources.tables.table import Table

NAME = "a Wildlife Insights table"
_NO_ANSWER = ("no cv result", "unknown", "unknown species")


def is_table(table: Table) -> bool:
    header = table.header
    return header.has("deployment_id", "image_id", "location") or header.has(
        "deployment_id", "sequence_id", "wi_taxon_id"
    )


def read_table(table: Table, rows: Iterable[Record]) -> Iterator[Annotation]:
    """A photo is sought under the name that the service gave it, and then under its own in its deployment's folder.

    In a project of sequences, each photo has the labels of its sequence.
    """

    def beside(pattern: str) -> list[Record]:
        names = sorted(glob.glob(pattern, root_dir=table.folder or None))
        return [row for name in names for row in read_records(os.path.join(table.folder, name), table.layout)]

    is_images = table.header.has("image_id", "location")
    images, sequences = (list(rows), beside("sequences*.csv")) if is_images else (beside("images*.csv"), rows)
    if not images and not is_images:
        raise ForesiftError(
            f"{table.name} holds Wildlife Insights sequences, but their images.csv is not beside it."
        )
    station = stations(
        {row.text("deployment_id"): row.text("placename") for row in beside("deployments.csv")}
    )
    labels = defaultdict(list)
    for row in sequences:
        labels[row.text("deployment_id"), row.text("sequence_id")].append(_label(row))
    for row, time in zip(images, times_of(images, [row.text("timestamp") for row in images]), strict=True):
        deployment, sequence, address = (
            row.text(name) for name in ("deployment_id", "sequence_id", "location")
        )
        yield row.annotation(
            address,
            f"{deployment}/{name}" if (name := row.text("filename")) else "",
            label=";".join(labels.get((deployment, sequence)) or [_label(row)]),
            origin=stated(station.get(deployment, deployment), sequence, time),
            is_guess=row.text("identified_by").casefold() == "computer vision",
            hosted="://" in address,
        )


def _label(row: Record) -> str:
    """The column `species` holds only the epithet, which a moose and a bear can share."""
    binomial = f"{row.text('genus')} {row.text('species')}".strip() if row.text("species") else ""
    common = row.text("common_name")
    if common.casefold() in _NO_ANSWER:
        return ""
    if row.table.header.given("label") == [row.table.header.named("species")]:
        label = binomial
    else:
        label = row.label(common or binomial or row.text("genus", "family", "order", "class"))
    is_blank = MARKS.get(row.text("is_blank").casefold()) or common.casefold() == "blank"
    return label or ("Blank" if is_blank else "")
