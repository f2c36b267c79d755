"""Kafka topics as an inbox and an outbox. An address's options, but for `group`, go to librdkafka."""

from __future__ import annotations

import contextlib
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from foresift.errors import ForesiftError, UsageError, import_extra
from foresift.sources.live.address import Address, Outage
from foresift.sources.live.broker import DEFAULT_GROUP, SINK_PATIENCE, Message, make_message

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10.0
_READ_AHEAD = 32
_POLL_SECONDS = 0.1
_PAUSE_AFTER = 0.5
"""Seconds that the read-ahead stays full before fetching is paused. A pause throws away what was prefetched."""
_COMMIT_PATIENCE = 1.0
"""Seconds without a confirmed commit after which no more is handed out, since all of it might come again."""
_REBALANCING = ("REBALANCE_IN_PROGRESS", "ILLEGAL_GENERATION", "UNKNOWN_MEMBER_ID", "STALE_MEMBER_EPOCH")
_REFUSALS = {"_AUTHENTICATION": "the login failed", "_SSL": "TLS failed"}
_FINAL = (
    "UNKNOWN_TOPIC_OR_PART",
    "_UNKNOWN_TOPIC",
    "TOPIC_AUTHORIZATION_FAILED",
    "GROUP_AUTHORIZATION_FAILED",
)


class _Link:
    """A Consumer or a Producer that has found its topic, and why it last lost a broker.

    The address may change `defaults`; the guarantees rest on `fixed`. librdkafka reconnects by itself, and gives
    the cause of a failure only to a callback, from inside `poll`.
    """

    def __init__(self, address: Address, role: str, defaults: dict[str, Any], fixed: dict[str, Any]) -> None:
        self.kafka = import_extra("confluent_kafka", "kafka")
        self.outage, self.cause = Outage(address), "no broker answers"
        self._address, self._refused, self._started = address, False, False
        host = f"[{address.host}]" if ":" in address.host else address.host
        settings = {
            "bootstrap.servers": f"{host}:{address.port}",
            "log_level": 0,
            "enable.metrics.push": False,
        }
        if address.user:
            settings |= {"security.protocol": "sasl_ssl", "sasl.mechanism": "PLAIN"}
            settings |= {"sasl.username": address.user, "sasl.password": address.password or ""}
        options = {name: value for name, value in address.options.items() if name != "group"}
        try:
            self.client = getattr(self.kafka, role)(
                settings | defaults | options | fixed | {"error_cb": self._note}
            )
        except (self.kafka.KafkaException, TypeError, ValueError) as error:
            raise UsageError(f"{address.name} has a wrong option: {self.words(error)}.") from None
        if problem := self._find_topic(may_be_made=role == "Producer"):
            self.client.close()
            raise ForesiftError(f"Cannot use {address.name}: {problem}.")
        self._started = True

    def words(self, error: Any) -> str:
        """A KafkaError or an exception as text with no password."""
        inner = error.args[0] if isinstance(error, Exception) and error.args else error
        return self._address.scrub(inner.str() if hasattr(inner, "str") else inner)

    def topic(self, seconds: float) -> Any:
        """The topic's metadata, or None if no broker answers in time."""
        with contextlib.suppress(self.kafka.KafkaException):
            return self.client.list_topics(self._address.path, timeout=seconds).topics[self._address.path]
        return None

    def _find_topic(self, may_be_made: bool) -> str | None:
        """Say what is wrong, if anything. A broker that makes topics on demand needs a moment for it."""
        deadline, problem = time.monotonic() + CONNECT_SECONDS, None
        while time.monotonic() < deadline and not self._refused:
            if (topic := self.topic(CONNECT_SECONDS / 5)) is not None:
                if topic.error is None:
                    return None
                unknown = topic.error.name() == "UNKNOWN_TOPIC_OR_PART"
                problem = f"there is no topic {self._address.path!r}" if unknown else self.words(topic.error)
                if topic.error.name() in _FINAL and not (unknown and may_be_made):
                    break
            self.client.poll(_POLL_SECONDS)
        return problem or self.cause

    def _note(self, error: Any) -> None:
        if refusal := _REFUSALS.get(error.name()):
            self._refused, self.cause = True, f"{refusal}: {self.words(error)}"
        elif error.name() != "_ALL_BROKERS_DOWN" and (self._started or not self._refused):
            self.cause = self.words(error)
        if self._started and (refusal or error.name() == "_ALL_BROKERS_DOWN"):
            self.outage.report(self.cause if refusal else f"all brokers are lost ({self.cause})")


