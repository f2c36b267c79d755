"""`foresift export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from foresift.app import options


def export(
    verdicts: Annotated[
        list[Path],
        Argument(metavar="VERDICTS", help="Verdicts or events: the .jsonl or .csv that run wrote."),
    ],
    to: Annotated[
        Literal["table", "visits", "camtrap-dp", "clips", "megadetector", "raven", "xmp"],
        Option(
            metavar="FORMAT",
            help="table (a row for each item), visits (a row for each independent detection), camtrap-dp, "
            "clips (a video of each event), megadetector (for Timelapse), raven, or xmp (keywords for digiKam).",
        ),
    ] = "table",
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="PATH",
            help="For table and visits, a .csv, .xlsx or .parquet file. For megadetector, a .json file. Otherwise a "
            "folder. [default: beside the verdicts; for xmp, beside each photo]",
        ),
    ] = None,
    gap: Annotated[
        float | None,
        Option(
            metavar="S",
            help="A pause of over S seconds begins a new visit, sequence, clip or Raven selection. "
            "[default: 1800 for visits, 60 for sequences, 2 for clips]",
        ),
    ] = None,
    deployments: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="For visits and camtrap-dp: when and where each camera was out, as a table with the columns group, "
            "start, end, latitude, longitude and timezone.",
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
    """Turn run's verdicts into a table, or files for other programs.

    \b
    foresift export verdicts.jsonl --to table -o results.xlsx
    """
    from foresift.exports.export import export

    export(verdicts, to, output, gap, deployments=deployments, about=about, overwrite=overwrite)
