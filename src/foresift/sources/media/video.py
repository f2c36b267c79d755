"""Sample the frames of a video by their timestamps, and turn them into upright RGB arrays."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import islice

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from foresift.errors import ItemError
from foresift.sources.item import Item, Part
from foresift.sources.media.containers import (
    MAX_FRAME_PIXELS,
    decode,
    open_container,
    picture_stream,
    read_packets,
)

_SLACK = 1e-3
"""Seconds by which a frame may precede its sampling time: many files round timestamps to milliseconds."""


def read_video(id: str, content: str | bytes, *, fps: float, size: int = 0, skip: int = 0) -> Iterator[Item]:
    """Give the sampled frames of a file, less the first `skip` items. `ItemError` if it cannot be opened."""
    with open_container(content, "a video") as container:
        stream = _prepare(container)
        packets = read_packets(container, stream)
        if stream.codec_context.name == "h264" and container.format.name.startswith(("mov", "matroska")):
            packets = _skip_unsampled(packets, stream, fps)
        yield from _items(id, packets, stream, fps, size, skip)


def sample_container(container: InputContainer, id: str, *, fps: float, size: int = 0) -> Iterator[Item]:
    """Give the sampled frames of an open container, such as a camera's, as RGB arrays with their times.

    A stretch that does not decode is one error item. An error in reading, such as a timeout, is raised.
    """
    stream = _prepare(container)
    return _items(id, container.demux(stream), stream, fps, size, 0)


def _prepare(container: InputContainer) -> VideoStream:
    stream = picture_stream(container)
    if stream is None:
        raise ItemError("This file holds no moving pictures, and the model takes images.")
    codec = stream.codec_context
    if codec is None:
        raise ItemError("This video's codec cannot be decoded. Convert it to H.264.")
    if codec.width * codec.height > MAX_FRAME_PIXELS:
        raise ItemError(
            f"The video is {codec.width} x {codec.height}, over the limit of {MAX_FRAME_PIXELS:,} pixels a "
            "frame. Scale it down."
        )
    codec.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    codec.thread_count = 1  # With threads, damage decodes differently from one run to the next.
    return stream


def _items(
    id: str, packets: Iterable[av.Packet | None], stream: VideoStream, fps: float, size: int, skip: int
) -> Iterator[Item]:
    converter = _Converter(stream, size)
    for time, frame in islice(_sample(decode(packets), stream, fps), skip, None):
        try:
            pixels = None if frame is None else converter.pixels(frame)
        except (av.FFmpegError, ValueError):
            pixels = None
        if pixels is None:
            yield Item(id, part=Part(time), error=f"The video is damaged or cut short at {time:.1f} s.")
        else:
            yield Item(id, pixels, Part(time))


def _sample(
    frames: Iterable[av.VideoFrame | None], stream: VideoStream, fps: float
) -> Iterator[tuple[float, av.VideoFrame | None]]:
    """Give the first frame of each interval of 1 / `fps`, and one None for each damaged stretch.

    A stretch ends at an intact key frame that lies a second or more after the last damage.
    """
    clock = _Clock(stream)
    interval = -1
    damaged_at: float | None = None
    for frame in frames:
        if frame is None:
            if damaged_at is None:
                yield round(clock.next_time(), 3), None
            damaged_at = math.inf
            continue
        time = clock.advance(frame.time)
        if damaged_at is not None:
            damaged_at = min(damaged_at, time)
            if frame.key_frame and time >= damaged_at + 1:
                damaged_at = None
        if _interval(time, fps) > interval:
            interval = _interval(time, fps)
            yield round(time, 3), frame
    if interval < 0 and damaged_at is None:
        yield 0.0, None


def _interval(time: float, fps: float) -> int:
    return math.floor((time + _SLACK) * fps)


def _start(stream: VideoStream) -> float | None:
    if stream.start_time is None or stream.time_base is None:
        return None
    return float(stream.start_time * stream.time_base)


class _Clock:
    """Seconds since the first frame. It goes on where timestamps are missing or start again."""

    def __init__(self, stream: VideoStream) -> None:
        self._step = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        self._origin = _start(stream)
        self._time: float | None = None

    def next_time(self) -> float:
        return 0.0 if self._time is None else self._time + self._step

    def advance(self, stamp: float | None) -> float:
        time = self.next_time()
        if stamp is not None:
            if self._origin is None or stamp - self._origin < time - 1:
                self._origin = stamp - time
            time = stamp - self._origin
        self._time = max(time, self._time or 0.0)
        return self._time


def _skip_unsampled(
    packets: Iterable[av.Packet | None], stream: VideoStream, fps: float
) -> Iterator[av.Packet | None]:
    """Let the decoder pass over a frame if none refers to it and an earlier one shares its interval."""
    start = _start(stream)
    earliest: dict[int, float] = {}
    for packet in packets:
        skip = False
        if start is not None and packet is not None and packet.pts is not None and packet.time_base:
            time = float(packet.pts * packet.time_base) - start
            interval = _interval(time, fps)
            skip = earliest.get(interval, math.inf) < time
            if not skip and time >= 0:
                earliest[interval] = time
            if len(earliest) > 64:
                del earliest[next(iter(earliest))]
        stream.codec_context.skip_frame = "NONREF" if skip else "DEFAULT"
        yield packet


class _Converter:
    """Turns frames into RGB as a player shows them: square pixels, turned and mirrored as the file asks."""

    def __init__(self, stream: VideoStream, size: int) -> None:
        self._reformatter = VideoReformatter()
        self._size = size
        aspect = float(stream.sample_aspect_ratio or 1)
        self._aspect = aspect if 0.25 <= aspect <= 4 else 1.0

    def pixels(self, frame: av.VideoFrame) -> np.ndarray:
        width, height = frame.width * self._aspect, frame.height
        scale = min(1.0, self._size / min(width, height)) if self._size else 1.0
        pixels = self._reformatter.reformat(
            frame,
            max(1, round(width * scale)),
            max(1, round(height * scale)),
            "rgb24",
            interpolation="AREA" if scale < 1 else "BILINEAR",
            threads=1,
        ).to_ndarray()
        return np.ascontiguousarray(_upright(pixels, frame))


def _upright(pixels: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    if not frame.rotation:
        return pixels
    matrix = np.frombuffer(bytes(frame.side_data["DISPLAYMATRIX"]), np.int32).astype(float)
    pixels = pixels[::-1] if matrix[0] * matrix[4] < matrix[1] * matrix[3] else pixels
    return np.rot90(pixels, round(frame.rotation / 90))
