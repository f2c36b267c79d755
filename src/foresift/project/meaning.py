"""What a project's settings mean for the leaves of a tree, and for the views."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from foresift.errors import UsageError, suggest
from foresift.project.schema import Project
from foresift.tree import NONE, Concept, Costs, Taxonomy
from foresift.tree.taxonomy import fold
from foresift.tuning.targets import WANTED, Target
from foresift.views.view import View

T = TypeVar("T")
EMPTY_NAMES = ("empty", "blank", "nothing")


def stated_concept(key: str, name: str, taxonomy: Taxonomy, place: str) -> Concept:
    """The concept that a name under a project's key means. `default` costs and the `wanted` target mean the top."""
    is_free = key == "targets" and WANTED not in taxonomy.names
    top = "default" if key == "costs" else WANTED if is_free else None
    return () if fold(name) == top else taxonomy.find(name, place)


def _by_concept(project: Project, key: str, stated: Mapping[str, T], taxonomy: Taxonomy) -> dict[Concept, T]:
    found: dict[Concept, T] = {}
    for name, value in stated.items():
        place = project.place(key, name)
        concept = stated_concept(key, name, taxonomy, place)
        if concept in found:
            raise UsageError(f"{place}: {taxonomy.name(concept)!r} is given twice. Keep one.")
        found[concept] = value
    return found


def leaf_costs(project: Project, taxonomy: Taxonomy, leaves: Sequence[Concept]) -> Costs:
    """Hand costs down the taxonomy; the nearest statement wins."""
    rules = _by_concept(project, "costs", project.costs, taxonomy)
    costs = Costs.uniform(len(leaves))
    for index, leaf in enumerate(leaves):
        ignored = False
        for depth in range(len(leaf) + 1):
            if (rule := rules.get(leaf[:depth])) is None:
                continue
            ignored = rule.ignore
            if rule.miss is not None:
                costs.miss[index] = rule.miss
            if rule.false_alarm is not None:
                costs.false_alarm[index] = rule.false_alarm
        if ignored or leaf == NONE:
            costs.miss[index] = costs.false_alarm[index] = 0.0
    if not costs.wanted.any():
        raise UsageError(f"{project.place('costs')}: every leaf is ignored. Give at least one a cost.")
    return costs


def leaf_shares(
    project: Project, taxonomy: Taxonomy, leaves: Sequence[Concept], counts: np.ndarray
) -> np.ndarray:
    """Each leaf's share of the stream. What is not stated is divided as in the training data."""
    stated = _by_concept(project, "shares", project.shares, taxonomy)

    def owner(concept: Concept) -> Concept:
        """The nearest concept, from this one up, whose share is stated."""
        return next(
            (concept[:depth] for depth in range(len(concept), 0, -1) if concept[:depth] in stated), ()
        )

    owners = [owner(leaf) for leaf in leaves]
    rest = {(): 1.0, **stated}
    for concept, share in stated.items():
        rest[owner(concept[:-1])] -= share
    shares = np.zeros(len(leaves))
    for concept, share in rest.items():
        heirs = np.array([own == concept for own in owners])
        if share < -1e-9 and (concept or heirs.any()):
            limit = f"that of {taxonomy.name(concept)!r}" if concept else "1"
            raise UsageError(
                f"{project.place('shares')}: the shares add up to more than {limit}. "
                "Write each as a part of the whole stream, such as 0.25."
            )
        if heirs.any():
            shares[heirs] = max(share, 0.0) * counts[heirs] / counts[heirs].sum()
    if not shares.sum() > 0:
        raise UsageError(f"{project.place('shares')}: every share is zero.")
    shares = np.maximum(shares / shares.sum(), 1e-9)
    return shares / shares.sum()


def leaf_targets(
    project: Project, taxonomy: Taxonomy, leaves: Sequence[Concept], costs: Costs
) -> list[Target]:
    """The project's targets, each with the wanted leaves that it covers."""
    targets = []
    wanted = costs.wanted
    stated = {name: rule for name, rule in project.targets.items() if not rule.none}
    for concept, rule in _by_concept(project, "targets", stated, taxonomy).items():
        name = taxonomy.name(concept) if concept else WANTED
        if not concept and (rule.precision is not None or wanted.all()):
            raise UsageError(
                f"{project.place('targets', name)}: this is the share of all wanted items that are not "
                "discarded. Give it a recall alone, and give some concept the cost `ignore`."
            )
        covered = tuple(i for i, leaf in enumerate(leaves) if leaf[: len(concept)] == concept and wanted[i])
        if not covered:
            raise UsageError(
                f"{project.place('targets', name)}: {name!r} is ignored or has no examples, "
                "so it is never given and can meet no target."
            )
        if rule.precision is not None:
            targets.append(Target(name, covered, "precision", rule.precision, rule.confidence))
        if rule.recall is not None:
            targets.append(Target(name, covered, "recall", rule.recall, rule.confidence, not concept))
    return targets


def leaf_descriptions(project: Project, taxonomy: Taxonomy) -> dict[Concept, list[str]]:
    """The words that the project gives for concepts, in place of their names."""
    return _by_concept(project, "descriptions", project.descriptions, taxonomy)


def empty_leaves(project: Project, taxonomy: Taxonomy, leaves: Sequence[Concept]) -> np.ndarray:
    """Mark the leaves (leaves,) that mean "no subject": by their name, unless a description replaces it."""
    described = leaf_descriptions(project, taxonomy)
    return np.array([fold(leaf[-1]) in EMPTY_NAMES and leaf not in described for leaf in leaves], bool)


def priced_views(name: str, views: Sequence[View], project: Project) -> list[View]:
    """The views that a key of `prices` stands for: one, or a family."""
    if named := [view for view in views if fold(name) in (fold(view.name), fold(view.family))]:
        return named
    nearest = suggest(name, (view.name for view in views))
    raise UsageError(f"{project.place('prices', name)}: no view has that name.{nearest}")


def view_prices(views: Sequence[View], project: Project) -> dict[str, float]:
    """Each view's price. One in the project replaces that of a view, or is divided among a family."""
    prices = {view.name: view.price for view in views}
    for name, price in project.prices.items():
        named = priced_views(name, views, project)
        prices |= {view.name: price / len(named) for view in named}
    return prices


def price_shares(prices: Mapping[str, float]) -> dict[str, float]:
    """Each price as a share of their sum. Views that cost nothing have equal shares."""
    total = sum(prices.values())
    return {name: price / total if total else 1 / len(prices) for name, price in prices.items()}
