"""The CPU time and memory of each command and call, on few items and on many, beside the least that the job needs.

python benchmarks/interfaces.py photos|rows [MANY]

The photos are small drawn ones and the views the classic ones, so that no network hides foresift's own overhead. The
least is a process that only decodes the photos, or only parses the table. `search` is a second one, among links to one
photo, and needs SigLIP 2. `label` is the page's server, until it has seen every photo and learned from some labels.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import psutil
from harness import Measured, foresift_process, measure, print_table
from PIL import Image
from training import write_rows

import foresift
from foresift.cores import in_batches
from foresift.processes import ONE_THREAD

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from stream import rig

FEW = 200
_PER_REQUEST = {"photos": 100, "rows": 5_000}
_LABELS = 100
_REPEATS = 5
"""Of the least, which is too brief to time once."""
_LEAST = {
    "photos": "import sys, glob; from PIL import Image\nfor f in glob.glob(sys.argv[1] + '/*/*'): Image.open(f).load()",
    "rows": "import sys, numpy; numpy.loadtxt(sys.argv[1], delimiter=',', skiprows=1)",
}
_CLASSIFY = (
    f"import os, sys; [os.environ.pop(name, 0) for name in {list(ONE_THREAD)}]\n"  # As a user's program starts.
    "import foresift; sum(1 for _ in foresift.load(sys.argv[1]).classify([sys.argv[2]]))"
)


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


def uploads_of(kind: str, data: Path, each: int) -> list[list[tuple[str, bytes]]]:
    """The files of requests that hold `each` items."""
    if kind == "photos":
        return list(in_batches((("file", path.read_bytes()) for path in sorted(data.glob("*/*"))), each))
    header, *lines = data.read_bytes().splitlines(keepends=True)
    return [[("file", header + b"".join(some))] for some in in_batches(lines, each)]


@contextmanager
def serving(*arguments: object, cache: Path) -> Iterator[tuple[httpx.Client, Callable[[], Measured]]]:
    """A client of a command's server, and a function that gives what the server has taken so far."""
    began = time.perf_counter()
    with rig.started(*arguments, "--port=0", env=os.environ | {"FORESIFT_CACHE": str(cache)}) as server:

        def taken() -> Measured:
            processes = [own := psutil.Process(server.pid), *own.children(recursive=True)]
            megabytes = max(each.memory_info().rss for each in processes) / 2**20
            return Measured(
                time.perf_counter() - began, megabytes, sum(sum(p.cpu_times()[:4]) for p in processes)
            )

        address = re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
        with httpx.Client(base_url=address, trust_env=False, timeout=300) as client:
            yield client, taken
        rig.stop(server)


def median_wait(call: Callable, inputs: list) -> str:
    times = []
    for each in inputs:
        began = time.perf_counter()
        call(each)
        times.append(time.perf_counter() - began)
    return f"{1000 * np.median(times):.1f}"


def serve(kind: str, model: Path, data: Path, folder: Path) -> Measured:
    with serving("serve", model, cache=folder / "cache") as (client, taken):
        for files in uploads_of(kind, data, _PER_REQUEST[kind]):
            client.post("/classify", files=files).raise_for_status()
        return taken()


def label(data: Path, folder: Path, waits: dict[str, str]) -> Measured:
    """Also notes in `waits` what the page's own requests take."""
    options = "--work", folder / "work", "--views=classic", "--no-browser"
    with serving("label", data, *options, cache=folder / "cache") as (client, taken):

        def state() -> dict:
            return client.get("/api/state").json()

        def cards(name: str, count: int = 24) -> list[dict]:
            return client.post("/api/cards", json={"list": name, "count": count}).raise_for_status().json()

        def give(some: list[dict]) -> None:
            changes = [
                {"id": card["id"], "was": None, "labels": [card["name"].split("/")[0]], "how": "chosen"}
                for card in some
            ]
            client.post("/api/labels", json={"changes": changes}).raise_for_status()

        def has_learned() -> bool:
            return (model := state()["model"])["version"] and not model["training"]

        client.headers["foresift-work"] = state()["work"]
        rig.until(lambda: (views := state()["views"])["grouped"] and not views["running"], 300, 0.5)
        give(cards("sample", _LABELS))
        rig.until(has_learned, 300, 0.5)
        spent, shown = taken(), cards("queue")
        waits["The page: its state"] = median_wait(lambda _: state(), shown)
        waits["The page: a grid's cards"] = median_wait(lambda _: cards("queue"), shown)
        waits["The page: a tile"] = median_wait(
            lambda card: client.get(f"/pictures/small/{card['id']}"), shown
        )
        waits["The page: a label"] = median_wait(lambda card: give([card]), shown)
        return spent


