"""Whether forecasts, the model's own estimate and budgets hold on data that training did not see.

python benchmarks/new_scenes.py SPORTS TRAP

SPORTS holds train/ and test/. TRAP holds early.csv and later.csv.
"""

from __future__ import annotations

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import print_table
from PIL import Image, ImageEnhance, ImageOps
from sheets import photos_of, some_of_each, write_sheet

import foresift


def altered_copies(train: Path, folder: Path) -> Path:
    """Fifteen photos a leaf, each with six copies that are mirrored, tilted, cropped and lit anew."""
    rng = np.random.default_rng(0)
    for path, label in some_of_each(photos_of(train), 15):
        (folder / label).mkdir(parents=True, exist_ok=True)
        photo = ImageOps.contain(Image.open(path).convert("RGB"), (320, 320))
        photo.save(folder / label / f"{rng.bytes(8).hex()}.jpg", quality=90)
        for _ in range(6):
            copy = (ImageOps.mirror(photo) if rng.random() < 0.5 else photo).rotate(rng.uniform(-15, 15))
            copy = ImageEnhance.Brightness(ImageOps.crop(copy, int(rng.integers(12)))).enhance(
                rng.uniform(0.8, 1.2)
            )
            copy.save(folder / label / f"{rng.bytes(8).hex()}.jpg", quality=90)
    return folder


def jittered_table(path: Path, seed: int) -> Path:
    """Random labels on rows of eight columns, each row four times with a little noise."""
    rng = np.random.default_rng(seed)
    rows = np.repeat(rng.normal(size=(200, 8)), 4, axis=0) + 0.05 * rng.normal(size=(800, 8))
    header = ",".join(["label", *(f"x{column}" for column in range(8))])
    np.savetxt(
        path, np.c_[np.repeat(rng.integers(3, size=200), 4), rows], "%g", ",", header=header, comments=""
    )
    return path


def measure(name: str, train: Path, test: Path) -> tuple[str, ...]:
    model = foresift.train(train)
    result = model.evaluate(test)
    own = np.mean([trace.expected_cost for trace in result.traces])
    costs = (model.forecast["cost"], result.cost, own)
    staged = ["", ""]
    if len(model.stages) > 1:
        last_only = replace(
            model, policy=replace(model.policy, cutoffs=np.full(len(model.stages) - 1, -np.inf))
        )
        budget = model.forecast["price"] / 2
        spent = np.mean([trace.price for trace in model.tune(budget=budget).evaluate(test).traces])
        staged = [f"{last_only.evaluate(test).cost:.3f}", f"{spent / budget:.2f}"]
    return (name, *(f"{cost:.3f}" for cost in costs), *staged)


def main(sports: Path, trap: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch, known = Path(name), {label for _, label in photos_of(trap / "early.csv")}
        later = write_sheet(
            scratch / "later.csv", (each for each in photos_of(trap / "later.csv") if each[1] in known)
        )
        rows = [
            measure("Sports", sports / "train", sports / "test"),
            measure("Trap, early to later", trap / "early.csv", later),
            measure(
                "Sports with altered copies",
                altered_copies(sports / "train", scratch / "copies"),
                sports / "test",
            ),
            measure(
                "Jittered table", jittered_table(scratch / "a.csv", 0), jittered_table(scratch / "b.csv", 1)
            ),
        ]
    forecasts = ("Forecast", "Real cost", "Own estimate")
    print_table(("Data", *forecasts, "Last stage for all", "Compute to a budget"), rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
