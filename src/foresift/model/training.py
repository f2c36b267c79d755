"""Train a model on labelled data: read it, compute its views, fit the classifiers, apply the project."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foresift.errors import UsageError
from foresift.model.extraction import extract
from foresift.model.fitting import TrainingSet, fit
from foresift.model.folds import join_groups, telling_digests
from foresift.model.labels import match_labels, report_conflicts, taught_leaves
from foresift.model.model import Model
from foresift.model.planning import check_budget
from foresift.model.pricing import price_views
from foresift.model.tuning import apply_project
from foresift.project.meaning import leaf_costs, leaf_shares, leaf_targets
from foresift.project.schema import Project, ProjectLike, read_project
from foresift.sources.item import SAMPLE_RATE
from foresift.sources.labelled import read_labelled
from foresift.tree import Concept, Taxonomy
from foresift.views.catalogue import choose_views, kind_of, table_columns
from foresift.views.runtime import fetch_networks
from foresift.views.view import PlainView, View

_SECONDS = PlainView(
    "seconds", "sound", "seconds", 0.0, lambda sound: np.array([len(sound.samples) / SAMPLE_RATE])
)


def train(
    data: str | os.PathLike[str],
    project: ProjectLike = None,
    *,
    views: Sequence[str] | str | None = None,
    unlabelled: str | os.PathLike[str] | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> Model:
    """Train on a folder tree or a table.

    `project` is a project file, or a dict with its keys; `views` replaces its views. `unlabelled` is more data of
    the same kind, whose labels are not needed. The same data and seed give the same model.
    """
    if not 0 <= seed < 2**32:
        raise UsageError(f"The seed is {seed}. Give a whole number from 0 to {2**32 - 1}.")
    checked = read_project(project)
    folder = Path(project).parent if isinstance(project, str | os.PathLike) and views is None else Path()
    if views is not None:
        checked = checked.changed(views=views if isinstance(views, str) else list(views))
    training_set = _gather(data, checked, folder, unlabelled, workers)
    trained, leaves = fit(training_set, price_views(training_set.views, checked), seed)
    return apply_project(trained, checked, training_set.taxonomy, leaves)


def _gather(
    data: str | os.PathLike[str],
    project: Project,
    folder: Path,
    unlabelled: str | os.PathLike[str] | None,
    workers: int | None,
) -> TrainingSet:
    labelled = read_labelled(data, kind_of(project.views))
    kind, columns = labelled.kind, table_columns(labelled)
    views = choose_views(project.views, kind, columns, folder)
    taxonomy = project.taxonomy or Taxonomy.from_labels(example.label for example in labelled.examples)
    _check_early(project, taxonomy, match_labels(labelled.examples, taxonomy), views)
    extra = read_labelled(unlabelled, kind, need_labels=False).examples if unlabelled is not None else []
    fetch_networks(views)

    extracted = extract(labelled.examples, kind, [*views, _SECONDS] if kind == "sound" else views, workers)
    features = extracted.features
    window = float(np.clip(np.median(features.pop(_SECONDS.name)), 0.25, 30)) if kind == "sound" else 5.0
    if extra:
        more = extract(extra, kind, views, workers).features
        features = {name: np.concatenate([features[name], more[name]]) for name in features}
    concepts = match_labels(extracted.examples, taxonomy)
    digests = telling_digests(extracted.digests) if kind == "row" else extracted.digests
    report_conflicts(extracted.examples, concepts, digests, taxonomy)
    groups = join_groups(digests, [example.group for example in extracted.examples])
    return TrainingSet(kind, taxonomy, concepts, groups, tuple(views), features, columns, round(window, 2))


def _check_early(
    project: Project, taxonomy: Taxonomy, concepts: Sequence[Concept], views: Sequence[View]
) -> None:
    """Meet the project's mistakes now, not after the views have been computed."""
    leaves = taught_leaves(taxonomy, concepts)
    leaf_targets(project, taxonomy, leaves, leaf_costs(project, taxonomy, leaves))
    leaf_shares(project, taxonomy, leaves, np.ones(len(leaves)))
    pricing = price_views(views, project)
    check_budget(project, [pricing.of(level) for level in pricing.levels])
