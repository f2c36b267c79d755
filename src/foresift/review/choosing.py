"""Go through files or rows, and choose the items most worth labelling next."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.cores import in_batches, map_on_threads
from foresift.errors import ForesiftError, UsageError
from foresift.model.model import Model
from foresift.model.scorers import Views
from foresift.model.verdict import Verdict
from foresift.progress import progress
from foresift.project.schema import Project
from foresift.review.ranking import ROUND, Candidate, Ranking
from foresift.sources.item import Item
from foresift.sources.kinds import Reading, is_table
from foresift.sources.labelled.keywords import read_keywords
from foresift.sources.labelled.names import is_declared
from foresift.sources.layout import Layout
from foresift.sources.tables.cells import as_text
from foresift.sources.tables.table import open_table
from foresift.training.data.dataset import read_unlabelled
from foresift.training.data.scaling import SampleScale
from foresift.views.cache import ViewCache
from foresift.views.features import Features

log = logging.getLogger(__name__)

MAX_PICKS = 2_000
_NAMED_ERRORS = 20
_ENOUGH_ROWS = 30
"""Fewer training rows than this say too little of how far apart items usually lie."""


@dataclass(frozen=True, eq=False)
class Pick:
    """An item worth labelling. `entry` is its file or row, of `group`; the verdict's `part` says where in it."""

    entry: Item
    group: str | None
    verdict: Verdict
    expected_cost: float


@dataclass(frozen=True, eq=False)
class Review:
    """The picks, the most useful first, out of `items` that were read. `errors` counts the others."""

    picks: list[Pick]
    items: int
    errors: int


_Listed = tuple[Item, str | None]
"""An entry and its group."""


def choose_for_review(
    model: Model, sources: Sequence[str], count: int, *, fps: float, project: Project, workers: int | None
) -> Review:
    """Classify files, folders or tables, laid out as `project` says, and keep `count` items."""
    if not 1 <= count <= MAX_PICKS:
        raise UsageError(f"The number of items is {count:,}. Give 1 to {MAX_PICKS:,}.")
    if any("://" in source and not os.path.lexists(source) for source in sources):
        raise UsageError("A sheet points to files, so a camera or a broker cannot be reviewed. Give files.")
    layout = replace(project.layout, taxonomy=model.taxonomy, name_tables=len(sources) > 1)
    reading = replace(model.reading, fps=fps, layout=layout)
    listings = [_listing(source, reading, project) for source in sources]
    sizes = [model.kind.count(source) for source in sources]
    model.prepare()
    with (
        closing(ViewCache()) as cache,
        threadpool_limits(1),
        progress("Reviewing", None if None in sizes else sum(filter(None, sizes))) as advance,
    ):
        chooser = _Chooser(model, count, cache, workers)
        batches = in_batches(_items(listings, reading, advance), model.kind.batch)
        for judged in map_on_threads(chooser.judge, batches, workers):
            for item, pick in judged:
                chooser.consider(item, pick)
        return chooser.finish()


def _listing(source: str, reading: Reading, project: Project) -> Iterator[_Listed]:
    """A source is listed as it is read, unless its folders name groups."""

    def rows() -> Iterator[_Listed]:
        with open_table(source, layout=reading.layout) as table:
            for row in table.features() if reading.kind.tabular else table.files():
                yield row.item, row.group or None

    if os.path.isfile(source) and is_table(source):
        return rows()
    if os.path.isdir(source) and "group" in reading.layout.levels and not reading.kind.tabular:
        return ((each.item, each.group) for each in read_unlabelled(source, project, reading.kind).examples)
    return ((entry, None) for entry in reading.entries(source))


def _items(
    listings: Sequence[Iterator[_Listed]], reading: Reading, advance: Callable[[float], None]
) -> Iterator[tuple[Item, _Listed]]:
    for listing in listings:
        for entry, group in listing:
            if isinstance(entry.content, str) and not _can_be_listed(entry.content):
                entry = Item(entry.id, error="A sheet cannot hold this path. Rename the file or its folder.")
            if not _has_label(entry, reading.layout):
                yield from ((item, (entry, group)) for item in reading.expand(entry))
            advance(1)


