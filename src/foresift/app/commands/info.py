"""`foresift info`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    model: Annotated[Path, Argument(help="A model file.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of tables.")] = False,
) -> None:
    """Describe a model: its leaves, nodes, stages, view weights, and cost against compute."""
    from foresift.app.summaries import print_description
    from foresift.app.tables import print_json
    from foresift.model.description import describe
    from foresift.model.model import load

    (print_json if as_json else print_description)(describe(load(model)))
