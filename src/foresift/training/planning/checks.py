"""Refuse the settings that a model cannot follow. `train` asks before the long work, and `tune` again."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from foresift.errors import UsageError, name_some
from foresift.model.stages import Trained
from foresift.project.schema import Project
from foresift.tree import NONE, Costs


def check_budget(project: Project, prices: Sequence[float], full_price: float) -> None:
    """Refuse a budget that even the first stage would break."""
    if len(prices) > 1 and (project.budget_share(full_price) or 1) < prices[0] - 1e-9:
        raise UsageError(
            f"{project.place('budget')}: {project.budget} is below the price of the first stage. "
            f"Give at least {_as_budget(project, prices[0], full_price)}, or train with cheaper views."
        )


def first_stage(project: Project, trained: Trained, costs: Costs) -> int:
    """The first stage at which an item may leave: from there on, each can give every wanted leaf.

    A budget that cannot pay for that stage is refused, as it would lose the leaves that only words give. Colour and
    texture are sure and wrong on anything new, so before a network they serve only a budget too small for it.
    """
    # No example teaches a cheap stage `NONE` either, but it is worth only the compute that no budget claims.
    none = [
        leaf == NONE and not project.budget and trained.held_out.measured.all() for leaf in trained.leaves
    ]
    needed = trained.by_words & (costs.wanted | none)
    lacking = [
        needed & ~each.calibration.taught & (not each.calibration.has_words) for each in trained.stages
    ]
    first = max((number + 1 for number, own in enumerate(lacking) if own.any()), default=0)
    price = float(trained.path_prices[1 << first])
    budget = project.budget_share(trained.full_price) or 1
    if first and budget < price - 1e-9:
        names = name_some(np.array(trained.tree.leaves)[lacking[first - 1]].tolist())
        raise UsageError(
            f"{project.place('budget')}: {project.budget} would lose what only words give: {names}. "
            f"Give at least {_as_budget(project, price, trained.full_price)}, or train with some of their "
            "pictures, labelled or under --unlabelled."
        )
    classic = [all(view.family == "classic" for view in trained.views_of(each)) for each in trained.stages]
    if not first and classic[0] and not all(classic):
        network = classic.index(False)
        return network if budget >= trained.path_prices[1 << network] else 0
    return first


def _as_budget(project: Project, price: float, full_price: float) -> str:
    """A price, rounded up, in the unit of the project's budget."""
    scale, unit = (full_price, "ms") if isinstance(project.budget, str) else (1, "")
    return f"{np.ceil(price * scale * 1000) / 1000:g}{unit}"


def check_scoring(project: Project, trained: Trained) -> None:
    """Refuse local scoring, which leaves the words out, where they stand in for examples."""
    last = trained.stages[-1].calibration
    nodes_tested = trained.held_out.scores[-1][:, : len(trained.tree.nodes)].any()
    untaught = any(trained.leaves[leaf] != NONE for leaf in last.untaught)
    if project.scoring == "local" and last.has_words and (untaught or not nodes_tested):
        raise UsageError(
            f"{project.place('scoring')}: local scoring uses no words, and this model needs them, as some "
            "leaves have too few examples. Leave it out, or train with several examples of every leaf."
        )


def check_settings(project: Project, *, several: bool, measured: bool) -> None:
    """Refuse the settings that a model of several labels, or one that no label has measured, cannot follow."""
    one_path = "assume that an item takes one path through the tree"
    needs_one_label = {
        "scoring": project.scoring == "local" and "each node would have to choose one of its sides",
        "strategy": project.strategy != "auto" and f"the strategies {one_path}",
        "capacities": project.capacities and f"they {one_path}",
        "shares": project.shares and "they divide the stream among the leaves",
    }
    for key, reason in needs_one_label.items():
        if reason and several:
            raise UsageError(
                f"{project.place(key)}: this cannot work with several labels on an item, as {reason}. "
                "Leave it out, or train with several_labels: false."
            )
    needs_labels = {
        "targets": project.targets,
        "scoring": project.scoring == "local",
        "strategy": project.strategy != "auto",
        "capacities": project.capacities,
    }
    for key, given in needs_labels.items():
        if given and not measured:
            raise UsageError(
                f"{project.place(key)}: this needs real labels, and none has measured this model. "
                "Label some items with `foresift label` or `foresift review`, and train with them."
            )
