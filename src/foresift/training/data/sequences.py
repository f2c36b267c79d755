"""Find the sequences among the training photos, and learn how much a photo's neighbours tell about it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from foresift.model.calibration import log_total, softmax
from foresift.model.pooling import LONGEST, MOTIONS, SPACING, THUMBNAIL, Pooling, grey_thumbnail, motions
from foresift.model.stages import FOLDS, HeldOut, Stage
from foresift.sources.item import WHOLE, Origin
from foresift.sources.origin import described
from foresift.sources.sequences import Capture, SequenceFinder, capture_order, photo_indices
from foresift.training.data.dataset import Dataset
from foresift.tree import BinaryTree

_FEWEST_LINKED = 30
_LEAST_GAIN = 0.03
"""Pooling must lower the cross-validated log loss of the photos in sequences by this share."""
_PRECISION = 2.0
"""The inverse variance of the Gaussian prior on each weight, whose mean is no pooling at all."""
_BESIDE_PRESENCE = (0, 3)
"""The `motions` that still lower the held-out loss where presence is scored: those of the photo itself. The others
say that something moved nearby, as a shadow does."""


@dataclass(frozen=True, eq=False)
class Sequences:
    """Each item's `positions` and `motion`, as `Pooling` takes them."""

    positions: np.ndarray
    motion: np.ndarray

    @property
    def numbers(self) -> np.ndarray:
        return self.positions // SPACING


def find_sequences(
    data: Dataset, thumbnails: Sequence[np.ndarray] = (), with_motion: bool = True
) -> Sequences:
    """Put the photos back in the order in which they were taken, whatever folders their labels have put them in.

    Their vectors of `THUMBNAIL` are among their features or else in `thumbnails`, of which one sequence's are held
    at a time.
    """
    found = Sequences(np.arange(len(data)) * SPACING, np.zeros((len(data), MOTIONS)))
    if not len(vectors := data.features.get(THUMBNAIL.name, thumbnails)):
        return found
    origins = _origins(data, [row for row, each in enumerate(data.examples) if each.item.part == WHOLE])
    order = list(origins)
    # Names such as fox_001 give the labels' order, in which any fixed backdrop would pass for a sequence.
    if sum(1 for _ in groupby(order, key=data.truth.__getitem__)) < 3 * len(set(data.truth)):
        order = [row for row in order if origins[row].sequence or origins[row].taken]
    finder = SequenceFinder(longest=LONGEST)
    taken = ((row, Capture(origins[row], grey_thumbnail(vectors[row]))) for row in order)
    for _, members in groupby(taken, key=lambda member: finder.place(member[1])):
        rows, captures = map(list, zip(*members, strict=True))
        indices = photo_indices(captures)
        found.positions[rows] = rows[0] * SPACING + np.array(indices)
        if with_motion:
            found.motion[rows] = motions([capture.thumbnail for capture in captures], indices)
    return found


def run_order(data: Dataset) -> list[int]:
    """The rows in the order in which a run over the cards would meet them, if they are now sorted by label."""
    keys = [(each.group, truth) for each, truth in zip(data.examples, data.truth, strict=True)]
    is_sorted = sum(1 for _ in groupby(keys)) == len(set(keys))
    return list(_origins(data, range(len(data))) if is_sorted else range(len(data)))


def _origins(data: Dataset, rows: Sequence[int]) -> dict[int, Origin]:
    """The origins of these rows, in capture order."""
    origins = {
        row: described(data.examples[row].item).origin._replace(group=data.examples[row].group)
        for row in rows
    }
    return dict(sorted(origins.items(), key=lambda pair: capture_order(Capture(pair[1]))))


def fit_pooling(tree: BinaryTree, last: Stage, rows: HeldOut) -> Pooling | None:
    """Fit on the last stage's held-out rows. None if there are hardly any sequences, or they tell nothing."""
    if last.calibration.presence or not len(rows := rows[rows.measured]):
        return None
    probabilities = softmax(last.calibration.logits(tree, rows.scores[-1], rows.novelty[:, -1]))
    linked, inputs = Pooling.inputs(probabilities, rows.places)
    if np.count_nonzero(linked) < 2 * _FEWEST_LINKED:
        return None
    rows = rows[linked]
    aims, weights = rows.truth / rows.truth.sum(axis=1, keepdims=True), rows.weights / rows.weights.max() / 2

    used = np.isin(np.arange(MOTIONS), _BESIDE_PRESENCE) | (last.calibration.blank is None)
    usual = rows.motion.mean(axis=0)
    moved = (rows.motion - usual) * used

    def loss(logits: np.ndarray) -> float:
        return float(weights @ (aims * (log_total(logits) - logits)).sum(axis=1))

    def fitted(seen: np.ndarray) -> Pooling:
        pooling, taught = _fit(inputs, moved, aims, weights * seen), last.calibration.taught
        pooling.by_leaf[1] -= usual @ pooling.by_leaf[2:]
        # A leaf given by words has no rows here. That says nothing against it, so it fares as the others do.
        pooling.by_leaf[:, ~taught] = pooling.by_leaf[:, taught].mean(axis=1, keepdims=True)
        return pooling

    # Each photo has a row in a random fold and one in a scene fold, and both must be left out.
    folds = rows.all_folds
    without = tuple(fitted(~np.isin(rows.rows, rows.rows[folds == fold])) for fold in range(2 * FOLDS))
    pooling = replace(fitted(np.ones(len(rows), bool)), without=without)
    return (
        pooling
        if loss(pooling.logits(inputs, rows.motion, folds)) <= (1 - _LEAST_GAIN) * loss(inputs[0])
        else None
    )


def _fit(inputs: list[np.ndarray], motion: np.ndarray, aims: np.ndarray, weights: np.ndarray) -> Pooling:
    from scipy.optimize import minimize

    start = np.r_[1.0, np.zeros(2 + (2 + MOTIONS) * aims.shape[1])]
    terms = np.c_[np.ones(len(motion)), motion]

    def pooling(point: np.ndarray) -> Pooling:
        return Pooling(point[:3], point[3:].reshape(2 + MOTIONS, -1))

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        logits, apart = pooling(point).logits(inputs, motion), point - start
        errors = weights[:, None] * (softmax(logits) - aims)
        fit = weights @ (aims * (log_total(logits) - logits)).sum(axis=1) + _PRECISION * apart @ apart / 2
        shared = [np.vdot(errors, each) for each in inputs]
        gradient = np.r_[shared, (errors * inputs[1]).sum(axis=0), (terms.T @ errors).ravel()]
        return fit, gradient + _PRECISION * apart

    return pooling(minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}).x)
