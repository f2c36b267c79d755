"""Put the views of a random sample of the folder, and of every labelled item, in the store."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import TypeVar

from foresift.cores import in_batches, map_on_threads
from foresift.review.folder import Folder
from foresift.review.jobs import Pace
from foresift.sources.item import Item
from foresift.sources.kinds import Reading
from foresift.sources.origin import described
from foresift.views.features import Features
from foresift.views.store import VectorStore
from foresift.views.view import View

T = TypeVar("T")

MAX_SAMPLE = 10_000
"""The most items that suggestions are made for. With SigLIP 2 they take 30 MB, and 20 minutes on two cores."""
_BATCH = 4
"""Small, so that the first suggestions come soon and Ctrl-C is quick."""


class Sampler:
    """`ready` holds by id the items whose `views` are in the store. `drawn` lists the random ones, as they came.

    Both only grow. `reading` is the full model's, so that the vectors serve that one too.
    """

    def __init__(
        self,
        folder: Folder,
        store: VectorStore,
        views: Sequence[View],
        reading: Reading,
        stop: threading.Event,
    ) -> None:
        self.folder, self.views, self.reading = folder, tuple(views), reading
        self.ready: dict[str, Item] = {}
        self.drawn: list[Item] = []
        self.pace, self.finished = Pace(), False
        self._failed: set[str] = set()
        self.store, self._stop = store, stop

    def features(self, items: Sequence[Item]) -> Features:
        return self.store.features(items, self.reading)

    def draw(self, labelled: Iterable[Item]) -> None:
        """Go through the files in the order of their ids, which is random and the same in every run.

        Items that are `labelled` already are computed by turns with them, so that neither waits for the other.
        """
        files = sorted(self.folder.files, key=lambda file: file.id)[:MAX_SAMPLE]
        most = MAX_SAMPLE // max(1, len(files))
        turns = zip_longest(((True, file) for file in files), ((False, item) for item in labelled))
        jobs = list(filter(None, chain.from_iterable(turns)))
        self.pace = Pace(len(jobs))

        def compute(batch: list[tuple[bool, Item]]) -> tuple[int, list[Item]]:
            drawn = [item for wanted, file in batch if wanted for item in self.folder.items_of(file, most)]
            self._compute([*drawn, *(item for wanted, item in batch if not wanted)])
            return len(batch), [self.ready[item.id] for item in drawn if item.id in self.ready]

        for count, drawn in map_on_threads(compute, self._until_stopped(jobs)):
            self.drawn += drawn
            self.pace.advance(count)
        self.finished = True

    def add(self, items: Iterable[Item], most: int | None = None) -> None:
        """Compute the views of these items, or of the `most` first that lack them."""
        list(map_on_threads(self._compute, self._until_stopped(islice(filter(self.lacks, items), most))))

    def lacks(self, item: Item) -> bool:
        return item.id not in self.ready and item.id not in self._failed

    def _until_stopped(self, jobs: Iterable[T]) -> Iterator[list[T]]:
        return (batch for batch in in_batches(jobs, _BATCH) if not self._stop.is_set())

    def _compute(self, items: Sequence[Item]) -> None:
        for batch in self._until_stopped(map(described, filter(self.lacks, items))):
            features = self.features(batch)
            self.ready |= {batch[row].id: batch[row] for row in features.take(self.views)[0]}
            for row, error in features.errors.items():
                self._failed.add(batch[row].id)
                self.folder.leave_out(str(batch[row].content), error)
