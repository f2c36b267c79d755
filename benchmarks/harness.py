"""What the benchmarks of the whole product share: timed processes, and Markdown tables."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float
    """The peak resident memory of the largest process, sampled four times a second."""
    cpu: float
    """The CPU seconds of the process and its workers."""


def measure(*arguments: object, env: dict[str, str] | None = None) -> Measured:
    """Run Python with these arguments as a process of its own."""
    began, spent = time.perf_counter(), _children_cpu()
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | (env or {}))
    ended = threading.Event()
    with ThreadPoolExecutor(1) as watcher:
        peak = watcher.submit(_peak_bytes, psutil.Process(process.pid), ended)
        try:
            status = process.wait()
            seconds = time.perf_counter() - began
        finally:
            ended.set()
    if status:
        raise SystemExit(f"Failed: {' '.join(command)}")
    return Measured(seconds, peak.result() / 2**20, _children_cpu() - spent)


def _children_cpu() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _peak_bytes(process: psutil.Process, ended: threading.Event) -> int:
    """Sampled, because the kernel's own peak for a child starts from that of the process that started it."""
    peak = 0
    while not ended.wait(0.25):
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(
                peak, *(each.memory_info().rss for each in (process, *process.children(recursive=True)))
            )
    return peak


def foresift_process(*arguments: object, env: dict[str, str] | None = None) -> Measured:
    return measure("-m", "foresift", *arguments, env=env)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
