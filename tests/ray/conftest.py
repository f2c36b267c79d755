"""Ray runs only in processes of its own, in a network namespace that has nothing but loopback.

This folder must never get an __init__.py, or it would hide the package `ray`.
"""

import importlib.util
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from samples import CONCEPTS
from stream import rig

import foresift

UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]


class Namespace:
    """A fresh network namespace, held open by a process that ends with its standard input."""

    def __init__(self, folder):
        self.folder = folder
        script = "ip link set lo up && echo up && exec cat"
        self.holder = subprocess.Popen([*UNSHARE, "sh", "-c", script], stdin=-1, stdout=-1)
        assert self.holder.stdout.readline() == b"up\n"
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--user", "--net", "--preserve-credentials"]
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.env["RAY_TMPDIR"] = folder

    @contextmanager
    def started(self, *arguments, program=rig.COMMAND, env=None):
        command, env = [*self.enter, *program, *map(str, arguments)], self.env | (env or {})
        with subprocess.Popen(
            command, stdin=-1, stdout=-1, stderr=-1, text=True, env=env, start_new_session=True
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def call(self, *arguments, status=0, **options):
        with self.started(*arguments, **options) as process:
            output, errors = process.communicate(timeout=500)
        assert process.returncode == status and "Traceback" not in errors, errors
        return output, errors

    def processes(self, title=""):
        """The living processes in the namespace, whoever their parents are."""
        own, found = os.readlink(f"/proc/{self.holder.pid}/ns/net"), []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                inside = os.readlink(f"/proc/{process.pid}/ns/net") == own and process.pid != self.holder.pid
                if inside and " ".join(process.cmdline()).startswith(title):
                    found.append(process)
        return found


@contextmanager
def open_namespace():
    if importlib.util.find_spec("ray").origin is None:
        pytest.skip("the ray extra is not installed")
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("Ray is tested only in a network namespace, which needs unshare, nsenter and ip")
    if (tried := subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"no network namespace can be made here: {tried.stderr.strip()}")
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as folder:
        space = Namespace(folder)
        try:
            yield space
        finally:
            for process in space.processes():
                with suppress(psutil.Error):
                    process.kill()
            space.holder.communicate()


class TwoNodes:
    """A head and a second node with the resource `edge`, one CPU each. Neither can see `hidden`."""

    def __init__(self, space, keeper):
        self.space, self._keeper = space, keeper
        self.address, self.edge_pid = self._answer()
        self.options = ("--engine=ray", f"--address={self.address}")

    def tell(self, order):
        print(order, file=self._keeper.stdin, flush=True)
        self.edge_pid = self._answer()[1]

    def _answer(self):
        while not (line := self._keeper.stdout.readline()).startswith('["'):
            assert line, self._keeper.stderr.read()
        return json.loads(line)


@pytest.fixture
def namespace():
    with open_namespace() as space:
        yield space


@pytest.fixture(scope="session")
def hidden(tmp_path_factory):
    """The driver's own disk."""
    return tmp_path_factory.mktemp("hidden")


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    return {"PYTHONPATH": rig.with_faults(tmp_path_factory.mktemp("faults"))["PYTHONPATH"]}


@pytest.fixture(scope="module")
def cluster(hidden, faults):
    with open_namespace() as space:
        Path(space.folder, "ray_bootstrap_config.yaml").write_text("{}")
        space.env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        settings = faults | {
            "HOME": space.folder,
            "RAY_AUTH_MODE": "token",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled://none",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_worker_niceness": "0",
            "RAY_health_check_period_ms": "500",
        }
        script = 'mount -t tmpfs none "$0" && exec "$@"'
        program = ["unshare", "--mount", "sh", "-c", script, str(hidden), sys.executable]
        with space.started(Path(__file__).with_name("two_nodes.py"), program=program, env=settings) as keeper:
            yield TwoNodes(space, keeper)


@pytest.fixture(scope="session")
def photo_model(hidden):
    return rig.train_colours(hidden)


@pytest.fixture(scope="session")
def local_model(train_table):
    """Five nodes and two stages. Misses are dear, so that some items get several labels."""
    project = {
        "concepts": CONCEPTS,
        "prices": {"rough": 1, "fine": 9},
        "costs": {"default": {"miss": 3}, "dog": {"miss": 8}},
        "scoring": "local",
        "strategy": "exact",
        "capacities": {"vehicle": 0.2},
    }
    return foresift.train(train_table, project)


@pytest.fixture(scope="session")
def local_file(local_model, hidden):
    local_model.save(hidden / "local.sift")
    return hidden / "local.sift"
