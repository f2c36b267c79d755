"""The options that several commands share, and their checks, which come before the long work."""

from __future__ import annotations

import gc
import inspect
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from foresift.errors import UsageError
from foresift.outputs import Output

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model file from train or tune.")]
Views = Annotated[
    str | None,
    Option(
        metavar="A,B",
        help="The features to learn from. For pictures, light downloads 110 MB in place of 1.6 GB, and classic "
        "nothing, but both need labelled examples.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON in place of tables.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an output even if it may hold your own work.")
]
Fps = Annotated[float, Option(metavar="F", help="Frames a second to take from video.")]
Threads = Annotated[int | None, Option(min=1, metavar="N", help="Threads to use. [default: all cores]")]
Processes = Annotated[
    int | None, Option(min=1, max=1024, metavar="N", help="Worker processes. [default: one per core]")
]
Engine = Annotated[Literal["local", "ray"], Option(help="Where the work runs: on this machine, or on Ray.")]
Address = Annotated[
    str | None,
    Option(
        metavar="HOST:PORT", help="With --engine ray: the cluster to join. [default: start a private one]"
    ),
]

Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="Say what a table's column holds, as in path=File, label=Species or group=Site. Repeatable.",
    ),
]
Folders = Annotated[
    str | None,
    Option(
        "--folders",
        metavar="LEVELS",
        help="Say what each level of folders holds: group (a site), label, or - for a level to skip. "
        "group/label reads North/fox/1.jpg.",
    ),
]
Keywords = Annotated[
    bool,
    Option("--keywords", help="Take labels from each photo's XMP or IPTC keywords."),
]
MinConfidence = Annotated[
    float | None,
    Option(
        "--min-confidence",
        min=0,
        max=1,
        metavar="P",
        help="In a detector's file, skip boxes of lower confidence. [default: 0.2]",
    ),
]


_Device = Annotated[
    Literal["auto", "cpu", "gpu"],
    Option(
        envvar="FORESIFT_DEVICE",
        case_sensitive=False,
        help="Where the networks run. auto takes a GPU if it is faster and gives the same results.",
    ),
]


def collect_seldom() -> None:
    """For a command that makes many small objects with no cycles, once its modules are loaded.

    Python would look for cycles every 700 objects, which takes a tenth to a quarter of the time for a row or a record.
    """
    gc.freeze()
    gc.set_threshold(20_000)


def with_device(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the option --device. It sets FORESIFT_DEVICE, which the library and its workers read."""

    @wraps(command)
    def on_device(*, device: str, **options: Any) -> None:
        os.environ["FORESIFT_DEVICE"] = device
        if device == "gpu":
            from foresift.views.runtime import require_gpu

            require_gpu()
        command(**options)

    own = inspect.signature(command, eval_str=True)
    option = inspect.Parameter("device", inspect.Parameter.KEYWORD_ONLY, default="auto", annotation=_Device)
    on_device.__signature__ = own.replace(parameters=[*own.parameters.values(), option])  # type: ignore[attr-defined]
    return on_device


def layout_keys(
    columns: list[str] | None = None,
    folders: str | None = None,
    keywords: bool = False,
    min_confidence: float | None = None,
    *,
    over: Any = None,
) -> dict[str, Any]:
    """Turn the options that were given into project keys, for `Project.changed` or `Layout`.

    `over` is the project that they will change. Its columns keep the roles that no option names.
    """
    roles: dict[str, str] = {}
    for option in columns or ():
        role, _, name = (part.strip() for part in option.partition("="))
        role = role.lower()
        if not name:
            raise UsageError(f"--column is {option!r}. Write ROLE=NAME, as in --column label=Species.")
        if role in roles and role not in ("features", "ignore"):
            raise UsageError(f"--column names two columns as {role}: {roles[role]!r} and {name!r}. Keep one.")
        roles[role] = f"{roles[role]},{name}" if role in roles else name
    keys = {
        "columns": {**(over.columns if over else {}), **roles} if roles else None,
        "folders": folders,
        "keywords": keywords or None,
        "min_confidence": min_confidence,
    }
    return {key: value for key, value in keys.items() if value is not None}


def check_address(engine: str, address: str | None) -> None:
    if address is not None and engine != "ray":
        raise UsageError("--address names a Ray cluster. Give --engine ray with it.")


def check_model_output(path: Path, overwrite: bool) -> None:
    """A model holds a checksum, so it needs no receipt."""
    from foresift.model.storage import is_model

    Output(path, overwrite, is_ours=is_model)
