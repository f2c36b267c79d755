"""Read a MegaDetector or COCO JSON file as a table of boxes."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from foresift.errors import ForesiftError

MAX_JSON_BYTES = 1_000_000_000
COLUMNS = ("path", "label", "x", "y", "width", "height", "group", "sequence", "detection")
"""`detection` is the box's place in its picture's list. MegaDetector's boxes are still fractions of the picture."""

_NO_BOX = (None,) * 4
_Row = tuple[int, list[Any]]


def read_detections(name: str, text: str, min_confidence: float) -> tuple[str, list[_Row]] | None:
    """Give the format and the rows, each numbered as its picture is from 1. None if `text` is other JSON."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":  # JSON Lines.
            return None
        raise ForesiftError(f"{name} is damaged JSON, or was cut short: {error}.") from error
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        return None
    is_coco = any(isinstance(image, dict) and "file_name" in image for image in document["images"][:1])
    try:
        rows = list((_coco if is_coco else _megadetector)(document, min_confidence))
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ForesiftError(
            f"{name} is not a whole {'COCO' if is_coco else 'MegaDetector'} file: {fault}."
        ) from error
    return "coco" if is_coco else "megadetector", rows


def _megadetector(document: dict[str, Any], min_confidence: float) -> Iterator[_Row]:
    """A box's label is its likeliest species, if a classifier added any, or else the detector's category."""
    categories, species = (document.get(f"{key}_categories") or {} for key in ("detection", "classification"))
    for number, image in enumerate(document["images"], 1):
        file, about = image["file"], [image.get("location"), image.get("seq_id")]
        sure = [
            (at, box) for at, box in enumerate(image.get("detections") or []) if box["conf"] >= min_confidence
        ]
        labels = [
            species[max(box["classifications"], key=lambda pair: pair[1])[0]]
            if box.get("classifications")
            else categories.get(box["category"], box["category"])
            for _, box in sure
        ]
        if not sure or "frame_number" in sure[0][1]:  # A video is classified whole.
            nothing = "" if image.get("failure") else "empty"
            yield number, [file, ";".join(dict.fromkeys(labels)) or nothing, *_NO_BOX, *about, None]
            continue
        for (at, box), label in zip(sure, labels, strict=True):
            x, y, width, height = box["bbox"]
            yield number, [file, label, x, y, width, height, *about, at]


def _coco(document: dict[str, Any], min_confidence: float) -> Iterator[_Row]:
    """Annotations without a box, as COCO Camera Traps has them, label the whole picture."""
    categories = {category["id"]: category["name"] for category in document.get("categories") or []}
    notes = defaultdict(list)
    for note in document.get("annotations") or []:
        if note.get("score", 1) >= min_confidence:
            notes[note["image_id"]].append(note)
    for number, image in enumerate(document["images"], 1):
        file, about, own = (
            image["file_name"],
            [image.get("location"), image.get("seq_id")],
            notes[image["id"]],
        )
        boxes = [(at, note) for at, note in enumerate(own) if note.get("bbox")]
        for at, note in boxes:
            x, y, width, height = note["bbox"]
            yield number, [file, categories[note["category_id"]], x, y, width, height, *about, at]
        if not boxes:
            labels = dict.fromkeys(str(categories[note["category_id"]]) for note in own)
            yield number, [file, ";".join(labels), *_NO_BOX, *about, None]
