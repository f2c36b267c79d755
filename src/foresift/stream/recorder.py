"""Write final verdicts in order, and checkpoint all that depends on that order."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from foresift.model.step import Judged, OrderedStep, Track
from foresift.records import Record
from foresift.sources.sequences import GAP
from foresift.sources.source import Source
from foresift.stream.checkpoint import RunOutput
from foresift.stream.events import Event, Events
from foresift.stream.notifying import Notifier
from foresift.stream.sorting import Sorter
from foresift.stream.summary import Tally
from foresift.stream.trouble import Trouble

COMMIT_SECONDS = 0.5
COMMIT_SHARE = 0.05
"""Commits come this many seconds apart, or further if they would take more than this share of the time."""
SEQUENCE_WAIT = 0.5
"""Seconds for which a watched folder's last photo waits for another of its sequence, and so is late."""
SEQUENCE_GAP = GAP + 2.0
"""Seconds without a photo that end such a sequence. A watched folder takes up to 2 to hand a file on."""

Writes = Literal["verdicts", "events", "phases"]
"""What goes to the sink: each verdict, each event that `is_logged`, or each event's start and end."""


@dataclass
class Channel:
    """One source with its `track` through the ordered step, which it was last `fed_at`, and its open `events`."""

    source: Source
    events: Events | None = None
    track: Track = field(default_factory=Track)
    fed_at: float = 0.0

    def __post_init__(self) -> None:
        self.trouble = Trouble(self.source.name) if self.source.backlog else None

    def state(self) -> dict[str, Any]:
        events, trouble = self.events.state() if self.events else [], self.trouble and self.trouble.state()
        return {"source": self.source.state(), "events": events, "trouble": trouble, **self.track.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.source.restore(state["source"])
        self.track.restore(state)
        if self.events:
            self.events.restore(state["events"])
        if self.trouble:
            self.trouble.restore(state["trouble"])


class Recorder:
    """Takes what the ordered step has made final.

    A run whose sources all end must resume to the same bytes. So it commits only between two sequences, when
    steering has seen exactly the verdicts that are written.
    """

    def __init__(
        self,
        step: OrderedStep,
        channels: Sequence[Channel],
        sorter: Sorter | None = None,
        notifier: Notifier | None = None,
        writes: Writes = "verdicts",
    ) -> None:
        self.step, self.channels, self.tally = step, channels, Tally(step.model.tree.gates)
        self.notifier = notifier or Notifier(())
        self.advance: Callable[[int], None] = lambda _entries: None
        self._sorter, self._writes = sorter, writes
        self._records: list[Record] = []
        self._entries = 0
        self._unsaved = False
        self._committed, self._commit_took = time.monotonic(), 0.0

    def record(self, output: RunOutput, channel: Channel, finals: Iterable[list[Judged]]) -> None:
        """Write what `OrderedStep.judge` gives for one batch."""
        for final in finals:
            self._deliver(channel, final)
            self.commit_if_due(output)
        channel.fed_at = time.monotonic()
        self._write(output)

    def rest(self, output: RunOutput, channel: Channel, exhausted: bool) -> None:
        """Note that a source has nothing under way. A sequence ends with it, or when no more photos come."""
        track, idle = channel.track, time.monotonic() - channel.fed_at if channel.source.endless else 0.0
        if track.sequence and (exhausted or idle > SEQUENCE_GAP):
            self._deliver(channel, self.step.end_sequence(track))
        elif track.holds and idle > SEQUENCE_WAIT:
            self._deliver(channel, self.step.release(track), goes_on=True)
        self._write(output)

    def commit_if_due(self, output: RunOutput) -> None:
        """A notification waits for a commit, and from a live source someone waits for the notification."""
        pause = min(max(COMMIT_SECONDS, self._commit_took / COMMIT_SHARE), 10.0)
        if self.notifier.is_urgent and self._is_endless:
            pause = self._commit_took
        is_unsaved = self._unsaved or self.notifier.has_delivered
        if is_unsaved and (began := time.monotonic()) >= self._committed + pause and self._may_commit():
            self._commit(output, finished=False)
            self._committed = time.monotonic()
            self._commit_took = self._committed - began

    def conclude(self, output: RunOutput, finished: bool) -> None:
        """End the sequences and events that no later run can go on with, commit, and send what is left."""
        for channel in self.channels:
            if output.checkpoint is None:
                self._deliver(channel, self.step.end_sequence(channel.track))
            if events := channel.events:
                is_final = output.checkpoint is None or channel.source.backlog
                self._tell(events.finish() if is_final else events.end_sequence())
        if is_whole := self._may_commit():
            self._commit(output, finished)
        else:  # A resumed run goes on from the last commit.
            self._write(output)
            output.sink.sync()
        self.notifier.drain(resumable=output.checkpoint is not None)
        if is_whole and self.notifier.has_delivered:
            self._commit(output, finished)

    def restore(self, state: dict[str, Any]) -> None:
        self.tally.restore(state["tally"])
        self.step.steering.restore(state["steering"])
        if self._sorter is not None:
            self._sorter.run = state["sorting"] or self._sorter.run
        self.notifier.restore(state["outbox"])
        for channel, saved in zip(self.channels, state["tracks"], strict=True):
            if saved is not None:  # Otherwise --watch has added the source.
                channel.restore(saved)
            if channel.events:  # The sequence that a killed run had released is not known any more.
                self._tell(channel.events.end_sequence())

    def _state(self) -> dict[str, Any]:
        return {
            "tally": self.tally.state(),
            "steering": self.step.steering.state(),
            "sorting": self._sorter and self._sorter.run,
            "outbox": self.notifier.state(),
            "tracks": [channel.state() for channel in self.channels],
        }

    @property
    def _is_endless(self) -> bool:
        return any(each.source.endless for each in self.channels)

    def _may_commit(self) -> bool:
        return self._is_endless or not any(each.track.holds for each in self.channels)

    def _commit(self, output: RunOutput, finished: bool) -> None:
        self._write(output)
        if self._sorter is not None:
            self._sorter.sync()
        self.notifier.has_delivered = False
        output.commit(self._state() if output.checkpoint else None, finished)
        for channel in self.channels:
            channel.source.acknowledge()
        self.notifier.release()
        self._unsaved = False

    def _write(self, output: RunOutput) -> None:
        records, self._records = self._records, []
        if records:
            output.sink.write(records)
        self.advance(self._entries)
        self._entries = 0

    def _tell(self, events: Iterable[Event]) -> None:
        for event in events:
            self.notifier.add(event)
            if self._writes == "phases" or (self._writes == "events" and event.is_logged):
                self._records.append(event.to_dict())
            self._unsaved = True

    def _deliver(self, channel: Channel, final: list[Judged], goes_on: bool = False) -> None:
        """Count final verdicts, sort their files, queue their records and events, and move their source on.

        They end their sequence, unless that `goes_on`.
        """
        if trouble := channel.trouble:
            self._tell(event for arrival, _ in final for event in trouble.take(arrival))
        if channel.events:
            self._tell(channel.events.take(final) + ([] if goes_on else channel.events.end_sequence()))
        for arrival, verdict in final:
            if verdict is not None:
                self.tally.add(verdict)
                if self._writes == "verdicts":
                    self._records.append(verdict.to_dict())
            is_sorted = self._sorter is None or self._sorter.follow(arrival, verdict)
            if not is_sorted or (verdict is not None and verdict.error is not None):
                channel.source.failed(arrival)
            channel.source.written(arrival.position)
            if channel.track.backgrounds:
                channel.track.backgrounds.passed(arrival)
            self._entries += verdict is not None if self.step.model.kind.tabular else arrival.ends
            self._unsaved = True
