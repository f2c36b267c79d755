"""A camera trap's later months: species that only words give, and dropping the blanks.

python benchmarks/camera_trap.py EARLY.csv LATER.csv PROJECT.yaml

The project has the concepts `animal` and `empty`, and names every species of both sheets.
"""

from __future__ import annotations

import sys
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from harness import print_table

import foresift
from foresift.evaluation.evaluation import Evaluation


def by_words(result: Evaluation, taught: set[tuple[str, ...]]) -> tuple[str, ...]:
    known = np.array([leaf in taught for leaf in result.leaf_concepts])
    new = result.truth[:, ~known]
    recall = (result.labels[:, ~known] & new).sum() / new.sum()
    return f"{result.cost:.3f}", f"{result.item_costs[~new.any(axis=1)].mean():.3f}", f"{recall:.2f}"


def by_status(result: Evaluation) -> tuple[str, ...]:
    species = np.array([leaf[0] == "animal" for leaf in result.leaf_concepts])
    animals, blanks = result.truth[:, species].any(axis=1), result.truth[:, ~result.costs.wanted].any(axis=1)
    dropped, given = result.statuses == "ignored", result.labels[:, species]
    precision = (given & result.truth[:, species]).sum() / given.sum()
    return tuple(f"{share:.1%}" for share in (1 - dropped[animals].mean(), dropped[blanks].mean(), precision))


def main(early: str, later: str, project: str) -> None:
    model = foresift.train(early, project)
    with patch("foresift.training.fitting.fit.knows_words", return_value=False):
        wordless = foresift.train(early, project)
    models = {"With words": model, "Without": wordless}
    rows = [(name, *by_words(each.evaluate(later), set(wordless.leaves))) for name, each in models.items()]
    print_table(("Model", "Cost", "On known concepts", "Recall of the new species"), rows)

    sorting, target = model.tune(costs={"empty": "ignore"}), {"animal": {"recall": 0.98}}
    models = {
        "No target": sorting,
        "`animal: {recall: 0.98}`": sorting.tune(targets=target),
        "The same, each photo alone": replace(sorting, trained=replace(model.trained, pooling=None)).tune(
            targets=target
        ),
    }
    rows = [(name, *by_status(each.evaluate(later))) for name, each in models.items()]
    print_table(("With `empty: ignore`", "Animals kept", "Blanks dropped", "Precision of species"), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
