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

from foresift.errors import ForesiftError, UsageError, import_extra, name_some, suggest
from foresift.sources.live.address import Address, Outage
from foresift.sources.live.broker import DEFAULT_GROUP, SINK_PATIENCE, Message, make_message

log = logging.getLogger(__name__)

ABANDONED_AFTER = 5.0
_READ_AT_ONCE = 16
_NO_ENTRY = b"0-0"
_TRIMMED = "The message was trimmed from the stream, or deleted, before it was acknowledged."


def _connect(address: Address, *options: str) -> Any:
    """A client that has reached the server. `options` are those that only a source or only an output takes."""
    redis = import_extra("redis", "redis")
    valid = ["group", "db", "password", *options, *(["ca", "cert", "key"] * (address.scheme == "rediss"))]
    for name in address.options.keys() - valid:
        hint = {
            "trim": " It is for a source; an output takes maxlen=N.",
            "maxlen": " It is for an output; a source takes trim=acked, which loses nothing.",
            **dict.fromkeys(("ca", "cert", "key"), " It needs TLS: write rediss://."),
        }.get(name) or suggest(name, valid)
        raise UsageError(f"{address.name} has the unknown option {name!r}.{hint}")
    if "key" in address.options and "cert" not in address.options:
        raise UsageError(f"{address.name} has a key but no certificate. Add cert=FILE.")
    password = address.password or address.options.get("password") or os.environ.get("REDISCLI_AUTH")
    client = redis.Redis(
        address.host,
        address.port,
        _number(address, "db", least=0) or 0,
        username=address.user if password else None,
        password=password or address.user,  # As in redis-cli, redis://PASSWORD@HOST.
        ssl=address.scheme == "rediss",
        ssl_ca_certs=address.file("ca"),
        ssl_certfile=address.file("cert"),
        ssl_keyfile=address.file("key"),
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


def _number(address: Address, option: str, least: int) -> int | None:
    if (text := address.options.get(option)) is None:
        return None
    if not text.isdecimal() or len(text) > 18 or int(text) < least:
        raise UsageError(f"{address.name} has {option}={text}. Give a whole number from {least}.")
    return int(text)


def _reconnect(client: Any) -> None:
    """After a failover the old connection leads to a replica, and a new one to the new primary."""
    client.connection_pool.disconnect(inuse_connections=False)


class RedisInbox:
    def __init__(self, address: Address) -> None:
        if (trim := address.options.get("trim")) not in (None, "acked"):
            raise UsageError(f"{address.name} has trim={trim}. The only value is trim=acked.")
        self._address, self._client, self._trims = address, _connect(address, "trim"), trim is not None
        self._redis = import_extra("redis", "redis")
        self._stream, self._group = address.path, address.options.get("group", DEFAULT_GROUP)
        self._consumer = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._held: set[bytes] = set()  # Received and not yet acknowledged to the server.
        self._safe: set[bytes] = set()  # Those of them whose verdicts are safe.
        self._cursor, self._claim_at = _NO_ENTRY, 0.0
        self._outage, self._closed = Outage(address), threading.Event()
        try:
            self._join()
            self._check_permissions()
        except self._redis.RedisError as error:
            old = "unknown command" in str(error)
            reason = "the server lacks XAUTOCLAIM. Use Redis 6.2 or later, or Valkey" if old else error
            raise ForesiftError(f"Cannot read {address.name}: {address.scrub(reason)}.") from None
        threading.Thread(target=self._keep_up, daemon=True).start()

    def receive(self) -> list[Message]:
        try:
            entries = self._abandoned() or self._read(">", count=_READ_AT_ONCE, block=250)
        except self._redis.exceptions.NoPermissionError as error:
            raise ForesiftError(f"Cannot read {self._address.name}: {self._address.scrub(error)}.") from None
        except self._redis.RedisError as error:
            self._outage.wait(error, self._closed)
            _reconnect(self._client)
            with contextlib.suppress(self._redis.RedisError):  # The server may have come back empty.
                self._join()
            return []
        self._outage.end()
        entries = [(receipt, fields) for receipt, fields in entries if receipt not in self._held]
        self._held.update(receipt for receipt, _ in entries)
        return [self._message(receipt, fields) for receipt, fields in entries]

    def acknowledge(self, receipts: Sequence[Any]) -> None:
        self._safe.update(receipts)
        with contextlib.suppress(self._redis.RedisError):  # It is tried again each second.
            self._send_acknowledgements()

    def close(self) -> None:
        """Hand back at once what was read ahead but never classified."""
        self._closed.set()
        with contextlib.suppress(self._redis.RedisError):
            self._send_acknowledgements()
            # Redis 7 forgets a trimmed entry once it is claimed, so no later consumer would hear of it.
            if gone := sorted(self._held - set(self._claim(list(self._held), idle=ABANDONED_AFTER))):
                names = name_some(map(bytes.decode, gone))
                log.warning(
                    "%s: trimmed or deleted before they had a verdict: %s.", self._address.name, names
                )
            self._trim()
        if self._safe:
            log.warning(
                "%s: cannot acknowledge %d messages. They will come again.",
                self._address.name,
                len(self._safe),
            )

    def _join(self) -> None:
        """Make the group only if it is missing, since a server past `maxmemory` refuses even to try."""
        try:  # No entry has been idle for so long, and none follows the last id.
            self._client.xautoclaim(self._stream, self._group, self._consumer, 2**62, f"{2**64 - 1}-0", 1)
        except self._redis.ResponseError as missing:
            if "NOGROUP" not in str(missing):
                raise
            try:
                self._client.xgroup_create(self._stream, self._group, id="0", mkstream=True)
            except self._redis.ResponseError as error:
                if "BUSYGROUP" not in str(error):
                    raise

    def _check_permissions(self) -> None:
        """Try the commands whose failure would otherwise show only as repeated verdicts."""
        self._client.xack(self._stream, self._group, _NO_ENTRY)
        self._claim([_NO_ENTRY], idle=0.0)
        self._trim()

    def _read(self, after: str, **options: int) -> list[Any]:
        reply = self._client.xreadgroup(self._group, self._consumer, {self._stream: after}, **options)
        return reply[0][1] if reply else []

    def _abandoned(self) -> list[Any]:
        """Pairs of a receipt and its fields, which are empty if the entry is no longer in the stream."""
        if self._cursor == _NO_ENTRY and time.monotonic() < self._claim_at:
            return []
        self._claim_at, idle = time.monotonic() + 1.0, int(1000 * ABANDONED_AFTER)
        self._cursor, entries, *deleted = self._client.xautoclaim(
            self._stream, self._group, self._consumer, idle, self._cursor, _READ_AT_ONCE
        )
        # Redis 6.2 names them only among our pending entries.
        if any(receipt is None for receipt, _ in entries):
            return self._read("0")
        return entries + [(receipt, {}) for receipts in deleted for receipt in receipts]

    def _keep_up(self) -> None:
        while not self._closed.wait(ABANDONED_AFTER / 5):
            with contextlib.suppress(self._redis.RedisError):  # `receive` reports the outage.
                self._send_acknowledgements()
                self._claim(list(self._held), idle=0.0)
                self._trim()

    def _send_acknowledgements(self) -> None:
        if receipts := list(self._safe):
            try:
                self._client.xack(self._stream, self._group, *receipts)
            except self._redis.RedisError:
                _reconnect(self._client)
                raise
            self._held.difference_update(receipts)
            self._safe.difference_update(receipts)

    def _claim(self, receipts: list[bytes], idle: float) -> list[bytes]:
        """Mark entries as ours and as idle for some seconds. Give those that are still pending."""
        if not receipts:
            return []
        return self._client.xclaim(
            self._stream, self._group, self._consumer, 0, receipts, int(1000 * idle), justid=True
        )

    def _trim(self) -> None:
        """Delete the entries before the oldest that any group has yet to read or to acknowledge."""
        if not self._trims:
            return
        needed = []
        # First: what is read meanwhile is then pending.
        for group in self._client.xinfo_groups(self._stream):
            milliseconds, count = map(int, group["last-delivered-id"].split(b"-"))
            needed.append((milliseconds, count + 1))
            if pending := self._client.xpending(self._stream, group["name"])["min"]:
                milliseconds, count = map(int, pending.split(b"-"))
                needed.append((milliseconds, count))
        self._client.xtrim(
            self._stream, minid="{}-{}".format(*min(needed, default=(0, 0))), approximate=False
        )

    def _message(self, receipt: bytes, fields: dict[bytes, bytes]) -> Message:
        """The content is the field `data`, else the longest field."""
        own_id = f"{self._stream}/{receipt.decode()}"
        if not fields:
            return Message(own_id, receipt, error=_TRIMMED)
        given_id = fields.pop(b"id", None)
        data = fields.get(b"data", max(fields.values(), key=len, default=b""))
        return make_message(given_id, own_id, receipt, data)


class RedisOutbox:
    """Each record is one entry, with the fields `id` and `verdict`."""

    def __init__(self, address: Address) -> None:
        self._longest = _number(address, "maxlen", least=1)
        self._address, self._client = address, _connect(address, "maxlen")
        self._redis = import_extra("redis", "redis")

    def send(self, messages: Sequence[tuple[bytes, bytes]]) -> None:
        outage, deadline = Outage(self._address), time.monotonic() + SINK_PATIENCE
        while failed := self._add(messages):
            messages, error = [message for message, _ in failed], failed[0][1]
            if not self._may_pass(error) or time.monotonic() > deadline:
                raise ForesiftError(f"Cannot write to {self._address.name}: {self._address.scrub(error)}.")
            outage.wait(error, threading.Event())
            _reconnect(self._client)
        outage.end()

    def flush(self) -> None:
        """`send` has already waited for the server's answer."""

    def close(self) -> None:
        self._client.close()

    def _add(self, messages: Sequence[tuple[bytes, bytes]]) -> list[tuple[tuple[bytes, bytes], Exception]]:
        """Give each message that the server did not confirm, with the reason."""
        pipeline = self._client.pipeline(transaction=False)
        for name, record in messages:
            fields = {"id": name, "verdict": record}
            pipeline.xadd(self._address.path, fields, maxlen=self._longest, approximate=False)
        try:
            replies = pipeline.execute(raise_on_error=False)
        except self._redis.RedisError as error:
            replies = [error] * len(messages)
        return [pair for pair in zip(messages, replies, strict=True) if isinstance(pair[1], Exception)]

    def _may_pass(self, error: Exception) -> bool:
        """Whether waiting can help: a restart, a failover, a full memory or disk, or a long script."""
        known = self._redis.exceptions
        passing = (known.ConnectionError, known.TimeoutError, known.ReadOnlyError, known.MasterDownError)
        return isinstance(error, (*passing, known.OutOfMemoryError)) or str(error).startswith(
            ("NOREPLICAS", "MISCONF", "BUSY")
        )
