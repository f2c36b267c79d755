"""Order the views into stages by their prices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from foresift.errors import UsageError, suggest
from foresift.project.schema import Project
from foresift.tree.taxonomy import fold
from foresift.views.columns import SCORES
from foresift.views.view import View

MAX_STAGES = 10
_TRIFLE = 5.0
"""Unless the project prices them, families under this many milliseconds share the first stage."""


@dataclass(frozen=True)
class Pricing:
    """Each view's share of the price of all views, and the names of the views up to each stage."""

    shares: dict[str, float]
    levels: list[list[str]]

    def of(self, names: Sequence[str]) -> float:
        return min(1.0, sum(self.shares[name] for name in names))


def price_views(views: Sequence[View], project: Project) -> Pricing:
    """Give each price level a stage. A price in the project replaces that of a view or of a family."""
    prices = {view.name: view.price for view in views}
    priced = set()
    for name, price in project.prices.items():
        named = [view for view in views if fold(name) in (fold(view.name), fold(view.family))]
        if not named:
            raise UsageError(
                f"{project.origin.place('prices', name)}: no view has that name.{suggest(name, prices)}"
            )
        prices |= {view.name: price / len(named) for view in named}
        priced.add(named[0].family)
    rank = {}
    for view in views:
        family = sum(prices[other.name] for other in views if other.family == view.family)
        cheap = view.name == SCORES or (
            view.family not in priced and family < _TRIFLE and not view.kind.tabular
        )
        rank[view.name] = 0.0 if cheap else round(family, 9)
    levels = [[name for name in rank if rank[name] <= level] for level in sorted(set(rank.values()))]
    if len(levels) > MAX_STAGES:
        raise UsageError(
            f"{project.origin.place('prices')}: {len(levels)} different prices would make as many stages; "
            f"the limit is {MAX_STAGES}. Give views of like price the same one."
        )
    total = sum(prices.values())
    return Pricing(
        {name: price / total if total else 1 / len(prices) for name, price in prices.items()}, levels
    )
