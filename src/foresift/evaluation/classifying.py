"""Classify a dataset as `run` would, keeping each verdict beside its example."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.cores import in_batches, map_on_threads, usable_cores
from foresift.model.budget import make_budget
from foresift.model.classifying import ActivePolicy, classify_features
from foresift.model.decision import Policy
from foresift.model.model import Model
from foresift.model.pooling import THUMBNAIL
from foresift.model.sequences import in_sequences
from foresift.model.verdict import Verdict
from foresift.progress import progress
from foresift.sources.item import Item
from foresift.training.data.dataset import Dataset
from foresift.views.cache import ViewCache
from foresift.views.features import Features

_Numbered = tuple[int, Item]
"""An item, after the place of its example."""


class _Classified(NamedTuple):
    row: int
    verdict: Verdict
    vectors: tuple[np.ndarray, ...]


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

    def items() -> Iterator[_Numbered]:
        for row, example in enumerate(data.examples):
            yield from ((row, item) for item in model.kind.examples(example.item, model.reading))
            advance(1)

    def work(active: ActivePolicy, batch: list[_Numbered]) -> list[_Classified]:
        features = Features([item for _, item in batch], model.reading, cache)
        good, own = features.take(views)
        vectors = dict(zip(good, zip(*own.values(), strict=True), strict=True))
        verdicts = classify_features(model.trained, model.costs, active, features, False)
        return [
            _Classified(batch[place][0], each, vectors.get(place, ())) for place, each in enumerate(verdicts)
        ]

    def classify(some: Iterable[_Numbered], policy: Policy, size: int) -> list[_Classified]:
        batches = map_on_threads(partial(work, ActivePolicy(policy, audit)), in_batches(some, size), workers)
        return list(chain.from_iterable(batches))

    done: list[_Classified] = []
    with closing(ViewCache()) as cache, threadpool_limits(1), progress("Evaluating", len(data)) as advance:
        if budget := make_budget(model):
            stream, policies = items(), model.policies(model.policy)
            while (block := budget.block(len(done))) and (some := list(islice(stream, block[1]))):
                size = min(model.kind.batch, math.ceil(len(some) / (workers or usable_cores())))
                for each in classify(some, policies[block[0]][1], size):
                    budget.observe(each.verdict)
                    done.append(each)
        else:
            done = classify(items(), model.policy, model.kind.batch)
    judged = in_sequences(model, model.policy, (each.verdict for each in done))
    done = [each._replace(verdict=verdict) for each, verdict in zip(done, judged, strict=True)]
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
