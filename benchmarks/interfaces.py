"""The CPU time and memory of each command and call, on few items and on many, beside the least that the job needs.

python benchmarks/interfaces.py photos|rows [MANY]

The photos are small drawn ones and the views the classic ones, so that no network hides foresift's own overhead. The
least is a process that only decodes the photos, or only parses the table. `search` and the page have their own
benchmarks.
"""

from __future__ import annotations

import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
from harness import Measured, foresift_process, measure, print_table
from PIL import Image
from training import write_rows

import foresift

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from stream import rig

FEW = 200
_LEAST = {
    "photos": "import sys, glob; from PIL import Image\nfor f in glob.glob(sys.argv[1] + '/*/*'): Image.open(f).load()",
    "rows": "import sys, numpy; numpy.loadtxt(sys.argv[1], delimiter=',', skiprows=1)",
}
_CLASSIFY = "import sys, foresift; sum(1 for _ in foresift.load(sys.argv[1]).classify([sys.argv[2]]))"


def write_photos(folder: Path, count: int, seed: int) -> Path:
    """Mottled photos of 320 x 240 in a folder for each of five tints."""
    random = np.random.default_rng(seed)
    tints = np.random.default_rng(0).uniform(100, 140, (5, 3))
    for number in range(count):
        (own := folder / f"tint{number % 5}").mkdir(parents=True, exist_ok=True)
        pixels = (tints[number % 5] + random.normal(0, 40, (12, 16, 3))).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).resize((320, 240)).save(own / f"{number}.jpg")
    return folder


def write(kind: str, path: Path, count: int, seed: int) -> Path:
    return (
        write_photos(path, count, seed)
        if kind == "photos"
        else write_rows(path.with_suffix(".csv"), 20, count // 20, seed)
    )


def jobs(kind: str, count: int, model: Path, folder: Path) -> dict[str, Measured]:
    data, views = write(kind, folder / "data", count, seed=2), ["--views", "classic"] * (kind == "photos")
    verdicts, trained = folder / "verdicts.jsonl", folder / "m.sift"
    commands = {
        "train": ["train", data, *views, "-o", trained],
        "tune": ["tune", trained, "-o", trained],
        "run": ["run", model, data, "-o", verdicts],
        "export": ["export", verdicts, "--to", "table"],
        "eval": ["eval", model, data],
        "eval --report": ["eval", model, data, "--report", folder / "report.html"],
        "review": ["review", model, data, "-o", folder / "sheet.csv"],
    }
    uncached = {"FORESIFT_CACHE_MB": "0"}
    return {
        "The least": measure("-c", _LEAST[kind], data),
        **{f"`{name}`": foresift_process(*words, env=uncached) for name, words in commands.items()},
        "`Model.classify`": measure("-c", _CLASSIFY, model, data),
    }


def one_at_a_time(kind: str, model: Path, data: Path) -> None:
    """The median wait for one item, in Python and over HTTP."""
    loaded = foresift.load(model)
    if kind == "photos":
        items = uploads = [path.read_bytes() for path in sorted(data.glob("*/*"))]
    else:
        header, *lines = data.read_bytes().splitlines(keepends=True)
        items, uploads = (
            [list(map(float, line.split(b",")[1:])) for line in lines],
            [header + line for line in lines],
        )

    def median(call, inputs) -> str:
        times = []
        for each in inputs:
            began = time.perf_counter()
            call(each)
            times.append(time.perf_counter() - began)
        return f"{1000 * np.median(times):.1f}"

    rows = [("`Model.classify`", median(lambda item: list(loaded.classify([item])), items))]
    with rig.started("serve", model, "--port=0", "--workers=1") as server:
        address = re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
        with httpx.Client(base_url=address, trust_env=False) as client:
            rows.append(
                (
                    "`POST /classify`",
                    median(
                        lambda body: client.post("/classify", files={"file": body}).raise_for_status(),
                        uploads,
                    ),
                )
            )
            rows.append(("`GET /health`, the least", median(lambda _: client.get("/health"), uploads)))
        rig.stop(server)
    print_table(("One item", "ms"), rows)


def main(kind: str, many: str = "10000") -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch, model, results = Path(name), Path(name, "m.sift"), []
        examples = write(kind, scratch / "examples", 2 * FEW, seed=1)
        foresift.train(examples, views=["classic"] if kind == "photos" else None).save(model)
        for count in (FEW, int(many)):
            (folder := scratch / str(count)).mkdir()
            results.append(jobs(kind, count, model, folder))
            shutil.rmtree(folder)
        few, large = results
        added = {job: (large[job].cpu - few[job].cpu) / (int(many) - FEW) for job in few}
        rows = [
            (
                job,
                f"{few[job].cpu:.1f}",
                f"{large[job].cpu:.1f}",
                f"{added[job] / added['The least']:.1f}",
                f"{large[job].megabytes:,.0f}",
            )
            for job in few
        ]
        print_table(
            ("Job", f"{FEW} {kind}, CPU s", f"{int(many):,}", "A further item, to the least", "MB"), rows
        )
        one_at_a_time(kind, model, examples)


if __name__ == "__main__":
    main(*sys.argv[1:])
