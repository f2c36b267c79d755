"""The time and memory of `train`: beside extracting the views alone, and as the data grows.

python benchmarks/training.py photos FOLDER [-c PROJECT.yaml]
python benchmarks/training.py rows
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import numpy as np
from harness import foresift_process, measure, print_table

import foresift

EXTRACT = """
import sys
from dataclasses import replace
from foresift.project.schema import Project
from foresift.training.data.dataset import read_dataset
from foresift.views.catalogue import choose_views
data = read_dataset([sys.argv[1]], Project())
replace(data, reading=replace(data.reading, size=224)).with_views(choose_views(None, data.reading.kind))
"""


def photos(folder: Path, project: list[object], scratch: Path) -> None:
    no_cache, model = {"FORESIFT_CACHE_MB": "0"}, scratch / "m.sift"
    foresift_process(
        "train", folder, "-o", model
    )  # Fills the caches of views, networks and compiled solvers.
    steps = {
        "Extracting the views alone": measure("-c", EXTRACT, folder, env=no_cache),
        "`train`, no view cached": foresift_process("train", folder, *project, "-o", model, env=no_cache),
        "`train`, all views cached": foresift_process("train", folder, *project, "-o", model),
        "`tune`": foresift_process("tune", model, *project, "--budget", 0.45, "-o", model),
    }
    unit = next(iter(steps.values())).seconds
    rows = [
        (name, f"{m.seconds:.1f}", f"{m.seconds / unit:.3f}", f"{m.megabytes:,.0f}")
        for name, m in steps.items()
    ]
    print_table(("Step", "Seconds", "Ratio", "Peak MB"), rows)


def write_rows(path: Path, leaves: int, each: int, seed: int) -> Path:
    """Two views of 64 columns, with leaves in families of ten around Gaussian centres."""
    world, labels = np.random.default_rng(0), np.arange(leaves * each) % leaves
    centres = world.normal(size=(leaves, 128))[np.arange(leaves) // 10] + 0.45 * world.normal(
        size=(leaves, 128)
    )
    rows = centres[labels] + np.random.default_rng(seed).normal(size=(len(labels), 128))
    header = ",".join(["label", *(f"{view}.{column}" for view in "ab" for column in range(64))])
    np.savetxt(path, np.c_[labels, rows], fmt="%.4g", delimiter=",", header=header, comments="")
    return path


def rows(scratch: Path) -> None:
    table = []
    for leaves, each in ((20, 100), (20, 1000), (500, 40)):
        data, model = write_rows(scratch / "train.csv", leaves, each, 1), scratch / "m.sift"
        took = foresift_process("train", data, "-o", model)
        tuning = foresift_process("tune", model, "-o", model)
        trained = foresift.load(model)
        accuracy = trained.evaluate(write_rows(scratch / "test.csv", leaves, 2000 // leaves, 2)).accuracy
        figures = (
            f"{took.seconds:.1f}",
            f"{took.megabytes:,.0f}",
            f"{tuning.seconds:.1f}",
            f"{accuracy:.1%}",
        )
        table.append((leaves, f"{leaves * each:,}", trained.stages[0].solver, *figures))
    print_table(
        ("Leaves", "Rows", "Solver", "`train` seconds", "Peak MB", "`tune` seconds", "Accuracy"), table
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("photos", "rows"))
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("-c", "--project")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.kind == "photos":
            photos(options.folder, ["-c", options.project] if options.project else [], Path(scratch))
        else:
            rows(Path(scratch))


if __name__ == "__main__":
    main()
