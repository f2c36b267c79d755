"""`foresift serve`."""

import contextlib
import signal
from typing import Annotated, Literal

import typer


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
    from foresift.app.http import server

    # The server raises the signal again once it has answered the requests under way.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        server.serve(model, host, port, token or None, workers, fps, adapt, engine, address)
