"""Gather the tables of spans that lie in a folder of recordings: Raven's, Audacity's and BirdNET's."""

from __future__ import annotations

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from foresift.errors import ForesiftError, name_some
from foresift.sources.annotations import TRACK_READERS, listing_of
from foresift.sources.annotations.annotation import Annotation
from foresift.sources.annotations.listing import Listed, Listing
from foresift.sources.annotations.raven import NAME, recording_stem
from foresift.sources.folders import is_hidden
from foresift.sources.layout import BACKGROUND, Layout
from foresift.sources.media.formats import printable
from foresift.sources.tables.finding import TIMED_NAME
from foresift.sources.tables.table import open_table

log = logging.getLogger(__name__)

_OF_SEVERAL = re.compile("selection|birdnet", re.IGNORECASE)
"""What is in the name of a table that is named after no one recording."""


def read_tracks(folder: str, recordings: Sequence[str], layout: Layout) -> dict[str, list[Listed]]:
    """Give the spans of each recording that has a table. One whose table is empty is all background."""
    stems = {printable(os.path.splitext(os.path.basename(path))[0]) for path in recordings}
    annotations = []
    for path in _tables(folder):
        stem = printable(recording_stem(path))
        within = printable(os.path.relpath(os.path.dirname(path), folder))
        spans = _spans(path, layout) if stem in stems or _OF_SEVERAL.search(os.path.basename(path)) else None
        if spans == [] and stem in stems:
            spans = [Annotation((stem,), printable(path), BACKGROUND[0])]
        for span in spans or ():
            first, last = (span.files[0], span.files[-1]) if span.files else (stem, stem)
            files = os.path.join(within, first), os.path.join(within, last), re.split(r"[/\\]", last)[-1]
            annotations.append(span._replace(files=files))
    known = {os.path.abspath(path): path for path in recordings}
    tracks, lost = defaultdict(list), []
    with suppress(ForesiftError):  # None of the tables is about these recordings.
        for row in Listing(printable(folder), NAME, folder, annotations, layout, TIMED_NAME).rows():
            if own := known.get(os.path.abspath(row.item.origin.path or "")):
                tracks[own].append(row._replace(item=replace(row.item, content=row.item.content and own)))
            else:
                lost.append(row.place)
    if lost:
        log.warning("Left out, because their recordings are not in this folder: %s.", name_some(lost, 3))
    return tracks


def _tables(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        shown = (name for name in sorted(names) if not is_hidden(name))
        yield from (os.path.join(parent, name) for name in shown if name.lower().endswith((".txt", ".csv")))


def _spans(path: str, layout: Layout) -> list[Annotation] | None:
    """None if the file is something else, such as a transcript."""
    with suppress(ForesiftError, OSError):
        if not os.path.getsize(path):
            return []
        with open_table(path, layout=layout) as table:
            listing = listing_of(table, TRACK_READERS)
            return list(listing.annotations) if listing else None
    return None
