"""`foresift eval`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    model: Annotated[Path, Argument(help="A model file.")],
    data: Annotated[Path, Argument(help="Labelled data that the model was not trained on.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of tables.")] = False,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write a report, as one self-contained page.")
    ] = None,
    strategies: Annotated[
        bool, Option("--strategies", help="Set all strategies and a flat baseline side by side.")
    ] = False,
    workers: Annotated[int | None, Option(min=1, help="Threads to use. [default: all cores]")] = None,
) -> None:
    """Measure a model's cost, precision and recall on labelled data."""
    import logging

    from foresift.app.outputs import check_writable
    from foresift.app.summaries import print_evaluation
    from foresift.app.tables import print_json
    from foresift.model.model import load

    if report:
        from foresift.report.page import check_replaceable, write_report

        check_writable(report)
        check_replaceable(report)
    evaluation = load(model).evaluate(data, thorough=strategies or bool(report), workers=workers)
    result = evaluation.to_dict()
    findings = write_report(evaluation, report, workers=workers) if report else None
    if strategies:
        from foresift.model.comparison import compare

        comparison = findings.comparison if findings else compare(evaluation, workers)
        result["strategies"] = [rival.to_dict() for rival in comparison.rivals]
    (print_json if as_json else print_evaluation)(result)
    if report:
        logging.getLogger(__name__).info("Wrote %s.", report)
