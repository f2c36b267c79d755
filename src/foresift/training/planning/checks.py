"""Refuse the settings that a model cannot follow. `train` asks before the long work, and `tune` again."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from foresift.errors import UsageError
from foresift.model.stages import Trained
from foresift.project.schema import Project


def check_budget(project: Project, prices: Sequence[float], full_price: float) -> None:
    """Refuse a budget that even the first stage would break."""
    if len(prices) > 1 and (project.budget_share(full_price) or 1) < prices[0] - 1e-9:
        scale, unit = (full_price, "ms") if isinstance(project.budget, str) else (1, "")
        raise UsageError(
            f"{project.origin.place('budget')}: {project.budget} is below the price of the first stage. "
            f"Give at least {np.ceil(prices[0] * scale * 1000) / 1000:g}{unit}, or train with cheaper views."
        )


def check_scoring(project: Project, trained: Trained) -> None:
    """Refuse local scoring, which leaves the words out, where they stand in for examples."""
    last = trained.stages[-1].calibration
    nodes_tested = trained.held_out.scores[-1][:, : len(trained.tree.nodes)].any()
    if project.scoring == "local" and last.has_words and (last.untaught or not nodes_tested):
        raise UsageError(
            f"{project.origin.place('scoring')}: local scoring uses no words, and this model needs them, as some "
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
                f"{project.origin.place(key)}: this cannot work with several labels on an item, as {reason}. "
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
                f"{project.origin.place(key)}: this needs real labels, and none has measured this model. "
                "Label some items with `foresift label` or `foresift review`, and train with them."
            )
