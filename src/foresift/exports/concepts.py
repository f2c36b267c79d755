"""What a verdict says is there, in the terms that the exports share."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from foresift.model.detections import category_of
from foresift.model.verdict import Verdict
from foresift.tree.taxonomy import Concept


class Finding(NamedTuple):
    """A concept and its probability. It has a `label` if it was given as one."""

    label: str | None
    concept: Concept
    confidence: float | None

    @property
    def name(self) -> str:
        return self.label or self.concept[-1]

    @property
    def category(self) -> str | None:
        """`animal`, `person`, `vehicle` or `blank`, if the concept or one above it is named so."""
        return category_of(self.concept)


def findings(verdict: Verdict, ignored: bool = False) -> list[Finding]:
    """Each label, or else the inner concept that the model stands behind. With `ignored`, also what it dropped."""
    if verdict.labels:
        paths = verdict.concepts or [verdict.concept or verdict.labels[0], *verdict.labels[1:]]
        labelled = zip(verdict.labels, paths, strict=False)
        return [Finding(label, tuple(path.split("/")), verdict.scores.get(label)) for label, path in labelled]
    path = verdict.concept
    if verdict.ignored:
        path = max(verdict.levels, key=len, default=None) if ignored else None
    return [Finding(None, tuple(path.split("/")), verdict.levels.get(path))] if path else []


def box_fractions(verdict: Verdict) -> list[float] | None:
    """The item's box, or else its subject's, as x, y, width and height in fractions of the picture."""
    box, size = verdict.box or verdict.subject, verdict.origin.size
    if not (box and size):
        return None
    left, top = max(box[0] / size[0], 0.0), max(box[1] / size[1], 0.0)
    right, bottom = min((box[0] + box[2]) / size[0], 1.0), min((box[1] + box[3]) / size[1], 1.0)
    fractions = [round(value, 6) for value in (left, top, right - left, bottom - top)]
    return fractions if min(fractions[2:]) > 0 else None


@dataclass
class Span:
    """Seconds of a recording or a video in which `name` was found."""

    start: float
    end: float
    name: str
    confidence: float | None


def spans(verdicts: Iterable[Verdict], gap: float | None) -> list[Span]:
    """One for each verdict on a file and finding. With a `gap`, those of one name that lie so close are joined."""
    found: list[Span] = []
    latest: dict[tuple[str, str | None], Span] = {}
    for verdict in sorted(verdicts, key=lambda verdict: verdict.time or 0.0):
        start = verdict.time or 0.0
        for finding in findings(verdict):
            earlier = latest.get(key := (finding.name, verdict.zone))
            if gap is not None and earlier and round(start - earlier.end, 6) <= gap:
                earlier.end = max(earlier.end, verdict.end or start)
                earlier.confidence = max(earlier.confidence or 0.0, finding.confidence or 0.0) or None
            else:
                latest[key] = Span(start, verdict.end or start, finding.name, finding.confidence)
                found.append(latest[key])
    return found
