"""Fit the tree, each stage's classifiers and their calibration to views that are already computed."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.errors import ForesiftError, name_some
from foresift.model.calibration import softmax
from foresift.model.scorers import ExternalScorer, WordScorer
from foresift.model.stages import FOLDS, HeldOut, RowKind, Trained
from foresift.project.meaning import empty_leaves
from foresift.project.schema import Project
from foresift.training.data.augmentation import Copies
from foresift.training.data.dataset import Dataset
from foresift.training.data.folds import Folds, assign_folds, find_units, make_folds, testable
from foresift.training.data.labels import mark_leaves, task_targets, taught_leaves
from foresift.training.data.scaling import column_scales
from foresift.training.data.sequences import find_sequences, fit_pooling
from foresift.training.fitting.calibrating import fit_external
from foresift.training.fitting.kinship import gather_entries, other_leaves
from foresift.training.fitting.pricing import price_views
from foresift.training.fitting.staging import (
    FEW_EXAMPLES,
    Candidate,
    StageFitter,
    TrainingRows,
    choose_stages,
)
from foresift.training.fitting.words import are_telling, fit_words, knows_words
from foresift.tree import NONE, BinaryTree, Concept, build_tree
from foresift.views.columns import SCORES, ColumnView
from foresift.views.subject.crop import SUBJECT
from foresift.views.view import View
from foresift.views.words import VIEWS

log = logging.getLogger(__name__)

_SAMPLE_ITEMS = 3_000
_SOME_EXAMPLES, _SMALL_SET = 20, 200
"""With fewer for a usual leaf and in all, the examples cannot show what is unfamiliar, so words must."""
_OTHER_SHARE = 0.1
"""The share of the unlabelled pictures, beyond that of the labelled ones, that must fit no leaf's words for `NONE`."""
_SEVERAL_SHARE = 0.01
"""Items are taken to have several labels once this share does. Fewer double labels only count for half each."""


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The `labelled` items, which may be none, and their `views`. A dear view's row is NaN where it was not computed.

    `compression` holds how far JPEG moves each view of some pictures, and `columns` is the order of a table.
    `altered` holds the cheap views of the labelled pictures in another light and framing, and `featureless` the
    networks' views of blank and noisy frames.
    """

    labelled: Dataset
    views: tuple[View, ...]
    unlabelled: Dataset | None = None
    copies: Sequence[Copies] = ()
    columns: tuple[str, ...] = ()
    compression: Mapping[str, np.ndarray] = field(default_factory=dict)
    altered: Mapping[str, np.ndarray] = field(default_factory=dict)
    featureless: Mapping[str, np.ndarray] = field(default_factory=dict)


def choose_leaves(data: Dataset, views: Sequence[View], project: Project) -> tuple[Concept, ...]:
    """The leaves that the model can give: those with examples, or all where words can stand in."""
    if knows_words(views) and not (project.scoring == "local" and len(data)):
        taxonomy = data.taxonomy.extended([NONE] * _needs_none(data, project))
        return taught_leaves(taxonomy, [taxonomy.leaves] * max(len(data), 1))
    return taught_leaves(data.taxonomy, data.truth)


def _has_other(data: Dataset, project: Project) -> bool:
    top = [leaf for leaf in data.taxonomy.leaves if len(leaf) == 1]
    return bool(other_leaves(project, data.taxonomy, top).any())


def _needs_none(data: Dataset, project: Project) -> bool:
    """Where words carry the model, it needs the leaf `NONE`, unless the user's own `other` does that job."""
    leaves = data.taxonomy.leaves
    if _has_other(data, project):
        return False
    if len(leaves) == 1:  # Data whose labels are all the same was more likely misread.
        return project.taxonomy is not None
    usual = np.median(mark_leaves(data.truth, leaves).sum(axis=0))
    return bool(usual < FEW_EXAMPLES or (usual < _SOME_EXAMPLES and len(data) < _SMALL_SET))


