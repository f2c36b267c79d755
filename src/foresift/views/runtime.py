"""Run an ONNX graph on one thread. Items are what runs in parallel, never the inside of a network."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from foresift.errors import ForesiftError
from foresift.views.view import View, with_inputs


class Network:
    """A graph that is fetched and opened on first use. Threads may share it.

    `fetch` gives the graph, or better its file: ONNX Runtime keeps any bytes that it is given beside the session.
    A network pickles without its session, and with its graph once `pack` was called, so that it can reach a
    machine that has neither the weights nor a connection.
    """

    def __init__(self, name: str, fetch: Callable[[], bytes | Path]) -> None:
        self.name = name
        self._fetch = fetch
        self._packed: bytes | None = None
        self._session: Any = None
        self._opening = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self.name, self._fetch), {"_packed": self._packed}

    def fetch(self) -> bytes | Path:
        return self._packed or self._fetch()

    def graph(self) -> bytes:
        fetched = self.fetch()
        return fetched.read_bytes() if isinstance(fetched, Path) else fetched

    def pack(self) -> None:
        self._packed = self.graph()

    @property
    def session(self) -> Any:
        with self._opening:
            if self._session is None:
                self._session = self._open(self.fetch())
            return self._session

    def run(self, given: np.ndarray, output: str | None = None) -> np.ndarray:
        """Give the named output, or else the first, for the one input."""
        session = self.session
        wanted = output or session.get_outputs()[0].name
        return session.run([wanted], {session.get_inputs()[0].name: given})[0]

    def _open(self, graph: bytes | Path) -> Any:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        # On some ARM processors these kernels round activations in another way, which would change the vectors.
        options.add_session_config_entry("mlas.disable_kleidiai", "1")
        try:
            return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise ForesiftError(f"ONNX Runtime cannot load the network of {self.name}: {error}") from error


def fetch_networks(views: Iterable[View], pack: bool = False) -> None:
    """Download and build the views' networks now, once, so that workers do not each set about it."""
    for view in with_inputs(views):
        if isinstance(network := getattr(view, "network", None), Network):
            network.pack() if pack else network.fetch()
