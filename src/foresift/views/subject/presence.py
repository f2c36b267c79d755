"""Presence: how much of what draws attention in a picture is new to its camera.

The references are other pictures of that camera, from outside the burst. They need no labels, and need not be blanks:
a subject seldom stands in the same spot twice.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from foresift.sources.item import Item
from foresift.views.subject.patches import GRID, LENGTH, PatchView, attention_of, smooth, tokens_of
from foresift.views.view import DerivedView, Known, View

PRESENCE = "presence"
FEWEST = 3
"""References that a picture needs."""
_NEAREST = 2
"""A patch is compared with this many references, those most like it there. With one, an animal that lingers into a
reference would hide itself; with more, a rare light looks like a subject. See benchmarks/subject.py."""
_EVEN = -6.85
"""The log of the peak at which a camera trap's photo is as likely blank as not."""
_REACH = 2.5
"""Presence is kept within this on either side, so that the other evidence can still overrule it."""
_LINGERING = 1.75
"""An animal that lies still hides itself from the nearest references, but not from the median one. So the score
against that counts too, less this, at which it hardly touches a camera trap's blanks."""
_IN_PLACE = 0.7
"""Two pictures share a viewpoint if their patches differ this much less in place than a third of the width apart. Of
photos from three camera traps 97% lay below it, and none of those from a hand-held camera in one shop."""

_ROWS, _COLUMNS = np.divmod(np.arange(GRID**2), GRID)
_AROUND = np.array(
    [
        (_ROWS + down).clip(0, GRID - 1) * GRID + (_COLUMNS + across).clip(0, GRID - 1)
        for down in (-1, 0, 1)
        for across in (-1, 0, 1)
    ]
)
"""Each patch with its eight neighbours (9, patches), since branches sway and cameras sag."""
_ELSEWHERE = _ROWS * GRID + (_COLUMNS + GRID // 3) % GRID


def _distances(tokens: np.ndarray, references: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """1 minus the cosine of each reference's patch to the picture's `patches` (k, patches): (patches, refs, k)."""
    own = tokens[patches].transpose(1, 2, 0).astype(np.float32)
    return 1 - references.transpose(1, 0, 2).astype(np.float32) @ own / LENGTH**2


def shares_viewpoint(tokens: np.ndarray, references: np.ndarray) -> bool:
    """Whether a picture (patches, width) was taken from where two `references` (count, patches, width) were."""
    apart = _distances(tokens, references, np.array([np.arange(GRID**2), _ELSEWHERE]))
    ratios = np.median(apart[..., 0] / np.maximum(apart[..., 1], 1e-3), axis=0)
    return bool(np.count_nonzero(ratios < _IN_PLACE) >= _NEAREST)


def presence(attention: np.ndarray, tokens: np.ndarray, references: np.ndarray) -> float:
    """Score a picture against its camera's references. Above 0 it more likely has a subject than not.

    A change of light makes every patch somewhat new, so only the novelty beyond the median patch's counts.
    """

    def score(novelty: np.ndarray) -> float:
        excess = np.maximum(novelty - np.median(novelty), 0).reshape(GRID, GRID)
        return float(np.log(smooth(attention * excess).max() + 1e-9)) - _EVEN

    apart = np.sort(_distances(tokens, references, _AROUND).min(axis=2).astype(np.float64), axis=1)
    new, lingering = score(apart[:, :_NEAREST].mean(axis=1)), score(apart[:, len(references) // 2])
    return min(max(new, lingering - _LINGERING, -_REACH), _REACH)


def presence_columns(vector: np.ndarray, item: Item) -> np.ndarray:
    """From an item's vector of `PatchView`: 1 and its presence, or two zeros if its background cannot tell."""
    if item.background:
        tokens, references = tokens_of(vector), np.array(item.background)
        if shares_viewpoint(tokens, references):
            return np.array([1, presence(attention_of(vector), tokens, references)], np.float32)
    return np.zeros(2, np.float32)


@dataclass(frozen=True, eq=False)
class PresenceView(DerivedView):
    """Gives `presence_columns`. It enters at the stage of DINOv2, whose run it shares."""

    patches: PatchView
    name = PRESENCE
    fingerprint = "presence/1"
    price = 3.0
    cached = False

    @property
    def family(self) -> str:  # type: ignore[override]
        return self.patches.dinov2.family

    @property
    def inputs(self) -> tuple[View, ...]:
        return (self.patches.dinov2,)

    def applies(self, item: Item) -> bool:
        return bool(item.background)

    def derive(self, known: Known) -> np.ndarray:
        vector = known.vector(self.patches) if known.item.background else np.zeros(0)
        return presence_columns(vector, known.item)
