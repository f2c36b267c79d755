"""Choose the policy for each batch: fixed, adapting to the data, or thrifty while a camera is ahead."""

from __future__ import annotations

import logging
import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from foresift.model.classifying import ActivePolicy
from foresift.model.model import Model
from foresift.model.verdict import Verdict

if TYPE_CHECKING:
    from foresift.stream.adapting import Adapter

log = logging.getLogger(__name__)

CALM_WAIT = 0.5
FULL_WAIT = 2.5
"""Between these seconds of waiting the budget goes from the model's own to its lowest. Drops come later."""
RECOVERY = 10.0
"""Seconds of calm before the budget goes up one step."""


class Overload:
    """Lowers the budget for cameras while their frames wait, and raises it again once they do not."""

    def __init__(self, thriftier: Sequence[np.ndarray]) -> None:
        self.level = 0
        self._thriftier = thriftier
        self._calm_since = -math.inf

    def choose(self, usual: ActivePolicy, waited: float, now: float) -> ActivePolicy:
        """The policy for a batch of frames whose oldest has waited so many seconds."""
        steps, before = len(self._thriftier), self.level
        if waited > CALM_WAIT:
            self.level = max(
                before, min(steps, math.ceil(steps * (waited - CALM_WAIT) / (FULL_WAIT - CALM_WAIT)))
            )
            self._calm_since = now
        elif before and now - self._calm_since > RECOVERY:
            self.level, self._calm_since = before - 1, now
        if self.level and not before:
            log.warning("Camera frames are waiting, so the compute budget for them is lowered.")
        elif before and not self.level:
            log.info("The cameras are back at the model's own budget.")
        if not self.level:
            return usual
        return replace(usual, policy=replace(usual.policy, cutoffs=self._thriftier[self.level - 1]))


class Steering:
    """Holds the policy, and changes it only at item counts that it names beforehand.

    No batch reaches past such a count, so the verdicts depend on the items alone, not on batches, workers or
    interruptions. Without `staged`, the engine holds the last stage only, and there is no compute to steer.
    """

    def __init__(self, model: Model, adapter: Adapter | None = None, staged: bool = True) -> None:
        self.overload = Overload(model.thrifty_cutoffs() if staged else [])
        self._fixed, self._adapter = ActivePolicy(model.policy), adapter
        self._count = 0
        self.lock = threading.Lock()
        """Held while the adapter works. Another thread takes it to bring late labels."""

    @property
    def policy(self) -> ActivePolicy:
        return self._adapter.policy if self._adapter else self._fixed

    def room(self, submitted: int, most: int) -> int:
        """How many items, up to `most`, may follow the first `submitted`. With 0, wait for more verdicts."""
        return min(most, self._adapter.next_turn - submitted) if self._adapter else most

    def observe(self, verdict: Verdict) -> None:
        """See every verdict, in order. An error has no trace, nor has a verdict reused for a still frame."""
        self._count += 1
        if self._adapter:
            with self.lock:
                self._adapter.observe(verdict)
                self._turn_if_due()

    def state(self) -> Any:
        return self._adapter.state() if self._adapter else None

    def restore(self, state: Any, count: int) -> None:
        self._count = count
        if self._adapter:
            self._adapter.restore(state)
        self._turn_if_due()

    def _turn_if_due(self) -> None:
        if self._adapter and self._count >= self._adapter.next_turn:
            self._adapter.turn()


def make_adapter(model: Model, feedback: str | None = None, late_labels: bool = False) -> Adapter:
    """Import the adapter, which needs SciPy and the tuning code, only for a run that adapts."""
    from foresift.stream.adapting import Adapter

    return Adapter(model, feedback, late_labels)
