"""A Camtrap DP package: one table names the files, and another labels them. https://camtrap-dp.tdwg.org"""

from __future__ import annotations

import os
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC
from typing import Any

from foresift.errors import ForesiftError
from foresift.sources.annotations.annotation import (
    FRACTIONS,
    Annotation,
    Record,
    read_records,
    stated,
    stations,
)
from foresift.sources.layout import Layout
from foresift.sources.media.formats import printable
from foresift.sources.media.metadata import parse_time
from foresift.sources.tables.finding import MEDIA_NAME
from foresift.sources.tables.table import Table

NAME = "a Camtrap DP package"
_BOX = ("bboxX", "bboxY", "bboxWidth", "bboxHeight")


def is_json(document: Any) -> bool:
    resources = document.get("resources") if isinstance(document, dict) else None
    return isinstance(resources, list) and any(
        isinstance(each, dict) and each.get("name") == "media" for each in resources
    )


def read_json(document: dict[str, Any], path: str, layout: Layout) -> Iterator[Annotation]:
    def rows(name: str) -> list[Record]:
        parts: str | list[str] = next(
            (each["path"] for each in document["resources"] if each.get("name") == name), []
        )
        paths = [
            os.path.join(os.path.dirname(path), part)
            for part in ([parts] if isinstance(parts, str) else parts)
        ]
        if name != "deployments" and (missing := [each for each in paths if not os.path.isfile(each)]):
            raise ForesiftError(
                f"{printable(path)} names the table {printable(missing[0])}, which is not there."
            )
        return [record for each in paths for record in read_records(each, layout)]

    return _joined(rows("media"), rows("observations"), rows("deployments"), with_boxes=True)


def is_table(table: Table) -> bool:
    header = table.header
    return header.has("mediaID", "filePath") or header.has("deploymentID", "observationType")


def read_table(table: Table, rows: Iterable[Record]) -> Iterator[Annotation]:
    """Read one table with the others beside it. The media table alone stands for whole files."""

    def beside(name: str) -> list[Record]:
        return read_records(os.path.join(table.folder, f"{name}.csv"), table.layout)

    own, is_observations = list(rows), table.header.has("observationType")
    media = own if table.header.has("filePath") else beside("media")
    if not media:
        raise ForesiftError(
            f"{table.name} holds Camtrap DP observations, but no media.csv beside it lists their files."
        )
    observations = own if is_observations else beside("observations")
    return _joined(media, observations, beside("deployments"), with_boxes=is_observations)


def _joined(
    media: Sequence[Record], observations: Sequence[Record], deployments: Sequence[Record], with_boxes: bool
) -> Iterator[Annotation]:
    files = {each.text("mediaID", "filePath"): each for each in media}
    station = stations(
        {each.text("deploymentID"): each.text("locationName", "locationID") for each in deployments}
    )
    about = _by_file(files, observations)
    for id, file in files.items():
        path, deployment = file.text("filePath"), file.text("deploymentID")
        paths = path, f"{deployment}/{name}" if (name := file.text("fileName")) else ""
        events = (each.text("eventID", "sequenceID") for each in (*about[id], file))
        origin = stated(
            station.get(deployment, deployment),
            next(filter(None, events), None),
            parse_time(file.text("timestamp")),
        )
        hosted = (path.startswith(("http", "gs:", "s3:")) and "://" in path) or not MEDIA_NAME.fullmatch(path)
        chosen: Sequence[Record | None] = _best(about[id])
        for seen in chosen or [None]:
            box = [seen.measure(side) for side in _BOX] if seen and with_boxes else [None]
            part = {} if None in box else {"box": box, "scale": FRACTIONS}
            yield (seen or file).annotation(
                *paths,
                label=_label(seen) if seen else "",
                origin=origin,
                hosted=hosted,
                is_guess=bool(seen and _is_guess(seen)),
                **part,
            )


def _by_file(files: Mapping[str, Record], observations: Sequence[Record]) -> dict[str, list[Record]]:
    """Give each file its own observations, and those of the events that it lies in."""
    times, sequences, about = defaultdict(list), defaultdict(list), defaultdict(list)
    for id, file in files.items():
        sequences[file.text("sequenceID")].append(id)  # Before version 1, this joined the two.
        if (time := _moment(file, "timestamp")) is not None:
            times[file.text("deploymentID")].append((time, id))
    for own in times.values():
        own.sort()
    for seen in observations:
        own = times[seen.text("deploymentID")]
        start = _moment(seen, "eventStart")
        end = _moment(seen, "eventEnd")
        if id := seen.text("mediaID", "filePath"):
            ids = [id]
        elif start is not None and end is not None:
            first, last = bisect_left(own, (start,)), bisect_right(own, end, key=lambda pair: pair[0])
            ids = [id for _, id in own[first:last]]
        else:
            ids = sequences[sequence] if (sequence := seen.text("sequenceID")) else []
        for id in ids:
            about[id].append(seen)
    return about


def _best(observations: Sequence[Record]) -> list[Record]:
    """A person's word counts before a machine's, and then one on the file before one on its event."""

    def rank(seen: Record) -> tuple[bool, ...]:
        return (
            bool(_label(seen)),
            not _is_guess(seen),
            bool(seen.text("mediaID")),
        )

    best = max(map(rank, observations), default=None)
    return [seen for seen in observations if rank(seen) == best]


def _is_guess(seen: Record) -> bool:
    return seen.text("classificationMethod").lower() == "machine"


def _label(seen: Record) -> str:
    """What `export` could not put as a scientific name is in the tag `label`."""
    kind, tags = seen.text("observationType").lower(), seen.text("observationTags").split("|")
    if kind in ("unknown", "unclassified"):
        return ""
    tagged = next((tag.partition(":")[2].strip() for tag in tags if tag.strip().startswith("label:")), "")
    return seen.label(tagged or (seen.text("scientificName") if kind in ("animal", "") else "") or kind)


def _moment(record: Record, name: str) -> float | None:
    time = parse_time(record.text(name))
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else None
