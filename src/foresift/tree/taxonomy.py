"""The user's concepts, and how a label in the data finds its concept."""

from __future__ import annotations

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from foresift.errors import UsageError, suggest

Concept = tuple[str, ...]
"""A concept is its path of names from the top. The root is the empty path."""

NONE: Concept = ("(none)",)
"""The leaf that a model which rests on words has for all that is none of the user's concepts. It is never a label."""

MAX_DEPTH = 64
MAX_CONCEPTS = 50_000


def fold(name: str) -> str:
    """Reduce a name to the form in which letter case, stray spaces and Unicode form do not matter."""
    return " ".join(unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold()).split())


def fold_path(concept: Concept) -> Concept:
    return tuple(map(fold, concept))


def split_label(label: str) -> Concept:
    """Split `cat/other` into its names."""
    return tuple(name.strip() for name in label.split("/") if name.strip())


def _key(names: Sequence[str]) -> Concept:
    return tuple(fold(part) for name in names for part in split_label(name))


@dataclass(frozen=True)
class Taxonomy:
    """A tree of concepts. `concepts` lists every one but the root, parents before their children."""

    concepts: tuple[Concept, ...]

    def __post_init__(self) -> None:
        if len(self.concepts) > MAX_CONCEPTS:
            raise UsageError(
                f"The taxonomy has {len(self.concepts):,} concepts; the limit is {MAX_CONCEPTS:,}."
            )
        seen: set[Concept] = {()}
        for concept in self.concepts:
            key = fold_path(concept)
            if len(concept) > MAX_DEPTH:
                raise UsageError(
                    f"Concept {concept[-1]!r} lies more than {MAX_DEPTH} levels deep, the limit."
                )
            if key in seen:
                raise UsageError(f"Concept {'/'.join(concept)!r} is listed twice. Remove or rename one.")
            if not _key(concept[-1:]) or key[:-1] not in seen:
                raise UsageError(f"Concept {'/'.join(concept)!r} lacks a name or a parent.")
            seen.add(key)

    @classmethod
    def from_labels(cls, labels: Iterable[Concept]) -> Taxonomy:
        """Build the taxonomy that the labels imply. Of several spellings of a name, the commonest is kept."""
        counts = Counter(labels)
        commonest = sorted(counts, key=lambda label: (-counts[label], label))
        found = cls(()).extended(tuple(map(str.strip, label[: MAX_DEPTH + 1])) for label in commonest)
        return cls(tuple(sorted(found.concepts, key=fold_path)))

    def extended(self, concepts: Iterable[Concept]) -> Taxonomy:
        """Add those of these concepts, and of their parents, that the taxonomy lacks. They follow its own."""
        spellings = dict(self.spellings)
        for concept in concepts:
            key = fold_path(concept)
            for depth in range(1, len(concept) + 1):
                spellings.setdefault(key[:depth], (*spellings.get(key[: depth - 1], ()), concept[depth - 1]))
        return Taxonomy(tuple(spellings.values()))

    @cached_property
    def spellings(self) -> dict[Concept, Concept]:
        """Each concept, by its folded path."""
        return {fold_path(concept): concept for concept in self.concepts}

    @cached_property
    def names(self) -> frozenset[str]:
        """The folded last names of all concepts."""
        return frozenset(key[-1] for key in self.spellings)

    @cached_property
    def children(self) -> dict[Concept, list[Concept]]:
        """The concepts directly under each concept, the root included."""
        children: dict[Concept, list[Concept]] = {(): []} | {concept: [] for concept in self.concepts}
        for concept in self.concepts:
            children[concept[:-1]].append(concept)
        return children

    @cached_property
    def leaves(self) -> tuple[Concept, ...]:
        """The concepts with nothing under them."""
        return tuple(concept for concept in self.concepts if not self.children[concept])

    @cached_property
    def _by_ending(self) -> dict[Concept, list[Concept]]:
        endings: dict[Concept, list[Concept]] = defaultdict(list)
        for concept in self.concepts:
            key = _key(concept)
            for start in range(len(key)):
                endings[key[start:]].append(concept)
        return dict(endings)

    def name(self, concept: Concept) -> str:
        """Write a concept by its name where that is unique, else by its path."""
        if not concept:
            return "root"
        return concept[-1] if len(self._by_ending[_key(concept[-1:])]) == 1 else "/".join(concept)

    def find(self, label: str | Concept, place: str = "") -> Concept:
        """Find the concept that a label means: by its last name, and by as many parents as that takes.

        `place` says where the label was seen, for the error.
        """
        names = (label,) if isinstance(label, str) else label
        key = _key(names)
        matches: list[Concept] = []
        for start in reversed(range(len(key))):
            narrower = self._by_ending.get(key[start:], [])
            if len(narrower) == 1:
                return narrower[0]
            if not narrower:
                break
            matches = narrower
        for concept in matches:
            if _key(concept) == key:
                return concept
        where = f"{place}: " if place else ""
        written = "/".join(names)
        if matches:
            paths = " or ".join(repr("/".join(concept)) for concept in matches[:5])
            raise UsageError(f"{where}{written!r} could mean {paths}. Write the whole path.")
        nearest = suggest(names[-1] if names else "", map(self.name, self.concepts))
        raise UsageError(f"{where}the taxonomy has no concept {written!r}.{nearest}")
