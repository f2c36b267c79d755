"""Decide, before any body is read, whether a request may go on: by its sender, its size and our load."""

from __future__ import annotations

import asyncio
import hmac
import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

OPEN_PATHS = frozenset({"/", "/page.js", "/health", "/openapi.json"})
"""What needs no token. None of it tells anything about the model."""


@dataclass(frozen=True)
class Limits:
    """`requests` are the posts being served at once. `silence` is the seconds that a sender may pause."""

    requests: int
    upload_bytes: int = 64 * 2**20
    items: int = 20_000
    silence: float = 30.0


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """ASGI middleware. Without a token, it keeps the pages of other sites away from a loopback server."""

    def __init__(self, app: ASGIApp, token: str | None, limits: Limits) -> None:
        self._app, self._token, self._limits = app, token, limits
        self._busy = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, posting = Headers(scope=scope), scope["method"] not in ("GET", "HEAD")
        try:
            self._check_sender(scope["path"], headers, posting)
            if posting:
                self._check_room(headers)
        except HTTPException as refusal:
            response = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            return await response(scope, receive, send)
        if not posting:
            return await self._app(scope, receive, send)
        self._busy += 1
        try:
            return await self._app(scope, self._limited(receive), send)
        finally:
            self._busy -= 1

    def _check_sender(self, path: str, headers: Headers, posting: bool) -> None:
        if self._token is not None:  # A page of another site has no token, and so needs no other check.
            scheme, _, given = headers.get("authorization", "").partition(" ")
            right = hmac.compare_digest(given.strip().encode("latin-1"), self._token.encode())
            if path not in OPEN_PATHS and not (right and scheme.lower() == "bearer"):
                detail = "Send the server's token in the header 'Authorization: Bearer TOKEN'."
                raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
            return
        host = headers.get("host", "")
        if not is_loopback(_host_name(host)):  # DNS rebinding gives another site's name our address.
            raise HTTPException(403, "Without a token, this server answers only as localhost or 127.0.0.1.")
        if posting and headers.get("origin", f"http://{host}") != f"http://{host}":
            raise HTTPException(
                403, "Without a token, this server takes no posts from the pages of other sites."
            )

    def _check_room(self, headers: Headers) -> None:
        length = headers.get("content-length", "")
        if length.isdecimal() and (len(length) > 18 or int(length) > self._limits.upload_bytes):
            raise self._too_large()
        if self._busy >= self._limits.requests:
            raise HTTPException(429, "The server is full. Try again shortly.", {"Retry-After": "1"})

    def _limited(self, receive: Receive) -> Receive:
        """Count the body as it comes, since a chunked one declares no length."""
        received = 0

        async def limited() -> Message:
            nonlocal received
            try:
                message = await asyncio.wait_for(receive(), self._limits.silence)
            except TimeoutError:
                raise HTTPException(408, f"The upload paused for {self._limits.silence:g} seconds.") from None
            received += len(message.get("body", b""))
            if received > self._limits.upload_bytes:
                raise self._too_large()
            return message

        return limited

    def _too_large(self) -> HTTPException:
        limit = f"{self._limits.upload_bytes / 2**20:g} MiB"
        return HTTPException(
            413, f"The request is over the limit of {limit}. Send less, or use `foresift run`."
        )


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
