"""Finding the subject, and knowing when there is none: the crop, presence, and the cut for blanks.

python benchmarks/subject.py DATA [PART...]

DATA holds forest/labels.csv, trap/early.csv and trap/later.csv. The parts are forest, names, labels and checks; all by
default. Milliseconds are the views' prices, so they do not depend on the machine or on the cache.
"""

from __future__ import annotations

import csv
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import print_table

import foresift
from foresift.model.step import classify_in_order
from foresift.review.blanks import SpreadSample
from foresift.training.tune import support
from foresift.views.cache import ViewCache

NOT_ANIMALS = ("empty", "human", "vehicle")
CHECKS, DRAWS = 150, 4


def labels_in(sheet: Path) -> dict[str, str]:
    with sheet.open(newline="") as file:
        return {str((sheet.parent / row["path"]).resolve()): row["label"] for row in csv.DictReader(file)}


@dataclass
class Sorted:
    """What a model made of a sheet's photos. Each array has one entry per photo."""

    truth: np.ndarray
    labels: list[set[str]]
    status: np.ndarray
    milliseconds: np.ndarray

    @classmethod
    def by(cls, model: foresift.Model, sheet: Path) -> Sorted:
        with closing(ViewCache()) as cache:
            verdicts = list(classify_in_order(model, model.reading.items(str(sheet)), cache=cache))
        return cls(
            np.array(list(labels_in(sheet).values())),
            [{label.rpartition("/")[2] for label in each.labels} for each in verdicts],
            np.array([each.status for each in verdicts]),
            np.array([each.trace.price for each in verdicts]) * model.trained.full_price,
        )

    @property
    def animals(self) -> np.ndarray:
        return ~np.isin(self.truth, NOT_ANIMALS)

    def cost(self, among: np.ndarray | slice = slice(None)) -> tuple[str, str]:
        costs = np.array([len(given ^ {true}) for given, true in zip(self.labels, self.truth, strict=True)])
        return f"{costs[among].mean():.3f}", f"{self.milliseconds[among].mean():.0f}"

    def blanks(self) -> list[str]:
        empty, other = np.array([(given == {"empty"}, bool(given - {"empty"})) for given in self.labels]).T
        shares = empty[self.truth == "empty"], other[self.truth == "empty"], empty[self.animals]
        return [f"{each.mean():.1%}" for each in shares]

    def dropped(self) -> list[str]:
        ignored = self.status == "ignored"
        return [f"{ignored[self.truth == 'empty'].mean():.1%}", f"{1 - ignored[self.animals].mean():.1%}"]


def names_in(*sheets: Path) -> list[str]:
    return sorted({name for sheet in sheets for name in labels_in(sheet).values()})


def nested(names: list[str]) -> dict[str, list[str] | None]:
    return {"animal": [name for name in names if name not in NOT_ANIMALS], **dict.fromkeys(NOT_ANIMALS)}


def forest(data: Path) -> None:
    sheet = data / "forest" / "labels.csv"
    models = {"Whole frame": {"views": "siglip2"}, "Defaults, with the crop": {}}
    rows = [
        (name, *Sorted.by(foresift.train(concepts=names_in(sheet), **keys), sheet).cost())
        for name, keys in models.items()
    ]
    print_table(("The forest by its names", "Cost", "ms"), rows)


def names(data: Path) -> None:
    sheets, rows = [data / "trap" / "early.csv", data / "trap" / "later.csv"], []
    for name, unlabelled in {"Names": None, "Names and `--unlabelled`": data / "trap" / "images"}.items():
        model = foresift.train(concepts=names_in(*sheets), unlabelled=unlabelled)
        results = ((sheet.stem, Sorted.by(model, sheet)) for sheet in sheets)
        rows += [(f"{name}, {stem}", *each.blanks(), *each.cost()) for stem, each in results]
    print_table(("The trap", "Blanks `empty`", "Blanks a species", "Animals `empty`", "Cost", "ms"), rows)


def promises(model: foresift.Model, recall: float, later: Path) -> list[tuple[str, ...]]:
    """The blanks dropped and the animals kept with no target, and at this recall or the highest that holds."""
    rows, found = [("No target", *Sorted.by(model, later).dropped())], support(model, "animal", least=recall)
    if not found.holds:
        rows.append((f"Recall {recall}", "refused", ""))
    if least := recall if found.holds else found.highest:
        promising = model.tune(targets={"animal": {"recall": least}})
        rows.append((f"Recall {least}", *Sorted.by(promising, later).dropped()))
    return rows


def labels(data: Path) -> None:
    early, later = data / "trap" / "early.csv", data / "trap" / "later.csv"
    model = foresift.train(early)
    result = Sorted.by(model, later)
    known, withheld = np.isin(result.truth, names_in(early)), result.status == "unfamiliar"
    print_table(
        ("Early to later", "Cost on known concepts", "ms", "New species unfamiliar", "Known unfamiliar"),
        [
            (
                "Defaults",
                *result.cost(known),
                f"{withheld[~known].mean():.1%}",
                f"{withheld[known].mean():.1%}",
            )
        ],
    )
    sorting = model.tune(concepts=nested(names_in(early)), costs={"empty": "ignore"})
    rows = promises(sorting, 0.98, later)
    print_table(("With `empty: ignore`", "Blanks dropped", "Animals kept"), rows)


def checks(data: Path) -> None:
    early, later = data / "trap" / "early.csv", data / "trap" / "later.csv"
    keys = {"concepts": nested(names_in(early, later)), "costs": {"empty": "ignore"}, "unlabelled": early}
    rows = [("No checks", *Sorted.by(foresift.train(**keys), later).dropped())]
    for draw in range(DRAWS):  # The first is the sheet that `foresift review` writes.
        sample = SpreadSample[tuple[str, str]](CHECKS, draw)
        for answer in labels_in(early).items():
            sample.offer(answer)
        figures = promises(foresift.train(sample.chosen(), **keys), 0.95, later)
        rows += [(f"Draw {draw + 1}: {name}", *shares) for name, *shares in figures]
    print_table((f"With {CHECKS} checks", "Blanks dropped", "Animals kept"), rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (forest, names, labels, checks)}
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
