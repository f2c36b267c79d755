"""`foresift label`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from foresift.app import options


def label(
    folder: Annotated[
        Path, Argument(metavar="FOLDER", help="Photos, videos or sounds. Nothing in it is changed.")
    ],
    work: Annotated[
        Path, Option(metavar="DIR", help="Where the labels, the project and the model are kept.")
    ] = Path("foresift-work"),
    project: Annotated[
        Path | None, Option("--project", "-c", metavar="FILE", help="A project file to start from.")
    ] = None,
    concepts: Annotated[
        str | None, Option(metavar="A,B,C", help="Concepts to start with. Write animal/fox to nest one.")
    ] = None,
    labels: Annotated[
        Path | None,
        Option(
            metavar="DATA", help="Labels that you already have: a subfolder for each concept, or a table."
        ),
    ] = None,
    column: options.Columns = None,
    folders: options.Folders = None,
    keywords: options.Keywords = False,
    min_confidence: options.MinConfidence = None,
    views: options.Views = None,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The port; 0 takes a free one.")] = 8001,
    browser: Annotated[bool, Option(help="Open the page in a browser, when run from a terminal.")] = True,
) -> None:
    """Label a folder in the browser, with a model that learns as you go.

    The page suggests labels, shows how good the model is, and at the end classifies the whole folder. Run the
    command again to go on where you stopped.
    """
    from foresift.app.label.server import Start, serve

    start = Start(
        project, concepts, views, labels, options.layout_keys(column, folders, keywords, min_confidence)
    )
    serve(folder, work, start, port, browser)
