"""Replay the labelling page's queue with the true labels, beside labels drawn at random.

    python benchmarks/label_queue.py FOLDER_OR_TABLE project.yaml [--test FOLDER_OR_TABLE] [--seeds 5]

A quarter of the data is set aside, in runs of 20 files so that bursts stay whole, and the rest is the folder to
label. With --test, all the data is the folder. The model is the page's own, on SigLIP 2 and the words, and is
retrained after every 20 answers. One answer in five is a random check: it counts as a label, and teaches only the
last model, as when one finishes.

"The folder" is the cost of what the person takes away: their labels, and the model's for the other photos. "Unseen"
is the model's cost on the photos that were set aside.
"""

from __future__ import annotations

import argparse
import logging
import time
from itertools import islice
from pathlib import Path

import numpy as np
from harness import print_table

from foresift.model.step import classify_in_order
from foresift.project.schema import Project, read_project
from foresift.review.learner import quick_model
from foresift.review.queue import RANDOM_EVERY, choose_queue, unit_rows, with_checks
from foresift.review.rehearsal import MOST_FILES, decided, undecided
from foresift.sources.item import Example
from foresift.sources.kinds import PICTURES, Reading
from foresift.training.data.dataset import read_dataset
from foresift.training.data.labels import mark_leaves, match_labels
from foresift.views.catalogue import choose_views
from foresift.views.store import VectorStore

VIEWS = choose_views(["siglip2"], PICTURES)
READING = Reading(PICTURES, VIEWS[0].size)
ROUND = 20
RUN = 20


class Replay:
    """`folder` is in a random order, as the page's sample is."""

    def __init__(
        self, photos: list[Example], test: list[Example] | None, project: Project, seed: int
    ) -> None:
        rng, self.store = np.random.default_rng(seed), VectorStore()
        aside = np.repeat(rng.permutation(len(photos) // RUN + 1) % 4 == 0, RUN)[: len(photos)] & (
            test is None
        )
        self.folder = [photos[row] for row in rng.permutation(np.flatnonzero(~aside))]
        self.unseen = test or [photos[row] for row in np.flatnonzero(aside)]
        self.project, self.items = project, [each.item for each in self.folder]
        self.features = lambda items: self.store.features(items, READING)

    def train(self, answered: list[int]):
        taught = [self.folder[row] for row in answered]
        model = quick_model(
            taught, self.items[:MOST_FILES], VIEWS, READING, self.store, undecided(self.project)
        )
        return decided(model, self.project)[0]

    def queue(self, labels: int) -> list[int]:
        rows, numbers = unit_rows(VIEWS, self.features(self.items).take(VIEWS)[1]), np.arange(len(self.items))
        checks, answered = iter(numbers[::RANDOM_EVERY].tolist()), []
        while len(answered) < labels:
            taught = [row for row in answered if row % RANDOM_EVERY]
            free = np.setdiff1d(numbers[numbers % RANDOM_EVERY > 0], taught)
            verdicts = classify_in_order(
                self.train(taught), [self.items[row] for row in free], features=self.features
            )
            picks = free[choose_queue(rows[free], list(verdicts), rows[taught], ROUND)].tolist()
            answered += islice(with_checks(iter(picks), checks), ROUND)
        return answered

    def costs(self, answered: list[int]) -> tuple[float, float]:
        """The cost per photo of the folder, and of the unseen photos."""
        model = self.train(answered)

        def charges(photos: list[Example]) -> np.ndarray:
            verdicts = classify_in_order(model, [each.item for each in photos], features=self.features)
            given = np.array([[name in verdict.labels for name in model.tree.leaves] for verdict in verdicts])
            return model.costs.charge(given, mark_leaves(match_labels(photos, model.taxonomy), model.leaves))

        own = charges(self.folder)
        own[answered] = 0
        return own.mean(), charges(self.unseen).mean()


def read_photos(data: Path, project: Project) -> list[Example]:
    """Those that can be read. Their views are then in the store."""
    examples, store = read_dataset([data], project).examples, VectorStore()
    return [each for each in examples if store.features([each.item], READING).take(VIEWS)[0]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("project", type=Path)
    parser.add_argument("--test", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    project = read_project(arguments.project)
    photos = read_photos(arguments.data, project)
    test = arguments.test and read_photos(arguments.test, project)
    costs: dict[str, list[tuple[float, float]]] = {}
    for seed in range(arguments.seeds):
        replay = Replay(photos, test, project, seed)
        queue = replay.queue(100)
        ways = {"None": [], "100 at random": range(100), "200 at random": range(200)}
        for name, answered in (ways | {"60 from the queue": queue[:60], "100 from the queue": queue}).items():
            costs.setdefault(name, []).append(replay.costs(list(answered)))

    def cells(runs: list[tuple[float, float]]) -> list[str]:
        errors = np.std(runs, axis=0) / np.sqrt(max(1, len(runs) - 1))
        return [
            f"{mean:.3f} ± {error:.3f}" for mean, error in zip(np.mean(runs, axis=0), errors, strict=True)
        ]

    print_table(["Labels", "The folder", "Unseen"], [[name, *cells(runs)] for name, runs in costs.items()])
    print(f"Mean and standard error over {arguments.seeds} seeds; {time.process_time():.0f} CPU seconds.")


if __name__ == "__main__":
    main()
