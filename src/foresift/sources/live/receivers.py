"""Hand one JSON message to a webhook or to an MQTT broker, and wait until it has it."""

from __future__ import annotations

import base64
import http.client
import ssl
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any, Protocol
from urllib.parse import quote, urljoin, urlsplit

from foresift.errors import UsageError, import_extra
from foresift.sources.live.address import Address

PATIENCE = 10.0
"""Seconds for which a receiver may be silent before an attempt fails."""
_MOST_REDIRECTS = 3
_NEVER_TAKEN = (400, 413, 415, 422)
"""HTTP's statuses for a message that is at fault itself. Any other failure may pass."""


class Undelivered(Exception):
    """The receiver did not take the message, and may later."""


class Rejected(Exception):
    """The receiver will never take this message."""


class Receiver(Protocol):
    def send(self, body: bytes) -> None:
        """Deliver a message, or raise `Undelivered` or `Rejected`. Their texts may hold the address's secrets."""


def open_receiver(address: Address) -> Receiver:
    """Check the address. Nothing is contacted until there is a message."""
    tls = ssl.create_default_context(cafile=address.file("ca")) if address.scheme.endswith("s") else None
    return _Webhook(address, tls) if address.kind == "http" else _Mqtt(address, tls)


class _Webhook:
    """POSTs straight to the host, through no proxy. A redirect is followed only on that host, and with the body."""

    def __init__(self, address: Address, tls: ssl.SSLContext | None) -> None:
        self._address, self._tls = address, tls
        self._headers = {"Content-Type": "application/json", "User-Agent": "foresift"}
        if address.user or address.password:
            login = f"{address.user or ''}:{address.password or ''}".encode()
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"

    def send(self, body: bytes) -> None:
        url, home = self._address.url, (self._address.scheme, self._address.host, self._address.port)
        for _ in range(_MOST_REDIRECTS + 1):
            try:
                status, reason, location = self._post(url, body)
                target = urlsplit(url := urljoin(url, location or ""))
                place = target.scheme, target.hostname, target.port or (443 if self._tls else 80)
            except (OSError, ValueError, http.client.HTTPException) as error:
                raise Undelivered(_reason(error)) from None
            if 200 <= status < 300:
                return
            if status not in (307, 308) or place != home:
                break
        hint = ", and that redirect is not followed" if 300 <= status < 400 else ""
        raise (Rejected if status in _NEVER_TAKEN else Undelivered)(
            f"it answered {status} {reason:.80}{hint}"
        )

    def _post(self, url: str, body: bytes) -> tuple[int, str, str | None]:
        host, port, parts = self._address.host, self._address.port, urlsplit(url, allow_fragments=False)
        target = quote((parts.path or "/") + (parts.query and f"?{parts.query}"), safe="%/?:@!$&'()*+,;=")
        connection = (
            http.client.HTTPSConnection(host, port, timeout=PATIENCE, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(host, port, timeout=PATIENCE)
        )
        with closing(connection):
            connection.request("POST", target, body, self._headers)
            response = connection.getresponse()
            return response.status, response.reason, response.getheader("Location")


class _Mqtt:
    """Publishes at QoS 1. Each message has a connection of its own, as events are too rare to keep one alive for."""

    def __init__(self, address: Address, tls: ssl.SSLContext | None) -> None:
        self._address, self._tls = address, tls
        self._paho = import_extra("paho.mqtt.client", "mqtt")
        if "+" in address.path or "#" in address.path:
            raise UsageError(f"The topic of {address.name} has a wildcard. Give one topic, with no + or #.")

    def send(self, body: bytes) -> None:
        address, paho, answers = self._address, self._paho, list[Any]()
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        client.on_connect = lambda _client, _data, _flags, reason, _properties: answers.append(reason)
        if address.user:
            client.username_pw_set(address.user, address.password)
        if self._tls:
            client.tls_set_context(self._tls)
        try:
            client.connect(address.host, address.port, keepalive=int(PATIENCE))
            _wait(client, lambda: bool(answers))
            if answers[0].is_failure:
                raise Undelivered(f"it refused the connection ({answers[0]})")
            _wait(client, client.publish(address.path, body, qos=1).is_published)
        except (OSError, RuntimeError) as error:
            raise Undelivered(_reason(error)) from None
        finally:
            client.disconnect()


def _wait(client: Any, is_done: Callable[[], bool]) -> None:
    """Work an MQTT client's connection until something is done."""
    deadline = time.monotonic() + PATIENCE
    while not is_done():
        if client.loop(0.1) and not is_done():
            raise Undelivered("it closed the connection")
        if time.monotonic() > deadline:
            raise Undelivered("it did not answer")


def _reason(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message.rstrip('.')}). Add ca=FILE to the address"
        )
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
