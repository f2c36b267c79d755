"""One connection to an RTSP camera: its frames or windows of sound, stamped with the time of day."""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

import av
from av.container import InputContainer

from foresift.errors import ItemError, UsageError
from foresift.processes import Child, ChildFailure
from foresift.sources.decoders import Piece, with_signature
from foresift.sources.item import Item, Part
from foresift.sources.kinds import PICTURES, Kind, Reading
from foresift.sources.live.address import Address, Outage
from foresift.sources.media.containers import decode
from foresift.sources.media.sound import cut_windows
from foresift.sources.media.video import sample_container
from foresift.sources.source import BACKLOG_SECONDS, Arrival, Source

STALL_SECONDS = 5.0
"""A camera that sends nothing for this long is lost."""
MOST_BEHIND = 10.0
"""Seconds by which decoding may fall behind the camera before the connection is given up for a fresh one."""


class CameraLost(Exception):
    """The connection failed. The message holds no password."""


def read_camera(address: Address, kind: Kind, fps: float, window: float, size: int) -> Iterator[Item]:
    """Yield items until the camera closes the stream. Their `time` is in seconds since 1970."""
    options = {
        "rtsp_transport": "tcp",  # Over UDP, a busy moment loses packets and smears the picture.
        "allowed_media_types": "video" if kind is PICTURES else "audio",
        "timeout": str(int(STALL_SECONDS * 1e6)),
        "analyzeduration": "500000",
    }
    try:
        with av.open(address.url, format="rtsp", options=options, timeout=(15.0, STALL_SECONDS)) as container:
            if kind is PICTURES:
                items = sample_container(container, address.name, fps=fps, size=size)
            else:
                items = _windows(container, address.name, window)
            # Joining between two key frames looks like damage.
            items = itertools.dropwhile(lambda item: item.error is not None, items)
            yield from _stamped(items, 0.0 if kind is PICTURES else window)
    except (av.ExitError, TimeoutError):
        raise CameraLost("the camera stopped answering") from None
    except (av.FFmpegError, ItemError) as error:
        raise CameraLost(address.scrub(getattr(error, "strerror", None) or error)) from None


def _windows(container: InputContainer, id: str, window: float) -> Iterator[Item]:
    if not container.streams.audio:
        raise ItemError("the camera sends no sound, and the model takes sound")
    return cut_windows(id, decode(container.demux(container.streams.audio[0])), window=window)


def _stamped(items: Iterable[Item], length: float) -> Iterator[Item]:
    """Tie the camera's clock to ours by the item that came soonest. Each item lasts `length` seconds."""
    origin, last = math.inf, 0.0
    for item in items:
        offset = time.time() - length - (item.time or 0.0)
        origin = min(origin, offset)
        if offset - origin > MOST_BEHIND:
            raise CameraLost(f"decoding fell {MOST_BEHIND:g} seconds behind, so that stretch is skipped")
        last = round(max(origin + (item.time or 0.0), last + 0.001), 3)
        yield replace(item, part=Part(last))


class CameraSource(Source):
    """A camera has no position: what it showed while no run was there is gone."""

    def __init__(self, address: Address, reading: Reading) -> None:
        if reading.kind.tabular:
            raise UsageError(f"{address.name} is a camera, but the model takes rows of features.")
        self.name = address.name
        rate = reading.fps if reading.kind is PICTURES else 1 / reading.window
        self.backlog = max(2, math.ceil(BACKLOG_SECONDS * rate))
        self._address, self._reading = address, reading
        self._child = Child(_watch, patience=30.0 + 2 / rate)
        self._closed = threading.Event()

    def arrivals(self) -> Iterator[Arrival]:
        outage = Outage(self._address)
        yield Arrival(None)
        while not self._closed.is_set():
            reason = "the stream ended"
            try:
                for piece in self._child.call(self._address, self._reading):
                    if isinstance(piece, str):
                        reason = piece
                    else:
                        outage.end()
                        yield Arrival(piece[0], None, False, piece[1])
            except ChildFailure as failure:
                reason = f"the decoder {failure}"
            yield Arrival(None)
            outage.wait(reason, self._closed)

    def close(self) -> None:
        self._closed.set()
        self._child.close()


def _watch(address: Address, reading: Reading) -> Iterator[Piece | str]:
    """The pieces of one connection and, if it is lost, the reason."""

    try:
        for item in read_camera(address, reading.kind, reading.fps, reading.window, reading.size):
            yield with_signature(reading, item)
    except CameraLost as reason:
        yield str(reason)
