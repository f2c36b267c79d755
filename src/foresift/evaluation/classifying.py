"""Classify a dataset as `run` would, keeping each verdict beside its example."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.cores import in_batches, map_on_threads
from foresift.model.classifying import ActivePolicy, classify_features
from foresift.model.model import Model
from foresift.model.verdict import Verdict
from foresift.progress import progress
from foresift.sources.item import Item
from foresift.training.dataset import Dataset
from foresift.views.cache import ViewCache
from foresift.views.features import Features


class _Classified(NamedTuple):
    row: int
    verdict: Verdict
    vectors: tuple[np.ndarray, ...]


def classify_dataset(
    model: Model, data: Dataset, thorough: bool, workers: int | None
) -> tuple[Dataset, list[Verdict], list[Verdict]]:
    """Give the items that could be read, their verdicts, and the error verdicts of the others.

    A video gives an item for each frame taken. The items have the first stage's views as their features.
    `thorough` also scores each item at the stages that it did not need.
    """
    model.prepare()
    views = model.trained.views_of(model.stages[0])
    active = ActivePolicy(model.policy, audit=float(thorough or len(model.stages) == 1))

    def items() -> Iterator[tuple[int, Item]]:
        for row, example in enumerate(data.examples):
            yield from ((row, item) for item in model.kind.examples(example.item, model.reading))
            advance(1)

    def work(batch: Sequence[tuple[int, Item]]) -> list[_Classified]:
        features = Features([item for _, item in batch], model.reading, cache)
        good, own = features.take(views)
        vectors = dict(zip(good, zip(*own.values(), strict=True), strict=True))
        verdicts = classify_features(model.trained, model.costs, active, features, False)
        return [
            _Classified(batch[place][0], each, vectors.get(place, ())) for place, each in enumerate(verdicts)
        ]

    with closing(ViewCache()) as cache, threadpool_limits(1), progress("Evaluating", len(data)) as advance:
        done = list(chain.from_iterable(map_on_threads(work, in_batches(items(), model.kind.batch), workers)))
    good = [each for each in done if each.verdict.error is None]
    read = data[[each.row for each in good]]
    examples = [
        replace(example, item=replace(example.item, part=each.verdict.part))
        for example, each in zip(read.examples, good, strict=True)
    ]
    features = {
        view.name: np.array([each.vectors[place] for each in good]) for place, view in enumerate(views)
    }
    failures = [each.verdict for each in done if each.verdict.error is not None]
    return replace(read, examples=examples, features=features), [each.verdict for each in good], failures
