"""Open a video or sound file with PyAV, and decode one of its streams past any damage."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition, Stream
from av.video.stream import VideoStream

from foresift.errors import ItemError
from foresift.sources.media.formats import (
    DEMUXERS,
    GAP_SECONDS,
    HEAD_BYTES,
    identify,
    open_file,
    refusal,
    wav_surplus,
)

MAX_FRAME_PIXELS = 70_000_000

_MOST_FAILURES = 100
"""Failed reads in a row after which the rest of a file is given up."""
_PACKET_OVERHEAD, _LOST_BYTES = 64, 512
"""Bytes of container headers allowed between two packets, and unexplained bytes that mean a lost packet."""
_LENGTH_SLACK = 1.0
"""Seconds by which a whole file may fall short of its header, through encoder delay and uneven tracks."""

# FFmpeg gets an open file and no protocol, so nothing inside the file can name another file or an address.
_CONFINED = {"format_whitelist": ",".join(sorted(DEMUXERS)), "protocol_whitelist": "none"}
# Read an AVI by its index. Otherwise frames are timed by counting them, and damage shifts all that follow.
_OPTIONS = {"avi": {"fflags": "+sortdts"}}


@contextmanager
def open_container(content: str | bytes, wanted: str) -> Iterator[InputContainer]:
    """Open a path or a file's bytes, or raise `ItemError`. `wanted` is "a video" or "a sound"."""
    with open_file(content) as file:
        try:
            head = file.read(HEAD_BYTES)
            found = identify(head)
            if found is None or found.medium == "image":
                raise ItemError(refusal(head, wanted))
            options = _CONFINED | _OPTIONS.get(found.reader, {})
            if found.reader == "wav" and wav_surplus(file) > GAP_SECONDS:  # The recorder lost power.
                options["ignore_length"] = "1"
            file.seek(0)
            container = av.open(
                file,
                "r",
                # An ID3 tag may precede AAC or FLAC too.
                format=None if head.startswith(b"ID3") else found.reader,
                container_options=options,
                options={"max_pixels": str(MAX_FRAME_PIXELS)},
                metadata_errors="replace",
            )
        except (av.FFmpegError, OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise ItemError(f"The file is damaged or cut short: {reason}.") from error
        with container:
            yield container


def picture_stream(container: InputContainer) -> VideoStream | None:
    """Give the first stream of moving pictures. An album's cover is none."""
    moving = (
        stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic
    )
    return next(moving, None)


def has_pictures(path: str) -> bool:
    """Whether a file in a video's container holds more than sound. One that cannot be opened may."""
    try:
        with open_container(path, "a video") as container:
            return picture_stream(container) is not None
    except ItemError:
        return True


def duration(path: str) -> float:
    """The length of a video or a sound in seconds, without decoding it. `ItemError` if it cannot be opened."""
    with open_container(path, "a video or a sound") as container, open_file(path) as file:
        is_guess = container.format.name in ("mp3", "aac", "ac3")
        is_understated = container.format.name == "wav" and wav_surplus(file) > GAP_SECONDS
        if container.duration and not (is_guess or is_understated):
            return container.duration / av.time_base
        stream: Any = picture_stream(container) or next(iter(container.streams.audio), None)
        packets = () if stream is None else read_packets(container, stream)
        ticks = sum(packet.duration or 0 for packet in packets if packet is not None)
        return float(ticks * stream.time_base) if ticks else 0.0


def start_time(stream: Stream) -> float | None:
    """The timestamp of a stream's first frame, in seconds."""
    if stream.start_time is None or stream.time_base is None:
        return None
    return float(stream.start_time * stream.time_base)


def seek(container: InputContainer, stream: Stream, time: float) -> bool:
    """Go to a key frame at about `time` seconds into the stream, or before. False if it stays at the start."""
    start = start_time(stream) or 0.0
    try:
        if time > 0 and stream.time_base:
            container.seek(int((start + time) / stream.time_base), stream=stream)
            return True
    except (av.FFmpegError, OverflowError):
        pass
    return False


def decode(packets: Iterable[av.Packet | None]) -> Iterator[Any]:
    """Give the frames of `packets`, and None wherever a packet or a frame is missing or damaged."""
    for packet in packets:
        if packet is None:
            yield None
            continue
        # A recorder that cannot go back to its header leaves a WAV whose last packet reads short.
        if packet.is_corrupt and "pcm" not in packet.stream.codec_context.name:
            yield None
            if packet.stream.type == "audio":  # Later pictures still need what is left of this one.
                continue
        try:
            frames = packet.decode()
        except av.FFmpegError:
            yield None
            continue
        for frame in frames:
            yield None if getattr(frame, "is_corrupt", False) else frame


def read_packets(container: InputContainer, stream: Any) -> Iterator[av.Packet | None]:
    """Give the packets of one stream of a file, and None where the file itself has a hole or ends early."""
    detector = _DamageDetector(container, stream)
    failures = 0
    while failures < _MOST_FAILURES:
        try:
            for packet in container.demux():
                if detector.jumps(packet):
                    yield None
                if packet.stream is stream:
                    failures = 0
                    yield packet
            break
        except (av.FFmpegError, OSError):
            failures += 1
            yield None
        except IndexError:  # PyAV, on a stream that first appears in mid-file.
            failures += 1
    if detector.ended_early():
        yield None


class _DamageDetector:
    """Notices the damage that a demuxer passes in silence, from where and when its packets lie."""

    def __init__(self, container: InputContainer, stream: Any) -> None:
        self._container, self._stream = container, stream
        self._format = container.format.name.split(",")[0]
        self._is_gapless = self._format in ("ogg", "flac") and stream.type == "audio"
        self._byte: int | None = None
        self._unread = 0
        self._stream_end: float | None = None
        self._end = 0.0

    def jumps(self, packet: av.Packet) -> bool:
        """Whether both bytes and time were passed over before this packet. A pause skips only time."""
        if packet.pos is not None and self._format in ("matroska", "flv"):
            self._unread += max(packet.pos - (self._byte or packet.pos) - _PACKET_OVERHEAD, 0)
            self._byte = max(packet.pos + packet.size, self._byte or 0)
        elif self._byte is not None:
            self._byte += packet.size
        stamp = packet.pts if packet.pts is not None else packet.dts
        if stamp is None or not packet.time_base:
            return False
        tick = float(packet.time_base)
        end = (stamp + (packet.duration or 0)) * tick
        self._end = max(self._end, end)
        if packet.stream is not self._stream:
            return False
        late = self._stream_end is not None and stamp * tick - self._stream_end > GAP_SECONDS
        jumped = late and (self._unread > _LOST_BYTES or self._is_gapless)
        self._stream_end, self._unread = max(end, self._stream_end or end), 0
        return jumped

    def ended_early(self) -> bool:
        """Whether the file holds clearly less than its header states."""
        if self._format == "avi" and self._stream.type == "video":
            stated = float(self._stream.frames * self._stream.time_base)
        elif self._format in ("mov", "matroska", "flac", "asf", "aiff", "au"):
            stated = (self._container.duration or 0) / av.time_base
        else:  # The other formats state no length, or an estimate.
            return False
        return self._end < stated - _LENGTH_SLACK
