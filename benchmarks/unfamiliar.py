"""How many real photos are withheld, and how many of a concept that training lacked, or of nothing at all.

python benchmarks/unfamiliar.py TRAIN TEST [--views VIEWS] [--context TEXT] [--every N]

Each concept with 20 test photos or more is left out of training in turn, its name too. `--every 3` takes a third.
"""

from __future__ import annotations

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from harness import print_table
from sheets import photos_of, write_sheet

import foresift


def flagged(model: foresift.Model, test: Path, left_out: set[str]) -> tuple[np.ndarray, np.ndarray]:
    """Which photos are withheld: of the concepts left out, and of the others."""
    result = model.evaluate(test)
    new = np.array([truth[0][-1] in left_out for truth in result.data.truth])
    return result.statuses[new] == "unfamiliar", result.statuses[~new] == "unfamiliar"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--views")
    parser.add_argument("--context")
    parser.add_argument("--every", type=int, default=1)
    options = parser.parse_args()
    photos, counts = photos_of(options.train), Counter(label for _, label in photos_of(options.test))
    never = set(counts) - {label for _, label in photos}
    settings = {"views": options.views, "context": options.context}
    model, rounds = foresift.train(options.train, **settings), {}
    with tempfile.TemporaryDirectory() as scratch:
        for concept in sorted(
            name for name in counts if counts[name] >= 20 and name not in {"empty", *never}
        )[:: options.every]:
            sheet = write_sheet(
                Path(scratch, "fewer.csv"), (photo for photo in photos if photo[1] != concept)
            )
            rounds[concept] = flagged(foresift.train(sheet, **settings), options.test, {concept})[0]
    new, known = flagged(model, options.test, never)
    rng = np.random.default_rng(0)
    nothing = [rng.integers(0, 256, (*rng.integers(100, 700, 2), 3), dtype=np.uint8) for _ in range(10)]
    nothing += [
        np.full((240, 320, 3), colour, np.uint8) for colour in (0, 255, *rng.integers(0, 256, (8, 3)))
    ]
    flags = {
        "Known concepts": known,
        "Concepts that only the test photos have": new,
        "Each concept left out in turn": np.concatenate(list(rounds.values())),
        "Noise and blank frames": np.array([verdict.unfamiliar for verdict in model.classify(nothing)]),
    }
    print_table(
        ("Photos", "Count", "Withheld"),
        [(name, len(own), f"{own.mean():.1%}") for name, own in flags.items() if len(own)],
    )
    print(", ".join(f"{concept} {own.mean():.0%}" for concept, own in rounds.items()))


if __name__ == "__main__":
    main()
