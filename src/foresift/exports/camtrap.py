"""A Camera Trap Data Package, version 1.0.2: https://camtrap-dp.tdwg.org"""

from __future__ import annotations

import csv
import json
import logging
import mimetypes
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePath
from typing import Any

from foresift.errors import ForesiftError, UsageError, name_some
from foresift.exports.camtrap_metadata import About, package_metadata, read_about
from foresift.exports.concepts import Finding, box_fractions, findings
from foresift.exports.deployments import Deployment, Deployments
from foresift.exports.results import Result, Results
from foresift.model.verdict import Verdict
from foresift.outputs import Output
from foresift.records import escape_formula
from foresift.sources.tables.cells import looks_numeric
from foresift.tree.taxonomy import Concept, fold
from foresift.views.words import is_catch_all

log = logging.getLogger(__name__)

_COLUMNS = {
    "deployments": """deploymentID locationID locationName latitude longitude coordinateUncertainty deploymentStart
        deploymentEnd setupBy cameraID cameraModel cameraDelay cameraHeight cameraDepth cameraTilt cameraHeading
        detectionDistance timestampIssues baitUse featureType habitat deploymentGroups deploymentTags
        deploymentComments""",
    "media": """mediaID deploymentID captureMethod timestamp filePath filePublic fileName fileMediatype exifData
        favorite mediaComments""",
    "observations": """observationID deploymentID mediaID eventID eventStart eventEnd observationLevel observationType
        cameraSetupType scientificName count lifeStage sex behavior individualID individualPositionRadius
        individualPositionAngle individualSpeed bboxX bboxY bboxWidth bboxHeight classificationMethod classifiedBy
        classificationTimestamp classificationProbability observationTags observationComments""",
}
_TYPES = {"person": "human", "human": "human", "vehicle": "vehicle", "blank": "blank"}
_Row = dict[str, Any]


def write_camtrap(
    results: Results,
    output: Output,
    gap: float | None = None,
    deployments: Path | None = None,
    about: Path | None = None,
) -> str:
    """Nothing is written unless the whole package can be."""
    if deployments is None:
        raise UsageError(
            "Camtrap DP needs to know where and when each camera was out. Give --deployments, a table with the "
            "columns group, start, end, latitude, longitude and timezone."
        )
    package = _Package(
        Deployments(deployments, ("latitude", "longitude", "timezone")), read_about(about), output.path
    )
    results.drop_copies(package.deployments.station)
    results.find_sequences(gap)
    with ExitStack() as stack:
        descriptor = stack.enter_context(output.writing("datapackage.json"))
        tables = {name: stack.enter_context(_table(output, name)) for name in _COLUMNS}
        for own in results.by_file():
            for name, row in package.rows(own):
                tables[name].writerow(_guarded(row))
        tables["deployments"].writerows(map(_guarded, package.deployment_rows()))
        metadata = package_metadata(
            package.about, package.deployments.all, sorted(package.species), output.path
        )
        descriptor.write_text(json.dumps(metadata, indent=2, default=str) + "\n", encoding="ascii")
    package.warn()
    return f"Wrote {package.files:,} files and their observations to {output.path}."


