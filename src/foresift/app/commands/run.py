"""`foresift run`."""

import logging
import os
import shlex
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from foresift.app import options

if TYPE_CHECKING:
    from foresift.stream.options import RunOptions
    from foresift.stream.run import Outcome

log = logging.getLogger(__name__)


def run(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model file from train or tune.")],
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE",
            help="Files, folders or tables; a camera, rtsp://HOST/PATH; or a broker, redis://HOST:PORT/STREAM or "
            "kafka://HOST:PORT/TOPIC.",
        ),
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .jsonl or .csv file, or a broker's address. [default: standard output]",
        ),
    ] = None,
    sort_into: Annotated[
        str | None, typer.Option(metavar="DIR", help="Also copy each file into DIR, under its label.")
    ] = None,
    copy: Annotated[bool, typer.Option("--copy", help="With --sort-into, make copies: the default.")] = False,
    link: Annotated[bool, typer.Option("--link", help="With --sort-into, make symbolic links.")] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on where an earlier run stopped, and take new files.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an output that exists.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep classifying new files in the folders.")
    ] = False,
    one_label: Annotated[bool, typer.Option("--one-label", help="Give at most one label per item.")] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the scores and thresholds that led to each verdict.")
    ] = False,
    summary: Annotated[
        str | None, typer.Option(metavar="FILE.json", help="Also write the closing summary as JSON.")
    ] = None,
    fps: options.Fps = 2.0,
    no_reuse: Annotated[
        bool, typer.Option("--no-reuse", help="Classify every frame of video, even if nothing has changed.")
    ] = False,
    window: Annotated[
        float | None,
        typer.Option(metavar="S", help="Cut sound into windows of S seconds. [default: the model's]"),
    ] = None,
    hop: Annotated[
        float | None, typer.Option(metavar="S", help="Seconds from one window of sound to the next.")
    ] = None,
    zone: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=X,Y,W,H",
            help="Classify only this part of the picture, in fractions from its top left: "
            "lawn=0,0.5,1,0.5 is the lower half. Repeatable.",
        ),
    ] = None,
    events: Annotated[
        bool,
        typer.Option(
            "--events",
            help="Write one line for each appearance of a label, with its start and end, in place of verdicts.",
        ),
    ] = False,
    min_duration: Annotated[
        float | None,
        typer.Option(
            metavar="S", help="Drop events shorter than S seconds. [default: with --notify, two frames]"
        ),
    ] = None,
    cool_down: Annotated[
        float | None,
        typer.Option(metavar="S", help="End an event after S seconds without its label. [default: 2]"),
    ] = None,
    snapshots: Annotated[
        str | None, typer.Option(metavar="DIR", help="Save the best frame of each event there.")
    ] = None,
    notify: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL", help="Tell a webhook or mqtt://HOST:PORT/TOPIC when an event starts and ends."
        ),
    ] = None,
    column: options.Columns = None,
    min_confidence: options.MinConfidence = None,
    # Taken so that one set of layout options fits every command. A run reads no labels, and ignores these two.
    folders: Annotated[str | None, typer.Option(hidden=True)] = None,
    keywords: Annotated[bool, typer.Option("--keywords", hidden=True)] = False,
    adapt: Annotated[
        bool, typer.Option("--adapt", help="Adjust the thresholds as concepts get more or less common.")
    ] = False,
    feedback: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="With --adapt, learn from this table of true labels, with the columns id and label.",
        ),
    ] = None,
    metrics: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT", help="Serve Prometheus metrics, by default to this machine only."
        ),
    ] = None,
    workers: options.Processes = None,
    engine: options.Engine = "local",
    address: options.Address = None,
    placement: Annotated[
        Literal["replicas", "nodes"],
        typer.Option(
            help="With --engine ray: the whole model in each worker, or one worker for each node of its tree."
        ),
    ] = "replicas",
    pin: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NODE=RESOURCE",
            help="With --placement nodes: run a node on machines that have this Ray resource.",
        ),
    ] = None,
) -> None:
    """Classify files, cameras or broker messages with a model.

    It writes a verdict for each item: each photo, frame of video, window of sound or row of a table.

    \b
    foresift run m.sift photos/ -o verdicts.jsonl --sort-into sorted/
    """
    from foresift.sources.zones import parse_zones
    from foresift.stream.options import RunOptions

    wanted = RunOptions(
        model,
        tuple(sources),
        output=None if output == "-" else output,
        resume=resume,
        overwrite=overwrite,
        workers=workers,
        fps=fps,
        reuse=not no_reuse,
        watch=watch,
        events=events,
        zones=parse_zones(zone or ()),
        snapshots=snapshots,
        notify=tuple(notify or ()),
        min_duration=min_duration,
        cool_down=cool_down,
        explain=explain,
        one_label=one_label,
        sort_into=sort_into,
        copy=copy,
        link=link,
        summary=summary,
        window=window,
        hop=hop,
        columns=options.layout_keys(column).get("columns", {}),
        min_confidence=min_confidence,
        adapt=adapt,
        feedback=feedback,
        metrics=metrics,
        engine=engine,
        placement=placement,
        address=address,
        pins=tuple(pin or ()),
    )
    caught = _catch_signals()
    try:
        outcome = _run(wanted, stopping=lambda: bool(caught))
    except BrokenPipeError:  # As with `| head`: the reader has all that it wants.
        return
    _summarise(outcome)
    if outcome.finished and outcome.lanes:
        _say_where(wanted)
    if not outcome.finished and not any(lane.source.endless for lane in outcome.lanes):
        log.info("Stopped before the end.%s", " Give --resume to go on." if wanted.output else "")
        raise typer.Exit(128 + caught[0])


