"""An RTSP camera as a source: its frames or windows of sound, stamped with the time of day.

A child process holds the connection and decodes, so a camera that crashes FFmpeg costs one reconnection.
"""

from __future__ import annotations

import hashlib
import itertools
import math
import socket
import ssl
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import av
import certifi
import numpy as np
from av.container import InputContainer

from foresift.errors import ForesiftError, ItemError, UsageError
from foresift.processes import Child, ChildFailure
from foresift.sources.decoders import with_signature
from foresift.sources.item import Item, Origin, Part
from foresift.sources.kinds import Reading
from foresift.sources.live.address import Address, Outage
from foresift.sources.live.health import Examiner
from foresift.sources.source import BACKLOG_SECONDS, Arrival, Source
from foresift.sources.zones import parse_zones

STALL_SECONDS = 5.0
"""A camera that sends nothing for this long is lost."""
MOST_BEHIND = 10.0
"""Seconds by which decoding may fall behind the camera before the connection is given up for a fresh one."""
LOGIN_PAUSE = 300.0
"""Seconds before a refused login is tried again, doubling each time: cameras lock an account after five."""
_LONGEST_LOGIN_PAUSE = 3600.0


class CameraLost(Exception):
    """The connection failed. The message holds no password."""


class LoginRefused(CameraLost):
    pass


class Untrusted(CameraLost):
    """The certificate did not pass, so nothing was sent."""


class CameraSource(Source):
    """A camera has no position: what it showed while no run was there is gone.

    A refused login or certificate ends the run if the camera has never worked, since the address is then wrong.
    """

    def __init__(self, address: Address, reading: Reading) -> None:
        if reading.kind.track is None:
            raise UsageError(f"{address.name} is a camera, but the model takes rows of features.")
        if address.scheme == "rtsps":
            address.file("ca")
        self.name, reading = address.name, reading.with_zones(parse_zones(address.zones) or reading.zones)
        rate = reading.per_second
        self.backlog = max(2, math.ceil(BACKLOG_SECONDS * rate)) * max(1, len(reading.zones))
        self._address, self._reading = address, reading
        self._child = Child(_watch, patience=30.0 + 2 / rate)
        self._closed = threading.Event()

    def arrivals(self) -> Iterator[Arrival]:
        outage, has_worked, pause = Outage(self._address), False, LOGIN_PAUSE
        yield Arrival(None)
        while not self._closed.is_set():
            loss = CameraLost("the stream ended")
            try:
                for arrival in self._child.call(self._address, self._reading):
                    if isinstance(arrival, CameraLost):
                        loss = arrival
                    else:
                        outage.end()
                        has_worked, pause = True, LOGIN_PAUSE
                        yield arrival
            except ChildFailure as failure:
                loss = CameraLost(f"the decoder {failure}")
            yield Arrival(None, symptom="away")
            if isinstance(loss, LoginRefused | Untrusted) and not has_worked:
                raise ForesiftError(f"Cannot use {self.name}: {loss}.")
            if isinstance(loss, LoginRefused):
                outage.report(f"{loss}. Waiting {pause / 60:.2g} minutes, so that the account is not locked")
                for seconds in (min(pause, STALL_SECONDS), max(pause - STALL_SECONDS, 0)):
                    self._closed.wait(seconds)
                    yield Arrival(None, symptom="away")
                pause = min(2 * pause, _LONGEST_LOGIN_PAUSE)
            else:
                outage.wait(loss, self._closed)

    def close(self) -> None:
        self._closed.set()
        self._child.close()


def _watch(address: Address, reading: Reading) -> Iterator[Arrival | CameraLost]:
    """The items of one connection and, if it is lost, the reason. Their `time` is in seconds since 1970."""
    try:
        with _connect(address, str(reading.kind.track)) as container:
            items, examiner = reading.from_container(container, address.name), Examiner()
            # Joining between two key frames looks like damage.
            for item in _stamped(itertools.dropwhile(lambda item: item.error is not None, items)):
                is_frame = reading.kind.has_frames and isinstance(item.content, np.ndarray)
                symptom = examiner.symptom(np.asarray(item.content)) if is_frame else None
                for each in reading.in_zones(item):
                    yield Arrival(each, None, False, with_signature(reading, each)[1], symptom=symptom)
    except CameraLost as loss:
        yield loss
    except (av.HTTPUnauthorizedError, av.HTTPForbiddenError) as error:
        yield LoginRefused(f"the camera refused the user or password ({error.strerror})")
    except (av.ExitError, TimeoutError):
        yield CameraLost("the camera stopped answering")
    except (av.FFmpegError, OSError, ItemError) as error:
        yield CameraLost(address.scrub(getattr(error, "strerror", None) or error))