def _has_label(entry: Item, layout: Layout) -> bool:
    """Whether keywords are labels, and one of this file's names a concept."""
    words = read_keywords(entry.content) if layout.keywords and isinstance(entry.content, str) else ()
    return any(is_declared(word, layout) for word in words)


def _can_be_listed(path: str) -> bool:
    """A table's reader takes only UTF-8, and strips spaces."""
    text = "./" + os.fsencode(path).decode(errors="surrogateescape")
    return as_text(text) == text


@dataclass(eq=False)
class _Chooser:
    """Candidates wait in rounds, so that the outcome does not depend on the number of workers.

    They are compared in the model's dearest views, which most of them have been through. The scale is that of the
    training rows that the model keeps or, if those are few, that of the first round.
    """

    model: Model
    count: int
    cache: ViewCache
    workers: int | None
    items: int = 0
    errors: int = 0
    waiting: list[tuple[Item, Pick]] = field(default_factory=list)
    ranked: tuple[SampleScale, Ranking[Pick]] | None = None

    def judge(self, batch: Sequence[tuple[Item, _Listed]]) -> list[tuple[Item, Pick]]:
        verdicts = self.model.classify_batch([item for item, _ in batch], cache=self.cache)
        return [
            (item, Pick(*listed, replace(verdict, trace=None), self._expected_cost(verdict)))
            for (item, listed), verdict in zip(batch, verdicts, strict=True)
        ]

    def consider(self, item: Item, pick: Pick) -> None:
        if pick.verdict.error is not None:
            self._fail(item, pick.verdict.error)
            return
        self.items += 1
        if not self.ranked or self.ranked[1].wants(pick.expected_cost, pick.verdict.unfamiliar):
            self.waiting.append((item, pick))
        if len(self.waiting) >= max(ROUND, self.count // 4):
            self._settle()

    def finish(self) -> Review:
        self._settle()
        if not self.ranked:
            raise ForesiftError(
                "No item could be read."
                if self.errors
                else "The sources hold no items, or only photos whose keywords already label them."
            )
        return Review(self.ranked[1].picks, self.items, self.errors)

    def _expected_cost(self, verdict: Verdict) -> float:
        trace = verdict.trace
        return float(self.model.costs.expected(trace.probabilities[None])[0]) if trace else 0.0

    def _settle(self) -> None:
        trained, picks, blocks = self.model.trained, [], []
        views = [view for view in trained.views if view.name in (trained.sample or trained.stages[-1].views)]

        def extract(batch: list[tuple[Item, Pick]]) -> tuple[dict[int, str], Views]:
            features = Features([item for item, _ in batch], self.model.reading, self.cache)
            return features.errors, features.take(views)[1]

        batches, self.waiting = list(in_batches(self.waiting, self.model.kind.batch)), []
        for batch, (errors, block) in zip(
            batches, map_on_threads(extract, batches, self.workers), strict=True
        ):
            for row, error in errors.items():
                self.items -= 1
                self._fail(batch[row][0], error)
            picks += [pick for row, (_, pick) in enumerate(batch) if row not in errors]
            blocks += [block] if len(errors) < len(batch) else []
        if not picks:
            return
        features = {view.name: np.concatenate([block[view.name] for block in blocks]) for view in views}
        if not self.ranked:
            kept = min(map(len, trained.sample.values()), default=0)
            scale = SampleScale(views, trained.sample if kept >= min(len(picks), _ENOUGH_ROWS) else features)
            self.ranked = scale, Ranking(self.count, scale.sample)
        scale, ranking = self.ranked
        pairs = zip(picks, scale.rows(features), strict=True)
        ranking.offer(
            [Candidate(pick, pick.expected_cost, pick.verdict.unfamiliar, row) for pick, row in pairs]
        )

    def _fail(self, item: Item, error: str) -> None:
        self.errors += 1
        if self.errors <= _NAMED_ERRORS:
            log.warning("%s: %s", item.id, error)
