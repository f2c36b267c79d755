"""COCO's JSON, and COCO Camera Traps, which adds stations, sequences, times and labels without a box."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from foresift.sources.annotations.annotation import FRACTIONS, Annotation, stated
from foresift.sources.layout import Layout
from foresift.sources.media.formats import printable
from foresift.sources.media.metadata import parse_time

NAME = "a COCO file"


def is_json(document: Any) -> bool:
    images = document.get("images") if isinstance(document, dict) else None
    return isinstance(images, list) and any(
        isinstance(image, dict) and "file_name" in image for image in images[:1]
    )


def read_json(document: dict[str, Any], path: str, layout: Layout) -> Iterator[Annotation]:
    """A box is stated for the size that its picture has in this file, which a resized copy no longer has."""
    categories = {category["id"]: str(category["name"]) for category in document.get("categories") or []}
    notes = defaultdict(list)
    for note in document.get("annotations") or []:
        if note.get("score", 1) >= layout.min_confidence:
            notes[str(note["image_id"])].append(note)
    # The pictures of instances_train2017.json are in the folder train2017.
    hint = "/".join(re.split(r"[\W_]+", printable(PurePath(path).stem)))
    for number, image in enumerate(document["images"], 1):
        file, own = str(image["file_name"]), notes[str(image["id"])]
        origin = stated(image.get("location"), image.get("seq_id"), parse_time(str(image.get("datetime"))))
        files = (file,) if os.path.dirname(file) else (file, f"{hint}/{file}")
        whole = Annotation(files, f"{printable(path)}, image {number}", origin=origin)
        size = float(image.get("width") or 0), float(image.get("height") or 0)
        boxed = [note for note in own if note.get("bbox") or note.get("bbox_relative")]
        if not boxed:
            yield whole._replace(label=";".join(categories[note["category_id"]] for note in own))
        for note in boxed:
            x, y, width, height = map(float, note.get("bbox") or note["bbox_relative"])
            scale = FRACTIONS if not note.get("bbox") else size if min(size) > 0 else None
            yield whole._replace(
                label=categories[note["category_id"]], box=(x, y, width, height), scale=scale
            )
