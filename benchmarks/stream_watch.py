"""`foresift run --watch` on a folder that holds very many files, and `--resume` once they are all done.

python benchmarks/stream_watch.py [FILES]

The files are hard links to small drawn photos, and the model is the tests' own. While the run works through them,
new files are added. Then the rest are marked as done, since classifying them would measure only the model.
"""

import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from harness import print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from stream import rig

from foresift.sources.decoders import Decoders
from foresift.sources.file_source import Files
from foresift.sources.kinds import PICTURES, Reading
from foresift.sources.ledger import Ledger, Position
from foresift.sources.live.watch import BROKEN_SECONDS
from foresift.stream.checkpoint import read_checkpoint, write_checkpoint

OUTPUT, CHECKPOINT = Path("out.jsonl"), Path("out.jsonl.checkpoint")


def write_folder(count: int) -> None:
    originals = sorted(rig.write_photos(Path("drawn"), 1000).iterdir())
    for part in range(count // len(originals)):
        (links := Path("in", f"{part:04}")).mkdir(parents=True)
        for photo in originals:
            os.link(photo, links / photo.name)
    time.sleep(BROKEN_SECONDS)


def size() -> int:
    return OUTPUT.stat().st_size if OUTPUT.exists() else 0


def seconds_for_new_file(name: str) -> float:
    began, seen = time.monotonic(), bytearray()
    with OUTPUT.open("rb") as output:
        output.seek(0, os.SEEK_END)
        Path("in", "0100", name).write_bytes(rig.jpeg("red"))
        rig.until(lambda: seen.extend(output.read()) or name.encode() in seen, 300, 0.05)
    return time.monotonic() - began


def watch(model: str, name: str) -> tuple[str, ...]:
    began, before = time.monotonic(), size()
    with rig.started("run", model, "in", "--watch", "--resume", "-o", OUTPUT) as process:
        rig.until(lambda: size() > before, 300)
        first = time.monotonic() - began
        new = max(seconds_for_new_file(f"{name}-{number}.jpg") for number in range(3))
        rig.stop(process)
    return name, f"{first:.1f}", f"{new:.1f}", f"{CHECKPOINT.stat().st_size:,}"


def mark_all_done() -> None:
    checkpoint = read_checkpoint(CHECKPOINT)
    with closing(Ledger(Path(f"{CHECKPOINT}.db"))) as ledger:
        ledger.restore(checkpoint.loop["tracks"][0]["source"]["ledger"])
        for entry in Files(["in"], [], Decoders(Reading(PICTURES), 1), ledger).unfinished():
            ledger.add(Position(entry.key, entry.version))
        for track in checkpoint.loop["tracks"]:
            track["source"]["ledger"] = ledger.sync()
    write_checkpoint(CHECKPOINT, checkpoint)


def main(count: str = "300000") -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        model = rig.train_colours(Path("model"))
        write_folder(int(count))
        rows = [watch(model, "fresh")]
        mark_all_done()
        Path("in", "zz.jpg").write_bytes(rig.jpeg("red"))
        rows.append(watch(model, "resumed"))
        print(f"The ledger of {int(count):,} files has {os.path.getsize(f'{CHECKPOINT}.db') / 1e6:.0f} MB.\n")
    print_table(("Run", "First verdict, s", "Slowest of 3 new files, s", "Checkpoint, bytes"), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
