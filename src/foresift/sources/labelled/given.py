"""Take examples that a Python caller holds, in place of a folder or a table."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from PIL import Image

from foresift.errors import UsageError
from foresift.sources.item import WHOLE, Example, Item, Sound
from foresift.sources.labelled.listed import marked_spans
from foresift.sources.media.formats import printable
from foresift.tree.taxonomy import split_label


def given_examples(things: Iterable[Any], labelled: bool) -> list[Example]:
    """Each thing is an `Example`, a pair of an item and its label or labels, or, unless `labelled`, a bare item.

    As in a table, the parts of one file stay in one fold, and each knows the spans of the others.
    """
    examples = [_example(thing, number, labelled) for number, thing in enumerate(things, 1)]
    marked = marked_spans(example.item for example in examples)
    kept = [
        replace(each, group=each.group or each.item.path, marked=marked.get(each.item.path, frozenset()))
        if each.item.path and each.item.part != WHOLE
        else each
        for each in examples
        if each.labels or not labelled
    ]
    if not kept:
        raise UsageError(
            f"None of the {len(examples):,} items has a label." if examples else "No item was given."
        )
    return kept


def _example(thing: Any, number: int, labelled: bool) -> Example:
    if isinstance(thing, Example):
        return thing
    place, is_pair = f"item {number}", isinstance(thing, tuple | list) and len(thing) == 2
    item, labels = thing if is_pair else (thing, None)
    if isinstance(item, str | os.PathLike):
        item = Item(printable(os.fspath(item)), os.fspath(item))
    elif isinstance(item, bytes | Image.Image | Sound):
        item = Item(str(number), item)
    if not isinstance(item, Item) or (labelled and not is_pair):
        raise UsageError(
            f"{place}: give a pair of a path, a file's bytes or a Pillow image, and its label. "
            "For arrays, use ConceptTreeClassifier."
        )
    names = labels if isinstance(labels, list | tuple | set) else [] if labels is None else [labels]
    return Example(item, tuple(filter(None, (split_label(str(name)) for name in names))), place)
