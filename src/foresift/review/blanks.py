"""Choose the answers that place the cut between the blanks and what is wanted.

A promise counts visits, so a second answer on one visit adds little. The checks are therefore spread evenly over the
photos in capture order, which meets more visits than a random draw and still gives each photo the same chance.
Answers that were picked by score would flatter the cut or spoil it.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter
from typing import Generic, TypeVar

import numpy as np

from foresift.model.model import CoreModel
from foresift.model.verdict import Verdict

T = TypeVar("T")
_RESERVE = 10
"""Things that are held for each check."""


def lacks_cut(model: CoreModel) -> bool:
    """Whether a model of pictures knows of blanks, and no answers have shown which of them it may discard."""
    if not model.kind.has_frames:
        return False
    if model.costs.wanted.all():
        return model.trained.presence_view is not None and not model.trained.held_out.measured.any()
    return model.policy.ignore_below is not None and model.policy.ignore_below.max() == -np.inf


def choose_cut_checks(verdicts: Sequence[Verdict], labelled: np.ndarray) -> list[int]:
    """Give the numbers of the items that are not `labelled` (items,), in the order in which to ask for them.

    The `verdicts` are in capture order.
    """
    return [row for row in _spread(len(verdicts)) if verdicts[row].error is None and not labelled[row]]


class SpreadSample(Generic[T]):
    """Chooses `count` checks in the same way among things that go by in capture order, in bounded memory."""

    def __init__(self, count: int, seed: int) -> None:
        self._count, self._random, self._seen = count, np.random.default_rng(seed), 0
        self._reservoir: list[tuple[int, T]] = []

    def offer(self, thing: T) -> None:
        self._seen += 1
        if len(self._reservoir) < _RESERVE * self._count:
            self._reservoir.append((self._seen, thing))
        elif (place := int(self._random.integers(self._seen))) < len(self._reservoir):
            self._reservoir[place] = self._seen, thing

    def chosen(self) -> list[T]:
        things = [thing for _, thing in sorted(self._reservoir, key=itemgetter(0))]
        return [things[row] for row in _spread(len(things), self._random.random())[: self._count]]


def _spread(count: int, start: float = 0.0) -> list[int]:
    """Order `count` places so that any first few lie evenly. Steps of the golden ratio fall in with no burst."""
    return np.argsort(np.argsort((start + np.arange(count) * (5**0.5 - 1) / 2) % 1)).tolist()
