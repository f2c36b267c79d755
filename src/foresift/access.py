"""Who may talk to a server of ours: anyone with its token or, if it has none, this machine alone."""

from __future__ import annotations

import hmac
import ipaddress
from typing import NamedTuple
from urllib.parse import urlsplit

from foresift.errors import UsageError

TOKEN_VARIABLE = "FORESIFT_TOKEN"


class Refusal(NamedTuple):
    status: int
    detail: str
    headers: dict[str, str]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_token(host: str, token: str | None, option: str = "--host") -> None:
    """Raise `UsageError` unless a server on `host`, which `option` named, may run with this token."""
    if token is None and not is_loopback(host):
        raise UsageError(
            f"{option} {host!r} would let other machines in, so it needs a token. "
            f"Set {TOKEN_VARIABLE} to a long random text, which clients then send as a bearer token."
        )
    if token is not None and not (token.isascii() and token.isprintable() and " " not in token):
        raise UsageError("The token must be printable ASCII with no spaces, to fit in an HTTP header.")


def refusal(token: str | None, authorization: str, host: str) -> Refusal | None:
    """Why a request with these two headers may not go on, or None if it may."""
    if token is None:  # DNS rebinding gives another site's name our address.
        detail = "Without a token, this server answers only as localhost or 127.0.0.1."
        return None if is_loopback(_host_name(host)) else Refusal(403, detail, {})
    scheme, _, given = authorization.partition(" ")
    if hmac.compare_digest(given.strip().encode("latin-1"), token.encode()) and scheme.lower() == "bearer":
        return None
    detail = "Send the server's token in the header 'Authorization: Bearer TOKEN'."
    return Refusal(401, detail, {"WWW-Authenticate": "Bearer"})


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
