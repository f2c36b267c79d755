"""Addresses of cameras, brokers and webhooks, their names without passwords, and the wait for one that is lost."""

from __future__ import annotations

import logging
import os
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from foresift.errors import UsageError

log = logging.getLogger(__name__)

_KINDS = {scheme: kind for kind in ("rtsp", "redis", "http", "mqtt") for scheme in (kind, f"{kind}s")} | {
    "kafka": "kafka"
}
STREAMS = {
    "rtsp": "rtsp://HOST:PORT/PATH",
    "redis": "redis://HOST:PORT/STREAM",
    "kafka": "kafka://HOST:PORT/TOPIC",
}
"""The kinds of address that can be a source or an output, each with its form."""
RECEIVERS = {"http": "https://HOST:PORT/PATH", "mqtt": "mqtt://HOST:PORT/TOPIC"}
"""The same for those that can be notified."""
_PORTS = {"rtsp": 554, "rtsps": 322, "redis": 6379, "rediss": 6379, "kafka": 9092}
_PORTS |= {"http": 80, "https": 443, "mqtt": 1883, "mqtts": 8883}
_OWN_OPTIONS = {
    "rtsps": ("ca", "fingerprint"),
    "redis": ("trim", "maxlen"),
    "rediss": ("trim", "maxlen", "ca", "cert", "key"),
    "https": ("ca",),
    "mqtts": ("ca",),
}
"""These say how to connect and not to what, so they are no part of a name, and a camera never sees them."""
_ZONE = re.compile(r"zone=(.*(?:[,=]|%2C).*)", re.IGNORECASE | re.DOTALL)
"""Nor is this option, unless it is a plain value such as zone=1, which must be the camera's own."""
# People paste passwords unescaped, so the credentials reach to the last @, whatever they hold. Only where
# the address opens with a plain host and a path is an @ after an = taken as part of an option.
_PARTS = re.compile(
    r"([a-z][a-z0-9+.-]+)://(?:(?![\w.-]+(?::\d+)?/[^@]*=)(.*)@)?(.*)", re.IGNORECASE | re.DOTALL
)
_SECRET = re.compile(
    r"((?:pass|pwd|psw|pw\b|loginpas|secret|token|key|auth|sig|jwt|credential|jaas)[\w.-]*=)"
    r"(.*?)(?=&|_(?:channel|stream)=|$)",
    re.IGNORECASE | re.DOTALL,
)
"""Some cameras take the password in the path or the query: /user=admin_password=1234_channel=1."""


@dataclass(frozen=True)
class Address:
    """`name` is the only part that may be shown or stored. `url` is whole, with its credentials escaped."""

    name: str
    kind: str
    scheme: str
    host: str
    port: int
    path: str = field(repr=False)
    options: dict[str, str] = field(repr=False)
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)
    url: str = field(repr=False)
    zones: tuple[str, ...] = ()

    @property
    def place(self) -> tuple[object, ...]:
        """Equal for two addresses of one stream or topic."""
        host = "127.0.0.1" if self.host == "localhost" else self.host
        return self.kind, host, self.port, self.path, self.options.get("db", "0")

    def file(self, option: str) -> str | None:
        """The path that an option gives, or `UsageError` if there is no such file."""
        if option not in self.options:
            return None
        if not os.path.isfile(path := os.path.expanduser(self.options[option])):
            raise UsageError(f"{self.name} has {option}={path}, but there is no such file.")
        return path

    def scrub(self, message: object) -> str:
        """A library's message, without this address's secrets."""
        text = str(message).replace(self.url, self.name)
        for secret in (self.password or "", *(found[2] for found in _SECRET.finditer(self.url))):
            if secret:
                text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
        return text.rstrip(".")


class Outage:
    """Logs each cause of a lost connection once, and its return, and spaces the attempts in between."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._pause = 0.0
        self.causes: set[str] = set()

    def report(self, reason: object) -> None:
        """Messages that differ only in their numbers, such as times, have one cause."""
        text = self._address.scrub(reason)
        if (cause := re.sub(r"\d+", "", text)) not in self.causes:
            log.warning("%s: %s. Trying again.", self._address.name, text)
            self.causes.add(cause)

    def wait(self, reason: object, closed: threading.Event) -> None:
        if not closed.is_set():
            self.report(reason)
        self._pause = min(max(2 * self._pause, 0.25), 5.0)
        closed.wait(self._pause)

    def end(self) -> None:
        if self.causes:
            log.info("%s is back.", self._address.name)
            self.causes.clear()
        self._pause = 0.0


def is_address(source: str) -> bool:
    return _PARTS.fullmatch(source) is not None


def redact(source: str) -> str:
    """An address without its user and password, and with secret options masked. A path stays as it is."""
    if parts := _PARTS.fullmatch(source):
        scheme, rest = parts[1].lower(), parts[3]
        if _KINDS.get(scheme) == "http":  # A webhook's secret is mostly its path.
            rest = re.split("[/?#]", rest)[0]
        return parts[1] + "://" + _SECRET.sub(r"\1***", _without_own_options(scheme, rest))
    # A mistyped address.
    return re.sub(r"(?is)^(\s*(?:rtsps?|rediss?|kafka|https?|mqtts?)\W+).*@", r"\1", source)


def parse_address(source: str, forms: Mapping[str, str] = STREAMS) -> Address:
    parts, name = _PARTS.fullmatch(source), redact(source)
    scheme = parts[1].lower() if parts else ""
    if parts is None or _KINDS.get(scheme) not in forms:
        raise UsageError(f"Cannot use the address {name}. Give one like {', '.join(forms.values())}.")
    kind = _KINDS[scheme]
    wrong = UsageError(f"The address {name} is not whole. Write it as {forms[kind]}.")
    try:
        rest = urlsplit(f"//{parts[3]}", allow_fragments=False)
        host, port = rest.hostname, rest.port or _PORTS[scheme]
    except ValueError:
        raise wrong from None
    path = _unescape(rest.path.removeprefix("/"))
    if not host or not (path or kind in ("rtsp", "http")):
        raise wrong
    user, _, password = map(_unescape, (parts[2] or "").partition(":"))
    credentials = f"{quote(user, safe='')}:{quote(password, safe='')}@" if parts[2] else ""
    url = f"{scheme}://{credentials}{_without_own_options(scheme, parts[3])}"
    pairs = (option.partition("=") for option in rest.query.split("&"))
    options = {unquote(option): _unescape(value) for option, _, value in pairs if value}
    zones = tuple(unquote(found[1]) for found in map(_ZONE.fullmatch, rest.query.split("&")) if found)
    return Address(name, kind, scheme, host, port, path, options, user or None, password or None, url, zones)


def _without_own_options(scheme: str, rest: str) -> str:
    place, mark, query = rest.partition("?")
    kept = [each for each in query.split("&") if each.partition("=")[0] not in _OWN_OPTIONS.get(scheme, ())]
    kept = [each for each in kept if not (_KINDS.get(scheme) == "rtsp" and _ZONE.fullmatch(each))]
    return place + mark + "&".join(kept) if kept else place


def _unescape(text: str) -> str:
    """Undo percent-encoding, unless the text cannot have been encoded: `100%`, `a%zz`, `a%ff`. `+` is no space."""
    decoded = unquote(text, errors="surrogateescape")
    return decoded if decoded.isprintable() and not re.search("%(?![0-9A-Fa-f]{2})", text) else text
