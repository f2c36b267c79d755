"""Match the labels of the data to the taxonomy, and say what each label teaches each classifier."""

from __future__ import annotations

import contextlib
import difflib
import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from foresift.errors import ForesiftError, UsageError, name_some
from foresift.sources.item import Example
from foresift.tree import BinaryTree, Concept, Taxonomy
from foresift.tree.taxonomy import fold, fold_path

log = logging.getLogger(__name__)

Truth = tuple[Concept, ...]
"""The concepts that an item truly has."""

MAX_LEAVES = 5_000
MAX_ITEMS_BY_LEAVES = 100_000_000

_MOST_UNREFINED = 2
"""Up to this many items labelled `bird` for each labelled with a kind of bird are taken to be of those kinds."""
_MISSPELT = 0.75
"""The likeness, by difflib, of a four-letter name to itself with one letter wrong."""


def implied_taxonomy(first: Sequence[Example], later: Sequence[Example] = ()) -> Taxonomy:
    """Give the taxonomy that the labels imply.

    Later data, such as a review sheet, may write `tennis` for the first data's `racquet/tennis`.
    """
    labels = [label for example in first for label in example.labels]
    known = Taxonomy.from_labels(labels)
    added = [label for example in later for label in example.labels]
    taxonomy = Taxonomy.from_labels(
        [*labels, *(each for each in added if each[1:] or fold(each[0]) not in known.names)]
    )
    if new := [leaf for leaf in taxonomy.leaves if fold_path(leaf) not in known.spellings]:
        log.warning("New concepts, which the first data lacks: %s.", name_some(map(taxonomy.name, new)))
    return taxonomy.extended(_unrefined(taxonomy, Counter([*labels, *added])))


def _unrefined(taxonomy: Taxonomy, labels: Counter[Concept]) -> list[Concept]:
    """The leaves to add, such as `bird/other bird`, for items that are labelled only `bird`.

    One is needed if fewer than two kinds of bird are named, or the plain birds far outnumber the named ones.
    """
    own: Counter[Concept] = Counter()
    for label, count in labels.items():
        with contextlib.suppress(UsageError):  # Matching reports it, with its place.
            own[taxonomy.find(label)] += count
    leaves = []
    for concept in sorted(concept for concept in own if taxonomy.children[concept]):
        below = [each for each in own if each[: len(concept)] == concept and each != concept]
        refined, kinds = sum(own[each] for each in below), sum(not taxonomy.children[each] for each in below)
        if kinds < 2 or own[concept] > _MOST_UNREFINED * refined:
            leaves.append((*concept, _rest_of(concept)))
            log.info(
                "%s items are just %r, and %s more specific. The former are kept apart as %r.",
                *(f"{own[concept]:,}", concept[-1], f"{refined:,}", leaves[-1][-1]),
            )
    return leaves


def _rest_of(concept: Concept) -> str:
    return f"other {concept[-1]}"


def check_declared(examples: Sequence[Example], taxonomy: Taxonomy) -> None:
    """Refuse to merge `machine/crane` into `bird/crane`, and warn where all birds would become wrens."""
    places = _places(examples)
    concepts = {label: _concept_of(label, place, taxonomy) for label, place in places.items()}
    for label in _homonyms(concepts, taxonomy):
        raise UsageError(
            f"{places[label]}: {'/'.join(label)!r} is not {'/'.join(concepts[label])!r}, which the data also has. "
            "Add it to the project's concepts, or rename it."
        )
    for label, concept in concepts.items():
        is_parent = fold(label[-1]) in fold_path(concept[:-1]) and fold(concept[-1]) != fold(_rest_of(label))
        if is_parent and any(fold(other[-1]) == fold(concept[-1]) for other in concepts):
            log.warning(
                "All that is labelled %r is taken for %r, the only concept below it. To keep the two apart, declare "
                "%r beside it.",
                *(label[-1], concept[-1], _rest_of(label)),
            )


def _homonyms(concepts: Mapping[Concept, Concept], taxonomy: Taxonomy) -> list[Concept]:
    """Give the labels that reach a concept by the wrong parent, while another label reaches it by the right one.

    A wrong parent alone is no fault, since a project may regroup the data's concepts.
    """
    moved = [label for label, concept in concepts.items() if _has_other_parent(label, concept)]
    claimed = {concept for label, concept in concepts.items() if label[1:] and label not in moved}
    if doubtful := [
        each for each in moved if concepts[each] not in claimed and fold(each[-2]) in taxonomy.names
    ]:
        pairs = (f"{'/'.join(label)} as {'/'.join(concepts[label])}" for label in doubtful)
        log.warning("Matched by their last name alone: %s.", name_some(pairs, 5))
    return [label for label in moved if concepts[label] in claimed]


