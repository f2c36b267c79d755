"""The cost of `--adapt` beside fixed thresholds, on streams drawn from labelled photos.

python benchmarks/drift.py MODEL TEST [TRIALS]

Each stream has 1,000 items in the test folder's shares. Then three concepts, drawn at random, become 80% of it;
the cost is counted over items 1,000 to 3,000 after that. Items go through the adapter and `classify_batch` as
in `run`, with their views read from the cache.
"""

from __future__ import annotations

import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
from harness import print_table

import foresift
from foresift.evaluation.evaluation import Evaluation
from foresift.stream.adapting import PERIOD, Adapter
from foresift.views.cache import ViewCache


def adapted_costs(fixed: Evaluation, stream: np.ndarray) -> np.ndarray:
    model, verdicts = fixed.model, []
    adapter = Adapter(model)
    with closing(ViewCache()) as cache:
        for start in range(0, len(stream), PERIOD):
            items = [
                replace(fixed.data.examples[stream[i]].item, id=str(i)) for i in range(start, start + PERIOD)
            ]
            for verdict in model.classify_batch(items, adapter.policy, cache=cache):
                adapter.observe(verdict)
                verdicts.append(verdict)
            adapter.turn()
    return replace(fixed, verdicts=verdicts, data=fixed.data[stream]).item_costs


def main(model_file: str, test: str, trials: str = "10") -> None:
    fixed = foresift.load(model_file).evaluate(test, thorough=True)
    rng, rows, names = np.random.default_rng(0), [], fixed.model.tree.leaves
    totals = np.zeros(2)
    for trial in range(int(trials) + 1):
        common = rng.choice(len(names), 3, replace=False)
        chosen = fixed.truth[:, common].any(axis=1)
        shares = np.where(chosen, 0.8 / chosen.sum(), 0.2 / (~chosen).sum()) if trial else None
        stream = np.r_[rng.choice(fixed.items, 1000), rng.choice(fixed.items, 3000, p=shares)]
        costs = np.array([fixed.item_costs[stream][2000:].mean(), adapted_costs(fixed, stream)[2000:].mean()])
        totals += costs * bool(trial)
        rows.append((", ".join(names[leaf] for leaf in common) if trial else "Steady stream", *costs))
    rows.append(("Mean of the changed streams", *totals / int(trials)))
    table = [
        (name, f"{before:.3f}", f"{after:.3f}", f"{after / before - 1:+.0%}") for name, before, after in rows
    ]
    print_table(("Common concepts", "Fixed", "`--adapt`", "Change"), table)


if __name__ == "__main__":
    main(*sys.argv[1:])
