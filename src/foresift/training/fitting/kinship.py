"""Decide which entries of the background vocabulary speak for each of the user's leaves, and which against all."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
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
_HANDICAP = 1.75
"""For an entry of usual rarity."""
_BY_RARITY, _USUAL_RARITY = 0.25, 6.0
"""More for each unit of `Vocabulary.rarity`: of hundreds of species, some one always fits by chance."""
_OF_PLACES, _OF_PLACES_FOR_EMPTY = 1.5, 1.7
"""For a place against the leaves, and for a place that speaks for `empty`. A subject's picture shows its place too."""
_MANY_LEAVES = 5
"""Beyond this many leaves, the names cover ever more of what there is, and the log of their excess is added."""
_OF_ENGLISH = 1.5
"""More where the names are in another script: the network fits those less well than the English vocabulary."""
_OF_KINDS = 0.5
"""For the entry of a leaf's own name. Its kinds have more, by their rarity."""
_OF_BROADER = 2.0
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
    (leaves, entries) marks what each leaf owns or is a kind of.
    """

    texts: np.ndarray
    handicaps: np.ndarray
    owners: np.ndarray
    rest: int | None
    background: np.ndarray
    places: np.ndarray
    related: np.ndarray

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


def gather_entries(leaves: Sequence[Concept], taxonomy: Taxonomy, project: Project) -> Entries:
    """The leaves' own words, and then the vocabulary."""
    known, count, descriptions = vocabulary(), len(leaves), leaf_descriptions(project, taxonomy)
    empty, other = empty_leaves(project, taxonomy, leaves), other_leaves(project, taxonomy, leaves)
    read = [_read_as(*each) for each in zip(leaves, empty, other, strict=True)]
    texts = embed_concepts(read, descriptions, project.context)

    top = other & np.array([len(leaf) == 1 for leaf in leaves])
    rest = int(top.argmax()) if top.any() else None
    owners = np.full(len(known.texts), count if rest is None else rest)
    handicaps = np.where(known.places, _OF_PLACES, _HANDICAP + _BY_RARITY * (known.rarity - _USUAL_RARITY))
    nearness = likeness(texts, known.texts)
    # A description that is itself of an empty place, as most of `empty` are, is helped by the others.
    blank = (
        empty_leaves(project.changed(descriptions=None), taxonomy, leaves)
        & known.places[nearness.argmax(axis=1)]
    )
    if blank.any():
        owners[known.places], handicaps[known.places] = blank.argmax(), _OF_PLACES_FOR_EMPTY

    names = [None if concept in descriptions else as_words(concept[-1]) for concept in read]
    matches = _matches(names, nearness, np.flatnonzero(~blank & ~top))
    related = np.zeros((count, len(owners)), bool)
    for leaf, (entry, _) in matches.items():
        related[leaf] = known.within[entry] | known.within[:, entry]
    handicaps = np.where(related.any(axis=0), np.maximum(handicaps, _OF_BROADER), handicaps)
    handicaps += np.log(max(np.count_nonzero(~top) / _MANY_LEAVES, 1)) * ~(known.places & blank.any())
    handicaps += _OF_ENGLISH * sum(map(_in_another_script, names)) / max(np.count_nonzero(~blank & ~top), 1)
    if unknown := [leaf for leaf, (_, by_name) in matches.items() if not by_name]:
        handicaps += _BY_LIKENESS * np.maximum(nearness[unknown].max(axis=0) - _ALIKE, 0)
    # A narrower leaf comes later, and so takes its kinds from a broader one.
    for leaf in sorted(matches, key=lambda leaf: (known.within[matches[leaf][0]].sum(), not other[leaf])):
        entry, by_name = matches[leaf]
        if by_name or other[leaf]:
            kinds = known.within[:, entry]
            owners[kinds] = leaf
            rarer = known.rarity[kinds] - known.rarity[entry]
            handicaps[kinds] = _BY_RARITY * rarer + (_HANDICAP if other[leaf] else _OF_KINDS)

    texts[top] = 0  # So this entry's logit is a constant, which wins where no words fit at all.
    owners = np.r_[np.arange(count), owners]
    return Entries(
        texts=np.r_[texts, _in_context(known.texts, project.context)].astype(np.float64),
        handicaps=np.r_[np.where(top, -_LEAST_FIT, _HANDICAP * (empty | other)), handicaps],
        owners=owners,
        rest=rest,
        background=np.r_[blank | other, True][owners],
        places=np.r_[blank, known.places],
        related=np.c_[np.zeros((count, count), bool), related] | (owners == np.arange(count)[:, None]),
    )


def _read_as(leaf: Concept, empty: bool, other: bool) -> Concept:
    """The concept whose words stand for a leaf: `bird/other` is read as "bird"."""
    return (EMPTY_SCENE,) if empty else (leaf[:-1] or ("object",)) if other else leaf


def _matches(
    names: Sequence[str | None], nearness: np.ndarray, leaves: np.ndarray
) -> dict[int, tuple[int, bool]]:
    """For those of `leaves` that the vocabulary knows, their entry, and whether it means the very same."""
    matches = {}
    for leaf in leaves.tolist():
        if (name := names[leaf]) and (entry := vocabulary().find(name)) is not None:
            matches[leaf] = entry, True
        elif nearness[leaf].max() > _ALIKE:
            matches[leaf] = int(nearness[leaf].argmax()), _in_another_script(name)
    return matches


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
