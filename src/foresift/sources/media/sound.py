"""Decode sound files and sound tracks to mono at one sample rate: whole, in windows, or in given spans."""

from __future__ import annotations

import math
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from foresift.errors import ItemError
from foresift.sources.item import SAMPLE_RATE, Item, Part, Sound
from foresift.sources.media.formats import GAP_SECONDS, ends_early, open_file

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream
    from av.container import InputContainer

MAX_CLIP_SECONDS = 1800
"""The longest sound that is decoded in one piece, at up to 48 kHz. Windows have no limit on the file's length."""
MAX_CHANNELS = 8

_BLOCK_SECONDS = 10
"""Spans that start in one block of this length share a seek and a decode."""
_SETTLING_SECONDS = 1
"""Decoded ahead of a block, since a codec's first frames after a seek are incomplete."""
_BARE_FORMATS = ("mp3", "aac", "ac3", "wav")
"""Tags and padding before or after these formats' samples do not decode, and are no damage."""
_Piece = tuple[float, np.ndarray | None]
"""A start time with the samples from there on, or with None for damage."""


def decode_sound(content: str | bytes | Sound | np.ndarray, rate: int = SAMPLE_RATE) -> Sound:
    """Decode a whole clip to `rate`, from a path or a file's bytes, or raise `ItemError`.

    An array holds samples at `SAMPLE_RATE`, as floats or signed integers, in one or more channels.
    """
    if isinstance(content, np.ndarray):
        content = Sound(content)
    if isinstance(content, Sound):
        samples = _from_array(np.asarray(content.samples), content.rate)
        if content.rate != rate:
            from scipy.signal import resample_poly

            samples = resample_poly(samples, rate, content.rate).astype(np.float32)
        return content if samples is content.samples else Sound(samples, rate)
    if not isinstance(content, str | bytes | os.PathLike):
        raise ItemError(f"Expected a sound as a path, bytes or an array, not {type(content).__name__}.")
    pieces, length = [], 0
    for time, piece in _read(content if isinstance(content, bytes) else os.fspath(content), rate):
        if piece is None:
            raise ItemError(_damage(time))
        pieces.append(piece)
        length += len(piece)
        _check_length(length / rate, rate)
    return Sound(_from_array(np.concatenate(pieces) if pieces else np.empty(0), rate), rate)


