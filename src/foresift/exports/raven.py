"""A Raven selection table for each recording."""

from __future__ import annotations

import csv
import os
from dataclasses import dataclass
from pathlib import Path

from foresift.errors import ForesiftError, ItemError
from foresift.exports.results import Result, Results
from foresift.files import replacing
from foresift.records import as_text
from foresift.sources.item import SAMPLE_RATE
from foresift.sources.media.containers import duration
from foresift.sources.media.formats import printable
from foresift.sources.media.sound import sample_rate

_HEADER = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"),
    *("Begin File", "Annotation", "Confidence"),
)


@dataclass
class _Selection:
    start: float
    end: float
    name: str
    confidence: float | None


def write_raven(results: Results, output: Path, gap: float | None) -> str:
    results.require_files()
    if results.count and not results.has_times:
        raise ForesiftError(
            f"The verdicts in {results.name} have no times. Raven's tables are for recordings."
        )
    count, last_stem = 0, None
    for path, own in results.by_file():
        if all(result.verdict.error for result in own):
            continue
        stem = os.path.splitext(name := results.relative(path))[0]
        table, last_stem = output / f"{name if stem == last_stem else stem}.selections.txt", stem
        band, file_name = (0.0, _highest_frequency(path)), _cell(printable(os.path.basename(path)))
        with (
            replacing(table) as temporary,
            temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
        ):
            writer = csv.writer(file, delimiter="\t", lineterminator="\n")
            writer.writerow(_HEADER)
            for number, each in enumerate(_selections(results, path, own, gap), 1):
                where = (number, "Spectrogram 1", 1, each.start, each.end, *band, file_name)
                writer.writerow((*where, _cell(each.name), each.confidence))
        count += 1
    return f"Wrote {count:,} selection tables to {output}."


def _selections(results: Results, path: str, own: list[Result], gap: float | None) -> list[_Selection]:
    """One for each window and label. With a `gap`, those of one label that lie so close together are joined."""
    selections: list[_Selection] = []
    latest: dict[str, _Selection] = {}
    for place, result in enumerate(own):
        for label, concept, confidence in results.concepts(result.verdict):
            name, start = label or concept[-1], result.verdict.time or 0.0
            end = result.verdict.end or _implied_end(path, own, place)
            if gap is not None and (earlier := latest.get(name)) and round(start - earlier.end, 6) <= gap:
                earlier.end = max(earlier.end, end)
                earlier.confidence = max(earlier.confidence or 0.0, confidence or 0.0) or None
            else:
                latest[name] = _Selection(start, end, name, confidence)
                selections.append(latest[name])
    return selections


def _implied_end(path: str, own: list[Result], place: int) -> float:
    """A verdict without an `end` lasts until the next one, or to the end of its recording."""
    start = own[place].verdict.time or 0.0
    later = (own[other].verdict.time or 0.0 for other in range(place + 1, len(own)))
    try:
        return next((time for time in later if time > start), None) or round(duration(path), 3)
    except ItemError as error:
        raise ForesiftError(f"Cannot tell where {printable(path)} ends: {error}") from None


def _highest_frequency(path: str) -> float:
    try:
        return sample_rate(path) / 2
    except ItemError:
        return SAMPLE_RATE / 2


def _cell(text: str) -> str:
    return as_text(" ".join(text.replace("\t", " ").splitlines()))
