"""A Raven selection table for each recording."""

from __future__ import annotations

import csv
import io
import os
from collections import Counter
from collections.abc import Iterator

from foresift.errors import ForesiftError
from foresift.exports.concepts import spans
from foresift.exports.results import Results
from foresift.model.verdict import Verdict
from foresift.outputs import Output
from foresift.records import escape_formula
from foresift.sources.item import SAMPLE_RATE

_HEADER = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"),
    *("Begin File", "Annotation", "Confidence"),
)


def write_raven(results: Results, output: Output, gap: float | None = None) -> str:
    """No table is written unless all may be."""
    if len(results) and "time" not in results.keys:
        raise ForesiftError(
            f"The verdicts in {results.name} have no times. Raven's tables are for recordings."
        )
    for name, _ in _recordings(results):
        output.check(name)
    count = 0
    for name, verdicts in _recordings(results):
        origin, text = verdicts[-1].origin, io.StringIO()
        band = 0.0, (origin.sample_rate or SAMPLE_RATE) / 2
        writer = csv.writer(text, delimiter="\t", lineterminator="\n")
        writer.writerow(_HEADER)
        for number, span in enumerate(spans(verdicts, gap), 1):
            where = (number, "Spectrogram 1", 1, span.start, span.end, *band)
            writer.writerow(
                (*where, _cell(os.path.basename(origin.path or "")), _cell(span.name), span.confidence)
            )
        output.write(text.getvalue().encode(errors="backslashreplace"), name)
        count += 1
    return f"Wrote {count:,} selection tables to {output.path}."


def _recordings(results: Results) -> Iterator[tuple[str, list[Verdict]]]:
    """Each table's name and its verdicts. Recordings of one name differ by their ending, and then by a number."""
    seen: Counter[str] = Counter()
    for own in results.by_file():
        if verdicts := [result.verdict for result in own if result.verdict.error is None]:
            stem = os.path.splitext(path := results.relative(verdicts[0].path or ""))[0]
            name = f"{path}.{seen[path] + 1}" if seen[path] else path if seen[stem] else stem
            seen.update({stem, path})
            yield f"{name}.selections.txt", verdicts


def _cell(text: str) -> str:
    return escape_formula(" ".join(text.replace("\t", " ").splitlines()))
