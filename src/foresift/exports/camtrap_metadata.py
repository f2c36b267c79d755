"""The datapackage.json of a Camtrap DP: what follows from the data, and what the user says about the survey."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError, field_validator
from ruamel.yaml import YAML, YAMLError

from foresift.errors import UsageError, first_fault, name_some
from foresift.exports.deployments import Deployment
from foresift.tree.taxonomy import fold

log = logging.getLogger(__name__)

_STANDARD = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
_SCIENTIFIC_NAME = re.compile(r"[A-Z][a-z]+( [a-z-]+){0,2}")


class _Contributor(BaseModel, extra="allow"):
    title: str
    role: Literal["contact", "principalInvestigator", "rightsHolder", "publisher", "contributor"] = "contact"


class _Project(BaseModel, extra="allow"):
    title: str | None = None
    samplingDesign: Literal[
        "simpleRandom", "systematicRandom", "clusteredRandom", "experimental", "targeted", "opportunistic"
    ] = "opportunistic"
    captureMethod: list[Literal["activityDetection", "timeLapse"]] = Field(
        default=["activityDetection"], min_length=1
    )
    individualAnimals: bool = False


class About(BaseModel, extra="allow"):
    """Any of the standard's metadata. `names` gives a label's scientific name, or `blank`, `human` or `vehicle`."""

    project: _Project = _Project()
    contributors: list[_Contributor] = Field(
        [_Contributor(title="unknown", role="contributor")], min_length=1
    )
    names: dict[str, str] = Field(default={}, exclude=True)

    @field_validator("names")
    @classmethod
    def _folded(cls, names: dict[str, str]) -> dict[str, str]:
        return {fold(label): name for label, name in names.items()}

    def ask_for_the_rest(self, species: Sequence[str]) -> None:
        lacking = ["contributors"] * ("contributors" not in self.model_fields_set)
        lacking += [
            f"project.{key}"
            for key in ("title", "samplingDesign")
            if key not in self.project.model_fields_set
        ]
        if common := [name for name in species if not _SCIENTIFIC_NAME.fullmatch(name)]:
            lacking.append(f"the scientific names of {name_some(common)}")
        if lacking:
            log.warning(
                "The package holds stand-ins. Before you publish it, state in a file for --about: %s.",
                "; ".join(lacking),
            )


def read_about(path: Path | None) -> About:
    try:
        return About.model_validate((path and YAML(typ="safe").load(path)) or {})
    except ValidationError as error:
        raise UsageError(f"{path}: {first_fault(error.errors())}.") from None
    except (OSError, YAMLError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from None


def package_metadata(
    about: About, deployments: Sequence[Deployment], species: Sequence[str], folder: Path
) -> dict[str, Any]:
    """What the user has stated takes the place of what was derived."""
    resources = [
        {"name": name, "path": f"{name}.csv", "profile": "tabular-data-resource", "format": "csv"}
        | {"mediatype": "text/csv", "encoding": "utf-8", "schema": f"{_STANDARD}/{name}-table-schema.json"}
        for name in ("deployments", "media", "observations")
    ]
    (west, east), (south, north) = (
        (min(values), max(values))
        for values in zip(*((each.longitude, each.latitude) for each in deployments), strict=True)
    )
    corners = [[west, south], [east, south], [east, north], [west, north], [west, south]]
    stated = about.model_dump(exclude_none=True)
    stated["project"] = {"title": folder.resolve().name} | stated["project"] | {"observationLevel": ["media"]}
    derived = {
        "created": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "sources": [{"title": "foresift"}],
        "spatial": {"type": "Polygon", "coordinates": [corners]},
        "temporal": {
            "start": min(each.start for each in deployments).date(),
            "end": max(each.end for each in deployments).date(),
        },
        "taxonomic": [{"scientificName": name} for name in species],
    }
    return derived | stated | {"profile": f"{_STANDARD}/camtrap-dp-profile.json", "resources": resources}
