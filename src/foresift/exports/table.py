"""One row for each item and label."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import time as time_of_day
from typing import Any

from foresift.exports.concepts import Finding, findings
from foresift.exports.results import Results
from foresift.exports.sheets import DATE, NUMBER, TEXT, TIME, write_sheet
from foresift.outputs import Output

_NOTHING = [Finding(None, (), None)]


def write_table(results: Results, output: Output, gap: float | None = None) -> str:
    results.find_sequences(gap)
    results.name_copies()
    results.name_untimed("so their date is empty")
    extra = dict.fromkeys(["start", "end"] * ("time" in results.keys), NUMBER)
    extra |= dict.fromkeys(["x", "y", "width", "height"] * ("box" in results.keys), NUMBER)
    extra |= {name: TEXT for name in ("zone", "category") if name in results.keys}
    columns = {"id": TEXT, "file": TEXT, "group": TEXT, "date": DATE, "time": TIME, "sequence": TEXT}
    columns |= extra | {"status": TEXT, "label": TEXT, "confidence": NUMBER}
    for level in range(1, results.depth + 1):
        columns |= {f"level_{level}": TEXT, f"confidence_{level}": NUMBER}
    columns |= {"likeliest": TEXT, "probability": NUMBER, "error": TEXT}
    write_sheet(output, columns, _rows(results, list(extra)))
    return f"Wrote {len(results):,} items to {output.path}."


def _rows(results: Results, extra: list[str]) -> Iterator[list[Any]]:
    for verdict, group, sequence, _, _ in results:
        taken, scores = verdict.taken, verdict.scores
        date, time = (
            (taken.date(), time_of_day(taken.hour, taken.minute, taken.second)) if taken else (None, None)
        )
        row: list[Any] = [verdict.id, verdict.path, group, date, time, sequence]
        if extra:
            own: dict[str, Any] = dict(zip(("x", "y", "width", "height"), verdict.box or (), strict=False))
            own |= {"start": verdict.time, "end": verdict.end if verdict.time is not None else None}
            row += map((own | {"zone": verdict.zone, "category": verdict.origin.category}).get, extra)
        likeliest = max(scores, key=scores.__getitem__, default="")
        last = likeliest or None, scores.get(likeliest), verdict.error
        for label, concept, confidence in findings(verdict, ignored=True) or _NOTHING:
            cells, path = [*row, verdict.status, label, confidence], ""
            for name in concept:
                path += name
                cells += name, verdict.levels.get(path)
                path += "/"
            if concept:
                cells[-1] = confidence
            cells += [None, None] * (results.depth - len(concept))
            cells += last
            yield cells
