"""Choose the answers that place the cut between the blanks and what is wanted.

A promise counts visits, so a second answer on one visit adds next to nothing: each visit gets one before any gets
another. Within that the order is random. Answers that were picked by score would flatter the cut or spoil it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from foresift.model.model import Model
from foresift.model.pooling import LONGEST
from foresift.model.verdict import Verdict
from foresift.sources.sequences import SequenceFinder, Shot, number_sequences

T = TypeVar("T")


def lacks_cut(model: Model) -> bool:
    """Whether a model of pictures knows of blanks, and no answers have shown which of them it may discard."""
    if not model.kind.has_frames:
        return False
    if model.costs.wanted.all():
        return model.trained.presence_view is not None and not model.trained.held_out.measured.any()
    return model.policy.ignore_below is not None and model.policy.ignore_below.max() == -np.inf


def choose_cut_checks(verdicts: Sequence[Verdict], labelled: np.ndarray) -> list[int]:
    """Give the numbers of the items that are not `labelled` (items,), in the order in which to ask for them.

    The `verdicts` are in capture order, with their shots.
    """
    visits = list(number_sequences(map(_shot, verdicts)))
    return [row for row in _in_turns(visits, labelled) if verdicts[row].error is None]


class VisitSample(Generic[T]):
    """Chooses `count` checks in the same way among items that go by in capture order, in bounded memory."""

    def __init__(self, count: int, seed: int) -> None:
        self._count, self._random = count, np.random.default_rng(seed)
        self._finder, self._number, self._seen = SequenceFinder(longest=LONGEST), -1, 0
        self._visits: list[list[T]] = []
        self._current: list[T] = []

    def offer(self, thing: T, verdict: Verdict) -> None:
        """Reservoir sampling of whole visits."""
        if (number := self._finder.place(_shot(verdict))) != self._number:
            self._number, self._current, self._seen = number, [], self._seen + 1
            if len(self._visits) < self._count:
                self._visits.append(self._current)
            elif (place := int(self._random.integers(self._seen))) < self._count:
                self._visits[place] = self._current
        self._current.append(thing)

    def chosen(self) -> list[T]:
        things = [thing for visit in self._visits for thing in visit]
        visits = [number for number, visit in enumerate(self._visits) for _ in visit]
        return [things[row] for row in _in_turns(visits, np.zeros(len(things), bool))[: self._count]]


def _shot(verdict: Verdict) -> Shot:
    return verdict.trace.shot if verdict.trace and verdict.trace.shot else Shot(verdict.origin)


def _in_turns(visits: Sequence[int], labelled: np.ndarray) -> list[int]:
    answers, turns = Counter(visit for visit, known in zip(visits, labelled, strict=True) if known), {}
    for row in np.random.default_rng(0).permutation(len(visits)).tolist():
        if not labelled[row]:
            turns[row] = answers[visits[row]]
            answers[visits[row]] += 1
    return sorted(turns, key=turns.__getitem__)
