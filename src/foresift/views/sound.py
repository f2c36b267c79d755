"""The views of a sound: its timbre, its peaks, how it changes, its rhythm, and the shapes in its spectrogram.

Each is a statistic over time of one shared spectrogram, so a clip and a window of another length compare.
None depends on the recording's gain or hum. Loud frames weigh most, so a short call is not lost in the quiet
around it. Nothing here calls BLAS, whose rounding can vary with the number of threads.

The spectrogram covers a `Band` that training chooses. Times and frequencies below are those at 22,050 Hz, and
scale with the band's rate.
"""

from __future__ import annotations

import logging
import re
import weakref
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import lru_cache, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from foresift.sources.item import Example, Sound
from foresift.sources.kinds import SOUND, Kind
from foresift.sources.media.sound import decode_sound
from foresift.views.band import Band, find_band
from foresift.views.conditioning import condition
from foresift.views.view import View

log = logging.getLogger(__name__)

_FRAME, _HOP = 1024, 256
_BLOCK = 128
"""Frames that are transformed at a time, which bounds the memory for a long clip."""
_BANDS, _FINE_BANDS = 48, 64
_MEL_KNEE = 15
"""The mel scale is linear below the band's top frequency divided by this: 700 Hz for 10.5 kHz, as is usual."""
_MASKING = 0.7
"""Share of a band's power that spills into the next, as in the ear. It fills the bands that a recording at
a low sample rate leaves empty, which would otherwise make it unlike every other."""
_FLOOR = 1e-7
"""Power this far (70 dB) below the clip's strongest counts as silence."""
_TINY = 1e-20

_FORMAT_1_OCTAVES = np.array([2, 11, 22, 44, 88, 168])
"""Edges, in frequency bins, of the five ranges in which version 1 tells tones from noise: up to 3.6 kHz."""
_TONE_LAGS = (4, 16)
_PERIODS = np.array([2, 3, 5, 7, 10, 14, 19, 26, 37, 52])
"""Edges of the ranges of the cepstrum: harmonics from about 1,800 Hz apart down to 43 Hz."""
_FLUX_LAGS = (1, 4, 16)
_RHYTHM_FRAMES = 256
_RATES = np.array([0, 2, 3, 5, 8, 12, 18, 27, 40, 60, 90])
"""Edges of the ranges of modulation, in steps of a third of a hertz."""

_GABOR_SCALES = ((0.25, 6, 2), (0.11, 6, 4), (0.045, 4, 4))
"""Each is cycles a cell of the spectrogram, a number of orientations, and how far its output may be thinned."""
_GABOR_WIDTH, _GABOR_PADDING = 0.35, 16
"""A filter's spread in frequency as a share of its centre, and the cells that keep the edges from wrapping."""
_PATTERN_BANDS = 16
_NOISE_QUANTILE, _NOISE_MARGIN = 0.3, 3.0
"""The foreground is what exceeds a band's level at this quantile of time by these decibels."""
_FAINT = 0.1
"""Decibels of response below which a band's shapes count for little. Chosen by cross-validation on NIPS4B."""


@dataclass(frozen=True)
class _Spectrogram:
    """Each array has one row a frame. `power` is by mel band, as a share of its largest value.

    `fine` holds the decibels of more bands, without masking.
    """

    power: np.ndarray
    decibels: np.ndarray
    weights: np.ndarray
    contrast: np.ndarray
    persistence: np.ndarray
    harmonics: np.ndarray
    fine: np.ndarray
    _made: dict[Callable[[_Spectrogram], np.ndarray], np.ndarray] = field(default_factory=dict)

    def shared(self, make: Callable[[_Spectrogram], np.ndarray]) -> np.ndarray:
        """Give `make(self)`, computing it only once."""
        if make not in self._made:
            self._made[make] = make(self)
        return self._made[make]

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


