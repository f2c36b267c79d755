"""Decide which entries of the background vocabulary speak for each of the user's leaves, and which against all."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from foresift.project.meaning import empty_leaves, leaf_descriptions
from foresift.project.schema import Project
from foresift.tree import NONE, Concept, Taxonomy
from foresift.views.backbones.backbone import unit_length
from foresift.views.vocabulary import EMPTY_SCENE, vocabulary
from foresift.views.words import DEFAULT_CONTEXT, as_words, embed_concepts, is_catch_all

# An entry's handicap is taken off its logit. Larger ones trade false labels for fewer misses. These were chosen by
# benchmarks/open_world.py, on the mean of all its sets.
_HANDICAP = 1.4
"""The handicap of an entry of usual rarity that belongs to no leaf."""
_BY_RARITY, _USUAL_RARITY = 0.25, 6.0
"""Added for each unit of `Vocabulary.rarity` above the usual: of hundreds of species, one always fits by chance."""
_OF_PLACES, _AS_SETTINGS = 1.7, 1.3
"""The handicap of a place, such as "street". The second is added if no leaf is a place or `empty`, so that a car in a
street still counts as a car."""
_MANY_LEAVES, _OF_MANY = (5, 10), 2.85
"""As the names grow from 5 to 10, up to `_OF_MANY` is added: a long list of names probably covers the folder."""
_OF_ENGLISH = 1.5
"""Added if the names are in another script, which the network matches less well than the English vocabulary."""
_OF_KINDS = 0.5
"""For the entry of a leaf's own name. Its kinds have more, by their rarity."""
_OF_BROADER = 1.75
"""For what a leaf is a kind of, such as "dog" for a golden retriever. It wins only on the other kinds."""
_LEAST_FIT = 7.0
"""The logit that a leaf must beat even where the whole vocabulary fits worse."""
_ALIKE = 0.45
"""A name that the vocabulary lacks is taken for a kind of the nearest entry, if their `likeness` is above this."""
_BY_LIKENESS = 8.0
"""More for each unit of likeness above that, since such an entry may be the same thing by another name."""
_PROBES = [("deer",), ("man",), ("truck",), ("grass",), ("bottle",), ("tennis",)]


@dataclass(frozen=True, eq=False)
class Entries:
    """Texts (entries, width) with their `handicaps` and the numbers of the leaves that are their `owners`.

    The first entries are the leaves' own words, in order. An entry of no leaf has the owner `leaves`, their count.
    `rest` is the leaf, if any, that takes what no other does. `background` marks the entries of `empty`, `other`,
    `NONE` or no leaf, whose pictures need not look alike, and `places` those that name no subject. `related`
    (leaves, vocabulary) marks what each leaf owns or is a kind of. `coverage` rises from 0 to 1 as the list of names
    grows long enough to cover a folder.
    """

    texts: np.ndarray
    handicaps: np.ndarray
    owners: np.ndarray
    rest: int | None
    background: np.ndarray
    places: np.ndarray
    related: np.ndarray
    coverage: float

    @property
    def leaves(self) -> int:
        return len(self.related)


def likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The cosines (first, second) of two sets of texts, less what all texts share."""
    mean = vocabulary().texts.mean(axis=0)
    return unit_length(first - mean) @ unit_length(second - mean).T


def other_leaves(project: Project, taxonomy: Taxonomy, leaves: Sequence[Concept]) -> np.ndarray:
    """Mark the leaves (leaves,) that mean "none of its siblings", as `NONE` does at the top."""
    described = leaf_descriptions(project, taxonomy)
    return np.array([leaf == NONE or (is_catch_all(leaf) and leaf not in described) for leaf in leaves], bool)


@dataclass(frozen=True)
class _Match:
    """A leaf's nearest `entry`, which either means the `same`, or is something that the leaf is a kind of."""

    entry: int
    same: bool


