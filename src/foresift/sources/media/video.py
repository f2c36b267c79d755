"""Sample the frames of a video by their timestamps, and turn them into upright RGB arrays."""

from __future__ import annotations

import errno
import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice, takewhile
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange, VideoReformatter
from av.video.stream import VideoStream

from foresift.errors import ItemError
from foresift.sources.item import Item, Origin, Part
from foresift.sources.media.containers import (
    MAX_FRAME_PIXELS,
    decode,
    open_container,
    picture_stream,
    read_packets,
    seek,
    start_time,
)
from foresift.sources.media.snapshot import SNAPSHOT_SIDE, as_snapshot

_SLACK = 1e-3
"""Seconds by which a frame may precede its sampling time: many files round timestamps to milliseconds."""
_SEEK_LEADS = (0.0, 10.0, math.inf)
"""Seconds before a frame at which to start decoding, in turn: in a format without an index, a seek can land late."""

# PyAV has scaled on several threads since version 17. Version 15 is the last for macOS 13 on ARM.
_ONE_THREAD: dict[str, Any] = {"threads": 1} if int(av.__version__.split(".")[0]) >= 17 else {}
_YCGCO = 8
_NEAREST_MATRIX = {3: 2, _YCGCO: 2, 10: 9}
"""What FFmpeg's scaler is told for colour matrices that it refuses, by their numbers in ITU-T H.273."""
_PQ, _HLG = 16, 18
_BT2020 = 9
_BT2020_TO_709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_WHITE_NITS = 203
"""How bright white paper is in HDR video (ITU-R BT.2408)."""
_KNEE = 0.8
"""Light below this share of white is kept as it is; all that is brighter is squeezed into the rest."""


def read_video(
    id: str, content: str | bytes, *, fps: float, size: int = 0, skip: int = 0, snapshots: bool = False
) -> Iterator[Item]:
    """Give the sampled frames of a file, less the first `skip` items. `ItemError` if it cannot be opened."""
    with open_container(content, "a video") as container:
        stream = _prepare(container)
        packets = read_packets(container, stream)
        if stream.codec_context.name == "h264" and container.format.name.startswith(("mov", "matroska")):
            packets = _skip_unsampled(packets, stream, fps)
        yield from _items(
            id, islice(_sample(decode(packets), stream, fps), skip, None), stream, size, snapshots
        )


def read_span(
    id: str, content: str | bytes, span: Part, *, fps: float, size: int = 0, snapshots: bool = False
) -> Iterator[Item]:
    """Give the first frame from `span.time` on, and then `fps` frames a second until `span.end`."""
    start = span.time or 0.0
    for lead in _SEEK_LEADS:
        with open_container(content, "a video") as container:
            stream = _prepare(container)
            moved = start_time(stream) is not None and seek(container, stream, start - lead)
            frames = decode(read_packets(container, stream))
            if moved:
                first = next((frame for frame in frames if frame is not None), None)
                if first is None or _Clock(stream).advance(first.time) > start + _SLACK:
                    continue
                frames = chain([first], frames)
            sampled = _sample(frames, stream, fps, start)
            if (head := next(sampled, None)) is None:
                raise ItemError(f"The video ends before {start:g} s.")
            rest = takewhile(lambda each: each[0] < (span.end or 0), sampled)
            yield from _items(id, chain([head], rest), stream, size, snapshots)
            return


def sample_container(
    container: InputContainer, id: str, *, fps: float, size: int = 0, snapshots: bool = False
) -> Iterator[Item]:
    """Give the sampled frames of an open container, such as a camera's, as RGB arrays with their times.

    A stretch that does not decode is one error item. An error in reading, such as a timeout, is raised.
    """
    stream = _prepare(container)
    return _items(id, _sample(decode(container.demux(stream)), stream, fps), stream, size, snapshots)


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
    id: str,
    frames: Iterable[tuple[float, av.VideoFrame | None]],
    stream: VideoStream,
    size: int,
    snapshots: bool,
) -> Iterator[Item]:
    """With `snapshots` a frame is converted a second time, so that its verdict does not depend on that."""
    large = _Converter(stream, SNAPSHOT_SIDE) if snapshots else None
    converter, rate = _Converter(stream, size), float(stream.average_rate or stream.guessed_rate or 25)
    for time, frame in frames:
        try:
            pixels = None if frame is None else converter.pixels(frame)
        except (av.FFmpegError, ValueError) as error:
            if getattr(error, "errno", None) == errno.ENOTSUP:
                raise ItemError("This video's colours cannot be read. Convert it to BT.709.") from error
            pixels = None
        if pixels is None:
            yield Item(id, part=Part(time), error=f"The video is damaged or cut short at {time:.1f} s.")
        else:
            origin = Origin(size=converter.full_size, frame_rate=rate)
            snapshot = as_snapshot(large.pixels(frame)) if large and frame else None
            yield Item(id, pixels, Part(time), origin=origin, snapshot=snapshot)


