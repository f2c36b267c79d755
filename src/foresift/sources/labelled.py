"""Read labelled data: a folder tree, a table of paths, or a table of features."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from foresift.errors import ForesiftError
from foresift.sources.folders import walk_with_folders
from foresift.sources.formats import identify_file, printable
from foresift.sources.item import Example, Kind

log = logging.getLogger(__name__)

_KIND_SAMPLE = 500


@dataclass(frozen=True)
class Labelled:
    """Examples of one kind. Files are undecoded, and one that cannot be reached is an error item."""

    kind: Kind
    examples: list[Example]


def read_labelled(
    data: str | os.PathLike[str], kind: Kind | None = None, *, need_labels: bool = True
) -> Labelled:
    """Read `data` for a model of `kind`, or for the kind that most of its files have.

    Without `need_labels`, every item is kept and has the label `()`.
    """
    path = os.fspath(data)
    if not os.path.exists(path):
        raise ForesiftError(f"There is no file or folder {printable(path)}.")
    examples = _from_folders(path, need_labels)
    return Labelled(kind or _commonest_kind(examples), examples)


def _from_folders(folder: str, need_labels: bool) -> list[Example]:
    examples, loose = [], []
    for item, names in walk_with_folders(folder):
        if need_labels and not names:
            loose.append(item.id)
        else:
            place = os.path.join(printable(folder), *names)
            examples.append(Example(item, names if need_labels else (), place))
    if not examples:
        raise ForesiftError(
            f"{printable(folder)} holds no labelled files. Put each concept's files in a folder of its name."
        )
    if loose:
        log.warning("Left out, because no folder gives them a label: %s.", _some(loose))
    return examples


def _commonest_kind(examples: Sequence[Example]) -> Kind:
    paths = (example.item.content for example in examples[:: len(examples) // _KIND_SAMPLE + 1])
    media = Counter(
        found.medium for path in paths if isinstance(path, str) and (found := identify_file(path))
    )
    return "sound" if media["sound"] > media["image"] + media["video"] else "image"


def _some(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
