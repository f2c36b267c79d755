"""A sports model on video: how many frames of each clip get its sport, and what reusing verdicts gains.

python benchmarks/stream_video.py MODEL CLIPS PHOTO

A clip in the folder CLIPS is scored if its name starts with a leaf's. Reuse is measured on the clip whose
name starts with "pedestrians", and on a still scene made here from PHOTO.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import av
import numpy as np
from PIL import Image

import foresift
from foresift.stream.options import RunOptions
from foresift.stream.run import Outcome, run


def classify(model: str, video: Path, reuse: bool = True) -> tuple[list[dict], Outcome, float]:
    """The verdicts, the outcome, and the CPU seconds of all processes."""
    before = sum(os.times()[:4])
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "verdicts.jsonl")
        outcome = run(RunOptions(model, (str(video),), str(output), reuse=reuse))
        return (
            [json.loads(line) for line in output.read_bytes().splitlines()],
            outcome,
            sum(os.times()[:4]) - before,
        )


def write_still_scene(photo: str, path: Path, seconds: int = 180, rate: int = 5) -> None:
    """H.264 at 640 x 480 with sensor noise. From 100 s to 110 s a dark spot of 8 x 8 pixels crosses it."""
    scene = np.asarray(Image.open(photo).convert("RGB").resize((640, 480)), dtype=np.int16)
    random = np.random.default_rng(0)
    noise = random.normal(0, 3, (2 * 480, 640, 1)).round().astype(np.int16)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, {"preset": "superfast", "crf": "25", "g": "20"})
        stream.width, stream.height = 640, 480
        for number in range(seconds * rate):
            pixels = scene + noise[(top := random.integers(480)) : top + 480]
            if 0 <= (step := number - 100 * rate) < 10 * rate:
                spot = pixels[300:308, 12 * step : 12 * step + 8]
                spot += np.where(spot > 60, -60, 60).astype(np.int16)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.clip(0, 255).astype(np.uint8))))
        container.mux(stream.encode())


def print_clips(model: str, clips: list[Path]) -> None:
    leaves = foresift.load(model).tree.leaves
    print("| Clip | Frames | Labelled right | Right sport likeliest | Unfamiliar |\n|---|---|---|---|---|")
    for clip in clips:
        for sport in (leaf for leaf in leaves if clip.name.startswith(leaf)):
            verdicts, *_ = classify(model, clip)
            labelled = sum(verdict["labels"] == [sport] for verdict in verdicts)
            likeliest = sum(next(iter(verdict["scores"]), None) == sport for verdict in verdicts)
            unfamiliar = sum(verdict["unfamiliar"] for verdict in verdicts)
            print(f"| {clip.name} | {len(verdicts)} | {labelled} | {likeliest} | {unfamiliar} |", flush=True)


def print_reuse(model: str, videos: list[Path]) -> None:
    print("\n| Video | Frames | Reused | Seconds, without / with | Speed-up | In CPU time | Same verdict |")
    print("|---|---|---|---|---|---|---|")
    for video in videos:
        plain, slow, slow_cpu = classify(model, video, reuse=False)
        reusing, quick, quick_cpu = classify(model, video)
        same = np.mean([decision(one) == decision(other) for one, other in zip(plain, reusing, strict=True)])
        times = f"{slow.seconds:.1f} / {quick.seconds:.1f} | {slow.seconds / quick.seconds:.1f}"
        gain = f"{times} | {slow_cpu / quick_cpu:.1f}"
        print(f"| {video.name} | {len(plain)} | {quick.tally.reused} | {gain} | {same:.1%} |", flush=True)


def decision(verdict: dict) -> list:
    return [verdict[key] for key in ("labels", "concept", "unfamiliar")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "clips", "photo"):
        parser.add_argument(name)
    options = parser.parse_args()
    os.environ["FORESIFT_CACHE_MB"] = "0"
    clips = sorted(Path(options.clips).iterdir())
    print_clips(options.model, clips)
    with tempfile.TemporaryDirectory() as folder:
        write_still_scene(options.photo, still := Path(folder, "still scene.mp4"))
        print_reuse(options.model, [*(clip for clip in clips if clip.name.startswith("pedestrians")), still])


if __name__ == "__main__":
    main()
