"""MegaDetector's batch output: https://lila.science/megadetector-output-format"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from foresift.sources.annotations.annotation import EMPTY, FRACTIONS, Annotation, stated
from foresift.sources.layout import Layout
from foresift.sources.media.formats import printable

NAME = "a MegaDetector file"
CATEGORIES = {"1": "animal", "2": "person", "3": "vehicle"}


def is_json(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("images"), list)


def read_json(document: dict[str, Any], path: str, layout: Layout) -> Iterator[Annotation]:
    """A box's label is its likeliest species, if a classifier added any, or else the detector's category."""
    categories = document.get("detection_categories") or CATEGORIES
    species = document.get("classification_categories") or {}
    for index, image in enumerate(document["images"]):
        origin = stated(image.get("location"), image.get("seq_id"))._replace(detection=(index, None))
        whole = Annotation(
            (str(image["file"]),), f"{printable(path)}, image {index + 1}", origin=origin, is_guess=True
        )
        boxes = [
            (at, box)
            for at, box in enumerate(image.get("detections") or [])
            if float(box["conf"]) >= layout.min_confidence
        ]
        if not boxes:
            yield whole._replace(label="" if image.get("failure") else EMPTY)
        for at, box in boxes:
            category = categories.get(str(box["category"]), str(box["category"]))
            best = max(box.get("classifications") or [], key=lambda pair: pair[1], default=None)
            x, y, width, height = map(float, box["bbox"])
            yield whole._replace(
                label=species[str(best[0])] if best else category,
                frame=None if box.get("frame_number") is None else int(box["frame_number"]),
                box=(x, y, width, height),
                scale=FRACTIONS,
                origin=origin._replace(detection=(index, at), category=category),
            )
