"""Turn the verdicts on frames, windows of sound and sequences of photos into events."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC
from itertools import permutations
from typing import Any

from foresift.model.verdict import Verdict
from foresift.records import Record

GAP = 2.0
"""Seconds for which a label may be clearly absent without ending its event."""
GAP_HOPS = 2
"""The same for windows that overlap, in hops. They are made for short calls, which must stay apart."""
HOLD = 0.5
"""A label is not clearly absent while it scores this share of its lowest labelled score (at most of 0.5)."""


class Events:
    """The open events of one source. An event runs from its first labelled item to the end of its last.

    Windows that start `hop` seconds apart may overlap. One surely has a call's label if the call fills half of it,
    and may with any part of it. The event's bounds lie midway between those cases: with windows that overlap by
    half, at the first and the last centre, and so within a hop of the truth. A withheld window next to an event
    belongs to it if the label is likely there. The concepts `kept` are those with a target, as for `kept_concept`.

    A window that holds only the edge of a call can take it for another. So where labels are `exclusive`, an event
    of one such window is dropped if it touches a stronger event (non-maximum suppression).
    """

    def __init__(self, hop: float | None = None, kept: Sequence[str] = (), exclusive: bool = False) -> None:
        self._hop, self._kept, self._exclusive = hop, kept, exclusive
        self._open: dict[str, Record] = {}

    def add(self, verdict: Verdict, alone: bool = False) -> list[Record]:
        """Take the next verdict, and give the events that it ends. A span that a table lists is `alone`."""
        labels, scores, time = verdict.labels, verdict.scores, verdict.time
        if verdict.error is not None:
            return [_record(verdict.id, None, time, time, None, verdict.error)]
        if time is None:
            return [_record(verdict.id, label, None, None, scores[label]) for label in labels]
        start, end, gap, trim, likely = time, verdict.end or time, GAP, 0.0, labels
        if self._hop is not None and not alone:
            margin, trim = max(0.0, end - start - self._hop) / 2, (end - start) / 4
            start, end, gap = start + margin, end - margin, GAP_HOPS * self._hop
            likely = [name for name in scores if scores[name] > 0.5] if verdict.unfamiliar else labels
        for label in likely:
            score = scores[label]
            new = {"id": verdict.id, "start": start, "peak": score, "low": 0.5, "trim": trim, "windows": 0}
            event = self._open.setdefault(label, new)
            event.update(end=end, peak=max(event["peak"], score), low=min(event["low"], score))
            event["windows"] += label in labels
        if self._exclusive and self._hop is not None and not alone:
            for event, other in permutations(self._open.values(), 2):
                apart = max(event["start"] - other["end"], other["start"] - event["end"])
                if apart < self._hop / 2 and other["peak"] > event["peak"]:
                    event["outdone"] = True
        over = []
        for label, event in self._open.items():
            if scores.get(label, -1.0) >= HOLD * event["low"]:
                event["absent"] = None
                continue
            event["absent"] = start if event["absent"] is None else event["absent"]
            if round(end - event["absent"] - gap, 3) >= 0:
                over.append(label)
        return self._close(over)

    def of_sequence(self, photos: Sequence[Verdict]) -> list[Record]:
        """One event for each label in a sequence of photos, from the first that has it to the last.

        Times are by the camera's clock, whose zone is not known, counted as if it were UTC.
        """
        found: dict[str, list[tuple[Verdict, float]]] = {}
        for photo in photos:
            for label in photo.labels:
                found.setdefault(label, []).append((photo, photo.scores[label]))
        for photo in () if found else photos:
            if concept := kept_concept(photo, self._kept):
                found.setdefault(concept, []).append((photo, photo.levels.get(concept, 0.0)))
        events = []
        for label, seen in found.items():
            times = sorted(photo.taken for photo, _ in seen if photo.taken)
            seconds: list[Any] = [time.replace(tzinfo=UTC).timestamp() for time in times] or [None]
            event = _record(seen[0][0].id, label, seconds[0], seconds[-1], max(score for _, score in seen))
            events.append(event | {"taken": times[0].isoformat() if times else None, "photos": len(seen)})
        return events

    def finish(self) -> list[Record]:
        """End every open event, because its file or connection has ended."""
        return self._close(list(self._open))

    def state(self) -> Any:
        return list(self._open.items())

    def restore(self, state: Any) -> None:
        self._open = dict(state)

    def _close(self, labels: Sequence[str]) -> list[Record]:
        records = []
        for label in labels:
            event = self._open.pop(label)
            if event["windows"] >= (2 if event.get("outdone") else 1):
                trim = max(0.0, min(event["trim"], (event["end"] - event["start"] - (self._hop or 0)) / 2))
                start, end = round(event["start"] + trim, 3), round(event["end"] - trim, 3)
                records.append(_record(event["id"], label, start, end, event["peak"]))
        return records


def kept_concept(verdict: Verdict, kept: Sequence[str]) -> str | None:
    """A verdict's concept, if that is one of `kept` or lies below one. It then stands in for a missing label."""
    return verdict.concept if f"{verdict.concept}/".startswith(tuple(f"{name}/" for name in kept)) else None


def _record(
    id: str,
    label: str | None,
    start: float | None,
    end: float | None,
    score: float | None,
    error: str | None = None,
) -> Record:
    return {"id": id, "label": label, "start": start, "end": end, "score": score, "error": error}
