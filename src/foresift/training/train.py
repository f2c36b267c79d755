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
from foresift.model.model import CoreModel
from foresift.model.pooling import THUMBNAIL
from foresift.project.meaning import leaf_costs, leaf_descriptions, leaf_shares, leaf_targets
from foresift.project.schema import Project, ProjectLike, read_project
from foresift.sources.kinds import PICTURES, Reading
from foresift.sources.labelled import Data
from foresift.sources.layout import BACKGROUND
from foresift.training.data.augmentation import altered_views, featureless_views, jpeg_copies
from foresift.training.data.bandwidths import swap_tops
from foresift.training.data.copies import OUTLINE
from foresift.training.data.dataset import Dataset, read_dataset, read_unlabelled
from foresift.training.data.fingerprints import fingerprints_of
from foresift.training.data.labels import report_conflicts, teachable
from foresift.training.data.sampling import Extract, spread_sample, with_views_that_help
from foresift.training.data.spans import mix_calls, prepare_spans
from foresift.training.fitting.fit import TrainingSet, blank_leaves, choose_leaves, fit, has_several
from foresift.training.fitting.pricing import DEAR, price_views, prior_say
from foresift.training.fitting.words import knows_words
from foresift.training.planning.checks import check_budget, check_settings
from foresift.training.planning.plan import prune_stages
from foresift.training.tune import apply_project
from foresift.tree.taxonomy import fold, split_label
from foresift.views.backbones import SIGLIP2_MERGED
from foresift.views.backbones.backbone import BackboneView
from foresift.views.catalogue import PRESENCE_VIEW, SUBJECT_VIEW, choose_views, kind_of, reading_for
from foresift.views.columns import table_views
from foresift.views.runtime import fetch_networks
from foresift.views.sound import fit_sound_views
from foresift.views.subject.crop import has_detail
from foresift.views.subject.presence import PRESENCE
from foresift.views.view import View

MOST_UNLABELLED = 2_000
"""The unlabelled pictures that words adapt to. Each costs a third of a second, and more hardly help."""
_PROBES, _ENOUGH_DETAIL = 40, 0.25
"""The default views look closer at the subject if this share of so many training pictures has pixels to gain."""


def train(
    data: Data | None = None,
    project: ProjectLike = None,
    *,
    concepts: Any = None,
    views: Sequence[str] | str | None = None,
    unlabelled: Data | None = None,
    window: float | None = None,
    hop: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    extract: Extract | None = None,
    **keys: Any,
) -> CoreModel:
    """Train on a folder tree or a table, on a list of them, on pairs of an item and its label, or on names alone.

    An item is a path, a file's bytes or a Pillow image, and its label is a name or a list of names.
    `project` is a project file, or a dict with its keys; `concepts`, `views` and any further keys replace its own.
    `unlabelled` is more data of the same kind, whose labels are not needed. `window` and `hop` are seconds of
    sound. `extract` computes a dataset's views in place of this machine's threads. The same data and seed give
    the same model.
    """
    if not 0 <= seed < 2**32:
        raise UsageError(f"The seed is {seed}. Give a whole number from 0 to {2**32 - 1}.")
    parts: list[Any] = [] if data is None else [data] if isinstance(data, str | os.PathLike) else list(data)
    if not all(isinstance(part, str | os.PathLike) for part in parts):
        parts = [parts]
    folder = Path(project).parent if isinstance(project, str | os.PathLike) and views is None else Path()
    if views is not None:
        keys["views"] = views if isinstance(views, str) else list(views)
    if concepts is not None:
        keys["concepts"] = _nested(concepts.split(",") if isinstance(concepts, str) else concepts)
    checked = read_project(project).changed(**keys)
    labelled = read_dataset(parts, checked, kind_of(checked.views)) if parts else None
    kind = labelled.reading.kind if labelled else None
    more = None if unlabelled is None else read_unlabelled(unlabelled, checked, kind)
    labelled = prepare_spans(labelled, checked, window, hop) if labelled else _no_examples(checked, more)
    checked = with_background(checked, labelled)
    chosen = _choose_views(labelled, more, checked, folder)
    extract = extract or partial(Dataset.with_views, workers=workers)
    training_set = _compute_views(
        labelled, more, chosen, checked, extract=extract, seed=seed, workers=workers
    )
    return train_on(training_set, checked, seed, workers)


def train_on(data: TrainingSet, project: Project, seed: int = 0, workers: int | None = None) -> CoreModel:
    """Train on views that are already computed."""
    trained = prune_stages(fit(data, project, seed, workers))
    trained = replace(trained, fingerprints=fingerprints_of(data.labelled, data.columns))
    return apply_project(trained, project, data.labelled.taxonomy)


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


def with_background(project: Project, data: Dataset) -> Project:
    """Ignore the leaf that stands for the gaps between spans, or for no label, unless it has been given a cost."""
    implied = has_several(data, project) or any(example.item.time is not None for example in data.examples)
    if implied and BACKGROUND in data.taxonomy.leaves and BACKGROUND[0] not in map(fold, project.costs):
        return project.changed(costs=project.to_dict().get("costs", {}) | {BACKGROUND[0]: "ignore"})
    return project


