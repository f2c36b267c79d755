"""How near steering brings the compute to a budget, and what that does to the cost, beside fixed cut-offs.

python benchmarks/stream_budget.py MODEL TEST [BUDGET...]

The labelled TEST items are run in their own order and shuffled, all of them and the first 300. They go through
the ordered step as in `run`, with their views read from the cache. Each photo is judged alone.
"""

from __future__ import annotations

import sys
from dataclasses import replace

import numpy as np
from harness import print_table

import foresift
from foresift.evaluation.evaluation import Evaluation
from foresift.model.step import classify_in_order
from foresift.model.verdict import Verdict
from foresift.views.cache import ViewCache


def figures(test: Evaluation, order: np.ndarray, verdicts: list[Verdict]) -> tuple[str, str]:
    """The mean compute and cost."""
    cost = replace(test, verdicts=verdicts, data=test.data[order]).item_costs.mean()
    return (
        f"{np.mean([verdict.trace.price for verdict in verdicts]) * test.model.trained.full_price:.0f} ms",
        f"{cost:.3f}",
    )


def main(model_file: str, data: str, *budgets: str) -> None:
    test, cache, rows = foresift.load(model_file).evaluate(data), ViewCache(), []
    orders = {
        "Own order": np.arange(test.items),
        "Shuffled": np.random.default_rng(0).permutation(test.items),
    }
    for budget in budgets or ("30ms", "50ms"):
        model = test.model.tune(budget=budget)
        model = replace(model, trained=replace(model.trained, pooling=None))
        for name, order in orders.items():
            items = [test.data.examples[index].item for index in order]
            both = (
                model.classify_batch(items, cache=cache),
                list(classify_in_order(model, items, cache=cache)),
            )
            for count in (300, len(items)):
                fixed, held = (figures(test, order[:count], verdicts[:count]) for verdicts in both)
                rows.append((budget, name, count, fixed[0], held[0], fixed[1], held[1]))
    headings = (
        "Budget",
        "Stream",
        "Items",
        "Compute, fixed",
        "Compute, steered",
        "Cost, fixed",
        "Cost, steered",
    )
    print_table(headings, rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
