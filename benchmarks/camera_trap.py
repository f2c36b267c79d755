"""A camera trap's later months: species that only words give, and dropping the blanks.

python benchmarks/camera_trap.py EARLY.csv LATER.csv PROJECT.yaml

The project has the concepts `animal` and `empty`, and names every species of both sheets.
"""

from __future__ import annotations

import sys
from unittest.mock import patch

import numpy as np
from cost import mean_price
from harness import print_table

import foresift
from foresift.evaluation.evaluation import Evaluation
from foresift.training.tune import support


def by_words(result: Evaluation, taught: set[tuple[str, ...]]) -> tuple[str, ...]:
    known = np.array([leaf in taught for leaf in result.leaf_concepts])
    new = result.truth[:, ~known]
    recall = (result.labels[:, ~known] & new).sum() / new.sum()
    return f"{result.cost:.3f}", f"{result.item_costs[~new.any(axis=1)].mean():.3f}", f"{recall:.2f}"


def by_status(result: Evaluation, taught: set[tuple[str, ...]]) -> tuple[str, ...]:
    """The animals lost, of known and of new species, other wanted photos lost, blanks dropped, and the price."""
    leaves = [result.leaf_concepts[leaf] for leaf in result.truth.argmax(axis=1)]
    blank = ~result.truth[:, result.costs.wanted].any(axis=1)
    known, animal = np.array([(leaf in taught, leaf[0] == "animal") for leaf in leaves]).T
    kinds = (animal & known, ~known, known & ~animal & ~blank, blank)
    counts = (f"{np.sum(result.statuses[kind] == 'ignored')} of {kind.sum()}" for kind in kinds)
    return *counts, f"{mean_price(result):.0f}"


def with_highest_recall(model: foresift.Model) -> tuple[float, foresift.Model]:
    least = min(support(model, "animal", least=0.98).highest or 0, 0.98)
    return least, model.tune(targets={"animal": {"recall": least}})


def main(early: str, later: str, project: str) -> None:
    model = foresift.train(early, project)
    with patch("foresift.training.fitting.fit.knows_words", return_value=False):
        wordless = foresift.train(early, project)
    models = {"With words": model, "Without": wordless}
    rows = [(name, *by_words(each.evaluate(later), set(wordless.leaves))) for name, each in models.items()]
    print_table(("Model", "Cost", "On known concepts", "Recall of the new species"), rows)

    taught, rows = set(wordless.leaves), []
    for views, each in (("Default", model), ("Classic", foresift.train(early, project, views="classic"))):
        sorting = each.tune(costs={"empty": "ignore"})
        least, promised = with_highest_recall(sorting)
        rows.append((views, "None", *by_status(sorting.evaluate(later), taught)))
        rows.append((views, f"{least:g}", *by_status(promised.evaluate(later), taught)))
    lost = ("Known animals lost", "New species lost", "Others lost", "Blanks dropped", "Price, ms")
    print_table(("Views", "Recall of `animal`", *lost), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