def _connect(address: Address, medium: str) -> InputContainer:
    options = {
        # UDP only if the camera refuses TCP (461): over UDP a busy moment loses packets and smears the picture.
        "rtsp_transport": "tcp" if address.scheme == "rtsps" else "tcp+udp",
        "rtsp_flags": "prefer_tcp",
        "allowed_media_types": medium,
        "timeout": str(int(STALL_SECONDS * 1e6)),
        "analyzeduration": "500000",
    }
    with _trust(address) as tls:
        return av.open(address.url, "r", "rtsp", options | tls, timeout=(15.0, STALL_SECONDS))


@contextmanager
def _trust(address: Address) -> Iterator[dict[str, str]]:
    """FFmpeg's options to verify the camera, or `Untrusted`.

    FFmpeg verifies the connection that carries the password, but reports each failure as an I/O error and takes
    no fingerprint. So a handshake that carries nothing comes first.
    """
    if address.scheme != "rtsps":
        yield {}
        return
    if av.library_versions["libavformat"] < (62,):  # Older ones ignore `tls_verify` for RTSP.
        raise Untrusted("PyAV before version 16 cannot verify it. Install a newer one: pip install -U av")
    certificate = _handshake(address, None).der
    seen = hashlib.sha256(certificate).hexdigest()
    if (wanted := address.options.get("fingerprint")) is None:
        authorities = address.file("ca") or ssl.get_default_verify_paths().cafile or certifi.where()
        mend = f"If it is your camera's, add the option fingerprint={seen} to the address"
        _handshake(address, ssl.create_default_context(cafile=authorities), mend)
        yield {"tls_verify": "1", "ca_file": authorities}
        return
    if wanted.replace(":", "").lower() != seen:
        raise Untrusted(f"its certificate has the fingerprint {seen}, not the one in the address")
    context = ssl.create_default_context(cadata=certificate)
    context.check_hostname, context.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN
    name = _handshake(address, context, "Set the camera's clock, and have it make a new one").name
    if name is None:
        raise Untrusted(
            "its certificate has no common name, which FFmpeg needs. Have the camera make one with any"
        )
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "camera.pem")).write_text(ssl.DER_cert_to_PEM_cert(certificate))
        yield {"tls_verify": "1", "ca_file": str(file), "verifyhost": name}


class _Certificate(NamedTuple):
    der: bytes
    name: str | None


def _handshake(address: Address, context: ssl.SSLContext | None, mend: str = "") -> _Certificate:
    """The camera's certificate and a name that it is valid for. Without a context, nothing is checked."""
    if context is None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    # Cameras have the older keys and ciphers that FFmpeg takes too.
    context.set_ciphers("DEFAULT:@SECLEVEL=1")
    try:
        with (
            socket.create_connection((address.host, address.port), STALL_SECONDS) as plain,
            context.wrap_socket(plain, server_hostname=address.host) as secure,
        ):
            fields: Any = secure.getpeercert()
            der = secure.getpeercert(binary_form=True) or b""
    except ssl.SSLCertVerificationError as error:
        raise Untrusted(
            f"its certificate is not trusted ({error.verify_message.rstrip('.')}). {mend}"
        ) from None
    names = (*fields.get("subjectAltName", ()), *itertools.chain(*fields.get("subject", ())))
    hosts = (name for kind, name in names if kind in ("DNS", "IP Address", "commonName"))
    return _Certificate(der, next(hosts, None))


def _stamped(items: Iterable[Item]) -> Iterator[Item]:
    """Tie the camera's clock to ours by the item that came soonest after its end."""
    origin, last = math.inf, 0.0
    for item in items:
        start, end = item.time or 0.0, item.part.end
        offset = time.time() - (end or start)
        origin = min(origin, offset)
        if offset - origin > MOST_BEHIND:
            raise CameraLost(f"decoding fell {MOST_BEHIND:g} seconds behind, so that stretch is skipped")
        last = round(max(origin + start, last + 0.001), 3)
        ahead = time.localtime(last).tm_gmtoff
        epoch = datetime(1970, 1, 1) + timedelta(seconds=ahead)  # An item's `time` counts from then.
        part = Part(last, end and round(last + end - start, 3))
        yield replace(
            item,
            part=part,
            origin=Origin(group=item.id, taken=epoch, utc_offset=ahead, size=item.origin.size),
        )
