"""A short video of each event."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator

from foresift.errors import ForesiftError, ItemError, name_some
from foresift.exports.concepts import Span, spans
from foresift.exports.results import Result, Results
from foresift.outputs import Output

MARGIN = 2.0
"""Seconds before and after an event."""
FRAME_GAP = 2.0
"""Seconds between two frames of one label that still make one clip. Events are taken as they are."""
_NOT_IN_NAMES = re.compile(r'[\x00-\x1f<>:"/\\|?*]')


def write_clips(results: Results, output: Output, gap: float | None = None) -> str:
    """A video that is gone or has changed is named, and stops no other."""
    from foresift.sources.media.cutting import Cut

    if gap is None and "is_event" not in results.keys:
        gap = FRAME_GAP
    if len(results) and "time" not in results.keys:
        raise ForesiftError(f"{results.name} has no events in videos, so there is nothing to cut.")
    count, faults, taken = 0, [], Counter[str]()
    for first, found in _events(results, gap):
        path = first.verdict.path or ""
        try:
            video = first.run.file_of(first.verdict.origin)
            for span in found:
                cut = Cut(video, max(span.start - MARGIN, 0.0), span.end + MARGIN)
                label = _NOT_IN_NAMES.sub("_", span.name)[:50]
                name = f"{os.path.splitext(results.relative(path))[0]}-{span.start:07.1f}s-{label}"
                taken[name.casefold()] += 1
                name += f"-{taken[name.casefold()]}" * (taken[name.casefold()] > 1)
                with output.writing(name + cut.ending) as temporary:
                    cut.write(temporary)
                count += 1
        except ItemError as error:
            faults.append(f"{path} ({str(error).rstrip('.')})")
    summary = f"Wrote {count:,} clips to {output.path}."
    if faults:
        raise ForesiftError(f"{summary} These could not be cut: {name_some(faults, 5)}.")
    return summary


def _events(results: Results, gap: float | None) -> Iterator[tuple[Result, list[Span]]]:
    for own in results.by_file():
        timed = (
            result.verdict for result in own if result.verdict.time is not None and result.verdict.labels
        )
        if found := spans(timed, gap):
            yield own[0], found