def _compute_views(
    data: Dataset,
    more: Dataset | None,
    views: Sequence[View],
    project: Project,
    *,
    extract: Extract,
    seed: int,
    workers: int | None,
) -> TrainingSet:
    """Do the long work: the views of the labelled `data`, of `more` items without labels, and of altered copies."""
    kind, columns = data.reading.kind, data.columns
    views = fit_sound_views(views, data.examples, workers)
    reading, words = reading_for(views, data.reading), knows_words(views)
    examples = data.examples if words else teachable(data.examples, data.taxonomy)
    data = Dataset.of(examples, data.taxonomy, reading)
    fetch_networks(views)
    helpers = [OUTLINE, THUMBNAIL] if kind is PICTURES else []
    if len(data):
        data = with_views_that_help(data, [*views, *helpers], seed, extract)
        report_conflicts(data.examples, data.truth, data.digests, data.taxonomy)
    if more:
        more = replace(more, reading=data.reading, taxonomy=data.taxonomy)
        # A copy of a labelled item is in no fold, so it would make its original look too familiar.
        more = spread_sample(more, MOST_UNLABELLED if words else 10**9, views, seed, extract)
        data, more = _with_presence_from(data, more), more.without(data)
    copies, compression = jpeg_copies(data, views, workers) if kind is PICTURES and len(data) else ([], {})
    copies += mix_calls(data, views, project, seed, workers) + swap_tops(data, views, seed, workers)
    whole = TrainingSet(data, tuple(views), more, copies, columns, compression)
    if kind is not PICTURES or not len(data):
        return whole
    cheap = [view for view in views if prior_say(view) and view.price < DEAR]
    networks = sorted((view for view in views if isinstance(view, BackboneView)), key=lambda view: view.price)
    return replace(
        whole, altered=altered_views(data, cheap, workers), featureless=featureless_views(reading, networks)
    )


def _with_presence_from(data: Dataset, folder: Dataset) -> Dataset:
    """Give each photo of `data` the presence that it has in `folder`, if it is there.

    Photos labelled on a review sheet lie far apart in time, so they are poor references for each other.
    """
    if PRESENCE not in data.features:
        return data
    known = dict(zip(folder.digests, folder.features[PRESENCE], strict=True))
    rows = zip(data.examples, data.digests, data.features[PRESENCE], strict=True)
    columns = [own if each.item.time is not None else known.get(digest, own) for each, digest, own in rows]
    return replace(data, features={**data.features, PRESENCE: np.array(columns)})


def _no_examples(project: Project, unlabelled: Dataset | None) -> Dataset:
    if project.taxonomy is None:
        raise UsageError("Give labelled data, or name the concepts with --concepts or in a project file.")
    kind = unlabelled.reading.kind if unlabelled else kind_of(project.views) or PICTURES
    return Dataset.of([], project.taxonomy, Reading(kind))


def _choose_views(data: Dataset, more: Dataset | None, project: Project, folder: Path) -> list[View]:
    """Choose the views, and meet the project's mistakes now, not after those have been computed."""
    kind, views = data.reading.kind, []
    if len(data) or kind is PICTURES:
        views = choose_views(project.views, kind, table_views(data.examples), folder)
    if not len(data) and not knows_words(views):
        cause = "these views lack siglip2" if views else f"this is {data.reading.kind.noun}"
        raise UsageError(
            f"Concepts with no examples are given by words, which needs pictures and the view siglip2, and {cause}. "
            "Give labelled data, which `foresift label` helps to make."
        )
    taxonomy, leaves = data.taxonomy, choose_leaves(data, views, project)
    if project.scoring != "local" and kind is PICTURES:
        views = _with_subject_views(
            views, data if len(data) else more, project, blank_leaves(data, leaves, project)
        )
    pricing = price_views(views, project)
    check_settings(project, several=has_several(data, project), measured=bool(len(data)))
    leaf_targets(project, taxonomy, leaves, leaf_costs(project, taxonomy, leaves))
    leaf_shares(project, taxonomy, leaves, np.ones(len(leaves)))
    leaf_descriptions(project, taxonomy)
    check_budget(project, [pricing.of(level) for level in pricing.levels], pricing.full_price)
    return views


def _with_subject_views(
    views: Sequence[View], data: Dataset | None, project: Project, empty: np.ndarray
) -> list[View]:
    """Add presence, if some leaf is `empty` (leaves,) and DINOv2 is there; and to the default views, the crop."""
    chosen = list(views)
    if empty.any() and not empty.all() and PRESENCE_VIEW.inputs[0] in views:
        # Every picture now pays for DINOv2, whose stage takes the place of the merged form's among the defaults.
        chosen = [view for view in views if project.views or view.name != SIGLIP2_MERGED.name] + [
            PRESENCE_VIEW
        ]
    if project.views is None:
        probes = data.examples[:: -(-len(data) // _PROBES)] if data else ()
        firsts = (next(data.reading.expand(each.item), each.item) for each in probes) if data else ()
        if sum(has_detail(item) and not item.part.box for item in firsts) >= _ENOUGH_DETAIL * len(probes):
            chosen.append(SUBJECT_VIEW)
    return chosen
