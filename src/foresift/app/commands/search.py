"""`foresift search`."""

import gc
import json
from typing import Annotated

from typer import Argument, Option

from foresift.app import options


def search(
    sources: Annotated[
        list[str], Argument(metavar="SOURCE", help="Photos, videos, folders or tables of files.")
    ],
    text: Annotated[str | None, Option(metavar="WORDS", help="What the photos should show.")] = None,
    like: Annotated[str | None, Option(metavar="PHOTO", help="Find photos like this one.")] = None,
    count: Annotated[int, Option("--count", "-n", min=1, metavar="N", help="How many hits to print.")] = 50,
    sort_into: Annotated[
        str | None, Option(metavar="DIR", help="Also copy the hits' files into a folder.")
    ] = None,
    fps: options.Fps = 1.0,
    workers: options.Threads = None,
) -> None:
    """Find photos and moments of videos, by words or by an example.

    It prints the hits as JSON Lines, best first, and needs no model.

    \b
    foresift search photos/ --text "a red kayak" --sort-into found/
    """
    from foresift.api.search import search as find

    gc.set_threshold(100_000)  # Collecting among a large archive's records would take a quarter of the time.
    for hit in find(sources, text=text, like=like, n=count, fps=fps, sort_into=sort_into, workers=workers):
        print(json.dumps(hit.to_dict()))
