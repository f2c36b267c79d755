"""Run a network on the device that FORESIFT_DEVICE chooses.

On the CPU a network gets one thread: items are what runs in parallel. A GPU is reached through `feeder`.
"""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from foresift.cores import usable_cores
from foresift.errors import ForesiftError, UsageError
from foresift.views.feeder import DeviceTrial, Remote, admit
from foresift.views.sessions import DeviceFailure, find_gpu, has_gpu_support, open_session, run_session
from foresift.views.view import View, with_inputs

log = logging.getLogger(__name__)


class DeviceError(ForesiftError):
    """The user asked for the GPU, and it cannot be used."""


def chosen_device() -> str:
    """Give "auto", "cpu" or "gpu"."""
    given = os.environ.get("FORESIFT_DEVICE", "")
    if (device := given.strip().lower() or "auto") not in ("auto", "cpu", "gpu"):
        raise UsageError(f"FORESIFT_DEVICE is {given!r}. Give auto, cpu or gpu.")
    return device


def require_gpu() -> None:
    """Refuse at once, before any long work, if there is no GPU."""
    try:
        find_gpu()
    except DeviceFailure as failure:
        _give_up("the networks", failure)


class Network:
    """A graph that is fetched and opened on first use. Threads may share it.

    `fetch` gives the graph, or better its file: ONNX Runtime keeps any bytes that it is given beside the session.
    Without a `trial` it stays on the CPU. A network pickles without its session, but with its way to the GPU; once
    `pack` was called, with its graph instead, so that it can reach a machine that has neither weights nor connection.
    """

    def __init__(
        self, name: str, fetch: Callable[[], bytes | Path], trial: Callable[[], DeviceTrial] | None = None
    ) -> None:
        self.name = name
        self._fetch, self._trial = fetch, trial
        self._packed: bytes | None = None
        self._session: Any = None
        self._remotes: dict[str, Remote | None] = {}
        self._opening = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"_packed": self._packed, "_remotes": {chosen_device(): self.remote()}}
        return Network, (self.name, self._fetch), state

    def fetch(self) -> bytes | Path:
        return self._packed or self._fetch()

    def graph(self) -> bytes:
        fetched = self.fetch()
        return fetched.read_bytes() if isinstance(fetched, Path) else fetched

    def pack(self) -> None:
        if chosen_device() == "gpu":
            raise UsageError("Ray's workers use the CPU. Leave out --device gpu, or --engine ray.")
        self._packed = self.graph()

    @property
    def session(self) -> Any:
        """The session on the CPU."""
        with self._opening:
            if self._session is None:
                graph = self.fetch()
                try:
                    self._session = open_session(graph)
                except Exception as error:  # ONNX Runtime's errors share no base class.
                    raise ForesiftError(
                        f"ONNX Runtime cannot load the network of {self.name}: {error}"
                    ) from error
            return self._session

    def remote(self) -> Remote | None:
        """The way to the network on the GPU, or None if it runs on the CPU. The first call decides."""
        if (device := chosen_device()) == "cpu" or (self._packed and device == "auto"):
            return None
        with self._opening:
            if device not in self._remotes:
                self._remotes[device] = self._place(device)
            return self._remotes[device]

    def run(self, given: np.ndarray, output: str | None = None) -> np.ndarray:
        """Give the named output, or else the first, for the one input."""
        return self.run_each([given], output)[0]

    def run_each(self, batch: Sequence[np.ndarray], output: str | None = None) -> list[np.ndarray]:
        """`run` for each input. They pass through the graph one by one, so batch mates cannot change an output."""
        if batch and (remote := self.remote()):
            try:
                return remote.run(batch)
            except DeviceFailure as failure:
                _give_up(self.name, failure)
                self._remotes[chosen_device()] = None
        return [run_session(self.session, given, output) for given in batch]

    def _place(self, device: str) -> Remote | None:
        if self._trial is None or (device == "auto" and not (has_gpu_support() and _announce_gpu())):
            return None
        try:
            remote = admit(find_gpu(), trial := self._trial())
            if device == "auto" and remote.seconds * usable_cores() > self._seconds_on_cpu(trial):
                raise DeviceFailure("it is slower than the CPU's cores together")
        except DeviceFailure as failure:
            _give_up(self.name, failure)
            return None
        log.info("%s runs on the GPU, where it matched the CPU.", self.name)
        return remote

    def _seconds_on_cpu(self, trial: DeviceTrial) -> float:
        run_session(self.session, trial.probe, trial.output)
        began = time.perf_counter()
        run_session(self.session, trial.probe, trial.output)
        return time.perf_counter() - began


@cache
def _announce_gpu() -> bool:
    """Whether there is a GPU. If not, say so once."""
    try:
        return bool(find_gpu())
    except DeviceFailure as failure:
        log.info("Using the CPU: %s.", failure)
        return False


def _give_up(name: str, failure: DeviceFailure) -> None:
    if chosen_device() == "gpu":
        raise DeviceError(f"The GPU cannot run {name}: {failure}. Use --device cpu.") from failure
    log.warning("%s runs on the CPU, not on the GPU: %s.", name, failure)


def networks_of(views: Iterable[View]) -> list[Network]:
    found = (getattr(view, "network", None) for view in with_inputs(views))
    return [network for network in found if isinstance(network, Network)]


def on_gpu(views: Iterable[View]) -> bool:
    """Whether any of these views' networks runs on the GPU."""
    return any(network.remote() for network in networks_of(views))


def fetch_networks(views: Iterable[View], pack: bool = False) -> None:
    """Download, build and place the views' networks now, once, so that workers do not each set about it."""
    for network in networks_of(views):
        network.pack() if pack else network.fetch()
        network.remote()
