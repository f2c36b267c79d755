"""`foresift export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer


def export(
    verdicts: Annotated[Path, typer.Argument(help="The .jsonl or .csv that run wrote.")],
    to: Annotated[
        Literal["table", "megadetector", "raven", "xmp"], typer.Option(help="The format.")
    ] = "table",
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A .csv, .xlsx, .parquet or .json file, or a folder for raven and xmp. "
            "Default: beside the verdicts, or for xmp beside each photo.",
        ),
    ] = None,
    gap: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="The longest pause within a table's sequence (default 60), or within a Raven selection.",
        ),
    ] = None,
) -> None:
    """Turn verdicts into a table, or into files for Timelapse, Raven, digiKam or Lightroom."""
    from foresift.exports.export import export

    export(verdicts, to, output, gap)
