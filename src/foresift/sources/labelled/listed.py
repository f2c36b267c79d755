"""Make examples of the files, spans and boxes that a sheet or another program's file lists."""

from __future__ import annotations

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from foresift.errors import ForesiftError, name_some
from foresift.sources.annotations.listing import Listed, Listing
from foresift.sources.item import WHOLE, Example, Item, Part
from foresift.sources.labelled.keywords import keyword_labels
from foresift.sources.labelled.names import Labels, split_labels
from foresift.sources.layout import Layout
from foresift.sources.splits import Use, choose_splits, split_named
from foresift.sources.tables.cells import is_missing
from foresift.sources.tables.table import Table
from foresift.tree.taxonomy import fold

log = logging.getLogger(__name__)


def read_listings(data: str, listings: Sequence[Listing], use: Use) -> list[Example]:
    """Give the examples of one data set. If it is in several files, their names may say which split each is."""
    rows, first = [], listings[0]
    for listing in listings:
        words = re.split(r"[\W_]+", os.path.relpath(listing.name, data))
        split = next(filter(split_named, words), "")
        rows += [row._replace(split=row.split or split) for row in listing.rows()]
    log.info("%s: read as %s.", data, first.format)
    if use != "unlabelled" and (guesses := sum(row.is_guess for row in rows if row.label)):
        log.warning(
            "%s: %s of its labels are a program's guesses, and are taken as true.", data, f"{guesses:,}"
        )
    if first.table and use != "unlabelled":
        check_given(first.table, use)
        if rows and not first.layout.keywords and not any(row.label for row in rows):
            raise ForesiftError(
                f"{data} is {first.format}, but no column plainly holds labels. If one does, say which "
                f"with --column label=NAME; its header reads {first.table.header}."
            )
    return read_rows(data, rows, first.layout, use)


def read_rows(data: str, rows: Sequence[Listed], layout: Layout, use: Use) -> list[Example]:
    """Give the labelled rows of the splits that suit `use`. Those about one file, span or box become one example."""
    marked = marked_spans(row.item for row in rows)
    if use == "unlabelled":
        return merged(examples_of([(row, ()) for row in rows], marked), several=True)
    if broken := next((row.item.error for row in rows if row.item.error and row.item.origin.row), None):
        raise ForesiftError(broken)
    if chosen := splits_to_read(data, {row.split for row in rows}, use):
        rows = [row for row in rows if row.split in chosen]
    if layout.keywords and not any(row.label for row in rows):
        labels = keyword_labels(data, [row.item.path for row in rows], layout)
    else:
        meaning = {text: split_labels(text, layout) for text in {row.label for row in rows}}
        labels = [meaning[row.label] for row in rows]
    listed = [(row, own) for row, own in zip(rows, labels, strict=True) if own]
    if not listed:
        raise ForesiftError(f"{data} has nothing with a label.")
    if bare := [row.item.error or row.place for row, own in zip(rows, labels, strict=True) if not own]:
        log.warning("Left out, because they have no label: %s.", name_some(bare, 3).removesuffix("."))
    return merged(examples_of(listed, marked), several=True)


def check_given(table: Table, use: Use) -> None:
    """A misspelt name must not pass in silence. A project's names may not fit later data, which is no error."""
    for role, name in table.layout.columns.items():
        if table.header.given(role) or role == "folder" or (role == "label" and table.layout.keywords):
            continue
        if use == "train":
            raise ForesiftError(
                f"{table.name} has no column {name!r} to be the {role}; its header reads {table.header}."
            )
        if role in ("group", "sequence") and table.header.place(role) is None:
            log.warning("%s has no column %r, so its rows have no %s.", table.name, name, role)


def splits_to_read(data: str, names: Collection[str], use: Use) -> Collection[str] | None:
    """Choose among the splits that rows name. None if not all of these are splits."""
    if not all(split_named(name) for name in names if name):
        return None
    return choose_splits(data, names, use) if len(names) > 1 else names


def marked_spans(items: Iterable[Item]) -> dict[str | None, frozenset[Part]]:
    """The spans of each file."""
    spans = defaultdict(list)
    for item in items:
        if item.time is not None:
            spans[item.path].append(item.part)
    return {path: frozenset(parts) for path, parts in spans.items()}


def examples_of(
    listed: Sequence[tuple[Listed, Labels]], marked: Mapping[str | None, frozenset[Part]]
) -> list[Example]:
    """With no group of their own, the photos of a sequence stay in one fold, as do the parts of a file."""
    sites = (row.item.origin.group or "" for row, _ in reversed(listed))
    spelling = {fold(site): site for site in sites}  # `North` and `north` are one site.
    examples = []
    for row, labels in listed:
        item = row.item
        names = spelling[fold(item.origin.group or "")], item.sequence
        group = next(
            (name for name in names if name and not is_missing(name)),
            None if item.part == WHOLE else item.path,
        )
        spans = marked.get(item.path, frozenset())
        examples.append(
            Example(
                item, labels, row.place, group, rest_unknown=row.rest_unknown, picked=row.picked, marked=spans
            )
        )
    return examples


def merged(examples: list[Example], several: bool) -> list[Example]:
    """Join the rows about one span of a file, which Raven repeats for each view.

    Those about one whole file or box are joined only if `several`. Otherwise different labels are likelier a mistake.
    """
    joined: dict[object, Example] = {}
    for number, example in enumerate(examples):
        item = example.item
        key = (item.content, item.part) if item.content and (several or item.time is not None) else number
        if (first := joined.setdefault(key, example)) is not example:
            joined[key] = replace(first, labels=tuple(dict.fromkeys(first.labels + example.labels)))
    return list(joined.values())
