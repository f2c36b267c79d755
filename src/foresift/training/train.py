"""Train a model on labelled data: read it, compute its views, fit the classifiers, apply the project."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from foresift.errors import UsageError, name_some
from foresift.model.model import Model
from foresift.project.meaning import leaf_costs, leaf_shares, leaf_targets
from foresift.project.schema import Project, ProjectLike, read_project
from foresift.sources.item import SAMPLE_RATE, Example
from foresift.sources.kinds import PICTURES, SOUND, Reading
from foresift.sources.labelled import read_labelled
from foresift.training.augmentation import jpeg_copies
from foresift.training.dataset import Dataset
from foresift.training.fitting import TrainingSet, fit
from foresift.training.labels import Truth, match_labels, report_conflicts, taught_leaves, teachable
from foresift.training.planning import check_budget
from foresift.training.pricing import price_views
from foresift.training.tune import apply_project
from foresift.tree import Taxonomy
from foresift.tree.taxonomy import fold
from foresift.views.catalogue import choose_views, kind_of, table_columns
from foresift.views.runtime import fetch_networks
from foresift.views.view import PlainView, View

log = logging.getLogger(__name__)

Data = str | os.PathLike[str]

_SECONDS = PlainView(
    "seconds", SOUND, "seconds", 0.0, lambda sound: np.array([len(sound.samples) / SAMPLE_RATE])
)


def train(
    data: Data | Sequence[Data],
    project: ProjectLike = None,
    *,
    views: Sequence[str] | str | None = None,
    unlabelled: Data | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> Model:
    """Train on a folder tree or a table, or on a list of them.

    `project` is a project file, or a dict with its keys; `views` replaces its views. `unlabelled` is more data of
    the same kind, whose labels are not needed. The same data and seed give the same model.
    """
    if not 0 <= seed < 2**32:
        raise UsageError(f"The seed is {seed}. Give a whole number from 0 to {2**32 - 1}.")
    checked = read_project(project)
    folder = Path(project).parent if isinstance(project, str | os.PathLike) and views is None else Path()
    if views is not None:
        checked = checked.changed(views=views if isinstance(views, str) else list(views))
    parts: list[Any] = list(data) if isinstance(data, list | tuple) else [data]
    if not parts or not all(isinstance(part, str | os.PathLike) for part in parts):
        raise UsageError("train takes the paths of folders or tables. For arrays, use ConceptTreeClassifier.")
    training_set = _gather(parts, checked, folder, unlabelled, workers)
    trained = fit(training_set, price_views(training_set.views, checked), seed, workers)
    return apply_project(trained, checked, training_set.labelled.taxonomy)


def _gather(
    data: Sequence[Data],
    project: Project,
    folder: Path,
    unlabelled: Data | None,
    workers: int | None,
) -> TrainingSet:
    first = read_labelled(data[0])
    columns = table_columns(first)
    kind = first.kind if columns else kind_of(project.views) or first.kind
    later = [example for part in data[1:] for example in read_labelled(part, kind).examples]
    examples = [*first.examples, *later]
    views = choose_views(project.views, kind, columns, folder)
    taxonomy = project.taxonomy or _implied_taxonomy(first.examples, later)
    _check_early(project, taxonomy, match_labels(examples, taxonomy), views)
    examples = teachable(examples, taxonomy)
    extra = read_labelled(unlabelled, kind, need_labels=False).examples if unlabelled is not None else []
    fetch_networks(views)

    reading = Reading(kind, max(view.size for view in views))
    labelled = Dataset.of(examples, taxonomy, reading).with_views(
        [*views, _SECONDS] if kind is SOUND else views, workers
    )
    if _SECONDS.name in labelled.features:
        window = float(np.clip(np.median(labelled.features[_SECONDS.name]), 0.25, 30))
        labelled = replace(labelled, reading=replace(reading, window=round(window, 2)))
    more = Dataset.of(extra, taxonomy, reading).with_views(views, workers) if extra else None
    report_conflicts(labelled.examples, labelled.truth, labelled.digests, taxonomy)
    copies = jpeg_copies(labelled, views, workers) if kind is PICTURES else None
    # A copy of a labelled item is in no fold, so it would make its original look too familiar.
    return TrainingSet(labelled, tuple(views), more and more.without(labelled), copies, columns)


def _implied_taxonomy(first: Sequence[Example], later: Sequence[Example]) -> Taxonomy:
    """Later data, such as a review sheet, may write `tennis` for the first data's `racquet/tennis`."""
    labels = [label for example in first for label in example.labels]
    known = Taxonomy.from_labels(labels)
    names = {fold(concept[-1]) for concept in known.concepts}
    new = [label for each in later for label in each.labels if len(label) > 1 or fold(label[0]) not in names]
    taxonomy = Taxonomy.from_labels([*labels, *new])
    if added := sorted(set(taxonomy.leaves) - set(known.concepts)):
        log.warning("New concepts, which the first data lacks: %s.", name_some(map(taxonomy.name, added)))
    return taxonomy


def _check_early(project: Project, taxonomy: Taxonomy, truth: Sequence[Truth], views: Sequence[View]) -> None:
    """Meet the project's mistakes now, not after the views have been computed."""
    leaves = taught_leaves(taxonomy, truth)
    leaf_targets(project, taxonomy, leaves, leaf_costs(project, taxonomy, leaves))
    leaf_shares(project, taxonomy, leaves, np.ones(len(leaves)))
    pricing = price_views(views, project)
    check_budget(project, [pricing.of(level) for level in pricing.levels])
