"""`foresift export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from foresift.app import options


def export(
    verdicts: Annotated[
        list[Path],
        Argument(metavar="VERDICTS...", help="Verdicts or events: the .jsonl or .csv that run wrote."),
    ],
    to: Annotated[
        Literal["table", "visits", "camtrap-dp", "clips", "megadetector", "raven", "xmp"],
        Option(help="The format."),
    ] = "table",
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A .csv, .xlsx or .parquet file for table and visits, a .json file for megadetector, and else a "
            "folder. [default: beside the verdicts; for xmp, beside each photo]",
        ),
    ] = None,
    gap: Annotated[
        float | None,
        Option(
            metavar="S",
            help="The pause that parts two visits (default 1800), sequences (60), clips or Raven selections.",
        ),
    ] = None,
    deployments: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="For visits and camtrap-dp: a table with group, start, end, latitude, longitude and timezone.",
        ),
    ] = None,
    about: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="For camtrap-dp: a YAML file with the project, contributors and scientific names.",
        ),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn verdicts into a table, visits, a Camtrap DP, clips, or files for Timelapse, Raven and digiKam."""
    from foresift.exports.export import export

    export(verdicts, to, output, gap, deployments=deployments, about=about, overwrite=overwrite)
