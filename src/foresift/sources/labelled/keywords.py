"""Take labels from XMP and IPTC keywords, as digiKam and Lightroom write them."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

from PIL import IptcImagePlugin

from foresift.errors import ForesiftError, name_some
from foresift.sources.labelled.names import Labels, is_declared
from foresift.sources.layout import Layout
from foresift.sources.media.formats import open_file
from foresift.sources.media.images import open_image
from foresift.sources.media.xmp import ADDED, DIGIKAM, FLAT, LIGHTROOM, MAX_SIDECAR_BYTES, xml_tag
from foresift.sources.tables.grids import decode
from foresift.tree.taxonomy import Concept, fold, split_label

log = logging.getLogger(__name__)

_IPTC_KEYWORDS = (2, 25)
_LABEL_BRANCHES = ("species", "label", "labels", "class")
_PROGRAMS_OWN = ("darktable", "_digikam_internal_tags_")
_Fields = dict[str, list[str]]


def read_keywords(path: str) -> Labels:
    """Give the keywords that a person gave a file, each as a path of names. foresift's own guesses are left out.

    They come from the first of these that has any: IMG.JPG.xmp, IMG.xmp, the file's own XMP, and its IPTC.
    """
    return next(filter(None, keywords_by_place(path)), ())


def keywords_by_place(path: str) -> Iterator[Labels]:
    """Give a person's keywords in each of the places that `read_keywords` looks in."""
    stems = (path, os.path.splitext(path)[0])
    sidecars = filter(os.path.isfile, (f"{stem}.{ending}" for stem in stems for ending in ("xmp", "XMP")))
    places = [*map(_from_sidecar, sidecars), *_embedded(path)]
    # A guess that was copied from the sidecar into the photo has lost its mark there.
    guesses = {note for fields in places for note in fields.get(ADDED, ())}
    return (_without(guesses, fields) for fields in places)


def keyword_labels(data: str, paths: Sequence[str | None], layout: Layout) -> list[Labels]:
    """Give each file those of its keywords that are labels.

    These are the keywords below the branch that `--column label=` names or that is called Species, or else the
    declared concepts, or else all that some files have and others lack.
    """
    keywords = [read_keywords(path) if path else () for path in paths]
    roots = {fold(word[0]): word[0] for words in keywords for word in words if len(word) > 1}
    named = layout.columns.get("label")
    if named and roots and fold(named) not in roots:
        raise ForesiftError(
            f"{data}: no keyword lies below {named!r}. The branches are {name_some(roots.values())}."
        )
    branch = next((name for name in (fold(named or ""), *_LABEL_BRANCHES) if name in roots), None)
    if branch:
        keywords = [
            tuple(word[1:] for word in words if word[1:] and fold(word[0]) == branch) for words in keywords
        ]
    elif layout.taxonomy:
        keywords = [tuple(word for word in words if is_declared(word, layout)) for words in keywords]
    elif tagged := [set(words) for words in keywords if words]:
        everywhere = set.intersection(*tagged) if len(set(map(frozenset, tagged))) > 1 else set()
        if all(words - everywhere for words in tagged):
            keywords = [tuple(word for word in words if word not in everywhere) for words in keywords]
    if names := sorted({"/".join(word) for words in keywords for word in words}):
        below = f" below {roots[branch]!r}" if branch else ""
        log.info("%s: the labels are the keywords%s: %s.", data, below, name_some(names))
    return keywords


def _without(guesses: set[str], fields: _Fields) -> Labels:
    """Programs copy a guess such as `bird|wren` to the other tree, and level by level to the flat keywords."""
    paths = {tuple(re.split("[|/]", note.partition(" ")[2])) for note in guesses if not note.startswith(FLAT)}
    flat = {name for path in paths for name in path[:-1]}
    flat |= {note.partition(" ")[2] for note in guesses if note.startswith(FLAT)}
    trees = (
        [text for text in fields.get(field, ()) if tuple(re.split("[|/]", text)) not in paths]
        for field in (LIGHTROOM, DIGIKAM)
    )
    return _tidy(
        [*next(filter(None, trees), []), *(text for text in fields.get(FLAT, ()) if text not in flat)]
    )


def _from_sidecar(path: str) -> _Fields:
    try:
        with open(path, "rb") as file:
            return _from_xmp(file.read(MAX_SIDECAR_BYTES))
    except (OSError, ElementTree.ParseError, ValueError, LookupError) as error:
        log.warning("%s cannot be read, so its keywords are not used: %s.", path, error)
        return {}


def _embedded(path: str) -> Iterator[_Fields]:
    # A video has none, and on a damaged file Pillow raises many types. Decoding reports that.
    with suppress(Exception), open_file(path) as file:
        image: Any = open_image(file)
        yield _from_xmp(image.info.get("xmp") or b"")
        words = (IptcImagePlugin.getiptcinfo(image) or {}).get(_IPTC_KEYWORDS) or []
        yield {FLAT: str(decode(words if isinstance(words, bytes) else b"\n".join(words)) or "").splitlines()}


def _from_xmp(packet: bytes | str) -> _Fields:
    packet = packet.encode() if isinstance(packet, str) else packet
    if not packet:
        return {}
    root, entry = ElementTree.fromstring(packet.strip(b"\0 \r\n")), xml_tag("rdf:li")
    return {
        field: [
            each.text for element in root.iter(xml_tag(field)) for each in element.iter(entry) if each.text
        ]
        for field in (LIGHTROOM, DIGIKAM, FLAT, ADDED)
    }


def _tidy(texts: Sequence[str]) -> Labels:
    """Programs repeat each level of `Species|Fox` as a keyword of its own, which says nothing more."""
    words: list[Concept] = [word for text in texts if (word := split_label(text.replace("|", "/")))]
    levels = {fold(name) for word in words if len(word) > 1 for name in word}
    above = {word[:depth] for word in words for depth in range(1, len(word))}
    return tuple(
        word
        for word in dict.fromkeys(words)
        if word not in above
        and (len(word) > 1 or fold(word[0]) not in levels)
        and fold(word[0]) not in _PROGRAMS_OWN
    )