def gather_entries(leaves: Sequence[Concept], taxonomy: Taxonomy, project: Project) -> Entries:
    """The leaves' own words, and then the vocabulary."""
    known, count, descriptions = vocabulary(), len(leaves), leaf_descriptions(project, taxonomy)
    empty, other = empty_leaves(project, taxonomy, leaves), other_leaves(project, taxonomy, leaves)
    read = [_read_as(*each) for each in zip(leaves, empty, other, strict=True)]
    names = [None if concept in descriptions else as_words(concept[-1]) for concept in read]
    texts = embed_concepts(read, descriptions, project.context)
    nearness = likeness(texts, known.texts)

    top = other & np.array([len(leaf) == 1 for leaf in leaves])
    rest = int(top.argmax()) if top.any() else None
    # A description of `empty` is mostly of an empty place itself, and then keeps the help of the other places.
    blank = empty_leaves(project.changed(descriptions=None), taxonomy, leaves)
    blank &= known.places[nearness.argmax(axis=1)]
    matches = {leaf: _match(names[leaf], nearness[leaf]) for leaf in np.flatnonzero(~blank & ~top).tolist()}
    found = {leaf: match for leaf, match in matches.items() if match}
    related = np.zeros((count, len(known.texts)), bool)
    for leaf, match in found.items():
        related[leaf] = known.within[match.entry] | known.within[:, match.entry]

    owners = np.full(len(known.texts), count if rest is None else rest)
    handicaps = _rivals_handicaps([names[leaf] for leaf in matches], found, related, nearness)
    if blank.any():
        owners[known.places], handicaps[known.places] = blank.argmax(), _OF_PLACES
    # A narrower leaf comes later, and so takes its kinds from a broader one.
    for leaf in sorted(found, key=lambda leaf: (known.within[found[leaf].entry].sum(), not other[leaf])):
        if found[leaf].same or other[leaf]:
            kinds = known.within[:, found[leaf].entry]
            rarer = known.rarity[kinds] - known.rarity[found[leaf].entry]
            owners[kinds] = leaf
            handicaps[kinds] = _BY_RARITY * rarer + (_HANDICAP if other[leaf] else _OF_KINDS)

    # A name that the vocabulary has counts twice, so the others get as much.
    twice = [leaf in found and found[leaf].same for leaf in range(count)]
    own = np.select([top, empty | other, twice], [-_LEAST_FIT, _HANDICAP, 0], -np.log1p(np.exp(-_OF_KINDS)))
    texts[top] = 0  # So this entry's logit is a constant, which wins where no words fit at all.
    return Entries(
        texts=np.r_[texts, _in_context(known.texts, project.context)].astype(np.float64),
        handicaps=np.r_[own, handicaps],
        owners=np.r_[np.arange(count), owners],
        rest=rest,
        background=np.r_[blank | other, np.r_[blank | other, True][owners]],
        places=np.r_[blank, known.places],
        related=related | (owners == np.arange(count)[:, None]),
        coverage=_coverage(len(matches)),
    )


def _rivals_handicaps(
    names: Sequence[str | None], matches: Mapping[int, _Match], related: np.ndarray, nearness: np.ndarray
) -> np.ndarray:
    """Each entry's handicap against leaves of these `names`. `related` and `nearness` are (leaves, entries)."""
    known = vocabulary()
    are_places = any(known.places[match.entry] for match in matches.values())
    handicaps = _HANDICAP + _BY_RARITY * (known.rarity - _USUAL_RARITY)
    handicaps[known.places] = _OF_PLACES + _AS_SETTINGS * (not are_places)
    handicaps = np.maximum(handicaps, _OF_BROADER * related.any(axis=0))
    inexact = [leaf for leaf, match in matches.items() if not match.same]
    handicaps += _BY_LIKENESS * (nearness[inexact].max(axis=0, initial=_ALIKE) - _ALIKE)
    foreign = sum(map(_in_another_script, names)) / max(len(names), 1)
    return handicaps + _OF_MANY * _coverage(len(names)) + _OF_ENGLISH * foreign


def _coverage(names: int) -> float:
    return float(np.interp(names, _MANY_LEAVES, (0, 1)))


def _read_as(leaf: Concept, empty: bool, other: bool) -> Concept:
    """The concept whose words stand for a leaf: `bird/other` is read as "bird"."""
    return (EMPTY_SCENE,) if empty else (leaf[:-1] or ("object",)) if other else leaf


def _match(name: str | None, nearness: np.ndarray) -> _Match | None:
    """Find a leaf by its name, or else by its `likeness` to each entry. In another script it is a translation."""
    if name and (entry := vocabulary().find(name)) is not None:
        return _Match(entry, True)
    return _Match(int(nearness.argmax()), _in_another_script(name)) if nearness.max() > _ALIKE else None


def _in_another_script(name: str | None) -> bool:
    return any(
        letter.isalpha() and not unicodedata.name(letter, "").startswith("LATIN") for letter in name or ""
    )


def _in_context(texts: np.ndarray, context: str) -> np.ndarray:
    """Move texts as the user's `context` moves a few probes, which spares reading the whole vocabulary in it."""
    if context == DEFAULT_CONTEXT:
        return texts
    return unit_length(
        texts + (embed_concepts(_PROBES, {}, context) - embed_concepts(_PROBES, {})).mean(axis=0)
    )