def _has_other_parent(label: Concept, concept: Concept) -> bool:
    same_name = len(label) > 1 and len(concept) > 1 and fold(label[-1]) == fold(concept[-1])
    return same_name and fold(label[-2]) not in fold_path(concept[:-1])


def match_test_labels(
    examples: Sequence[Example], taxonomy: Taxonomy, declared: bool
) -> tuple[Taxonomy, list[Truth]]:
    """Match labels to a model's taxonomy, extended by those that it lacks. It is an error if it lacks them all.

    A taxonomy that was not `declared` has the training data's own parents, so another parent means another concept,
    unless it holds several of the model's, as a folder `batch 2` would.
    """
    places, names = _places(examples), taxonomy.names
    concepts: dict[Concept, Concept] = {}
    failure = None
    for label, place in places.items():
        try:
            concepts[label] = _concept_of(label, place, taxonomy)
        except UsageError as error:
            if len(label) == 1 and fold(label[0]) in names:  # It could mean several concepts.
                raise
            failure = failure or error
    if failure and not concepts:
        raise failure
    others = [label for label, concept in concepts.items() if _has_other_parent(label, concept)]
    parents = Counter(label[:-1] for label in others)
    others = [label for label in others if parents[label[:-1]] == 1]
    for label in _homonyms(concepts, taxonomy) if declared else others:
        del concepts[label]
    lacking = {label: _placed(label, taxonomy) for label in places if label not in concepts}
    for label in lacking:
        if near := difflib.get_close_matches(fold(label[-1])[:200], names - {fold(label[-1])}, 1, _MISSPELT):
            log.warning(
                "%s: the model has no concept %r. Is it a misspelling of %r?",
                places[label],
                label[-1],
                near[0],
            )
    whole = taxonomy.extended(lacking.values())
    whole = whole.extended(
        [(*own, _rest_of(own)) for own in lacking.values() if whole.children[whole.find(own)]]
    )
    concepts |= {label: _concept_of(own, places[label], whole) for label, own in lacking.items()}
    return whole, [_most_specific({concepts[label] for label in example.labels}) for example in examples]


def _placed(label: Concept, taxonomy: Taxonomy) -> Concept:
    """Put a new concept below the deepest of its parents that the taxonomy has."""
    for depth in reversed(range(1, len(label))):
        with contextlib.suppress(UsageError):
            if taxonomy.children[parent := taxonomy.find(label[:depth])]:
                return (*parent, *label[depth:])
    return label


def _places(examples: Sequence[Example]) -> dict[Concept, str]:
    """Give each label with the first place where it stands."""
    places: dict[Concept, str] = {}
    for example in examples:
        for label in example.labels:
            places.setdefault(label, example.place)
    return places


def _most_specific(concepts: set[Concept]) -> Truth:
    """`bird; wren` says no more than `wren`."""
    above = {concept[:depth] for concept in concepts for depth in range(len(concept))}
    return tuple(sorted(concepts - above))


def match_labels(examples: Sequence[Example], taxonomy: Taxonomy) -> list[Truth]:
    """Find each example's concepts, or raise an error with its place and the nearest valid name."""
    found: dict[Truth, Truth] = {}
    for example in examples:
        if example.labels not in found:
            concepts = {_concept_of(label, example.place, taxonomy) for label in example.labels}
            found[example.labels] = _most_specific(concepts)
    return [found[example.labels] for example in examples]


def mark_leaves(truth: Sequence[Truth], leaves: Sequence[Concept]) -> np.ndarray:
    """Which of these leaves each item has (items, leaves). An inner concept marks none."""
    numbers = {leaf: number for number, leaf in enumerate(leaves)}
    marks = np.zeros((len(truth), len(leaves)), bool)
    for row, concepts in enumerate(truth):
        for concept in concepts:
            if concept in numbers:
                marks[row, numbers[concept]] = True
    return marks


def _concept_of(label: Concept, place: str, taxonomy: Taxonomy) -> Concept:
    """A folder inside a leaf's, such as `deer/site1`, is that leaf.

    A concept with one child is that child, and `bird` is its child `other bird` if it has one.
    """
    try:
        concept = taxonomy.find(label, place)
    except UsageError:
        for depth in reversed(range(1, len(label))):
            with contextlib.suppress(UsageError):
                if not taxonomy.children[above := taxonomy.find(label[:depth])]:
                    return above
        raise
    rest = fold(_rest_of(concept))
    concept = next((child for child in taxonomy.children[concept] if fold(child[-1]) == rest), concept)
    while len(taxonomy.children[concept]) == 1:
        (concept,) = taxonomy.children[concept]
    return concept


