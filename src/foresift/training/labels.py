"""Match the labels of the data to the taxonomy, and say what each label teaches each classifier."""

from __future__ import annotations

import contextlib
import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from foresift.errors import ForesiftError, UsageError, name_some
from foresift.sources.item import Example
from foresift.tree import BinaryTree, Concept, Taxonomy
from foresift.tree.taxonomy import fold

log = logging.getLogger(__name__)

Truth = tuple[Concept, ...]
"""The concepts that an item truly has."""

MAX_LEAVES = 5_000
MAX_ITEMS_BY_LEAVES = 100_000_000


def implied_taxonomy(first: Sequence[Example], later: Sequence[Example]) -> Taxonomy:
    """Later data, such as a review sheet, may write `tennis` for the first data's `racquet/tennis`."""
    labels = [label for example in first for label in example.labels]
    known = Taxonomy.from_labels(labels)
    names = {fold(concept[-1]) for concept in known.concepts}
    new = [label for each in later for label in each.labels if len(label) > 1 or fold(label[0]) not in names]
    taxonomy = Taxonomy.from_labels([*labels, *new])
    if added := sorted(set(taxonomy.leaves) - set(known.concepts)):
        log.warning("New concepts, which the first data lacks: %s.", name_some(map(taxonomy.name, added)))
    return taxonomy


def match_labels(examples: Sequence[Example], taxonomy: Taxonomy) -> list[Truth]:
    """Find each example's concepts, or raise an error with its place and the nearest valid name."""
    found: dict[Truth, Truth] = {}
    for example in examples:
        if example.labels not in found:
            concepts = {_concept_of(label, example.place, taxonomy) for label in example.labels}
            found[example.labels] = tuple(sorted(concepts))
    return [found[example.labels] for example in examples]


def mark_leaves(truth: Sequence[Truth], leaves: Sequence[Concept]) -> np.ndarray:
    """Which of these leaves each item has (items, leaves). An inner concept marks none."""
    numbers, marks = (
        {leaf: number for number, leaf in enumerate(leaves)},
        np.zeros((len(truth), len(leaves)), bool),
    )
    for row, concepts in enumerate(truth):
        marks[row, [numbers[concept] for concept in concepts if concept in numbers]] = True
    return marks


def _concept_of(label: Concept, place: str, taxonomy: Taxonomy) -> Concept:
    """A folder inside a leaf's, such as `deer/site1`, is that leaf; a concept with one child is that child."""
    try:
        concept = taxonomy.find(label, place)
    except UsageError:
        for depth in reversed(range(1, len(label))):
            with contextlib.suppress(UsageError):
                if not taxonomy.children[above := taxonomy.find(label[:depth])]:
                    return above
        raise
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
    """+1, -1 or 0 (undecided) for each item at each node, then at each leaf."""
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
