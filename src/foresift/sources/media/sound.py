"""Decode sound files and sound tracks to mono at one sample rate: whole, or in windows."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from foresift.errors import ItemError
from foresift.sources.item import SAMPLE_RATE, Item, Part, Sound

if TYPE_CHECKING:
    from av import AudioFrame

MAX_CLIP_SECONDS = 1800
"""The longest sound that is decoded in one piece. Windows have no limit on the file's length."""

_GAP_SECONDS = 0.25
_BARE_FORMATS = ("mp3", "aac", "ac3", "wav")
"""Tags and padding before or after these formats' samples do not decode, and are no damage."""
_Piece = tuple[float, np.ndarray | None]
"""A start time with the samples from there on, or with None for damage."""


def decode_sound(content: str | bytes | Sound | np.ndarray) -> Sound:
    """Decode a whole clip from a path or a file's bytes, or raise `ItemError`.

    An array holds samples at `SAMPLE_RATE`, as floats or signed integers, in one or more channels.
    """
    if isinstance(content, Sound):
        samples = _from_array(np.asarray(content.samples))
        return content if samples is content.samples else Sound(samples)
    if isinstance(content, np.ndarray):
        return Sound(_from_array(content))
    if not isinstance(content, str | bytes | os.PathLike):
        raise ItemError(f"Expected a sound as a path, bytes or an array, not {type(content).__name__}.")
    pieces, length = [], 0
    for time, piece in _pieces(_frames(content if isinstance(content, bytes) else os.fspath(content))):
        if piece is None:
            raise ItemError(_damage(time))
        pieces.append(piece)
        length += len(piece)
        _check_length(length)
    return Sound(_from_array(np.concatenate(pieces) if pieces else np.empty(0)))


def read_windows(id: str, content: str | bytes, *, window: float) -> Iterator[Item]:
    """Cut a file into windows of `window` seconds. `ItemError` if it cannot be opened or has no sound."""
    return cut_windows(id, _frames(content), window=window)


def cut_windows(id: str, frames: Iterable[AudioFrame | None], *, window: float) -> Iterator[Item]:
    """Cut decoded frames, with None for damage, into windows of `window` seconds.

    A remainder under half a window joins the window before it. Windows start afresh after a gap or damage.
    """
    windows = _Windows(id, max(1, round(window * SAMPLE_RATE)))
    damaged_at: float | None = None
    empty = True
    for time, piece in _pieces(frames):
        empty = False
        if piece is None:
            if damaged_at is None or time > damaged_at + 1:
                yield from windows.finish()
                yield Item(id, part=Part(round(time, 3)), error=_damage(time))
            damaged_at = time
        else:
            yield from windows.add(time, piece)
    yield from windows.finish()
    if empty:
        raise ItemError("The sound has no samples.")


class _Windows:
    """Collects samples, and holds a window back until it is clear that no short remainder follows."""

    def __init__(self, id: str, length: int) -> None:
        self._id, self._length = id, length
        self._pieces: list[np.ndarray] = []
        self._held = 0
        self._start = 0.0

    def add(self, time: float, samples: np.ndarray) -> Iterator[Item]:
        if time - (self._start + self._held / SAMPLE_RATE) > _GAP_SECONDS:
            yield from self.finish()
        if not self._held:
            self._start = time
        self._pieces.append(samples)
        self._held += len(samples)
        while self._held >= 1.5 * self._length:
            yield self._take(self._length)

    def finish(self) -> Iterator[Item]:
        if self._held:
            yield self._take(self._held)

    def _take(self, count: int) -> Item:
        samples = np.concatenate(self._pieces)
        item = Item(self._id, Sound(samples[:count].copy()), Part(round(self._start, 3)))
        self._pieces, self._held = [samples[count:]], self._held - count
        self._start += count / SAMPLE_RATE
        return item