def _sample(
    frames: Iterable[av.VideoFrame | None], stream: VideoStream, fps: float, start: float = 0.0
) -> Iterator[tuple[float, av.VideoFrame | None]]:
    """Give the first frame of each interval of 1 / `fps` from `start` on, and one None for each damaged stretch.

    A stretch ends at an intact key frame that lies a second or more after the last damage.
    """
    clock = _Clock(stream)
    interval = -1
    damaged_at: float | None = None
    for frame in frames:
        if frame is None:
            if clock.next_time() < start - _SLACK:
                continue
            if damaged_at is None:
                yield round(clock.next_time(), 3), None
            damaged_at = math.inf
            continue
        time = clock.advance(frame.time)
        if damaged_at is not None:
            damaged_at = min(damaged_at, time)
            if frame.key_frame and time >= damaged_at + 1:
                damaged_at = None
        if _interval(time - start, fps) > interval:
            interval = _interval(time - start, fps)
            yield round(time, 3), frame
    if interval < 0 and damaged_at is None and not start:
        yield 0.0, None


def _interval(time: float, fps: float) -> int:
    return math.floor((time + _SLACK) * fps)


class _Clock:
    """Seconds since the first frame. It goes on where timestamps are missing or start again."""

    def __init__(self, stream: VideoStream) -> None:
        self._step = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        self._origin = start_time(stream)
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
    start = start_time(stream)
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
    """Turns frames into RGB as a player shows them: square pixels, turned and mirrored as the file asks.

    `full_size` is the width and height that the last frame would have had if it had not been shrunk to `size`.
    """

    def __init__(self, stream: VideoStream, size: int) -> None:
        self.full_size = 0, 0
        self._reformatter, self._codec = VideoReformatter(), stream.codec_context
        self._size = size
        aspect = float(stream.sample_aspect_ratio or 1)
        self._aspect = aspect if 0.25 <= aspect <= 4 else 1.0

    def pixels(self, frame: av.VideoFrame) -> np.ndarray:
        """Give (height, width, 3) bytes."""
        width, height = frame.width * self._aspect, frame.height
        scale = min(1.0, self._size / min(width, height)) if self._size else 1.0
        is_ycgco, is_hdr = frame.colorspace == _YCGCO, self._codec.color_trc in (_PQ, _HLG)
        stated = frame.colorspace
        frame.colorspace = _NEAREST_MATRIX.get(stated, stated)
        scaled = self._reformatter.reformat(
            frame,
            max(1, round(width * scale)),
            max(1, round(height * scale)),
            "yuv444p" if is_ycgco else "rgb48le" if is_hdr else "rgb24",
            interpolation="AREA" if scale < 1 else "BILINEAR",
            **_ONE_THREAD,
        )
        pixels, frame.colorspace = scaled.to_ndarray(), stated
        if is_ycgco or is_hdr:
            signal = _from_ycgco(pixels, scaled.color_range) if is_ycgco else pixels / np.float32(65535)
            pixels = np.rint(255 * (_tone_map(signal, self._codec) if is_hdr else signal)).astype(np.uint8)
        upright = _upright(pixels, frame)
        full = round(width), height
        self.full_size = full if upright.shape == pixels.shape else full[::-1]
        return np.ascontiguousarray(upright)


def _from_ycgco(planes: np.ndarray, color_range: int) -> np.ndarray:
    """Turn (3, height, width) bytes into (height, width, 3) RGB from 0 to 1."""
    black, white, swing = (0, 255, 255) if color_range == ColorRange.JPEG else (16, 235, 224)
    luma = (planes[0] - np.float32(black)) / (white - black)
    green, orange = (planes[1:] - np.float32(128)) / swing
    return np.stack([luma - green + orange, luma + green, luma - green - orange], axis=-1).clip(0, 1)


def _tone_map(signal: np.ndarray, codec: av.VideoCodecContext) -> np.ndarray:
    """Turn PQ or HLG (ITU-R BT.2100) into ordinary RGB. Both are (height, width, 3), from 0 to 1."""
    if codec.color_trc == _PQ:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, bright)
        luminance = (scene * np.array([0.2627, 0.678, 0.0593], np.float32)).sum(axis=-1, keepdims=True)
        nits = 1000 * scene * luminance**0.2
    light = nits / _WHITE_NITS
    if codec.color_primaries == _BT2020:
        light = np.einsum("hwc,rc->hwr", light, _BT2020_TO_709).clip(0)
    # All channels are dimmed by the brightest one's factor, which keeps the hue.
    peak = np.maximum(light.max(axis=-1, keepdims=True), _KNEE)
    excess = (peak - _KNEE) / (1 - _KNEE)
    return (light * (_KNEE + (1 - _KNEE) * excess / (1 + excess)) / peak).clip(0, 1) ** (1 / 2.4)


def _upright(pixels: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    # `frame.side_data` would tie the frame into a reference cycle, and keep its pixels until a collection.
    display = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if display is None:
        return pixels
    matrix = np.frombuffer(bytes(display), np.int32).astype(float)
    pixels = pixels[::-1] if matrix[0] * matrix[4] < matrix[1] * matrix[3] else pixels
    return np.rot90(pixels, round(frame.rotation / 90))
