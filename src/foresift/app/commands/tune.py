"""`foresift tune`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    model: Annotated[Path, Argument(help="A model file.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    project: Annotated[
        Path | None, Option("--project", "-c", help="A project file, which replaces the model's own.")
    ] = None,
    strategy: Annotated[str | None, Option(help="auto, myopic, foresighted, centralized or exact.")] = None,
    budget: Annotated[
        float | None, Option(help="The most compute, as a share of all views; 1 lifts it.")
    ] = None,
    scoring: Annotated[str | None, Option(help="joint or local.")] = None,
    depth: Annotated[int | None, Option(min=0, help="How many levels a foresighted gate looks down.")] = None,
) -> None:
    """Apply new costs, targets, a strategy or a budget to a model, with no data and no training."""
    from foresift.app.outputs import check_model_output
    from foresift.app.summaries import print_forecast
    from foresift.model.model import load

    check_model_output(output)
    coalitions = None if depth is None else {"default": depth}
    options = {"strategy": strategy, "budget": budget, "scoring": scoring, "coalitions": coalitions}
    tuned = load(model).tune(project, **{key: value for key, value in options.items() if value is not None})
    tuned.save(output)
    print(f"Wrote {output}.")
    print_forecast(tuned.forecast)
