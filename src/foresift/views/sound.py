"""Four views of a sound: its timbre, its peaks, how it changes, and its rhythm.

Each is a statistic over time of one shared spectrogram, so a clip and a window of another length compare.
None depends on the recording's gain. Loud frames weigh most, so a short call is not lost in the quiet
around it. Nothing here calls BLAS, whose rounding can vary with the number of threads.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from foresift.sources.item import SAMPLE_RATE, Sound
from foresift.sources.kinds import SOUND
from foresift.views.view import PlainView

_FRAME, _HOP = 1024, 256
_BLOCK = 128
"""Frames that are transformed at a time, which bounds the memory for a long clip."""
_BANDS, _LOWEST, _HIGHEST = 48, 30.0, 10_500.0
_MASKING = 0.7
"""Share of a band's power that spills into the next, as in the ear. It fills the bands that a recording at
a low sample rate leaves empty, which would otherwise make it unlike every other."""
_FLOOR = 1e-7
"""Power this far (70 dB) below the clip's strongest counts as silence."""
_TINY = 1e-20

_OCTAVES = np.array([2, 11, 22, 44, 88, 168])
"""Edges, in frequency bins, of the bands in which tones are told from noise: up to 3.6 kHz."""
_TONE_LAGS = (4, 16)
_PERIODS = np.array([2, 3, 5, 7, 10, 14, 19, 26, 37, 52])
"""Edges of the ranges of the cepstrum: harmonics from about 1,800 Hz apart down to 43 Hz."""
_FLUX_LAGS = (1, 4, 16)
_RHYTHM_FRAMES = 256
_RATES = np.array([0, 2, 3, 5, 8, 12, 18, 27, 40, 60, 90])
"""Edges of the ranges of modulation, in steps of a third of a hertz."""


