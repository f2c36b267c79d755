"""Keep a sound's bandwidth from giving its label away, where the concepts were not recorded alike.

The band ends where the narrowest concept's files do. That leaves the slope on which a recorder's filter falls off, a
concept of which only some files are narrow, and a band that another concept's calls have widened. So each sound gets
a copy with the top of its spectrum from a sound of the other kind, and both kinds are equally common in every concept.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from foresift.cores import in_batches, map_on_threads
from foresift.progress import progress
from foresift.sources.item import Item, Sound
from foresift.sources.kinds import SOUND
from foresift.training.data.augmentation import Copies
from foresift.training.data.dataset import Dataset
from foresift.training.data.rerecording import loses_the_call
from foresift.views.band import file_bandwidth
from foresift.views.cache import ViewCache
from foresift.views.conditioning import noise_floor
from foresift.views.features import Features
from foresift.views.view import View

log = logging.getLogger(__name__)

_INTACT = 0.75
"""The share of a sound's bandwidth below which its recorder's filter has left no mark."""
_NARROW = 0.9
"""A sound is narrow if it has less than this share of the bandwidth that the wider files have."""
_MOST_SOUNDS, _LEAST_EACH, _MOST_SAMPLES = 150, 3, 250_000
"""About this many sounds, shared among the concepts and cut to this length, are measured and lend their tops."""
_SIGNIFICANCE = 0.01
_SPANS_AT_ONCE = 16
"""Neighbouring spans of one file share its decoding."""
_TRIES = 8
"""Lenders that are tried for one sound, since one whose call lies in its top cannot lend it."""


@dataclass(frozen=True, eq=False)
class _Recording:
    samples: np.ndarray
    bandwidth: float


def swap_tops(data: Dataset, views: Sequence[View], seed: int, workers: int | None = None) -> list[Copies]:
    """Make the copies, if narrow files are clearly commoner in some concepts than in others."""
    if data.reading.kind is not SOUND:
        return []
    rate, rows = data.reading.windows.rate, _sample(data)

    def read(rows: Sequence[int], most: int | None = None) -> dict[int, _Recording]:
        """Silent sounds are left out, and those whose files have gone."""
        items = [data.examples[row].item for row in rows]
        return {
            row: _Recording(sound.samples[:most].copy(), file_bandwidth(item, sound.samples, rate))
            for row, item, sound in zip(rows, items, data.reading.decode(items), strict=True)
            if isinstance(sound, Sound) and sound.samples.any()
        }

    found = map_on_threads(lambda row: read([row], _MOST_SAMPLES), rows, workers)
    if not (pool := {row: each for own in found for row, each in own.items()}):
        return []
    bandwidths = np.array([each.bandwidth for each in pool.values()])
    limit = _NARROW * np.quantile(bandwidths, 0.9)
    if not _go_together([repr(data.truth[row]) for row in pool], bandwidths < limit):
        return []
    log.info(
        "The concepts differ in sample rate or codec, so each sound is also learned as if recorded the other way."
    )
    lenders = defaultdict(list)
    for each in pool.values():
        lenders[each.bandwidth < limit].append(each)

    def copy(row: int, own: _Recording) -> dict[str, np.ndarray] | None:
        others = lenders[own.bandwidth >= limit]
        order = np.random.default_rng([seed, row]).permutation(len(others))[:_TRIES]
        tries = (_with_top_of(own, others[place], rate) for place in order)
        if (samples := next((each for each in tries if each is not None), None)) is None:
            return None
        good, features = Features([Item("", Sound(samples, rate))], data.reading, cache).take(views)
        return features if good else None

    def copies(rows: Sequence[int]) -> dict[int, dict[str, np.ndarray]]:
        return {row: features for row, own in read(rows).items() if (features := copy(row, own))}

    files = groupby(range(len(data)), lambda row: data.examples[row].item.path or row)
    batches = [batch for _, own in files for batch in in_batches(own, _SPANS_AT_ONCE)]
    made: dict[int, dict[str, np.ndarray]] = {}
    with closing(ViewCache()) as cache, progress("Evening out bandwidths", len(data)) as advance:
        for batch, own in zip(batches, map_on_threads(copies, batches, workers), strict=True):
            made |= own
            advance(len(batch))
    if not made:
        return []
    originals = np.array(list(made))
    features = {view.name: np.concatenate([each[view.name] for each in made.values()]) for view in views}
    return [Copies(replace(data[originals], features=features), originals)]


def _sample(data: Dataset) -> list[int]:
    by_truth = defaultdict(list)
    for row, truth in enumerate(data.truth):
        by_truth[truth].append(row)
    each = max(_LEAST_EACH, _MOST_SOUNDS // max(len(by_truth), 1))
    return [row for rows in by_truth.values() for row in rows[:: -(-len(rows) // each)]]


def _go_together(labels: Sequence[str], narrow: np.ndarray) -> bool:
    """Pearson's test of whether being `narrow` (sounds,) depends on the label."""
    from scipy.special import chdtrc

    numbers, share = np.unique(labels, return_inverse=True)[1], narrow.mean()
    sizes = np.bincount(numbers)
    if len(sizes) < 2 or not 0 < share < 1:
        return False
    statistic = (np.square(np.bincount(numbers, narrow) - share * sizes) / sizes).sum() / share / (1 - share)
    return bool(chdtrc(len(sizes) - 1, statistic) < _SIGNIFICANCE)


def _with_top_of(own: _Recording, other: _Recording, rate: int) -> np.ndarray | None:
    """Join two sounds below either's filter, at one level of noise. None if either has its call above the joint."""
    from scipy import fft

    joint, length = _INTACT * min(own.bandwidth, other.bandwidth), len(own.samples)
    below, pair = (
        fft.rfftfreq(length, 1 / rate) < joint,
        np.array([own.samples, np.resize(other.samples, length)]),
    )
    spectra = fft.rfft(pair)
    bottoms = fft.irfft(spectra * below, length)
    if any(map(loses_the_call, pair, bottoms)):
        return None
    floors = [noise_floor(each, rate, joint) for each in pair]
    joined = bottoms[0] + (pair[1] - bottoms[1]) * np.sqrt(floors[0] / (floors[1] + 1e-30))
    return (joined * 0.5 / (np.abs(joined).max() + 1e-30)).astype(np.float32)
