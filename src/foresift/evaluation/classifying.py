"""Classify a dataset as `run` would, keeping each verdict beside its example."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.model.model import Model
from foresift.model.pooling import THUMBNAIL
from foresift.model.step import classify_in_order
from foresift.model.verdict import Verdict
from foresift.progress import progress
from foresift.sources.item import Item
from foresift.training.data.dataset import Dataset
from foresift.views.cache import ViewCache


def classify_dataset(
    model: Model, data: Dataset, thorough: bool, workers: int | None
) -> tuple[Dataset, list[Verdict], list[Verdict]]:
    """Give the items that could be read, their verdicts, and the error verdicts of the others.

    A video gives an item for each frame taken. The items' features are the first stage's views and, for pictures,
    a thumbnail, by which bursts are found.
    `thorough` also scores each item at the stages that it did not need.
    """
    model.prepare()
    views, audit = model.trained.views_of(model.stages[0]), float(thorough or len(model.stages) == 1)
    views += [THUMBNAIL] if model.kind is THUMBNAIL.kind else []

    rows: list[int] = []

    def items() -> Iterator[Item]:
        for row, example in enumerate(data.examples):
            for item in model.kind.examples(example.item, model.reading):
                rows.append(row)
                yield item
            advance(1)

    with closing(ViewCache()) as cache, threadpool_limits(1), progress("Evaluating", len(data)) as advance:
        done = list(classify_in_order(model, items(), audit=audit, keep=views, workers=workers, cache=cache))
    good = [verdict for verdict in done if verdict.error is None]
    read = data[[row for row, verdict in zip(rows, done, strict=True) if verdict.error is None]]
    examples = [
        replace(example, item=replace(example.item, part=verdict.part))
        for example, verdict in zip(read.examples, good, strict=True)
    ]
    traces = [verdict.trace for verdict in good if verdict.trace]
    features = {view.name: np.array([trace.views[view.name] for trace in traces]) for view in views}
    failures = [verdict for verdict in done if verdict.error is not None]
    return replace(read, examples=examples, features=features), good, failures
