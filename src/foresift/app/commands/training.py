"""The commands that make models: `init`, `train` and `tune`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def init(
    data: Annotated[Path, Argument(help="A folder tree whose folders name the concepts, or a table.")],
    output: Annotated[Path, Option("--output", "-o", help="The file to write.")] = Path("project.yaml"),
) -> None:
    """Write a commented project file for labelled data."""
    from collections import Counter

    from foresift.errors import UsageError
    from foresift.files import write_atomically
    from foresift.project.template import project_template
    from foresift.sources.labelled import read_labelled
    from foresift.training.labels import match_labels
    from foresift.tree import Taxonomy
    from foresift.views.catalogue import choose_views, table_columns

    if output.exists():
        raise UsageError(
            f"{output} exists, and may hold your edits. Delete it, or give another name with -o."
        )
    labelled = read_labelled(data)
    taxonomy = Taxonomy.from_labels(label for example in labelled.examples for label in example.labels)
    counts = Counter(concept for own in match_labels(labelled.examples, taxonomy) for concept in own)
    families = dict.fromkeys(
        view.family for view in choose_views(None, labelled.kind, table_columns(labelled))
    )
    write_atomically(output, project_template(taxonomy, counts, list(families)).encode())
    print(
        f"Wrote {output} with {len(taxonomy.leaves):,} leaves. Edit it, then give it to `foresift train` with -c."
    )


def train(
    data: Annotated[list[Path], Argument(help="Folder trees whose folders name the concepts, or tables.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    project: Annotated[Path | None, Option("--project", "-c", help="The project file.")] = None,
    views: Annotated[str | None, Option(help="Views to use, such as classic,dinov2:112.")] = None,
    unlabelled: Annotated[Path | None, Option(help="More data of the same kind, without labels.")] = None,
    seed: Annotated[int, Option(help="The same data and seed give the same model.")] = 0,
    workers: Annotated[int | None, Option(min=1, help="Threads to use. [default: all cores]")] = None,
) -> None:
    """Train a model on labelled data."""
    import foresift
    from foresift.app.commands.outputs import check_model_output
    from foresift.app.summaries import print_forecast

    check_model_output(output)
    model = foresift.train(data, project, views=views, unlabelled=unlabelled, seed=seed, workers=workers)
    model.save(output)
    solvers = " and ".join(dict.fromkeys(stage.solver for stage in model.stages))
    how = "from the given scores" if solvers == "given" else f"by the {solvers} solver"
    print(
        f"Wrote {output}: {len(model.leaves):,} leaves, learned from {model.trained.counts.sum():,} items {how}."
    )
    print_forecast(model.forecast)


def tune(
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
    from foresift.app.commands.outputs import check_model_output
    from foresift.app.summaries import print_forecast
    from foresift.model.model import load

    check_model_output(output)
    coalitions = None if depth is None else {"default": depth}
    options = {"strategy": strategy, "budget": budget, "scoring": scoring, "coalitions": coalitions}
    tuned = load(model).tune(project, **{key: value for key, value in options.items() if value is not None})
    tuned.save(output)
    print(f"Wrote {output}.")
    print_forecast(tuned.forecast)
