"""`foresift train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    data: Annotated[list[Path], Argument(help="Folder trees whose folders name the concepts, or tables.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    project: Annotated[Path | None, Option("--project", "-c", help="The project file.")] = None,
    views: Annotated[str | None, Option(help="Views to use, such as classic,dinov2:112.")] = None,
    unlabelled: Annotated[Path | None, Option(help="More data of the same kind, without labels.")] = None,
    seed: Annotated[int, Option(help="The same data and seed give the same model.")] = 0,
    workers: Annotated[int | None, Option(min=1, help="Threads to use. [default: all cores]")] = None,
) -> None:
    """Train a model on labelled data."""
    from foresift.app.outputs import check_model_output
    from foresift.app.summaries import print_forecast
    from foresift.model.training import train

    check_model_output(output)
    model = train(data, project, views=views, unlabelled=unlabelled, seed=seed, workers=workers)
    model.save(output)
    solvers = " and ".join(dict.fromkeys(stage.solver for stage in model.stages))
    how = "from the given scores" if solvers == "given" else f"by the {solvers} solver"
    print(
        f"Wrote {output}: {len(model.leaves):,} leaves, learned from {model.trained.counts.sum():,} items {how}."
    )
    print_forecast(model.forecast)
