"""An RTSP camera as a source. It is decoded in a child process, and connected again whenever it is lost."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator

from foresift.errors import UsageError
from foresift.sources.live.address import Address
from foresift.sources.live.broker import Outage
from foresift.stream.child import Child, ChildFailure
from foresift.stream.decoders import Piece, with_signature
from foresift.stream.source import BACKLOG_SECONDS, Arrival, Reading, Source


class CameraSource(Source):
    """A camera has no position: what it showed while no run was there is gone."""

    def __init__(self, address: Address, reading: Reading) -> None:
        if reading.kind == "row":
            raise UsageError(f"{address.name} is a camera, but the model takes rows of features.")
        self.name = address.name
        rate = reading.fps if reading.kind == "image" else 1 / reading.window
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
    from foresift.sources.live.rtsp import CameraLost, read_camera

    try:
        for item in read_camera(address, reading.kind, reading.fps, reading.window, reading.size):
            yield with_signature(reading, item)
    except CameraLost as reason:
        yield str(reason)
