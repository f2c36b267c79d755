"""The seam between the loop and the processes that classify."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from foresift.model.classifying import ActivePolicy
    from foresift.model.model import CoreModel
    from foresift.model.verdict import Verdict
    from foresift.processes import Process
    from foresift.sources.item import Item


class Engine(Protocol):
    """Classifies batches, several at a time. The caller keeps their order and bounds their number."""

    @property
    def workers(self) -> int:
        """How many batches it works on at once. The loop keeps at most three times as many in flight."""

    def submit(
        self, items: Sequence[Item], policy: ActivePolicy, cached: bool = False, /
    ) -> Future[list[Verdict]]:
        """Start on a batch without blocking. The future gives one verdict per item, in the items' order.

        An item's content may be a path on this machine. The engine survives the loss of a worker; the future
        fails, with a `ForesiftError`, only when the run cannot go on. With `cached` the workers use the view
        cache, which pays for items that may come again, as files do and a camera's frames do not.
        """

    def close(self) -> None:
        """End every process that the engine started, abandoning batches in flight."""


def open_engine(
    model: CoreModel,
    name: str = "local",
    *,
    workers: int | None = None,
    explain: bool = False,
    placement: str = "replicas",
    address: str | None = None,
    pins: Sequence[str] = (),
    launched: Sequence[Process] = (),
) -> Engine:
    """Start the engine "local" or "ray".

    `placement`, `address` and `pins` are as for `open_ray_engine`. The local engine takes over the processes that
    `processes.head_start` has `launched`.
    """
    model.prepare()
    if name == "ray":
        from foresift.engines.ray.engine import open_ray_engine

        return open_ray_engine(
            model, placement=placement, address=address, workers=workers, explain=explain, pins=pins
        )

    from foresift.engines.local import LocalEngine

    return LocalEngine(model, workers, explain, launched=launched)
