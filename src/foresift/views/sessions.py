"""Open ONNX Runtime's sessions, on one thread of the CPU or on a GPU."""

from __future__ import annotations

import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

CPU, CUDA, WEBGPU = "CPUExecutionProvider", "CUDAExecutionProvider", "WebGpuExecutionProvider"
_PLUGIN = "onnxruntime_ep_webgpu"


class DeviceFailure(Exception):
    """A GPU cannot be used. The message says why, as a clause."""


def has_gpu_support() -> bool:
    """Whether the WebGPU plug-in or a CUDA build is installed. It imports neither."""
    runtime = find_spec("onnxruntime")
    folders = runtime.submodule_search_locations or () if runtime else ()
    return bool(find_spec(_PLUGIN)) or any(any(Path(each).glob("capi/*providers_cuda*")) for each in folders)


def find_gpu() -> str:
    """Give the provider that reaches a GPU, or raise `DeviceFailure`."""
    if not has_gpu_support():
        raise DeviceFailure("the gpu extra is not installed (pip install 'foresift[gpu]')")
    if CUDA in _runtime().get_available_providers():
        return CUDA
    try:
        devices = _webgpu_devices()
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise DeviceFailure(f"the WebGPU plug-in does not load ({error})") from error
    if not devices:
        raise DeviceFailure("no GPU was found")
    return WEBGPU


def open_session(graph: bytes | Path, provider: str = CPU) -> Any:
    runtime = _runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # On some ARM processors these kernels round activations in another way, which would change the vectors.
    options.add_session_config_entry("mlas.disable_kleidiai", "1")
    providers: list[Any] | None = [CPU]
    if provider == WEBGPU:
        options.add_provider_for_devices(_webgpu_devices()[:1], {})
        providers = None
    elif provider == CUDA:
        providers = [(CUDA, {"use_tf32": "0"})]
    session = runtime.InferenceSession(graph, options, providers=providers)
    session.disable_fallback()
    # Without its libraries, CUDA gives way to the CPU in silence.
    if provider not in session.get_providers():
        raise DeviceFailure(f"{provider} did not start")
    return session


def run_session(session: Any, given: np.ndarray, output: str | None = None) -> np.ndarray:
    """Give the named output, or else the first, for the one input."""
    wanted = output or session.get_outputs()[0].name
    return session.run([wanted], {session.get_inputs()[0].name: given})[0]


@cache
def _runtime() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


@cache
def _webgpu_devices() -> list[Any]:
    import onnxruntime_ep_webgpu

    _runtime().register_execution_provider_library(
        "foresift-webgpu", onnxruntime_ep_webgpu.get_library_path()
    )
    return [device for device in _runtime().get_ep_devices() if device.ep_name == WEBGPU]
