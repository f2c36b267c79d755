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


@dataclass(frozen=True)
class Band:
    """Frequencies from `low` to `high` hertz, analysed at `rate` samples a second."""

    rate: int = SAMPLE_RATE
    low: int = 30
    high: int = 10_500


def find_band(examples: Sequence[Example], workers: int | None = None) -> Band:
    """Measure a sample of the examples at their files' own rate. Those that cannot be read are passed over."""
    by_label: dict[object, list[Item]] = defaultdict(list)
    for example in examples:
        by_label[example.labels[:1]].append(example.item)
    each = max(_LEAST_EACH, _MOST_SOUNDS // max(len(by_label), 1))
    groups = [items[:: -(-len(items) // each)] for items in by_label.values()]
    if not (rates := [np.median(own) for own in map(_rates, groups) if own]):
        return Band()
    rate = round(max(rates))  # One concept recorded at a high rate needs it; one stray file does not.
    edges = _USABLE * rate * 2 ** np.linspace(-_OCTAVES, 0, _STEPS + 1)
    measured = map_on_threads(lambda items: _peak_levels(items, rate, edges), groups, workers)
    steps = np.flatnonzero(_telling_steps([levels for levels in measured if len(levels)]))
    high = min(edges[-1], max(edges[steps[-1] + 1] * _MARGIN, _USABLE * _LEAST_RATE / 4))
    low = min(max(edges[0], edges[steps[0]] / _MARGIN), high / _LEAST_RATIO)
    while rate / 2 >= max(high / _USABLE, _LEAST_RATE):
        rate //= 2
    return Band(max(rate, min(_LEAST_RATE, 2 * rate)), round(low), round(high))


def _rates(items: Sequence[Item]) -> list[int]:
    rates = []
    for item in items:
        with suppress(ItemError):
            rates += [sample_rate(item.path)] if item.path else []
    return [rate for rate in rates if rate > 0]


def _peak_levels(items: Sequence[Item], rate: int, edges: np.ndarray) -> np.ndarray:
    """How loud each step gets (sounds, steps), in decibels above the sound's median step."""
    bins = np.searchsorted(np.fft.rfftfreq(_FRAME, 1 / rate), edges)
    levels = []
    for item in items:
        with suppress(ItemError):
            samples = SOUND.decode(item, Reading(SOUND, rate)).samples
            frames = sliding_window_view(np.pad(samples - samples.mean(), _FRAME // 2), _FRAME)
            frames = frames[:: max(_FRAME // 2, len(frames) // _MOST_FRAMES)] * np.hanning(_FRAME)
            power = np.add.reduceat(np.abs(np.fft.rfft(frames)) ** 2, bins, axis=1)[:, :-1].max(axis=0)
            decibels = 10 * np.log10(power + power.max() * 1e-6 + 1e-20)
            levels.append(decibels - np.median(decibels))
    return np.array(levels)


def _telling_steps(groups: Sequence[np.ndarray]) -> np.ndarray:
    """Mark the steps in which the groups (sounds, steps) differ, by analysis of variance; all if none does."""
    from scipy.special import fdtrc

    sizes, count = np.array([len(group) for group in groups]), len(groups)
    if count < 2 or sizes.sum() <= count:
        return np.ones(_STEPS, bool)
    means = np.array([group.mean(axis=0) for group in groups])
    between = sizes @ (means - sizes @ means / sizes.sum()) ** 2 / (count - 1)
    within = sum(len(group) * group.var(axis=0) for group in groups) / (sizes.sum() - count)
    telling = fdtrc(count - 1, sizes.sum() - count, between / (within + 1e-6)) < _SIGNIFICANCE
    telling &= between >= _LEAST_EFFECT**2 * between.max()
    if not telling.any():
        return np.ones(_STEPS, bool)
    telling[means.argmax(axis=1)] = True  # Two concepts may share their loudest pitch, and differ in rhythm.
    return telling
