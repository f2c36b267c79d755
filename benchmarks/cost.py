"""The cost of mistakes: foresift beside the flat and the strong baseline, on two labelled folders or tables.

python benchmarks/cost.py TRAIN TEST [PROJECT.yaml[@BUDGET] ...]

The baselines' embeddings are kept in foresift's view cache. Where TEST has concepts that TRAIN lacks, a second table
counts only the photos of known concepts.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import flat_baseline
import numpy as np
from harness import print_table

import foresift
from foresift.cores import map_on_threads
from foresift.evaluation.evaluation import Evaluation
from foresift.sources.item import Example, Item
from foresift.sources.kinds import PICTURES, Reading
from foresift.sources.labelled import read_labelled
from foresift.views.cache import ViewCache
from foresift.views.catalogue import built_in_views
from foresift.views.features import Features


class Baseline:
    """A baseline that is fitted to `train`, and has judged the photos of `test`."""

    def __init__(self, name: str, train: Path, test: Path) -> None:
        network, self._width = flat_baseline.NETWORKS[name]
        self._view = built_in_views()[network]
        taught = self._embed(read_labelled(train).examples)
        labels = ["/".join(example.labels[0]) for example, _ in taught]
        self.head = flat_baseline.fit_head(np.array([vector for _, vector in taught]), labels)
        self._probabilities = {
            example.item.id: flat_baseline.probabilities(self.head, vector)
            for example, vector in self._embed(read_labelled(test).examples)
        }

    def item_costs(self, result: Evaluation) -> np.ndarray:
        """What the baseline is charged for each item of an evaluation, at that model's costs."""
        probabilities = np.zeros(result.truth.shape)
        known = [self._probabilities[example.item.id] for example in result.data.examples]
        probabilities[:, self._leaves(result)] = known
        return result.costs.charge(probabilities > result.costs.break_even, result.truth)

    def known(self, result: Evaluation) -> np.ndarray:
        """Which items of an evaluation are of a concept that has training photos."""
        return result.truth[:, self._leaves(result)].any(axis=1)

    def _leaves(self, result: Evaluation) -> list[int]:
        return [result.leaf_concepts.index(result.model.taxonomy.find(name)) for name in self.head["classes"]]

    def _embed(self, examples: Sequence[Example]) -> list[tuple[Example, np.ndarray]]:
        """Give the examples that can be read, with their embeddings."""
        with closing(ViewCache()) as cache:
            vectors = map_on_threads(partial(self._cached, cache), [example.item for example in examples])
            return [pair for pair in zip(examples, vectors, strict=True) if pair[1] is not None]

    def _cached(self, cache: ViewCache, item: Item) -> np.ndarray | None:
        view = self._view
        good, features = Features([item], Reading(PICTURES, view.size), cache).take([view])
        return features[view.name][0, : self._width] if good else None


def mean_price(result: Evaluation) -> float:
    """The mean price of an evaluation's items, in milliseconds."""
    return float(np.mean([trace.price for trace in result.traces])) * result.model.trained.full_price


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("projects", nargs="*", default=[""])
    options = parser.parse_args()

    baselines = [Baseline(name, options.train, options.test) for name in flat_baseline.NETWORKS]
    trained = foresift.train(options.train, options.projects[0].partition("@")[0] or None)
    tables: dict[str, list[tuple[str, ...]]] = {"All photos": [], "Photos of known concepts": []}
    for entry in options.projects:
        project, _, budget = entry.partition("@")
        model = trained.tune(project or None, **({"budget": budget} if budget else {}))
        result = model.evaluate(options.test)
        costs = np.array([*(baseline.item_costs(result) for baseline in baselines), result.item_costs])
        known = baselines[0].known(result)
        for table, rows in zip(
            tables.values(), [slice(None)] if known.all() else [slice(None), known], strict=False
        ):
            flat, strong, own = costs[:, rows].mean(axis=1)
            table.append(
                (
                    Path(project).name or "none",
                    budget or "none",
                    *(f"{cost:.3f}" for cost in (flat, strong, own, model.forecast["cost"])),
                    *(f"{own / peer:.2f}" for peer in (flat, strong)),
                    f"{mean_price(result):.0f}",
                    f"{np.mean(result.statuses[rows] == 'unfamiliar'):.1%}",
                )
            )
    for title, table in tables.items():
        if table:
            print(f"{title}:\n")
            figures = (
                "Flat",
                "Strong",
                "foresift",
                "Forecast",
                "To flat",
                "To strong",
                "Price, ms",
                "Withheld",
            )
            print_table(("Project", "Budget", *figures), table)


if __name__ == "__main__":
    main()