def _mfcc(spectrogram: _Spectrogram) -> np.ndarray:
    """The mean and spread of 20 mel-frequency cepstral coefficients, and the spread of their steps."""
    cosines = np.cos(np.pi * np.outer(np.arange(20), np.arange(_BANDS) + 0.5) / _BANDS) * np.sqrt(2 / _BANDS)
    cepstra = np.einsum("tb,cb->tc", spectrogram.decibels, cosines.astype(np.float32))
    steps = np.diff(cepstra, axis=0, prepend=cepstra[:1])
    return np.concatenate(
        [spectrogram.mean(cepstra), spectrogram.log_spread(cepstra), spectrogram.log_spread(steps)]
    )


def _peaks(spectrogram: _Spectrogram) -> np.ndarray:
    """How far each mel band peaks above its usual level, and how sharp, steady and even the tones are."""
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


def _flux(spectrogram: _Spectrogram) -> np.ndarray:
    """The size, skew and suddenness of the changes in eight bands, over 12, 46 and 186 ms."""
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


def _modulation(spectrogram: _Spectrogram) -> np.ndarray:
    """How strongly the loudness beats at rates up to 43 a second: overall, and in six bands."""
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


def _patterns(spectrogram: _Spectrogram) -> np.ndarray:
    """Which shapes each band holds: whistles, sweeps, clicks and trills, at three sizes."""
    return _shapes(spectrogram.fine - spectrogram.fine.mean())


def _foreground(spectrogram: _Spectrogram) -> np.ndarray:
    """The shapes of what stands out from each band's steady noise, which a new background changes little."""
    noise = np.quantile(spectrogram.fine, _NOISE_QUANTILE, axis=0, method="lower")
    return _shapes(np.maximum(spectrogram.fine - noise - _NOISE_MARGIN, 0))


def _in_bands(spectrogram: _Spectrogram, first: int, end: int) -> np.ndarray:
    """Both kinds of shape in some bands only, so that a louder call elsewhere does not hide the likeness of two calls.

    Three overlapping ranges raised the cross-validated F1 on NIPS4B by 0.014, and left ESC-10 as it was.
    """
    both = np.r_[spectrogram.shared(_patterns), spectrogram.shared(_foreground)]
    return both.reshape(-1, _PATTERN_BANDS)[:, first:end].ravel()


