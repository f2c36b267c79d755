"""Write final verdicts in order, and checkpoint all that depends on that order."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from foresift.model.step import Judged, OrderedStep, Track
from foresift.records import Record
from foresift.sources.source import Source
from foresift.stream.checkpoint import Output
from foresift.stream.frames import Events
from foresift.stream.sorting import Sorter
from foresift.stream.summary import Tally

COMMIT_SECONDS = 0.5
COMMIT_SHARE = 0.05
"""Commits come this many seconds apart, or further if they would take more than this share of the time."""
SEQUENCE_WAIT = 0.5
"""Seconds for which a watched folder's last photo waits for another of its sequence, and so is late."""


@dataclass
class Channel:
    """One source with its `track` through the ordered step, which it was last `fed_at`, and its open `events`."""

    source: Source
    events: Events | None = None
    track: Track = field(default_factory=Track)
    fed_at: float = 0.0


class Recorder:
    """Takes what the ordered step has made final.

    A run whose sources all end must resume to the same bytes. So it commits only between two sequences, when
    steering has seen exactly the verdicts that are written.
    """

    def __init__(self, step: OrderedStep, channels: Sequence[Channel], sorter: Sorter | None = None) -> None:
        self.step, self.channels, self.tally = step, channels, Tally(step.model.tree.gates)
        self.advance: Callable[[int], None] = lambda _entries: None
        self._sorter = sorter
        self._records: list[Record] = []
        self._entries = 0
        self._unsaved = False
        self._commit_at = time.monotonic() + COMMIT_SECONDS

    def record(self, output: Output, channel: Channel, finals: Iterable[list[Judged]]) -> None:
        """Write what `OrderedStep.judge` gives for one batch."""
        for final in finals:
            if self._deliver(channel, final):
                self.commit_if_due(output)
        channel.fed_at = time.monotonic()
        self._write(output)

    def rest(self, output: Output, channel: Channel, exhausted: bool) -> None:
        """Note that a source has nothing under way. A sequence ends with it, or when no more photos come."""
        is_over = channel.source.endless and time.monotonic() > channel.fed_at + SEQUENCE_WAIT
        if channel.track.sequence and (exhausted or is_over):
            self._deliver(channel, self.step.end_sequence(channel.track))
            self._write(output)

    def commit_if_due(self, output: Output) -> None:
        if self._unsaved and (began := time.monotonic()) >= self._commit_at and self._may_commit():
            self._commit(output, finished=False)
            now = time.monotonic()
            self._commit_at = now + min(max(COMMIT_SECONDS, (now - began) / COMMIT_SHARE), 10.0)

    def conclude(self, output: Output, finished: bool) -> None:
        """End the sequences and events that no later run can go on with, and commit."""
        for channel in self.channels:
            if channel.track.sequence and output.checkpoint is None:
                self._deliver(channel, self.step.end_sequence(channel.track))
            if channel.events and (output.checkpoint is None or channel.source.backlog):
                self._records += channel.events.finish()
        if self._may_commit():
            self._commit(output, finished)
        else:  # A resumed run goes on from the last commit.
            self._write(output)
            output.sink.sync()

    def restore(self, state: dict[str, Any]) -> None:
        self.tally.restore(state["tally"])
        self.step.steering.restore(state["steering"])
        if self._sorter is not None:
            self._sorter.run = state["sorting"] or self._sorter.run
        for channel, saved in zip(self.channels, state["tracks"], strict=True):
            if saved is None:  # A source that --watch has added.
                continue
            channel.source.restore(saved["source"])
            channel.track.restore(saved)
            if channel.events:
                channel.events.restore(saved["events"])

    def _state(self) -> dict[str, Any]:
        tracks = [
            {
                "source": each.source.state(),
                "events": each.events and each.events.state(),
                **each.track.state(),
            }
            for each in self.channels
        ]
        return {
            "tally": self.tally.state(),
            "steering": self.step.steering.state(),
            "sorting": self._sorter and self._sorter.run,
            "tracks": tracks,
        }

    def _may_commit(self) -> bool:
        is_endless = any(each.source.endless for each in self.channels)
        return is_endless or not any(each.track.sequence for each in self.channels)

    def _commit(self, output: Output, finished: bool) -> None:
        self._write(output)
        if self._sorter is not None:
            self._sorter.sync()
        output.commit(self._state() if output.checkpoint else None, finished)
        for channel in self.channels:
            channel.source.acknowledge()
        self._unsaved = False

    def _write(self, output: Output) -> None:
        records, self._records = self._records, []
        if records:
            output.sink.write(records)
        self.advance(self._entries)
        self._entries = 0

    def _deliver(self, channel: Channel, final: list[Judged]) -> bool:
        """Count final verdicts, sort their files, queue their records, and move their source on.

        Give whether they were a sequence of photos.
        """
        verdicts, events = [verdict for _, verdict in final if verdict], channel.events
        are_photos = final[0].arrival.path is not None and any(
            each.trace and each.trace.shot for each in verdicts
        )
        for arrival, verdict in final:
            if verdict is not None:
                self.tally.add(verdict)
                if events is None:
                    self._records.append(verdict.to_dict())
                elif not are_photos:
                    self._records += events.add(verdict, arrival.listed)
            if arrival.ends and events:
                self._records += events.finish()
            is_sorted = self._sorter is None or self._sorter.follow(arrival, verdict)
            if not is_sorted or (verdict is not None and verdict.error is not None):
                channel.source.failed(arrival)
            channel.source.written(arrival.position)
            if channel.track.backgrounds:
                channel.track.backgrounds.passed(arrival)
            self._entries += verdict is not None if self.step.model.kind.tabular else arrival.ends
        if events and are_photos:
            self._records += events.of_sequence(verdicts)
        self._unsaved = True
        return are_photos
