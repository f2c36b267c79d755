"""Make a sound as another recorder would have given it: another frequency response, noise and codec."""

from __future__ import annotations

import io
from fractions import Fraction

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from foresift.sources.media.sound import decode_sound

_KNOTS = 2.0 ** np.arange(-8, 1, 2)
"""Shares of the highest frequency at which the response is drawn, two octaves apart."""
_RESPONSE = 6.0
"""The most decibels by which the response departs from flat."""
_NOISE = (-24.0, -6.0)
"""The range of the added noise, in decibels from the sound's own level."""
_CODECS = (
    ("libmp3lame", "mp3", 32_000, 64_000),
    ("libopus", "ogg", 48_000, 40_000),
    ("flac", "flac", 16_000, 0),
)
"""Encoder, container, sample rate and bit rate: a download, a phone or a stream, and a recorder that saves space."""
_AUDIBLE = 48_000
"""Sound at a higher rate is never stored with these codecs, which would remove its calls."""
_SHORTEST = 0.1
"""Seconds under which a codec's delay would leave little of a sound."""


def rerecord(samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Give as many samples, with a random response. Half get noise, and up to three quarters go through a codec."""
    from scipy import fft

    length = fft.next_fast_len(len(samples), real=True)
    pitch = np.log(2 * fft.rfftfreq(length) + _KNOTS[0] / 2)
    response = np.interp(pitch, np.log(_KNOTS), rng.uniform(-_RESPONSE, _RESPONSE, len(_KNOTS)))
    changed = fft.irfft(fft.rfft(samples, length) * 10 ** (response / 20), length)[: len(samples)]
    if rng.random() < 0.5:
        colour = np.exp(-rng.uniform(0, 0.7) * pitch)  # From white to a little redder than pink.
        noise = fft.irfft(fft.rfft(rng.normal(size=length)) * colour, length)[: len(samples)]
        changed += noise * changed.std() / (noise.std() + 1e-30) * 10 ** (rng.uniform(*_NOISE) / 20)
    changed = (changed * 0.5 / (np.abs(changed).max() + 1e-30)).astype(np.float32)
    choice = rng.integers(len(_CODECS) + 1)
    if choice == len(_CODECS) or rate > _AUDIBLE or len(samples) < _SHORTEST * rate:
        return changed
    decoded = decode_sound(encode(changed, rate, *_CODECS[choice]), rate).samples[: len(samples)]
    decoded = np.pad(decoded, (0, len(samples) - len(decoded)))
    return changed if loses_the_call(changed, decoded) else decoded


def loses_the_call(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether a codec cut off the range that stands highest above those below it. Then the label would be wrong."""
    levels, left = _spectrum(before), _spectrum(after)
    rise = levels / np.minimum.accumulate(levels)
    return bool(rise.max() > 2 and left[rise.argmax()] < levels[rise.argmax()] / 4)


def _spectrum(samples: np.ndarray) -> np.ndarray:
    """Welch's power in 32 bands above zero. SciPy's takes each segment in a Python loop, and 15 times as long."""
    segments = sliding_window_view(np.pad(samples, (0, max(0, 64 - len(samples)))), 64)[::32]
    segments = (segments - segments.mean(axis=1, keepdims=True)) * np.hanning(65)[:-1]
    power = np.square(np.abs(np.fft.rfft(segments)[:, 1:])).mean(axis=0)
    return power * np.r_[np.ones(31), 0.5] + 1e-30


def encode(samples: np.ndarray, rate: int, codec: str, container: str, new_rate: int, bit_rate: int) -> bytes:
    """The bytes of a file that holds these mono float32 samples at `new_rate`."""
    import av

    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
    with av.open(file := io.BytesIO(), "w", format=container) as output:
        stream = output.add_stream(codec, rate=new_rate, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.bit_rate = bit_rate
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
