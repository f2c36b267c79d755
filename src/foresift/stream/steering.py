"""Choose the policy for each batch: fixed, adapting to the data, or thrifty while a camera is ahead."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np

    from foresift.model.classifying import ActivePolicy
    from foresift.model.verdict import Verdict

log = logging.getLogger(__name__)


class Steering(Protocol):
    """Holds the policy, and may change it only at item counts that it names beforehand.

    The loop ends a batch at `next_turn`, waits until every verdict up to there has been observed, and then
    calls `turn`. So the verdicts depend on the items alone, not on batches, workers or interruptions.
    """

    @property
    def policy(self) -> ActivePolicy:
        """The same object for as long as nothing changes."""

    @property
    def next_turn(self) -> int | None:
        """The count of verdicts, from the start of the run, at which to call `turn`. None for never."""
        return None

    def observe(self, verdict: Verdict) -> None:
        """See every verdict, in order. An error has no trace, nor has a verdict reused for a still frame."""
        return None

    def turn(self) -> None:
        """Change the policy if need be, and move `next_turn` on."""
        return None

    def state(self) -> Any:
        """JSON for the checkpoint. It is asked for at any count, not only at turns."""
        return None

    def restore(self, state: Any) -> None:
        return None


@dataclass(frozen=True)
class Fixed(Steering):
    """One policy for the whole run."""

    chosen: ActivePolicy

    @property
    def policy(self) -> ActivePolicy:
        return self.chosen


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