def decode_spans(
    content: str | bytes, spans: Sequence[tuple[float, float]], rate: int
) -> list[Sound | ItemError]:
    """Cut (start, end) in seconds from a file, up to the file's end. `ItemError` is raised if it cannot be opened.

    Decoding starts at a point that a span's own start fixes, so its samples do not depend on the other spans.
    """
    cut: dict[tuple[float, float], Sound | ItemError] = {}
    blocks: dict[int, list[tuple[float, float]]] = {}
    for start, end in spans:
        try:
            if not 0 <= start < end:
                raise ItemError(f"The span from {start:g} to {end:g} s is empty or starts before 0.")
            _check_length(end - start, rate)
            blocks.setdefault(int(start // _BLOCK_SECONDS), []).append((start, end))
        except ItemError as error:
            cut[start, end] = error
    for block, members in blocks.items():
        origin = block * _BLOCK_SECONDS
        samples, damage = _read_stretch(content, origin, max(end for _, end in members), rate)
        for start, end in members:
            first, last = round((start - origin) * rate), round((end - origin) * rate)
            own = samples[first : max(last, first + 1)]
            if broken := [time for time in damage if start <= time < end or not len(own)]:
                cut[start, end] = ItemError(_damage(broken[0]))
            elif len(own):
                cut[start, end] = Sound(own.copy(), rate)
            else:
                cut[start, end] = ItemError(f"The sound ends before {start:g} s.")
    return [cut[span] for span in spans]


def _read_stretch(
    content: str | bytes, start: float, end: float, rate: int
) -> tuple[np.ndarray, list[float]]:
    """The samples from `start` until `end` or the file's end, with silence in gaps; and the times of damage."""
    samples, damage, filled = np.zeros(math.ceil((end - start) * rate) + 1, np.float32), [], 0
    with closing(_read(content, rate, start - _SETTLING_SECONDS)) as pieces:
        for time, piece in pieces:
            place = round((time - start) * rate)
            if piece is None:
                damage += [time] if time >= start else []
            elif place >= len(samples):
                return samples, damage
            elif place + len(piece) > 0:
                filled = min(place + len(piece), len(samples))
                samples[max(place, 0) : filled] = piece[max(-place, 0) : filled - place]
    return samples[:filled], damage


def sample_rate(path: str) -> int:
    """The rate at which a file was recorded, or `ItemError`."""
    from foresift.sources.media.containers import open_container

    with open_container(path, "a sound") as container:
        return _sound_stream(container).rate


def read_windows(id: str, content: str | bytes, windows: Windows) -> Iterator[Item]:
    """Cut a file into windows. `ItemError` if it cannot be opened or has no sound."""
    return _cut(id, _read(content, windows.rate), windows)


def listen(container: InputContainer, id: str, windows: Windows) -> Iterator[Item]:
    """Cut the sound of an open container, such as a camera's, into windows. An error in reading is raised."""
    from foresift.sources.media.containers import decode

    return _cut(id, _Mixer(windows.rate).pieces(decode(container.demux(_sound_stream(container)))), windows)


@dataclass(frozen=True)
class Windows:
    """Windows of `length` seconds that start `hop` seconds apart, at `rate` samples a second.

    A remainder under half a hop joins the last window; a longer one ends a last, shorter window.
    """

    length: float
    hop: float
    rate: int

    def spans(self, seconds: float) -> list[tuple[float, float]]:
        """The start and end of each window of a sound that lasts `seconds`."""
        last = max(0, math.floor((seconds - self.length - min(self.hop, self.length) / 2) / self.hop) + 1)
        starts = [round(number * self.hop, 3) for number in range(last + 1)]
        spans = [(start, round(start + self.length, 3)) for start in starts[:-1]]
        return [*spans, (starts[-1], round(seconds, 3))] if starts[-1] < round(seconds, 3) else spans


def _cut(id: str, pieces: Iterable[_Piece], windows: Windows) -> Iterator[Item]:
    """Windows start afresh after a gap or damage."""
    buffer = _Buffer(id, windows)
    damaged_at: float | None = None
    empty = True
    for time, piece in pieces:
        empty = False
        if piece is None:
            if damaged_at is None or time > damaged_at + 1:
                yield from buffer.finish()
                yield Item(id, part=Part(round(time, 3)), error=_damage(time))
            damaged_at = time
        else:
            yield from buffer.add(time, piece)
    yield from buffer.finish()
    if empty:
        raise ItemError("The sound has no samples.")


class _Buffer:
    """Collects samples, and holds a window back until it is clear that no short remainder follows."""

    def __init__(self, id: str, windows: Windows) -> None:
        self._id, self._rate = id, windows.rate
        self._length = max(1, round(windows.length * windows.rate))
        self._hop = self._length if windows.hop == windows.length else windows.hop * windows.rate
        self._pieces: list[np.ndarray] = []
        self._origin = 0.0
        self._taken = self._received = 0
        """Counts since `_origin`: of windows given, and of samples."""

    def add(self, time: float, samples: np.ndarray) -> Iterator[Item]:
        if time - (self._origin + self._received / self._rate) > GAP_SECONDS:
            yield from self.finish()
        if not self._received:
            self._origin = time
        self._pieces.append(samples)
        self._received += len(samples)
        while self._pending() >= self._length + min(self._hop, self._length) / 2:
            yield self._take(self._length)

    def finish(self) -> Iterator[Item]:
        if self._pending() > 0:
            yield self._take(self._pending())
        self._pieces, self._taken, self._received = [], 0, 0

    def _pending(self) -> int:
        """Samples from the next window's start on. It is negative between windows that lie apart."""
        return self._received - round(self._taken * self._hop)

    def _take(self, count: int) -> Item:
        samples = np.concatenate(self._pieces)[-self._pending() :]
        start = self._origin + (self._received - len(samples)) / self._rate
        self._pieces, self._taken = [samples], self._taken + 1
        part = Part(round(start, 3), round(start + count / self._rate, 3))
        return Item(self._id, Sound(samples[:count].copy(), self._rate), part)


def _sound_stream(container: InputContainer) -> AudioStream:
    if not container.streams.audio:
        raise ItemError("This video has no sound track, and the model takes sound.")
    stream = container.streams.audio[0]
    if stream.codec_context is None:
        raise ItemError("This sound's codec cannot be decoded. Convert it to WAV or FLAC.")
    return stream


def _read(content: str | bytes, rate: int, start: float = 0.0) -> Generator[_Piece, None, None]:
    """The pieces of a file, from about `start` seconds or earlier."""
    from foresift.sources.media.containers import decode, open_container, read_packets, seek

    with open_container(content, "a sound") as container:
        stream, demuxer = _sound_stream(container), container.format.name
        frames, origin = decode(read_packets(container, stream)), None
        if start > 0 and (first := next(filter(None, frames), None)):
            origin = first.time  # Times count from here; the header's start time can lie later.
            moved = seek(container, stream, start)
            frames = decode(read_packets(container, stream)) if moved else chain([first], frames)
        mixer = _Mixer(rate, origin)
        yield from mixer.pieces(_inner_damage(frames) if demuxer in _BARE_FORMATS else frames)
    with open_file(content) as file:
        if ends_early(file, demuxer):
            yield mixer.time, None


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
    """Resamples frames and averages their channels. The rate and the channels may change in mid-stream.

    `time` counts seconds from the timestamp `origin`, by default the first frame's.
    """

    def __init__(self, rate: int, origin: float | None = None) -> None:
        from av import AudioResampler

        self._new_resampler = lambda: AudioResampler("flt", rate=rate)
        self._resampler = self._new_resampler()
        self._shape: tuple[str, str, int] | None = None
        self._rate, self._origin = rate, origin
        self.time = 0.0

    def pieces(self, frames: Iterable[AudioFrame | None]) -> Iterator[_Piece]:
        for frame in frames:
            if frame is None:
                yield from self._flush()
                yield self.time, None
            else:
                yield from self._add(frame)
        yield from self._flush()

    def _add(self, frame: AudioFrame) -> Iterator[_Piece]:
        from av import FFmpegError

        if frame.time is not None:
            self._origin = frame.time - self.time if self._origin is None else self._origin
            if frame.time - self._origin > self.time + GAP_SECONDS:
                yield from self._flush()
                self.time = frame.time - self._origin
        shape = (frame.format.name, frame.layout.name, frame.sample_rate)
        if shape != self._shape:
            yield from self._flush()
            self._shape = shape
        frame.pts = None
        try:
            yield from self._mix(frame)
        except (FFmpegError, ValueError):
            self._shape, self._resampler = None, self._new_resampler()
            yield self.time, None

    def _flush(self) -> Iterator[_Piece]:
        if self._shape is not None:
            yield from self._mix(None)
            self._shape, self._resampler = None, self._new_resampler()

    def _mix(self, frame: AudioFrame | None) -> Iterator[_Piece]:
        for resampled in self._resampler.resample(frame):
            channels = resampled.to_ndarray().reshape(-1, resampled.layout.nb_channels)
            samples = channels.mean(axis=1, dtype=np.float32)
            yield self.time, samples if np.isfinite(samples).all() else None
            self.time += len(samples) / self._rate


def _from_array(array: np.ndarray, rate: int) -> np.ndarray:
    is_channels = array.ndim == 2 and min(array.shape) <= MAX_CHANNELS
    if array.dtype.kind not in "fi" or not (array.ndim == 1 or is_channels):
        raise ItemError(
            f"An array of sound must hold floats or signed integers in up to {MAX_CHANNELS} channels, not "
            f"{array.dtype} of shape {array.shape}."
        )
    if array.size == 0:
        raise ItemError("The sound has no samples.")
    _check_length(max(array.shape) / rate, rate)
    samples = array.astype(np.float32, copy=False)
    if array.dtype.kind == "i":
        samples /= np.iinfo(array.dtype).max + 1
    if samples.ndim == 2:
        samples = samples.mean(axis=int(np.argmin(samples.shape)))
    if not np.isfinite(samples).all():
        raise ItemError("The sound holds samples that are NaN or infinite.")
    return samples


def _check_length(seconds: float, rate: int) -> None:
    limit = MAX_CLIP_SECONDS * min(1, 48_000 / rate)
    if seconds > limit:
        raise ItemError(
            f"The clip is over the limit of {limit / 60:.3g} minutes for one item. Cut it into "
            "shorter clips; `foresift run` reads any length, in windows."
        )


def _damage(time: float) -> str:
    return f"The sound is damaged or cut short at {time:.1f} s."
