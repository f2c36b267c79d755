"""Start actors that Ray restarts, and wait for them in a way that ends when the run does."""

from __future__ import annotations

import functools
import logging
import math
import sys
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

from threadpoolctl import threadpool_limits

from foresift.errors import ForesiftError

log = logging.getLogger(__name__)

WARN_SECONDS = 45.0
GIVE_UP_SECONDS = 600.0
"""The run fails when the cluster has had no room for the actors that it needs for this long."""
_ADVICE = "`ray status` shows what the cluster lacks."


class Lost(Exception):
    """An actor, its machine or its state is gone. Ray restarts it, and the call may be made again."""


class Actor:
    """What runs inside Ray. After each start it is empty until the driver calls `load`."""

    def __init__(self, version: str) -> None:
        if version != _version():
            raise ForesiftError(f"it runs foresift {_version()}")
        self._payload: Any = None

    def load(self, stored: list[Any]) -> None:
        """The reference comes in a list, so that Ray fetches it only if it is needed."""
        import ray

        if self._payload is None:
            self._payload = ray.get(stored[0])
            threadpool_limits(1)
            warnings.filterwarnings("ignore", module=r"PIL\.")  # As in a local worker.

    @property
    def payload(self) -> Any:
        if self._payload is None:
            raise Lost("the actor has restarted")
        return self._payload


class ActorGroup:
    """Actors that are ended together, along with every wait for them. Any thread may wait for an answer."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self._actors: list[Any] = []

    def spawn(self, kind: type, **options: Any) -> Any:
        placed = _remote(kind).options(max_restarts=-1, scheduling_strategy="SPREAD", **options)
        self._actors.append(placed.remote(_version()))
        return self._actors[-1]

    def wait(self, answer: Any, patience: float = math.inf, check: Callable[[], None] = lambda: None) -> Any:
        """Give the result of a call, or raise `Lost`, `TimeoutError` or `ForesiftError`. Polls `check`."""
        import ray

        deadline = time.monotonic() + patience
        while not self.closed.is_set():
            try:
                return ray.get(answer, timeout=0.25)
            except ray.exceptions.GetTimeoutError:
                if time.monotonic() > deadline:
                    raise TimeoutError from None
                check()
            except ray.exceptions.RayError as error:
                if not self.closed.is_set():
                    raise _explained(error) from error
        raise ForesiftError("The workers have been shut down.")

    def close(self) -> None:
        import ray

        self.closed.set()
        while self._actors:
            ray.kill(self._actors.pop())


class Timeout:
    """Times one wait for `what`. `check` warns after WARN_SECONDS, and raises after GIVE_UP_SECONDS."""

    def __init__(self, what: str) -> None:
        self._what, self._began, self._warned = what, time.monotonic(), False

    def check(self) -> None:
        waited = time.monotonic() - self._began
        if waited > GIVE_UP_SECONDS:
            raise ForesiftError(f"Waited {waited / 60:.0f} minutes for {self._what}. {_ADVICE}")
        if waited > WARN_SECONDS and not self._warned:
            self._warned = True
            log.warning("Waiting for %s. %s", self._what, _ADVICE)


def store(payload: Any) -> Any:
    """Put something in Ray's object store. Actors on one machine share its arrays."""
    import ray

    return ray.put(payload)


def restart(actor: Any) -> None:
    import ray

    ray.kill(actor, no_restart=False)


def resources() -> dict[str, float]:
    import ray

    return dict(ray.cluster_resources())


def _version() -> str:
    return sys.modules["foresift"].__version__  # The package's root is above this layer.


@functools.cache
def _remote(kind: type) -> Any:
    import ray

    return ray.remote(kind)


def _explained(error: Exception) -> Exception:
    from ray.exceptions import ActorDiedError, RayError, RayTaskError

    last = (str(error).strip().splitlines() or [type(error).__name__])[-1]
    last = last.removeprefix("foresift.errors.ForesiftError: ").rstrip(".")
    if isinstance(error, ActorDiedError) and error.actor_init_failed:
        return ForesiftError(
            f"A Ray worker could not start: {last}. "
            f"Install foresift {_version()}, as here, beside Ray on every machine of the cluster."
        )
    if isinstance(error, RayTaskError) and not isinstance(error.cause, Lost | RayError):
        return ForesiftError(f"A Ray actor failed: {last}")
    return Lost(last)
