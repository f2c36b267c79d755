"""Lower the cameras' compute budget while their frames wait."""

from __future__ import annotations

import logging
import math

log = logging.getLogger(__name__)

CALM_WAIT = 0.5
FULL_WAIT = 2.5
"""Between these seconds of waiting the budget goes from the model's own to its lowest. Drops come later."""
RECOVERY = 10.0
"""Seconds of calm before the budget goes up one step."""


class Overload:
    """Counts the `steps` by which the cameras' budget is lowered: at once while frames wait, and slowly back."""

    def __init__(self, steps: int) -> None:
        self.level, self._steps = 0, steps
        self._calm_since = -math.inf

    def update(self, waited: float, now: float) -> int:
        """Give the level for a batch of frames whose oldest has waited so many seconds."""
        steps, before = self._steps, self.level
        if waited > CALM_WAIT:
            wanted = math.ceil(steps * (waited - CALM_WAIT) / (FULL_WAIT - CALM_WAIT))
            self.level, self._calm_since = max(before, min(steps, wanted)), now
        elif before and now - self._calm_since > RECOVERY:
            self.level, self._calm_since = before - 1, now
        if self.level and not before:
            log.warning("Camera frames are waiting, so the compute budget for them is lowered.")
        elif before and not self.level:
            log.info("The cameras are back at the model's own budget.")
        return self.level
