"""Some items with their truth and their features. Training, evaluation and the estimator all start from it."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.cores import in_batches, map_on_threads
from foresift.errors import ForesiftError, ItemError
from foresift.progress import progress
from foresift.project.schema import Project
from foresift.sources.item import Example, Item, Row
from foresift.sources.kinds import Kind, Reading
from foresift.sources.labelled import Data, read_labelled
from foresift.sources.layout import BACKGROUND, Layout
from foresift.sources.splits import Use
from foresift.training.data.labels import (
    Truth,
    check_declared,
    implied_taxonomy,
    match_labels,
    match_test_labels,
)
from foresift.training.data.presence import presence_of
from foresift.tree import Taxonomy
from foresift.views.cache import ViewCache
from foresift.views.features import Features
from foresift.views.subject.presence import PresenceView
from foresift.views.view import View

log = logging.getLogger(__name__)

FeaturesOf = Callable[[Sequence[Item]], Features]
Spread = Callable[
    [Callable[[Any, FeaturesOf], Any], Iterable[Any], Reading, Sequence[View], ViewCache], Iterator[Any]
]
"""Calls a function on each input, in order, with a maker of `Features` that may compute on other machines."""

_MOST_PARTS = 64
"""The boxes or spans of one file that are decoded together, and so held in memory together."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """One entry per item in `examples`, `truth`, `digests` and each view's (items, columns) array of `features`.

    Equal digests mark copies of one item. They and the features are there once `with_views` has been called.
    """

    reading: Reading
    taxonomy: Taxonomy
    examples: Sequence[Example]
    truth: Sequence[Truth]
    digests: Sequence[bytes | None] = ()
    features: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, examples: Sequence[Example], taxonomy: Taxonomy, reading: Reading) -> Dataset:
        """Match the examples' labels to the taxonomy. Nothing is decoded yet."""
        return cls(reading, taxonomy, examples, match_labels(examples, taxonomy))

    @property
    def columns(self) -> tuple[str, ...]:
        """The feature columns of a table, in its order; none for files."""
        first = self.examples[0].item.content if self.examples else None
        return first.columns if isinstance(first, Row) else ()

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, rows: Sequence[int] | np.ndarray) -> Dataset:
        """The items at these places."""
        return replace(
            self,
            examples=[self.examples[row] for row in rows],
            truth=[self.truth[row] for row in rows],
            digests=[self.digests[row] for row in rows] if self.digests else (),
            features={name: values[rows] for name, values in self.features.items()},
        )

    def has_views(self, names: Iterable[str]) -> np.ndarray:
        """Mark the items (items,) that have all these views. One that was not computed is a row of NaN."""
        if not len(self):
            return np.zeros(0, bool)
        return np.all([np.isfinite(self.features[name][:, 0]) for name in names], axis=0)

    def without(self, other: Dataset) -> Dataset:
        """The items that are no copies of the other's."""
        known = set(other.digests) - {None}
        return self[[row for row, digest in enumerate(self.digests) if digest not in known]]

    def with_views(
        self, views: Sequence[View], workers: int | None = None, spread: Spread | None = None
    ) -> Dataset:
        """Compute the views, on all cores or as `spread` has it. A video gives an item for each frame taken.

        A file that cannot be read is named and left out; a bad row of a table is an error.
        """
        if self.reading.kind.tabular:
            return self._with_columns(views)
        if presence := next((view for view in views if isinstance(view, PresenceView)), None):
            data = self.with_views(
                [presence.patches if view is presence else view for view in views], workers, spread
            )
            features = dict(data.features)
            patches = features.pop(presence.patches.name)
            features[presence.name] = presence_of([each.item for each in data.examples], patches)
            return replace(data, features=features)
        extracted: dict[int, _Extracted] = {}
        with closing(ViewCache()) as cache, threadpool_limits(1), progress("Views", len(self)) as advance:

            def extract(rows: list[int], features_of: FeaturesOf) -> dict[int, _Extracted]:
                batch = _extract([self.examples[row] for row in rows], self.reading, views, features_of)
                return dict(zip(rows, batch, strict=True))

            here, batches = partial(Features, reading=self.reading, cache=cache), _by_file(self.examples)
            jobs = (
                spread(extract, batches, self.reading, views, cache)
                if spread
                else map_on_threads(lambda rows: extract(rows, here), batches, workers)
            )
            for batch in jobs:
                for row, each in batch.items():
                    if each.error:
                        part = "Part of it is" if each.examples else "It is"
                        log.warning("%s: %s %s left out.", _name(self.examples[row]), each.error, part)
                extracted |= batch
                advance(len(batch))
        found = [(row, extracted[row]) for row in range(len(self)) if extracted[row].examples]
        if not found:
            raise ForesiftError(f"None of the {len(self):,} files could be read.")
        computed = sum(each.computed for _, each in found)
        noun = "parts of files" if any(each.item.part.to_dict() for each in self.examples) else "files"
        cached = f" The cache had the features of {known:,}." if (known := len(found) - computed) > 0 else ""
        log.info("Read %s %s.%s", f"{len(found):,}", noun, cached)
        return replace(
            self,
            examples=[example for _, each in found for example in each.examples],
            truth=[self.truth[row] for row, each in found for _ in each.examples],
            digests=[each.digest for _, each in found for _ in each.examples],
            features={v.name: np.concatenate([each.features[v.name] for _, each in found]) for v in views},
        )

    def _with_columns(self, views: Sequence[View]) -> Dataset:
        blocks = []
        for examples in in_batches(self.examples, self.reading.kind.batch):
            features = Features([example.item for example in examples], self.reading)
            blocks.append(features.take(views)[1])
            if features.errors:
                error, place = features.errors[row := min(features.errors)], examples[row].place
                raise ForesiftError(error if place.rpartition(", row")[0] in error else f"{place}: {error}")
        return self.with_rows({v.name: np.concatenate([block[v.name] for block in blocks]) for v in views})

    def with_rows(self, features: Mapping[str, np.ndarray]) -> Dataset:
        """Take the features of a table's rows. A row's digest is of these alone, whatever else its table holds."""
        rows = zip(*features.values(), strict=True)
        digests = [hashlib.sha256(b"".join(part.tobytes() for part in row)).digest() for row in rows]
        distinct = len(set(digests))
        conflicts = len(set(zip(digests, self.truth, strict=True))) - distinct
        # Where few rows are distinct, or equal ones often differ in label, as with categories, they are no copies.
        telling = distinct > len(digests) / 10 and conflicts <= max(5, distinct / 50)
        return replace(self, digests=digests if telling else [None] * len(digests), features=features)


