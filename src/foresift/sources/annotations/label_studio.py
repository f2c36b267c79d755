"""Label Studio's exports as CSV, JSON-MIN and JSON: https://labelstud.io/guide/export"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from foresift.errors import ForesiftError, name_some
from foresift.sources.annotations.annotation import Annotation, Record, enclosing, stated
from foresift.sources.layout import Layout
from foresift.sources.media.formats import printable
from foresift.sources.tables.finding import MEDIA_NAME
from foresift.sources.tables.table import Table

NAME = "a Label Studio export"
_OWN_KEYS = frozenset(
    {"annotation_id", "annotator", "created_at", "updated_at", "id", "lead_time", "agreement"}
)
_TEMPLATE_NAMES = ("choice", "label", "labels", "taxonomy", "choices", "tag", "class", "topic")
"""What the labels are called in Label Studio's own templates, best first."""
_LABEL_KEYS = (
    "choices",
    "taxonomy",
    "labels",
    "rectanglelabels",
    "polygonlabels",
    "ellipselabels",
    "brushlabels",
    "keypointlabels",
)
_UPLOAD = re.compile(r"(?:^|/)([\da-f]{8})-([^/]+)$")
"""An uploaded file's name gets eight random digits before it."""
_PERCENT = (100.0, 100.0)

_Task = tuple[Mapping[str, Any], Annotation]
"""One person's work on one file, by column as the CSV has it, with all of its annotation that is known so far."""


def is_table(table: Table) -> bool:
    return table.header.has("annotation_id", "annotator", "id")


def read_table(table: Table, rows: Iterable[Record]) -> Iterator[Annotation]:
    places = {
        name: place
        for name, place in table.header.places.items()
        if place not in table.header.given("ignore")
    }
    tasks = [
        (
            {name: row.at(place) for name, place in places.items()},
            row.annotation(origin=stated(row.role("group"))),
        )
        for row in rows
    ]
    return _annotations(table.name, tasks, table.layout)


def is_json(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return (
        isinstance(first, dict)
        and "id" in first
        and ("annotations" in first or any("annotation_id" in each for each in document))
    )


def read_json(document: list[dict[str, Any]], path: str, layout: Layout) -> Iterator[Annotation]:
    tasks: list[_Task] = []
    for task in document:
        fields = {"id": task["id"], **task["data"]} if "annotations" in task else task
        done = [each for each in task.get("annotations", ()) if not each.get("was_cancelled")]
        for result in done[-1]["result"] if done else ():
            if "value" in result:
                earlier = fields.get(result["from_name"])
                fields[result["from_name"]] = [
                    *(earlier if isinstance(earlier, list) else ()),
                    result | result["value"],
                ]
        fields = {key.casefold(): value for key, value in fields.items()}
        group = fields.get(layout.columns.get("group", "group").casefold())
        tasks.append((fields, Annotation((), f"{printable(path)}, task {task['id']}", origin=stated(group))))
    return _annotations(printable(path), tasks, layout)


def _annotations(name: str, tasks: Sequence[_Task], layout: Layout) -> Iterator[Annotation]:
    """Where several people labelled a file, the last to do so counts."""
    keys = list(dict.fromkeys(key for fields, _ in tasks for key in fields if key not in _OWN_KEYS))
    media = [
        key
        for key in keys
        if any(MEDIA_NAME.fullmatch(_address(fields.get(key))) for fields, _ in tasks[:50])
    ]
    if tasks and not media:
        raise ForesiftError(
            f"{name} is {NAME}, but none of {name_some(keys)} names a picture, a video or a sound."
        )
    others = [key for key in keys if key not in media]
    asked = (
        layout.columns.get("label", "").casefold(),
        *_TEMPLATE_NAMES,
        *(others if len(others) == 1 else ()),
    )
    key = next((key for key in asked if key in others), "")
    latest: dict[Any, _Task] = {}
    for task in tasks:
        id = task[0].get("id") or task[1].place
        if str(task[0].get("updated_at", "")) >= str(latest.get(id, task)[0].get("updated_at", "")):
            latest[id] = task
    for fields, annotation in latest.values():
        address = _address(fields.get(media[0]))
        own = _UPLOAD.search(address)
        whole = annotation._replace(
            files=(address, *([f"{own[1]}/{own[2]}"] if own else ())), hosted="://" in address
        )
        try:
            yield from [_region(whole, region) for region in _regions(fields.get(key) or "")]
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            yield whole._replace(error=f"the cell {key!r} is not as Label Studio writes it ({error}).")


def _address(cell: Any) -> str:
    """A file on Label Studio's own machine is written /data/local-files/?d=PATH."""
    before, _, local = str(cell).partition("/?d=")
    return unquote(local or before.partition("?")[0])


def _regions(cell: Any) -> list[Any]:
    if isinstance(cell, str) and cell.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    return (cell or [""]) if isinstance(cell, list) else [cell]


def _region(whole: Annotation, region: Any) -> Annotation:
    """A shape is in percent of its picture, and a rectangle may be turned about its top left corner."""
    if not isinstance(region, dict):
        return whole._replace(label=str(region))
    labels: list[Any] = next((region[key] for key in _LABEL_KEYS if key in region), [])
    whole = whole._replace(
        label=";".join("/".join(each) if isinstance(each, list) else each for each in labels)
    )
    if "start" in region:
        return whole._replace(time=float(region["start"]), end=float(region["end"]))
    if "points" in region:
        return whole._replace(
            box=enclosing([(float(x), float(y)) for x, y in region["points"]]), scale=_PERCENT
        )
    if "height" not in region:
        return whole
    x, y, width, height = (float(region[key]) for key in ("x", "y", "width", "height"))
    angle = math.radians(region.get("rotation") or 0)
    cos, sin = math.cos(angle), math.sin(angle)
    aspect = (region.get("original_width") or 1) / (region.get("original_height") or 1)
    corners = [
        (x + a * cos - b * sin / aspect, y + a * sin * aspect + b * cos)
        for a in (0, width)
        for b in (0, height)
    ]
    return whole._replace(box=enclosing(corners), scale=_PERCENT)
