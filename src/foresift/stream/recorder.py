"""All that happens to verdicts in order, behind the engine. The checkpoint holds exactly this state."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from foresift.model.verdict import Verdict
from foresift.records import Record
from foresift.sources.item import SAMPLE_RATE, Sound
from foresift.sources.source import Arrival, Source
from foresift.stream.checkpoint import Output
from foresift.stream.frames import Events, Reuse
from foresift.stream.metrics import Tally
from foresift.stream.sorting import Sorter
from foresift.stream.steering import Steering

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
    """`count` and `errors` cover the whole run, earlier processes included; `tally` covers this process."""

    def __init__(
        self, tracks: Sequence[Track], steering: Steering, tally: Tally, sorter: Sorter | None = None
    ) -> None:
        self.tracks, self.steering, self.tally = tracks, steering, tally
        self.count = self.errors = self.entries = 0
        self.advance: Callable[[float], None] = lambda _amount: None
        self._sorter = sorter
        self._unsaved = False
        self._commit_at = time.monotonic() + COMMIT_SECONDS

    def record(
        self, output: Output, track: Track, batch: Iterable[tuple[Arrival, bool]], verdicts: Iterable[Verdict]
    ) -> None:
        """Write a batch of arrivals, each with whether it was skipped. `verdicts` are for the others."""
        fresh, entries = iter(verdicts), self.entries
        records: list[Record] = []
        for arrival, skipped in batch:
            if arrival.item is None:
                track.reuse.remember(arrival, None)
            elif skipped:
                records += self._accept(track, arrival, track.reuse.recall(arrival.item.part), reused=True)
            else:
                track.reuse.remember(arrival, verdict := next(fresh))
                records += self._accept(track, arrival, verdict, reused=False)
            if arrival.ends:
                self.entries += 1
                records += track.events.finish() if track.events else ()
            track.source.written(arrival.position)
        if records:
            output.sink.write(records)
        self.advance(self.entries - entries)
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
        self.count, self.errors, self.entries = (int(state[name]) for name in ("count", "errors", "entries"))
        self.steering.restore(state["steering"], self.count)
        for track, saved in zip(self.tracks, state["tracks"], strict=True):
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
        counts = {"count": self.count, "errors": self.errors, "entries": self.entries}
        return counts | {"steering": self.steering.state(), "tracks": tracks}

    def _commit(self, output: Output, finished: bool) -> None:
        output.commit(self._state() if output.checkpoint else None, finished)
        for track in self.tracks:
            track.source.acknowledge()
        self._unsaved = False

    def _accept(self, track: Track, arrival: Arrival, verdict: Verdict, reused: bool) -> list[Record]:
        self.count += 1
        self.errors += verdict.error is not None
        self.tally.add(verdict, reused)
        self.steering.observe(verdict)
        if self._sorter is not None and arrival.path is not None:
            self._sorter.place(arrival.path, verdict)
        if track.events is None:
            return [verdict.to_dict()]
        content = arrival.item.content if arrival.item else None
        return track.events.add(
            verdict, len(content.samples) / SAMPLE_RATE if isinstance(content, Sound) else 0.0
        )