def _run(wanted: "RunOptions", stopping: Callable[[], bool]) -> "Outcome":
    from foresift.cores import usable_cores
    from foresift.processes import head_start

    workers = (wanted.workers or usable_cores()) if wanted.engine == "local" else 0
    with head_start(workers, "foresift.model.model") as launched:
        from foresift.stream import run as streaming

        options.collect_seldom()
        return streaming.run(wanted, stopping, launched)


def _catch_signals() -> list[int]:
    """Note the first Ctrl-C or SIGTERM in the list. A second ends the process at once, which is safe."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)

    def note(number: int, _frame: object) -> None:
        caught.append(number)
        if os.isatty(2):
            os.write(2, b"\nStopping after the items under way. Ctrl-C again stops at once.\n")
        for each in numbers:
            signal.signal(each, signal.SIG_DFL)

    for number in numbers:
        signal.signal(number, note)
    return caught


def _summarise(outcome: "Outcome") -> None:
    from foresift.errors import ForesiftError
    from foresift.stream.summary import describe

    tally = outcome.tally
    parts = [f"{_counted(tally.items, 'item')}, {_counted(tally.errors, 'error')}"]
    if outcome.fresh < tally.items:
        parts.append(f"{outcome.fresh:,} since resuming")
    if tally.reused:
        parts.append(f"{_counted(tally.reused, 'unchanged frame')} reused")
    if outcome.lanes:
        log.info("%s; %.1f s.", "; ".join(parts), outcome.seconds)
    else:
        log.info("Nothing to do: this run has finished, with %s.", _counted(tally.items, "item"))
    for line in describe(outcome.summary):
        log.info("%s", line)
    for lane in outcome.lanes:
        if lane.source.backlog:
            counts = lane.received, lane.received - lane.dropped, lane.dropped
            log.info("%s: received %d, processed %d, dropped %d.", lane.source.name, *counts)
    if tally.first_error is not None:
        log.info("The first error is at %s", tally.first_error)
    for warning in outcome.summary["warnings"]:
        log.warning("%s", warning)
    if outcome.finished and outcome.lanes and tally.items == tally.errors:
        raise ForesiftError("No item could be read." if tally.items else "The sources hold no items.")


def _say_where(wanted: "RunOptions") -> None:
    """Name what was written, and the command that takes it further."""
    from foresift.sources.live.address import is_address

    if wanted.sort_into:
        how = "Links to" if wanted.link else "Copies of"
        log.info(
            "%s the files are in %s, under their labels. Unsure ones are in _unlabelled.",
            how,
            wanted.sort_into,
        )
    if wanted.output and not is_address(wanted.output):
        log.info("Wrote %s. For a spreadsheet: foresift export %s", wanted.output, shlex.quote(wanted.output))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
