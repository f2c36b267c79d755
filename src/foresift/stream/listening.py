"""Events for a Python caller: those of a run on another thread, or of frames that the caller hands in."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from foresift.errors import ItemError, UsageError
from foresift.model.inputs import as_items
from foresift.model.model import CoreModel
from foresift.model.step import judge_in_order
from foresift.records import Record
from foresift.sources.item import Item, Part
from foresift.sources.kinds import Reading
from foresift.sources.media.images import decode_image
from foresift.stream.events import Event, Events
from foresift.stream.options import RunOptions
from foresift.stream.run import event_rules, run

FRAMES = "frames"
"""The id and the source of a caller's frames."""


def listen(model: CoreModel, options: RunOptions, frames: Iterable[Any]) -> Iterator[Event]:
    """The events of the options' sources or, if there are none, of the frames."""
    return _of_run(model, options) if options.sources else _of_frames(model, options, frames)


class _Handover:
    """A sink that is read by another thread. None follows the last record."""

    def __init__(self) -> None:
        self.records: queue.SimpleQueue[Record | None] = queue.SimpleQueue()

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            self.records.put(record)

    def sync(self) -> None:
        """An event is the caller's to keep."""

    def close(self) -> None:
        self.records.put(None)


def _of_run(model: CoreModel, options: RunOptions) -> Iterator[Event]:
    """The run has its own thread, so a camera is read and judged while the caller is busy with an event."""
    sink, stop = _Handover(), threading.Event()

    def is_over() -> bool:
        return stop.is_set() or not threading.main_thread().is_alive()

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run, options, is_over, advance=lambda _: None, model=model, sink=sink)
        running.add_done_callback(lambda _: sink.close())
        try:
            yield from (Event(**record) for record in iter(sink.records.get, None))
        finally:
            stop.set()
        running.result()


def _of_frames(model: CoreModel, options: RunOptions, frames: Iterable[Any]) -> Iterator[Event]:
    reading = replace(model.reading, fps=options.fps, snapshots=bool(options.snapshots)).with_zones(
        options.zones
    )
    events, live = Events(event_rules(model, options, reading)), isinstance(frames, Iterator)

    def every() -> Iterator[Event]:
        for final in judge_in_order(
            model, _items(frames, reading), captures=True, workers=options.workers, live=live
        ):
            yield from events.take(final) + events.end_sequence()
        yield from events.finish()

    return (event for event in every() if options.starts or event.is_logged)


def _items(frames: Iterable[Any], reading: Reading) -> Iterator[Item]:
    for number, frame in enumerate(frames):
        if isinstance(frame, str | os.PathLike):
            yield from as_items(frame, reading, ())
            continue
        if not reading.kind.has_frames:
            raise UsageError(f"The model takes {reading.kind.noun}, not frames. Give a file or an address.")
        time, content = frame if isinstance(frame, tuple) else (number / reading.fps, frame)
        item = Item(FRAMES, part=Part(round(float(time), 3)))
        try:  # A copy, since a capture library may write the next frame into the same array.
            item = replace(item, content=np.array(decode_image(content, 0)))
        except ItemError as error:
            item = replace(item, error=str(error))
        yield from reading.in_zones(item)