@dataclass
class _Partition:
    """One spell of owning a partition. Each offset is that of the next message, or 0 if there has been none."""

    number: int
    received: int = 0
    safe: int = 0
    sent: int = 0
    committed: int = 0
    sent_at: float = math.inf
    """When the oldest commit that the broker has not confirmed was sent."""


class KafkaInbox:
    """A thread of its own polls, with fetching paused while the run is busy, so the group never expels it.

    Before a partition goes to another consumer, its read-ahead is dropped, the messages that the run has already
    received get their verdicts, and their offset is committed. So a change of the group repeats nothing.
    """

    def __init__(self, address: Address) -> None:
        defaults: dict[str, Any] = {
            "group.id": address.options.get("group", DEFAULT_GROUP),
            "auto.offset.reset": "earliest",
        }
        if address.options.get("group.protocol") != "consumer":  # Under that protocol the broker sets these.
            defaults["session.timeout.ms"] = 10_000  # How long a killed consumer's partitions stay unread.
            defaults["partition.assignment.strategy"] = "cooperative-sticky"  # Only what moves is revoked.
        self._link = _Link(
            address, "Consumer", defaults, {"enable.auto.commit": False, "on_commit": self._committed}
        )
        self._address, self._kafka, self._consumer = address, self._link.kafka, self._link.client
        self._handover_seconds = float(address.options.get("max.poll.interval.ms", 300_000)) / 1000 / 2
        self._owned: dict[int, _Partition] = {}
        self._ahead: deque[Message] = deque()
        self._changed = threading.Condition()
        self._closed = self._paused = False
        self._failure: Exception | None = None
        self._consumer.subscribe([address.path], self._assigned, self._revoked, self._lost)
        self._thread = threading.Thread(target=self._keep_polling, daemon=True)
        self._thread.start()

    def receive(self) -> list[Message]:
        with self._changed:
            if self._failure is not None:
                raise self._failure
            if not self._changed.wait_for(lambda: self._ahead and not self._commits_are_late(), 0.25):
                return []
            message = self._ahead.popleft()
            partition, offset = message.receipt
            partition.received = offset + 1
            self._changed.notify_all()
            return [message]

    def acknowledge(self, receipts: Sequence[Any]) -> None:
        """Verdicts are written in order, so the last receipt of a partition covers those before it."""
        with self._changed:
            for partition, offset in receipts:
                partition.safe = offset + 1
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join(CONNECT_SECONDS)  # Without a broker, leaving the group could take much longer.

    def _commits_are_late(self) -> bool:
        return any(each.sent_at < time.monotonic() - _COMMIT_PATIENCE for each in list(self._owned.values()))

    def _keep_polling(self) -> None:
        try:
            with contextlib.closing(self._consumer):  # Closing revokes, and so commits.
                while not self._closed:
                    self._commit(list(self._owned.values()), last=False)
                    self._regulate()
                    self._poll()
        except Exception as error:
            self._failure = ForesiftError(f"Cannot read {self._address.name}: {self._link.words(error)}.")

    def _regulate(self) -> None:
        with self._changed:
            if self._paused:
                full = not self._changed.wait_for(lambda: not self._ahead or self._closed, _POLL_SECONDS)
            else:
                full = not self._changed.wait_for(
                    lambda: len(self._ahead) < _READ_AHEAD or self._closed, _PAUSE_AFTER
                )
        if full != self._paused:
            (self._consumer.pause if full else self._consumer.resume)(self._consumer.assignment())
            self._paused = full

    def _poll(self) -> None:
        if (record := self._consumer.poll(0 if self._paused else _POLL_SECONDS)) is None:
            may_be_back = self._link.outage.causes and self._owned and not self._commits_are_late()
            if may_be_back and self._link.topic(_PAUSE_AFTER) is not None:
                self._link.outage.end()
        elif (error := record.error()) is not None:
            if error.fatal() or error.name() in _FINAL:
                raise self._kafka.KafkaException(error)
            self._link.outage.report(self._link.words(error))
        elif (partition := self._owned.get(record.partition())) is not None:
            if not self._commits_are_late():
                self._link.outage.end()
            given_id, receipt = dict(record.headers() or ()).get("id"), (partition, record.offset())
            own_id = f"{self._address.path}/{partition.number}/{record.offset()}"
            with self._changed:
                self._ahead.append(make_message(given_id, own_id, receipt, record.value() or b""))
                self._changed.notify_all()

    def _assigned(self, _consumer: Any, places: list[Any]) -> None:
        self._owned |= {place.partition: _Partition(place.partition) for place in places}
        self._unpause()

    def _revoked(self, _consumer: Any, places: list[Any]) -> None:
        leaving = self._lost(_consumer, places)
        with self._changed:
            self._changed.wait_for(
                lambda: self._closed or all(each.safe >= each.received for each in leaving),
                self._handover_seconds,
            )
        self._commit(leaving, last=True)

    def _lost(self, _consumer: Any, places: list[Any]) -> list[_Partition]:
        """Give up partitions and their read-ahead."""
        leaving = [self._owned.pop(place.partition) for place in places if place.partition in self._owned]
        with self._changed:
            self._ahead = deque(each for each in self._ahead if each.receipt[0].number in self._owned)
        self._unpause()
        return leaving

    def _unpause(self) -> None:
        """A pause does not cover new partitions, and outlives revoked ones. `_regulate` makes it afresh."""
        if self._paused:
            self._consumer.resume(self._consumer.assignment())
            self._paused = False

    def _commit(self, partitions: list[_Partition], last: bool) -> None:
        """Commit what has become safe. The `last` commit is waited for, and repeats any that is unconfirmed."""
        places = []
        for each in partitions:
            if each.safe > (each.committed if last else each.sent):
                each.sent, each.sent_at = each.safe, min(each.sent_at, time.monotonic())
                places.append(self._kafka.TopicPartition(self._address.path, each.number, each.sent))
        if not places:
            return
        try:
            self._consumer.commit(offsets=places, asynchronous=not last)
        except self._kafka.KafkaException as error:
            reason = self._link.words(error)
            log.warning("%s: cannot acknowledge (%s). Some verdicts may repeat.", self._address.name, reason)

    def _committed(self, error: Any, places: list[Any]) -> None:
        """A commit fails while the group changes, for example. The next round makes it again."""
        for place in places:
            if (partition := self._owned.get(place.partition)) is None:
                continue
            if (failure := error or place.error) is None:
                partition.committed, partition.sent_at = place.offset, math.inf
                continue
            partition.sent = 0
            if failure.name() not in _REBALANCING:
                self._link.outage.report(f"cannot acknowledge ({self._link.words(failure)})")


class KafkaOutbox:
    """Each record is one message, with its id as the key."""

    def __init__(self, address: Address) -> None:
        defaults = {"message.timeout.ms": int(1000 * SINK_PATIENCE)}
        self._link = _Link(address, "Producer", defaults, {"enable.idempotence": True})
        self._address, self._kafka, self._producer = address, self._link.kafka, self._link.client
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
        if error is None:
            self._link.outage.end()

    def _check(self) -> None:
        if self._failure is not None:
            cause = f" ({self._link.cause})" if self._link.outage.causes else ""
            raise ForesiftError(
                f"Cannot write to {self._address.name}: {self._link.words(self._failure)}{cause}."
            )
