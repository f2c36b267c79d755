"""`foresift serve`."""

import gc
import logging
import signal
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Annotated

import typer

from foresift.access import TOKEN_VARIABLE, check_token
from foresift.app import options
from foresift.errors import import_extra

log = logging.getLogger(__name__)


def serve(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file from train or tune.")],
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS", help="Where to listen. If other machines can reach it, a token is needed."
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port; 0 takes a free one.")
    ] = 8000,
    token: Annotated[
        str | None,
        typer.Option(
            envvar=TOKEN_VARIABLE,
            metavar="TEXT",
            help="The bearer token that clients must send. Prefer the variable: other users can read a command line.",
        ),
    ] = None,
    workers: options.Processes = None,
    fps: options.Fps = 2.0,
    adapt: Annotated[
        bool,
        typer.Option(
            "--adapt", help="Adjust the thresholds as the uploads change, and take labels at /feedback."
        ),
    ] = False,
    engine: options.Engine = "local",
    address: options.Address = None,
) -> None:
    """Classify uploads over HTTP."""
    for module in ("fastapi", "python_multipart", "uvicorn"):
        import_extra(module, "serve")

    from foresift.app.http.api import create_app
    from foresift.app.http.guard import Limits
    from foresift.app.http.server import Server, listen
    from foresift.engines.engine import open_engine
    from foresift.model.model import load
    from foresift.sources.decoders import Decoders
    from foresift.stream.options import check_fps
    from foresift.stream.serving import RequestLoop

    check_fps(fps)
    check_token(host, token or None)
    options.check_address(engine, address)
    # So that workers which are starting are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        loaded = load(model)
        listener = stack.enter_context(listen(host, port))
        pool = stack.enter_context(closing(open_engine(loaded, engine, workers=workers, address=address)))
        decoders = stack.enter_context(closing(Decoders(replace(loaded.reading, fps=fps), pool.workers)))
        loop = stack.enter_context(closing(RequestLoop(loaded, pool, adapt)))
        limits = Limits(requests=max(32, 4 * pool.workers))
        server = Server(create_app(loop, decoders, token or None, limits))
        gc.freeze()  # Walking all that is loaded, again and again, took a quarter of the time for a table.
        shown = f"[{host}]" if ":" in host else host
        log.info("Serving on http://%s:%d/ (Ctrl-C to stop)", shown, listener.getsockname()[1])
        server.run_until_signal(listener)
