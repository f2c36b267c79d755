"""`foresift label`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from foresift.app import options


def label(
    folder: Annotated[Path, Argument(help="A folder of photos, videos or sounds. It is only read.")],
    work: Annotated[
        Path, Option(metavar="DIR", help="Where the labels, the project and the model are kept.")
    ] = Path("foresift-work"),
    project: Annotated[Path | None, Option("--project", "-c", help="A project file to start from.")] = None,
    concepts: Annotated[
        str | None, Option(metavar="A,B,C", help="Concepts to start with. Write animal/fox to nest one.")
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="DATA", help="Labels that you already have: a folder tree or a table.")
    ] = None,
    column: options.Columns = None,
    folders: options.Folders = None,
    keywords: options.Keywords = False,
    min_confidence: options.MinConfidence = None,
    views: Annotated[str | None, Option(help="Views to use, such as light or classic.")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="The port; 0 takes a free one.")] = 8001,
    browser: Annotated[bool, Option(help="Open the page in a browser, when run from a terminal.")] = True,
) -> None:
    """Label a folder in the browser, and get a measured model."""
    from foresift.app.label.server import Start, serve

    start = Start(
        project, concepts, views, labels, options.layout_keys(column, folders, keywords, min_confidence)
    )
    serve(folder, work, start, port, browser)
