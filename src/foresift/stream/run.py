"""Put a run together: the model, its sources, an engine and an output."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from foresift.cores import usable_cores
from foresift.engines.engine import Engine, open_engine
from foresift.errors import ForesiftError, UsageError
from foresift.model.model import CoreModel, load
from foresift.model.steering import Steering
from foresift.model.step import OrderedStep
from foresift.outputs import Output
from foresift.processes import Process
from foresift.progress import progress
from foresift.sources.decoders import Decoders
from foresift.sources.file_source import Files, FileSource
from foresift.sources.item import Item
from foresift.sources.kinds import Reading
from foresift.sources.ledger import Ledger
from foresift.sources.live import open_source
from foresift.sources.live.address import is_address, parse_address, redact
from foresift.sources.media.formats import printable
from foresift.sources.source import START_AGAIN, Source
from foresift.stream.checkpoint import Claim
from foresift.stream.events import EventRules, Events, kept_concepts
from foresift.stream.loop import Lane, Loop
from foresift.stream.metrics import expose, make_registry
from foresift.stream.migration import migrate_format_1, migrate_format_2
from foresift.stream.notifying import Notifier
from foresift.stream.options import RunOptions
from foresift.stream.recorder import Channel, Recorder, Writes
from foresift.stream.sinks import Sink
from foresift.stream.sorting import Sorter
from foresift.stream.summary import Tally, summarise
from foresift.views.cache import WORTH_CACHING_MS


@dataclass(frozen=True)
class Outcome:
    """The `tally` and its `summary` cover the whole run; `fresh` counts the items of this process.

    `lanes` is empty if there was nothing to do.
    """

    finished: bool
    tally: Tally
    summary: dict[str, Any]
    fresh: int
    seconds: float
    lanes: tuple[Lane, ...]


def run(
    options: RunOptions,
    stopping: Callable[[], bool] = lambda: False,
    launched: Sequence[Process] = (),
    advance: Callable[[int], None] | None = None,
    *,
    model: CoreModel | None = None,
    items: Sequence[Item] = (),
    sink: Sink | None = None,
) -> Outcome:
    """Do what `foresift run` does. Once `stopping` is true, finish the batches in flight and return.

    `advance` takes the place of the progress bar: it gets the count of files, or rows, that each batch has ended.
    A `model` takes the place of the file that the options name, and the files in `items` follow their sources.
    A `sink` takes the place of standard output.
    """
    began, model = time.monotonic(), model or load(options.model)
    summary_file = None if options.summary is None else Output(options.summary, options.overwrite)
    inherited = ["name_tables"] if options.copy or options.link else ["name_tables", "--link"]
    claim = Claim(options, _settings(model, options), inherited)
    model, lanes, finished = _fit_to(model, options), tuple[Lane, ...](), True
    with ExitStack() as stack:
        stack.enter_context(claim.hold([options.model, *options.paths, *filter(None, [options.feedback])]))
        files = _open_files(model, options, claim, items, stack)
        recorder = _open_recorder(model, options, claim, files, stack)
        tally, earlier = recorder.tally, recorder.tally.items
        if not _is_finished(claim, recorder, files):
            engine = stack.enter_context(closing(_engine(model, options, launched)))
            loop = Loop(engine, recorder, options.batch_size or 2 * model.kind.batch)
            if options.metrics is not None:
                stack.enter_context(expose(make_registry(tally, loop.by_source), options.metrics))
            output = stack.enter_context(claim.open(sink))
            recorder.advance = advance or stack.enter_context(_progress(options, files, recorder))
            finished, lanes = loop.run(output, stopping), loop.lanes
        elif recorder.notifier.state():  # A receiver was down when the run finished.
            recorder.conclude(stack.enter_context(claim.open()), finished)
    summary = summarise(tally, model) | {"finished": finished}
    if summary_file is not None:
        summary_file.write(json.dumps(summary, indent=2).encode() + b"\n")
    return Outcome(finished, tally, summary, tally.items - earlier, time.monotonic() - began, lanes)


def _settings(model: CoreModel, options: RunOptions) -> dict[str, Any]:
    """Everything that shapes the output, and so must be the same in a resumed run."""
    return {
        "model": model.digest,
        "the sources": [redact(source) if is_address(source) else source for source in options.sources],
        "--fps": options.fps,
        "--window": options.window,
        "--hop": options.hop,
        "--column": dict(options.columns) or None,
        "--min-confidence": options.min_confidence,
        "--no-reuse": not options.reuse,
        "--events": options.events,
        # A camera has no past to match, so a service may be restarted with better zones.
        "--zone": [[zone.name, *zone.box] for zone in options.zones]
        if options.zones and options.paths
        else None,
        "--explain": options.explain,
        "--one-label": options.one_label,
        "--sort-into": options.sort_into and os.path.normpath(options.sort_into),
        "--link": options.link,
        "--adapt": options.adapt,
        "--placement": options.placement,
        "name_tables": len(options.sources) > 1 or any(map(os.path.isdir, options.paths)),
    }


def _fit_to(model: CoreModel, options: RunOptions) -> CoreModel:
    """Refuse the options that this model cannot serve, and give it as the others need it."""
    if options.sort_into and model.kind.tabular:
        raise UsageError(
            "--sort-into sorts files, and this model takes the rows of a feature table. Leave it out."
        )
    if options.snapshots and not model.kind.has_frames:
        raise UsageError(f"--snapshots saves pictures, and this model takes {model.kind.noun}. Leave it out.")
    if options.one_label and not model.policy.one_label:
        if model.project.targets:  # The other labels must make up for those that are dropped.
            from foresift.training.tune import retune

            model = retune(model, one_label=True)
        else:
            model = replace(model, policy=replace(model.policy, one_label=True))
    if options.placement == "nodes":
        from foresift.engines.ray.checks import check_model

        check_model(model, options.model)
    return model


def _open_files(
    model: CoreModel, options: RunOptions, claim: Claim, items: Sequence[Item], stack: ExitStack
) -> Files:
    layout = model.reading.layout
    layout = replace(
        layout,
        columns={**layout.columns, **options.columns},
        min_confidence=layout.min_confidence if options.min_confidence is None else options.min_confidence,
        name_tables=claim.settings["name_tables"],
    )
    reading = replace(
        model.reading, fps=options.fps, reuse=options.reuse, snapshots=bool(options.snapshots), layout=layout
    )
    reading = reading.with_windows(options.window, options.hop).with_zones(options.zones)
    most = (options.workers or usable_cores()) + len(options.sources) + options.watch
    own = (claim.file, claim.checkpoint, claim.ledger)
    others = (options.sort_into, options.snapshots, options.feedback, options.summary)
    return Files(
        [source for source in claim.settings["the sources"] if not is_address(source)],
        [str(path) for path in (*own, *others) if path is not None],
        stack.enter_context(closing(Decoders(reading, most))),
        stack.enter_context(closing(Ledger(claim.ledger))),
        items,
    )


def _open_recorder(
    model: CoreModel, options: RunOptions, claim: Claim, files: Files, stack: ExitStack
) -> Recorder:
    """Open the sources and the sorted folder, and bring all to where the checkpoint left them."""
    adapter = None
    if options.adapt:  # It needs SciPy and the tuning code, which other runs do not load.
        from foresift.stream.adapting import Adapter

        adapter = Adapter(model, options.feedback)
    steering = Steering(model, adapter, options.placement != "nodes", captures=options.finds_events)
    sorter = None
    if options.sort_into:
        sorter = Sorter(options.sort_into, claim.settings["--link"], options.paths, kept_concepts(model))
        stack.callback(sorter.close)
    addresses = [parse_address(source) for source in options.sources if is_address(source)]
    with _undamaged(claim):
        state = _saved_state(claim, files)
        saved = state["tracks"] if state else []
    begun = len(saved) - len(addresses)
    sources = [stack.enter_context(closing(source)) for source in _file_sources(options, files, begun)]
    for source in sources:
        source.cached = model.forecast["price"] * model.trained.full_price >= WORTH_CACHING_MS
    added = len(sources) - begun
    for address in addresses:
        sources.append(stack.enter_context(closing(open_source(address, files.reading, files.decoders))))
    rules = event_rules(model, options, files.reading) if options.finds_events else None
    channels = [Channel(source, Events(rules) if rules else None) for source in sources]
    notifier = stack.enter_context(closing(Notifier(options.notify)))
    writes: Writes = "verdicts" if not options.events else "phases" if options.starts else "events"
    recorder = Recorder(OrderedStep(model, steering), channels, sorter, notifier, writes)
    if state:
        with _undamaged(claim):
            recorder.restore(state | {"tracks": [*saved[:begun], *[None] * added, *saved[begun:]]})
    return recorder


def event_rules(model: CoreModel, options: RunOptions, reading: Reading) -> EventRules:
    """One frame is too little to call someone for, unless the next would come over a second later."""
    least = options.min_duration
    if least is None:
        least = 0.5 / reading.fps if options.notify and reading.kind.has_frames and reading.fps >= 1 else 0.0
    return EventRules.of(model, reading, options.snapshots, min_duration=least, cool_down=options.cool_down)


def _file_sources(options: RunOptions, files: Files, at_least: int) -> list[Source]:
    """One source for what is there, and with --watch one for what comes. Any others only finish a begun file."""
    at_once, sources = options.workers or usable_cores(), list[Source]()
    if options.watch:
        from foresift.sources.live.watch import WatchSource

        watch = WatchSource(files, ", ".join(printable(files.paths[number]) for number in files.folders))
        sources = [FileSource(files, watch.backlog_entries(), at_once, watch.name), watch]
    elif files.numbers:
        sources = [FileSource(files, files.survey(), at_once)]
    return sources + [FileSource(files) for _ in range(at_least - len(sources))]


def _saved_state(claim: Claim, files: Files) -> dict[str, Any] | None:
    if claim.checkpoint is None or claim.resumed is None or claim.resumed.loop is None:
        return None
    state = claim.resumed.loop
    if claim.resumed.format == 1:
        watched, saved_at = claim.resumed.settings["--watch"], claim.checkpoint.stat().st_mtime
        state = migrate_format_1(state, watched, files, saved_at)
    return migrate_format_2(state) if claim.resumed.format <= 2 else state


def _is_finished(claim: Claim, recorder: Recorder, files: Files) -> bool:
    if claim.resumed is None or not claim.resumed.finished:
        return False
    return not any(each.source.endless for each in recorder.channels) and not any(files.unfinished())


def _engine(model: CoreModel, options: RunOptions, launched: Sequence[Process]) -> Engine:
    return open_engine(
        model,
        options.engine,
        workers=options.workers,
        explain=options.explain,
        placement=options.placement,
        address=options.address,
        pins=options.pins,
        launched=launched,
    )


@contextmanager
def _undamaged(claim: Claim) -> Iterator[None]:
    try:
        yield
    except ForesiftError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ForesiftError(f"The checkpoint {claim.checkpoint} is damaged. {START_AGAIN}") from error


def _progress(
    options: RunOptions, files: Files, recorder: Recorder
) -> AbstractContextManager[Callable[[int], None]]:
    """Show a bar for a run that ends, unless verdicts go to the terminal. Counting what is left gets a second."""
    shown = sys.stderr.isatty() and (options.output is not None or not sys.stdout.isatty())
    if not shown or any(each.source.endless for each in recorder.channels):
        return nullcontext(recorder.advance)
    deadline = time.monotonic() + 1
    total = sum(1 for _ in takewhile(lambda _: time.monotonic() < deadline, files.unfinished()))
    is_known = time.monotonic() < deadline and not files.reading.kind.tabular
    return progress("Classifying", total if is_known else None)
