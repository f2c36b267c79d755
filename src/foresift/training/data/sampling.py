"""Compute views for no more items than are needed."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from foresift.sources.item import Part
from foresift.training.data.dataset import Dataset
from foresift.training.data.labels import Truth
from foresift.training.fitting.pricing import DEAR
from foresift.views.view import View, with_inputs

log = logging.getLogger(__name__)

Extract = Callable[[Dataset, Sequence[View]], Dataset]

_FIRST_QUOTA = 300
"""The files of one label that get the dear views at first."""
_STILL_HELPS = 0.05
"""That number doubles while its last doubling lowered the held-out error by this share."""


def spread_sample(
    data: Dataset, most: int, views: Sequence[View], seed: int, extract: Extract = Dataset.with_views
) -> Dataset:
    """Up to `most` items drawn at random, in their order, with their views."""

    def some(whole: Dataset) -> Dataset:
        return whole[np.sort(np.random.default_rng(seed).permutation(len(whole))[:most])]

    return some(extract(some(data), views))  # A video has become many items.


def with_views_that_help(data: Dataset, views: Sequence[View], seed: int, extract: Extract) -> Dataset:
    """Compute the cheap views of all items, and the dear ones of as many as still help. The rest are NaN."""
    priced = ((view, max(each.price for each in with_inputs([view]))) for view in views)
    dear = [view for view, price in priced if price >= DEAR and not view.kind.tabular]
    cheap = [view for view in views if view not in dear]
    turns, seen = np.empty(len(data), int), defaultdict[Truth, int](int)
    for row in np.random.default_rng(seed).permutation(len(data)):
        turns[row] = seen[data.truth[row]]
        seen[data.truth[row]] += 1
    if not dear or not any(view.price for view in cheap) or turns.max() < 2 * _FIRST_QUOTA:
        return extract(data, views)
    quota, name = _FIRST_QUOTA, max(dear, key=lambda view: view.price).name
    some = extract(data[np.flatnonzero(turns < quota)], dear)
    while quota <= turns.max() and _last_doubling_helped(some, name, seed):
        quota *= 2
        some = extract(data[np.flatnonzero(turns < quota)], dear)  # The cache has the first half.
    whole = extract(data, cheap)
    log.info(
        "The slow networks saw only %s of the %s items, as more examples no longer helped.",
        f"{len(some):,}",
        f"{len(whole):,}",
    )
    places = {key: row for row, key in enumerate(_keys(some))}
    rows = np.array([places.get(key, -1) for key in _keys(whole)])
    filled = {
        name: np.where(rows[:, None] >= 0, own[rows], np.float32("nan"))
        for name, own in some.features.items()
    }
    return replace(whole, features={**whole.features, **filled})


def _keys(data: Dataset) -> list[tuple[bytes | None, Part]]:
    return [(digest, each.item.part) for digest, each in zip(data.digests, data.examples, strict=True)]


def _last_doubling_helped(data: Dataset, view: str, seed: int) -> bool:
    """Compare ridge regression on all the training items with that on half, by squared error on the rest."""
    from sklearn.linear_model import Ridge

    numbers = {truth: number for number, truth in enumerate(dict.fromkeys(data.truth))}
    aims = np.eye(len(numbers), dtype=np.float32)[[numbers[each] for each in data.truth]]
    rows = data.features[view] / np.sqrt(data.features[view].var(axis=0).sum())
    held, *parts = np.array_split(np.random.default_rng(seed).permutation(len(data)), 5)
    errors = [
        np.square(Ridge(0.5).fit(rows[used], aims[used]).predict(rows[held]) - aims[held]).mean()
        for used in (np.concatenate(parts[:2]), np.concatenate(parts))
    ]
    return bool(errors[1] < (1 - _STILL_HELPS) * errors[0])
