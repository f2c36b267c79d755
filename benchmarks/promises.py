"""How often a promised target is broken, where items come in uneven visits, clips and groups.

python benchmarks/promises.py [TRIALS]

Each trial trains on a table of given scores and asks for a target at confidence 0.9. If that is refused, it takes what
the refusal offers. The promise is then held against a million new items.
"""

from __future__ import annotations

import logging
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.special import expit

import foresift
from foresift.model.decision import believe, decide
from foresift.training.data.dataset import Dataset
from foresift.tuning.targets import UnreachableTarget
from foresift.views.columns import SCORES
from foresift.views.view import View


@dataclass(frozen=True)
class World:
    """`count` clusters of foxes and as many of dogs, with sizes around `size`. Two share a `site`.

    `uneven` is the spread of the log sizes, and `alike` the share of the noise that a cluster has in common. In the
    share `hidden` of the clusters, the animal looks just like the other.
    """

    name: str
    kind: str | None
    count: int
    size: float
    uneven: float
    alike: float
    hidden: float
    measure: str
    least: float
    apart: float = 3.0

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each item's cluster, whether it is a fox, and its score."""
        sizes = np.maximum(np.rint(self.size * rng.lognormal(0, self.uneven, 2 * count)), 1).astype(int)
        cluster = np.repeat(np.arange(2 * count), sizes)
        noise = np.sqrt(self.alike) * rng.normal(size=2 * count)[cluster]
        noise += np.sqrt(1 - self.alike) * rng.normal(size=len(cluster))
        fox, hidden = cluster % 2 == 0, (rng.random(2 * count) < self.hidden)[cluster]
        return cluster, fox, expit(noise + self.apart * ((fox ^ hidden) - 0.5))

    def write(self, path: Path, seed: int) -> Path:
        cluster, fox, score = self.draw(self.count, np.random.default_rng(seed))
        columns = {"label": np.where(fox, "fox", "dog"), "score:fox": score.astype(str)}
        names = np.char.add("c", (cluster // 2 if self.kind == "site" else cluster).astype(str))
        columns |= {"sequence" if self.kind == "visit" else "group": names} if self.kind else {}
        path.write_text("\n".join(map(",".join, [columns, *zip(*columns.values(), strict=True)])))
        return path


WORLDS = (
    World("Independent rows", None, 300, 1, 0, 0, 0, "recall", 0.95),
    World("24 visits of 5, 6% hidden", "visit", 24, 5, 0, 0, 0.06, "recall", 0.98, 7),
    World("60 uneven visits, 3% hidden", "visit", 60, 4, 0.8, 0.3, 0.03, "recall", 0.98, 7),
    World("60 uneven visits", "visit", 60, 4, 0.8, 0.8, 0, "recall", 0.95),
    World("60 uneven visits", "visit", 60, 4, 0.8, 0.8, 0, "precision", 0.95),
    World("40 uneven clips, 6% hidden", "clip", 40, 10, 0.8, 0.8, 0.06, "recall", 0.95, 5),
    World("8 groups of 25", "group", 8, 25, 0, 0.9, 0, "recall", 0.95),
    World("30 uneven groups", "group", 30, 12, 1.0, 0.6, 0, "recall", 0.9),
    World("30 uneven groups", "group", 30, 12, 1.0, 0.6, 0, "precision", 0.9),
    World("30 uneven groups, 6% hidden", "group", 30, 12, 1.0, 0.2, 0.06, "recall", 0.95, 6),
    World("3 uneven sites", "site", 3, 200, 0.5, 0.25, 0, "recall", 0.95),
    World("5 uneven sites", "site", 5, 120, 0.5, 0.25, 0, "recall", 0.95),
    World("5 sites that do not differ", "site", 5, 120, 0.5, 0, 0, "recall", 0.95),
)


def as_clips(data: Dataset, views: Sequence[View]) -> Dataset:
    """Make each group the frames of one clip, which no table can state."""
    examples = [replace(each, group=None, shot=each.group) for each in data.examples]
    return replace(data, examples=examples).with_views(views)


def trials(world: World, count: int, folder: Path, items: int = 1_000_000) -> np.ndarray:
    """For each trial, the rate that was promised and the one reached (count, 2); NaN if none was promised."""
    _, fox, score = world.draw(int(items / 2 / world.size), np.random.default_rng(2**31))
    # The decision depends on the score alone, so items of like score are judged once.
    parts = np.array_split(np.argsort(score), 2000)
    scores, foxes, sizes = np.array([(score[part].mean(), fox[part].sum(), len(part)) for part in parts]).T
    extract = as_clips if world.kind == "clip" else None
    results = np.full((count, 2), np.nan)
    for seed in range(count):
        model = foresift.train(world.write(folder / "train.csv", seed), extract=extract, workers=1)
        least: float | None = world.least
        try:
            model = model.tune(targets={"fox": {world.measure: least}})
        except UnreachableTarget as refusal:
            if (least := refusal.support.highest) is None:
                continue
            model = model.tune(targets={"fox": {world.measure: least}})
        beliefs = believe(model.trained, model.policy, 0, *model.stages[0].score({SCORES: scores[:, None]}))
        given = decide(model.trained, model.costs, model.policy, beliefs).labels[
            :, model.tree.leaves.index("fox")
        ]
        results[seed] = (
            least,
            foxes[given].sum() / (foxes if world.measure == "recall" else sizes[given]).sum(),
        )
    return results


def main(count: int = 200) -> None:
    from harness import print_table

    logging.disable(logging.WARNING)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for world in WORLDS:
            promised, reached = trials(world, count, Path(folder)).T
            shares = (np.mean(promised == world.least), np.mean(reached < promised))
            means = (f"{np.nanmean(each):.3f}" for each in (promised, reached))
            rows.append(
                (world.name, f"{world.measure} {world.least}", *(f"{each:.1%}" for each in shares), *means)
            )
    print_table(("Items", "Target", "Accepted", "Broken", "Mean promise", "Mean reached"), rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
