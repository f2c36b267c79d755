"""Apply a project to what was trained, which gives a model."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from foresift.errors import UsageError
from foresift.model.model import Model
from foresift.model.stages import Trained
from foresift.project.meaning import leaf_costs, leaf_shares, leaf_targets
from foresift.project.schema import Project, ProjectLike, read_project
from foresift.training.planning import forecast, make_plan
from foresift.tree import BinaryTree, Concept, Taxonomy
from foresift.tree.taxonomy import fold

log = logging.getLogger(__name__)


def apply_project(trained: Trained, project: Project, taxonomy: Taxonomy) -> Model:
    """Choose the decisions for the project's costs, priors, targets and budget."""
    leaves = trained.leaves
    costs = leaf_costs(project, taxonomy, leaves)
    priors = leaf_shares(project, taxonomy, leaves, trained.counts)
    plan = make_plan(trained, project, costs, priors, leaf_targets(project, taxonomy, leaves, costs))
    if project.budget is not None and len(trained.stages) == 1 and project.budget < trained.stages[0].price:
        log.warning("The budget has no effect: the model has one stage, so there is no view to skip.")
    settings = read_project(project.changed(concepts=None).to_dict())
    return Model(trained, taxonomy, settings, costs, priors, plan.policy, forecast(plan, project))


def retune(model: Model, given: ProjectLike, changes: Mapping[str, Any]) -> Model:
    """Apply a new project, or changes to the model's own."""
    project = (model.project if given is None else read_project(given)).changed(**changes)
    _check_views(model, project)
    project = project.changed(views=model.project.views, prices=model.project.prices)
    taxonomy, leaves, trained = project.taxonomy or model.taxonomy, model.leaves, model.trained
    if taxonomy != model.taxonomy:
        leaves = _same_leaves(model, taxonomy, project.origin.place("concepts"))
        tree = BinaryTree(model.tree.nodes, tuple(map(taxonomy.name, leaves)), model.tree.feeds)
        trained = replace(trained, tree=tree, leaves=leaves)
        if leaves != model.leaves:
            log.info("The new concepts apply to costs and roll-up. The nodes stay as they were trained.")
    return apply_project(trained, project, taxonomy)


def _check_views(model: Model, project: Project) -> None:
    own = model.project
    offered = {fold(name) for view in model.trained.views for name in (view.name, view.family)}
    asked, trained_with = ({fold(name) for name in each.views or ()} for each in (project, own))
    if asked - offered - trained_with:
        log.warning("%s: tuning keeps the views that were trained.", project.origin.place("views"))
    elif asked and any(not asked & {fold(view.name), fold(view.family)} for view in model.trained.views):
        log.warning("%s: tuning keeps all trained views. A budget uses fewer.", project.origin.place("views"))
    if project.prices and project.prices != own.prices:
        raise UsageError(
            f"{project.origin.place('prices')}: prices set the stages, so train again to change them."
        )


def _same_leaves(model: Model, taxonomy: Taxonomy, place: str) -> tuple[Concept, ...]:
    leaves = tuple(
        taxonomy.find(leaf, f"{place}, which must hold every trained leaf") for leaf in model.leaves
    )
    if len(set(leaves)) < len(leaves) or not set(leaves) <= set(taxonomy.leaves):
        raise UsageError(f"{place}: tuning cannot split or merge the leaves that were trained. Train again.")
    return leaves
