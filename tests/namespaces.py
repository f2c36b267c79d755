"""Network namespaces with no route out, for running Ray in."""

import importlib.util
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress

import psutil
import pytest
from stream import rig

UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]
QUIET_RAY = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://none",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_worker_niceness": "0",
    "RAY_health_check_period_ms": "500",
}
"""For a cluster's nodes. Their HOME must also hold an empty ray_bootstrap_config.yaml."""


class Namespace:
    """A fresh network namespace, held open by a process that ends with its standard input."""

    def __init__(self, folder, outer=None):
        self.folder = folder
        unshare = [*outer.enter, "unshare", "--net"] if outer else UNSHARE
        script = "ip link set lo up && echo up && exec cat"
        self.holder = subprocess.Popen([*unshare, "sh", "-c", script], stdin=-1, stdout=-1)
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

    def ip(self, command):
        return self.call(*command.split(), program=["ip"])[0]

    def processes(self, title=""):
        """The living processes in the namespace, whoever their parents are."""
        return processes_beside(self.holder.pid, title)


@contextmanager
def open_namespace(outer=None):
    """A namespace with only loopback. Those within one `outer` can be joined by a link."""
    if importlib.util.find_spec("ray").origin is None:
        pytest.skip("the ray extra is not installed")
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("Ray is tested only in a network namespace, which needs unshare, nsenter and ip")
    if (tried := subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"no network namespace can be made here: {tried.stderr.strip()}")
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as folder:
        space = Namespace(folder, outer)
        try:
            yield space
        finally:
            for process in space.processes():
                with suppress(psutil.Error):
                    process.kill()
            space.holder.communicate()


def processes_beside(pid, title=""):
    """The other processes in the network namespace of one, whose command lines start with `title`."""
    own, found = os.readlink(f"/proc/{pid}/ns/net"), []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            inside = os.readlink(f"/proc/{process.pid}/ns/net") == own and process.pid != pid
            if inside and " ".join(process.cmdline()).startswith(title):
                found.append(process)
    return found
