"""Apply a project to what was trained, which gives a model."""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from typing import Any, Literal

from foresift.errors import UsageError
from foresift.model.model import CoreModel
from foresift.model.stages import Trained
from foresift.project.meaning import leaf_costs, leaf_shares, leaf_targets, stated_concept
from foresift.project.schema import LAYOUT_KEYS, Project, ProjectLike, read_project
from foresift.sources.layout import BACKGROUND
from foresift.sources.media.formats import printable
from foresift.training.planning.forecast import forecast
from foresift.training.planning.plan import draft_plan, make_plan
from foresift.training.planning.streams import match_stream
from foresift.tree import NONE, BinaryTree, Concept, Taxonomy
from foresift.tree.taxonomy import fold
from foresift.tuning.targets import WANTED, Support

log = logging.getLogger(__name__)

_TRAINED_KEYS = ("prices", "context", "descriptions", "several_labels")


def apply_project(
    trained: Trained, project: Project, taxonomy: Taxonomy, tuned_on: str | None = None
) -> CoreModel:
    """Choose the decisions for the project's costs, shares, targets and budget."""
    leaves, taxonomy = trained.leaves, taxonomy.extended(trained.leaves)  # Training may have added NONE.
    costs = leaf_costs(project, taxonomy, leaves)
    priors = leaf_shares(project, taxonomy, leaves, trained.true_shares)
    plan = make_plan(trained, project, costs, priors, leaf_targets(project, taxonomy, leaves, costs))
    if (
        len(trained.stages) == 1
        and (project.budget_share(trained.full_price) or 1) < trained.stages[-1].price
    ):
        words_alone = trained.stages[-1].solver == "words"
        mend = " Train with --unlabelled, from which cheap stages learn." if words_alone else ""
        log.warning("The budget has no effect: the model has one stage, so there is no view to skip.%s", mend)
    targets = {
        name: rule for name, rule in project.to_dict().get("targets", {}).items() if not rule.get("none")
    }
    settings = read_project(project.changed(concepts=None, targets=targets).to_dict())
    return CoreModel(
        trained, taxonomy, settings, costs, priors, plan.policy, forecast(plan, project, tuned_on)
    )


def retune(
    model: CoreModel,
    given: ProjectLike = None,
    /,
    *,
    on: str | os.PathLike[str] | None = None,
    **changes: Any,
) -> CoreModel:
    """Apply a new project, or changes to the model's own. The stream that it was tuned on stays, unless `on` is one."""
    project = (model.project if given is None else _with_promises(model, read_project(given))).changed(
        **changes
    )
    _check_views(model, project)
    own, stated = model.project.to_dict(), project.to_dict()
    learned = own | {"several_labels": model.trained.several}
    for key in _TRAINED_KEYS:
        if key in stated and stated[key] not in (own.get(key), learned.get(key)):
            raise UsageError(
                f"{project.place(key)}: this shapes what is learned, so train again to change it."
            )
    implied = model.trained.several or model.trained.hop is not None  # Then training ignored it unasked.
    if implied and BACKGROUND[0] in model.project.costs and BACKGROUND[0] not in map(fold, project.costs):
        project = project.changed(
            costs=stated.get("costs", {}) | {BACKGROUND[0]: own["costs"][BACKGROUND[0]]}
        )
    kept = {key: own.get(key) for key in ("views", *_TRAINED_KEYS)}
    project = project.changed(**kept, **{key: own.get(key) for key in LAYOUT_KEYS if key not in stated})
    taxonomy, leaves, trained = project.taxonomy or model.taxonomy, model.leaves, model.trained
    if BACKGROUND in leaves and BACKGROUND[0] not in taxonomy.names:
        taxonomy = taxonomy.extended([BACKGROUND])  # Training added it.
    taxonomy = taxonomy.extended([NONE] * (NONE in leaves))
    if taxonomy != model.taxonomy:
        leaves = _same_leaves(model, taxonomy, project.place("concepts"))
        tree = BinaryTree(model.tree.nodes, tuple(map(taxonomy.name, leaves)), model.tree.feeds)
        trained = replace(trained, tree=tree, leaves=leaves)
        if leaves != model.leaves:
            log.info(
                "The new nesting applies to costs and to broader concepts. The classifiers stay as they were."
            )
    if on is None:
        return apply_project(trained, project, taxonomy, model.forecast["tuned_on"])
    source = os.fspath(on)
    trained = match_stream(replace(model, trained=trained, project=project), source)
    return apply_project(trained, project, taxonomy, printable(source))


def support(
    model: CoreModel,
    concept: str = WANTED,
    measure: Literal["precision", "recall"] = "recall",
    least: float = 0.95,
    confidence: float = 0.9,
) -> Support:
    """Whether `tune` would accept this target beside the model's others, and what it needs and can promise."""
    rule = {measure: least, "confidence": confidence}
    (target,) = leaf_targets(
        model.project.changed(targets={concept: rule}), model.taxonomy, model.leaves, model.costs
    )
    stated = leaf_targets(model.project, model.taxonomy, model.leaves, model.costs)
    targets = [each for each in stated if (each.concept, each.measure) != (target.concept, measure)]
    return draft_plan(
        model.trained, model.project, model.costs, model.priors, [*targets, target]
    ).trial.support(target)


def _with_promises(model: CoreModel, project: Project) -> Project:
    """Add the model's targets and ignored concepts that the project does not name. `targets: {}` drops all targets."""
    taxonomy, own, stated = project.taxonomy or model.taxonomy, model.project.to_dict(), project.to_dict()

    def unnamed(key: str) -> dict[str, Concept]:
        named = {
            stated_concept(key, name, taxonomy, project.place(key, name)) for name in stated.get(key, ())
        }
        place = f"{project.place('concepts')}, which must hold the model's own {key}"
        promised = {name: stated_concept(key, name, taxonomy, place) for name in own.get(key, ())}
        return {name: concept for name, concept in promised.items() if concept not in named}

    cleared = "targets" in project.model_fields_set and not project.targets
    targets = {name: own["targets"][name] for name in (() if cleared else unnamed("targets"))}
    costs = unnamed("costs") if any(rule.ignore for rule in model.project.costs.values()) else {}
    ignored = [concept for name, concept in costs.items() if model.project.costs[name].ignore]
    # A cost below an ignored concept lifts the `ignore`, so it must stay with it.
    kept = {
        name: own["costs"][name]
        for name, at in costs.items()
        if any(at[: len(top)] == top for top in ignored)
    }
    return project.changed(targets=targets | stated.get("targets", {}), costs=kept | stated.get("costs", {}))


def _check_views(model: CoreModel, project: Project) -> None:
    own = model.project
    offered = {fold(name) for view in model.trained.views for name in (view.name, view.family)}
    asked, trained_with = ({fold(name) for name in each.views or ()} for each in (project, own))
    if asked == trained_with:
        return
    if asked - offered - trained_with:
        log.warning("%s: tuning keeps the views that were trained.", project.place("views"))
    elif asked and any(not asked & {fold(view.name), fold(view.family)} for view in model.trained.views):
        log.warning("%s: tuning keeps all trained views. A budget uses fewer.", project.place("views"))


def _same_leaves(model: CoreModel, taxonomy: Taxonomy, place: str) -> tuple[Concept, ...]:
    leaves = tuple(
        taxonomy.find(leaf, f"{place}, which must hold every trained leaf") for leaf in model.leaves
    )
    if len(set(leaves)) < len(leaves) or not set(leaves) <= set(taxonomy.leaves):
        raise UsageError(f"{place}: tuning cannot split or merge the leaves that were trained. Train again.")
    return leaves