def read_dataset(paths: Sequence[Data], project: Project, kind: Kind | None = None) -> Dataset:
    """Read labelled folders or tables to train on. Nothing is decoded yet.

    The taxonomy is the project's, or else the one that the labels imply. `kind` is what the chosen views take, if
    they say; it applies to files, which otherwise have the kind that most of the first path's have.
    """
    layout = project.layout
    first = read_labelled(paths[0], layout=layout)
    kind = first.kind if first.kind.tabular else kind or first.kind
    known = project.taxonomy or Taxonomy.from_labels(
        label for each in first.examples for label in each.labels
    )
    later = _read_all(paths[1:], kind, replace(layout, taxonomy=known), "add")
    examples = [*first.examples, *later]
    if taxonomy := project.taxonomy:
        if BACKGROUND[0] not in layout.names and any(BACKGROUND in example.labels for example in examples):
            taxonomy = taxonomy.extended([BACKGROUND])
        check_declared(examples, taxonomy)
    else:
        taxonomy = implied_taxonomy(first.examples, later)
    return Dataset.of(examples, taxonomy, Reading(kind, layout=layout))


def read_test_set(paths: Sequence[Data], project: Project, reading: Reading, taxonomy: Taxonomy) -> Dataset:
    """Read labelled data to judge a model by, given the model's `reading` and `taxonomy`.

    The dataset's taxonomy is the model's, followed by the concepts that only the data has.
    """
    layout = replace(project.layout, taxonomy=taxonomy)
    examples = _read_all(paths, reading.kind, layout, "test")
    whole, truth = match_test_labels(examples, taxonomy, declared=project.taxonomy is not None)
    return Dataset(reading, whole, examples, truth)


def read_unlabelled(path: Data, project: Project, kind: Kind | None = None) -> Dataset:
    """Read the items of a file, folder or table, whatever labels they have."""
    found = read_labelled(path, kind, project.layout, "unlabelled")
    return Dataset.of(
        found.examples, project.taxonomy or Taxonomy(()), Reading(found.kind, layout=project.layout)
    )


def _read_all(paths: Sequence[Data], kind: Kind, layout: Layout, use: Use) -> list[Example]:
    return [example for path in paths for example in read_labelled(path, kind, layout, use).examples]


@dataclass(frozen=True)
class _Extracted:
    """What one file gave. A clip's frames share the clip's digest, which keeps its copies in their fold."""

    examples: list[Example]
    digest: bytes
    features: dict[str, np.ndarray]
    computed: bool
    error: str | None


def _by_file(examples: Sequence[Example]) -> list[list[int]]:
    """Put the rows in batches: the parts of one file together, so that they share a decode, and all others alone."""
    rows: dict[object, list[int]] = {}
    for row, example in enumerate(examples):
        is_part = isinstance(example.item.content, str) and example.item.part.to_dict()
        rows.setdefault(example.item.content if is_part else row, []).append(row)
    return [list(batch) for own in rows.values() for batch in in_batches(own, _MOST_PARTS)]


def _extract(
    examples: Sequence[Example], reading: Reading, views: Sequence[View], features_of: FeaturesOf
) -> list[_Extracted]:
    expanded = [list(reading.kind.examples(example.item, reading)) for example in examples]
    features = features_of([item for items in expanded for item in items])
    features.take(views)
    bounds = pairwise(accumulate(map(len, expanded), initial=0))
    return [
        _collect(example, range(*own), features, reading, views)
        for example, own in zip(examples, bounds, strict=True)
    ]


def _collect(
    example: Example, rows: range, features: Features, reading: Reading, views: Sequence[View]
) -> _Extracted:
    """Gather what became of the items at `rows`, which are the example itself or its frames."""
    items, (good, vectors) = features.items, features.take(views, rows)
    error = next((features.errors[row] for row in reversed(rows) if row in features.errors), None)
    computed = not features.computed.isdisjoint(rows)
    if not good:
        return _Extracted([], b"", {}, computed, error)
    if items[rows[0]] is example.item:
        return _Extracted([example], features.digest(rows[0]), vectors, computed, error)
    shot = example.shot or f"{example.place}: {example.item.id}"
    frames = [replace(example, item=replace(items[row], content=None), shot=shot) for row in good]
    try:
        return _Extracted(frames, Features([example.item], reading).digest(0), vectors, computed, error)
    except ItemError as gone:
        return _Extracted([], b"", {}, computed, str(gone))


def _name(example: Example) -> str:
    content, id = example.item.content, example.item.id
    return f"{content} ({example.place})" if isinstance(content, str) and content != id else id