def _holds_other_things(data: TrainingSet, leaves: Sequence[Concept], project: Project) -> bool:
    """Whether a model with enough examples still needs `NONE`, as the unlabelled pictures are often of no leaf.

    It would otherwise give most of them a label. Where they are not, `NONE` would only shut the cheap stages.
    """
    labelled, taxonomy = data.labelled, data.labelled.taxonomy
    if not (data.unlabelled and knows_words(data.views)) or NONE in leaves or project.scoring == "local":
        return False
    if has_several(labelled, project) or _has_other(labelled, project):
        return False
    view, marks = _dearest_with_words(data.views), mark_leaves(labelled.truth, leaves)
    entries, rows = (
        gather_entries((*leaves, NONE), taxonomy.extended([NONE]), project),
        labelled.has_views([view]),
    )
    known = labelled.features[view][rows]
    if not are_telling(known @ entries.texts[: len(leaves)].T, marks[rows]):
        return False
    words = fit_words(
        entries, view, known, known[:0], seen=np.r_[marks.any(axis=0), False], none=len(leaves), tags=False
    )
    usual, found = (
        np.mean(words.score({view: each})[0].argmax(axis=1) == len(leaves))
        for each in (known, data.unlabelled.features[view])
    )
    return bool(found - usual > _OTHER_SHARE)


def _dearest_with_words(views: Sequence[View]) -> str:
    return next(name for name in reversed(VIEWS) if any(view.name == name for view in views))


def blank_leaves(data: Dataset, leaves: Sequence[Concept], project: Project) -> np.ndarray:
    """Mark the leaves (leaves,) for which presence speaks. With examples to learn from, a description is no bar."""
    by_name = empty_leaves(project.changed(descriptions=None), data.taxonomy, leaves)
    taught = mark_leaves(data.truth, leaves).any(axis=0)
    return empty_leaves(project, data.taxonomy, leaves) | (by_name & taught)


def has_several(data: Dataset, project: Project) -> bool:
    if project.several_labels is not None:
        return project.several_labels
    return sum(len(concepts) > 1 for concepts in data.truth) > _SEVERAL_SHARE * len(data)


def fit(data: TrainingSet, project: Project, seed: int, workers: int | None = None) -> Trained:
    """Train the tree and its stages on views that are already computed. Stages that add nothing are dropped."""
    with threadpool_limits(1):  # So that the model's bits do not depend on the number of cores.
        labelled, pricing = data.labelled, price_views(data.views, project)
        leaves = choose_leaves(labelled, data.views, project)
        if _holds_other_things(data, leaves, project):
            leaves = (*leaves, NONE)
        labelled = replace(labelled, taxonomy=labelled.taxonomy.extended(leaves))
        data, marks = replace(data, labelled=labelled), mark_leaves(labelled.truth, leaves)
        classes, weights = _classes(marks), _shot_weights(labelled)
        scorers = _words(data, leaves, marks, project)
        words = scorers[-1] if scorers else None
        # The dearest views that every item has know best what is alike.
        likeness = next(group for group in reversed(pricing.comparable) if labelled.has_views(group).all())
        sequences = find_sequences(labelled)
        folds = make_folds(labelled, classes, likeness, sequences.numbers, seed) if len(labelled) else None
        tested = _tested(data, leaves, classes, folds, words)
        tree = build_tree(labelled.taxonomy, leaves, _centres(labelled, likeness, marks, words))
        training = _training_rows(data, tree, leaves, folds, weights)
        fitter = StageFitter(
            tree=tree,
            views=data.views,
            pricing=pricing,
            external=_external(data, leaves, tree, training.targets[: len(labelled)]),
            words=scorers,
            empty=np.flatnonzero(blank_leaves(labelled, leaves, project)).tolist(),
            several=has_several(labelled, project),
            by_group=folds is not None and folds.scenes != "clusters",
            compression=data.compression,
            altered=data.altered,
            featureless=data.featureless,
            seed=seed,
            workers=workers,
        )
        rows = _held_out_rows(marks, weights, folds, tested)
        rows = replace(rows, positions=sequences.positions[rows.rows], motion=sequences.motion[rows.rows])
        unlabelled = data.unlabelled.features if data.unlabelled else None
        if words and data.unlabelled and len(data.unlabelled) >= len(labelled) and len(pricing.levels) > 1:
            candidates = list(_taught_by_the_last(fitter, training, rows, data.unlabelled, leaves))
        else:
            candidates = fitter.fit(pricing.candidates, training, rows, unlabelled)
        stages, held_out = choose_stages(candidates, pricing, data.views)
        pooling = fit_pooling(tree, stages[-1], held_out)
    kept = next(group for group in reversed(pricing.comparable) if set(group) & set(stages[-1].views))
    known = np.flatnonzero((classes >= 0) & labelled.has_views(kept))
    sample = np.sort(np.random.default_rng(seed).permutation(known)[:_SAMPLE_ITEMS])
    return Trained(
        tree=tree,
        leaves=leaves,
        views=data.views,
        prices=pricing.fractions,
        full_price=pricing.full_price,
        stages=stages,
        counts=weights @ marks,
        unsampled=(weights * [example.stands_for - 1 for example in labelled.examples]) @ marks,
        held_out=held_out,
        sample={name: labelled.features[name][sample].astype(np.float32) for name in kept if len(sample)},
        sample_truth=marks[sample],
        columns=data.columns,
        window=labelled.reading.window,
        hop=labelled.reading.hop,
        seed=seed,
        pooling=pooling,
        trim=labelled.reading.trim,
        scenes=folds.scenes if folds else None,
    )


