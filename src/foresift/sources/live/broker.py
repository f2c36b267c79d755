"""What Redis Streams and Kafka have in common: an inbox read by a consumer group, and an outbox."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from foresift.sources.decoders import Decoders
from foresift.sources.item import Item
from foresift.sources.source import Arrival, Source

DEFAULT_GROUP = "foresift"
MAX_MESSAGE_BYTES = 64 * 2**20
MAX_ID_CHARACTERS = 1000
SINK_PATIENCE = 60.0
"""Seconds for which an outbox tries to reach its broker before the run fails."""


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


def make_message(given_id: bytes | None, own_id: str, receipt: Any, data: bytes) -> Message:
    """Name a message by its sender's id, else by its place in the broker, and apply the limits."""
    name = given_id.decode(errors="backslashreplace") if given_id else own_id
    if len(name) > MAX_ID_CHARACTERS:
        return Message(own_id, receipt, error=f"The id is over the limit of {MAX_ID_CHARACTERS} characters.")
    if len(data) > MAX_MESSAGE_BYTES:
        limit = f"the limit of {MAX_MESSAGE_BYTES // 2**20} MiB"
        return Message(name, receipt, error=f"The message has {len(data):,} bytes, over {limit}. Send less.")
    return Message(name, receipt, data) if data else Message(name, receipt, error="The message is empty.")


class BrokerSource(Source):
    """The broker keeps the position. Here a position is the receipt of a message that has ended, or None."""

    def __init__(self, name: str, inbox: Inbox, decoders: Decoders) -> None:
        self.name, self._inbox, self._decoders = name, inbox, decoders
        self._receipts: list[Any] = []
        self._closed = False

    def arrivals(self) -> Iterator[Arrival]:
        yield Arrival(None)  # An earlier run may have stopped inside a message, which will come again whole.
        while not self._closed:
            for message in self._inbox.receive():
                yield from self._unpack(message)

    def close(self) -> None:
        self._closed = True
        self._inbox.close()

    def written(self, position: Any) -> None:
        if position is not None:
            self._receipts.append(position)

    def acknowledge(self) -> None:
        if self._receipts:
            self._inbox.acknowledge(self._receipts)
            self._receipts = []

    def _unpack(self, message: Message) -> Iterator[Arrival]:
        if message.error is not None:
            yield Arrival(Item(message.id, error=message.error), message.receipt)
            return
        pieces = self._decoders.unpack(message.id, message.data)
        item, signature = next(pieces, (None, None))
        for following in pieces:
            yield Arrival(item, None, False, signature)
            item, signature = following
        yield Arrival(item, message.receipt, True)
