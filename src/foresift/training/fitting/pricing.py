"""Order the views into stages by their prices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from foresift.errors import UsageError
from foresift.project.meaning import price_shares, priced_views, view_prices
from foresift.project.schema import Project
from foresift.views.backbones.backbone import BackboneView
from foresift.views.backbones.siglip2 import SIGLIP2, SIGLIP2_MERGED
from foresift.views.columns import SCORES
from foresift.views.subject.crop import SubjectView
from foresift.views.subject.presence import PRESENCE
from foresift.views.view import View, with_inputs

MAX_STAGES = 10
DEAR = 50.0
"""From this many milliseconds a built-in view counts as a large network, and is computed for as few items as
possible."""
_DETOUR = 0.15
"""Items may skip a middle level whose own views cost at least this share of what the last level adds."""
TRIFLE = 5.0
"""Unless the project prices them, families under this many milliseconds share the first stage."""


@dataclass(frozen=True)
class Pricing:
    """Each view's fraction of `full_price`, the price of all views, and the names of the views up to each stage.

    `needs` names all that must be computed for each view, itself included.
    """

    fractions: dict[str, float]
    full_price: float
    levels: list[list[str]]
    tabular: bool
    needs: dict[str, list[str]]

    @property
    def groups(self) -> list[list[str]]:
        """The views that each level adds to the one before."""
        pairs = zip([[], *self.levels], self.levels, strict=False)
        return [[name for name in level if name not in before] for before, level in pairs]

    @property
    def comparable(self) -> list[list[str]]:
        """The sets of views in which items are compared, the dearest last. A table's columns are all one set."""
        groups = [[name for name in group if name != PRESENCE] for group in self.groups]
        return [self.levels[-1]] if self.tabular else groups

    @property
    def direct(self) -> list[str]:
        """The views of a last stage to which items can go straight, without the dear ones between."""
        least = _DETOUR * self.of(self.groups[-1])
        needed = {each for names in self.needs.values() for each in names[:-1]}
        dear = (group for group in self.groups[1:-1] if self.of(group) >= least and needed.isdisjoint(group))
        skipped = {name for group in dear for name in group}
        return [name for name in self.levels[-1] if name not in skipped]

    @property
    def candidates(self) -> list[list[str]]:
        """The sets of views to fit a stage on."""
        return self.levels + ([self.direct] if self.direct != self.levels[-1] else [])

    def of(self, names: Sequence[str]) -> float:
        paid = dict.fromkeys(each for name in names for each in self.needs[name])
        return min(1.0, sum(self.fractions[name] for name in paid))


def prior_say(view: View) -> float | None:
    """The weight that a built-in picture view starts with among others; None for a view of unknown strength.

    Weak views learn the place, and folds that all share one place reward them for it. So the weight follows the
    network's size instead: DINOv2 gets an eighth beside SigLIP 2, and colour and texture get nothing beside a
    network. See benchmarks/transfer.py.
    """
    if isinstance(view, BackboneView | SubjectView):
        return view.price**2
    return 1.0 if view.family == "classic" else None


def price_views(views: Sequence[View], project: Project) -> Pricing:
    """Sort the views into levels of rising price, each of which can become a stage.

    A price in the project replaces that of a view or of a family.
    """
    prices = view_prices(views, project)
    priced = {priced_views(name, views, project)[0].family for name in project.prices}
    rank = {}
    for view in views:
        family = sum(prices[other.name] for other in views if other.family == view.family)
        cheap = view.name == SCORES or (
            view.family not in priced and family < TRIFLE and not view.kind.tabular
        )
        rank[view.name] = 0.0 if cheap else round(family, 9)
    needs = {view.name: [each.name for each in with_inputs([view])] for view in views}
    rank = {name: max(rank[each] for each in needs[name]) for name in rank}
    quick, full = SIGLIP2_MERGED.name, SIGLIP2.name
    if twins := rank.get(quick, math.inf) < rank.get(full, -math.inf):
        # The merged form serves its own stage alone. Another dear network would cost as much and know less, so that
        # one joins the full form instead. See benchmarks/default_views.py.
        joining = {view.name for view in views if view.price >= DEAR and rank[view.name] < rank[full]} - {
            quick
        }
        rank |= {name: max(rank[name], rank[full]) for name in rank if joining & set(needs[name])}
    levels = [
        [
            name
            for name in rank
            if rank[name] <= level and not (twins and name == quick and level >= rank[full])
        ]
        for level in sorted(set(rank.values()))
    ]
    if len(levels) > MAX_STAGES:
        raise UsageError(
            f"{project.place('prices')}: {len(levels)} different prices would make as many stages; "
            f"the limit is {MAX_STAGES}. Give views of like price the same one."
        )
    return Pricing(price_shares(prices), sum(prices.values()), levels, views[0].kind.tabular, needs)
