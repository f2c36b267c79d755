"""Choose the policy for each batch: adapted to the stream, held to the budget, and cheaper while a camera waits."""

from __future__ import annotations

import threading
from dataclasses import replace
from typing import Any, Protocol

from foresift.model.budget import Budget
from foresift.model.classifying import ActivePolicy
from foresift.model.model import CoreModel
from foresift.model.verdict import Verdict


class Adapter(Protocol):
    """Retunes the `policy` in each `turn`, which is due when it has observed `next_turn` verdicts."""

    @property
    def policy(self) -> ActivePolicy: ...

    @property
    def next_turn(self) -> int: ...

    def observe(self, verdict: Verdict) -> None: ...

    def turn(self) -> None: ...

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...


class Steering:
    """Holds the policy, and changes it only at item counts that it names beforehand.

    No batch reaches past such a count, so the verdicts depend on the items alone, not on batches, workers or
    interruptions. The adapter chooses the thresholds; the budget, and overload, the cut-offs between the stages.
    Without `staged`, the engine holds the last stage only, and there is no compute to steer. `asked` sets further
    fields of each `ActivePolicy`. `own` is the policy now in force, before budget and overload, and `cheaper`
    counts the steps by which overload can lower it.
    """

    def __init__(
        self, model: CoreModel, adapter: Adapter | None = None, staged: bool = True, **asked: Any
    ) -> None:
        self.count = 0
        self.lock = threading.Lock()
        """Held while the adapter works. Another thread takes it to bring late labels."""
        self._model, self._adapter, self._asked = model, adapter, asked
        self._points = model.budget_levels if staged else []
        self._budget = self._new_budget()
        self.own = replace(adapter.policy if adapter else ActivePolicy(model.policy), **asked)
        # A step that saves less than a tenth would not help a camera to catch up.
        self.cheaper = sum(point["price"] < 0.9 * model.forecast["price"] for point in self._points)

    def room(self, submitted: int, most: int) -> int:
        """How many items, up to `most`, may follow the first `submitted` in one batch. With 0, wait for verdicts."""
        if self._budget:
            most = min(most, block[1]) if (block := self._budget.block(submitted)) else 0
        return min(most, self._adapter.next_turn - submitted) if self._adapter else most

    def batch_size(self, workers: int, wanted: int) -> int:
        """Batches no larger than this leave work for every worker among the items that may be in flight.

        Rows are not shared out so: a batch costs as much as fifty of them, and a few workers keep up with the reader.
        """
        if self._budget is None or self._model.kind.tabular:
            return wanted
        return min(wanted, max(1, self._budget.ahead // (2 * workers)))

    def policy(self, submitted: int, lowered: int = 0) -> tuple[ActivePolicy, bool]:
        """The policy for the batch after the first `submitted` items, and whether overload has `lowered` it."""
        block = self._budget.block(submitted) if self._budget else None
        level = block[0] if block else None
        if hasty := bool(lowered) and (level is None or self.cheaper - lowered < level):
            level = self.cheaper - lowered
        if level is None:
            return self.own, False
        return replace(self.own, policy=self.own.policy.at(self._points[level])), hasty

    def observe(self, verdict: Verdict, hasty: bool = False) -> None:
        """See every verdict, in order. What overload saves on a `hasty` one is not spent later."""
        self.count += 1
        if self._budget:
            self._budget.observe(verdict, counts=not hasty)
        if self._adapter:
            with self.lock:
                self._adapter.observe(verdict if verdict.computed else replace(verdict, trace=None))
                self._turn_if_due(self._adapter)

    def state(self) -> dict[str, Any]:
        adapter, budget = self._adapter and self._adapter.state(), self._budget and self._budget.state()
        return {"count": self.count, "adapter": adapter, "budget": budget}

    def restore(self, state: dict[str, Any]) -> None:
        self.count = int(state["count"])
        self._budget = self._new_budget()
        if self._budget and state["budget"]:
            self._budget.restore(state["budget"])
        if self._adapter:
            self._adapter.restore(state["adapter"])
            self._turn_if_due(self._adapter)

    def _new_budget(self) -> Budget | None:
        model, prices = self._model, [point["price"] for point in self._points]
        if model.budget is None or model.budget >= 1 or len(prices) < 2:
            return None
        return Budget(model.budget, prices, model.stages[-1].price, self.count)

    def _turn_if_due(self, adapter: Adapter) -> None:
        if self.count >= adapter.next_turn:
            adapter.turn()
        if adapter.policy.policy is not self.own.policy:
            self.own = replace(adapter.policy, **self._asked)
