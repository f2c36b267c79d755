"""All that happens to verdicts in order, behind the engine. The checkpoint holds exactly this state."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from foresift.model.classifying import ActivePolicy
from foresift.model.model import Model
from foresift.model.sequences import continues, judge_together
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
SEQUENCE_WAIT = 0.5
"""Seconds for which a watched folder's last photo waits for another of its sequence, and so is late."""


@dataclass
class Track:
    """One source, and what is remembered from one of its items to the next.

    `sequence` holds the photos that wait for their sequence to end, the last since `held_at`, with the `policy`
    that it was classified under. Their source counts them as not yet written.
    """

    source: Source
    events: Events | None = None
    reuse: Reuse = field(default_factory=Reuse)
    sequence: list[tuple[Arrival, Verdict]] = field(default_factory=list)
    policy: ActivePolicy | None = None
    held_at: float = 0.0


class Recorder:
    """Steering sees each verdict as the engine gave it. A photo's then waits, to be judged with its sequence.

    A run whose sources all end must resume to the same bytes. So it commits only between two sequences, when
    steering has seen exactly the verdicts that are written.
    """

    def __init__(
        self, model: Model, tracks: Sequence[Track], steering: Steering, sorter: Sorter | None = None
    ) -> None:
        self.tracks, self.steering, self.tally = tracks, steering, Tally(model.tree.gates)
        self.advance: Callable[[int], None] = lambda _entries: None
        self._model, self._sorter = model, sorter
        self._records: list[Record] = []
        self._entries = 0
        self._unsaved = False
        self._commit_at = time.monotonic() + COMMIT_SECONDS

    def record(
        self, output: Output, track: Track, batch: Iterable[tuple[Arrival, Verdict | None]], hasty: bool
    ) -> None:
        """Write a batch of arrivals, each with its verdict if it has an item. It is `hasty` under overload."""
        for arrival, verdict in batch:
            if track.sequence and not (verdict and continues([held for _, held in track.sequence], verdict)):
                self._end_sequence(track)
                if arrival.signature is None:  # Otherwise the frame is already its track's reference.
                    self.commit_if_due(output)
            if verdict and verdict.trace and verdict.trace.shot and arrival.path and arrival.ends:
                track.sequence.append((arrival, verdict))
                track.policy, track.held_at = self.steering.own, time.monotonic()
            else:
                self._deliver(track, arrival, verdict)
            if verdict is not None:
                self.steering.observe(verdict, hasty)
        self._write(output)

    def rest(self, output: Output, track: Track, exhausted: bool) -> None:
        """Note that a track has nothing under way. A sequence ends with its source, or when no more photos come."""
        is_over = track.source.endless and time.monotonic() > track.held_at + SEQUENCE_WAIT
        if track.sequence and (exhausted or is_over):
            self._end_sequence(track)
            self._write(output)

    def commit_if_due(self, output: Output) -> None:
        if self._unsaved and (began := time.monotonic()) >= self._commit_at and self._may_commit():
            self._commit(output, finished=False)
            now = time.monotonic()
            self._commit_at = now + min(max(COMMIT_SECONDS, (now - began) / COMMIT_SHARE), 10.0)

    def conclude(self, output: Output, finished: bool) -> None:
        """End the sequences and events that no later run can go on with, and commit."""
        for track in self.tracks:
            if track.sequence and output.checkpoint is None:
                self._end_sequence(track)
            if track.events and (output.checkpoint is None or track.source.backlog):
                self._records += track.events.finish()
        if self._may_commit():
            self._commit(output, finished)
        else:  # A resumed run goes on from the last commit.
            self._write(output)
            output.sink.sync()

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

    def _may_commit(self) -> bool:
        return any(track.source.endless for track in self.tracks) or not any(
            track.sequence for track in self.tracks
        )

    def _commit(self, output: Output, finished: bool) -> None:
        self._write(output)
        if self._sorter is not None:
            self._sorter.sync()
        output.commit(self._state() if output.checkpoint else None, finished)
        for track in self.tracks:
            track.source.acknowledge()
        self._unsaved = False

    def _write(self, output: Output) -> None:
        records, self._records = self._records, []
        if records:
            output.sink.write(records)
        self.advance(self._entries)
        self._entries = 0

    def _end_sequence(self, track: Track) -> None:
        (arrivals, verdicts), policy = zip(*track.sequence, strict=True), track.policy
        assert policy is not None
        judged = judge_together(self._model, policy.policy, verdicts)
        for arrival, verdict in zip(arrivals, judged, strict=True):
            self._deliver(track, arrival, verdict, in_sequence=True)
        if track.events:
            self._records += track.events.of_sequence(judged)
        track.sequence = []

    def _deliver(
        self, track: Track, arrival: Arrival, verdict: Verdict | None, in_sequence: bool = False
    ) -> None:
        """Count a final verdict, sort its file, queue its records, and move its source on."""
        if verdict is not None:
            self.tally.add(verdict)
            if track.events is None:
                self._records.append(verdict.to_dict())
            elif not in_sequence:
                self._records += track.events.add(verdict, arrival.listed)
        if arrival.ends and track.events:
            self._records += track.events.finish()
        is_sorted = self._sorter is None or self._sorter.follow(arrival, verdict)
        if not is_sorted or (verdict is not None and verdict.error is not None):
            track.source.failed(arrival)
        track.source.written(arrival.position)
        self._entries += verdict is not None if self._model.kind.tabular else arrival.ends
        self._unsaved = True
