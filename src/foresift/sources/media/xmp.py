"""The XMP fields that hold keywords, for reading and for writing them."""

from __future__ import annotations

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "foresift": "urn:foresift:xmp/1.0/",
}
LIGHTROOM, DIGIKAM, FLAT = "lr:hierarchicalSubject", "digiKam:TagsList", "dc:subject"
ADDED = "foresift:Added"
"""Lists each keyword that `export --to xmp` gave, as the field, a space and the keyword."""
MAX_SIDECAR_BYTES = 20_000_000


def xml_tag(name: str) -> str:
    """Spell `dc:subject` as ElementTree and lxml do, with its namespace in braces."""
    prefix, _, local = name.partition(":")
    return f"{{{NAMESPACES[prefix]}}}{local}"
