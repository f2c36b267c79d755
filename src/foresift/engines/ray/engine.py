"""The engine on Ray: a cluster, and one of the two placements on it."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial

from foresift.cores import usable_cores
from foresift.engines.engine import Engine
from foresift.engines.pool import CachingHandler, Pool
from foresift.engines.ray.actors import resources
from foresift.engines.ray.checks import check_model, check_resources, read_pins
from foresift.engines.ray.cluster import connect
from foresift.engines.ray.workers import ray_pool
from foresift.errors import UsageError
from foresift.model.classifying import ActivePolicy
from foresift.model.model import CoreModel
from foresift.model.verdict import Verdict
from foresift.sources.item import Item


class RayEngine:
    """A placement's engine, which leaves the cluster when it closes."""

    def __init__(self, placed: Engine, stack: ExitStack) -> None:
        self.placed, self.workers = placed, placed.workers
        self._stack = stack

    def submit(
        self, items: Sequence[Item], policy: ActivePolicy, cached: bool = False
    ) -> Future[list[Verdict]]:
        return self.placed.submit(items, policy, cached)

    def close(self) -> None:
        self._stack.close()


def open_ray_engine(
    model: CoreModel,
    *,
    placement: str = "replicas",
    address: str | None = None,
    workers: int | None = None,
    explain: bool = False,
    pins: Sequence[str] = (),
) -> RayEngine:
    """Start on a private cluster or the one at `address`, by default with a worker for each of its CPUs.

    `placement` is replicas or nodes. Each of `pins` is a text NODE=RESOURCE.
    """
    if placement not in ("replicas", "nodes"):
        raise UsageError(f"The placement is {placement!r}. Give replicas or nodes.")
    if placement == "nodes":
        check_model(model)
    pinned = read_pins(model, pins)
    model.prepare(pack=True)
    with ExitStack() as stack:
        stack.enter_context(connect(address, workers or usable_cores()))
        offered = resources()
        check_resources(pinned, offered)
        workers = workers or max(1, int(offered.get("CPU", 0)))
        placed: Pool | NodesEngine
        if placement == "nodes":
            from foresift.engines.ray.nodes import NodesEngine

            placed = NodesEngine(model, workers, explain, pinned)
        else:
            placed = ray_pool(
                CachingHandler(partial(model.classify_batch, explain=explain), model.kind), workers
            )
        stack.enter_context(closing(placed)).wait_until_ready()
        return RayEngine(placed, stack.pop_all())