def _shapes(levels: np.ndarray) -> np.ndarray:
    """Filter decibels (frames, bands) by Gabor wavelets, and give each one's share of a band's response."""
    from scipy import fft

    frames = 4 * fft.next_fast_len(-(-(len(levels) + _GABOR_PADDING) // 4))
    spectrum = fft.fft2(levels, (frames, _FINE_BANDS + _GABOR_PADDING))
    peaks, averages = [], []
    for scale in _GABOR_SCALES:
        rows, columns, gains = _gabor_filters(frames, *scale)
        thinning = scale[2]
        responses = np.abs(fft.ifft2(spectrum[rows, columns] * gains))
        responses = responses[:, : -(-len(levels) // thinning), : _FINE_BANDS // thinning]
        peaks.append(responses.max(axis=1).reshape(len(gains), _PATTERN_BANDS, -1).max(axis=2))
        averages.append(np.sqrt(_pool((responses**2).mean(axis=1), _PATTERN_BANDS)))
    both = np.array([np.concatenate(peaks), np.concatenate(averages)])
    return (both / (both.mean(axis=1, keepdims=True) + _FAINT)).ravel()


@lru_cache(2 * len(_GABOR_SCALES))
def _gabor_filters(frames: int, cycles: float, count: int, thinning: int) -> tuple[np.ndarray, ...]:
    """The rows and columns of a 2-D spectrum around each filter's centre, and the filter's gains there.

    Inverting only that patch gives the response's magnitude at every `thinning`-th cell, at a fraction of the cost.
    """
    angles, indices, gains = np.arange(count) * np.pi / count, [], []
    for size, centres in ((frames, np.cos(angles)), (_FINE_BANDS + _GABOR_PADDING, np.sin(angles))):
        patch = size // thinning
        bins = np.rint(cycles * centres * size).astype(int)[:, None] + np.arange(patch) - patch // 2
        gains.append(
            np.exp(-0.5 * ((bins / size / cycles - centres[:, None]) / _GABOR_WIDTH) ** 2) / thinning
        )
        indices.append(bins % size)
    gain = (gains[0][:, :, None] * gains[1][:, None]).astype(np.float32)
    return indices[0][:, :, None], indices[1][:, None], gain


_spectrograms: dict[tuple[int, Band, int], _Spectrogram] = {}


def _spectrogram(sound: Sound, band: Band, version: int) -> _Spectrogram:
    """Analyse a sound once, and keep the result for as long as the sound lives."""
    key = id(sound), band, version
    if key not in _spectrograms:  # Two threads may both get here, with equal results.
        samples = sound.samples if sound.rate == band.rate else decode_sound(sound, band.rate).samples
        if version >= 3:
            samples = condition(samples, band.rate, band.high)
        _spectrograms[key] = _analyse(
            samples, band, _tone_ranges(band) if version >= 2 else _FORMAT_1_OCTAVES
        )
        weakref.finalize(sound, _spectrograms.pop, key, None)
    return _spectrograms[key]


def _tone_ranges(band: Band) -> np.ndarray:
    """Edges, in frequency bins, of five ranges that cover the band in equal steps of pitch."""
    top = max(band.high * _FRAME / band.rate, 2 * _PERIODS[-1] + 2)
    bottom = max(2, band.low * _FRAME / band.rate)
    return np.r_[bottom, np.geomspace(max(bottom, top / 32), top, 6)[1:]].round().astype(int)


def _analyse(samples: np.ndarray, band: Band, octaves: np.ndarray) -> _Spectrogram:
    padded = np.pad(np.asarray(samples, np.float32), _FRAME // 2)
    inner = padded[_FRAME // 2 : -_FRAME // 2]
    if len(inner):
        inner /= max(float(inner.max()), -float(inner.min()), _TINY)
        inner -= inner.mean(dtype=np.float64)  # A cheap recorder's offset is no sound.
    frames = sliding_window_view(padded, _FRAME)[::_HOP]
    blocks = []
    for start in range(0, len(frames), _BLOCK):
        before = min(start, max(_TONE_LAGS))
        parts = _analyse_frames(frames[start - before : start + _BLOCK], band, octaves)
        blocks.append([part[before:] for part in parts])
    power, fine, contrast, persistence, harmonics = map(np.concatenate, zip(*blocks, strict=True))
    for mel in range(1, _BANDS):
        np.maximum(power[:, mel], _MASKING * power[:, mel - 1], out=power[:, mel])
    power /= power.max() + _TINY
    weights = np.sqrt(power.sum(axis=1, dtype=np.float64)) + _TINY
    return _Spectrogram(
        power=power,
        decibels=_decibels(power + _FLOOR),
        weights=weights / weights.sum(),
        contrast=contrast,
        persistence=persistence,
        harmonics=harmonics,
        fine=_decibels(fine / (fine.max() + _TINY) + _FLOOR),
    )


def _analyse_frames(frames: np.ndarray, band: Band, octaves: np.ndarray) -> tuple[np.ndarray, ...]:
    spectrum = np.fft.rfft(frames * np.hanning(_FRAME).astype(np.float32))
    power = spectrum.real**2 + spectrum.imag**2
    floored = power[:, : octaves[-1]] + (power.max(axis=1, keepdims=True) * _FLOOR + 1e-12)
    levels = _decibels(floored)

    mean_levels = _by_octave(levels, octaves)
    contrast = _decibels(_by_octave(floored, octaves)) - mean_levels

    detail = levels.copy()
    detail[:, octaves[0] :] -= np.repeat(mean_levels, np.diff(octaves), axis=1)
    sizes = np.sqrt(_by_octave(detail * detail, octaves)) + 0.01
    persistence = np.zeros((len(frames), len(_TONE_LAGS), len(octaves) - 1), np.float32)
    for index, lag in enumerate(_TONE_LAGS):
        persistence[lag:, index] = _by_octave(detail[lag:] * detail[:-lag], octaves) / (
            sizes[lag:] * sizes[:-lag]
        )

    taper = np.hanning(octaves[-1]).astype(np.float32)
    cepstrum = np.fft.rfft((levels - levels.mean(axis=1, keepdims=True)) * taper)
    harmonics = np.add.reduceat(cepstrum.real**2 + cepstrum.imag**2, _PERIODS, axis=1)
    mels = [_mel_bands(power, band, count) for count in (_BANDS, _FINE_BANDS)]
    return *mels, contrast, persistence.reshape(len(frames), -1), harmonics


def _mel_bands(power: np.ndarray, band: Band, count: int) -> np.ndarray:
    """Apply triangular filters. Each bin rises into one band and falls out of the one before."""
    starts, rise = _mel_filters(band, count)
    rising = np.add.reduceat(power * rise, starts, axis=1)[:, :-2]
    return rising + np.add.reduceat(power * (1 - rise), starts, axis=1)[:, 1:-1]


@lru_cache(8)
def _mel_filters(band: Band, count: int) -> tuple[np.ndarray, np.ndarray]:
    knee = band.high / _MEL_KNEE
    edges = np.geomspace(knee + band.low, knee + band.high, count + 2) - knee
    frequencies = np.fft.rfftfreq(_FRAME, 1 / band.rate)
    rise = (np.interp(frequencies, edges, np.arange(count + 2)) % 1).astype(np.float32)
    return np.searchsorted(frequencies, edges), rise


def _by_octave(values: np.ndarray, octaves: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, octaves[:-1], axis=1) / np.diff(octaves).astype(np.float32)


def _pool(values: np.ndarray, bands: int) -> np.ndarray:
    return values.reshape(*values.shape[:-1], bands, -1).mean(axis=-1)


def _decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power)


_FUNCTIONS: dict[str, Callable[[_Spectrogram], np.ndarray]] = {
    "mfcc": _mfcc,
    "peaks": _peaks,
    "flux": _flux,
    "modulation": _modulation,
    "patterns": _patterns,
    "foreground": _foreground,
    "lows": partial(_in_bands, first=0, end=8),
    "mids": partial(_in_bands, first=6, end=12),
    "highs": partial(_in_bands, first=10, end=16),
}


@dataclass(frozen=True)
class SoundView:
    """One of the views, over a `band`.

    Stored models keep the earlier versions: 1 has the default band, and neither 1 nor 2 conditions the sound.
    """

    name: str
    band: Band = field(default_factory=Band)
    version: int = 3
    kind: Kind = SOUND
    family: str = "sound"
    standardize: bool = True

    @property
    def price(self) -> float:
        """The nine views of the latest version take a quarter longer than the six before."""
        return 3.3 if self.version >= 3 else 4.0

    @property
    def size(self) -> int:
        return self.band.rate if self.version >= 2 else 0

    @property
    def fingerprint(self) -> str:
        band = "/{}/{}-{}".format(*astuple(self.band)) if self.version >= 2 else ""
        return f"{self.name}/{self.version}{band}"

    def extract(self, batch: Sequence[Sound]) -> np.ndarray:
        spectrograms = (_spectrogram(sound, self.band, self.version) for sound in batch)
        return np.array([each.shared(_FUNCTIONS[self.name]) for each in spectrograms], np.float32)


SOUND_VIEWS = (
    *(SoundView(name, version=1) for name in ("mfcc", "peaks", "flux", "modulation")),
    *map(SoundView, _FUNCTIONS),
)
"""Version 1, and then the latest as it is before `fit_sound_views`."""


def fit_sound_views(
    views: Sequence[View], examples: Sequence[Example], workers: int | None = None
) -> list[View]:
    """Move the built-in sound views to the band in which the examples' concepts differ. Others stay as they are."""
    if not any(isinstance(view, SoundView) for view in views):
        return list(views)
    band = find_band(examples, workers)
    log.info("Listening from %s to %s Hz, where the concepts differ.", f"{band.low:,}", f"{band.high:,}")
    return [replace(view, band=band) if isinstance(view, SoundView) else view for view in views]


def restore_sound_view(fingerprint: str) -> SoundView | None:
    """Give the fitted view with this fingerprint, or None if it is not that of one."""
    match = re.fullmatch(r"([a-z]+)/([23])/(\d{1,7})/(\d{1,7})-(\d{1,7})", fingerprint)
    if match is None or match[1] not in _FUNCTIONS:
        return None
    band = Band(*map(int, match.groups()[2:]))
    return SoundView(match[1], band, int(match[2])) if band.low < band.high < band.rate / 2 else None
