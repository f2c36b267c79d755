"""Hierarchical keywords in XMP sidecars. A photo is only ever read.

Each sidecar notes which entries foresift put there. So a later export can take back its own without touching anyone
else's, and does not bring back one that a person has removed.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lxml import etree

from foresift.errors import ForesiftError, ItemError, name_some
from foresift.exports.concepts import findings
from foresift.exports.results import Results
from foresift.files import write_atomically
from foresift.outputs import Output
from foresift.sources.labelled.keywords import keywords_by_place
from foresift.sources.labelled.shots import shot_mates
from foresift.sources.media.formats import is_raw_photo, open_file, printable
from foresift.sources.media.images import open_image
from foresift.sources.media.xmp import ADDED, DIGIKAM, FLAT, LIGHTROOM, MAX_SIDECAR_BYTES, NAMESPACES, xml_tag
from foresift.tree.taxonomy import Concept

_EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n <rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/>\n</x:xmpmeta>'.encode()
_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def write_xmp(results: Results, output: Output | None) -> str:
    """Write beside each file, or into a copy of the folders below `output`. A file that fails stops no other."""
    changed = files = 0
    faults = []
    for _, shot in itertools.groupby(
        results.by_file(), lambda own: os.path.splitext(own[0].verdict.path or "")[0]
    ):
        given: dict[str, list[Concept]] = {}
        lost: dict[str, ItemError] = {}
        for own in shot:
            verdicts = [each.verdict for each in own if not each.verdict.error]
            name = own[0].verdict.path or ""
            try:
                if verdicts:
                    path = own[0].run.file_of(verdicts[0].origin)
                    given[path] = [finding.concept for verdict in verdicts for finding in findings(verdict)]
                    lost.pop(name, None)  # It was an earlier photo of this name.
            except ItemError as error:
                if own[0].run.find(name) not in given:
                    lost[name] = error
        files += len(given)
        faults += [f"{name} ({error})" for name, error in lost.items()]
        for sidecar, (path, concepts) in _sidecars(given).items():
            copy = output and (output.path / results.relative(name)).with_name(os.path.basename(sidecar))
            try:
                changed += _update(copy or Path(sidecar), Path(sidecar), path, concepts)
            except (ForesiftError, OSError, ValueError, etree.XMLSyntaxError) as error:
                faults.append(f"{printable(sidecar)} ({str(error).rstrip('.')})")
    summary = f"Wrote {changed:,} sidecars for {files:,} files."
    if faults:
        raise ForesiftError(f"{summary} These are left alone: {name_some(faults, 5)}.")
    return summary


def _named(start: str) -> str:
    return next(filter(os.path.isfile, (f"{start}.xmp", f"{start}.XMP")), f"{start}.xmp")


def _sidecars(given: dict[str, list[Concept]]) -> dict[str, tuple[str, list[Concept]]]:
    """For the files of one name, each sidecar with a file that it is about, and its concepts.

    Each file has digiKam's IMG.JPG.xmp. They share IMG.xmp if it exists, or for a raw file, as Lightroom needs.
    """
    sidecars = {_named(path): (path, concepts) for path, concepts in given.items()}
    for first in itertools.islice(given, 1):
        shared = _named(os.path.splitext(first)[0])
        mates = (mate for path in given for mate in shot_mates(path))
        if os.path.isfile(shared) or any(map(is_raw_photo, mates)):
            sidecars[shared] = first, [concept for own in given.values() for concept in own]
    return sidecars


def _update(target: Path, sidecar: Path, path: str, concepts: list[Concept]) -> bool:
    """Make `target` hold the concepts, on top of itself or the sidecar. Say if it changed.

    A sidecar overrides IMG.xmp and the photo's own metadata. So a new one starts from those, with all their keywords.
    """
    shared = Path(_named(os.path.splitext(path)[0]))
    start = next((each for each in (target, sidecar, shared) if each.is_file() and each.stat().st_size), None)
    if start not in (target, sidecar) and not concepts:
        return False
    if start and start.stat().st_size > MAX_SIDECAR_BYTES:
        raise ValueError(f"it is over {MAX_SIDECAR_BYTES:,} bytes")
    packet = _Packet(start.read_bytes()) if start else _embedded(path)
    if start not in (target, sidecar):
        packet.keep(word for place in keywords_by_place(path) for word in place)
    changed = packet.set_concepts(concepts) or (start != target and bool(concepts))
    if changed:
        write_atomically(target, packet.to_bytes())
    return changed


def _embedded(path: str) -> _Packet:
    try:
        with open_file(path) as file:
            text = open_image(file).info["xmp"]
        return _Packet((text.encode() if isinstance(text, str) else text).strip(b"\0 \r\n"))
    except Exception:  # It has none, it is no picture, or it is damaged, on which Pillow raises many types.
        return _Packet(_EMPTY)


def _entries(concepts: Iterable[Concept]) -> dict[str, list[str]]:
    """The concepts as each field spells them, without those that lie above another."""
    paths = dict.fromkeys(tuple(_NOT_IN_XML.sub(" ", name) for name in concept) for concept in concepts)
    above = {path[:depth] for path in paths for depth in range(1, len(path))}
    wanted = [path for path in paths if path not in above]
    return {
        LIGHTROOM: ["|".join(name.replace("|", "¦") for name in path) for path in wanted],
        DIGIKAM: ["/".join(path) for path in wanted],
        FLAT: [path[-1] for path in wanted],
    }


class _Packet:
    def __init__(self, content: bytes) -> None:
        parser = etree.XMLParser(resolve_entities=False, no_network=True, strip_cdata=False)
        self._tree = etree.fromstring(content, parser).getroottree()
        if not (found := self._tree.xpath("//rdf:RDF", namespaces=NAMESPACES)):
            raise ValueError("it holds no XMP")
        self._rdf = found[0]

    def to_bytes(self) -> bytes:
        return etree.tostring(self._tree, encoding="utf-8") + b"\n"

    def keep(self, keywords: Iterable[Concept]) -> None:
        """Add a person's keywords, as theirs."""
        for field, texts in _entries(keywords).items():
            self._set(field, list(dict.fromkeys([*self._texts(field), *texts])))

    def set_concepts(self, concepts: Iterable[Concept]) -> bool:
        """Make these the keywords that foresift gives. Say whether anything changed."""
        texts = _entries(concepts)
        before = {field: self._texts(field) for field in (*texts, ADDED)}
        # A reader takes the first of these fields that it finds, so a new one must repeat what the others hold.
        theirs = [text.split("|") for text in before[LIGHTROOM]] or [
            text.split("/") for text in before[DIGIKAM]
        ]
        theirs = theirs or [[text] for text in before[FLAT]]
        seeds = {
            LIGHTROOM: map("|".join, theirs),
            DIGIKAM: map("/".join, theirs),
            FLAT: (p[-1] for p in theirs),
        }
        after: dict[str, list[str]] = {ADDED: []}
        for field, now in texts.items():
            ours = [note.partition(" ")[2] for note in before[ADDED] if note.startswith(f"{field} ")]
            had = before[field] or (list(seeds[field]) if now and not before[ADDED] else [])
            new = [text for text in dict.fromkeys(now) if text not in had and text not in ours]
            after[field] = [text for text in had if text in now or text not in ours] + new
            after[ADDED] += [f"{field} {text}" for text in [*ours, *new] if text in now]
        changed = [field for field in before if sorted(before[field]) != sorted(after[field])]
        for field in changed:
            self._set(field, after[field])
        return bool(changed)

    def _texts(self, field: str) -> list[str]:
        """A field is a list, but some programs write a single keyword as plain text or as an attribute."""
        query = f"*/{field}/*/rdf:li/text() | */{field}[not(*)]/text()[normalize-space()] | */@{field}"
        return [str(text) for text in self._rdf.xpath(query, namespaces=NAMESPACES)]

    def _set(self, field: str, texts: list[str]) -> None:
        """Put the field where it was, or else into the first description."""
        if not len(descriptions := self._rdf.findall("rdf:Description", NAMESPACES)):
            descriptions = [
                etree.SubElement(self._rdf, xml_tag("rdf:Description"), {xml_tag("rdf:about"): ""})
            ]
        home = descriptions[0]
        for description in descriptions:
            description.attrib.pop(xml_tag(field), None)
            for old in description.findall(field, NAMESPACES):
                (home := description).remove(old)
        if texts:
            prefix = field.partition(":")[0]
            element: Any = etree.SubElement(home, xml_tag(field), nsmap={prefix: NAMESPACES[prefix]})
            entries = etree.SubElement(element, xml_tag("rdf:Seq" if field == DIGIKAM else "rdf:Bag"))
            for text in texts:
                etree.SubElement(entries, xml_tag("rdf:li")).text = text
            etree.indent(element, " ", level=3)
            element.tail = "\n   "
