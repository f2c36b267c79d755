"""Bind a socket and serve a model on it."""

from __future__ import annotations

import logging
import os
import socket
from contextlib import closing

from foresift.errors import ForesiftError, UsageError, import_extra

log = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 30


def serve(
    model_path: str,
    host: str,
    port: int,
    token: str | None,
    workers: int | None,
    fps: float,
    adapt: bool,
    engine: str,
    address: str | None,
) -> None:
    """Serve until Ctrl-C or SIGTERM, then answer the requests under way and stop the workers."""
    for module in ("fastapi", "python_multipart"):
        import_extra(module, "serve")
    uvicorn = import_extra("uvicorn", "serve")

    from foresift.app.http.api import create_app
    from foresift.app.http.guard import is_loopback
    from foresift.app.http.service import Service
    from foresift.engines.engine import open_engine
    from foresift.model.model import load
    from foresift.stream.drift.adapter import Adapter
    from foresift.stream.options import check_fps

    check_fps(fps)
    if address and engine != "ray":
        raise UsageError("--address names a Ray cluster. Give --engine ray with it.")
    if token is None and not is_loopback(host):
        raise UsageError(
            f"--host {host!r} would let other machines in, so it needs a token. "
            "Set FORESIFT_TOKEN to a long random text, which clients then send as a bearer token."
        )
    if token is not None and not (token.isascii() and token.isprintable() and " " not in token):
        raise UsageError("The token must be printable ASCII with no spaces, to fit in an HTTP header.")
    model = load(model_path)
    adapter = Adapter(model, model.policy, remember=True) if adapt else None
    with (
        _listen(host, port) as listener,
        closing(
            Service(
                model, open_engine(model, engine, workers=workers, address=address), fps, adapter, adapter
            )
        ) as service,
    ):
        config = uvicorn.Config(
            create_app(service, token),
            log_level="error",
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        shown = f"[{host}]" if ":" in host else host
        log.info("Serving on http://%s:%d/ (Ctrl-C to stop)", shown, listener.getsockname()[1])
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host is unknown"
        raise ForesiftError(
            f"Cannot listen on {host}:{port}: {reason}. Give another --host or --port."
        ) from error
    # Connections inherit this. Without it each answer waits 40 ms for the client's delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
