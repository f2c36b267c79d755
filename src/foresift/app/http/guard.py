"""Decide, before any body is read, whether a request may go on: by its sender, its size and our load."""

from __future__ import annotations

import asyncio
import math
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from foresift import access

OPEN_PATHS = frozenset({"/", "/page.js", "/health", "/openapi.json"})
"""What needs no token. None of it tells anything about the model."""
_STOPPING = "The server is stopping."
_CLOSE = {"Connection": "close"}


@dataclass(frozen=True)
class Limits:
    """`requests` are the posts being served at once; one whose body is still coming does not count.

    Of those, `uploads` may be open, holding `requests` times `upload_bytes` together. Beyond that the one that
    has been silent for longest is dropped. `silence` is the seconds that a sender may pause.
    """

    requests: int
    upload_bytes: int = 64 * 2**20
    items: int = 20_000
    silence: float = 30.0
    uploads: int = 256


@dataclass(eq=False)
class _Upload:
    """A body on its way in. It is refused with `refusal` if it is not whole by `deadline`, on the loop's clock."""

    received: int = 0
    deadline: float = math.inf
    refusal: HTTPException | None = None
    timeout: asyncio.Timeout | None = None

    def end_by(self, deadline: float, refusal: HTTPException) -> None:
        self.deadline, self.refusal = deadline, refusal
        if self.timeout is not None and not self.timeout.expired():
            self.timeout.reschedule(min(deadline, self.timeout.when() or math.inf))


class Guard:
    """ASGI middleware. Without a token, it keeps the pages of other sites away from a loopback server."""

    def __init__(self, app: ASGIApp, token: str | None, limits: Limits) -> None:
        self._app, self._token, self._limits = app, token, limits
        self._uploads: dict[_Upload, None] = {}  # The one that has been silent for longest comes first.
        self._served: set[_Upload] = set()

    def end_uploads(self, seconds: float) -> None:
        """Give the bodies that are still coming some last seconds, because the server is stopping."""
        for upload in self._uploads:
            upload.end_by(asyncio.get_running_loop().time() + seconds, HTTPException(503, _STOPPING, _CLOSE))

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
        self._uploads[upload := _Upload()] = None
        try:
            self._make_room()
            return await self._app(scope, lambda: self._receive(upload, receive), send)
        except asyncio.CancelledError:  # The server has stopped waiting for this request.
            return await JSONResponse({"detail": _STOPPING}, 503, _CLOSE)(scope, receive, send)
        finally:
            self._uploads.pop(upload, None)
            self._served.discard(upload)

    def _check_sender(self, path: str, headers: Headers, posting: bool) -> None:
        host, is_open = headers.get("host", ""), self._token is not None and path in OPEN_PATHS
        if not is_open and (refusal := access.refusal(self._token, headers.get("authorization", ""), host)):
            raise HTTPException(*refusal)
        # A page of another site has no token, so a server with one needs no other check.
        if self._token is None and posting and headers.get("origin", f"http://{host}") != f"http://{host}":
            raise HTTPException(
                403, "Without a token, this server takes no posts from the pages of other sites."
            )

    def _check_room(self, headers: Headers) -> None:
        length = headers.get("content-length", "")
        if length.isdecimal() and (len(length) > 18 or int(length) > self._limits.upload_bytes):
            raise self._too_large()
        if len(self._served) >= self._limits.requests:
            raise self._full()

    async def _receive(self, upload: _Upload, receive: Receive) -> Message:
        """Count the body as it comes, since a chunked one declares no length. Take a place once it is whole."""
        if upload in self._served:
            return await receive()
        now, silence = asyncio.get_running_loop().time(), self._limits.silence
        try:
            async with asyncio.timeout_at(min(now + silence, upload.deadline)) as upload.timeout:
                message = await receive()
        except TimeoutError:
            raise upload.refusal or HTTPException(
                408, f"The upload paused for {silence:g} seconds.", _CLOSE
            ) from None
        finally:
            upload.timeout = None
        if upload not in self._uploads and upload.refusal is not None:
            raise upload.refusal
        upload.received += len(message.get("body", b""))
        if upload.received > self._limits.upload_bytes:
            raise self._too_large()
        self._uploads.pop(upload, None)
        if message.get("more_body"):
            self._uploads[upload] = None
            self._make_room()
        elif len(self._served) >= self._limits.requests:
            raise self._full()
        else:
            self._served.add(upload)
        return message

    def _make_room(self) -> None:
        most_bytes = self._limits.requests * self._limits.upload_bytes
        while (
            len(self._uploads) > self._limits.uploads or sum(u.received for u in self._uploads) > most_bytes
        ):
            del self._uploads[stalest := next(iter(self._uploads))]
            stalest.end_by(0.0, HTTPException(408, "The upload paused, and others needed its room.", _CLOSE))

    def _full(self) -> HTTPException:
        return HTTPException(429, "The server is full. Try again shortly.", {"Retry-After": "1"})

    def _too_large(self) -> HTTPException:
        limit = f"{self._limits.upload_bytes / 2**20:g} MiB"
        return HTTPException(
            413, f"The request is over the limit of {limit}. Send less, or use `foresift run`."
        )
