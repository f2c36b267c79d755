"""Sources that do not end: cameras, brokers and watched folders. Each client library is loaded on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from foresift.sources.decoders import Decoders
    from foresift.sources.kinds import Reading
    from foresift.sources.live.address import Address
    from foresift.sources.live.broker import Outbox
    from foresift.sources.source import Source


def open_source(address: Address, reading: Reading, decoders: Decoders) -> Source:
    """The camera, stream or topic at an address. A broker that cannot be used raises `ForesiftError` here."""
    if address.kind == "rtsp":
        from foresift.sources.live.rtsp import CameraSource

        return CameraSource(address, reading)

    from foresift.sources.live.broker import BrokerSource
    from foresift.sources.live.kafka import KafkaInbox
    from foresift.sources.live.redis import RedisInbox

    inbox = RedisInbox(address) if address.kind == "redis" else KafkaInbox(address)
    return BrokerSource(address.name, inbox, decoders)


def open_outbox(address: Address) -> Outbox:
    from foresift.sources.live.kafka import KafkaOutbox
    from foresift.sources.live.redis import RedisOutbox

    return RedisOutbox(address) if address.kind == "redis" else KafkaOutbox(address)
