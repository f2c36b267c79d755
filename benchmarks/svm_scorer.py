"""The scorer's time per row on one thread, beside plain float32 products whose bits depend on the batch.

Usage: python benchmarks/svm_scorer.py
"""

from functools import partial
from timeit import repeat

import numpy as np
from svm_data import table
from threadpoolctl import threadpool_limits

from foresift.svm.scorer import Scorer, ViewScorer, snap, squared_distances

ANCHORS, COLUMNS, TASKS = 2000, 500, 43


def main():
    random = np.random.default_rng(0)
    scale = np.full(COLUMNS, (2 * COLUMNS) ** -0.5)
    anchors = snap(random.normal(size=(ANCHORS, COLUMNS)) * scale)
    coefficients = random.normal(size=(ANCHORS, TASKS)).astype(np.float32)
    scorer = Scorer((ViewScorer("view", np.zeros(COLUMNS), scale, anchors, coefficients),), np.zeros(TASKS))
    norms = np.square(anchors).sum(axis=1)

    def plain(features):
        return (
            np.exp(-squared_distances((features["view"] * scale).astype(np.float32), anchors, norms))
            @ coefficients
        )

    rows = []
    for size in (1, 16, 64):
        features = {"view": random.normal(size=(size, COLUMNS)).astype(np.float32)}
        calls = (
            partial(function, features) for function in (scorer.scores, scorer.scores_and_distances, plain)
        )
        rows.append(
            [size, *(f"{min(repeat(call, number=1, repeat=200)) / size * 1e3:.3f} ms" for call in calls)]
        )
    table(["Batch", "Scores", "Scores and distances", "Plain products"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
