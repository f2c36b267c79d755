"""How many quiet 1080p cameras one core can watch at one frame a second, beside what decoding alone allows.

python benchmarks/stream_quiet.py MODEL PHOTO [--cameras 2] [--seconds 120] [--rate 15]

It needs mediamtx on PATH. Each camera shows PHOTO with sensor noise, in H.264 at 4 Mbit/s with a key frame every 2 s,
over RTSP on loopback. The CPU time of all of the run's processes is counted, after its start. The peer is a process
for each camera that only receives and decodes the same stream, at the same time.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
from harness import print_table
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from stream import rig, servers

DECODE = """
import av, sys
with av.open(sys.argv[1], options={"rtsp_transport": "tcp"}) as camera:
    camera.streams.video[0].codec_context.thread_count = 1
    for frame in camera.decode(video=0):
        pass
"""


def quiet_clip(photo: str, path: Path, rate: int) -> Path:
    scene, noise = np.asarray(Image.open(photo).convert("RGB").resize((1920, 1080))), np.random.default_rng(0)
    frames = (
        (scene + 2 * noise.standard_normal((1080, 1920, 1), np.float32)).clip(0, 255).astype(np.uint8)
        for _ in range(4 * rate)
    )
    settings = {
        "preset": "veryfast",
        "tune": "zerolatency",
        "maxrate": "4M",
        "bufsize": "8M",
        "g": str(2 * rate),
    }
    return rig.write_video(path, frames, rate, **settings)


def cpu_seconds(processes: list[subprocess.Popen]) -> float:
    tops = [psutil.Process(process.pid) for process in processes]
    return sum(sum(each.cpu_times()[:4]) for top in tops for each in (top, *top.children(recursive=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photo")
    for name, default in (("cameras", 2), ("seconds", 120), ("rate", 15)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, port = Path(name), servers.free_port()
        clip, output = quiet_clip(options.photo, folder / "clip.mp4", options.rate), folder / "verdicts.jsonl"
        urls = [f"rtsp://127.0.0.1:{port}/{number}" for number in range(options.cameras)]
        stack.enter_context(servers.rtsp_server(folder, port, logLevel="error"))
        for url in urls:
            stack.enter_context(servers.camera(url, clip, options.rate))
        run = stack.enter_context(
            rig.started("run", options.model, *urls, "--fps=1", "--workers=1", "-o", output)
        )
        rig.until(lambda: len(rig.lines(output)) > 5 * len(urls), 300, 1)
        peers = [stack.enter_context(subprocess.Popen([sys.executable, "-c", DECODE, url])) for url in urls]
        for peer in peers:
            stack.callback(peer.kill)
        time.sleep(5)
        before, count = np.array([cpu_seconds([run]), cpu_seconds(peers)]), len(rig.lines(output))
        time.sleep(options.seconds)
        own, decoding = len(urls) * options.seconds / ([cpu_seconds([run]), cpu_seconds(peers)] - before)
        count = len(rig.lines(output)) - count
        print(rig.stop(run))
    headings = ["Frames judged", "Cameras a core, watched", "Cameras a core, only decoded", "Ratio"]
    print_table(headings, [[count, f"{own:.1f}", f"{decoding:.1f}", f"{own / decoding:.2f}"]])


if __name__ == "__main__":
    main()
