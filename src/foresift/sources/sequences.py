"""Find the sequences, such as a camera trap's bursts, among files in the order in which they were taken.

A file follows the one before it if both have the same stated `sequence`; or else, if both have a time, if one camera
took them within the gap; or else if they show the same scene. Files of two groups never share a sequence.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import accumulate, pairwise
from os.path import basename

import numpy as np

from foresift.sources.item import Origin

GAP = 10.0
"""Seconds. Longer pauses change the light, which would pass for motion."""
MOST_COPIES = 3
"""A sequence that is cut at some number of photos may hold this many copies for each, and a frozen camera no more."""
_DETAIL, _UNCHANGED = 4.0, 12.0
"""Levels of 255 beyond which a step in a thumbnail is detail, and within which a spot counts as the same."""
_LEAST_DETAIL = 0.02
"""The share of a thumbnail that must be detail before two photos can be said to show one scene."""
_RECODED = 10
"""Levels by which saving a photo again may change its thumbnail. A camera trap's next frame differed by 12 or more."""


@dataclass(frozen=True, eq=False)
class Capture:
    """One file, with its `thumbnail` (a square of grey bytes with an even side) if known, and a clip's `seconds`."""

    origin: Origin
    thumbnail: np.ndarray | None = None
    seconds: float = 0.0

    def repeats(self, other: Capture) -> bool:
        """Whether the two may be copies of one photo: neither their times nor their pixels tell them apart."""
        own, theirs = self.origin, other.origin
        if self.thumbnail is None or other.thumbnail is None:
            return False
        if own.taken and theirs.taken and own.taken != theirs.taken:
            return False
        return bool(np.abs(self.thumbnail.astype(np.int16) - other.thumbnail).max() <= _RECODED)

    def shows_scene_of(self, other: Capture) -> bool:
        """Whether most of the detail stays in place. A plain backdrop, as behind products or on scans, has none."""
        if self.thumbnail is None or other.thumbnail is None:
            return False
        (own, own_detail), (theirs, their_detail) = self._halved, other._halved
        detail = own_detail | their_detail
        same = np.abs(own - theirs)[:, 1:] <= _UNCHANGED
        spots = np.count_nonzero(detail)
        return bool(spots / detail.size > _LEAST_DETAIL and 2 * np.count_nonzero(same & detail) > spots)

    @cached_property
    def _halved(self) -> tuple[np.ndarray, np.ndarray]:
        """The thumbnail at half its size, and which of its steps from left to right are detail."""
        assert self.thumbnail is not None
        levels = block_means(self.thumbnail, 2)
        return levels, np.abs(levels[:, 1:] - levels[:, :-1]) > _DETAIL


def block_means(levels: np.ndarray, side: int) -> np.ndarray:
    """The mean of each square of `side` levels a side. NumPy's `mean` over two short axes takes four times as long."""
    values = levels.astype(np.float64)
    rows = sum((values[start::side] for start in range(1, side)), values[::side])
    return sum((rows[:, start::side] for start in range(1, side)), rows[:, ::side]) / side**2


def capture_order(capture: Capture) -> tuple[str, str, str, datetime, str]:
    """A sort key. Within one group the names are the camera's own, so they give the order where nothing else does."""
    origin = capture.origin
    taken = origin.taken or datetime.min
    return origin.group or "", origin.sequence or "", origin.camera or "", taken, basename(origin.path or "")


class SequenceFinder:
    """Takes files one at a time, in capture order. A sequence is cut after `longest` photos, copies aside."""

    def __init__(self, gap: float = GAP, longest: int | None = None) -> None:
        self._gap, self._longest = gap, longest
        self._last: Capture | None = None
        self.number = -1
        """That of the latest sequence."""
        self._files = self._photos = 0
        self._overhang = 0.0  # Seconds from the last file's start until every clip so far has ended.

    def place(self, capture: Capture) -> int:
        """Give the number of the next file's sequence, from 0."""
        last, longest = self._last, self._longest or math.inf
        apart = _seconds_apart(last.origin, capture.origin) if last else None
        self._files, self._photos = (
            self._files + 1,
            self._photos + (last is None or not capture.repeats(last)),
        )
        is_full = self._photos > longest or self._files > (1 + MOST_COPIES) * longest
        if last is None or is_full or not self._follows(capture, last, apart):
            self.number, self._files, self._photos, self._overhang = self.number + 1, 1, 1, 0.0
        self._last, self._overhang = capture, max(capture.seconds, self._overhang - abs(apart or 0.0))
        return self.number

    def end(self) -> None:
        """Have the next file begin a sequence."""
        self._last = None

    def _follows(self, capture: Capture, last: Capture, apart: float | None) -> bool:
        own, before = capture.origin, last.origin
        if own.group != before.group:
            return False
        if own.sequence or before.sequence:
            return own.sequence == before.sequence
        # A clock may stand still, so where there are pictures to compare, they decide between equal times.
        if apart is not None and (apart or capture.thumbnail is None or last.thumbnail is None):
            # A clip often names no camera.
            is_one_camera = own.camera == before.camera or None in (own.camera, before.camera)
            return is_one_camera and -self._gap <= apart <= self._overhang + self._gap
        return capture.shows_scene_of(last)


def number_sequences(captures: Iterable[Capture], gap: float = GAP) -> Iterator[int]:
    """Give the number of each file's sequence, from 0. The files are in capture order."""
    return map(SequenceFinder(gap).place, captures)


def photo_indices(sequence: Iterable[Capture]) -> list[int]:
    """Count the photos of one sequence from 0. A copy has the index of its original."""
    return list(accumulate((not after.repeats(before) for before, after in pairwise(sequence)), initial=0))


def _seconds_apart(before: Origin, after: Origin) -> float | None:
    if before.taken is None or after.taken is None:
        return None
    return (after.taken - before.taken).total_seconds()
