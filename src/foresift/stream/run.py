"""Put a run together: the model, its sources, an engine and an output."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from foresift.cores import usable_cores
from foresift.engines.engine import Engine, open_engine
from foresift.errors import ForesiftError, UsageError
from foresift.model.model import Model, load
from foresift.processes import Process
from foresift.progress import progress
from foresift.sources.decoders import Decoders
from foresift.sources.file_source import FileSource
from foresift.sources.kinds import is_table
from foresift.sources.live import open_source
from foresift.sources.live.address import is_address, parse_address, redact
from foresift.sources.source import START_AGAIN, Source
from foresift.stream.checkpoint import Claim
from foresift.stream.frames import Events
from foresift.stream.loop import Lane, Loop
from foresift.stream.metrics import Tally, expose, make_registry
from foresift.stream.options import RunOptions
from foresift.stream.recorder import Recorder, Track
from foresift.stream.sorting import Sorter
from foresift.stream.steering import Steering, make_adapter


@dataclass(frozen=True)
class Outcome:
    """`count` and `errors` cover the whole run. `tally` covers this process; None if nothing was left."""

    finished: bool
    count: int
    errors: int
    tally: Tally | None = None
    seconds: float = 0.0
    lanes: tuple[Lane, ...] = ()


def run(
    options: RunOptions, stopping: Callable[[], bool] = lambda: False, launched: Sequence[Process] = ()
) -> Outcome:
    """Do what `foresift run` does. Once `stopping` is true, finish the batches in flight and return."""
    began = time.monotonic()
    model = load(options.model)
    if options.placement == "nodes":
        from foresift.engines.ray.fitness import check_model

        check_model(model, options.model)
    sorter = Sorter(options.sort_into, options.copy, options.paths) if options.sort_into else None
    claim = Claim(options, _settings(model, options))
    largest = options.batch_size or 2 * model.kind.batch
    with ExitStack() as stack:
        stack.enter_context(claim.hold([options.model, *options.paths, *filter(None, [options.feedback])]))
        sources = _open_sources(model, options, claim, stack)
        tracks = [Track(source, Events() if options.events else None) for source in sources]
        recorder = Recorder(tracks, _steering(model, options), Tally(model.tree.gates), sorter)
        if claim.resumed is not None and claim.resumed.loop is not None:
            _restore(recorder, claim.resumed.loop, claim)
            if claim.resumed.finished:
                return Outcome(True, recorder.count, recorder.errors)
        engine = stack.enter_context(closing(_engine(model, options, launched)))
        loop = Loop(engine, recorder, largest)
        if options.metrics is not None:
            stack.enter_context(expose(make_registry(recorder.tally, loop.by_source), options.metrics))
        output = stack.enter_context(claim.open())
        if claim.checkpoint is not None and isinstance(sources[0], FileSource):
            sources[0].survey()
        with _progress(options, sources, recorder, model):
            finished = loop.run(output, stopping)
    seconds = time.monotonic() - began
    return Outcome(finished, recorder.count, recorder.errors, recorder.tally, seconds, loop.lanes)


def _settings(model: Model, options: RunOptions) -> dict[str, Any]:
    """Everything that shapes the output, and so must be the same in a resumed run."""
    return {
        "model": model.digest,
        "the sources": [redact(source) for source in options.sources],
        "--fps": options.fps,
        "--no-reuse": not options.reuse,
        "--watch": options.watch,
        "--events": options.events,
        "--explain": options.explain,
        "--one-label": options.one_label,
        "--sort-into": options.sort_into and os.path.normpath(options.sort_into),
        "--copy": options.copy,
        "--adapt": options.adapt,
        "--placement": options.placement,
    }


def _engine(model: Model, options: RunOptions, launched: Sequence[Process]) -> Engine:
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


def _steering(model: Model, options: RunOptions) -> Steering:
    if options.one_label and model.project.targets:
        raise UsageError(
            "--one-label drops labels that the model's targets count on. Tune it without targets."
        )
    if options.one_label:
        model = replace(model, policy=replace(model.policy, one_label=True))
    adapter = make_adapter(model, options.feedback) if options.adapt else None
    return Steering(model, adapter, staged=options.placement != "nodes")


def _open_sources(model: Model, options: RunOptions, claim: Claim, stack: ExitStack) -> list[Source]:
    """All that ends is one source, and the first. Each that does not end is a source of its own."""
    reading = replace(model.reading, fps=options.fps, reuse=options.reuse)
    at_once = options.workers or usable_cores()
    decoders = stack.enter_context(closing(Decoders(reading, at_once + len(options.sources))))
    own = [
        str(path)
        for path in (claim.file, claim.checkpoint, options.sort_into, options.feedback)
        if path is not None
    ]
    watched = [path for path in dict.fromkeys(options.paths) if options.watch and os.path.isdir(path)]
    sources: list[Source] = []

    def add(source: Source) -> None:
        sources.append(stack.enter_context(closing(source)))

    if finite := [path for path in options.paths if path not in watched]:
        add(FileSource(finite, own, decoders, at_once))
    for folder in watched:
        from foresift.sources.live.watch import WatchSource

        add(WatchSource(folder, own, decoders))
    for address in map(parse_address, filter(is_address, options.sources)):
        add(open_source(address, reading, decoders))
    return sources


def _restore(recorder: Recorder, state: dict[str, Any], claim: Claim) -> None:
    try:
        recorder.restore(state)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ForesiftError(f"The checkpoint {claim.checkpoint} is damaged. {START_AGAIN}") from error


@contextmanager
def _progress(options: RunOptions, sources: list[Source], recorder: Recorder, model: Model) -> Iterator[None]:
    """Show a bar for a run that ends, unless verdicts go to the terminal. Counting gets one second."""
    shown = sys.stderr.isatty() and (options.output is not None or not sys.stdout.isatty())
    if not shown or len(sources) > 1 or not isinstance(source := sources[0], FileSource):
        yield
        return
    total = None
    with suppress(TimeoutError):
        if not model.kind.tabular:
            total = source.survey().result(timeout=1.0)["files"] - sum(map(is_table, options.paths))
    with progress("Classifying", total) as advance:
        advance(recorder.entries)
        recorder.advance = advance
        yield
