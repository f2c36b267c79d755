"""Give a frame that has not changed the verdict of the last one that was classified."""

from __future__ import annotations

import base64
from dataclasses import replace
from typing import Any

import numpy as np

from foresift.model.verdict import Verdict
from foresift.sources.decoders import GRID
from foresift.sources.item import Item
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
    """Whether one small spot changed by more than noise would, or a wider patch changed faintly.

    Both are signatures of frames: (GRID, GRID, 3) bytes.
    """
    change = after.astype(np.int16) - before
    size = np.abs(change)
    noise = 9 * np.median(size[::3, ::3])  # Six standard deviations.
    if size.max() > min(max(LEAST_CELL_CHANGE, noise), MOST_CELL_CHANGE):
        return True
    patches = change.reshape(GRID // PATCH, PATCH, GRID // PATCH, PATCH, 3).sum(axis=1).sum(axis=2)
    return bool(np.abs(patches).max() > PATCH_CHANGE * PATCH**2)


class Reuse:
    """Gives a frame the verdict of the last classified frame of its source and zone, if the picture has not changed.

    Comparing with that frame, and not the previous one, lets a slow change add up. `can_skip` is asked as frames
    go to the engine. `remember` and `recall` follow later, as verdicts come back, so they keep their own copy of
    the reference frame, which is the one that the checkpoint holds.
    """

    def __init__(self) -> None:
        self._submitted: dict[str | None, tuple[np.ndarray, float, object]] = {}
        self._recorded: dict[str | None, tuple[np.ndarray, Verdict]] = {}

    def can_skip(self, arrival: Arrival, version: int | None = None) -> bool:
        """Whether the next arrival can do without the engine, under this version of the thresholds."""
        if arrival.signature is None:
            self._submitted.clear()
            return False
        item = arrival.item
        assert item is not None and item.time is not None
        zone, kin = item.part.zone_name, (item.id, item.part.box, version)
        if zone in self._submitted:
            signature, time, its_kin = self._submitted[zone]
            is_current = its_kin == kin and abs(item.time - time) < LONGEST_REUSE
            if is_current and not has_changed(signature, arrival.signature):
                return True
        self._submitted[zone] = arrival.signature, item.time, kin
        return False

    def expire(self) -> None:
        """Have the next frame classified, changed or not."""
        self._submitted.clear()

    def remember(self, arrival: Arrival, verdict: Verdict | None) -> None:
        """Note the next arrival that was not skipped, with its verdict if it has an item."""
        if arrival.signature is None or verdict is None:
            self._recorded.clear()
        else:
            self._recorded[verdict.zone] = arrival.signature, verdict

    def recall(self, item: Item) -> Verdict | None:
        """The verdict for the next skipped frame. None if the reference got an error, as from a crashed worker."""
        verdict = self._recorded[item.part.zone_name][1]
        if verdict.error is not None:
            return None
        trace = verdict.trace and replace(verdict.trace, price=0.0, reused=True)
        return replace(verdict, part=item.part, origin=item.origin, trace=trace)

    def mend(self, verdict: Verdict) -> None:
        """Let a skipped frame's own verdict stand in for the error that `recall` met."""
        signature, failed = self._recorded[verdict.zone]
        self._recorded[verdict.zone] = signature, replace(verdict, part=failed.part)

    def state(self) -> list[dict[str, Any]]:
        return [
            {"signature": base64.b64encode(signature.tobytes()).decode(), "verdict": verdict.to_dict()}
            for signature, verdict in self._recorded.values()
        ]

    def restore(self, state: list[dict[str, Any]]) -> None:
        for each in state:
            signature = np.frombuffer(base64.b64decode(each["signature"]), np.uint8).reshape(GRID, GRID, 3)
            verdict = Verdict.from_dict(each["verdict"])
            kin = verdict.id, verdict.part.box, verdict.version
            self._submitted[verdict.zone] = signature, float(each["verdict"]["time"]), kin
            self._recorded[verdict.zone] = signature, verdict
