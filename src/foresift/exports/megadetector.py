"""MegaDetector's batch format, which Timelapse reads: https://lila.science/megadetector-output-format"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from foresift.errors import ForesiftError, ItemError
from foresift.exports.results import Result, Results
from foresift.exports.verdicts import WrittenVerdict
from foresift.files import replacing
from foresift.sources.item import Item, Part
from foresift.sources.kinds import PICTURES, Reading
from foresift.sources.media.formats import printable
from foresift.sources.media.images import picture_size

_CATEGORIES = {"animal": "1", "person": "2", "vehicle": "3"}
_WHOLE_PICTURE = [0.0, 0.0, 1.0, 1.0]


class _Classes:
    """Numbers the classification categories as they are met, after those that a document already has."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._names = document["classification_categories"] = document.get("classification_categories") or {}
        self._descriptions = document.get("classification_category_descriptions")
        self._numbers = {name: number for number, name in self._names.items()}

    def of(self, verdict: WrittenVerdict) -> list[list[Any]]:
        """The scores of an unfamiliar item mean nothing, so it gets a category of its own."""
        scores = {"unfamiliar": 1.0} if verdict.unfamiliar else verdict.scores
        return [[self._number(name), scores[name]] for name in sorted(scores, key=lambda name: -scores[name])]

    def _number(self, name: str) -> str:
        if name not in self._numbers:
            number = self._numbers[name] = str(max(map(int, self._names), default=0) + 1)
            self._names[number] = name
            if self._descriptions is not None:
                self._descriptions[number] = name
        return self._numbers[name]


def write_megadetector(results: Results, output: Path, _gap: float | None) -> str:
    images: Iterable[dict[str, Any]]
    if results.detectors:
        document = _classified_detections(results)
        images, advice = document.pop("images"), ""
    else:
        results.require_files()
        categories = {number: name for name, number in _CATEGORIES.items()}
        document = {
            "info": {"format_version": "1.4", "detector": "foresift"},
            "detection_categories": categories,
        }
        images, advice = (
            _images(results, _Classes(document)),
            f" Its paths start at {printable(results.root)}.",
        )
    document.setdefault("info", {"format_version": "1.4"})["classifier"] = "foresift"
    with replacing(output) as temporary, temporary.open("w", encoding="ascii") as file:
        file.write('{"images": [')
        for number, image in enumerate(images):
            file.write(f"{',' if number else ''}\n{json.dumps(image)}")
        # The rest comes last, because only now are all classes known.
        file.write(f"\n],{json.dumps(document, indent=1).removeprefix('{')}\n")
    return f"Wrote {results.count:,} items to {output}.{advice}"


def _classified_detections(results: Results) -> dict[str, Any]:
    """The detector's own document, with new classifications on the boxes that have verdicts."""
    source, *others = results.detectors
    document = json.loads(Path(source).read_bytes())
    classes = _Classes(document)
    for result in results:
        if others or result.detection is None:
            raise ForesiftError(
                f"{results.name} holds verdicts that are not on the boxes now in {source}. "
                "Run that file on its own, and export those verdicts."
            )
        image, box = result.detection
        if box is not None and result.verdict.error is None:
            document["images"][image]["detections"][box]["classifications"] = classes.of(result.verdict)
    return document


def _images(results: Results, classes: _Classes) -> Iterator[dict[str, Any]]:
    for path, own in results.by_file():
        image = {"file": printable(results.relative(path))}
        try:
            yield image | _detections(results, path, own, classes)
        except ItemError as error:
            yield image | {"failure": str(error), "detections": None}


def _detections(results: Results, path: str, own: list[Result], classes: _Classes) -> dict[str, Any]:
    """Whatever is not ignored is a detection of confidence 1, so that no threshold downstream drops it."""
    verdicts = [result.verdict for result in own if result.verdict.error is None]
    if not verdicts:
        raise ItemError(own[0].verdict.error)
    image: dict[str, Any] = {"detections": []}
    if times := [verdict.time for verdict in verdicts if verdict.time is not None]:
        rate = _frame_rate(path)
        image |= {"frame_rate": rate, "frames_processed": sorted({round(time * rate) for time in times})}
    size = _size(path, times) if any(verdict.box for verdict in verdicts) else (1, 1)
    for verdict in verdicts:
        if verdict.status == "ignored":
            continue
        names = [name.casefold() for _, concept, _ in results.concepts(verdict)[:1] for name in concept]
        category = next((_CATEGORIES[name] for name in names if name in _CATEGORIES), _CATEGORIES["animal"])
        box = _fractions(verdict.box, *size) if verdict.box else _WHOLE_PICTURE
        detection = {"category": category, "conf": 1.0, "bbox": box, "classifications": classes.of(verdict)}
        if times:
            detection["frame_number"] = round((verdict.time or 0.0) * image["frame_rate"])
        image["detections"].append(detection)
    return image


def _size(path: str, times: list[float]) -> tuple[int, int]:
    """The width and height of the upright picture, or of a video's frame at the first of `times`."""
    if not times:
        return picture_size(path)
    return PICTURES.decode(Item(path, path, Part(times[0])), Reading(PICTURES)).image.size


def _fractions(box: tuple[float, float, float, float], width: int, height: int) -> list[float]:
    left, top = max(box[0] / width, 0.0), max(box[1] / height, 0.0)
    right, bottom = min((box[0] + box[2]) / width, 1.0), min((box[1] + box[3]) / height, 1.0)
    return [round(value, 6) for value in (left, top, right - left, bottom - top)]


def _frame_rate(path: str) -> float:
    from foresift.sources.media.containers import open_container, picture_stream

    with open_container(path, "a video") as container:
        if (stream := picture_stream(container)) is None:
            raise ForesiftError(
                f"{printable(path)} is a sound, which this format cannot hold. Use --to raven."
            )
        return float(stream.average_rate or stream.guessed_rate or 25)