def _classes(marks: np.ndarray) -> np.ndarray:
    """One leaf for each item, its rarest, by which folds are balanced and views are weighed; -1 for none."""
    rarest = np.where(marks, marks.sum(axis=0), np.inf).argmin(axis=1)
    return np.where(marks.any(axis=1), rarest, -1)


def _shot_weights(data: Dataset) -> np.ndarray:
    sizes = Counter(example.shot for example in data.examples)
    return np.array([1 / sizes[example.shot] if example.shot else 1.0 for example in data.examples])


def _words(
    data: TrainingSet, leaves: Sequence[Concept], marks: np.ndarray, project: Project
) -> list[WordScorer]:
    """A scorer for each view that knows words, the dearest last; none if the labels show the names to mean nothing."""
    if not knows_words(data.views):
        return []
    labelled, offered, absent = data.labelled, {view.name for view in data.views}, np.zeros((0, 0))
    entries, tags = gather_entries(leaves, labelled.taxonomy, project), has_several(labelled, project)
    whole = _dearest_with_words(data.views)
    rows = labelled.has_views([whole])
    if rows.any() and not are_telling(
        labelled.features[whole][rows] @ entries.texts[: len(leaves)].T, marks[rows]
    ):
        log.info(
            "The concepts' names do not tell these pictures apart. `descriptions` in the project file may."
        )
        if np.count_nonzero(marks.sum(axis=0) > 1) > 1:
            return []
    return [
        fit_words(
            entries,
            view,
            labelled.features[view][labelled.has_views([view])] if len(labelled) else absent,
            data.unlabelled.features[view] if data.unlabelled else absent,
            seen=marks.sum(axis=0) > 0,
            none=leaves.index(NONE) if NONE in leaves else None,
            tags=tags,
        )
        for view in (*VIEWS, SUBJECT)
        if view in offered
    ]


def _tested(
    data: TrainingSet,
    leaves: Sequence[Concept],
    classes: np.ndarray,
    folds: Folds | None,
    words: WordScorer | None,
) -> np.ndarray:
    """Mark the items whose held-out scores mean something, and name the leaves that have none."""
    taxonomy, counts = data.labelled.taxonomy, np.bincount(classes[classes >= 0], minlength=len(leaves))
    own = [leaf for leaf in taxonomy.leaves if leaf != NONE]
    if empty := [leaf for leaf in own if leaf not in leaves or not counts[leaves.index(leaf)]]:
        names = name_some(map(taxonomy.name, empty))
        if not (words and len(leaves) == len(taxonomy.leaves)):
            log.warning("Never given as a label, as they have no examples: %s.", names)
        elif counts.any():
            log.info("Given by their words alone, as they have no examples: %s.", names)
    if folds is None:
        return np.zeros(0, bool)
    whole = data.labelled.has_views(view.name for view in data.views)
    tested = testable(np.where(whole, classes, -1), folds.numbers[0])
    lone = np.setdiff1d(np.flatnonzero(counts), classes[tested])
    if words and len(lone) > np.count_nonzero(counts) / 2:
        return whole & (classes >= 0)  # They can still test the words.
    lonely = "one example, identical copies of one, or a single burst or clip"
    names = name_some(taxonomy.name(leaves[number]) for number in lone)
    if not words and np.count_nonzero(counts) - len(lone) < 2:
        raise ForesiftError(
            f"Thresholds are chosen on held-out examples, but these leaves have only {lonely}: {names}. "
            "Add independent examples."
        )
    if len(lone):
        log.warning("Learned but not tested, as they have %s: %s.", lonely, names)
    return tested


def _centres(
    data: Dataset, names: Sequence[str], marks: np.ndarray, words: WordScorer | None
) -> np.ndarray | None:
    """A point for each leaf, by which alike leaves come to share a node: its items' mean, or else its words."""
    if not marks.any(axis=0).all():
        return words.texts if words else None
    views = [data.features[name] for name in names]
    return np.hstack(
        [np.stack([view[own].mean(axis=0) for own in marks.T]) * column_scales(view) for view in views]
    )


