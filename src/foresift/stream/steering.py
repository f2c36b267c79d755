"""Choose the policy for each batch: adapted to the stream, held to the budget, and cheaper while a camera waits."""

from __future__ import annotations

import logging
import math
import threading
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from foresift.model.budget import make_budget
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


class Steering:
    """Holds the policy, and changes it only at item counts that it names beforehand.

    No batch reaches past such a count, so the verdicts depend on the items alone, not on batches, workers or
    interruptions. The adapter chooses the thresholds; the budget, and overload, the cut-offs between the stages.
    Without `staged`, the engine holds the last stage only, and there is no compute to steer. `shots` is
    as in `ActivePolicy`. `own` is the policy now in force, before budget and overload.
    """

    def __init__(
        self, model: Model, adapter: Adapter | None = None, staged: bool = True, shots: bool = False
    ) -> None:
        self.count = 0
        self.lock = threading.Lock()
        """Held while the adapter works. Another thread takes it to bring late labels."""
        self._model, self._adapter, self._shots = model, adapter, shots
        self._budget = make_budget(model) if staged else None
        self._set(adapter.policy if adapter else ActivePolicy(model.policy))
        # A step that saves less than a tenth would not help a camera to catch up.
        cheaper = [price < 0.9 * model.forecast["price"] for price, _ in model.policies(model.policy)]
        self._cheaper = sum(cheaper) if staged else 0
        self.overload = Overload(self._cheaper)

    def room(self, submitted: int, most: int) -> int:
        """How many items, up to `most`, may follow the first `submitted` in one batch. With 0, wait for verdicts."""
        if self._budget:
            most = min(most, block[1]) if (block := self._budget.block(submitted)) else 0
        return min(most, self._adapter.next_turn - submitted) if self._adapter else most

    def batch_size(self, workers: int, wanted: int) -> int:
        """Batches no larger than this leave work for every worker among the items that may be in flight."""
        return min(wanted, max(1, self._budget.ahead // (2 * workers))) if self._budget else wanted

    def policy(self, submitted: int, lowered: int = 0) -> ActivePolicy:
        """The policy for the batch that follows the first `submitted` items, at an overload level of `lowered`."""
        block = self._budget.block(submitted) if self._budget else None
        levels = ([block[0]] if block else []) + ([self._cheaper - lowered] if lowered else [])
        return self._levels[min(levels)] if levels else self.own

    def observe(self, verdict: Verdict, hasty: bool = False) -> None:
        """See every verdict, in order. What overload saves on a `hasty` one is not spent later."""
        self.count += 1
        if self._budget:
            self._budget.observe(verdict, counts=not hasty)
        if self._adapter:
            with self.lock:
                self._adapter.observe(verdict)
                self._turn_if_due(self._adapter)

    def state(self) -> dict[str, Any]:
        adapter, budget = self._adapter and self._adapter.state(), self._budget and self._budget.state()
        return {"count": self.count, "adapter": adapter, "budget": budget}

    def restore(self, state: dict[str, Any]) -> None:
        self.count = int(state["count"])
        self._budget = self._budget and make_budget(self._model, self.count)
        if self._budget and state["budget"]:
            self._budget.restore(state["budget"])
        if self._adapter:
            self._adapter.restore(state["adapter"])
            self._turn_if_due(self._adapter)

    def _turn_if_due(self, adapter: Adapter) -> None:
        if self.count >= adapter.next_turn:
            adapter.turn()
        if adapter.policy.policy is not self.own.policy:
            self._set(adapter.policy)

    def _set(self, own: ActivePolicy) -> None:
        self.own = own = replace(own, shots=self._shots)
        self._levels = [replace(own, policy=policy) for _, policy in self._model.policies(own.policy)]


def make_adapter(model: Model, feedback: str | None = None, late_labels: bool = False) -> Adapter:
    """Import the adapter, which needs SciPy and the tuning code, only for a run that adapts."""
    from foresift.stream.adapting import Adapter

    return Adapter(model, feedback, late_labels)
