"""`foresift run` as a whole process: two workers against one, the first verdict, and it and `export` as items grow.

python benchmarks/stream_scale.py MODEL PHOTOS

Memory is measured on small drawn photos with a model of classic views, so that 100,000 take about a minute.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import foresift_process, print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from stream import rig


def timed(model: str, photos: str, workers: int) -> tuple[float, float, list[str]]:
    """The seconds to the first verdict and to the end, and the verdicts."""
    began = time.monotonic()
    with rig.started("run", model, photos, f"--workers={workers}") as process:
        verdicts = [process.stdout.readline()]
        first = time.monotonic() - began
        verdicts += process.stdout
        assert process.wait() == 0
    return first, time.monotonic() - began, verdicts


def print_workers(model: str, photos: str) -> None:
    print("| Workers | Items | First verdict, s | Whole run, s | Speed against one | Same verdicts |")
    print("|---|---|---|---|---|---|")
    results = {workers: timed(model, photos, workers) for workers in (1, 2)}
    for workers, (first, whole, verdicts) in results.items():
        speed = results[1][1] / whole
        same = "yes" if verdicts == results[1][2] else "NO"
        print(f"| {workers} | {len(verdicts):,} | {first:.2f} | {whole:.1f} | {speed:.2f} | {same} |")


def peak_memory(model: str, photos: Path, output: Path) -> tuple[float, float]:
    """The most megabytes that the driver held, and that all processes held together."""
    own = whole = 0
    with rig.started("run", model, photos, "-o", output) as process:
        driver = psutil.Process(process.pid)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                sizes = [each.memory_info().rss for each in (driver, *driver.children())]
                own, whole = max(own, sizes[0]), max(whole, sum(sizes))
            time.sleep(0.2)
        assert process.returncode == 0
    return own / 1e6, whole / 1e6


def print_memory(folder: Path) -> None:
    model, originals = rig.train_colours(folder), sorted(rig.write_photos(folder / "drawn", 1000).iterdir())
    rows = []
    for count in (10_000, 100_000):
        for part in range(count // len(originals)):
            (links := folder / str(count) / str(part)).mkdir(parents=True)
            for photo in originals:
                os.link(photo, links / photo.name)
        began = time.monotonic()
        own, whole = peak_memory(model, folder / str(count), verdicts := folder / f"{count}.jsonl")
        seconds = time.monotonic() - began
        export = foresift_process("export", verdicts, "--to", "table", "-o", folder / f"{count}.csv")
        run = f"{seconds:.1f}", f"{own:.0f}", f"{whole:.0f}"
        rows.append((f"{count:,}", *run, f"{export.seconds:.1f}", f"{export.megabytes:.0f}"))
    print()
    print_table(("Items", "`run`, s", "Driver, MB", "All processes, MB", "`export`, s", "MB"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photos")
    options = parser.parse_args()
    os.environ["FORESIFT_CACHE_MB"] = "0"
    print_workers(options.model, options.photos)
    with tempfile.TemporaryDirectory() as folder:
        print_memory(Path(folder))


if __name__ == "__main__":
    main()