def search_again(data: Path, count: int, folder: Path) -> Measured:
    photo, archive = next(data.glob("*/*")), folder / "archive"
    archive.mkdir()
    for number in range(count):
        os.link(photo, archive / f"{number}.jpg")
    return [foresift_process("search", archive, "--like", photo) for _ in range(2)][1]


def jobs(kind: str, count: int, model: Path, folder: Path, waits: dict[str, str]) -> dict[str, Measured]:
    data, views = write(kind, folder / "data", count, seed=2), ["--views", "classic"] * (kind == "photos")
    verdicts, trained = folder / "verdicts.jsonl", folder / "m.sift"
    commands = {
        "`train`": ["train", data, *views, "-o", trained],
        "`tune`": ["tune", trained, "-o", trained],
        "`run`": ["run", model, data, "-o", verdicts],
        "`export`": ["export", verdicts, "--to", "table"],
        "`eval`": ["eval", model, data],
        "`eval --report`": ["eval", model, data, "--report", folder / "report.html"],
        "`review`": ["review", model, data, "-o", folder / "sheet.csv"],
    }
    if kind == "rows":
        commands["`run`, under a budget"] = ["run", model.with_stem("budget"), data]
    uncached = {"FORESIFT_CACHE_MB": "0"}
    least = measure("-c", f"for _ in range({_REPEATS}): exec({_LEAST[kind]!r})", data)
    measured = {
        "The least": replace(least, cpu=least.cpu / _REPEATS),
        **{name: foresift_process(*words, env=uncached) for name, words in commands.items()},
        "`Model.classify`": measure("-c", _CLASSIFY, model, data),
        "`serve`": serve(kind, model, data, folder),
    }
    if kind == "photos":
        measured |= {"`label`": label(data, folder, waits), "`search`": search_again(data, count, folder)}
    return measured


def one_at_a_time(kind: str, model: Path, data: Path) -> dict[str, str]:
    """The median wait for one item, in Python and over HTTP."""
    loaded, uploads = foresift.load(model), uploads_of(kind, data, 1)
    items = [body for [(_, body)] in uploads]
    if kind == "rows":
        items = [list(map(float, body.splitlines()[1].split(b",")[1:])) for body in items]
    waits = {"`Model.classify`": median_wait(lambda item: list(loaded.classify([item])), items)}
    with serving("serve", model, "--workers=1", cache=model.with_name("cache")) as (client, _):
        waits["`POST /classify`"] = median_wait(
            lambda files: client.post("/classify", files=files).raise_for_status(), uploads
        )
        waits["`GET /health`, the least"] = median_wait(lambda _: client.get("/health"), uploads)
    return waits


def main(kind: str, many: str = "10000") -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch, model, results, waits = Path(name), Path(name, "m.sift"), [], {}
        examples = write(kind, scratch / "examples", 2 * FEW, seed=1)
        foresift.train(examples, views=["classic"] if kind == "photos" else None).save(model)
        if kind == "rows":
            foresift.train(examples, prices={"a": 1, "b": 10}, budget=0.4).save(model.with_stem("budget"))
        for count in (FEW, int(many)):
            (folder := scratch / str(count)).mkdir()
            results.append(jobs(kind, count, model, folder, waits))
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
        print_table(("One request", "ms"), (one_at_a_time(kind, model, examples) | waits).items())


if __name__ == "__main__":
    main(*sys.argv[1:])
