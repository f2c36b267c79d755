"""`foresift.export`: check the request, and hand the results to one format's writer."""

from __future__ import annotations

import logging
import math
import os
from contextlib import closing
from pathlib import Path

from foresift.errors import UsageError, suggest
from foresift.exports.megadetector import write_megadetector
from foresift.exports.raven import write_raven
from foresift.exports.results import Results
from foresift.exports.table import check_ending, write_table
from foresift.exports.xmp import write_xmp
from foresift.records import is_output

log = logging.getLogger(__name__)

_WRITERS = {"table": write_table, "megadetector": write_megadetector, "raven": write_raven}
_ENDINGS = {"table": ".table.csv", "megadetector": ".megadetector.json", "raven": ".raven"}
FORMATS = (*_WRITERS, "xmp")


def export(
    verdicts: str | os.PathLike[str],
    to: str = "table",
    output: str | os.PathLike[str] | None = None,
    gap: float | None = None,
) -> Path:
    """Write the verdicts in a JSON Lines or CSV file from `run` in another format. Give the file or folder written.

    `to` is `table`, `megadetector`, `raven` or `xmp`. `output` is a file for the first two and a folder for the
    others; by default it lies beside the verdicts, and sidecars beside their photos. `gap` is the seconds that may
    lie within one sequence of a table, or within one selection for Raven.
    """
    source = Path(verdicts)
    if to not in FORMATS:
        raise UsageError(f"Cannot export to {to!r}.{suggest(to, FORMATS)}")
    if gap is not None and to not in ("table", "raven"):
        raise UsageError(f"A gap has no meaning for {to}. It is for table and raven.")
    if gap is not None and not 0 <= gap < math.inf:
        raise UsageError(f"The gap is {gap}. Give a number of seconds from 0.")
    target = Path(output) if output is not None else source.parent / (source.stem + _ENDINGS.get(to, ""))
    if to != "xmp" or output is not None:
        _check_output(target, to)
    with closing(Results(source)) as results:
        if target.is_file() and any(map(target.samefile, results.inputs)):
            raise UsageError(
                f"The output {target} is an input of the run or of this export. Choose another name."
            )
        if to != "xmp":
            log.info("%s", _WRITERS[to](results, target, gap))
            return target
        log.info("%s", write_xmp(results, None if output is None else target))
        return Path(results.root) if output is None else target


def _check_output(target: Path, to: str) -> None:
    if to in ("raven", "xmp"):
        if target.exists() and not target.is_dir():
            raise UsageError(f"{target} is a file, but {to} writes one file for each input. Give a folder.")
        return
    if target.is_dir():
        raise UsageError(f"{target} is a folder. Give the name of a file to write.")
    if to == "table":
        check_ending(target)
    elif target.suffix.lower() != ".json":
        raise UsageError(f"The output {target} must end in .json.")
    if target.is_file():
        with target.open("rb") as file:
            if is_output(file.readline(2**20)):
                raise UsageError(f"{target} holds verdicts, so it is not replaced. Choose another name.")
