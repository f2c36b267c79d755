"""What it costs to decode one camera's stream, which sizing a cluster needs.

python benchmarks/ray_cameras.py VIDEO [--size 224]

The first 100 frames of VIDEO are encoded as a camera would: H.264 at 25 frames a second, with no B-frames and
a key frame every 2 s. They then go through the code that reads RTSP, from memory, at one frame a second.
"""

from __future__ import annotations

import argparse
import io
import itertools
import time

import av
from harness import print_table

from foresift.sources.decoders import signature_of
from foresift.sources.media.video import sample_container

RATE, FRAMES = 25, 100
STREAMS = ((640, 360, 0.5), (1280, 720, 2.0), (1920, 1080, 4.0))


def encode(video: str, width: int, height: int, megabits: float) -> bytes:
    data = io.BytesIO()
    with av.open(video) as source, av.open(data, "w", format="mpegts") as target:
        stream = target.add_stream("libx264", RATE, {"preset": "veryfast", "bf": "0", "g": str(2 * RATE)})
        stream.width, stream.height, stream.bit_rate = width, height, int(megabits * 1e6)
        for frame in itertools.islice(source.decode(video=0), FRAMES):
            pixels = frame.to_ndarray(width=width, height=height, format="yuv420p")
            target.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "yuv420p")))
        target.mux(stream.encode())
    return data.getvalue()


def cores_to_decode(data: bytes, size: int) -> float:
    with av.open(io.BytesIO(data)) as container:
        began = time.process_time()
        for item in sample_container(container, "camera", fps=1, size=size):
            signature_of(item.content)
        return (time.process_time() - began) * RATE / FRAMES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    parser.add_argument("--size", type=int, default=224)
    options, rows = parser.parse_args(), []
    for width, height, megabits in STREAMS:
        data = encode(options.video, width, height, megabits)
        cores = sorted(cores_to_decode(data, options.size) for _ in range(3))[1]
        rows.append(
            (
                f"{width} x {height}",
                f"{len(data) * 8e-6 * RATE / FRAMES:.1f}",
                f"{cores:.3f}",
                f"{1 / cores:.0f}",
            )
        )
    print_table(("Stream", "Mbit/s", "Cores per camera", "Cameras per core"), rows)


if __name__ == "__main__":
    main()
