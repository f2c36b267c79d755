"""Turn what a cell or a folder says into labels."""

from __future__ import annotations

import logging
import re
from collections import Counter
from dataclasses import replace

from foresift.errors import ForesiftError, name_some
from foresift.sources.annotations.speciesnet import common_name
from foresift.sources.item import Example
from foresift.sources.layout import Layout
from foresift.sources.tables.cells import is_missing
from foresift.tree.taxonomy import Concept, fold, split_label

log = logging.getLogger(__name__)

Labels = tuple[Concept, ...]

_CODE = re.compile(r"[A-Z]{2}")


def is_declared(label: Concept, layout: Layout) -> bool:
    """Whether the declared taxonomy has a concept with this label's last name."""
    return bool(label) and fold(label[-1]) in layout.names


def split_labels(text: str, layout: Layout) -> Labels:
    """Split `fox; bird/wren` into its labels. A declared name stays whole, and so does a class of SpeciesNet."""
    text = common_name(text)
    label = split_label(text)
    if ";" not in text or (is_declared(label, layout) and ";" in label[-1]):
        return (label,) if label else ()
    return tuple(dict.fromkeys(filter(None, map(split_label, text.split(";")))))


def settle_labels(data: str, examples: list[Example], layout: Layout) -> list[Example]:
    """Decide what only all the labels together can tell: whether `NA` is one, and whether `Owl,Wren` is two."""
    labels = Counter(label for example in examples for label in example.labels)
    meaning: dict[Concept, Labels] = dict.fromkeys(_missing_labels(data, labels, layout), ())
    if layout.several_labels is not False:
        meaning |= _joined_labels(data, labels, layout)
    settled = []
    for example in examples:
        if meaning.keys().isdisjoint(example.labels):
            settled.append(example)
        elif own := [part for label in example.labels for part in meaning.get(label, (label,))]:
            settled.append(replace(example, labels=tuple(dict.fromkeys(own))))
    if layout.several_labels is False and (several := [each for each in settled if len(each.labels) > 1]):
        places = name_some(dict.fromkeys(example.place for example in several), 3)
        log.warning(
            "Left out, as several_labels is false: %d items with several labels (%s).", len(several), places
        )
        settled = [example for example in settled if len(example.labels) <= 1]
    if not settled:
        raise ForesiftError(f"{data} has no item left with a label.")
    return settled


def _missing_labels(data: str, labels: Counter[Concept], layout: Layout) -> list[Concept]:
    missing = [
        label
        for label in labels
        if (is_missing("/".join(label)) or is_missing(label[-1]))
        and not (is_declared(label, layout) or label[-1] == "Na")  # Sodium.
    ]
    if not missing:
        return []
    names = name_some(repr("/".join(label)) for label in missing)
    if len(labels) > 2 and all(_CODE.fullmatch(label[-1]) for label in labels):
        log.warning(
            "%s: %s is taken as a code like the others. If it means no label, empty those cells.", data, names
        )
        return []
    log.warning(
        "%s: %s is likely a missing label, so its %s items are left out. If it is a concept, list it in the "
        "project's concepts.",
        data,
        names,
        f"{sum(labels[label] for label in missing):,}",
    )
    return missing


def _joined_labels(data: str, labels: Counter[Concept], layout: Layout) -> dict[Concept, Labels]:
    """A label with commas or bars is several only if each part is a label by itself."""
    known = {fold(label[-1]) for label in labels} | layout.names
    joined = {}
    for label in labels:
        parts = [split_label(part) for part in re.split("[,|]", "/".join(label))]
        if (
            len(parts) > 1
            and all(part and fold(part[-1]) in known for part in parts)
            and not is_declared(label, layout)
        ):
            shared = parts[0][:-1]  # As in the folder bird/Owl,Wren.
            joined[label] = tuple(
                (*shared, *part) if len(part) == 1 and part not in labels else part for part in parts
            )
    if joined:
        log.info(
            "%s: read as several labels each: %s.", data, name_some((repr(each[-1]) for each in joined), 5)
        )
    return joined
