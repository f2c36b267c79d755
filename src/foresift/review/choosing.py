"""Go through files or rows, and keep the head of their queue."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from xxhash import xxh3_64_intdigest

from foresift.errors import ForesiftError, UsageError
from foresift.model.model import CoreModel
from foresift.model.scorers import Views
from foresift.model.step import classify_in_order
from foresift.model.verdict import Verdict
from foresift.progress import progress
from foresift.project.schema import Project
from foresift.review.blanks import SpreadSample, lacks_cut
from foresift.review.queue import (
    CANDIDATES,
    RANDOM_EVERY,
    choose_queue,
    expected_cost,
    unit_rows,
    with_checks,
)
from foresift.sources.item import Item
from foresift.sources.kinds import Reading, is_table
from foresift.sources.labelled.keywords import read_keywords
from foresift.sources.labelled.names import is_declared
from foresift.sources.layout import Layout
from foresift.sources.tables.cells import as_text
from foresift.training.data.dataset import read_unlabelled
from foresift.views.cache import ViewCache

log = logging.getLogger(__name__)

MAX_PICKS = 2_000
_NAMED_ERRORS = 20


@dataclass(frozen=True, eq=False)
class Pick:
    """An item worth labelling. `entry` is its file or row, of `group`; the verdict's `part` says where in it.

    One that is `random` was drawn to measure the model.
    """

    entry: Item
    group: str | None
    verdict: Verdict
    random: bool = False


@dataclass(frozen=True, eq=False)
class Review:
    """The picks, the most useful first, out of `items` that were read. `errors` counts the others.

    With `blanks`, they are the checks that place the cut for discarding.
    """

    picks: list[Pick]
    items: int
    errors: int
    blanks: bool = False


_Listed = tuple[Item, str | None]
"""An entry and its group."""


def choose_for_review(
    model: CoreModel,
    sources: Sequence[str],
    count: int,
    *,
    fps: float,
    project: Project,
    workers: int | None,
    blanks: bool | None = None,
) -> Review:
    """Classify files, folders or tables, laid out as `project` says, and keep `count` items.

    With `blanks` they are checks for the cut, which is the default while the model lacks one.
    """
    if not 1 <= count <= MAX_PICKS:
        raise UsageError(f"The number of items is {count:,}. Give 1 to {MAX_PICKS:,}.")
    if any("://" in source and not os.path.lexists(source) for source in sources):
        raise UsageError("A sheet points to files, so a camera or a broker cannot be reviewed. Give files.")
    layout = replace(project.layout, taxonomy=model.taxonomy, name_tables=len(sources) > 1)
    reading = replace(model.reading, fps=fps, layout=layout)
    listings = [_listing(source, reading, project) for source in sources]
    sizes = [model.kind.count(source) for source in sources]
    model.prepare()
    blanks = lacks_cut(model) if blanks is None else blanks
    shortlist = _CutChecks(model, count) if blanks else _Shortlist(model, count)
    listed, items, errors = deque[_Listed](), 0, 0
    with (
        closing(ViewCache()) as cache,
        progress("Reviewing", None if None in sizes else sum(filter(None, sizes))) as advance,
    ):
        found = _items(listings, reading, listed, advance)
        for verdict in classify_in_order(model, found, keep=shortlist.views, workers=workers, cache=cache):
            pick = Pick(*listed.popleft(), verdict)
            if verdict.error is None:
                items += 1
                shortlist.offer(pick)
            elif (errors := errors + 1) <= _NAMED_ERRORS:
                log.warning("%s: %s", verdict.id, verdict.error)
    if not items:
        raise ForesiftError(
            "No item could be read."
            if errors
            else "The sources hold no items, or only photos whose keywords already label them."
        )
    return Review(shortlist.picks(), items, errors, blanks)


def _listing(source: str, reading: Reading, project: Project) -> Iterator[_Listed]:
    """A source is listed as it is read, unless its folders name groups."""
    if os.path.isdir(source) and "group" in reading.layout.levels and not reading.kind.tabular:
        return ((each.item, each.group) for each in read_unlabelled(source, project, reading.kind).examples)
    states_groups = os.path.isfile(source) and is_table(source)
    return ((entry, entry.origin.group if states_groups else None) for entry in reading.entries(source))


def _items(
    listings: Sequence[Iterator[_Listed]],
    reading: Reading,
    listed: deque[_Listed],
    advance: Callable[[float], None],
) -> Iterator[Item]:
    """Give the items that have no label, and add the entry of each to `listed`."""
    for listing in listings:
        for entry, group in listing:
            if isinstance(entry.content, str) and not _can_be_listed(entry.content):
                entry = Item(entry.id, error="A sheet cannot hold this path. Rename the file or its folder.")
            for item in () if _has_label(entry, reading.layout) else reading.expand(entry):
                listed.append((entry, group))
                yield item
            advance(1)


def _has_label(entry: Item, layout: Layout) -> bool:
    """Whether keywords are labels, and one of this file's names a concept."""
    words = read_keywords(entry.content) if layout.keywords and isinstance(entry.content, str) else ()
    return any(is_declared(word, layout) for word in words)


