"""Turn the verdicts on frames or windows of sound into spans, one for each appearance of a label."""

from __future__ import annotations

from typing import Any

from foresift.export.records import Record
from foresift.model.verdict import Verdict

GAP = 2.0
"""Seconds for which a label may be clearly absent without ending its event."""
HOLD = 0.5
"""A label is not clearly absent while it scores this share of its lowest labelled score (at most of 0.5)."""


class Events:
    """The open events of one source. An event runs from its first labelled item to the end of its last."""

    def __init__(self) -> None:
        self._open: dict[str, Record] = {}

    def add(self, verdict: Verdict, duration: float = 0.0) -> list[Record]:
        """Take the next verdict, on an item of `duration` seconds, and give the events that it ends."""
        time = verdict.time
        if verdict.error is not None:
            return [_record(verdict.id, None, time, time, None, verdict.error)]
        if time is None:
            return [_record(verdict.id, label, None, None, verdict.scores[label]) for label in verdict.labels]
        for label in verdict.labels:
            score = verdict.scores[label]
            event = self._open.setdefault(label, {"id": verdict.id, "start": time, "peak": score, "low": 0.5})
            event.update(end=round(time + duration, 3))
            event.update(peak=max(event["peak"], score), low=min(event["low"], score))
        over = []
        for label, event in self._open.items():
            if verdict.scores.get(label, -1.0) >= HOLD * event["low"]:
                event["absent"] = None
                continue
            event["absent"] = time if event["absent"] is None else event["absent"]
            if time + duration - event["absent"] >= GAP:
                over.append(label)
        return [self._close(label) for label in over]

    def finish(self) -> list[Record]:
        """End every open event, because the sequence has ended."""
        return [self._close(label) for label in list(self._open)]

    def state(self) -> Any:
        return list(self._open.items())

    def restore(self, state: Any) -> None:
        self._open = dict(state)

    def _close(self, label: str) -> Record:
        event = self._open.pop(label)
        return _record(event["id"], label, event["start"], event["end"], event["peak"])


def _record(
    id: str,
    label: str | None,
    start: float | None,
    end: float | None,
    score: float | None,
    error: str | None = None,
) -> Record:
    return {"id": id, "label": label, "start": start, "end": end, "score": score, "error": error}
