"""SIGKILL `foresift run --resume` at random moments, and compare its output with that of an unbroken run.

python benchmarks/stream_kills.py MODEL FOLDER VIDEO [--kills 50]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def start(arguments: list[str], output: Path) -> subprocess.Popen:
    command = [sys.executable, "-m", "foresift", "run", *arguments, "-o", str(output), "--resume"]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


def size_of(output: Path) -> int:
    return output.stat().st_size if output.exists() else 0


def wait_for_verdicts(process: subprocess.Popen, output: Path) -> None:
    """Wait until the output grows. A resumed run first cuts it back."""
    least = size_of(output)
    while process.poll() is None and (size := size_of(output)) <= least:
        least = size
        time.sleep(0.005)


def trial(arguments: list[str], kills: int, chance: random.Random, folder: Path) -> str:
    began = time.monotonic()
    process = start(arguments, folder / "unbroken.jsonl")
    wait_for_verdicts(process, folder / "unbroken.jsonl")
    start_up = time.monotonic() - began
    assert process.wait() == 0
    expected = (folder / "unbroken.jsonl").read_bytes()
    killed = finished = identical = 0
    while killed < kills:
        output = folder / f"{finished}.jsonl"
        while True:
            process = start(arguments, output)
            early = chance.random() < 0.25  # While it starts, reads the checkpoint or cuts the output back.
            if not early:
                wait_for_verdicts(process, output)
            try:
                moment = chance.uniform(0, start_up if early else 1.0)
                assert process.wait(moment if killed < kills else None) == 0
                break
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
                killed += 1
        finished += 1
        identical += output.read_bytes() == expected
    return f"{len(expected.splitlines()):,} | {killed} | {finished} | {identical}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "folder", "video"):
        parser.add_argument(name)
    parser.add_argument("--kills", type=int, default=50)
    options = parser.parse_args()
    os.environ["FORESIFT_CACHE_MB"] = "0"
    chance = random.Random(0)
    print("| Source | Verdicts | Kills | Runs brought to their end | Byte for byte as unbroken |")
    print("|---|---|---|---|---|")
    for name, source in (("Folder", [options.folder]), ("Video", [options.video, "--fps", "10"])):
        with tempfile.TemporaryDirectory() as folder:
            row = trial([options.model, *source], options.kills, chance, Path(folder))
        print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
