"""Find the band of frequencies in which the concepts of some labelled sounds differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from foresift.cores import map_on_threads
from foresift.errors import ItemError
from foresift.sources.item import SAMPLE_RATE, Example, Item
from foresift.sources.kinds import SOUND, Reading
from foresift.sources.media.sound import sample_rate
from foresift.views.conditioning import bandwidth

_USABLE = 0.476
"""The share of a sample rate below which a resampler keeps frequencies intact."""
_LEAST_RATE = 16_000
"""Frames have a fixed number of samples, so a lower rate would blur changes in time."""
_MOST_SOUNDS, _LEAST_EACH = 150, 3
"""Sounds that are measured: about this many in all, shared among the concepts."""
_FRAME, _MOST_FRAMES = 2048, 400
_STEPS, _OCTAVES = 48, 9.5
"""Candidate edges, spaced evenly in pitch over this range below the highest usable frequency."""
_SIGNIFICANCE = 0.001
_LEAST_EFFECT = 0.2
"""Concepts differ in a step if their spread there, in decibels, is this share of the largest in any step."""
_MARGIN, _LEAST_RATIO = 1.4, 8
"""Half an octave is added on both sides, and three octaves are kept, for calls that the sample did not show."""
_CALL = 10.0
"""Decibels by which a spectrum must rise above the common bandwidth for the band to reach past that."""


@dataclass(frozen=True)
class Band:
    """Frequencies from `low` to `high` hertz, analysed at `rate` samples a second."""

    rate: int = SAMPLE_RATE
    low: int = 30
    high: int = 10_500


def find_band(examples: Sequence[Example], workers: int | None = None) -> Band:
    """Measure a sample of the examples at their files' own rate. Those that cannot be read are passed over.

    The band ends where the recordings of any concept do, or their sample rate or codec would give the label away.
    """
    by_label: dict[object, list[Item]] = defaultdict(list)
    for example in examples:
        by_label[example.labels[:1]].append(example.item)
    each = max(_LEAST_EACH, _MOST_SOUNDS // max(len(by_label), 1))
    groups = [items[:: -(-len(items) // each)] for items in by_label.values()]
    if not (rates := [np.median(own) for own in map(_rates, groups) if own]):
        return Band()
    rate = round(max(rates))  # One concept recorded at a high rate needs it; one stray file does not.
    edges = _USABLE * rate * 2 ** np.linspace(-_OCTAVES, 0, _STEPS + 1)
    measured = list(filter(None, map_on_threads(lambda items: _measure(items, rate, edges), groups, workers)))
    top = _common_top(measured, edges)
    heard = max(1, int(np.searchsorted(edges, top)))
    levels = [
        each.levels[:, :heard] - np.median(each.levels[:, :heard], axis=1)[:, None] for each in measured
    ]
    steps = np.flatnonzero(_telling_steps(levels, heard))
    high = min(top, max(edges[steps[-1] + 1] * _MARGIN, _USABLE * _LEAST_RATE / 4))
    low = min(max(edges[0], edges[steps[0]] / _MARGIN), high / _LEAST_RATIO)
    while rate / 2 >= max(high / _USABLE, _LEAST_RATE):
        rate //= 2
    return Band(max(rate, min(_LEAST_RATE, 2 * rate)), round(low), round(high))


def file_bandwidth(item: Item, samples: np.ndarray, rate: int) -> float:
    """The hertz at which an item's file ends, by its sample rate or its codec. It gave these `samples` at `rate`."""
    return min([bandwidth(samples, rate), *(own / 2 for own in _rates([item]))])


def _rates(items: Sequence[Item]) -> list[int]:
    rates = []
    for item in items:
        with suppress(ItemError):
            rates += [sample_rate(item.path)] if item.path else []
    return [rate for rate in rates if rate > 0]


@dataclass(frozen=True)
class _Measured:
    """Of one concept: the decibels that each step reaches (sounds, steps), and the hertz that its files hold."""

    levels: np.ndarray
    bandwidth: float


def _measure(items: Sequence[Item], rate: int, edges: np.ndarray) -> _Measured | None:
    bins = np.searchsorted(np.fft.rfftfreq(_FRAME, 1 / rate), edges)
    levels, bandwidths = [], []
    for item in items:
        with suppress(ItemError):
            samples = SOUND.decode(item, Reading(SOUND, rate)).samples
            frames = sliding_window_view(np.pad(samples - samples.mean(), _FRAME // 2), _FRAME)
            frames = frames[:: max(_FRAME // 2, len(frames) // _MOST_FRAMES)] * np.hanning(_FRAME)
            power = np.add.reduceat(np.abs(np.fft.rfft(frames)) ** 2, bins, axis=1)[:, :-1].max(axis=0)
            levels.append(10 * np.log10(power + power.max() * 1e-6 + 1e-20))
            bandwidths.append(file_bandwidth(item, samples, rate))
    return _Measured(np.array(levels), 2 * _USABLE * float(np.median(bandwidths))) if levels else None


def _common_top(concepts: Sequence[_Measured], edges: np.ndarray) -> float:
    """The highest frequency that all concepts' files hold, unless one concept has calls above it, as bats may."""
    top = common = min([edges[-1], *(each.bandwidth for each in concepts)])
    last = max(0, int(np.searchsorted(edges, common, "right")) - 2)
    for each in concepts:
        density = each.levels.mean(axis=0) - 10 * np.log10(np.diff(edges))
        for step in last + np.flatnonzero(density[last:] > density[last] + _CALL):
            top = max(top, min(edges[step + 1] * _MARGIN, each.bandwidth))
    return float(top)


def _telling_steps(groups: Sequence[np.ndarray], steps: int) -> np.ndarray:
    """Mark the steps in which the groups (sounds, steps) differ, by analysis of variance; all if none does."""
    from scipy.special import fdtrc

    sizes, count = np.array([len(group) for group in groups]), len(groups)
    if count < 2 or sizes.sum() <= count:
        return np.ones(steps, bool)
    means = np.array([group.mean(axis=0) for group in groups])
    between = sizes @ (means - sizes @ means / sizes.sum()) ** 2 / (count - 1)
    within = sum(len(group) * group.var(axis=0) for group in groups) / (sizes.sum() - count)
    telling = fdtrc(count - 1, sizes.sum() - count, between / (within + 1e-6)) < _SIGNIFICANCE
    telling &= between >= _LEAST_EFFECT**2 * between.max()
    if not telling.any():
        return np.ones(steps, bool)
    telling[means.argmax(axis=1)] = True  # Two concepts may share their loudest pitch, and differ in rhythm.
    return telling