def _can_be_listed(path: str) -> bool:
    """A table's reader takes only UTF-8, and strips spaces."""
    text = "./" + os.fsencode(path).decode(errors="surrogateescape")
    return as_text(text) == text


class _CutChecks:
    """Photos at even intervals. A model that has learned from such checks draws other ones."""

    views = ()

    def __init__(self, model: CoreModel, count: int) -> None:
        self._sample = SpreadSample[Pick](count, seed=int(model.trained.counts.sum()))

    def offer(self, pick: Pick) -> None:
        self._sample.offer(pick)

    def picks(self) -> list[Pick]:
        return [replace(pick, random=True) for pick in self._sample.chosen()]


class _Shortlist:
    """Keeps in bounded memory what may reach the head of the queue. Items are compared in the dearest `views`.

    A pick goes by a hash of its vectors. So copies count once, and the lowest hashes are a random sample.
    """

    def __init__(self, model: CoreModel, count: int) -> None:
        trained = model.trained
        compared = trained.sample or trained.stages[-1].views
        self.views = [
            view for view in trained.views if view.name in compared and view is not trained.presence_view
        ]
        self._taught, self._count, self._floor = trained.sample, count, -1.0
        self._candidates: dict[int, Pick] = {}
        self._lowest: dict[int, Pick] = {}

    def offer(self, pick: Pick) -> None:
        key = xxh3_64_intdigest(b"".join(vector.tobytes() for vector in _vectors(pick).values()))
        self._lowest.setdefault(key, pick)
        if len(self._lowest) > 2 * self._count:
            self._lowest = dict(sorted(self._lowest.items())[: self._count])
        if expected_cost(pick.verdict) > self._floor:
            self._candidates.setdefault(key, pick)
        if len(self._candidates) >= CANDIDATES + self._count:
            self._candidates = self._chosen(self._candidates)
            self._floor = min(expected_cost(each.verdict) for each in self._candidates.values())

    def picks(self) -> list[Pick]:
        rows = min(self._count, len(self._lowest))
        checks = dict(sorted(self._lowest.items())[: rows // RANDOM_EVERY])
        chosen = self._chosen({key: pick for key, pick in self._candidates.items() if key not in checks})
        drawn = (replace(pick, random=True) for pick in checks.values())
        return list(with_checks(islice(chosen.values(), rows - len(checks)), drawn))

    def _chosen(self, candidates: dict[int, Pick]) -> dict[int, Pick]:
        keys, picks = list(candidates), list(candidates.values())
        features = {view.name: np.array([_vectors(pick)[view.name] for pick in picks]) for view in self.views}
        features |= {name: np.vstack([features[name], own]) for name, own in self._taught.items()}
        rows, known = np.split(unit_rows(self.views, features), [len(picks)])
        chosen = choose_queue(rows, [pick.verdict for pick in picks], known, self._count)
        return {keys[place]: picks[place] for place in chosen}


def _vectors(pick: Pick) -> Views:
    assert pick.verdict.trace is not None
    return pick.verdict.trace.views
