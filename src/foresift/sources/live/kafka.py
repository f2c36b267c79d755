"""Kafka topics as an inbox and an outbox. An address's options, but for `group`, go to librdkafka."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

from foresift.errors import ForesiftError, UsageError, import_extra
from foresift.sources.live.address import Address, Outage
from foresift.sources.live.broker import DEFAULT_GROUP, SINK_PATIENCE, Message, make_message

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10.0


def _connect(address: Address, role: str, defaults: dict[str, Any], fixed: dict[str, Any]) -> Any:
    """Make a Consumer or a Producer. The address may change `defaults`; the guarantees rest on `fixed`."""
    kafka = import_extra("confluent_kafka", "kafka")
    host = f"[{address.host}]" if ":" in address.host else address.host
    settings = {"bootstrap.servers": f"{host}:{address.port}", "log_level": 0, "enable.metrics.push": False}
    if address.user:
        settings |= {"security.protocol": "sasl_ssl", "sasl.mechanism": "PLAIN"}
        settings |= {"sasl.username": address.user, "sasl.password": address.password or ""}
    options = {name: value for name, value in address.options.items() if name != "group"}
    try:
        client = getattr(kafka, role)(settings | defaults | options | fixed)
    except (kafka.KafkaException, TypeError, ValueError) as error:
        raise UsageError(f"{address.name} has a wrong option: {_reason(address, error)}.") from None
    try:
        client.list_topics(address.path, timeout=_CONNECT_SECONDS)
    except kafka.KafkaException as error:
        client.close()
        raise ForesiftError(f"Cannot reach {address.name}: {_reason(address, error)}.") from None
    return client


def _reason(address: Address, error: Any) -> str:
    inner = error.args[0] if isinstance(error, Exception) and error.args else error
    return address.scrub(inner.str() if hasattr(inner, "str") else inner)


class KafkaInbox:
    def __init__(self, address: Address) -> None:
        defaults = {
            "group.id": address.options.get("group", DEFAULT_GROUP),
            "auto.offset.reset": "earliest",
            "session.timeout.ms": 10_000,  # How long a killed consumer's partitions stay unread.
        }
        fixed = {"enable.auto.commit": False, "on_commit": self._committed}
        self._consumer = _connect(address, "Consumer", defaults, fixed)
        self._safe: deque[tuple[int, int]] = deque()
        self._address, self._kafka = address, import_extra("confluent_kafka", "kafka")
        self._outage, self._closed = Outage(address), threading.Event()
        self._polling = threading.Lock()
        self._consumer.subscribe([address.path])

    def receive(self) -> list[Message]:
        with self._polling:
            if self._closed.is_set():
                return []
            self._commit()
            record = self._consumer.poll(0.25)
        if record is None:
            return []
        if (error := record.error()) is not None:
            if error.fatal():
                raise ForesiftError(f"Cannot read {self._address.name}: {_reason(self._address, error)}.")
            self._outage.wait(_reason(self._address, error), self._closed)
            return []
        self._outage.end()
        receipt = record.partition(), record.offset()
        own_id = f"{self._address.path}/{receipt[0]}/{receipt[1]}"
        return [make_message(dict(record.headers() or ()).get("id"), own_id, receipt, record.value() or b"")]

    def acknowledge(self, receipts: Sequence[Any]) -> None:
        """Only note them: a commit from this thread can block for as long as another one polls."""
        self._safe.extend(receipts)

    def close(self) -> None:
        self._closed.set()
        with self._polling:
            self._commit()
            self._consumer.close()

    def _commit(self) -> None:
        """Verdicts are written in order, so the last receipt of a partition covers those before it."""
        last = dict(self._safe.popleft() for _ in range(len(self._safe)))
        places = [self._kafka.TopicPartition(self._address.path, part, at + 1) for part, at in last.items()]
        if places:
            self._consumer.commit(offsets=places, asynchronous=True)

    def _committed(self, error: Any, _places: Any) -> None:
        if error is not None:
            reason = _reason(self._address, error)
            log.warning("%s: cannot acknowledge (%s). Some verdicts may repeat.", self._address.name, reason)


class KafkaOutbox:
    """Each record is one message, with its id as the key."""

    def __init__(self, address: Address) -> None:
        defaults = {"message.timeout.ms": int(1000 * SINK_PATIENCE)}
        self._producer = _connect(address, "Producer", defaults, {"enable.idempotence": True})
        self._address, self._kafka = address, import_extra("confluent_kafka", "kafka")
        self._failure: Any = None

    def send(self, messages: Sequence[tuple[bytes, bytes]]) -> None:
        for name, record in messages:
            while not self._queued(name, record):
                self._producer.poll(0.1)
        self._producer.poll(0)
        self._check()

    def flush(self) -> None:
        self._producer.flush()
        self._check()

    def close(self) -> None:
        self._producer.purge()

    def _queued(self, name: bytes, record: bytes) -> bool:
        try:
            self._producer.produce(self._address.path, record, name, on_delivery=self._delivered)
        except BufferError:
            return False
        except self._kafka.KafkaException as error:
            self._failure = error
        return True

    def _delivered(self, error: Any, _message: Any) -> None:
        self._failure = self._failure or error

    def _check(self) -> None:
        if self._failure is not None:
            raise ForesiftError(
                f"Cannot write to {self._address.name}: {_reason(self._address, self._failure)}."
            )
