"""Undo the marks that a recorder or a codec leaves on a sound: mains hum, and an empty top of the spectrum.

Nothing here calls BLAS, whose rounding can vary with the number of threads.
"""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_PIECE_SECONDS = 2.5
"""The mains frequency drifts, so hum is fitted to pieces of about this length."""
_MAINS = np.r_[4950:5051, 5950:6051] / 100
"""The frequencies that are tried for a hum's fundamental."""
_HARMONICS = np.arange(1, 21)
_HUM_RATE, _LEAST_HUM_SECONDS = 2_800, 0.2
"""Hum is looked for at about this many samples a second, in sounds long enough to tell its harmonics apart."""
_HUM, _OVERTONE = 20.0, 6.0
"""Times the power around it by which one of the first three harmonics must stand out, and then each one."""

_FRAME, _STEPS, _MOST_FRAMES = 512, 64, 1_000
_CLIFF_DROP, _CLIFF_WIDTH = 30.0, 1.3
"""A low-pass filter makes the power fall by this factor, for good, within this ratio of frequencies."""
_LEAST_INTACT = 2_800
"""Even a telephone passes this many hertz, so a lower cliff belongs to the sound itself."""
_NOISE_LENGTH = 2**16


def condition(samples: np.ndarray, rate: int, high: float) -> np.ndarray:
    """Give the samples without hum, and with noise where they were cut off below `high` hertz. Gain is lost."""
    scaled = samples.astype(np.float32) / max(float(np.abs(samples).max(initial=0)), 1e-30)
    pieces = np.array_split(scaled, max(1, round(len(scaled) / rate / _PIECE_SECONDS)))
    for piece in pieces if len(scaled) >= _LEAST_HUM_SECONDS * rate else ():
        _remove_hum(piece, rate)
    _fill_top(scaled, rate, high)
    return scaled


def bandwidth(samples: np.ndarray, rate: int) -> float:
    """The frequency at which a codec or a resampler has cut the sound off, or else half the rate."""
    return _find_cliff(_usual_power(samples), rate) * rate / 2 / _STEPS


def noise_floor(samples: np.ndarray, rate: int, hertz: float) -> float:
    """The usual power of a sound just below this frequency."""
    end = max(1, int(hertz / (rate / 2) * _STEPS))
    return float(np.median(_usual_power(samples)[int(end / _CLIFF_WIDTH) : end]))


def _remove_hum(samples: np.ndarray, rate: int) -> None:
    """Subtract, in place, a sine for each harmonic. Its amplitude may change linearly, which allows for drift."""
    frequencies = _find_hum(samples, rate)
    if not len(frequencies):
        return
    times, window = (np.arange(len(samples)) - (len(samples) - 1) / 2) / rate, np.hanning(len(samples))
    weighted, spread = (samples - samples.mean()) * window, (window * times**2).sum()
    for frequency in frequencies:
        wave = np.exp(2j * np.pi * frequency * times)
        heard = weighted * wave.conj()
        samples -= 2 * ((heard.sum() / window.sum() + times * (heard * times).sum() / spread) * wave).real


def _find_hum(samples: np.ndarray, rate: int) -> np.ndarray:
    """The frequencies of a hum's harmonics. They end at a gap of two, so a lone tone further up is spared."""
    from scipy import fft

    step = max(1, rate // _HUM_RATE)
    slow = samples[: len(samples) // step * step].reshape(-1, step).mean(axis=1)
    length = fft.next_fast_len(8 * len(slow), real=True)
    power = np.abs(fft.rfft((slow - slow.mean()) * np.hanning(len(slow)), length)) ** 2
    hertz = fft.rfftfreq(length, step / rate)
    nominal = np.array([50, 60])[:, None, None] * _HARMONICS[:, None] + np.linspace(-22, 22, 45)
    around = np.median(np.interp(nominal, hertz, power), axis=2).repeat(len(_MAINS) // 2, axis=0) + 1e-30
    peaks = np.interp(_MAINS[:, None] * _HARMONICS, hertz, power) / around
    best = np.sqrt(peaks[:, :3]).sum(axis=1).argmax()
    present = (peaks[best] > _OVERTONE) & (peaks[best, :3].max() > _HUM)
    ended = np.logical_or.accumulate(np.r_[False, False, False, ~present[2:-1] & ~present[1:-2]])
    return _MAINS[best] * _HARMONICS[present & ~ended]


def _fill_top(samples: np.ndarray, rate: int, high: float) -> None:
    """Above a cliff, carry on the noise floor from below it, in place.

    Views of decibels would otherwise see little but the cliff, which tells the recorder and not the concept.
    """
    from scipy import fft

    usual = _usual_power(samples)
    cliff, hertz = _find_cliff(usual, rate), (np.arange(_STEPS) + 0.5) * rate / 2 / _STEPS
    if cliff == _STEPS or hertz[cliff - 1] >= high:
        return
    intact = int(cliff / _CLIFF_WIDTH)
    lacking = np.where(np.arange(_STEPS) >= intact, np.maximum(usual[: intact + 1].min() - usual, 0), 0)
    gains = np.sqrt(np.interp(fft.rfftfreq(_NOISE_LENGTH, 1 / rate), hertz, lacking)).astype(np.float32)
    noise = np.resize(fft.irfft(_noise_spectrum() * gains), len(samples))
    samples += noise * (samples != 0)  # Digital silence stays silent.


def _usual_power(samples: np.ndarray) -> np.ndarray:
    """The power in each of `_STEPS` equal ranges of frequency, in the quieter frames that are not silent."""
    from scipy import fft

    frames = sliding_window_view(np.pad(samples, (0, max(0, _FRAME - len(samples)))), _FRAME)
    frames = frames[:: max(_FRAME // 2, len(frames) // _MOST_FRAMES)]
    window = np.hanning(_FRAME).astype(np.float32)
    power = np.abs(fft.rfft((frames - frames.mean(axis=1, keepdims=True)) * window))[:, 1:] ** 2
    steps = power.reshape(len(frames), _STEPS, -1).mean(axis=2) / np.square(window).sum()
    totals = steps.sum(axis=1)
    return np.quantile(steps[totals >= totals.max() * 1e-9], 0.4, axis=0, method="lower")


def _find_cliff(usual: np.ndarray, rate: int) -> int:
    """The first step that a low-pass filter has emptied, or `_STEPS`."""
    below = (np.arange(_STEPS) / _CLIFF_WIDTH).astype(int)
    floor, rest = np.minimum.accumulate(usual)[below], np.maximum.accumulate(usual[::-1])[::-1]
    cliffs = np.flatnonzero((floor > _CLIFF_DROP * rest) & ((below + 1) * rate / 2 / _STEPS >= _LEAST_INTACT))
    return int(cliffs[0]) if len(cliffs) else _STEPS


@cache
def _noise_spectrum() -> np.ndarray:
    """Of white noise with a power of 1. `RandomState` gives the same numbers in every version of NumPy."""
    return np.fft.rfft(np.random.RandomState(0).standard_normal(_NOISE_LENGTH)).astype(np.complex64)
