"""Validate a package with frictionless. Its schemas lie on the web, so the rules for the cells we fill are restated."""

import json

import frictionless

TIME = {"type": "datetime", "format": "%Y-%m-%dT%H:%M:%S%z", "constraints": {"required": True}}
REQUIRED = {"constraints": {"required": True}}


def number(least, most, **more):
    return {"type": "number", "constraints": {"minimum": least, "maximum": most, **more}}


def text(pattern, required=True):
    return {"constraints": {"pattern": pattern, "required": required}}


FIELDS = {
    **dict.fromkeys(("deploymentStart", "deploymentEnd", "timestamp", "eventStart", "eventEnd"), TIME),
    **dict.fromkeys(("deploymentID", "mediaID", "observationID"), REQUIRED),
    **dict.fromkeys(("bboxX", "bboxY", "classificationProbability"), number(0, 1)),
    **dict.fromkeys(("bboxWidth", "bboxHeight"), number(1e-15, 1)),
    "latitude": number(-90, 90, required=True),
    "longitude": number(-180, 180, required=True),
    "timestampIssues": {"type": "boolean"},
    "filePublic": {"type": "boolean"} | REQUIRED,
    "filePath": text(r"(?!.*\.\.)[^./~].*"),
    "fileMediatype": text("(image|video|audio)/.*"),
    "observationLevel": text("media|event"),
    "observationType": text("animal|human|vehicle|blank|unknown|unclassified"),
    "classificationMethod": text("human|machine", required=False),
}
TABLES = {
    "deployments": ("deploymentID", 24),
    "media": ("mediaID", 11),
    "observations": ("observationID", 28),
}


def valid_package(folder):
    """Give the package's metadata."""
    metadata = json.loads((folder / "datapackage.json").read_text())
    assert {"profile", "created", "contributors", "project", "spatial", "temporal", "taxonomic"} < set(
        metadata
    )
    resources = []
    for resource in metadata["resources"]:
        names = (folder / resource["path"]).read_text().partition("\n")[0].split(",")
        key, width = TABLES[resource["name"]]
        assert len(names) == width
        links = [
            {"fields": other, "reference": {"resource": table, "fields": other}}
            for table, (other, _) in TABLES.items()
            if other in names and other != key
        ]
        fields = [{"name": name, "type": "string"} | FIELDS.get(name, {}) for name in names]
        resources.append(resource | {"schema": {"fields": fields, "primaryKey": key, "foreignKeys": links}})
    report = frictionless.Package({"resources": resources}, basepath=str(folder)).validate()
    assert report.valid and len(report.tasks) == 3, report.flatten(["message"])
    return metadata
