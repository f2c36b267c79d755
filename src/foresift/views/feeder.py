"""The one process that feeds the GPU. Threads and workers decode, and send it their batches.

It holds the only copy of each network on the device, and a driver that crashes takes nothing else with it.
Batches arrive through a local socket or pipe that wants a random key.
"""

from __future__ import annotations

import atexit
import contextlib
import secrets
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

import numpy as np

from foresift.processes import Child, ChildFailure
from foresift.views.sessions import DeviceFailure, open_session, run_session

_TOLERANCE = 0.01
"""The most by which a device's output may differ from the CPU's, as a share of its length. Rounding gives 1e-5."""
_CHECK_PATIENCE = 900.0
"""Seconds for a network's first two runs. They compile its shaders, which takes minutes on a software adapter."""
_LEAST_PATIENCE, _SLOWEST = 15.0, 100
"""A batch is given up after these seconds, or after this many times its measured time if that is longer."""
_admitting = threading.Lock()


@dataclass(frozen=True)
class DeviceTrial:
    """A graph for the GPU, and a `probe` for its input, with which its `output` is checked."""

    graph: bytes | Path
    probe: np.ndarray
    output: str | None = None


@dataclass(frozen=True)
class Remote:
    """The way to a checked network in the feeder, from any process of this machine. One item takes `seconds`."""

    address: str
    key: bytes
    number: int
    seconds: float

    def run(self, batch: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Give the output for each input, or raise `DeviceFailure`."""
        try:
            with Client(self.address, authkey=self.key) as connection:
                connection.send((self.number, batch))
                if not connection.poll(max(_LEAST_PATIENCE, _SLOWEST * self.seconds * len(batch))):
                    raise DeviceFailure("it gave no answer")
                answer = connection.recv()
        except (OSError, EOFError) as error:
            raise DeviceFailure("the process that feeds it has ended") from error
        if isinstance(answer, DeviceFailure):
            raise answer
        return answer


def admit(provider: str, trial: DeviceTrial) -> Remote:
    """Load a network on the device, and check it against the CPU. Raise `DeviceFailure` if it cannot be trusted."""
    try:
        with _admitting:
            (answer,) = _feeder().call(provider, trial)
    except ChildFailure as failure:
        raise DeviceFailure(f"the process that feeds it {failure}") from failure
    if isinstance(answer, DeviceFailure):
        raise answer
    return answer


@cache
def _feeder() -> Child:
    child = Child(_Feeder(), _CHECK_PATIENCE)
    atexit.register(child.close)
    return child


class _Feeder:
    """Runs in the child. A call admits a network; other threads serve the batches, one at a time."""

    def __init__(self) -> None:
        self._networks: list[tuple[Any, str | None]] = []
        self._address = ""

    def __call__(self, provider: str, trial: DeviceTrial) -> Iterator[Remote | DeviceFailure]:
        if not self._address:
            self._listen()
        try:
            with self._using_device():
                session = open_session(trial.graph, provider)
                seconds = _check(session, trial)
        except DeviceFailure as failure:
            yield failure
        else:
            self._networks.append((session, trial.output))
            yield Remote(self._address, self._key, len(self._networks) - 1, seconds)

    def _listen(self) -> None:
        self._key, self._device = secrets.token_bytes(32), threading.Lock()
        # Linux has sockets with no file, so that a killed feeder leaves nothing behind.
        address = f"\0foresift-{secrets.token_hex(8)}" if sys.platform == "linux" else None
        listener = Listener(address, backlog=128, authkey=self._key)
        self._address = str(address or listener.address)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def _accept(self, listener: Listener) -> None:
        while True:
            # A worker may be killed at any time.
            with contextlib.suppress(OSError, EOFError, AuthenticationError):
                threading.Thread(target=self._serve, args=(listener.accept(),), daemon=True).start()

    def _serve(self, connection: Connection) -> None:
        with contextlib.suppress(OSError, EOFError), connection:
            number, batch = connection.recv()
            session, output = self._networks[number]
            try:
                with self._using_device():
                    outputs = [run_session(session, given, output) for given in batch]
            except DeviceFailure as failure:
                connection.send(failure)
            else:
                connection.send(outputs)

    @contextlib.contextmanager
    def _using_device(self) -> Iterator[None]:
        with self._device:
            try:
                yield
            except DeviceFailure:
                raise
            except Exception as error:  # ONNX Runtime's errors share no base class, and end with their cause.
                raise DeviceFailure(f"ONNX Runtime failed there (...{str(error).strip()[-120:]})") from None


def _check(session: Any, trial: DeviceTrial) -> float:
    """Compare the session's output with the CPU's for the same graph, and give the seconds that one run takes."""
    expected = run_session(open_session(trial.graph), trial.probe, trial.output).astype(np.float64)
    for _ in range(2):  # The first run also compiles.
        began = time.perf_counter()
        found = run_session(session, trial.probe, trial.output)
        seconds = time.perf_counter() - began
        error = np.linalg.norm(found - expected) / (np.linalg.norm(expected) or 1)
        if not error <= _TOLERANCE:
            raise DeviceFailure(f"its vectors differ from the CPU's by {error:.0%}")
    return seconds
