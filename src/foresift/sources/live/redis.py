"""Redis Streams as an inbox and an outbox.

Each process is a consumer with a name of its own. While it lives it keeps renewing its claim on the messages
that it holds, so one that has been idle for `ABANDONED_AFTER` seconds has lost its owner and is taken over.
"""

from __future__ import annotations

import contextlib
import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Sequence
from typing import Any

from foresift.errors import ForesiftError, UsageError, import_extra, suggest
from foresift.sources.live.address import Address, Outage
from foresift.sources.live.broker import DEFAULT_GROUP, SINK_PATIENCE, Message, make_message

log = logging.getLogger(__name__)

ABANDONED_AFTER = 5.0
_READ_AT_ONCE = 16
_OPTIONS = ("group", "db", "password")


def _connect(address: Address) -> Any:
    redis = import_extra("redis", "redis")
    for name in address.options.keys() - _OPTIONS:
        raise UsageError(f"{address.name} has the unknown option {name!r}.{suggest(name, _OPTIONS)}")
    if not (database := address.options.get("db", "0")).isdecimal():
        raise UsageError(f"{address.name} has db={database}. Give a database's number.")
    password = address.password or address.options.get("password")
    client = redis.Redis(
        address.host,
        address.port,
        int(database),
        username=address.user if password else None,
        password=password or address.user or os.environ.get("REDISCLI_AUTH"),
        ssl=address.scheme == "rediss",
        socket_timeout=10,
        socket_connect_timeout=5,
        retry=redis.retry.Retry(redis.backoff.NoBackoff(), 0),
        protocol=2,
    )
    try:
        kind = client.type(address.path)
    except redis.RedisError as error:
        raise ForesiftError(f"Cannot use {address.name}: {address.scrub(error)}.") from None
    if kind not in (b"stream", b"none"):
        raise ForesiftError(f"{address.name} holds a {kind.decode()}, not a stream. Choose another name.")
    return client


class RedisInbox:
    def __init__(self, address: Address) -> None:
        self._address, self._client = address, _connect(address)
        self._redis = import_extra("redis", "redis")
        self._stream, self._group = address.path, address.options.get("group", DEFAULT_GROUP)
        self._consumer = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._held: set[bytes] = set()
        self._cursor, self._claim_at = b"0-0", 0.0
        self._outage, self._closed = Outage(address), threading.Event()
        try:
            self._join()
        except self._redis.RedisError as error:
            raise ForesiftError(f"Cannot read {address.name}: {address.scrub(error)}.") from None
        threading.Thread(target=self._renew, daemon=True).start()

    def receive(self) -> list[Message]:
        try:
            entries = self._abandoned() or self._new()
        except self._redis.RedisError as error:
            self._outage.wait(error, self._closed)
            with contextlib.suppress(self._redis.RedisError):  # The server may have come back empty.
                self._join()
            return []
        self._outage.end()
        entries = [(receipt, fields) for receipt, fields in entries if receipt and receipt not in self._held]
        self._held.update(receipt for receipt, _ in entries)
        return [self._message(receipt, fields or {}) for receipt, fields in entries]

    def acknowledge(self, receipts: Sequence[Any]) -> None:
        try:
            self._client.xack(self._stream, self._group, *receipts)
        except self._redis.RedisError as error:
            reason = self._address.scrub(error)
            log.warning("%s: cannot acknowledge (%s). Some verdicts may repeat.", self._address.name, reason)
        self._held.difference_update(receipts)

    def close(self) -> None:
        """Hand back at once what was read ahead but never classified."""
        self._closed.set()
        with contextlib.suppress(self._redis.RedisError):
            self._claim_held(idle=ABANDONED_AFTER)

    def _join(self) -> None:
        """A new group starts at the stream's first message."""
        try:
            self._client.xgroup_create(self._stream, self._group, id="0", mkstream=True)
        except self._redis.ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise

    def _new(self) -> list[Any]:
        streams = {self._stream: ">"}
        reply = self._client.xreadgroup(self._group, self._consumer, streams, count=_READ_AT_ONCE, block=250)
        return reply[0][1] if reply else []

    def _abandoned(self) -> list[Any]:
        if self._cursor == b"0-0" and time.monotonic() < self._claim_at:
            return []
        self._claim_at = time.monotonic() + 1.0
        self._cursor, entries, *_ = self._client.xautoclaim(
            self._stream,
            self._group,
            self._consumer,
            int(1000 * ABANDONED_AFTER),
            self._cursor,
            _READ_AT_ONCE,
        )
        return entries

    def _renew(self) -> None:
        while not self._closed.wait(ABANDONED_AFTER / 5):
            with contextlib.suppress(self._redis.RedisError):  # `receive` reports the outage.
                self._claim_held(idle=0.0)

    def _claim_held(self, idle: float) -> None:
        if held := list(self._held):
            self._client.xclaim(
                self._stream, self._group, self._consumer, 0, held, int(1000 * idle), justid=True
            )

    def _message(self, receipt: bytes, fields: dict[bytes, bytes]) -> Message:
        """The content is the field `data`, else the longest field."""
        given_id, own_id = fields.pop(b"id", None), f"{self._stream}/{receipt.decode()}"
        data = fields.get(b"data", max(fields.values(), key=len, default=b""))
        return make_message(given_id, own_id, receipt, data)


class RedisOutbox:
    """Each record is one entry, with the fields `id` and `verdict`."""

    def __init__(self, address: Address) -> None:
        self._address, self._client = address, _connect(address)
        self._redis = import_extra("redis", "redis")

    def send(self, messages: Sequence[tuple[bytes, bytes]]) -> None:
        outage, deadline = Outage(self._address), time.monotonic() + SINK_PATIENCE
        while True:
            pipeline = self._client.pipeline(transaction=False)
            for name, record in messages:
                pipeline.xadd(self._address.path, {"id": name, "verdict": record})
            try:
                pipeline.execute()
                return outage.end()
            except self._redis.RedisError as error:
                passing = isinstance(error, self._redis.ConnectionError | self._redis.TimeoutError)
                if not passing or time.monotonic() > deadline:
                    reason = self._address.scrub(error)
                    raise ForesiftError(f"Cannot write to {self._address.name}: {reason}.") from None
                outage.wait(error, threading.Event())

    def flush(self) -> None:
        """`send` has already waited for the server's answer."""

    def close(self) -> None:
        self._client.close()
