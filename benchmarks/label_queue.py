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
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from harness import print_table

from foresift.model.model import Model
from foresift.project.schema import Project, read_project
from foresift.review.labels import Label
from foresift.review.learner import UNLABELLED, expected_costs, judge, train_known
from foresift.review.pool import Known, stack
from foresift.review.queue import RANDOM_EVERY, choose_queue, is_random_turn, unit_rows
from foresift.sources.kinds import PICTURES, Reading
from foresift.training.data.dataset import read_dataset
from foresift.training.data.labels import mark_leaves
from foresift.views.catalogue import choose_views

VIEWS = choose_views(["siglip2"], PICTURES)
READING = Reading(PICTURES, VIEWS[0].size)
ROUND = 20
RUN = 20

Photo = tuple[Known, Label]


def read_photos(data: Path, project: Project) -> list[Photo]:
    found = replace(read_dataset([data], project), reading=READING).with_views(VIEWS)
    rows = zip(found.examples, found.digests, found.features["siglip2"], found.truth, strict=True)
    return [
        (Known(example.item, digest, {"siglip2": row}), Label(example.item, truth, "queue"))
        for example, digest, row, truth in rows
    ]


@dataclass
class Replay:
    """`folder` is in a random order, as the page's sample is."""

    folder: list[Photo]
    unseen: list[Photo]
    project: Project

    def train(self, answered: list[int]) -> Model:
        unlabelled = [known for known, _ in self.folder[:UNLABELLED]]
        return train_known([self.folder[row] for row in answered], unlabelled, VIEWS, READING, self.project)

    def queue(self, labels: int) -> list[int]:
        known = [each for each, _ in self.folder]
        rows, reserved = unit_rows(VIEWS, stack(known, VIEWS)), np.arange(len(known)) % RANDOM_EVERY == 0
        checks, taught, answered = iter(np.flatnonzero(reserved).tolist()), [], []
        while len(answered) < labels:
            model, done = self.train(taught), np.isin(np.arange(len(known)), taught)
            costs = expected_costs(judge(model, known))
            picks = iter(choose_queue(rows, costs, done, ~done & ~reserved, ROUND))
            for turn in range(ROUND):
                answered.append(next(checks if is_random_turn(turn) else picks))
                taught += [] if is_random_turn(turn) else answered[-1:]
        return answered

    def costs(self, answered: list[int]) -> tuple[float, float]:
        """The cost per photo of the folder, and of the unseen photos."""
        model = self.train(answered)
        own = charges(model, self.folder)
        own[answered] = 0
        return own.mean(), charges(model, self.unseen).mean()


def charges(model: Model, photos: list[Photo]) -> np.ndarray:
    verdicts = judge(model, [known for known, _ in photos])
    given = np.array([[name in verdict.labels for name in model.tree.leaves] for verdict in verdicts])
    return model.costs.charge(given, mark_leaves([label.concepts for _, label in photos], model.leaves))


def replay_of(photos: list[Photo], test: list[Photo] | None, project: Project, seed: int) -> Replay:
    rng = np.random.default_rng(seed)
    aside = np.repeat(rng.permutation(len(photos) // RUN + 1) % 4 == 0, RUN)[: len(photos)] & (test is None)
    folder = [photos[row] for row in rng.permutation(np.flatnonzero(~aside))]
    return Replay(folder, test or [photos[row] for row in np.flatnonzero(aside)], project)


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
        replay = replay_of(photos, test, project, seed)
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
