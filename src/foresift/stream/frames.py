"""What carries over from one frame or window to the next: an unchanged frame's verdict, and open events."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC
from itertools import permutations
from typing import Any

import numpy as np

from foresift.model.verdict import Verdict
from foresift.records import Record
from foresift.sources.decoders import GRID
from foresift.sources.item import Part
from foresift.sources.source import Arrival

LEAST_CELL_CHANGE = 8
MOST_CELL_CHANGE = 24
"""One cell must change by a number of levels of 255 between these two, by how noisy the picture is."""
PATCH = 12
PATCH_CHANGE = 2.5
"""A patch of this many cells a side need only change by these levels on average."""
LONGEST_REUSE = 60.0
"""Seconds of the stream after which a frame is classified, changed or not."""
GAP = 2.0
"""Seconds for which a label may be clearly absent without ending its event."""
GAP_HOPS = 2
"""The same for windows that overlap, in hops. They are made for short calls, which must stay apart."""
HOLD = 0.5
"""A label is not clearly absent while it scores this share of its lowest labelled score (at most of 0.5)."""


def has_changed(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether one small spot changed by more than noise would, or a wider patch changed faintly.

    Both are signatures of frames: (GRID, GRID, 3) bytes.
    """
    change = after.astype(np.int16) - before
    size = np.abs(change)
    noise = 9 * np.median(size[::3, ::3])  # Six standard deviations.
    if size.max() > min(max(LEAST_CELL_CHANGE, noise), MOST_CELL_CHANGE):
        return True
    patches = change.reshape(GRID // PATCH, PATCH, GRID // PATCH, PATCH, 3).sum(axis=1).sum(axis=2)
    return bool(np.abs(patches).max() > PATCH_CHANGE * PATCH**2)


class Reuse:
    """Gives a frame the verdict of the last classified frame of its source, if the picture has not changed.

    Comparing with that frame, and not the previous one, lets a slow change add up. `can_skip` is asked as frames
    go to the engine. `remember` and `recall` follow later, as verdicts come back, so they keep their own copy of
    the reference frame, which is the one that the checkpoint holds.
    """

    def __init__(self) -> None:
        self._submitted: tuple[np.ndarray, float, int | None] | None = None
        self._recorded: tuple[np.ndarray, Verdict] | None = None

    def can_skip(self, arrival: Arrival, version: int | None = None) -> bool:
        """Whether the next arrival can do without the engine, under this version of the thresholds."""
        if arrival.signature is None:
            self._submitted = None
            return False
        assert arrival.item is not None and arrival.item.time is not None
        if self._submitted is not None:
            signature, time, its_version = self._submitted
            is_current = its_version == version and abs(arrival.item.time - time) < LONGEST_REUSE
            if is_current and not has_changed(signature, arrival.signature):
                return True
        self._submitted = arrival.signature, arrival.item.time, version
        return False

    def expire(self) -> None:
        """Have the next frame classified, changed or not."""
        self._submitted = None

    def remember(self, arrival: Arrival, verdict: Verdict | None) -> None:
        """Note the next arrival that was not skipped, with its verdict if it has an item."""
        signature = arrival.signature
        self._recorded = None if signature is None or verdict is None else (signature, verdict)

    def recall(self, part: Part) -> Verdict | None:
        """The verdict for the next skipped frame. None if the reference got an error, as from a crashed worker."""
        assert self._recorded is not None
        verdict = self._recorded[1]
        return replace(verdict, part=part, trace=None) if verdict.error is None else None

    def mend(self, verdict: Verdict) -> None:
        """Let a skipped frame's own verdict stand in for the error that `recall` met."""
        assert self._recorded is not None
        signature, failed = self._recorded
        self._recorded = signature, replace(verdict, part=failed.part)

    def state(self) -> Any:
        if self._recorded is None:
            return None
        signature, verdict = self._recorded
        return {"signature": base64.b64encode(signature.tobytes()).decode(), "verdict": verdict.to_dict()}

    def restore(self, state: Any) -> None:
        if state is not None:
            signature = np.frombuffer(base64.b64decode(state["signature"]), np.uint8).reshape(GRID, GRID, 3)
            verdict = Verdict.from_dict(state["verdict"])
            self._submitted = signature, float(state["verdict"]["time"]), verdict.version
            self._recorded = signature, verdict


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
            shots = (photo.trace.shot for photo, _ in seen if photo.trace)
            times = sorted(shot.taken for shot in shots if shot and shot.taken)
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
