"""What the benchmarks of the whole product share: timed processes, and Markdown tables."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float
    """The peak resident memory of the largest process."""


def measure(*arguments: object, env: dict[str, str] | None = None) -> Measured:
    """Run Python with these arguments as a process of its own."""
    began = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | (env or {}))
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"Failed: {' '.join(command)}")
    return Measured(
        time.perf_counter() - began, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    )


def foresift_process(*arguments: object, env: dict[str, str] | None = None) -> Measured:
    return measure("-m", "foresift", *arguments, env=env)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
