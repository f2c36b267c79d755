"""A camera at three times what one worker can take: delay, memory, and the count of every frame.

python benchmarks/stream_camera.py MODEL VIDEO [--seconds 300] [--times 3]

It needs mediamtx on PATH. The frames of VIDEO are first classified from a file, to learn the worker's rate,
and then played to an RTSP server on loopback. Reuse is off.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import psutil

from foresift.sources.media.video import read_video

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from stream import rig, servers

PARTS = 5


def rate_of_one_worker(model: str, clip: Path) -> float:
    """Frames a second, after the first quarter."""
    with rig.started("run", model, clip, "--fps=10", "--no-reuse", "--workers=1") as process:
        times = [time.monotonic() for _ in process.stdout]
    return (len(times) - 1 - len(times) // 4) / (times[-1] - times[len(times) // 4])


def metric(port: int, name: str) -> float:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
        return float(re.search(rf"^foresift_{name}\S* (\S+)$", response.read().decode(), re.MULTILINE)[1])


def follow(process: subprocess.Popen, seconds: float, port: int) -> int:
    """Print a row for each fifth of the time, end the run, and give the count of verdicts."""
    print("| Seconds | Verdicts | Dropped | Median delay, s | Longest, s | Budget steps down | Memory, MB |")
    print("|---|---|---|---|---|---|---|")
    process.stdout.readline()
    driver, began, count, dropped = psutil.Process(process.pid), time.monotonic(), 1, 0.0
    for part in range(1, PARTS + 1):
        delays = []
        while time.monotonic() < began + part * seconds / PARTS:
            stamp = json.loads(process.stdout.readline())["time"]
            delays.append(time.time() - stamp)
        memory = sum(each.memory_info().rss for each in (driver, *driver.children())) / 1e6
        before, dropped = dropped, metric(port, "dropped")
        count += len(delays)
        level = metric(port, "overload_level")
        print(
            f"| {part * seconds / PARTS:.0f} | {len(delays):,} | {dropped - before:,.0f} | "
            f"{np.median(delays):.1f} | {max(delays):.1f} | {level:.0f} | {memory:.0f} |",
            flush=True,
        )
    process.terminate()
    return count + len(process.stdout.readlines())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("video")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--times", type=float, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, port, metrics_port = Path(name), servers.free_port(), servers.free_port()
        frames = [item.content for item in read_video("", options.video, fps=10, size=240)][:200]
        height, width = (side // 2 * 2 for side in frames[0].shape[:2])
        clip = rig.write_video(folder / "clip.mp4", [frame[:height, :width] for frame in frames], crf="23")
        usual = rate_of_one_worker(options.model, clip)
        rate, url = round(options.times * usual), f"rtsp://127.0.0.1:{port}/camera"
        print(f"One worker takes {usual:.1f} frames a second. The camera sends {rate}.\n")
        arguments = (url, "--fps=1000", "--no-reuse", "--workers=1", f"--metrics={metrics_port}")
        with (
            servers.rtsp_server(folder, port),
            servers.camera(url, clip, rate),
            rig.started("run", options.model, *arguments) as process,
        ):
            written = follow(process, options.seconds, metrics_port)
            received, dropped = re.search(r"received (\d+).* dropped (\d+)", process.stderr.read()).groups()
    print(f"\nReceived {received}; written {written} + dropped {dropped} = {written + int(dropped)}.")


if __name__ == "__main__":
    main()