def _frames(content: str | bytes) -> Iterator[AudioFrame | None]:
    from foresift.sources.media.containers import decode, open_container, read_packets

    with open_container(content, "a sound") as container:
        if not container.streams.audio:
            raise ItemError("This video has no sound track, and the model takes sound.")
        stream = container.streams.audio[0]
        if stream.codec_context is None:
            raise ItemError("This sound's codec cannot be decoded. Convert it to WAV or FLAC.")
        frames = decode(read_packets(container, stream))
        yield from _inner_damage(frames) if container.format.name in _BARE_FORMATS else frames


def _pieces(frames: Iterable[AudioFrame | None]) -> Iterator[_Piece]:
    mixer = _Mixer()
    for frame in frames:
        yield from mixer.damage() if frame is None else mixer.add(frame)
    yield from mixer.flush()


def _inner_damage(frames: Iterator[AudioFrame | None]) -> Iterator[AudioFrame | None]:
    started = damaged = False
    for frame in frames:
        if frame is not None:
            if started and damaged:
                yield None
            started = True
            yield frame
        damaged = frame is None


class _Mixer:
    """Resamples frames and averages their channels. The rate and the channels may change in mid-stream."""

    def __init__(self) -> None:
        from av import AudioResampler

        self._new_resampler = lambda: AudioResampler("flt", rate=SAMPLE_RATE)
        self._resampler = self._new_resampler()
        self._shape: tuple[str, str, int] | None = None
        self._origin: float | None = None
        self._time = 0.0

    def add(self, frame: AudioFrame) -> Iterator[_Piece]:
        from av import FFmpegError

        if frame.time is not None:
            self._origin = frame.time - self._time if self._origin is None else self._origin
            if frame.time - self._origin > self._time + _GAP_SECONDS:
                yield from self.flush()
                self._time = frame.time - self._origin
        shape = (frame.format.name, frame.layout.name, frame.sample_rate)
        if shape != self._shape:
            yield from self.flush()
            self._shape = shape
        frame.pts = None
        try:
            yield from self._mix(frame)
        except (FFmpegError, ValueError):
            self._shape, self._resampler = None, self._new_resampler()
            yield from self.damage()

    def damage(self) -> Iterator[_Piece]:
        yield self._time, None

    def flush(self) -> Iterator[_Piece]:
        if self._shape is not None:
            yield from self._mix(None)
            self._shape, self._resampler = None, self._new_resampler()

    def _mix(self, frame: AudioFrame | None) -> Iterator[_Piece]:
        for resampled in self._resampler.resample(frame):
            channels = resampled.to_ndarray().reshape(-1, resampled.layout.nb_channels)
            samples = channels.mean(axis=1, dtype=np.float32)
            yield self._time, samples if np.isfinite(samples).all() else None
            self._time += len(samples) / SAMPLE_RATE


def _from_array(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "fi" or not (array.ndim == 1 or (array.ndim == 2 and min(array.shape) <= 8)):
        raise ItemError(
            "An array of sound must hold floats or signed integers in up to 8 channels, not "
            f"{array.dtype} of shape {array.shape}."
        )
    if array.size == 0:
        raise ItemError("The sound has no samples.")
    _check_length(max(array.shape))
    samples = array.astype(np.float32, copy=False)
    if array.dtype.kind == "i":
        samples /= np.iinfo(array.dtype).max + 1
    if samples.ndim == 2:
        samples = samples.mean(axis=int(np.argmin(samples.shape)))
    if not np.isfinite(samples).all():
        raise ItemError("The sound holds samples that are NaN or infinite.")
    return samples


def _check_length(samples: int) -> None:
    if samples > MAX_CLIP_SECONDS * SAMPLE_RATE:
        raise ItemError(
            f"The clip is over the limit of {MAX_CLIP_SECONDS // 60} minutes for one item. Cut it into "
            "shorter clips; `foresift run` reads any length, in windows."
        )


def _damage(time: float) -> str:
    return f"The sound is damaged or cut short at {time:.1f} s."
