"""SpeciesNet's predictions.json: https://github.com/google/cameratrapai"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from foresift.sources.annotations.annotation import FRACTIONS, Annotation
from foresift.sources.annotations.megadetector import CATEGORIES
from foresift.sources.item import Origin
from foresift.sources.layout import Layout
from foresift.sources.media.formats import printable

NAME = "a SpeciesNet file"
_CLASS = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}(?:;[^;]*){6}", re.IGNORECASE)
"""An id, then the class, order, family, genus, species and common name."""
_WHOLE_PICTURE = "0"
"""The category of the detection that stands for the picture, under a classifier that does not crop."""


def common_name(label: str) -> str:
    """Give the name in one of SpeciesNet's classes, or nothing if it is no answer. Other labels stay as they are."""
    if not _CLASS.fullmatch(label):
        return label
    _, *ranks, name = label.split(";")
    return (
        "" if name in ("unknown", "no cv result") else name or " ".join(filter(None, ranks[3:])) or ranks[0]
    )


def is_json(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("predictions"), list)


def read_json(document: dict[str, Any], path: str, layout: Layout) -> Iterator[Annotation]:
    """Newer versions classify each detection. Older ones give one prediction, which is that of the surest."""
    for number, image in enumerate(document["predictions"], 1):
        whole = Annotation((str(image["filepath"]),), f"{printable(path)}, image {number}", is_guess=True)
        found = sorted(image.get("detections") or [], key=lambda box: -float(box["conf"]))
        pictures = [_answer(box) for box in found if box["category"] == _WHOLE_PICTURE]
        answer = next(iter(pictures), None) or image.get("prediction") or _answer(image)
        boxes = [
            box
            for box in found
            if box["category"] != _WHOLE_PICTURE and float(box["conf"]) >= layout.min_confidence
        ]
        if not boxes:
            nothing = "blank" if "detections" in image and not image.get("failures") else ""
            yield whole._replace(
                label=common_name(answer or next(filter(None, map(_answer, found)), nothing))
            )
        for place, box in enumerate(boxes):
            category = CATEGORIES.get(box["category"], box["category"])
            # Beside a picture's one species, what its other animals are is not known.
            unclassified = "" if answer and category == "animal" else box.get("label", category)
            x, y, width, height = map(float, box["bbox"])
            yield whole._replace(
                label=common_name(_answer(box) or (answer if answer and not place else unclassified)),
                box=(x, y, width, height),
                scale=FRACTIONS,
                origin=Origin(category=category),
            )


def _answer(about: dict[str, Any]) -> str:
    """The ensemble's class, or else the classifier's first."""
    ranked = (about.get("raw_classifications") or about.get("classifications") or {}).get("classes") or [""]
    return str((about.get("processed_classification") or {}).get("class") or ranked[0])