def teachable(examples: Sequence[Example], taxonomy: Taxonomy) -> list[Example]:
    """Leave out the examples of an inner concept none of whose leaves has any: no label could fit them."""
    truth = match_labels(examples, taxonomy)
    concepts = set().union(*truth)
    taught = {leaf[:depth] for leaf in concepts & set(taxonomy.leaves) for depth in range(len(leaf) + 1)}
    if idle := sorted(concepts - taught):
        log.warning("Left out, as no leaf below them has examples: %s.", name_some(map(taxonomy.name, idle)))
    return [example for example, own in zip(examples, truth, strict=True) if taught.intersection(own)]


def taught_leaves(taxonomy: Taxonomy, truth: Sequence[Truth]) -> tuple[Concept, ...]:
    """The leaves that have examples. There must be two at least, and not too many."""
    seen = set().union(*truth)
    leaves = tuple(leaf for leaf in taxonomy.leaves if leaf in seen)
    if len(leaves) < 2:
        only = f"only of {taxonomy.name(leaves[0])!r}" if leaves else "of no leaf"
        raise ForesiftError(
            f"The data has examples {only}. Telling things apart takes at least two leaves: "
            "add examples of another, such as 'other'."
        )
    if len(leaves) > MAX_LEAVES or len(leaves) * len(truth) > MAX_ITEMS_BY_LEAVES:
        raise ForesiftError(
            f"The data has {len(truth):,} items in {len(leaves):,} leaves. The limits are {MAX_LEAVES:,} "
            f"leaves, and {MAX_ITEMS_BY_LEAVES:,} for items times leaves. Check the labels, or use fewer items."
        )
    return leaves


def task_targets(
    tree: BinaryTree, taxonomy: Taxonomy, leaves: Sequence[Concept], truth: Sequence[Truth]
) -> np.ndarray:
    """+1, -1 or 0 (undecided) for each item at each node, then at each leaf (items, nodes + leaves)."""
    numbers = {concept: number for number, concept in enumerate(sorted(set().union(*truth)))}
    possible = np.zeros((len(numbers), len(leaves)), dtype=np.int64)
    for column, leaf in enumerate(leaves):
        for depth in range(1, len(leaf) + 1):
            if leaf[:depth] in numbers:
                possible[numbers[leaf[:depth]], column] = 1
    total = possible.sum(axis=1, keepdims=True)
    certain = ((tree.gather(possible) == total) & (total > 0)).astype(np.int8)
    at_leaves = np.where(possible, certain[:, tree.leaf_gates], -1)
    for untaught in set(taxonomy.leaves) - set(leaves):  # A label above one of these might mean that one.
        for depth in range(1, len(untaught)):
            if untaught[:depth] in numbers:
                row = at_leaves[numbers[untaught[:depth]]]
                row[row > 0] = 0
    sets = {concepts: [numbers[concept] for concept in concepts] for concepts in truth}
    gates = {concepts: certain[own].max(axis=0) for concepts, own in sets.items()}
    rows = {key: np.r_[own[0::2] - own[1::2], at_leaves[sets[key]].max(axis=0)] for key, own in gates.items()}
    return np.array([rows[concepts] for concepts in truth], np.int8)


def report_conflicts(
    examples: Sequence[Example],
    truth: Sequence[Truth],
    digests: Sequence[bytes | None],
    taxonomy: Taxonomy,
) -> None:
    """Warn of identical items under labels that contradict each other."""
    copies: dict[bytes, dict[Concept, Example]] = defaultdict(dict)
    for example, concepts, digest in zip(examples, truth, digests, strict=True):
        if digest is not None and len(concepts) == 1:
            copies[digest].setdefault(concepts[0], example)
    conflicts = [
        labels
        for labels in copies.values()
        if any(max(labels, key=len)[: len(each)] != each for each in labels)
    ]
    for labels in conflicts[:20]:
        places = [
            f"{example.place if ', row ' in example.place else example.item.id} ({taxonomy.name(concept)})"
            for concept, example in labels.items()
        ]
        log.warning("The same item has different labels: %s. Remove the wrong one.", " and ".join(places[:5]))
    if len(conflicts) > 20:
        log.warning("%s more items have different labels.", f"{len(conflicts) - 20:,}")