@contextmanager
def _table(output: Output, name: str) -> Iterator[csv.DictWriter[str]]:
    with (
        output.writing(f"{name}.csv") as path,
        path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.DictWriter(file, _COLUMNS[name].split())
        writer.writeheader()
        yield writer


def _guarded(row: _Row) -> _Row:
    return {
        key: escape_formula(cell) if isinstance(cell, str) and not looks_numeric(cell) else cell
        for key, cell in row.items()
    }


class _Package:
    """Makes the rows, a file at a time. `species` holds the scientific names so far."""

    def __init__(self, deployments: Deployments, about: About, folder: Path) -> None:
        self.deployments, self.about, self.files = deployments, about, 0
        self.species: set[str] = set()
        self._home = Path(os.path.abspath(folder))
        self._untimed: list[str] = []
        self._unlisted: dict[str, None] = {}
        self._cameras: dict[Deployment, set[str | None]] = {each: set() for each in deployments.all}
        self._wrong_clocks: set[Deployment] = set()

    def rows(self, results: Sequence[Result]) -> Iterator[tuple[str, _Row]]:
        """Give one file's row of media and its observations, each with the name of its table."""
        first, group, sequence = results[0][:3]
        path, verdicts = first.path or "", [result.verdict for result in results]
        if first.taken is None:
            self._untimed.append(path)
            return
        deployment, is_within = self.deployments.of(group, first)
        if deployment is None:
            self._unlisted[group or path] = None
            return
        self.files += 1
        self._cameras[deployment].add(first.origin.camera)
        self._wrong_clocks.update([] if is_within else [deployment])
        start = deployment.clock_time(first) - timedelta(seconds=first.time or 0.0)
        if first.origin.sequence:  # A table's own names, such as 1 and 2, may recur at each station.
            sequence = f"{deployment.id}-{sequence}"
        ids = {"deploymentID": deployment.id, "mediaID": f"m{self.files}"}
        about = {
            "filePath": self._file_path(path),
            "fileName": PurePath(path).name,
            "fileMediatype": _media_type(first),
        }
        yield "media", ids | about | {"timestamp": _stamp(start, deployment), "filePublic": "false"}
        for number, (row, begins, ends) in enumerate(self._observations(verdicts), 1):
            times = (_stamp(start + timedelta(seconds=seconds), deployment) for seconds in (begins, ends))
            row |= zip(("eventStart", "eventEnd"), times, strict=True)
            row |= {"observationID": f"m{self.files}-{number}", "eventID": sequence}
            yield "observations", ids | row

    def deployment_rows(self) -> Iterator[_Row]:
        """Whatever else the user's table has under the standard's names is kept."""
        if self._unlisted:
            raise ForesiftError(
                f"{self.deployments.name} has no row for these groups: {name_some(self._unlisted)}. Add their start, "
                "end, latitude, longitude and timezone."
            )
        if self._untimed and not self.files:
            raise ForesiftError(
                f"Camtrap DP needs each file's time, and none has one: {name_some(self._untimed, 5)}."
            )
        for each, cameras in self._cameras.items():
            row: _Row = {
                "locationName": each.name,
                "cameraModel": next(iter(cameras)) if len(cameras) == 1 else None,
            }
            row |= {name: text for name in _COLUMNS["deployments"].split() if (text := each.row.text(name))}
            row |= {"deploymentID": each.id, "latitude": each.latitude, "longitude": each.longitude}
            row |= {"deploymentStart": _stamp(each.start, each), "deploymentEnd": _stamp(each.end, each)}
            yield row | ({"timestampIssues": "true"} if each in self._wrong_clocks else {})

    def warn(self) -> None:
        if self._untimed:
            log.warning("These files have no time, so they are left out: %s.", name_some(self._untimed))
        self.deployments.name_outside("their deployments have timestampIssues")
        self.about.ask_for_the_rest(sorted(self.species))

    def _observations(self, verdicts: Sequence[Verdict]) -> list[tuple[_Row, float, float]]:
        """One for each box and finding, with its first and last second. A clip's is that of its best frame.

        What was seen in one frame or box outweighs the doubt or the blank of another.
        """
        found: dict[tuple[Any, ...], tuple[_Row, float, float]] = {}
        for verdict in verdicts:
            start = verdict.time or 0.0
            said: Sequence[Finding | None] = findings(verdict, ignored=True)
            for finding in said or [None]:
                row = self._observation(verdict, finding)
                key = row["observationType"], verdict.part.box, finding and finding.concept
                best, first, last = found.get(key, (row, start, start))
                best = max(best, row, key=lambda each: each["classificationProbability"] or 0.0)
                found[key] = best, min(first, start), max(last, verdict.end or start)
        filled = [(kind, box, each) for (kind, box, _), each in found.items() if kind != "blank"]
        seen = [each for kind, box, each in filled if box or kind not in ("unknown", "unclassified")]
        return seen or [filled[0][2] if filled else next(iter(found.values()))]

    def _observation(self, verdict: Verdict, finding: Finding | None) -> _Row:
        name = finding and self.about.names.get(fold(finding.name))
        kind = _observation_type(verdict, finding, name)
        if kind != "animal" or finding is None:
            name = None
        elif name is None and (finding.label or verdict.ignored) and _may_be_species(finding.concept):
            name = finding.name
        self.species.update([name] if name else [])
        row: _Row = {"observationType": kind, "scientificName": name, "observationComments": verdict.error}
        row["observationLevel"] = "media"
        row["observationTags"] = f"label:{finding.name}" if finding and finding.name != name else None
        row["classificationProbability"] = finding.confidence if finding and verdict.stage else None
        if verdict.error is None:
            row["classificationMethod"] = "machine" if verdict.stage else "human"
            row["classifiedBy"] = "foresift" if verdict.stage else None
        if kind != "blank" and (box := box_fractions(verdict)):
            row |= zip(("bboxX", "bboxY", "bboxWidth", "bboxHeight"), box, strict=True)
        return row

    def _file_path(self, path: str) -> str:
        """The standard takes an address, or a relative path with no dot in front and no two in a row."""
        pure = PurePath(os.path.normpath(path))
        home = next((each for each in (self._home, self._home.parent) if pure.is_relative_to(each)), None)
        text = (pure.relative_to(home) if home else pure).as_posix()
        if re.search(r"^[./~]|^\w:|\.\.|\n", text):
            return Path(os.path.abspath(path)).as_uri().replace("..", "%2E%2E")
        return text


def _observation_type(verdict: Verdict, finding: Finding | None, stated: str | None) -> str:
    """`stated` is what `--about` calls the finding."""
    detected, named = verdict.origin.category, stated or (finding.category if finding else None)
    if kind := _TYPES.get(detected or "") or _TYPES.get(named or ""):
        return kind
    if verdict.error:
        return "unclassified"
    # What was dropped may be cattle or waving grass, so only a name or a detector can make it an animal.
    return "animal" if detected or named or (finding and not verdict.ignored) else "unknown"


def _may_be_species(concept: Concept) -> bool:
    return fold(concept[-1]) not in ("animal", "animals") and not is_catch_all(concept)


def _stamp(time: datetime, deployment: Deployment) -> str:
    return time.replace(tzinfo=deployment.zone or UTC).isoformat(timespec="seconds")


def _media_type(verdict: Verdict) -> str:
    medium = "audio" if verdict.end else "image" if verdict.time is None else "video"
    name = PurePath(verdict.path or "")
    guess = mimetypes.guess_type(name.name)[0] or ""
    return (
        guess if guess.startswith(("image/", "video/", "audio/")) else f"{medium}/{name.suffix[1:].lower()}"
    )
