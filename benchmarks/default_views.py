"""The cross-validated cost of several lists of views, at several budgets. No test photo is used.

python benchmarks/default_views.py TRAIN PROJECT.yaml VIEWS [VIEWS ...]
"""

from __future__ import annotations

import sys

from harness import print_table

import foresift

BUDGETS = ("20ms", "30ms", "40ms", "70ms", "100ms", None)


def main(train: str, project: str, *lists: str) -> None:
    rows = []
    for views in lists:
        model = foresift.train(train, project, views=views)
        forecasts = [model.tune(budget=budget).forecast for budget in BUDGETS]
        costs = [f"{each['cost']:.3f}" for each in forecasts]
        rows.append((views, *costs, f"{forecasts[-1]['price'] * model.trained.full_price:.0f}"))
    print_table(("Views", *(budget or "No budget" for budget in BUDGETS), "Its price, ms"), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
