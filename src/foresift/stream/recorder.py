"""All that happens to verdicts in order, behind the engine. The checkpoint holds exactly this state."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from foresift.model.verdict import Verdict
from foresift.records import Record
from foresift.sources.source import Arrival, Source
from foresift.stream.checkpoint import Output
from foresift.stream.frames import Events, Reuse
from foresift.stream.sorting import Sorter
from foresift.stream.steering import Steering
from foresift.stream.summary import Tally

COMMIT_SECONDS = 0.5
COMMIT_SHARE = 0.05
"""Commits come this many seconds apart, or further if they would take more than this share of the time."""


@dataclass(frozen=True)
class Track:
    """One source, and what is remembered from one of its frames to the next."""

    source: Source
    events: Events | None = None
    reuse: Reuse = field(default_factory=Reuse)


class Recorder:
    """Steering sees each verdict as the engine gave it. Then `_deliver` counts it, sorts it and writes it.

    A step that holds verdicts back to judge them together belongs between the two, with its state in the `Track`.
    """

    def __init__(
        self, tracks: Sequence[Track], steering: Steering, tally: Tally, sorter: Sorter | None = None
    ) -> None:
        self.tracks, self.steering, self.tally = tracks, steering, tally
        self.advance: Callable[[float], None] = lambda _entries: None
        self._sorter = sorter
        self._unsaved = False
        self._commit_at = time.monotonic() + COMMIT_SECONDS

    def record(
        self, output: Output, track: Track, batch: Iterable[tuple[Arrival, Verdict | None]], hasty: bool
    ) -> None:
        """Write a batch of arrivals, each with its verdict if it has an item. It is `hasty` under overload."""
        records: list[Record] = []
        entries = 0
        for arrival, verdict in batch:
            if verdict is not None:
                self.steering.observe(verdict, hasty)
            records += self._deliver(track, arrival, verdict)
            entries += arrival.ends
        if records:
            output.sink.write(records)
        self.advance(entries)
        self._unsaved = True

    def commit_if_due(self, output: Output) -> None:
        if self._unsaved and (began := time.monotonic()) >= self._commit_at:
            self._commit(output, finished=False)
            now = time.monotonic()
            self._commit_at = now + min(max(COMMIT_SECONDS, (now - began) / COMMIT_SHARE), 10.0)

    def conclude(self, output: Output, finished: bool) -> None:
        """End the events that no later run can go on with, and commit."""
        for track in self.tracks:
            if track.events and (output.checkpoint is None or track.source.backlog):
                output.sink.write(track.events.finish())
        self._commit(output, finished)

    def restore(self, state: dict[str, Any]) -> None:
        self.tally.restore(state["tally"])
        self.steering.restore(state["steering"])
        if self._sorter is not None:
            self._sorter.run = state["sorting"] or self._sorter.run
        for track, saved in zip(self.tracks, state["tracks"], strict=True):
            if saved is None:  # A source that --watch has added.
                continue
            track.source.restore(saved["source"])
            track.reuse.restore(saved["reuse"])
            if track.events:
                track.events.restore(saved["events"])

    def _state(self) -> dict[str, Any]:
        tracks = [
            {
                "source": track.source.state(),
                "reuse": track.reuse.state(),
                "events": track.events.state() if track.events else None,
            }
            for track in self.tracks
        ]
        return {
            "tally": self.tally.state(),
            "steering": self.steering.state(),
            "sorting": self._sorter and self._sorter.run,
            "tracks": tracks,
        }

    def _commit(self, output: Output, finished: bool) -> None:
        output.commit(self._state() if output.checkpoint else None, finished)
        for track in self.tracks:
            track.source.acknowledge()
        self._unsaved = False

    def _deliver(self, track: Track, arrival: Arrival, verdict: Verdict | None) -> list[Record]:
        records: list[Record] = []
        if verdict is not None:
            self.tally.add(verdict)
            records += track.events.add(verdict, arrival.listed) if track.events else [verdict.to_dict()]
        if arrival.ends and track.events:
            records += track.events.finish()
        is_sorted = self._sorter is None or self._sorter.follow(arrival, verdict)
        if not is_sorted or (verdict is not None and verdict.error is not None):
            track.source.failed(arrival)
        track.source.written(arrival.position)
        return records
