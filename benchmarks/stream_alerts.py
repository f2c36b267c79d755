"""A camera that tells you: how soon an event's start is heard, and whether kills lose a start or an end.

python benchmarks/stream_alerts.py MODEL VIDEO [--zone lawn=0,0.62,0.55,0.38] [--kills 50]

It needs mediamtx and mosquitto on PATH, and runs them and a webhook on loopback. VIDEO is played once over RTSP, at its
own speed. For the kills, the stretch around its first event is played in a loop, with a stretch from its start.
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from harness import print_table
from PIL import Image

from foresift.sources.media.video import read_video

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from stream import rig, servers

RATE = 10


@contextmanager
def rigged(folder: Path, model: str, zone: str):
    """Give a camera's address, the arguments of a run on it, and what each receiver hears."""
    rtsp, mqtt = servers.free_port(), servers.free_port()
    with (
        servers.rtsp_server(folder, rtsp),
        servers.mosquitto(folder, mqtt),
        servers.subscriber(mqtt, "yard") as published,
        servers.webhook() as (http, posted),
    ):
        url = f"rtsp://127.0.0.1:{rtsp}/yard"
        arguments = [
            "run",
            model,
            url,
            f"--zone={zone}",
            f"--snapshots={folder / 'snapshots'}",
            "--workers=1",
        ]
        arguments += [f"--notify=mqtt://127.0.0.1:{mqtt}/yard", f"--notify=http://127.0.0.1:{http}/"]
        yield (
            url,
            [*arguments, "--events", "-o", folder / "events.jsonl", "--resume"],
            {"MQTT": published, "Webhook": posted},
        )


def delays(folder: Path, model: str, zone: str, frames: list[np.ndarray]) -> float:
    """Print each start, and give the second of the video at which the first one lies."""
    clip = rig.write_video(folder / "clip.mp4", frames, RATE, crf="20")
    with rigged(folder, model, zone) as (url, arguments, heard), rig.started(*arguments) as process:
        process.stderr.readline()  # It has loaded the model, and is trying the camera.
        with servers.camera(url, clip, RATE):
            began = time.time()
            time.sleep(len(frames) / RATE)
        time.sleep(3)
        rig.stop(process)
    rows = []
    for receiver, messages in heard.items():
        for start in (each for each in messages if each["phase"] == "start" and each["label"]):
            end = next(
                each for each in messages if each["event"] == start["event"] and each["phase"] == "end"
            )
            snapshot = np.asarray(Image.open(start["snapshot"]), np.int16)
            shown = np.argmin([np.abs(snapshot - frame)[::4, ::4].mean() for frame in frames]) / RATE
            times = (each - began for each in (start["start"], end["end"], end["best"]))
            rows.append(
                [
                    receiver,
                    start["label"],
                    *(f"{each:.1f}" for each in (*times, shown, start["heard"] - start["start"])),
                ]
            )
    print_table(
        [
            "Receiver",
            "Label",
            "Start, s",
            "End, s",
            "Best, s",
            "Snapshot shows, s",
            "Heard after its first frame, s",
        ],
        rows,
    )
    return float(rows[0][2])


def kills(folder: Path, model: str, zone: str, frames: list[np.ndarray], count: int) -> None:
    """Each kill comes at a random moment after the run has begun to send, or one time in five while it starts."""
    clip, chance = rig.write_video(folder / "clip.mp4", frames, RATE, crf="20", g="5"), random.Random(0)
    with rigged(folder, model, zone) as (url, arguments, heard), servers.camera(url, clip, RATE):

        def starts() -> int:
            return len({each["event"] for each in heard["Webhook"] if each["phase"] == "start"})

        for number in range(count + 1):
            with rig.started(*arguments, "--cool-down=1") as process:
                before = starts()
                if number == count or chance.random() > 0.2:
                    rig.until(lambda before=before: starts() > before, 300, 0.002)
                time.sleep(chance.choice([0, chance.uniform(0, 4)]))
                if number == count:
                    rig.stop(process)
        time.sleep(1)
    written, rows = {each["event"] for each in rig.lines(folder / "events.jsonl")}, []
    for receiver, messages in heard.items():
        seen = Counter((each["event"], each["phase"]) for each in messages)
        events = written | {event for event, _ in seen}
        missing = sum((event, phase) not in seen for event in events for phase in ("start", "end"))
        ids = len({(each["label"], each["start"], each["event"]) for each in messages})
        renamed = ids - len({(each["label"], each["start"]) for each in messages})
        rows.append(
            [receiver, count, len(events), missing, len(messages) - len(seen), renamed, len(events - written)]
        )
    print_table(
        [
            "Receiver",
            "Kills",
            "Events",
            "Starts or ends missing",
            "Repeats",
            "With another id",
            "Not in the output",
        ],
        rows,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("video")
    parser.add_argument("--zone", default="lawn=0,0.62,0.55,0.38")
    parser.add_argument("--kills", type=int, default=50)
    options = parser.parse_args()
    frames = [item.content for item in read_video("", options.video, fps=RATE)]
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        first = round(delays(Path(one), options.model, options.zone, frames) * RATE)
        loop = frames[: 2 * RATE] + frames[first + RATE : first + 3 * RATE]
        if options.kills:
            kills(Path(other), options.model, options.zone, loop, options.kills)


if __name__ == "__main__":
    main()
