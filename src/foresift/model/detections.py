"""Respect what a detector said of a box: a person or a vehicle is no species."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foresift.model.decision import Beliefs
from foresift.model.stages import Trained
from foresift.project.meaning import EMPTY_NAMES
from foresift.sources.item import Item
from foresift.sources.layout import BACKGROUND
from foresift.tree.taxonomy import Concept, fold

_CATEGORIES = {
    **dict.fromkeys((*EMPTY_NAMES, *BACKGROUND), "blank"),
    **dict.fromkeys(("person", "people", "human", "humans", "homo sapiens"), "person"),
    **dict.fromkeys(("vehicle", "vehicles", "car", "truck"), "vehicle"),
    **dict.fromkeys(("animal", "animals"), "animal"),
}


def category_of(concept: Concept) -> str | None:
    """`animal`, `person`, `vehicle` or `blank`, if the concept or one above it is named so."""
    return next(filter(None, (_CATEGORIES.get(fold(name)) for name in reversed(concept))), None)


def as_detected(trained: Trained, items: Sequence[Item], beliefs: Beliefs) -> tuple[Beliefs, list[int]]:
    """Share the probability of each person's or vehicle's box among the leaves of that category.

    Also gives the rows for which the model has no such leaf. Their beliefs mean nothing.
    """
    detected = {
        row: item.origin.category
        for row, item in enumerate(items)
        if item.origin.category in ("person", "vehicle")
    }
    if not detected:
        return beliefs, []
    categories = np.array([category_of(leaf) or "" for leaf in trained.leaves])
    rows = [row for row, category in detected.items() if category in categories]
    probabilities, gates, novelty = beliefs.probabilities.copy(), beliefs.gates.copy(), beliefs.novelty.copy()
    for row in rows:
        own = (probabilities[row] + 1e-12) * (categories == detected[row])
        probabilities[row], novelty[row] = own / own.sum(), 0.0
    gates[rows] = trained.tree.gather(probabilities[rows])
    return replace(beliefs, probabilities=probabilities, gates=gates, novelty=novelty), sorted(
        detected.keys() - rows
    )
