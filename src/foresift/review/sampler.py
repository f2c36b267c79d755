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
from foresift.views.catalogue import SUBJECT_VIEW
from foresift.views.features import Features
from foresift.views.store import VectorStore
from foresift.views.subject.crop import Box, has_detail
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
        self.pace, self.finished, self.has_subjects = Pace(), False, False
        self._failed: set[str] = set()
        self._taken: set[str] = set()
        self.store, self._stop = store, stop

    def features(self, items: Sequence[Item]) -> Features:
        return self.store.features(items, self.reading)

    def subject(self, item: Item) -> Box | None:
        """Where an item's subject is, if the model looks closer and that shows more. It never waits for a download."""
        if not (self.has_subjects and has_detail(item)):
            return None
        good, found = self.features([item]).take([SUBJECT_VIEW.where])
        return tuple(box.tolist()) if good and (box := found[SUBJECT_VIEW.where.name][0]).any() else None

    def draw(self, labelled: Iterable[Item], pause: threading.Lock) -> None:
        """Go through the files in the order of their ids, which is random and the same in every run.

        Items that are `labelled` already are computed by turns with them, so that neither waits for the other.
        A later call takes the files that have been added. It waits while more urgent work holds `pause`.
        """
        files = sorted(self.folder.files, key=lambda file: file.id)[:MAX_SAMPLE]
        most = MAX_SAMPLE // max(1, len(files))
        files = [file for file in files if file.id not in self._taken]
        self._taken.update(file.id for file in files)
        turns = zip_longest(((True, file) for file in files), ((False, item) for item in labelled))
        jobs = list(filter(None, chain.from_iterable(turns)))
        self.pace, self.finished = Pace(len(jobs)), False

        def compute(batch: list[tuple[bool, Item]]) -> tuple[int, list[Item]]:
            with pause:
                pass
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
            good = features.take(self.views)[0]
            if self.reading.detail and (large := [row for row in good if has_detail(batch[row])]):
                features.take([SUBJECT_VIEW.where], large)  # Thumbnails then need not wait for it.
                self.has_subjects = True
            self.ready |= {batch[row].id: batch[row] for row in good}
            for row, error in features.errors.items():
                self._failed.add(batch[row].id)
                self.folder.leave_out(str(batch[row].content), error)
