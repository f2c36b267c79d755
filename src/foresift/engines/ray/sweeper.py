"""A folder for a private cluster, and a small process that clears up after it, however the driver ends.

When a driver is killed, most of Ray dies with it, but its agents spend a minute trying to report that, and
its folder stays. The cluster's processes are known by their working folder, which is made for them alone.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

WORKING_FOLDER = "empty"
_LONGEST_PARENT = 24
"""Ray puts sockets below its folder, and their paths may have 103 bytes."""


@contextlib.contextmanager
def swept_folder() -> Iterator[Path]:
    """Make the folder. Start the cluster with its `WORKING_FOLDER` as the current one."""
    parent = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()).resolve()
    if os.name == "posix" and len(os.fsencode(parent)) > _LONGEST_PARENT:
        parent = Path("/tmp").resolve()
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="fs-", dir=parent))
    (folder / WORKING_FOLDER).mkdir()
    with subprocess.Popen(
        [sys.executable, "-P", __file__, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    ):
        yield folder


def _sweep(folder: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    import psutil

    sys.stdin.read()  # It ends when the driver closes it, or dies.
    working = os.path.join(folder, WORKING_FOLDER)
    for _ in range(50):
        if not (left := [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == working]):
            break
        for process in left:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(left, timeout=0.1)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _sweep(sys.argv[1])
