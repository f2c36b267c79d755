"""A Redis stream or a Kafka topic as a source. A message is acknowledged only once its verdicts are safe."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from foresift.sources.item import Item
from foresift.sources.live.address import Address
from foresift.sources.live.broker import Message, open_inbox
from foresift.stream.decoders import Decoders
from foresift.stream.source import Arrival, Source


class BrokerSource(Source):
    """The broker keeps the position. Here a position is the receipt of a message that has ended, or None."""

    def __init__(self, address: Address, decoders: Decoders) -> None:
        self.name = address.name
        self._inbox, self._decoders = open_inbox(address), decoders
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
