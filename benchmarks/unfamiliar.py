"""How many real photos are withheld, and how many off-topic inputs are flagged.

python benchmarks/unfamiliar.py MODEL TEST OFF_TOPIC_FOLDER
"""

from __future__ import annotations

import sys

import numpy as np
from harness import print_table

import foresift


def main(model_file: str, test: str, off_topic: str) -> None:
    rng = np.random.default_rng(0)
    shapes = [(*rng.integers(100, 700, 2), 3) for _ in range(10)]
    noise = [rng.integers(0, 256, shape, dtype=np.uint8) for shape in shapes]
    noise += [rng.normal(128, rng.uniform(10, 60), shape).clip(0, 255).astype(np.uint8) for shape in shapes]
    blank = [
        np.full((240, 320, 3), colour, np.uint8) for colour in (0, 128, 255, *rng.integers(0, 256, (17, 3)))
    ]
    rows = []
    for budget in (None, 0.45):
        model = foresift.load(model_file).tune(budget=budget)
        result = model.evaluate(test)
        flags = [
            [verdict.unfamiliar for verdict in model.classify(each)] for each in (noise, blank, off_topic)
        ]
        withheld = f"{result.to_dict()['unfamiliar'] / result.items:.1%}"
        rows.append((budget or "none", withheld, *(f"{sum(each)} of {len(each)}" for each in flags)))
    print_table(("Budget", "Test photos withheld", "Noise flagged", "Blank frames", "Off-topic photos"), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
