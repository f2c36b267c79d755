"""Bind a socket, and serve a guarded application on it until a signal comes."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import socket

import uvicorn

from foresift.app.http.guard import Guard
from foresift.errors import ForesiftError

_ANSWER_SECONDS = 30
_UPLOAD_SECONDS = 3.0
"""After a signal, how long requests may take to be answered, and uploads to arrive."""


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host is unknown"
        option = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise ForesiftError(f"Cannot listen on {host}:{port}: {reason}. Give another {option}.") from error
    # Connections inherit this. Without it each answer waits 40 ms for the client's delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server(uvicorn.Server):
    def __init__(self, guard: Guard) -> None:
        config = uvicorn.Config(
            guard, log_level="error", lifespan="off", ws="none", timeout_graceful_shutdown=_ANSWER_SECONDS
        )
        super().__init__(config)
        self._guard = guard

    def run_until_signal(self, listener: socket.socket) -> None:
        """Return after Ctrl-C or SIGTERM, once the requests under way are answered. For the main thread."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):  # Uvicorn raises the signal again when it has stopped.
            self.run([listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._guard.end_uploads(_UPLOAD_SECONDS)
        await super().shutdown(sockets)
