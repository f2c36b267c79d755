"""`foresift.export`: check the request, and hand the results to one format's writer."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from foresift.errors import ForesiftError, UsageError, suggest
from foresift.exports.camtrap import write_camtrap
from foresift.exports.clips import write_clips
from foresift.exports.megadetector import write_megadetector
from foresift.exports.raven import write_raven
from foresift.exports.results import Results
from foresift.exports.sheets import SHEET_ENDINGS
from foresift.exports.table import write_table
from foresift.exports.visits import write_visits
from foresift.exports.xmp import write_xmp
from foresift.files import PathLike, as_paths
from foresift.outputs import Output

log = logging.getLogger(__name__)


class _Format(NamedTuple):
    """`write` takes the results, the output and those of its `options` that were given, and gives a summary.

    `suffix` makes the default name. An output with no `endings` is a folder.
    """

    write: Callable[..., str]
    suffix: str
    endings: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    takes_events: bool = True


_FORMATS = {
    "table": _Format(write_table, ".table.csv", SHEET_ENDINGS, ("gap",)),
    "visits": _Format(write_visits, ".visits.csv", SHEET_ENDINGS, ("gap", "deployments")),
    "camtrap-dp": _Format(
        write_camtrap, ".camtrap-dp", options=("gap", "deployments", "about"), takes_events=False
    ),
    "clips": _Format(write_clips, ".clips", options=("gap",)),
    "megadetector": _Format(write_megadetector, ".megadetector.json", (".json",), takes_events=False),
    "raven": _Format(write_raven, ".raven", options=("gap",)),
    "xmp": _Format(write_xmp, "", takes_events=False),
}


def export(
    verdicts: PathLike | Sequence[PathLike],
    to: str = "table",
    output: PathLike | None = None,
    gap: float | None = None,
    *,
    deployments: PathLike | None = None,
    about: PathLike | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the verdicts or events of one or more runs in another format. Give the file or folder written.

    The arguments are those of `foresift export`. By default the output lies beside the first verdicts, and XMP
    sidecars beside their photos.
    """
    sources = list(map(Path, as_paths(verdicts)))
    if to not in _FORMATS:
        raise UsageError(f"Cannot export to {to!r}.{suggest(to, _FORMATS)}")
    if not sources:
        raise UsageError("Give the verdicts to export.")
    form, given = _FORMATS[to], {"gap": gap, "deployments": deployments, "about": about and Path(about)}
    options = _checked_options(to, given)
    target = None
    if output is not None or form.suffix:
        path = Path(output) if output is not None else sources[0].parent / (sources[0].stem + form.suffix)
        if form.endings and path.suffix.lower() not in form.endings and not path.is_dir():
            raise UsageError(f"The output {path} must end in {' or '.join(form.endings)}.")
        target = Output(path, overwrite, folder=not form.endings, inputs=[*sources, deployments, about])
    with closing(Results(sources)) as results:
        if "is_event" in results.keys and not form.takes_events:
            raise ForesiftError(
                f"{results.name} holds events, and {to} needs a verdict on every file. Run without --events."
            )
        log.info("%s", form.write(results, target, **options))
        if target and not form.endings:
            target.path.mkdir(parents=True, exist_ok=True)  # Even if there was nothing to put in it.
        return target.path if target else Path(results.root)


def _checked_options(to: str, given: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in given.items() if value is not None}
    for name in options.keys() - _FORMATS[to].options:
        others = ", ".join(other for other, form in _FORMATS.items() if name in form.options)
        raise UsageError(f"--{name} has no meaning for {to}. It is for {others}.")
    if not 0 <= options.get("gap", 0) < math.inf:
        raise UsageError(f"The gap is {options['gap']}. Give a number of seconds from 0.")
    return options
