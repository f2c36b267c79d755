"""Give a frame the verdict of an earlier one when nothing in the picture has changed.

A frame is compared with the last frame that was classified, not the one before it, so a slow change adds up.
"""

from __future__ import annotations

import base64
from dataclasses import replace
from typing import Any

import numpy as np

from foresift.model.verdict import Verdict
from foresift.sources.decoders import GRID
from foresift.sources.item import Part
from foresift.sources.source import Arrival

LEAST_CELL_CHANGE = 8
MOST_CELL_CHANGE = 24
"""One cell must change by a number of levels of 255 between these two, by how noisy the picture is."""
PATCH = 12
PATCH_CHANGE = 2.5
"""A patch of this many cells a side need only change by these levels on average."""
LONGEST_REUSE = 60.0
"""Seconds of the stream after which a frame is classified, changed or not."""


def has_changed(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether one small spot changed by more than noise would, or a wider patch changed faintly."""
    change = after.astype(np.int16) - before
    size = np.abs(change)
    noise = 9 * np.median(size[::3, ::3])  # Six standard deviations.
    if size.max() > min(max(LEAST_CELL_CHANGE, noise), MOST_CELL_CHANGE):
        return True
    patches = change.reshape(GRID // PATCH, PATCH, GRID // PATCH, PATCH, 3).sum(axis=1).sum(axis=2)
    return bool(np.abs(patches).max() > PATCH_CHANGE * PATCH**2)


class Reuse:
    """One source's reference frame, twice: ahead of the engine to decide, behind it for the checkpoint."""

    def __init__(self) -> None:
        self._ahead: tuple[np.ndarray, float] | None = None
        self._behind: tuple[np.ndarray, Verdict] | None = None

    def can_skip(self, arrival: Arrival) -> bool:
        """Decide, in order, whether an arrival can do without the engine."""
        reference, signature = self._ahead, arrival.signature
        if signature is None:
            self._ahead = None
            return False
        assert arrival.item is not None and arrival.item.time is not None
        time = arrival.item.time
        if (
            reference
            and abs(time - reference[1]) < LONGEST_REUSE
            and not has_changed(reference[0], signature)
        ):
            return True
        self._ahead = signature, time
        return False

    def remember(self, arrival: Arrival, verdict: Verdict | None) -> None:
        """Follow, in the same order, each arrival that was not skipped."""
        self._behind = None if arrival.signature is None or verdict is None else (arrival.signature, verdict)

    def recall(self, part: Part) -> Verdict:
        """The verdict for the next skipped frame."""
        assert self._behind is not None
        return replace(self._behind[1], part=part, trace=None)

    def expire(self, drained: bool) -> None:
        """Have the next frame classified, because the policy changed. `drained` if no frame is in flight."""
        self._ahead = None
        if drained:
            self._behind = None

    def state(self) -> Any:
        if self._behind is None:
            return None
        signature, verdict = self._behind
        return {"signature": base64.b64encode(signature.tobytes()).decode(), "verdict": verdict.to_dict()}

    def restore(self, state: Any) -> None:
        if state is not None:
            signature = np.frombuffer(base64.b64decode(state["signature"]), np.uint8).reshape(GRID, GRID, 3)
            verdict = Verdict.from_dict(state["verdict"])
            self._ahead, self._behind = (signature, float(state["verdict"]["time"])), (signature, verdict)
