"""Compute every view of the training data, once, on all cores."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.cores import map_on_threads
from foresift.errors import ForesiftError, ItemError
from foresift.model.features import Features, decode_size
from foresift.progress import progress
from foresift.sources.files import expand
from foresift.sources.item import Example, Item, Kind
from foresift.views.cache import ViewCache
from foresift.views.view import View

log = logging.getLogger(__name__)

MAX_FRAMES = 64
"""The most frames taken from one video, evenly spaced, so that a long clip cannot outweigh the rest."""


@dataclass(frozen=True)
class Extracted:
    """One entry per item that could be read. A video gives an example for each frame taken."""

    examples: list[Example]
    digests: list[bytes]
    features: dict[str, np.ndarray]
    computed: int = 0
    """How many files were not wholly in the cache."""


@dataclass
class _Outcome:
    rows: list[tuple[Example, bytes, list[np.ndarray]]] = field(default_factory=list)
    error: str | None = None
    computed: bool = False


def extract(
    examples: Sequence[Example], kind: Kind, views: Sequence[View], workers: int | None = None
) -> Extracted:
    """Extract the views. A file that cannot be read is named and left out; a bad row of a table is an error."""
    if kind == "row":
        return _from_rows(examples, views)
    rows, computed = [], 0
    with closing(ViewCache()) as cache, threadpool_limits(1), progress("Views", len(examples)) as advance:
        outcomes = map_on_threads(lambda example: _from_file(example, kind, views, cache), examples, workers)
        for example, outcome in zip(examples, outcomes, strict=True):
            if outcome.error:
                part = "Part of it is" if outcome.rows else "It is"
                log.warning("%s: %s %s left out.", _name(example), outcome.error, part)
            rows += outcome.rows
            computed += outcome.computed
            advance(1)
    if not rows:
        raise ForesiftError(f"None of the {len(examples):,} files could be read.")
    log.info("Extracted the views of %s of %s files.", f"{computed:,}", f"{len(examples):,}")
    features = {view.name: np.stack([row[2][index] for row in rows]) for index, view in enumerate(views)}
    return Extracted([row[0] for row in rows], [row[1] for row in rows], features, computed)


def _name(example: Example) -> str:
    content = example.item.content
    return (
        f"{content} ({example.place})"
        if isinstance(content, str) and content != example.item.id
        else example.item.id
    )


def _from_rows(examples: Sequence[Example], views: Sequence[View]) -> Extracted:
    tables: dict[str, np.ndarray] = {}
    digests = []
    for index, example in enumerate(examples):
        features = Features(example.item, "row", 0)
        try:
            for view in views:
                if not index:
                    tables[view.name] = np.empty((len(examples), len(features[view])))
                tables[view.name][index] = features[view]
        except ItemError as error:
            table = example.place.rpartition(", row")[0]
            raise ForesiftError(str(error) if table in str(error) else f"{example.place}: {error}") from error
        # Of the views alone, so that a row has one digest whatever other columns its table has.
        digests.append(hashlib.sha256(b"".join(features[view].tobytes() for view in views)).digest())
    return Extracted(list(examples), digests, tables)


def _from_file(example: Example, kind: Kind, views: Sequence[View], cache: ViewCache) -> _Outcome:
    outcome, size = _Outcome(), decode_size(views)
    for item in spread_frames(example.item, kind, size):
        features = Features(item, kind, size, cache)
        try:
            vectors = [features[view] for view in views]
            # A clip's frames share the clip's digest, which keeps them, and those of its copies, in one fold.
            if not outcome.rows:
                digest = (features if item is example.item else Features(example.item, kind, size)).digest()
            kept = (
                example
                if item is example.item
                else replace(example, item=Item(item.id, time=item.time or 0.0))
            )
            outcome.rows.append((kept, digest, vectors))
            outcome.computed |= features.computed > 0
        except ItemError as error:
            outcome.error = str(error)
    return outcome


def spread_frames(item: Item, kind: Kind, size: int) -> Iterator[Item]:
    """Give up to `MAX_FRAMES` frames of a video, or else the item itself: a sound clip is one item."""
    if kind != "image":
        yield item
        return
    kept: list[Item] = []
    stride = 1
    for index, frame in enumerate(expand(item, kind, size=size)):
        if frame.error is not None:
            yield frame
        elif index % stride == 0:
            kept.append(frame)
            if len(kept) > MAX_FRAMES:
                kept, stride = kept[::2], 2 * stride
    yield from kept
