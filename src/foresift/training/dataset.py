"""Some items with their truth and their features. Training, evaluation and the estimator all start from it."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.cores import in_batches, map_on_threads
from foresift.errors import ForesiftError, ItemError
from foresift.progress import progress
from foresift.sources.item import Example, Item
from foresift.sources.kinds import Reading
from foresift.training.labels import Truth, match_labels
from foresift.tree import Taxonomy
from foresift.views.cache import ViewCache
from foresift.views.features import Features
from foresift.views.view import View

log = logging.getLogger(__name__)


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

    def without(self, other: Dataset) -> Dataset:
        """The items that are no copies of the other's."""
        known = set(other.digests) - {None}
        return self[[row for row, digest in enumerate(self.digests) if digest not in known]]

    def with_views(self, views: Sequence[View], workers: int | None = None) -> Dataset:
        """Compute the views, on all cores. A video gives an item for each frame taken.

        A file that cannot be read is named and left out; a bad row of a table is an error.
        """
        if self.reading.kind.tabular:
            return self._with_columns(views)
        found: list[tuple[int, _Extracted]] = []
        with closing(ViewCache()) as cache, threadpool_limits(1), progress("Views", len(self)) as advance:
            jobs = map_on_threads(
                lambda each: _extract(each, self.reading, views, cache), self.examples, workers
            )
            for row, extracted in enumerate(jobs):
                if extracted.error:
                    part = "Part of it is" if extracted.examples else "It is"
                    log.warning("%s: %s %s left out.", _name(self.examples[row]), extracted.error, part)
                if extracted.examples:
                    found.append((row, extracted))
                advance(1)
        if not found:
            raise ForesiftError(f"None of the {len(self):,} files could be read.")
        computed = sum(each.computed for _, each in found)
        log.info("Extracted the views of %s of %s files.", f"{computed:,}", f"{len(self):,}")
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
        telling = len(set(digests)) > len(digests) / 10  # With fewer distinct rows, equal ones are chance.
        return replace(self, digests=digests if telling else [None] * len(digests), features=features)


@dataclass(frozen=True)
class _Extracted:
    """What one file gave. A clip's frames share the clip's digest, which keeps its copies in their fold."""

    examples: list[Example]
    digest: bytes
    features: dict[str, np.ndarray]
    computed: bool
    error: str | None


def _extract(example: Example, reading: Reading, views: Sequence[View], cache: ViewCache) -> _Extracted:
    items = list(reading.kind.examples(example.item, reading))
    features = Features(items, reading, cache)
    good, vectors = features.take(views)
    error, computed = next(reversed(features.errors.values()), None), bool(features.computed)
    if not good:
        return _Extracted([], b"", {}, computed, error)
    if items[0] is example.item:
        return _Extracted([example], features.digest(0), vectors, computed, error)
    shot = example.shot or f"{example.place}: {example.item.id}"
    frames = [replace(example, item=Item(items[row].id, part=items[row].part), shot=shot) for row in good]
    try:
        return _Extracted(frames, Features([example.item], reading).digest(0), vectors, computed, error)
    except ItemError as gone:
        return _Extracted([], b"", {}, computed, str(gone))


def _name(example: Example) -> str:
    content, id = example.item.content, example.item.id
    return f"{content} ({example.place})" if isinstance(content, str) and content != id else id
