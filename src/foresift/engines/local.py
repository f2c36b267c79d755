"""The engine that classifies in worker processes on this machine, one thread each."""

from __future__ import annotations

import contextlib
import logging
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING

from foresift.cores import usable_cores
from foresift.errors import ForesiftError
from foresift.model.verdict import Verdict
from foresift.processes import PATIENCE, Child, ChildFailure, Process
from foresift.sources.item import Item

if TYPE_CHECKING:
    from foresift.model.classifying import ActivePolicy
    from foresift.model.model import Model

log = logging.getLogger(__name__)


class LocalEngine:
    """A batch whose worker dies is tried again item by item, so only an item that kills workers is lost."""

    def __init__(
        self,
        model: Model,
        workers: int | None = None,
        explain: bool = False,
        patience: float = PATIENCE,
        launched: Sequence[Process] = (),
    ) -> None:
        self.workers = workers or usable_cores()
        # Workers get the model itself, not its path: the file may have been replaced when one restarts.
        handler, spare = partial(_classify, model, explain), iter(launched)
        self._children = [Child(handler, patience, next(spare, None)) for _ in range(self.workers)]
        self._jobs: queue.SimpleQueue[tuple[Sequence[Item], ActivePolicy, Future[list[Verdict]]] | None]
        self._jobs = queue.SimpleQueue()
        self._closed = False
        for child in self._children:
            threading.Thread(target=self._attend, args=(child,), daemon=True).start()

    def submit(self, items: Sequence[Item], policy: ActivePolicy) -> Future[list[Verdict]]:
        future: Future[list[Verdict]] = Future()
        self._jobs.put((items, policy, future))
        return future

    def close(self) -> None:
        self._closed = True
        for child in self._children:
            self._jobs.put(None)
            child.close()

    def _attend(self, child: Child) -> None:
        with contextlib.suppress(
            ForesiftError, OSError
        ):  # The first batch meets the error again, and reports it.
            child.start()
        while (job := self._jobs.get()) is not None:
            items, policy, future = job
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._classify_together(child, items, policy))
                except Exception as error:
                    future.set_exception(error)

    def _classify_together(self, child: Child, items: Sequence[Item], policy: ActivePolicy) -> list[Verdict]:
        try:
            (verdicts,) = child.call(items, policy)
            return verdicts
        except ChildFailure as failure:
            if not self._closed:
                log.warning("A worker %s. Its items are tried again, one at a time.", failure)
        return [_classify_alone(child, item, policy) for item in items]


def _classify_alone(child: Child, item: Item, policy: ActivePolicy) -> Verdict:
    """Blame the item only after two crashes, since a worker may be killed from outside at any moment."""
    for _ in range(2):
        try:
            ((verdict,),) = child.call([item], policy)
            return verdict
        except ChildFailure as failure:
            reason = failure
            if failure.hung:
                break
    return Verdict.failed(item, f"The worker {reason} on this item. It may be damaged.")


def _classify(
    model: Model, explain: bool, items: Sequence[Item], policy: ActivePolicy
) -> Iterator[list[Verdict]]:
    yield model.classify_batch(items, policy, explain)
