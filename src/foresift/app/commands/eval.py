"""`foresift eval`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    model: Annotated[Path, Argument(help="A model file.")],
    data: Annotated[Path, Argument(help="Labelled data that the model was not trained on.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of tables.")] = False,
    strategies: Annotated[bool, Option("--strategies", help="Set all strategies side by side.")] = False,
    workers: Annotated[int | None, Option(min=1, help="Threads to use. [default: all cores]")] = None,
) -> None:
    """Measure a model's cost, precision and recall on labelled data."""
    from foresift.app.summaries import print_evaluation
    from foresift.app.tables import print_json
    from foresift.model.comparison import compare_strategies
    from foresift.model.model import load

    evaluation = load(model).evaluate(data, thorough=strategies, workers=workers)
    result = evaluation.to_dict()
    if strategies:
        result["strategies"] = compare_strategies(evaluation)
    (print_json if as_json else print_evaluation)(result)
