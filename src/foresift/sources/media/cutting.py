"""Cut a stretch from a video, by copying its packets where a key frame lies near enough before it."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.stream import Stream

from foresift.errors import ItemError
from foresift.sources.item import Part
from foresift.sources.media.containers import open_container, picture_stream, seek, start_time
from foresift.sources.media.video import read_span

LONGEST_LEAD = 3.0
"""Seconds by which a copied cut may begin too early. Past that it is encoded again, as H.264."""
_IN_MP4 = {"h264", "hevc", "mpeg4", "av1", "vp9", "aac", "mp3"}
_MILLISECOND = Fraction(1, 1000)


class Cut:
    """The seconds from `start` to `end` of a video, with its sound. `ItemError` if it cannot be read.

    `ending` is .mp4 where that holds the codecs, and else .mkv.
    """

    def __init__(self, path: str, start: float, end: float) -> None:
        self._path, self._end = path, end
        with open_container(path, "a video") as source:
            if (video := picture_stream(source)) is None:
                raise ItemError("This file holds no moving pictures.")
            self._zero = start_time(video) or 0.0
            key = self._key_frame(source, video, start)
            self._is_copy, self._start = key is not None, start if key is None else key
            copied = [video] * self._is_copy + list(source.streams.audio[:1])
            codecs = {stream.codec_context.codec.canonical_name for stream in copied if stream.codec_context}
            self.ending = ".mp4" if codecs <= _IN_MP4 else ".mkv"

    def write(self, target: Path) -> None:
        container, options = ("mp4", {"movflags": "faststart"}) if self.ending == ".mp4" else ("matroska", {})
        try:
            with (
                open_container(self._path, "a video") as source,
                av.open(str(target), "w", container, options) as clip,
            ):
                video = picture_stream(source)
                assert video is not None
                encoded = () if self._is_copy else self._encoded(clip)
                streams: list[Stream] = [video] * self._is_copy
                streams += [each for each in source.streams.audio[:1] if each.codec_context]
                copies = {stream: clip.add_stream_from_template(stream, opaque=True) for stream in streams}
                seek(source, video, self._start - LONGEST_LEAD)
                for packet in chain(encoded, self._copied(source, copies)):
                    clip.mux(packet)
        except av.FFmpegError as error:
            raise ItemError(f"It cannot be cut at {self._start:.1f} s: {error.strerror}.") from error

    def _key_frame(self, source: InputContainer, video: Stream, start: float) -> float | None:
        """The time of the last key frame that may begin a copy. None if there is none, or packets have no times."""
        seek(source, video, start - 2 * LONGEST_LEAD)
        found = None
        try:
            for packet in source.demux(video):
                if packet.pts is None:
                    return None if packet.size else found
                if (time := self._time(packet)) > start + LONGEST_LEAD:
                    break
                if packet.is_keyframe and start - LONGEST_LEAD <= time <= start + _MILLISECOND:
                    found = time
        except av.FFmpegError:
            return None
        return found

    def _copied(self, source: InputContainer, copies: dict[Stream, Stream]) -> Iterator[av.Packet]:
        """Each stream's packets from the start until one is due for decoding after the end."""
        begun, ended = set[Stream](), set[Stream]()
        for packet in source.demux(*copies) if copies else ():
            stream = packet.stream
            if packet.pts is None or stream in ended or self._time(packet) < self._start - _MILLISECOND:
                continue
            shift = round((self._zero + self._start) / packet.time_base)
            packet.pts, packet.dts = packet.pts - shift, None if packet.dts is None else packet.dts - shift
            if (packet.dts or 0) * packet.time_base > self._end - self._start:
                ended.add(stream)
                if len(ended) == len(copies):
                    return
            elif packet.is_keyframe or stream in begun:
                begun.add(stream)
                packet.stream = copies[stream]
                yield packet

    def _encoded(self, clip: OutputContainer) -> Iterator[av.Packet]:
        """Add an H.264 stream to the clip now, and give its packets as they are asked for."""
        span = read_span("", self._path, Part(self._start, self._end + 0.001), fps=1000)
        frames = (frame for frame in span if frame.error is None)
        if (first := next(frames, None)) is None or first.origin.size is None:
            raise ItemError(f"The video is damaged at {self._start:.1f} s.")
        rate = Fraction(first.origin.frame_rate or 25).limit_denominator(1001)
        stream = clip.add_stream("libx264", rate, {"crf": "20", "preset": "veryfast"})
        stream.width, stream.height = (side + side % 2 for side in first.origin.size)
        stream.time_base = stream.codec_context.time_base = _MILLISECOND

        def packets() -> Iterator[av.Packet]:
            for item in chain([first], frames):
                frame = av.VideoFrame.from_ndarray(np.asarray(item.content), "rgb24")
                frame.pts, frame.time_base = round(1000 * ((item.time or 0.0) - self._start)), _MILLISECOND
                yield from stream.encode(frame)
            yield from stream.encode()

        return packets()

    def _time(self, packet: av.Packet) -> float:
        return float((packet.pts or 0) * packet.time_base) - self._zero
