"""MegaDetector's batch format, which Timelapse reads: https://lila.science/megadetector-output-format"""

from __future__ import annotations

import json
import logging
import mimetypes
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from foresift.errors import ForesiftError
from foresift.exports.concepts import box_fractions, findings
from foresift.exports.results import Results
from foresift.model.verdict import Verdict
from foresift.outputs import Output
from foresift.sources.annotations.megadetector import CATEGORIES

log = logging.getLogger(__name__)

_NUMBER_OF = {name: number for number, name in CATEGORIES.items()}
_WHOLE_PICTURE = [0.0, 0.0, 1.0, 1.0]
_WITHHELD = {"unfamiliar": 0, "none": 9999}
"""The scores of an item with such a status mean nothing, so the status is its class."""
_Classifications = list[list[Any]]


class _Classes:
    """Numbers the leaves as the model does, so that the files of two cards merge. A document's own come first."""

    def __init__(self, document: dict[str, Any], leaf_numbers: dict[str, int]) -> None:
        self._names = document["classification_categories"] = document.get("classification_categories") or {}
        self._descriptions = document.get("classification_category_descriptions")
        self._numbers = {name: number for number, name in self._names.items()}
        self._first, self._wanted = max(map(int, self._names), default=-1) + 1, _WITHHELD | leaf_numbers
        for name in ["unfamiliar", *sorted(leaf_numbers, key=leaf_numbers.__getitem__)]:
            self._number(name)

    def of(self, verdict: Verdict) -> list[_Classifications]:
        """One list for each label, which that label leads: Timelapse keeps only a detection's likeliest class."""
        scores: dict[str, float] = {verdict.status: 1.0} if verdict.status in _WITHHELD else verdict.scores
        others = sorted(scores.keys() - set(verdict.labels), key=lambda name: (-scores[name], name))
        lists = [
            [label, *(name for name in others if scores[name] < scores[label])] for label in verdict.labels
        ]
        return [[[self._number(name), scores[name]] for name in names] for names in lists or [others]]

    def _number(self, name: str) -> str:
        if name not in self._numbers:
            number = self._first + self._wanted.get(name, 1)
            while str(number) in self._names:
                number += 1
            self._numbers[name], self._names[str(number)] = str(number), name
            if self._descriptions is not None:
                self._descriptions[str(number)] = name
        return self._numbers[name]


def write_megadetector(results: Results, output: Output) -> str:
    images: Iterable[dict[str, Any]]
    if document := _classified_detections(results, output):
        images, advice = document.pop("images"), ""
    else:
        document = {
            "info": {"format_version": "1.4", "detector": "foresift"},
            "detection_categories": CATEGORIES,
        }
        images = _images(results, _Classes(document, results.leaf_numbers))
        advice = f" Its paths start at {results.root or os.curdir}."
    document.setdefault("info", {"format_version": "1.4"})["classifier"] = "foresift"
    with output.writing() as temporary, temporary.open("w", encoding="ascii") as file:
        file.write('{"images": [')
        for number, image in enumerate(images):
            file.write(f"{',' if number else ''}\n{json.dumps(image)}")
        # The rest comes last, because only now are all classes known.
        file.write(f"\n],{json.dumps(document, indent=1).removeprefix('{')}\n")
    return f"Wrote {len(results):,} items to {output.path}.{advice}"


def _classified_detections(results: Results, output: Output) -> dict[str, Any] | None:
    """The detector's own document with our classes on its boxes, if the verdicts are on one such file alone."""
    sources = {
        (each.run, each.verdict.origin.source if each.verdict.origin.detection else None) for each in results
    }
    run, source = sources.pop() if len(sources) == 1 else (None, None)
    if run is None or source is None:
        return None
    if not (path := Path(run.find(source))).is_file():
        log.warning("%s is gone, so the export has only the boxes that were classified.", source)
        return None
    output.spare(path)
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        if "images" not in (document := json.loads(path.read_bytes())):
            return None
        classes = _Classes(document, results.leaf_numbers)
        if all(_classify(document, result.verdict, classes) for result in results):
            return document
    raise ForesiftError(
        f"{source} has changed since the run. Put it back as it was, or run again with --overwrite."
    )


def _classify(document: dict[str, Any], verdict: Verdict, classes: _Classes) -> bool:
    """Put a verdict on its box. False if that is no longer in its place."""
    picture, place = verdict.origin.detection or (0, None)
    if place is None or verdict.error is not None:
        return True
    image = document["images"][picture]
    detection, ours = image["detections"][place], box_fractions(verdict)
    is_moved = (
        ours and max(abs(a - max(b, 0)) for a, b in zip(ours[:2], detection["bbox"], strict=False)) > 0.01
    )
    if is_moved or PureWindowsPath(image["file"]).stem.casefold() not in (verdict.path or "").casefold():
        return False
    if verdict.scores and verdict.origin.category in (None, "animal"):
        detection["classifications"], *others = classes.of(verdict)
        image["detections"] += [detection | {"classifications": own} for own in others]
    return True


def _images(results: Results, classes: _Classes) -> Iterator[dict[str, Any]]:
    """Of the photos that had one name in turn, the latest is the one that is there."""
    held: dict[str, Any] = {}
    for own in results.by_file():
        name = results.relative(own[0].verdict.path or "")
        if held and held["file"] != name:
            yield held
        held = {"file": name} | _detections([result.verdict for result in own], classes)
    if held:
        yield held


def _detections(verdicts: list[Verdict], classes: _Classes) -> dict[str, Any]:
    """Whatever is not ignored is a detection of confidence 1, so that no threshold downstream drops it."""
    origin, image = verdicts[0].origin, dict[str, Any]()
    if verdicts[0].end is not None and origin.frame_rate is None:
        raise ForesiftError(f"{origin.path} is a sound, which this format cannot hold. Use --to raven.")
    rate = origin.frame_rate or 25.0
    if frames := sorted({round(verdict.time * rate) for verdict in verdicts if verdict.time is not None}):
        image = {"frame_rate": rate, "frames_processed": frames}
    elif (mimetypes.guess_type(origin.path or "")[0] or "").startswith("video/"):
        image = {"frame_rate": -1.0}  # The format's mark of a video that could not be opened.
    kept = [verdict for verdict in verdicts if verdict.status not in ("ignored", "error")]
    failed = next((verdict for verdict in verdicts if verdict.error), None)
    if failed and not (failed.box and kept):  # One bad box does not cost a photo its others.
        return image | {"failure": failed.error, "detections": None}
    image["detections"] = []
    for verdict in kept:
        named = [finding.category for finding in findings(verdict)] or [None]
        for category, classifications in zip(named, classes.of(verdict), strict=True):
            number = _NUMBER_OF.get(verdict.origin.category or category or "", _NUMBER_OF["animal"])
            detection = {"category": number, "conf": 1.0, "bbox": box_fractions(verdict) or _WHOLE_PICTURE}
            detection |= {"classifications": classifications} if classifications else {}
            detection |= {"frame_number": round((verdict.time or 0.0) * rate)} if frames else {}
            image["detections"].append(detection)
    return image
