"""Read labelled data: a folder tree, another program's files, a sheet that lists files, or a table of features.

Where the meaning is plain, it is read, and one line says what was understood. Where it is not, an error names the
option that settles it.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from foresift.errors import ForesiftError
from foresift.sources.annotations import listings_in, open_listing
from foresift.sources.annotations.listing import Listing
from foresift.sources.item import Example, Item
from foresift.sources.kinds import ROWS, Kind, commonest_kind
from foresift.sources.labelled.features import only_features
from foresift.sources.labelled.given import given_examples
from foresift.sources.labelled.listed import read_listings
from foresift.sources.labelled.names import settle_labels
from foresift.sources.labelled.sheets import lists_files, read_sheet
from foresift.sources.labelled.shots import with_shots
from foresift.sources.labelled.trees import read_tree
from foresift.sources.layout import AUTOMATIC, Layout
from foresift.sources.media.formats import identify, printable
from foresift.sources.origin import described
from foresift.sources.splits import Use
from foresift.sources.tables.table import open_table

Data = str | os.PathLike[str] | Sequence[Any]
"""The path of a folder or a table, or the items themselves, as `given_examples` takes them."""

_KIND_SAMPLE = 200


@dataclass(frozen=True)
class Labelled:
    """Examples of one kind. Files are undecoded, and one that cannot be reached is an error item."""

    kind: Kind
    examples: list[Example]


def read_labelled(
    data: Data, kind: Kind | None = None, layout: Layout = AUTOMATIC, use: Use = "train"
) -> Labelled:
    """Read `data` for a model of `kind`, or for the kind that most of its files have.

    Only without a `kind` are a table's columns sifted for features: a model already knows its own.
    """
    if not isinstance(data, str | os.PathLike):
        return _files(given_examples(data, labelled=use != "unlabelled"), kind, use)
    path = os.fspath(data)
    if not os.path.exists(path):
        raise ForesiftError(f"There is no file or folder {printable(path)}.")
    if os.path.isdir(path):
        if kind and kind.tabular:
            raise ForesiftError(f"{printable(path)} is a folder, but the model takes a table of features.")
        is_tree = layout.keywords or use == "unlabelled" or (layout.folders and use == "train")
        listings = [] if is_tree else listings_in(path, layout)
        examples = read_listings(printable(path), listings, use) if listings else read_tree(path, layout, use)
    elif use == "unlabelled" and not (kind and kind.tabular) and identify(path):
        examples = [Example(Item(printable(path), path), (), printable(path))]
    else:
        with (
            open_table(path, layout=layout) if kind and kind.tabular else open_listing(path, layout) as found
        ):
            if isinstance(found, Listing):
                examples = read_listings(found.name, [found], use)
            elif kind.tabular if kind else not lists_files(found):
                examples, used = read_sheet(found, True, use)
                examples = settle_labels(found.name, examples, layout)
                return Labelled(ROWS, examples if kind else only_features(found, examples, used))
            else:
                examples, _ = read_sheet(found, False, use)
    return _files(settle_labels(printable(path), examples, layout), kind, use)


def _files(examples: list[Example], kind: Kind | None, use: Use) -> Labelled:
    examples = [_with_origin(example, use) for example in with_shots(examples)]
    sample = examples[:: len(examples) // _KIND_SAMPLE + 1]
    paths = [example.item.path for example in sample if example.item.path]
    return Labelled(kind or commonest_kind(paths), examples)


def _with_origin(example: Example, use: Use) -> Example:
    """An example's group is its item's station, unless it only keeps a sequence or a file in one fold.

    The headers of unlabelled files, which may be very many, are left for whoever classifies them.
    """
    item = example.item
    station = None if example.group in (item.path, item.sequence) else example.group
    item = replace(item, origin=item.origin._replace(path=item.path, group=station))
    return replace(example, item=item if use == "unlabelled" else described(item))
