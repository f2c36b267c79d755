"""Photos a second: whole `foresift run` processes beside the flat baseline, and beside decoding alone.

python benchmarks/throughput.py TRAIN PHOTOS PROJECT.yaml@BUDGET ... [--only classic]

PHOTOS should be new to the model: its own training photos leave at earlier stages than others do. They are
linked as often as it takes to make 2,000; `run` keeps no cache, so a repeat costs as much as the first time.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path

import flat_baseline
import numpy as np
from harness import foresift_process, measure, print_table

import foresift

BASELINE = Path(flat_baseline.__file__)


def repeat(photos: Path, folder: Path, count: int) -> Path:
    paths = flat_baseline.photos_in(photos)
    folder.mkdir()
    for number, index in enumerate(np.resize(np.random.default_rng(0).permutation(len(paths)), count)):
        os.symlink(paths[index].resolve(), folder / f"{number:06}{paths[index].suffix}")
    return folder


def run_seconds(model: foresift.Model, folder: Path, *options: object) -> float:
    model.save(path := folder.with_name("model.sift"))
    return foresift_process(
        "run", path, folder, "-o", folder.with_name("out.jsonl"), "--overwrite", *options
    ).seconds


def neural(options: argparse.Namespace, scratch: Path) -> None:
    folder = repeat(options.photos, scratch / "neural", options.count)
    model = foresift.train(options.train, options.projects[0].partition("@")[0])
    # The regression's weights do not change its speed, so they need no fitting here.
    head = {
        "centre": np.zeros(384),
        "weights": np.zeros((384, len(model.leaves))),
        "bias": np.zeros(len(model.leaves)),
    }
    np.savez(scratch / "head.npz", classes=model.tree.leaves, **head)
    seconds = {}
    for name, int8 in (("Flat baseline", False), ("Flat baseline in int8", True)):
        graph = flat_baseline.write_graph(scratch / "graph.onnx", int8)
        seconds[name] = measure(BASELINE, graph, scratch / "head.npz", folder, scratch / "flat.jsonl").seconds
    seconds["Decoding alone, to 224 px"] = measure(BASELINE, "--decode", 224, folder).seconds
    peers = list(seconds.values())
    for entry in options.projects:
        project, _, budget = entry.partition("@")
        tuned = model.tune(project, budget=budget or None)
        seconds[f"foresift, {Path(project).name}, budget {budget or 'none'}"] = run_seconds(tuned, folder)
    rows = [
        (name, f"{options.count / own:.1f}", *(f"{peer / own:.2f}" for peer in peers))
        for name, own in seconds.items()
    ]
    print_table(("Program", "Photos a second", "To flat", "To flat in int8", "To decoding"), rows)


def classic(options: argparse.Namespace, scratch: Path) -> None:
    model, rows = foresift.train(options.train, views="classic"), []
    for count in (options.count, 10 * options.count):
        folder = repeat(options.photos, scratch / f"classic-{count}", count)
        pairs = [
            (measure(BASELINE, "--decode", model.size, folder).seconds, run_seconds(model, folder))
            for _ in range(3)
        ]
        decoding, own = np.median(pairs, axis=0)
        rows.append((f"{count:,}", f"{decoding:.2f} s", f"{own:.2f} s", f"{own / decoding:.2f}"))
    print_table(
        ("Photos", f"Decoding alone, to {model.size} px", "foresift, classic views", "Ratio of times"), rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("projects", nargs="+")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--only", choices=("neural", "classic"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in (neural, classic):
            if options.only in (None, part.__name__):
                part(options, Path(scratch))


if __name__ == "__main__":
    main()
