"""`foresift run`."""

import gc
import logging
import os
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
    model: Annotated[str, typer.Argument(help="A model file from train or tune.")],
    sources: Annotated[
        list[str],
        typer.Argument(
            help="Images, videos, sounds, folders, tables, rtsp://..., redis://HOST:PORT/STREAM or "
            "kafka://HOST:PORT/TOPIC.",
        ),
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="SINK",
            help="A .jsonl or .csv file, or a broker. Default: standard output.",
        ),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on where an earlier run stopped, and take new files.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an output that exists.")] = False,
    workers: options.Processes = None,
    fps: options.Fps = 2.0,
    window: Annotated[
        float | None, typer.Option(metavar="S", help="Seconds of sound in an item. Default: the model's.")
    ] = None,
    hop: Annotated[
        float | None, typer.Option(metavar="S", help="Seconds from one window of sound to the next.")
    ] = None,
    column: options.Columns = None,
    min_confidence: options.MinConfidence = None,
    # Taken so that one set of layout options fits every command. A run reads no labels, and ignores these two.
    folders: Annotated[str | None, typer.Option(hidden=True)] = None,
    keywords: Annotated[bool, typer.Option("--keywords", hidden=True)] = False,
    summary: Annotated[
        str | None, typer.Option(metavar="FILE.json", help="Also write the closing summary as JSON.")
    ] = None,
    no_reuse: Annotated[bool, typer.Option("--no-reuse", help="Classify even unchanged frames.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep classifying new files in the folders.")
    ] = False,
    events: Annotated[bool, typer.Option("--events", help="Write spans of time in place of frames.")] = False,
    zone: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=X,Y,W,H", help="Classify only this part, in fractions of the picture. Repeatable."
        ),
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
    min_duration: Annotated[
        float | None,
        typer.Option(metavar="S", help="Drop shorter events. With --notify: two frames, by default."),
    ] = None,
    cool_down: Annotated[
        float | None,
        typer.Option(metavar="S", help="End an event after this long without its label. Default: 2."),
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add each gate's score and threshold.")] = False,
    one_label: Annotated[bool, typer.Option("--one-label", help="Give at most one label per item.")] = False,
    sort_into: Annotated[
        str | None, typer.Option(metavar="DIR", help="Also copy each file into a folder per label.")
    ] = None,
    copy: Annotated[bool, typer.Option("--copy", help="With --sort-into, make copies: the default.")] = False,
    link: Annotated[bool, typer.Option("--link", help="With --sort-into, make symbolic links.")] = False,
    adapt: Annotated[bool, typer.Option("--adapt", help="Retune when the stream has moved.")] = False,
    feedback: Annotated[
        str | None, typer.Option(metavar="FILE", help="With --adapt, a table of late labels: id and label.")
    ] = None,
    metrics: Annotated[
        str | None,
        typer.Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics, on loopback by default."),
    ] = None,
    engine: options.Engine = "local",
    placement: Annotated[
        Literal["replicas", "nodes"],
        typer.Option(help="With Ray: the whole model in each worker, or an actor per node."),
    ] = "replicas",
    address: options.Address = None,
    pin: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE=RESOURCE", help="Keep a node's actor on machines with a Ray resource."),
    ] = None,
) -> None:
    """Classify files, cameras or broker messages, and write one verdict per item."""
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
    if not outcome.finished and not any(lane.source.endless for lane in outcome.lanes):
        log.info("Stopped before the end.%s", " Give --resume to go on." if wanted.output else "")
        raise typer.Exit(128 + caught[0])


def _run(wanted: "RunOptions", stopping: Callable[[], bool]) -> "Outcome":
    from foresift.cores import usable_cores
    from foresift.processes import head_start

    workers = (wanted.workers or usable_cores()) if wanted.engine == "local" else 0
    with head_start(workers, "foresift.model.model") as launched:
        from foresift.stream import run as streaming

        # The loop makes batches of small objects with no cycles. Python would look for some every 700 objects, and so
        # walk each batch many times: a tenth of the time that a row of features takes.
        gc.freeze()
        gc.set_threshold(20_000)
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


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
