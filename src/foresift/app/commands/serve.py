"""`foresift serve`."""

import logging
import signal
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Annotated, Literal

import typer

from foresift.errors import UsageError, import_extra

log = logging.getLogger(__name__)


def serve(
    model: Annotated[str, typer.Argument(help="A model file from train or tune.")],
    host: Annotated[
        str, typer.Option(help="The address to bind. Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 takes a free one.")] = 8000,
    token: Annotated[
        str | None,
        typer.Option(
            envvar="FORESIFT_TOKEN", help="The bearer token that clients must send. Prefer the variable."
        ),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=1024, metavar="N", help="Worker processes. Default: one per core."),
    ] = None,
    fps: Annotated[float, typer.Option(metavar="F", help="Frames a second to take from video.")] = 2.0,
    adapt: Annotated[
        bool, typer.Option("--adapt", help="Retune when the stream has moved; take feedback.")
    ] = False,
    engine: Annotated[Literal["local", "ray"], typer.Option(help="What runs the workers.")] = "local",
    address: Annotated[
        str | None, typer.Option(metavar="RAY", help="A Ray cluster to join. Default: a private one.")
    ] = None,
) -> None:
    """Classify uploads over HTTP."""
    for module in ("fastapi", "python_multipart", "uvicorn"):
        import_extra(module, "serve")

    from foresift.app.http.api import create_app
    from foresift.app.http.guard import Limits, check_token
    from foresift.app.http.server import Server, listen
    from foresift.engines.engine import open_engine
    from foresift.model.model import load
    from foresift.sources.decoders import Decoders
    from foresift.stream.options import check_fps
    from foresift.stream.serving import RequestLoop

    check_fps(fps)
    check_token(host, token or None)
    if address and engine != "ray":
        raise UsageError("--address names a Ray cluster. Give --engine ray with it.")
    signal.signal(
        signal.SIGTERM, signal.default_int_handler
    )  # So that workers which are starting are stopped.
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        loaded = load(model)
        listener = stack.enter_context(listen(host, port))
        pool = stack.enter_context(closing(open_engine(loaded, engine, workers=workers, address=address)))
        decoders = stack.enter_context(closing(Decoders(replace(loaded.reading, fps=fps), pool.workers)))
        loop = stack.enter_context(closing(RequestLoop(loaded, pool, adapt)))
        limits = Limits(requests=max(32, 4 * pool.workers))
        server = Server(create_app(loop, decoders, token or None, limits))
        shown = f"[{host}]" if ":" in host else host
        log.info("Serving on http://%s:%d/ (Ctrl-C to stop)", shown, listener.getsockname()[1])
        server.run_until_signal(listener)
