"""Cost against the number of labels, from none up, beside plain zero-shot and the strong baseline.

python benchmarks/few_labels.py TRAIN TEST PROJECT.yaml [PLOT.png]
"""

from __future__ import annotations

import sys
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
from cost import Baseline, mean_price
from harness import print_table
from scipy.special import softmax
from sheets import photos_of, some_of_each, write_sheet

import foresift
from foresift.evaluation.evaluation import Evaluation
from foresift.views.words import LOGIT_SCALE, VIEW, as_words, embed_texts

COUNTS = (0, 1, 2, 5, 10)


def zero_shot(result: Evaluation) -> float:
    """The cost of the five lines that anyone would write: one phrase a concept, and a softmax."""
    model = result.model
    texts = embed_texts([f"This is a photo of {as_words(leaf[-1])}." for leaf in model.leaves])
    photos = result.data.with_views([view for view in model.trained.views if view.name == VIEW]).features[
        VIEW
    ]
    labels = softmax(LOGIT_SCALE * photos @ texts.T, axis=1) > model.costs.break_even
    return float(model.costs.charge(labels, result.truth).mean())


def with_meaningless_names(train: Path, test: Path, scratch: Path) -> tuple[float, float]:
    """The cost when the names are c01, c02 and so on, and when there are no words at all."""
    codes = {
        label: f"c{number:02}"
        for number, label in enumerate(sorted({each[1] for each in photos_of(train)}), 1)
    }
    coded = [
        write_sheet(
            scratch / f"coded-{data.name}.csv", ((path, codes[label]) for path, label in photos_of(data))
        )
        for data in (train, test)
    ]
    cost = foresift.train(coded[0]).evaluate(coded[1]).cost
    with patch("foresift.training.fitting.fit.knows_words", return_value=False):
        return cost, foresift.train(coded[0]).evaluate(coded[1]).cost


def draw(path: Path, counts: list[int], curves: dict[str, list[float]]) -> None:
    from matplotlib.figure import Figure

    axes = Figure((6.4, 3.8), dpi=130, layout="constrained").subplots()
    for name, costs in curves.items():
        axes.plot(range(len(counts)), costs, "o-" if name.startswith("foresift") else "s--", label=name)
    axes.set_xticks(range(len(counts)), map(str, counts))
    axes.set(xlabel="Labels a leaf", ylabel="Cost of mistakes per photo", yscale="log")
    axes.set_yticks(ticks := (0.03, 0.05, 0.1, 0.2, 0.5, 1), map(str, ticks))
    axes.minorticks_off()
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.savefig(path)


def main(train: Path, test: Path, project: Path, plot: Path | None = None) -> None:
    warnings.filterwarnings("ignore", "The number of unique classes")  # The baseline, at one label a leaf.
    photos, rows = photos_of(train), []
    with tempfile.TemporaryDirectory() as name:
        for count in (*COUNTS, None):
            data = (
                train
                if count is None
                else write_sheet(Path(name, "few.csv"), some_of_each(photos, count))
                if count
                else None
            )
            alone = foresift.train(data, project).evaluate(test)
            helped = (
                alone if count is None else foresift.train(data, project, unlabelled=train).evaluate(test)
            )
            strong = Baseline("Strong baseline", data, test).item_costs(alone).mean() if data else np.nan
            rows.append([helped.cost, alone.cost, rows[0][2] if rows else zero_shot(alone), strong])
            if count == 0:
                thrifty = helped.model.tune(budget="70ms").evaluate(test)
        coded, wordless = with_meaningless_names(train, test, Path(name))
    counts = [*COUNTS, len(photos) // len(alone.model.leaves)]
    names = ("foresift, the other photos unlabelled", "foresift", "Plain zero-shot", "Strong baseline")
    table = [
        (count, *(f"{cost:.3f}".replace("nan", "") for cost in row))
        for count, row in zip(counts, rows, strict=True)
    ]
    print_table(("Labels a leaf", *names), table)
    print(f"No labels, budget 70ms: cost {thrifty.cost:.3f} at {mean_price(thrifty):.0f} ms.")
    print(f"Names c01, c02, ...: cost {coded:.3f}, against {wordless:.3f} with no words.")
    if plot:
        draw(plot, counts, dict(zip(names, np.transpose(rows).tolist(), strict=True)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
