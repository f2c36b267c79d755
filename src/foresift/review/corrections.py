"""Bring a model's verdicts up to date: with the concepts as they are named now, and with the person's labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from foresift.model.model import CoreModel
from foresift.model.verdict import Verdict
from foresift.review.folder import file_id
from foresift.review.labels import Label
from foresift.sources.item import Item
from foresift.tree.taxonomy import NONE, Concept, Taxonomy, split_label


class ResultRow(NamedTuple):
    """As much of a verdict as browsing needs. `confidence` is that of what was `given`, or else of the `guess`."""

    item: Item
    status: str
    given: tuple[Concept, ...] = ()
    guess: Concept | None = None
    confidence: float = 1.0
    error: str | None = None


class Corrections:
    """For the verdicts of `model`. `present` gives a path of the model's as it is in `taxonomy`, if it is there.

    What is ignored stays as the model has it, for a person's labels too, so the results never mix two settings.
    """

    def __init__(
        self,
        model: CoreModel,
        taxonomy: Taxonomy,
        labels: Mapping[str, Label],
        present: Callable[[str], str | None] = str,
    ) -> None:
        @cache
        def now(name: str) -> Concept | None:
            if name == NONE[0]:
                return None
            concept = split_label(present("/".join(model.taxonomy.find(name))) or "")
            return concept if concept and concept in taxonomy.children else None

        self._now, self._taxonomy = now, taxonomy
        self._numbers = {self._name(leaf): number for number, leaf in enumerate(model.tree.leaves, 1)}
        self._labels = {id: label for id, label in labels.items() if label.concepts}
        wanted: dict[Concept, bool] = defaultdict(bool)
        for leaf, is_wanted in zip(model.leaves, model.costs.wanted, strict=True):
            concept = now("/".join(leaf)) or ()
            for depth in range(1, len(concept) + 1):
                wanted[concept[:depth]] |= bool(is_wanted)
        self._ignored = {concept for concept in wanted if not wanted[concept]}
        self._timed: dict[str, list[Label]] = defaultdict(list)
        for id, label in self._labels.items():
            if label.item.time is not None and not label.item.part.box:
                self._timed[file_id(id)].append(label)

    def label_of(self, item: Item) -> Label | None:
        """The label that covers an item: its own, that of a span around it, or that of its whole file."""
        file = file_id(item.id)
        spans = (each for each in self._timed.get(file, ()) if _covers(each.item, item))
        return self._labels.get(item.id) or next(spans, None) or self._labels.get(file)

    def result(self, verdict: Verdict, item: Item) -> ResultRow:
        """What the model said. A concept off the path to the likeliest leaf was only kept for a target's sake."""
        guess, confidence = next(iter(verdict.scores.items()), (None, 1.0))
        names, status = verdict.labels, verdict.status
        if names:
            confidence = verdict.scores.get(names[0], confidence)
        elif status == "ignored" and guess:
            names = [guess]
        elif verdict.concept and verdict.levels.get(verdict.concept, 0) > 0.5:
            names, confidence = [verdict.concept], verdict.levels[verdict.concept]
        given = tuple(dict.fromkeys(filter(None, map(self._now, names))))
        status = "unsure" if status == "labelled" and not given else status
        return ResultRow(item, status, given, self._now(guess) if guess else None, confidence, verdict.error)

    def own_result(self, item: Item) -> ResultRow | None:
        """What the person said, if anything."""
        if (label := self.label_of(item)) is None:
            return None
        return ResultRow(item, "labelled" if self._wanted(label) else "ignored", label.concepts)

    def verdict(self, verdict: Verdict, item: Item) -> Verdict:
        """A person's verdict has no stage, and a probability of 1. A broader concept is named, but is no label."""
        if (label := self.label_of(item)) is None:
            return self._renamed(verdict)
        taxonomy, wanted = self._taxonomy, self._wanted(label)
        leaves = [concept for concept in label.concepts if not taxonomy.children[concept]]
        first = (wanted or label.concepts)[0]
        return Verdict(
            verdict.id,
            labels=[taxonomy.name(leaf) for leaf in leaves if leaf in wanted],
            concept="/".join(first) if wanted else None,
            scores=dict.fromkeys(map(taxonomy.name, leaves), 1.0),
            part=verdict.part,
            ignored=not wanted,
            levels={"/".join(first[:depth]): 1.0 for depth in range(1, len(first) + 1)},
            sequence=verdict.sequence,
            subject=verdict.subject,
            concepts=_paths([leaf for leaf in leaves if leaf in wanted]),
            origin=verdict.origin,
        )

    def _wanted(self, label: Label) -> list[Concept]:
        return [concept for concept in label.concepts if concept not in self._ignored]

    def _name(self, old: str) -> str:
        return self._taxonomy.name(concept) if (concept := self._now(old)) else old

    def _renamed(self, verdict: Verdict) -> Verdict:
        """The scores of merged concepts add up. A label that was removed leaves its item without one."""
        now, name = self._now, self._taxonomy.name
        scores: dict[str, float] = defaultdict(float)
        for old, score in verdict.scores.items():
            key = self._name(old)
            scores[key] = min(1.0, round(scores[key] + score, 6))
        labels = list(dict.fromkeys(filter(None, map(now, verdict.labels))))
        named = labels[0] if labels else verdict.concept and now(verdict.concept)
        return replace(
            verdict,
            labels=list(map(name, labels)),
            concept="/".join(named) if named else None,
            scores=dict(scores),
            concepts=_paths(labels),
            leaf_numbers=verdict.leaf_numbers and [self._numbers[key] for key in scores],
            levels={"/".join(new): level for old, level in verdict.levels.items() if (new := now(old))},
        )


def _paths(labels: list[Concept]) -> list[str] | None:
    return list(map("/".join, labels)) if len(labels) > 1 else None


def _covers(labelled: Item, item: Item) -> bool:
    """A span covers what has its middle there. A moment covers the first frame from then on, at 2 a second."""
    if item.time is None or labelled.time is None:
        return False
    end = labelled.part.end if labelled.part.end not in (None, labelled.time) else labelled.time + 0.499
    return labelled.time - 1e-3 <= (item.time + (item.part.end or item.time)) / 2 < (end or 0)
