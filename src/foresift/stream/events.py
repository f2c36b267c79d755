"""Turn one source's verdicts on frames, windows of sound and photos into events: one for each appearance of a label."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC
from itertools import compress, permutations
from typing import Any, Literal

from foresift.errors import UsageError
from foresift.model.model import CoreModel
from foresift.model.step import Judged
from foresift.model.verdict import Verdict
from foresift.project.meaning import empty_leaves, stated_concept
from foresift.records import Record, json_bytes
from foresift.sources.kinds import Reading
from foresift.stream.snapshots import Snapshots

COOL_DOWN = 2.0
"""Seconds for which a label may be clearly absent without ending its event."""
COOL_DOWN_HOPS = 2
"""The same for windows that overlap, in hops. They are made for short calls, which must stay apart."""
HOLD = 0.5
"""A label is not clearly absent while it scores this share of its lowest labelled score (at most of 0.5)."""
PAUSE = 5.0
"""Seconds of missing items that end every event. An overloaded camera drops fewer than that at a time."""
_WHEN_SET = ("box", "photos", "trouble", "origin")


@dataclass(frozen=True)
class Event:
    """One appearance of a `label`, or an `error`, or a camera's `trouble`. Its start and its end share `event`.

    `start`, `end` and `best` are seconds into the file, or since 1970 for a camera and for photos. `score` is the
    peak, which is reached at `best`, and `snapshot` the file with that frame. `id`, `path`, `group`, `taken` and
    `origin` are as in the JSON of its first verdict.
    """

    id: str
    label: str | None = None
    start: float | None = None
    end: float | None = None
    score: float | None = None
    error: str | None = None
    event: str = ""
    source: str | None = None
    zone: str | None = None
    best: float | None = None
    snapshot: str | None = None
    path: str | None = None
    group: str | None = None
    taken: str | None = None
    box: list[float] | None = None
    photos: int | None = None
    trouble: str | None = None
    origin: dict[str, Any] | None = None
    phase: Literal["start", "end"] = "end"

    @property
    def is_logged(self) -> bool:
        """Whether `--events` writes it. An appearance is written once it is whole, but trouble cannot wait."""
        return self.phase == "end" or self.trouble is not None

    def to_dict(self) -> Record:
        """The event as JSON has it. The keys of `_WHEN_SET` appear only when set."""
        return {
            name: value for name, value in vars(self).items() if value is not None or name not in _WHEN_SET
        }


def event_id(*facts: Any) -> str:
    """A name that depends on the facts alone, so that an event found again after a crash has the same."""
    return hashlib.blake2b(json_bytes(facts), digest_size=8).hexdigest()


@dataclass(frozen=True)
class EventRules:
    """Items come `step` seconds apart, and are `pictures` or else windows of sound, which may `overlap`, or rows.

    The concepts `kept` are those with a target, as for `kept_concept`. The labels in `empty` mean that nothing is
    there, and make no event. Labels are `exclusive` if an item has only one. An event of frames or windows must last
    `min_duration` seconds. It ends once its label has been clearly absent for `cool_down` seconds.
    """

    step: float = 0.5
    pictures: bool = True
    overlap: bool = False
    kept: Sequence[str] = ()
    empty: Sequence[str] = ()
    exclusive: bool = False
    min_duration: float = 0.0
    cool_down: float | None = None
    snapshots: Snapshots | None = None

    def __post_init__(self) -> None:
        for name, seconds in (("least duration", self.min_duration), ("cool-down", self.cool_down or 0.0)):
            if not 0 <= seconds < math.inf:
                raise UsageError(f"The {name} is {seconds:g}. Give 0 or more seconds.")

    @classmethod
    def of(
        cls, model: CoreModel, reading: Reading, snapshots: str | None = None, **timing: Any
    ) -> EventRules:
        return cls(
            step=1 / reading.per_second,
            pictures=reading.kind.has_frames,
            overlap=bool(reading.hop and reading.hop < reading.window),
            kept=kept_concepts(model),
            empty=list(
                compress(model.tree.leaves, empty_leaves(model.project, model.taxonomy, model.leaves))
            ),
            exclusive=not model.trained.several,
            snapshots=Snapshots(snapshots) if snapshots else None,
            **timing,
        )


@dataclass
class _Open:
    """An event under way. `about` holds the fields of `Event` that its first item settles.

    It has had its label in so many `windows` (or frames, or photos), at scores from `low` to `peak`, and has been
    clearly `absent` since that time. Its source was last `seen` then; for photos that is None. `trim` is what
    overlapping windows may add at each end, and an event is `outdone` if it touches a stronger one.
    """

    label: str
    about: Record
    start: float | None
    end: float | None = None
    peak: float = -1.0
    best: float | None = None
    snapshot: str | None = None
    low: float = 0.5
    windows: int = 0
    absent: float | None = None
    seen: float | None = None
    trim: float = 0.0
    outdone: bool = False
    announced: bool = False


@dataclass
class Events:
    """The open events of one source. Each call gives the starts and ends that it brings about, in order.

    An event runs from its first labelled item to the end of its last, and each zone has its own.

    A window of sound surely has a call's label if the call fills half of it, and may with any part of it. Where
    windows overlap, the event's bounds lie midway between those cases: with an overlap of half, at the first and
    the last centre, and so within a hop of the truth. A withheld window next to an event belongs to it if the label
    is likely there. A window that holds only the edge of a call can take it for another. So where labels are
    exclusive, an event of one such window is dropped if it touches a stronger event (non-maximum suppression).
    """

    rules: EventRules = EventRules()
    _open: list[_Open] = field(default_factory=list)

    def take(self, final: Sequence[Judged]) -> list[Event]:
        """Take one of the lists that the ordered step gives. The events of photos stay open until `end_sequence`."""
        events: list[Event] = []
        labelled = {each.zone for _, each in final if each and set(each.labels).difference(self.rules.empty)}
        labelled |= {event.about["zone"] for event in self._open if event.seen is None}
        for judged in final:
            if (verdict := judged.verdict) is not None and verdict.error is not None:
                about = _about(verdict, None, verdict.time)
                events.append(Event(**about, start=verdict.time, end=verdict.time, error=verdict.error))
            elif verdict is not None and verdict.time is None:
                self._add_photo(judged, verdict, verdict.zone not in labelled)
            elif verdict is not None and verdict.time is not None:
                events += self._add_timed(judged, verdict, verdict.time)
            if judged.arrival.ends:
                events += self._close(lambda event: event.seen is not None)
        return events + [self._announce(event) for event in self._open if self._is_due(event)]

    def end_sequence(self) -> list[Event]:
        """End the events of photos."""
        return self._close(lambda event: event.seen is None)

    def finish(self) -> list[Event]:
        """End every event, because nothing more will come."""
        return self._close(lambda _: True)

    def state(self) -> list[Record]:
        return [vars(event) for event in self._open]

    def restore(self, state: list[Record]) -> None:
        self._open = [_Open(**event) for event in state]

    def _add_photo(self, judged: Judged, photo: Verdict, lacks_labels: bool) -> None:
        """Times are by the camera's clock, whose zone is seldom known, counted as if it were UTC."""
        time = photo.taken.replace(tzinfo=UTC).timestamp() if photo.taken else None
        scores = {label: photo.scores[label] for label in photo.labels if label not in self.rules.empty}
        if lacks_labels and (concept := kept_concept(photo, self.rules.kept)):
            scores = {concept: photo.levels.get(concept, 0.0)}
        for label, score in scores.items():
            event = self._note(judged, photo, label, score, time)
            times = [each for each in (event.start, event.end, time) if each is not None]
            event.start, event.end = min(times, default=None), max(times, default=None)
            event.windows += 1

    def _add_timed(self, judged: Judged, verdict: Verdict, time: float) -> list[Event]:
        rules, labels, scores = self.rules, verdict.labels, verdict.scores
        start, end, trim, likely, cool_down = time, verdict.end or time, 0.0, labels, COOL_DOWN
        if overlap := rules.overlap and not judged.arrival.listed:  # A span that a table lists stands alone.
            margin, trim = max(0.0, end - start - rules.step) / 2, (end - start) / 4
            start, end, cool_down = start + margin, end - margin, COOL_DOWN_HOPS * rules.step
            likely = [name for name in scores if scores[name] > 0.5] if verdict.unfamiliar else labels
        cool_down = cool_down if rules.cool_down is None else rules.cool_down
        longest = rules.step + max(PAUSE, cool_down)
        ended = self._close(
            lambda event: (
                event.seen is not None
                and (event.about["id"] != verdict.id or not 0 <= time - event.seen <= longest)
            )
        )
        for label in (name for name in likely if name not in rules.empty):
            event = self._note(judged, verdict, label, scores[label], start, time)
            event.end, event.trim, event.low = end, trim, min(event.low, scores[label])
            event.windows += label in labels
        own = [event for event in self._open if event.about["zone"] == verdict.zone]
        for event, other in permutations(own, 2) if overlap and rules.exclusive else ():
            apart = max((event.start or 0) - (other.end or 0), (other.start or 0) - (event.end or 0))
            event.outdone |= apart < rules.step / 2 and other.peak > event.peak
        over = set()
        for event in own:
            event.seen = time
            if not event.windows and event.label not in likely:  # Withheld windows that led up to nothing.
                over.add(id(event))
            # The scores of an unfamiliar frame say nothing of what it shows.
            if scores.get(event.label, -1.0) >= HOLD * event.low and (overlap or not verdict.unfamiliar):
                event.absent = None
                continue
            event.absent = start if event.absent is None else event.absent
            if round(end - event.absent - cool_down, 3) >= 0:
                over.add(id(event))
        return ended + self._close(lambda event: id(event) in over)

    def _note(
        self,
        judged: Judged,
        verdict: Verdict,
        label: str,
        score: float,
        start: float | None,
        time: float | None = None,
    ) -> _Open:
        """Find or begin the event of a label, and keep the item if it is the best so far."""
        event = next(
            (each for each in self._open if (each.label, each.about["zone"]) == (label, verdict.zone)), None
        )
        if event is None:
            self._open.append(event := _Open(label, _about(verdict, label, start), start))
        if score > event.peak:
            event.peak, event.best = score, start if time is None else time
            if self.rules.snapshots and judged.arrival.item:
                event.snapshot = self.rules.snapshots.save(event.about["event"], judged.arrival.item)
        return event

    def _counts(self, event: _Open) -> bool:
        """Whether an event would be kept if it ended now."""
        if event.seen is None:
            return True
        lasted = round((event.end or 0) - (event.start or 0), 3)
        return event.windows > event.outdone and lasted >= self.rules.min_duration

    def _is_due(self, event: _Open) -> bool:
        """Whether to announce an event now, which must not be done while it may yet be outdone."""
        is_safe = event.windows > 1 or not (self.rules.overlap and self.rules.exclusive)
        return not event.announced and is_safe and self._counts(event)

    def _announce(self, event: _Open) -> Event:
        event.announced = True
        return self._event(event, "start")

    def _close(self, is_over: Callable[[_Open], bool]) -> list[Event]:
        events = []
        for event in list(filter(is_over, self._open)):
            self._open.remove(event)
            if event.announced or self._counts(event):
                events += [] if event.announced else [self._announce(event)]
                events.append(self._event(event, "end"))
            elif event.snapshot and self.rules.snapshots:
                self.rules.snapshots.discard(event.snapshot)
        return events

    def _event(self, event: _Open, phase: Literal["start", "end"]) -> Event:
        start, end = event.start, event.end
        if start is not None and end is not None:
            trim = max(0.0, min(event.trim, (end - start - self.rules.step) / 2))
            start, end = round(start + trim, 3), round(end - trim, 3)
        return Event(
            **event.about,
            label=event.label,
            start=start,
            end=end if phase == "end" else None,
            score=event.peak,
            best=event.best,
            snapshot=event.snapshot,
            photos=event.windows if event.seen is None and self.rules.pictures else None,
            phase=phase,
        )


def kept_concepts(model: CoreModel) -> list[str]:
    """The paths of the concepts that have a target."""
    concepts = (stated_concept("targets", name, model.taxonomy, "A target") for name in model.project.targets)
    return ["/".join(concept) for concept in concepts if concept]


def kept_concept(verdict: Verdict, kept: Sequence[str]) -> str | None:
    """A verdict's concept, if that is one of `kept` or lies below one. It then stands in for a missing label."""
    return verdict.concept if f"{verdict.concept}/".startswith(tuple(f"{name}/" for name in kept)) else None


def _about(first: Verdict, label: str | None, start: float | None) -> Record:
    """The fields of `Event` that follow from its first verdict."""
    origin = first.origin_keys()
    about = {"id": first.id, "source": origin["path"] or first.id, "zone": first.zone, "box": first.box}
    return about | origin | {"event": event_id(about, first.origin.stamp, label, start)}
