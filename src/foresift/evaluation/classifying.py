"""Classify a dataset as `run` would, keeping each verdict beside its example."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.columnar import with_fields
from foresift.evaluation.spool import Spool
from foresift.model.model import CoreModel
from foresift.model.pooling import THUMBNAIL
from foresift.model.step import classify_in_order
from foresift.model.verdict import Verdict
from foresift.progress import progress
from foresift.sources.item import Item
from foresift.training.data.dataset import Dataset
from foresift.training.data.sequences import run_order
from foresift.views.cache import ViewCache


class Classified(NamedTuple):
    """The items that were `read` with their `verdicts`, and the `unread` ones with their error verdicts."""

    read: Dataset
    verdicts: list[Verdict]
    unread: Dataset
    failures: list[Verdict]


def classify_dataset(
    model: CoreModel, data: Dataset, thumbnails: Spool, thorough: bool, workers: int | None
) -> Classified:
    """Classify labelled items, and give them in their own order.

    A video gives an item for each frame taken. The items' features are the first stage's views. Each picture that
    was read is added to `thumbnails`, by which bursts are found.
    `thorough` also scores each item at the stages that it did not need.
    """
    model.prepare()
    views, audit = model.trained.views_of(model.stages[0]), float(thorough or len(model.stages) == 1)
    keep = [*views, THUMBNAIL] if model.kind is THUMBNAIL.kind else views

    rows: list[int] = []

    def items() -> Iterator[Item]:
        # Bursts and backgrounds that follow the labels would tell the model more, or less, than a card does.
        needs_order = model.trained.pooling is not None or model.trained.presence_view is not None
        for row in run_order(data) if needs_order else range(len(data)):
            for item in model.kind.examples(data.examples[row].item, model.reading):
                rows.append(row)
                yield item
            advance(1)

    done, vectors = list[Verdict](), {view.name: bytearray() for view in views}
    no_views: dict[str, np.ndarray] = {}
    with closing(ViewCache()) as cache, threadpool_limits(1), progress("Evaluating", len(data)) as advance:
        for verdict in classify_in_order(
            model, items(), audit=audit, keep=keep, workers=workers, cache=cache
        ):
            if trace := verdict.trace:  # Its vectors are held once, in arrays that grow in place.
                for name, held in vectors.items():
                    held += trace.views[name].astype(np.float32).tobytes()
                if THUMBNAIL.name in trace.views:
                    thumbnails.append(trace.views[THUMBNAIL.name])
                verdict = with_fields(verdict, trace=with_fields(trace, views=no_views, capture=None))
            done.append(verdict)
    failed, order = (
        np.array([verdict.error is not None for verdict in done], bool),
        np.argsort(rows, kind="stable"),
    )
    parts = order[~failed[order]], order[failed[order]]
    good, failures = ([done[place] for place in part] for part in parts)
    read, unread = (data[np.array(rows, np.intp)[part]] for part in parts)
    examples = [
        example
        if example.item.part == verdict.part
        else replace(example, item=replace(example.item, part=verdict.part))
        for example, verdict in zip(read.examples, good, strict=True)
    ]
    features = {
        name: np.frombuffer(held, np.float32).reshape(len(good), -1) for name, held in vectors.items() if good
    }
    if np.any(np.diff(places := (np.cumsum(~failed) - 1)[parts[0]]) < 0):
        features = {name: values[places] for name, values in features.items()}
        thumbnails.keep(places)
    return Classified(replace(read, examples=examples, features=features), good, unread, failures)