@dataclass(frozen=True)
class _Spectrogram:
    """Each array has one row a frame. `power` is by mel band, as a share of its largest value."""

    power: np.ndarray
    decibels: np.ndarray
    weights: np.ndarray
    contrast: np.ndarray
    persistence: np.ndarray
    harmonics: np.ndarray

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average over time, by loudness."""
        return np.einsum("t,tf->f", self.weights, values)

    def log_spread(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.sqrt(self.mean((values - self.mean(values)) ** 2)) + 0.1)

    @property
    def loudness(self) -> np.ndarray:
        """Decibels below the loudest frame, down to about -60."""
        total = self.power.sum(axis=1)
        return _decibels(total / (total.max() + _TINY) + 1e-6)


def mfcc(sound: Sound) -> np.ndarray:
    """The mean and spread of 20 mel-frequency cepstral coefficients, and the spread of their steps."""
    spectrogram = _spectrogram(sound)
    cosines = np.cos(np.pi * np.outer(np.arange(20), np.arange(_BANDS) + 0.5) / _BANDS) * np.sqrt(2 / _BANDS)
    cepstra = np.einsum("tb,cb->tc", spectrogram.decibels, cosines.astype(np.float32))
    steps = np.diff(cepstra, axis=0, prepend=cepstra[:1])
    return np.concatenate(
        [spectrogram.mean(cepstra), spectrogram.log_spread(cepstra), spectrogram.log_spread(steps)]
    )


def peaks(sound: Sound) -> np.ndarray:
    """How far each mel band peaks above its usual level, and how sharp, steady and even the tones are."""
    spectrogram = _spectrogram(sound)
    highest = spectrogram.decibels.max(axis=0)
    average = _decibels(spectrogram.power.mean(axis=0, dtype=np.float64) + _FLOOR)
    return np.concatenate(
        [
            _pool(average, 24),
            _pool(highest - average, 24),
            _pool(highest - np.median(spectrogram.decibels, axis=0), 12),
            np.log(np.abs(spectrogram.mean(spectrogram.contrast)) + 0.1),
            spectrogram.log_spread(spectrogram.contrast),
            spectrogram.mean(spectrogram.persistence),
            np.log1p(spectrogram.mean(spectrogram.harmonics)),
        ]
    )


def flux(sound: Sound) -> np.ndarray:
    """The size, skew and suddenness of the changes in eight bands, over 12, 46 and 186 ms."""
    spectrogram = _spectrogram(sound)
    levels = _pool(spectrogram.decibels, 8).astype(np.float64)
    audible = spectrogram.loudness > -50
    parts = []
    for lag in _FLUX_LAGS:
        changes = (levels[lag:] - levels[:-lag])[audible[lag:] | audible[:-lag]]
        changes = changes if len(changes) else np.zeros((1, 8))
        spread = np.sqrt((changes**2).mean(axis=0)) + 0.05
        scaled = changes / spread
        squared = scaled * scaled
        skew, kurtosis = (squared * scaled).mean(axis=0), (squared * squared).mean(axis=0)
        parts += [np.log(spread), np.arcsinh(skew), np.log1p(kurtosis)]
    return np.concatenate(parts)


def modulation(sound: Sound) -> np.ndarray:
    """How strongly the loudness beats at rates up to 43 a second: overall, and in six bands."""
    spectrogram = _spectrogram(sound)
    bands = (_pool(spectrogram.power, 6) + _FLOOR) ** 0.3
    overall = _beats(spectrogram.loudness[:, None])
    return np.concatenate([np.log(overall + 1), np.log(_beats(bands / bands.mean(axis=0)) + 0.01)], axis=None)


def _beats(envelopes: np.ndarray) -> np.ndarray:
    """Welch's estimate of each column's power spectrum, summed over the ranges of `_RATES`."""
    step = _RHYTHM_FRAMES // 4
    padded = np.pad(envelopes - envelopes.mean(axis=0), ((3 * step, 3 * step), (0, 0)))
    segments = sliding_window_view(padded, _RHYTHM_FRAMES, axis=0)[::step] * np.hanning(_RHYTHM_FRAMES)
    power = (np.abs(np.fft.rfft(segments)) ** 2).sum(axis=0) * step / len(envelopes)
    return np.add.reduceat(power, _RATES, axis=1)


_spectrograms: dict[int, _Spectrogram] = {}


def _spectrogram(sound: Sound) -> _Spectrogram:
    """Analyse a sound once, and keep the result for as long as the sound lives."""
    key = id(sound)
    if key not in _spectrograms:  # Two threads may both get here, with equal results.
        _spectrograms[key] = _analyse(sound.samples)
        weakref.finalize(sound, _spectrograms.pop, key, None)
    return _spectrograms[key]


def _analyse(samples: np.ndarray) -> _Spectrogram:
    padded = np.pad(np.asarray(samples, np.float32), _FRAME // 2)
    inner = padded[_FRAME // 2 : -_FRAME // 2]
    if len(inner):
        inner /= max(float(inner.max()), -float(inner.min()), _TINY)
        inner -= inner.mean(dtype=np.float64)  # A cheap recorder's offset is no sound.
    frames = sliding_window_view(padded, _FRAME)[::_HOP]
    blocks = []
    for start in range(0, len(frames), _BLOCK):
        before = min(start, max(_TONE_LAGS))
        blocks.append([part[before:] for part in _analyse_frames(frames[start - before : start + _BLOCK])])
    power, contrast, persistence, harmonics = map(np.concatenate, zip(*blocks, strict=True))
    for band in range(1, _BANDS):
        np.maximum(power[:, band], _MASKING * power[:, band - 1], out=power[:, band])
    power /= power.max() + _TINY
    weights = np.sqrt(power.sum(axis=1, dtype=np.float64)) + _TINY
    return _Spectrogram(
        power, _decibels(power + _FLOOR), weights / weights.sum(), contrast, persistence, harmonics
    )


def _analyse_frames(frames: np.ndarray) -> tuple[np.ndarray, ...]:
    spectrum = np.fft.rfft(frames * np.hanning(_FRAME).astype(np.float32))
    power = spectrum.real**2 + spectrum.imag**2
    floored = power[:, : _OCTAVES[-1]] + (power.max(axis=1, keepdims=True) * _FLOOR + 1e-12)
    levels = _decibels(floored)

    mean_levels = _by_octave(levels)
    contrast = _decibels(_by_octave(floored)) - mean_levels

    detail = levels.copy()
    detail[:, _OCTAVES[0] :] -= np.repeat(mean_levels, np.diff(_OCTAVES), axis=1)
    sizes = np.sqrt(_by_octave(detail * detail)) + 0.01
    persistence = np.zeros((len(frames), len(_TONE_LAGS), len(_OCTAVES) - 1), np.float32)
    for index, lag in enumerate(_TONE_LAGS):
        persistence[lag:, index] = _by_octave(detail[lag:] * detail[:-lag]) / (sizes[lag:] * sizes[:-lag])

    taper = np.hanning(_OCTAVES[-1]).astype(np.float32)
    cepstrum = np.fft.rfft((levels - levels.mean(axis=1, keepdims=True)) * taper)
    harmonics = np.add.reduceat(cepstrum.real**2 + cepstrum.imag**2, _PERIODS, axis=1)
    return _mel_bands(power), contrast, persistence.reshape(len(frames), -1), harmonics


def _mel_bands(power: np.ndarray) -> np.ndarray:
    """Apply triangular filters. Each bin rises into one band and falls out of the one before."""
    edges = np.geomspace(700 + _LOWEST, 700 + _HIGHEST, _BANDS + 2) - 700
    frequencies = np.fft.rfftfreq(_FRAME, 1 / SAMPLE_RATE)
    starts = np.searchsorted(frequencies, edges)
    rise = (np.interp(frequencies, edges, np.arange(_BANDS + 2)) % 1).astype(np.float32)
    rising = np.add.reduceat(power * rise, starts, axis=1)[:, :-2]
    return rising + np.add.reduceat(power * (1 - rise), starts, axis=1)[:, 1:-1]


def _by_octave(values: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, _OCTAVES[:-1], axis=1) / np.diff(_OCTAVES).astype(np.float32)


def _pool(values: np.ndarray, bands: int) -> np.ndarray:
    return values.reshape(*values.shape[:-1], bands, -1).mean(axis=-1)


def _decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power)


SOUND_VIEWS: tuple[PlainView, ...] = tuple(
    PlainView(function.__name__, SOUND, "sound", price=4.0, function=function, standardize=True)
    for function in (mfcc, peaks, flux, modulation)
)
