"""The commands that make models: `init`, `train` and `tune`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from foresift.app import options
from foresift.outputs import Output, never

Concepts = Annotated[
    str | None,
    Option(metavar="A,B,C", help="The concepts' names, such as fox,bird/wren. Pictures need no examples."),
]
ModelOutput = Annotated[Path, Option("--output", "-o", help="The model file to write.")]


def init(
    data: Annotated[
        Path,
        Argument(
            help="Folders that name the concepts, a sheet, or an export such as Camtrap DP, COCO or YOLO."
        ),
    ],
    *,
    output: Annotated[Path, Option("--output", "-o", help="The file to write.")] = Path("project.yaml"),
    overwrite: options.Overwrite = False,
    columns: options.Columns = None,
    folders: options.Folders = None,
    keywords: options.Keywords = False,
    min_confidence: options.MinConfidence = None,
) -> None:
    """Write a commented project file for labelled data."""
    from collections import Counter

    from foresift.project.schema import read_project
    from foresift.project.template import project_template
    from foresift.training.data.dataset import read_dataset
    from foresift.training.data.spans import prepare_spans
    from foresift.views.catalogue import choose_views
    from foresift.views.columns import table_views

    target = Output(output, overwrite, is_ours=never)
    layout = options.layout_keys(columns, folders, keywords, min_confidence)
    project = read_project(layout)
    found = prepare_spans(read_dataset([data], project), project)
    counts = Counter(concept for own in found.truth for concept in own)
    families = dict.fromkeys(
        view.family for view in choose_views(None, found.reading.kind, table_views(found.examples))
    )
    target.write(project_template(found.taxonomy, counts, list(families), layout).encode())
    print(
        f"Wrote {output} with {len(found.taxonomy.leaves):,} leaves. Edit it, then give it to `foresift train` with -c."
    )


def train(
    data: Annotated[
        list[Path] | None,
        Argument(
            metavar="[DATA]...",
            help="Folders that name the concepts, a sheet, or an export such as Camtrap DP, COCO or YOLO.",
        ),
    ] = None,
    *,
    output: ModelOutput,
    overwrite: options.Overwrite = False,
    project: Annotated[Path | None, Option("--project", "-c", help="The project file.")] = None,
    concepts: Concepts = None,
    views: Annotated[str | None, Option(help="Views to use, such as light or classic,mobilenet.")] = None,
    unlabelled: Annotated[Path | None, Option(help="More data of the same kind, without labels.")] = None,
    columns: options.Columns = None,
    folders: options.Folders = None,
    keywords: options.Keywords = False,
    min_confidence: options.MinConfidence = None,
    window: Annotated[
        float | None, Option(metavar="S", help="Seconds of sound in an item. [default: to suit the calls]")
    ] = None,
    hop: Annotated[float | None, Option(metavar="S", help="Seconds from one window to the next.")] = None,
    seed: Annotated[int, Option(help="The same data and seed give the same model.")] = 0,
    workers: options.Threads = None,
    engine: options.Engine = "local",
    address: options.Address = None,
) -> None:
    """Train a model on labelled data, on the names of concepts, or on both."""
    import foresift
    from foresift.app.summaries import print_forecast
    from foresift.project.schema import read_project
    from foresift.tree import NONE

    options.check_model_output(output, overwrite)
    keys = options.layout_keys(columns, folders, keywords, min_confidence, over=read_project(project))
    options.check_address(engine, address)
    with ExitStack() as stack:
        if engine == "ray":
            from foresift.engines.ray.extraction import extract_on_ray

            keys["extract"] = stack.enter_context(extract_on_ray(address, workers))
        model = foresift.train(
            data,
            project,
            concepts=concepts,
            views=views,
            unlabelled=unlabelled,
            window=window,
            hop=hop,
            seed=seed,
            workers=workers,
            **keys,
        )
    model.save(output)
    solvers = [
        solver for solver in dict.fromkeys(stage.solver for stage in model.stages) if solver != "words"
    ]
    how = "from the given scores" if solvers == ["given"] else f"by the {' and '.join(solvers)} solver"
    items = round(model.trained.counts.sum())
    learned = (
        f"learned from {items:,} {'labels' if model.trained.several else 'items'} {how}"
        if items and solvers
        else "given by words"
    )
    leaves = sum(leaf != NONE for leaf in model.leaves)
    print(f"Wrote {output}: {leaves:,} {'leaf' if leaves == 1 else 'leaves'}, {learned}.")
    print_forecast(model)


def tune(
    model: Annotated[Path, Argument(help="A model file.")],
    *,
    output: ModelOutput,
    overwrite: options.Overwrite = False,
    project: Annotated[
        Path | None, Option("--project", "-c", help="A project file, which replaces the model's own.")
    ] = None,
    on: Annotated[
        Path | None,
        Option(metavar="SOURCE", help="Unlabelled items of the real stream, to tune and forecast for."),
    ] = None,
    strategy: Annotated[str | None, Option(help="auto, myopic, foresighted, centralized or exact.")] = None,
    budget: Annotated[
        str | None, Option(help="The mean compute: a time such as 40ms, or a share of all views; 1 lifts it.")
    ] = None,
    scoring: Annotated[str | None, Option(help="joint or local.")] = None,
    depth: Annotated[int | None, Option(min=0, help="How many levels a foresighted gate looks down.")] = None,
    columns: options.Columns = None,
    folders: options.Folders = None,
    keywords: options.Keywords = False,
    min_confidence: options.MinConfidence = None,
) -> None:
    """Apply new costs, targets, a strategy or a budget to a model, with no labels and no training."""
    from foresift.api.model import load
    from foresift.app.summaries import print_forecast
    from foresift.app.tables import print_table
    from foresift.project.schema import read_project

    options.check_model_output(output, overwrite)
    coalitions, old = None if depth is None else {"default": depth}, load(model)
    single = {"strategy": strategy, "budget": budget, "scoring": scoring, "coalitions": coalitions}
    keys = {key: value for key, value in single.items() if value is not None}
    given = read_project(project)
    keys |= options.layout_keys(
        columns, folders, keywords, min_confidence, over=given if given.columns else old.project
    )
    tuned = old.tune(project, on=on, **keys)
    tuned.save(output)
    print(f"Wrote {output}.")
    before, after = (
        _settings(each.project.model_dump(mode="json", exclude_none=True)) for each in (old, tuned)
    )
    changed = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    if changed:
        rows = [(key, before.get(key, "not set"), after.get(key, "not set")) for key in changed]
        print_table(("Setting", "Was", "Now"), rows, left=3)
        print()
    if any(key.startswith(("costs.", "shares.")) for key in changed):
        print("The costs or shares have changed, so the figures below do not compare with the earlier ones.")
    print_forecast(tuned)


def _settings(project: dict[str, Any]) -> dict[str, str]:
    """A project as text, with one entry for each key, or for each name under a key."""

    def text(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(
                key if own is True else f"{key} {text(own)}" for key, own in value.items() if own is not False
            )
        if isinstance(value, float):
            return f"{value:g}"
        return value if isinstance(value, str) else json.dumps(value)

    flat: dict[str, str] = {}
    for key, value in project.items():
        named = (
            {f"{key}.{name}": own for name, own in value.items()} if isinstance(value, dict) else {key: value}
        )
        flat |= {name: text(own) for name, own in named.items()}
    return flat
