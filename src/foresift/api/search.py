"""Search folders of photos and videos, with no model and no labels."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from foresift.errors import ForesiftError, UsageError
from foresift.files import PathLike, as_paths
from foresift.sources.item import Item
from foresift.sources.kinds import PICTURES, Reading
from foresift.views.backbones.backbone import BackboneView
from foresift.views.backbones.siglip2 import SIGLIP2
from foresift.views.search import Hit, best_hits, text_query
from foresift.views.store import Block, VectorStore
from foresift.views.view import View

log = logging.getLogger(__name__)

_MOST_WAITING = 100_000
"""The vectors that may be read while the network of the words is still loading: 300 MB."""


def search(
    sources: PathLike | Sequence[PathLike],
    *,
    text: str | None = None,
    like: Any = None,
    n: int = 50,
    fps: float = 1.0,
    sort_into: PathLike | None = None,
    workers: int | None = None,
) -> list[Hit]:
    """Give the `n` photos and moments of videos that best fit the `text`, or are most `like` a photo, best first.

    `sources` are files, folders or tables of files. `like` is a path, a file's bytes, a Pillow image or an array of
    pixels. The hits' files are also copied to the folder `sort_into`. Each file's vectors are computed once and kept.
    """
    if (text is None) == (like is None):
        raise UsageError("Give either words to search for (--text) or an example photo (--like).")
    if n < 1:
        raise UsageError(f"The number of hits is {n}. Give 1 or more.")
    paths = list(dict.fromkeys(as_paths(sources)))
    view, errors = BackboneView(SIGLIP2), list[Item]()
    reading = Reading(PICTURES, view.size, fps=fps)
    files = chain(*[_entries(reading, path, sort_into) for path in paths])
    if sort_into is not None:
        from foresift.stream.sorting import Sorter

        sorter = Sorter(os.fspath(sort_into), False, paths)
    with closing(VectorStore()) as store, ThreadPoolExecutor(1) as beside:
        query = beside.submit(
            lambda: _photo_query(like, view, reading, store) if text is None else text_query(text)
        )
        blocks, waiting, held = store.scan(files, view, reading, workers, errors), list[Block](), 0
        while not query.done() and held < _MOST_WAITING and (block := next(blocks, None)):
            waiting.append(block)
            held += len(block.items)
        hits = best_hits(chain(waiting, blocks), query.result(), n)
    if errors:
        log.warning(
            "Files that could not be read: %s. The first is %s: %s",
            f"{len(errors):,}",
            errors[0].id,
            errors[0].error,
        )
    if not hits:
        raise ForesiftError("The sources hold no photo or video that can be read.")
    if sort_into is not None:
        with closing(sorter):
            for path in dict.fromkeys(hit.path for hit in hits if hit.path):
                sorter.add(path)
    return hits


def _entries(reading: Reading, source: str, copies: PathLike | None) -> Iterator[Item]:
    """The files of a source, less those in a folder of `copies` below it."""
    entries, top = reading.entries(source), Path(source).resolve()
    if copies is None or not Path(copies).resolve().is_relative_to(top):
        return entries
    own = os.path.join(source, Path(copies).resolve().relative_to(top), "")
    return (item for item in entries if not (item.path or "").startswith(own))


def _photo_query(photo: Any, view: View, reading: Reading, store: VectorStore) -> np.ndarray:
    content = os.fspath(photo) if isinstance(photo, os.PathLike) else photo
    features = store.features([Item("example", content)], reading)
    vectors = features.take([view])[1][view.name]
    if features.errors:
        raise UsageError(f"The example photo cannot be used. {features.errors[0]}")
    return vectors[0]