def _training_rows(
    data: TrainingSet, tree: BinaryTree, leaves: Sequence[Concept], folds: Folds | None, weights: np.ndarray
) -> TrainingRows:
    """The labelled items, and then their copies."""
    numbers = folds.numbers if folds else np.zeros((2, 0), np.intp)
    parts = [(data.labelled, np.arange(len(weights))), *((each.data, each.originals) for each in data.copies)]
    own = [_rows_of(part, tree, leaves, numbers[:, rows], weights[rows]) for part, rows in parts]
    return sum(own[1:], own[0])


def _rows_of(
    data: Dataset, tree: BinaryTree, leaves: Sequence[Concept], folds: np.ndarray, weights: np.ndarray
) -> TrainingRows:
    if not len(data):
        return TrainingRows(
            {}, np.zeros((0, 2 * len(leaves) - 1), np.int8), np.zeros(0, np.intp), weights, folds
        )
    targets = task_targets(tree, data.taxonomy, leaves, data.truth)
    return TrainingRows(data.features, targets, _classes(mark_leaves(data.truth, leaves)), weights, folds)


def _held_out_rows(
    marks: np.ndarray, weights: np.ndarray, folds: Folds | None, tested: np.ndarray
) -> HeldOut:
    """Each tested item twice, for the random folds and for the scene folds, as yet without scores."""
    rows, classes = np.flatnonzero(tested), _classes(marks) + 1
    once = HeldOut.of((), np.zeros((len(rows), 0)), marks[rows])
    if folds is None:
        return once
    # Where only some of a leaf's items have the dear views, they stand for the rest.
    scale = np.bincount(classes, weights) / np.maximum(np.bincount(classes, weights * tested), 1e-12)
    once = replace(once, rows=rows, folds=folds.numbers[0, rows], weights=(weights * scale[classes])[rows])
    scene = replace(once, units=folds.units[1, rows], origin=once.origin + RowKind.SCENE)
    return replace(once, units=folds.units[0, rows]) + scene


def _taught_by_the_last(
    fitter: StageFitter, training: TrainingRows, rows: HeldOut, unlabelled: Dataset, leaves: Sequence[Concept]
) -> Iterator[Candidate]:
    """Fit the last stage, and then the cheap ones with its guesses on the unlabelled items as further labels."""
    (last,) = fitter.fit([fitter.pricing.direct], training, rows, unlabelled.features)
    scores, novelty = last.stage.score(unlabelled.features)
    logits = last.stage.calibration.logits(fitter.tree, scores, novelty)
    guesses = (logits == logits.max(axis=1, keepdims=True)) | ((logits > 0) & fitter.several)
    described = np.isin(logits.argmax(axis=1), last.stage.novelty.described)
    known = np.flatnonzero(~described | (novelty <= 1))  # The others are of none of the concepts.
    classes = _classes(guesses[known])
    if np.count_nonzero(np.bincount(classes) >= FOLDS) < 2:
        yield from fitter.fit(fitter.pricing.levels[:-1], training, rows)
        yield last
        return
    truth = [tuple(leaves[leaf] for leaf in np.flatnonzero(own).tolist()) for own in guesses[known]]
    guessed = replace(unlabelled[known], truth=truth)
    units = find_units(guessed, classes)
    folds = np.tile(assign_folds(classes, units, fitter.seed), (2, 1))
    sureness = softmax(logits[known]).max(axis=1)
    more = _rows_of(guessed, fitter.tree, leaves, folds, _shot_weights(guessed) * sureness)
    extra = HeldOut.of((), np.zeros((len(known), 0)), guesses[known], RowKind.UNLABELLED)
    extra = replace(extra, rows=len(training.classes) + np.arange(len(known)), folds=folds[0], units=units)
    yield from fitter.fit(fitter.pricing.levels[:-1], training + more, rows + extra)
    yield replace(
        last, rows=last.rows + replace(extra, scores=(scores[known],), novelty=novelty[known, None])
    )


def _external(
    data: TrainingSet, leaves: Sequence[Concept], tree: BinaryTree, targets: np.ndarray
) -> ExternalScorer | None:
    for view in data.views:
        if isinstance(view, ColumnView) and view.name == SCORES:
            return fit_external(
                view.columns, data.labelled.features[SCORES], data.labelled.taxonomy, leaves, tree, targets
            )
    return None
