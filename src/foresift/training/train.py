"""Train a model on labelled data: read it, compute its views, fit the classifiers, apply the project."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foresift.errors import UsageError
from foresift.model.model import Model
from foresift.model.pooling import THUMBNAIL
from foresift.project.meaning import leaf_costs, leaf_descriptions, leaf_shares, leaf_targets
from foresift.project.schema import Project, ProjectLike, read_project
from foresift.sources.item import SAMPLE_RATE
from foresift.sources.kinds import PICTURES, SOUND, Reading
from foresift.training.augmentation import picture_copies
from foresift.training.copies import OUTLINE
from foresift.training.dataset import Data, Dataset, read_dataset, read_unlabelled
from foresift.training.fitting import TrainingSet, choose_leaves, fit, has_several
from foresift.training.labels import report_conflicts, teachable
from foresift.training.planning import check_budget, check_settings, prune_stages
from foresift.training.pricing import price_views
from foresift.training.sampling import Extract, spread_sample, with_views_that_help
from foresift.training.tune import apply_project
from foresift.training.words import knows_words
from foresift.tree.taxonomy import split_label
from foresift.views.catalogue import choose_views, kind_of
from foresift.views.columns import table_views
from foresift.views.runtime import fetch_networks
from foresift.views.view import PlainView, View

MOST_UNLABELLED = 2_000
"""The unlabelled pictures that words adapt to. Each costs a third of a second, and more hardly help."""

_SECONDS = PlainView(
    "seconds", SOUND, "seconds", 0.0, lambda sound: np.array([len(sound.samples) / SAMPLE_RATE])
)


def train(
    data: Data | Sequence[Data] | None = None,
    project: ProjectLike = None,
    *,
    concepts: Any = None,
    views: Sequence[str] | str | None = None,
    unlabelled: Data | None = None,
    seed: int = 0,
    workers: int | None = None,
    extract: Extract | None = None,
    **keys: Any,
) -> Model:
    """Train on a folder tree or a table, on a list of them, or on the names of `concepts` alone.

    `project` is a project file, or a dict with its keys; `concepts`, `views` and any further keys replace its own.
    `unlabelled` is more data of the same kind, whose labels are not needed. `extract` computes a dataset's views in
    place of this machine's threads. The same data and seed give the same model.
    """
    if not 0 <= seed < 2**32:
        raise UsageError(f"The seed is {seed}. Give a whole number from 0 to {2**32 - 1}.")
    parts: list[Any] = [] if data is None else list(data) if isinstance(data, list | tuple) else [data]
    if not all(isinstance(part, str | os.PathLike) for part in parts):
        raise UsageError("train takes the paths of folders or tables. For arrays, use ConceptTreeClassifier.")
    folder = Path(project).parent if isinstance(project, str | os.PathLike) and views is None else Path()
    if views is not None:
        keys["views"] = views if isinstance(views, str) else list(views)
    if concepts is not None:
        keys["concepts"] = _nested(concepts.split(",") if isinstance(concepts, str) else concepts)
    checked = read_project(project).changed(**keys)
    extract = extract or partial(Dataset.with_views, workers=workers)
    return train_on(
        _gather(parts, checked, folder, unlabelled, extract, seed, workers), checked, seed, workers
    )


def train_on(data: TrainingSet, project: Project, seed: int = 0, workers: int | None = None) -> Model:
    """Train on views that are already computed."""
    return apply_project(prune_stages(fit(data, project, seed, workers)), project, data.labelled.taxonomy)


def _nested(concepts: Any) -> Any:
    """Turn a list of paths, such as `animal/fox`, into the project file's form."""
    if not (isinstance(concepts, list | tuple) and all(isinstance(each, str) for each in concepts)):
        return concepts
    top: dict[str, Any] = {}
    for path in concepts:
        level = top
        for name in split_label(path):
            level = level.setdefault(name, {})
    return top


def _gather(
    paths: Sequence[Data],
    project: Project,
    folder: Path,
    unlabelled: Data | None,
    extract: Extract,
    seed: int,
    workers: int | None,
) -> TrainingSet:
    """Read and check everything first, and only then compute views."""
    data = read_dataset(paths, project, kind_of(project.views)) if paths else None
    more = (
        read_unlabelled(unlabelled, project, data.reading.kind if data else None)
        if unlabelled is not None
        else None
    )
    data = data or _no_examples(project, more)
    kind, columns = data.reading.kind, data.columns
    views = (
        choose_views(project.views, kind, table_views(data.examples), folder)
        if paths or kind is PICTURES
        else []
    )
    _check_early(data, project, views)
    reading, words = replace(data.reading, size=max(view.size for view in views)), knows_words(views)
    data = Dataset.of(
        data.examples if words else teachable(data.examples, data.taxonomy), data.taxonomy, reading
    )
    fetch_networks(views)
    helpers = {PICTURES: [OUTLINE, THUMBNAIL], SOUND: [_SECONDS]}.get(kind, [])
    if len(data):
        data = with_views_that_help(data, [*views, *helpers], seed, extract)
        report_conflicts(data.examples, data.truth, data.digests, data.taxonomy)
    if _SECONDS.name in data.features:
        window = float(np.clip(np.median(data.features[_SECONDS.name]), 0.25, 30))
        data = replace(data, reading=replace(reading, window=round(window, 2)))
    if more:
        more = replace(more, reading=data.reading, taxonomy=data.taxonomy)
        # A copy of a labelled item is in no fold, so it would make its original look too familiar.
        more = spread_sample(more, MOST_UNLABELLED if words else 10**9, views, seed, extract).without(data)
    copies, compression = picture_copies(data, views, workers) if kind is PICTURES and len(data) else ([], {})
    return TrainingSet(data, tuple(views), more, copies, columns, compression)


def _no_examples(project: Project, unlabelled: Dataset | None) -> Dataset:
    if project.taxonomy is None:
        raise UsageError("Give labelled data, or name the concepts with --concepts or in a project file.")
    kind = unlabelled.reading.kind if unlabelled else kind_of(project.views) or PICTURES
    return Dataset.of([], project.taxonomy, Reading(kind))


def _check_early(data: Dataset, project: Project, views: Sequence[View]) -> None:
    """Meet the project's mistakes now, not after the views have been computed."""
    if not len(data) and not knows_words(views):
        cause = "these views lack siglip2" if views else f"this is {data.reading.kind.noun}"
        raise UsageError(
            f"Concepts with no examples are given by words, which needs pictures and the view siglip2, and {cause}. "
            "Give labelled data, which `foresift label` helps to make."
        )
    taxonomy, leaves, pricing = (
        data.taxonomy,
        choose_leaves(data, views, project),
        price_views(views, project),
    )
    check_settings(project, several=has_several(data, project), measured=bool(len(data)))
    leaf_targets(project, taxonomy, leaves, leaf_costs(project, taxonomy, leaves))
    leaf_shares(project, taxonomy, leaves, np.ones(len(leaves)))
    leaf_descriptions(project, taxonomy)
    check_budget(project, [pricing.of(level) for level in pricing.levels], pricing.full_price)
