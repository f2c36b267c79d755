"""The lists that the page deals from, and the card by which it shows an item."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from foresift.errors import UsageError
from foresift.review.blanks import choose_cut_checks
from foresift.review.corrections import ResultRow
from foresift.review.editing import taxonomy_of
from foresift.review.folder import Folder, is_reserved
from foresift.review.labels import QUEUE, Label
from foresift.review.learner import Learner, Round, probabilities_of
from foresift.review.queue import with_checks
from foresift.review.rehearsal import Trial
from foresift.review.work import Work, label_of, paths_of
from foresift.sources.item import Item
from foresift.sources.labelled.sheets import RANDOM
from foresift.tree.taxonomy import NONE, split_label

Card = dict[str, Any]

_FOLDER = {"list": "folder", "title": "Folder order"}
_GUESSES = 3
_LEAST_CHANCE = 0.02
"""A guess below this is left out, unless nothing is likelier."""
_SPREAD = 24
"""The first sight of the folder is of this many places in it."""


def card_of(item: Item, folder: Folder, labels: dict[str, Label], **more: Any) -> Card:
    own = paths_of(label_of(labels, item.id))
    return {"id": item.id, "name": folder.name_of(item), "time": item.time, "labels": own, **more}


def result_card(result: ResultRow, work: Work) -> Card:
    more = {key: getattr(result, key) for key in ("status", "confidence", "error")}
    more |= {"given": list(map("/".join, result.given)), "guess": result.guess and "/".join(result.guess)}
    return card_of(result.item, work.folder, work.labels, **more)


@dataclass
class Dealer:
    """Deals from the learner's present round, leaving out what has been labelled since and the ids in `without`.

    The blanks are checked on the `trial` of the full model.
    """

    work: Work
    learner: Learner
    without: Collection[str] = ()
    trial: Trial | None = None

    @cached_property
    def latest(self) -> Round:
        return self.learner.latest

    @cached_property
    def _labels(self) -> dict[str, Label]:
        return self.work.labels

    def groups(self) -> list[dict[str, Any]]:
        """The groups that have items left. Clusters lead while some concept cannot be suggested yet."""
        concepts = [
            {"list": f"concept:{path}", "count": len(ids), "cover": ids[0]}
            | ({"title": "None of these"} if leaf == NONE else {"concept": path})
            for leaf, members in sorted(self.latest.suggested.items(), key=lambda pair: pair[0] == NONE)
            if (path := "/".join(leaf)) and (ids := list(self._free(members)))
        ]
        clusters = [
            {"list": f"cluster:{centre}", "count": len(ids), "cover": ids[0]}
            for centre, members in self.latest.clusters.items()
            if (ids := list(self._free(members)))
        ]
        complete = set(taxonomy_of(self.work.project).leaves) <= self.latest.suggested.keys()
        own = [
            {"list": title.lower(), "title": title, "count": len(labels), "review": True}
            for title in ("Labelled", "Skipped")
            if (labels := self._own(skipped=title == "Skipped"))
        ]
        return [*(concepts + clusters if complete else clusters + concepts), _FOLDER, *own]

    def _own(self, skipped: bool) -> list[Label]:
        """What the person has labelled or skipped in this folder, the latest first."""
        labels = reversed(self._labels.values())
        return [
            label for label in labels if label.item.id in self.work.folder and skipped != bool(label.concepts)
        ]

    def cards(self, name: str) -> Iterator[Card]:
        """The cards of a list, in order."""
        latest, folder, (kind, _, which) = self.latest, self.work.folder, name.partition(":")
        match kind:
            case "queue":
                return self._queue()
            case "random":
                return map(self._check, self._free(filter(is_reserved, latest.items)))
            case "blanks":
                return self._blanks(self.trial) if self.trial else iter(())
            case "doubts":
                return self._doubts()
            case "sample":
                spread = folder.files[:: max(1, len(folder.files) // _SPREAD)]
                return (self._card(item) for file in spread for item in folder.items_of(file, 1))
            case "folder":
                files = (file for file in folder.files if file.content not in folder.left_out)
                items = (
                    item for file in files if self._is_free(file.id) for item in folder.items_of(file, 1)
                )
                return (
                    self._card(item) for item in items if self._is_free(item.id) and not is_reserved(item.id)
                )
            case "labelled" | "skipped":
                own = (label.item for label in self._own(skipped=kind == "skipped"))
                return (self._card(item) for item in own if item.id not in self.without)
            case "concept":
                ids: Iterable[str] = latest.suggested.get(split_label(which), ())
            case "cluster":
                ids = latest.clusters.get(which, ())
            case "like":
                ids = self.learner.like(folder.find(which))
            case "words":
                ids = self.learner.matching(which)
            case _:
                raise UsageError(f"There is no list {name!r:.60}.")
        return (self._card(latest.items[id]) for id in self._free(ids) if id in latest.items)

    def _queue(self) -> Iterator[Card]:
        """When the chosen items run out, the others follow, and last the rest of the random ones."""
        latest = self.latest
        others = (id for id in latest.items if not is_reserved(id))
        chosen = map(self._asked, self._free(dict.fromkeys(chain(latest.queue, others))))
        answered = sum(label.how in (QUEUE, RANDOM) for label in self._labels.values())
        waiting = sum(id not in self._labels for id in self.without)
        return with_checks(chosen, self.cards("random"), answered + waiting)

    def _blanks(self, trial: Trial) -> Iterator[Card]:
        """Suggestions are the quick model's, whose concepts are never out of date."""
        labelled = np.array([label_of(self._labels, item.id) is not None for item in trial.items])
        items = (trial.items[row] for row in choose_cut_checks(trial.verdicts, labelled))
        return (
            self._asked(item.id, item)
            for item in items
            if self._is_free(item.id) and not is_reserved(item.id)
        )

    def _doubts(self) -> Iterator[Card]:
        """Labels that still lack the leaf that the model is sure of."""
        for id, chances in self.latest.doubts.items():
            label = label_of(self._labels, id)
            if id in self.work.folder and label and label.concepts:
                guesses = [
                    guess for guess in self._guesses(chances) if split_label(guess[0]) not in label.concepts
                ]
                if guesses and guesses[0][1] > 0.5:
                    yield self._card(self.latest.items[id], guesses=guesses)

    def _asked(self, id: str, item: Item | None = None) -> Card:
        verdict = self.latest.verdicts.get(id)
        guesses = self._guesses(probabilities_of(verdict)) if verdict else []
        return self._card(
            item or self.latest.items[id], guesses=guesses, unlike=not verdict or verdict.unfamiliar
        )

    def _check(self, id: str) -> Card:
        return self._card(self.latest.items[id], guesses=[], random=True)

    def _guesses(self, chances: np.ndarray) -> list[tuple[str, float]]:
        assert self.latest.model is not None
        leaves = self.latest.model.leaves
        order = [leaf for leaf in np.argsort(-chances) if leaves[leaf] != NONE][:_GUESSES]
        kept = [leaf for leaf in order if chances[leaf] >= min(_LEAST_CHANCE, chances.max())]
        return [("/".join(leaves[leaf]), round(float(chances[leaf]), 3)) for leaf in kept]

    def _card(self, item: Item, **more: Any) -> Card:
        return card_of(item, self.work.folder, self._labels, **more)

    def _is_free(self, id: str) -> bool:
        return id not in self.without and label_of(self._labels, id) is None and id in self.work.folder

    def _free(self, ids: Iterable[str]) -> Iterator[str]:
        return filter(self._is_free, ids)
