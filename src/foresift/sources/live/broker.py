"""What Redis Streams and Kafka have in common: an inbox read by a consumer group, and an outbox."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from foresift.errors import ForesiftError
from foresift.sources.live.address import Address

log = logging.getLogger(__name__)

DEFAULT_GROUP = "foresift"
MAX_MESSAGE_BYTES = 64 * 2**20
MAX_ID_CHARACTERS = 1000
SINK_PATIENCE = 60.0
"""Seconds for which an outbox tries to reach its broker before the run fails."""

Result = TypeVar("Result")


@dataclass(frozen=True)
class Message:
    """`receipt` is what acknowledges it. A message that cannot be used has an `error` in place of `data`."""

    id: str
    receipt: Any
    data: bytes = b""
    error: str | None = None


class Inbox(Protocol):
    """Connecting fails at once, with `ForesiftError`. After that an inbox waits out a broker's absence."""

    def receive(self) -> list[Message]:
        """The next messages, or none after a short wait. One thread calls this."""

    def acknowledge(self, receipts: Sequence[Any]) -> None:
        """Say that these messages need not be delivered again. If that fails, they merely are."""

    def close(self) -> None: ...


class Outbox(Protocol):
    def send(self, messages: Sequence[tuple[bytes, bytes]]) -> None:
        """Publish pairs of an id and a JSON record, in order."""

    def flush(self) -> None:
        """Return once the broker has everything sent, or raise `ForesiftError`."""

    def close(self) -> None: ...


def open_inbox(address: Address) -> Inbox:
    from foresift.sources.live.kafka import KafkaInbox
    from foresift.sources.live.redis import RedisInbox

    return RedisInbox(address) if address.kind == "redis" else KafkaInbox(address)


def open_outbox(address: Address) -> Outbox:
    from foresift.sources.live.kafka import KafkaOutbox
    from foresift.sources.live.redis import RedisOutbox

    return RedisOutbox(address) if address.kind == "redis" else KafkaOutbox(address)


def make_message(given_id: bytes | None, own_id: str, receipt: Any, data: bytes) -> Message:
    """Name a message by its sender's id, else by its place in the broker, and apply the limits."""
    name = given_id.decode(errors="backslashreplace") if given_id else own_id
    if len(name) > MAX_ID_CHARACTERS:
        return Message(own_id, receipt, error=f"The id is over the limit of {MAX_ID_CHARACTERS} characters.")
    if len(data) > MAX_MESSAGE_BYTES:
        limit = f"the limit of {MAX_MESSAGE_BYTES // 2**20} MiB"
        return Message(name, receipt, error=f"The message has {len(data):,} bytes, over {limit}. Send less.")
    return Message(name, receipt, data) if data else Message(name, receipt, error="The message is empty.")


class Outage:
    """Logs a lost connection once, and its return, and spaces the attempts in between."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._pause = 0.0

    def wait(self, reason: object, closed: threading.Event) -> None:
        if not self._pause and not closed.is_set():
            log.warning("%s: %s. Trying again.", self._address.name, self._address.scrub(reason))
        self._pause = min(max(2 * self._pause, 0.25), 5.0)
        closed.wait(self._pause)

    def end(self) -> None:
        if self._pause:
            log.info("%s is back.", self._address.name)
        self._pause = 0.0


def insist(address: Address, action: Callable[[], Result], passing: tuple[type[Exception], ...]) -> Result:
    """Repeat an action while it fails with a `passing` error, for up to `SINK_PATIENCE` seconds."""
    outage, deadline = Outage(address), time.monotonic() + SINK_PATIENCE
    while True:
        try:
            result = action()
        except passing as error:
            if time.monotonic() > deadline:
                raise ForesiftError(f"Cannot write to {address.name}: {address.scrub(error)}.") from None
            outage.wait(error, threading.Event())
        else:
            outage.end()
            return result
