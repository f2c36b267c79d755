"""The engine that classifies in worker processes on this machine, one thread each."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from foresift.cores import usable_cores
from foresift.engines.pool import CachingHandler, LocalWorker, Pool
from foresift.model.model import Model
from foresift.processes import PATIENCE, Process


class LocalEngine(Pool):
    """Workers get the model itself, not its path: the file may have been replaced when one restarts."""

    def __init__(
        self,
        model: Model,
        workers: int | None = None,
        explain: bool = False,
        patience: float = PATIENCE,
        launched: Sequence[Process] = (),
    ) -> None:
        handler = CachingHandler(partial(model.classify_batch, explain=explain), model.kind)
        count, spare = workers or usable_cores(), iter(launched)
        super().__init__([LocalWorker(handler, patience, next(spare, None)) for _ in range(count)])
