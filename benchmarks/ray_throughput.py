"""Items a second on a two-node Ray cluster beside the local engine, and what the driver alone could feed.

python benchmarks/ray_throughput.py MODEL SOURCE [--count 4000] [--nodes] [--singly]

SOURCE is a folder of photos, linked as often as it takes to make the count, or a video or table that
has so many items. Both engines get two workers. Start-up is left out: the clock runs from a fifth of the items
to nine tenths. The driver's rate is the inverse of its own CPU time per item.

It needs Linux: it moves into a network namespace that has only loopback.
"""

from __future__ import annotations

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from harness import print_table

import foresift
from foresift.sources.kinds import PICTURES

KEEPER = Path(__file__).parents[1] / "tests" / "ray" / "two_nodes.py"
SINGLY = """
import os
from foresift.processes import ONE_THREAD
os.environ.update(ONE_THREAD)
from dataclasses import replace
from foresift.app.main import main
from foresift.stream import run as streaming
run = streaming.run
streaming.run = lambda options, *rest: run(replace(options, batch_size=1), *rest)
main()
"""
"""The command with batches of one item, for which it has no option."""


@contextmanager
def two_nodes(folder: str) -> Iterator[str]:
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    settings = {
        "HOME": folder,
        "RAY_TMPDIR": folder,
        "RAY_AUTH_MODE": "token",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://none",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_worker_niceness": "0",
    }
    with subprocess.Popen(
        [sys.executable, KEEPER], stdin=-1, stdout=-1, stderr=subprocess.DEVNULL, env=os.environ | settings
    ) as keeper:
        yield next(json.loads(line)[0] for line in keeper.stdout if line.startswith(b'["'))


def clocks(driver: psutil.Process, top: psutil.Process) -> np.ndarray:
    """The time of day, and the CPU seconds of the driver and of all processes below `top`."""
    total = 0.0
    for process in (top, *top.children(recursive=True)):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return np.array([time.perf_counter(), sum(driver.cpu_times()[:2]), total])


def per_item(model: Path, source: Path, count: int, singly: bool, *options: str) -> np.ndarray:
    """The three clocks' seconds for each item."""
    program = ("-c", SINGLY) if singly else ("-m", "foresift")
    command = [sys.executable, *program, "run", model, source, "--workers=2", "--fps=1000", "--no-reuse"]
    first, last, marks = count // 5, count * 9 // 10, []
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        driver = psutil.Process(run.pid)
        for number, _ in enumerate(run.stdout):
            if number in (first, last):
                marks.append(clocks(driver, psutil.Process() if options else driver))
            if number == last:
                run.terminate()
    if len(marks) < 2:
        raise SystemExit(f"The run gave fewer than {count:,} verdicts: {command}")
    return (marks[1] - marks[0]) / (last - first)


def linked(photos: Path, folder: Path, count: int) -> Path:
    paths = [Path(entry.id).resolve() for entry in PICTURES.entries(str(photos))]
    folder.mkdir()
    for number, index in enumerate(np.resize(np.random.default_rng(0).permutation(len(paths)), count)):
        os.symlink(paths[index], folder / f"{number:06}{paths[index].suffix}")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("source", type=Path)
    parser.add_argument("--count", type=int, default=4000)
    parser.add_argument("--nodes", action="store_true", help="also retune for, and run, an actor per node")
    parser.add_argument("--singly", action="store_true", help="one frame per batch, as many cameras give")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    model, source, count = options.model, options.source, options.count
    os.environ["FORESIFT_CACHE_MB"] = "0"
    if not options.inside:
        foresift.load(model).prepare()
        script = ["sh", "-c", 'ip link set lo up && exec "$@" --inside', "sh", sys.executable, *sys.argv]
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *script])
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as folder:
        source = linked(source, Path(folder, "photos"), count) if source.is_dir() else source
        runs = {"Local engine": per_item(model, source, count, options.singly)}
        with two_nodes(folder) as address:
            ray = ("--engine=ray", f"--address={address}")
            runs["Ray, replicas"] = per_item(model, source, count, options.singly, *ray)
            if options.nodes:
                tuned = Path(folder, "nodes.sift")
                foresift.load(model).tune(scoring="local", strategy="exact", budget=1).save(tuned)
                runs["Ray, nodes"] = per_item(tuned, source, count, options.singly, *ray, "--placement=nodes")
    local = runs["Local engine"][0]
    print_table(
        (
            "Engine",
            "Items a second",
            "To local",
            "CPU per item, ms",
            "Driver's part, ms",
            "Driver alone, a second",
        ),
        [
            (
                name,
                f"{1 / wall:,.0f}",
                f"{local / wall:.2f}",
                f"{1e3 * cpu:.2f}",
                f"{1e3 * own:.2f}",
                f"{1 / own:,.0f}",
            )
            for name, (wall, own, cpu) in runs.items()
        ],
    )


if __name__ == "__main__":
    main()
