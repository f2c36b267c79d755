"""The commands that look into a model: `eval`, `info` and `review`."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from foresift.app import options
from foresift.outputs import Output

log = logging.getLogger(__name__)


def evaluate(
    model: options.ModelFile,
    data: Annotated[
        Path,
        Argument(
            metavar="DATA",
            help="Labelled data that the model was not trained on, in any form that train reads.",
        ),
    ],
    *,
    as_json: options.AsJson = False,
    report: Annotated[
        Path | None,
        Option(metavar="FILE.html", help="Also write a report, with plots and the worst mistakes."),
    ] = None,
    overwrite: options.Overwrite = False,
    strategies: Annotated[
        bool,
        Option("--strategies", help="Compare the ways to choose thresholds, and plain logistic regression."),
    ] = False,
    workers: options.Threads = None,
    columns: options.Columns = None,
    folders: options.Folders = None,
    keywords: options.Keywords = False,
    min_confidence: options.MinConfidence = None,
) -> None:
    """Measure a model's cost, precision and recall on labelled data."""
    from foresift.api.model import load
    from foresift.app.summaries import print_evaluation
    from foresift.app.tables import print_json

    if report:
        from foresift.report.page import write_report

        Output(report, overwrite, inputs=[model, data])
    loaded = load(model)
    options.collect_seldom()
    layout = options.layout_keys(columns, folders, keywords, min_confidence, over=loaded.project)
    evaluation = loaded.evaluate(data, thorough=strategies or bool(report), workers=workers, **layout)
    findings = write_report(evaluation, report, workers=workers, overwrite=overwrite) if report else None
    result = findings.result if findings else evaluation.to_dict()
    if strategies:
        from foresift.evaluation.comparison import compare

        comparison = findings.comparison if findings else compare(evaluation, workers)
        result["strategies"] = [rival.to_dict() for rival in comparison.rivals]
    if as_json:
        print_json(result)
    else:
        print_evaluation(result, loaded)
    if report:
        log.info("Wrote %s.", report)


def info(
    model: options.ModelFile,
    as_json: options.AsJson = False,
) -> None:
    """Show a model's concepts, forecast and speed."""
    from foresift.api.model import load
    from foresift.app.summaries import print_description
    from foresift.app.tables import print_json
    from foresift.evaluation.description import describe

    if as_json:
        print_json(describe(load(model)))
    else:
        print_description(load(model))


def review(
    model: options.ModelFile,
    sources: Annotated[
        list[str], Argument(metavar="SOURCE", help="Files, folders or tables that have no labels yet.")
    ],
    *,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.csv", help="The sheet to write.")],
    count: Annotated[int, Option("--count", "-n", metavar="N", help="How many items to list.")] = 100,
    blanks: Annotated[
        bool | None,
        Option(
            help="List evenly spread photos, whose labels show which blanks are safe to drop. "
            "[default: while a model with the concept empty has no such labels]"
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    fps: options.Fps = 2.0,
    workers: options.Threads = None,
    columns: options.Columns = None,
    folders: options.Folders = None,
    keywords: options.Keywords = False,
    min_confidence: options.MinConfidence = None,
) -> None:
    """List the items most worth labelling next, in a spreadsheet.

    Fill in its label column, then give it to `foresift train` after your other data.
    """
    from foresift.api.model import load
    from foresift.review.sheet import excerpt_folder, write_review_sheet

    loaded = load(model)
    options.collect_seldom()
    layout = options.layout_keys(columns, folders, keywords, min_confidence, over=loaded.project)
    review = write_review_sheet(
        loaded,
        sources,
        output,
        count=count,
        blanks=blanks,
        fps=fps,
        workers=workers,
        overwrite=overwrite,
        **layout,
    )
    if review.errors:
        log.warning("Items that could not be read: %s.", f"{review.errors:,}")
    unfamiliar = sum(pick.verdict.unfamiliar for pick in review.picks)
    print(
        f"Wrote {output}: {len(review.picks):,} of {review.items:,} items, {unfamiliar:,} of them unfamiliar."
    )
    if (folder := excerpt_folder(output)).exists():
        print(f"The chosen frames, windows and crops are in {folder}. Keep that folder beside the sheet.")
    print("Fill in its label column, then give it to foresift train after your other data.")
    if review.blanks:
        print("Label every row. They are evenly spread checks, which show how many blanks are safe to drop.")
