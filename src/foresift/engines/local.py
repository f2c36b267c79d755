"""The engine that classifies in worker processes on this machine, one thread each."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from foresift.cores import usable_cores
from foresift.engines.pool import CachingHandler, Handler, LocalWorker, Pool
from foresift.model.model import CoreModel
from foresift.processes import PATIENCE, Process, pack, unpack


class _Pickled:
    """Pickles a function now, and arrives in a worker as the function itself.

    Workers start from other threads, where pickling would fail if the run filled a cached property of the model.
    """

    def __init__(self, function: Handler) -> None:
        self._parts = pack(function)

    def __reduce__(self) -> tuple[Any, ...]:
        return unpack, (self._parts,)


class LocalEngine(Pool):
    """Workers get the model itself, not its path: the file may have been replaced when one restarts."""

    def __init__(
        self,
        model: CoreModel,
        workers: int | None = None,
        explain: bool = False,
        patience: float = PATIENCE,
        launched: Sequence[Process] = (),
    ) -> None:
        work = _Pickled(partial(model.classify_batch, explain=explain))
        handler = CachingHandler(cast(Handler, work), model.kind)
        count, spare = workers or usable_cores(), iter(launched)
        super().__init__([LocalWorker(handler, patience, next(spare, None)) for _ in range(count)])
