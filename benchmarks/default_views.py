"""The cross-validated cost of several lists of views, at several budgets. No test photo is used.

python benchmarks/default_views.py TRAIN VIEWS [VIEWS ...]
"""

from __future__ import annotations

import sys

from harness import print_table

import foresift

BUDGETS = ("30ms", "50ms", "100ms", None)


def main(train: str, *lists: str) -> None:
    rows = []
    for views in lists:
        model = foresift.train(train, views=views)
        forecasts = [(model.tune(budget=budget) if budget else model).forecast for budget in BUDGETS]
        costs = [f"{each['cost']:.3f}" for each in forecasts]
        rows.append((views, *costs, f"{forecasts[-1]['price'] * model.trained.full_price:.0f}"))
    print_table(("Views", *(budget or "No budget" for budget in BUDGETS), "Its price, ms"), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
