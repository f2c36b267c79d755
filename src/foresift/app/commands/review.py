"""`foresift review`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    model: Annotated[Path, Argument(help="A model file.")],
    sources: Annotated[
        list[str], Argument(metavar="SOURCE...", help="Files, folders or tables that have no labels yet.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The sheet to write, a new .csv file.")],
    count: Annotated[int, Option("--count", "-n", help="How many items to list.")] = 100,
    fps: Annotated[float, Option(help="Frames a second to take from a video.")] = 2.0,
    workers: Annotated[int | None, Option(min=1, help="Threads to use. [default: all cores]")] = None,
) -> None:
    """List the items most worth labelling next, in a sheet that train takes back."""
    import logging

    from foresift.app.outputs import check_writable
    from foresift.model.model import load
    from foresift.report.sheet import excerpt_folder, write_review_sheet

    check_writable(output)
    review = write_review_sheet(load(model), sources, output, count=count, fps=fps, workers=workers)
    if review.errors:
        logging.getLogger(__name__).warning("Items that could not be read: %s.", f"{review.errors:,}")
    unfamiliar = sum(pick.verdict.unfamiliar for pick in review.picks)
    print(
        f"Wrote {output}: {len(review.picks):,} of {review.items:,} items, {unfamiliar:,} of them unfamiliar."
    )
    if (folder := excerpt_folder(output)).exists():
        print(
            f"The chosen parts of videos and long sounds are in {folder}. Keep that folder beside the sheet."
        )
    print("Fill in its label column, then give it to foresift train after your other data.")
