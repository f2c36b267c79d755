"""Start a private Ray cluster that stays on loopback, or join the user's.

Left alone, Ray sends usage reports, queries cloud metadata servers, and listens on every interface.
The settings that stop this rest on Ray's internals, and most are read when it is imported.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import secrets
import signal
import site
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from foresift.engines.ray.sweeper import WORKING_FOLDER, swept_folder
from foresift.errors import ForesiftError, UsageError, import_extra
from foresift.processes import ONE_THREAD
from foresift.views.cache import cache_folder

CONNECT_SECONDS = 5

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://none",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # Or a call after shutdown would start a cluster with Ray's defaults.
}


@contextlib.contextmanager
def connect(address: str | None, cores: int) -> Iterator[None]:
    """Join the cluster at `address` or, without one, start a private one with so many cores.

    Call it on the main thread, before others start: on Linux a private cluster ends with the thread that
    started it, and the environment and the working folder change while Ray starts.
    """
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        raise UsageError(
            "This process is connected to Ray already. Call ray.shutdown(), and give an address."
        )
    with _start(cores) if address is None else _join(address):
        yield


@contextlib.contextmanager
def _start(cores: int) -> Iterator[None]:
    import_extra("psutil", "ray")
    with swept_folder() as folder:
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")  # In HOME, it stops the metadata look-ups.
        # The user's settings are for other clusters, and some name servers.
        settings: dict[str, str | None] = {name: None for name in os.environ if name.startswith("RAY_")}
        settings |= _ALWAYS | {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray on 127.0.0.1.
            "RAY_worker_niceness": "0",  # Ray's default lets any other program starve the workers.
            "RAY_enable_metrics_collection": "0",
            "RAY_task_events_report_interval_ms": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": _token(),
            "RAY_TMPDIR": str(folder),
        }
        inherited = ONE_THREAD | {
            "HOME": str(folder),
            "USERPROFILE": str(folder),
            "FORESIFT_CACHE": str(cache_folder().resolve()),  # Its default lies under the real HOME.
            "PYTHONUSERBASE": site.getuserbase(),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, filter(None, sys.path))),
        }
        with _environment(settings), contextlib.ExitStack() as stack:
            ray = _import_ray()
            if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
                raise UsageError(
                    "Ray was imported before foresift could keep it on loopback. "
                    "Import it later, or give the address of a cluster of your own."
                )
            stack.callback(ray.shutdown, wait_for_processes=True)
            with _environment(inherited), _initialising("Ray could not start", folder / WORKING_FOLDER):
                ray.init(
                    "local",
                    _node_ip_address="127.0.0.1",
                    include_dashboard=False,
                    num_cpus=cores,
                    num_gpus=0,
                    resources={"TPU": 0},
                    **_quiet(),
                )
            yield


@contextlib.contextmanager
def _join(address: str) -> Iterator[None]:
    if address != "auto":
        _probe(address)
    defaults = {"RAY_NUM_REDIS_GET_RETRIES": "1", "RAY_py_gcs_connect_timeout_s": str(CONNECT_SECONDS)}
    unset = {name: value for name, value in defaults.items() if name not in os.environ}
    with _environment(_ALWAYS | unset), contextlib.ExitStack() as stack:
        ray = _import_ray()
        stack.callback(ray.shutdown)
        failure = f"Cannot join the Ray cluster at {address}"
        with _initialising(failure, Path(os.sep)):
            try:
                ray.init(address, **_quiet())
            except ray.exceptions.AuthenticationError as error:
                raise ForesiftError(
                    f"{failure}: the token is missing or wrong. Set RAY_AUTH_TOKEN to the cluster's token, "
                    "or RAY_AUTH_TOKEN_PATH to a file that holds it. For a cluster without one, set "
                    "RAY_AUTH_MODE=disabled."
                ) from error
            except ConnectionError as error:
                raise ForesiftError(
                    f"{failure}: no head node was found there, or this machine is not part of the cluster. "
                    "Give the head's own port (6379 by default), and join this machine with "
                    "`ray start --address=HOST:PORT --num-cpus=0`."
                ) from error
        yield


def _probe(address: str) -> None:
    """Ray retries a dead address for minutes, so try it first."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or set(address) & set("/@?#"):
        raise UsageError(
            f"--address is {address.rpartition('@')[2]!r}. Give the head node's HOST:PORT, such as "
            "10.0.0.5:6379, or auto for the cluster on this machine. Ray Client (ray://) is not supported."
        )
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise ForesiftError(
            f"No Ray cluster answers at {address}: {getattr(error, 'strerror', None) or error}. "
            "Check the address, or leave --address out for a private cluster."
        ) from error


@functools.cache
def _token() -> str:
    """One for the process, since Ray keeps the first that it reads."""
    return secrets.token_hex(32)


def _import_ray() -> Any:
    ray = import_extra("ray", "ray")
    # Whatever `log_to_driver` says, Ray prints the death of a worker on standard output, among the verdicts.
    ray._private.worker._worker_logs_enabled = False
    return ray


def _quiet() -> dict[str, Any]:
    return {"log_to_driver": False, "logging_level": logging.CRITICAL}


@contextlib.contextmanager
def _environment(settings: Mapping[str, str | None]) -> Iterator[None]:
    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in settings}
    apply(settings)
    try:
        yield
    finally:
        apply(before)


@contextlib.contextmanager
def _initialising(failure: str, folder: Path) -> Iterator[None]:
    """Keep `ray.init` from standard output and from SIGTERM, and the working folder off the workers' path."""
    sys.stdout.flush()
    handler, output = signal.getsignal(signal.SIGTERM), os.dup(1)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        with contextlib.chdir(folder):
            yield
    except ForesiftError:
        raise
    except Exception as error:  # Ray raises plain exceptions here.
        raise ForesiftError(f"{failure}: {' '.join(str(error).split())[:500]}") from error
    finally:
        sys.stdout.flush()
        os.dup2(output, 1)
        os.close(output)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
