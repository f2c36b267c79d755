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
    Option(
        metavar="A,B,C",
        help="What to sort into, such as deer,bird/wren,empty. For pictures, names are enough.",
    ),
]
ModelOutput = Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")]
_LABELLED = (
    "Labelled data: a folder with a subfolder for each concept, a table with labels, or another program's "
    "export, such as Camtrap DP, COCO or YOLO."
)


def init(
    data: Annotated[
        Path,
        Argument(metavar="DATA", help=_LABELLED),
    ],
    *,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")] = Path(
        "project.yaml"
    ),
    overwrite: options.Overwrite = False,
    columns: options.Columns = None,
    folders: options.Folders = None,
    keywords: options.Keywords = False,
    min_confidence: options.MinConfidence = None,
) -> None:
    """Write a project file, in which you set costs and targets.

    It lists the concepts of your data, and has a comment on each setting.
    """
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
        f"Wrote {output} with {len(found.taxonomy.leaves):,} concepts. "
        "Edit it, then give it to `foresift train` with -c."
    )


def train(
    data: Annotated[
        list[Path] | None,
        Argument(metavar="DATA", help=_LABELLED),
    ] = None,
    *,
    output: ModelOutput,
    overwrite: options.Overwrite = False,
    project: Annotated[
        Path | None,
        Option("--project", "-c", metavar="FILE", help="A project file, with concepts, costs and targets."),
    ] = None,
    concepts: Concepts = None,
    unlabelled: Annotated[
        Path | None,
        Option(metavar="DATA", help="Items like those that you will sort, for the model to adapt to."),
    ] = None,
    views: options.Views = None,
    columns: options.Columns = None,
    folders: options.Folders = None,
    keywords: options.Keywords = False,
    min_confidence: options.MinConfidence = None,
    window: Annotated[
        float | None,
        Option(metavar="S", help="Cut sound into windows of S seconds. [default: to suit the calls]"),
    ] = None,
    hop: Annotated[float | None, Option(metavar="S", help="Seconds from one window to the next.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The same data and seed give the same model.")] = 0,
    workers: options.Threads = None,
    engine: options.Engine = "local",
    address: options.Address = None,
) -> None:
    """Make a model from labelled data, from names alone, or both.

    \b
    foresift train labelled/ -o m.sift
    foresift train --concepts animal,person,empty --unlabelled photos/ -o m.sift
    """
    import foresift
    from foresift.app.summaries import outline, print_forecast, print_next_steps
    from foresift.project.schema import read_project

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
    print(f"Wrote {output}: {outline(model)}.")
    print_forecast(model)
    print_next_steps(model, output)


def tune(
    model: options.ModelFile,
    *,
    output: ModelOutput,
    overwrite: options.Overwrite = False,
    project: Annotated[
        Path | None, Option("--project", "-c", metavar="FILE", help="A project file with the new settings.")
    ] = None,
    on: Annotated[
        Path | None,
        Option(metavar="SOURCE", help="Adjust the model and its forecast to these unlabelled items."),
    ] = None,
    budget: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="The most compute for an average item: a time such as 40ms, or a share of the full compute "
            "such as 0.3. 1 removes the budget.",
        ),
    ] = None,
    strategy: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="How to choose thresholds: auto (suits most uses), myopic, foresighted, centralized or exact.",
        ),
    ] = None,
    scoring: Annotated[
        str | None,
        Option(
            metavar="NAME", help="joint (suits most uses), or local: each node of the tree decides alone."
        ),
    ] = None,
    depth: Annotated[
        int | None,
        Option(min=0, metavar="N", help="For foresighted: how many levels of the tree to look ahead."),
    ] = None,
    columns: options.Columns = None,
    folders: options.Folders = None,
    keywords: options.Keywords = False,
    min_confidence: options.MinConfidence = None,
) -> None:
    """Give a model new costs, targets or a compute budget.

    This needs no labels and no training. `foresift info` shows what each budget would cost in mistakes.

    \b
    foresift tune m.sift --budget 70ms -o fast.sift
    """
    from foresift.api.model import load
    from foresift.app.summaries import print_forecast, print_next_steps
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
    print_next_steps(tuned, output)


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
