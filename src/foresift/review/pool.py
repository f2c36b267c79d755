"""The views of a random sample of the folder and of every labelled item, computed in the background."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from typing import TypeVar

import numpy as np

from foresift.cores import in_batches, map_on_threads
from foresift.review.folder import Folder
from foresift.review.jobs import Progress
from foresift.sources.item import Item
from foresift.sources.kinds import Reading
from foresift.views.cache import ViewCache
from foresift.views.features import Features
from foresift.views.view import View

T = TypeVar("T")

MAX_SAMPLE = 10_000
"""The most items that suggestions are made for. With SigLIP 2 they take 30 MB, and 20 minutes on two cores."""
_MOST_PARTS = 64
_BATCH = 4
"""Small, so that the first suggestions come soon and Ctrl-C is quick."""


@dataclass(frozen=True)
class Known:
    """An item with the digest of its content, and its vector in each view."""

    item: Item
    digest: bytes
    vectors: Mapping[str, np.ndarray]


class Stacked(Features):
    """The features of known items, in the form that classifying takes. No file is read."""

    def __init__(self, known: Sequence[Known], reading: Reading) -> None:
        super().__init__([each.item for each in known], reading)
        self._known = known

    def take(
        self, views: Sequence[View], rows: Iterable[int] | None = None
    ) -> tuple[list[int], dict[str, np.ndarray]]:
        places = list(range(len(self._known)) if rows is None else rows)
        return places, stack([self._known[place] for place in places], views)


def stack(known: Sequence[Known], views: Sequence[View]) -> dict[str, np.ndarray]:
    """Each view's (items, columns) array."""
    return {view.name: np.array([each.vectors[view.name] for each in known]) for view in views}


class Pool:
    """`known` holds the `views` of items by their ids. `sample` lists those drawn at random, in the order drawn.

    Both only grow, the sample until it is all `sampled`.
    Pictures are decoded at `size`, so that the cache also serves the full model.
    """

    def __init__(self, folder: Folder, views: Sequence[View], size: int, stop: threading.Event) -> None:
        self.folder, self.views, self.reading = folder, tuple(views), replace(folder.reading, size=size)
        self.known: dict[str, Known] = {}
        self.sample: list[Known] = []
        self.progress, self.sampled = Progress(), False
        self._failed: set[str] = set()
        self._stop = stop

    def draw_sample(self, labelled: Iterable[Item]) -> None:
        """Go through the files in the order of their ids, which is random and the same in every run.

        Items that are `labelled` already are computed by turns with them, so that neither waits for the other.
        """
        files = sorted(self.folder.files, key=lambda file: file.id)[:MAX_SAMPLE]
        most = min(_MOST_PARTS, MAX_SAMPLE // max(1, len(files)))
        turns = zip_longest(((True, file) for file in files), ((False, item) for item in labelled))
        jobs = list(filter(None, chain.from_iterable(turns)))
        self.progress = Progress(len(jobs))

        def compute(batch: list[tuple[bool, Item]]) -> tuple[int, list[Known]]:
            drawn = [item for wanted, file in batch if wanted for item in self.folder.items_of(file, most)]
            self._compute([*drawn, *(item for wanted, item in batch if not wanted)], cache)
            return len(batch), [self.known[item.id] for item in drawn if item.id in self.known]

        with closing(ViewCache()) as cache:
            for count, drawn in map_on_threads(compute, self._until_stopped(jobs)):
                self.sample += drawn
                self.progress.advance(count)
        self.sampled = True

    def add(self, items: Iterable[Item], most: int | None = None) -> None:
        """Compute the views of these items, or of the `most` first that lack them."""
        wanted = list(islice(filter(self.lacks, items), most))
        if wanted:
            with closing(ViewCache()) as cache:
                list(map_on_threads(lambda batch: self._compute(batch, cache), self._until_stopped(wanted)))

    def lacks(self, item: Item) -> bool:
        return item.id not in self.known and item.id not in self._failed

    def _until_stopped(self, jobs: Iterable[T]) -> Iterator[list[T]]:
        return (batch for batch in in_batches(jobs, _BATCH) if not self._stop.is_set())

    def _compute(self, items: Sequence[Item], cache: ViewCache) -> None:
        for batch in self._until_stopped(filter(self.lacks, items)):
            features = Features(batch, self.reading, cache)
            good, vectors = features.take(self.views)
            for place, row in enumerate(good):
                own = {name: rows[place] for name, rows in vectors.items()}
                self.known[batch[row].id] = Known(batch[row], features.digest(row), own)
            for row, error in features.errors.items():
                self._failed.add(batch[row].id)
                self.folder.leave_out(str(batch[row].content), error)
