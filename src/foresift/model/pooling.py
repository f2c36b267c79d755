"""Let the photos of one sequence speak for each other.

A photo's logits move with what its neighbours seem to show, and with how much moved between them, by weights that
were learned from the training data.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from PIL import Image

from foresift.model.calibration import softmax
from foresift.sources.item import Picture
from foresift.sources.kinds import PICTURES
from foresift.views.view import PlainView

LONGEST = 60
"""A longer sequence is cut, which bounds the verdicts that wait."""
SPACING = 2 * LONGEST
"""The positions of two sequences' first photos are a multiple of this apart."""
_SIDE = 96
"""That of the thumbnail. A squirrel moves too little to show at 48, by cross-validation on a camera trap."""
_STRIP = 8
"""The thumbnail's rows at the top and at the bottom where cameras print a clock, which moves in every photo."""
_REACH = 4
"""Neighbours on each side that have a say, each half that of the nearer one."""
_DARK = 16
"""Added to each level before taking ratios, so that noise in the dark is no motion."""
_SHIFTS = (0, 8, 16)
MOTIONS = 4
"""The columns of `motions`."""


def _thumbnail(picture: Picture) -> np.ndarray:
    """Three grey pixels to a number, which float32 holds exactly, so that the cache keeps a third as much."""
    grey = np.asarray(picture.image.resize((_SIDE, _SIDE), Image.Resampling.BOX).convert("L"))
    levels = grey.reshape(-1, 3).T.astype(np.int32, order="C")
    return np.bitwise_or.reduce([own << shift for own, shift in zip(levels, _SHIFTS, strict=True)])


THUMBNAIL = PlainView("thumbnail", PICTURES, "thumbnail", 0.0, _thumbnail, _SIDE, version=2)
"""A view that only serves to compare neighbours."""


def grey_thumbnail(vector: np.ndarray) -> np.ndarray:
    """Unpack one vector of `THUMBNAIL` into a square of grey bytes."""
    packed = vector.astype(np.int32)
    return np.stack([(packed >> shift).astype(np.uint8) for shift in _SHIFTS], axis=1).reshape(_SIDE, _SIDE)


def motions(thumbnails: Sequence[np.ndarray], indices: Sequence[int]) -> np.ndarray:
    """How much moves in each photo of a sequence (photos, `MOTIONS`), from its grey thumbnail and `photo_indices`.

    That is the lesser and the greater change to its two neighbours, the greatest change nearby, and its change from
    the background, which is the median of the photos nearby. A copy gets its original's values, and is no neighbour:
    it would be evidence that nothing moves.
    """
    originals = np.unique(indices, return_index=True)[1]
    levels = np.log(np.array([thumbnails[row][_STRIP:-_STRIP] for row in originals], np.float64) + _DARK)
    steps = [_local_change(after - before) for before, after in pairwise(levels)] or [0.0]
    own = np.sort(np.c_[[steps[0], *steps], [*steps, steps[-1]]], axis=1)[: len(levels)]
    nearby = [slice(max(0, place - _REACH), place + _REACH + 1) for place in range(len(levels))]
    apart = [
        _local_change(each - np.median(levels[near], axis=0))
        for each, near in zip(levels, nearby, strict=True)
    ]
    return np.c_[own, [own[near, 1].max() for near in nearby], apart][list(indices)]


def _local_change(ratios: np.ndarray) -> float:
    """How far the largest of some pixels' log ratios stands out from the general one, exposure aside."""
    change = np.sort(64 * np.abs(ratios - np.median(ratios)), axis=None)  # About the levels, in a dim photo.
    return float(np.log((change[-3] + 1.0) / (change[len(change) * 9 // 10] + 1.0)))


@dataclass(frozen=True, eq=False)
class Pooling:
    """A linear model that gives a photo's logits from its own probabilities and its neighbours'.

    `weights` (3,) go with the three `inputs`, and are shared by all leaves. `by_leaf` (2 + `MOTIONS`, leaves) holds
    each leaf's further weight on the neighbours' log probability, its bias, and its weights on the `motions`.
    `without` holds the same model as fitted without each fold, by which held-out photos are judged.
    """

    weights: np.ndarray
    by_leaf: np.ndarray
    without: tuple[Pooling, ...] = ()

    @staticmethod
    def inputs(probabilities: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Mark the photos that have neighbours, which are those at consecutive `positions`.

        For the marked ones, give three (photos, leaves) arrays: their log probabilities, and the log of their
        neighbours' weighted mean probabilities, and that mean itself.
        """
        order = np.argsort(positions, kind="stable")
        total, say = np.zeros_like(probabilities), np.zeros(len(positions))
        for step in (*range(-_REACH, 0), *range(1, _REACH + 1)):
            rows = order[np.minimum(positions[order].searchsorted(positions + step), len(order) - 1)]
            weight = (positions[rows] == positions + step) * 0.5 ** abs(step)
            total, say = total + weight[:, None] * probabilities[rows], say + weight
        linked = say > 0
        around = total[linked] / say[linked, None]
        return linked, [np.log(probabilities[linked] + 1e-9), np.log(around + 0.01), around]

    def logits(
        self, inputs: list[np.ndarray], motion: np.ndarray, folds: np.ndarray | None = None
    ) -> np.ndarray:
        """The logits (photos, leaves). With `folds` (photos,), each is by the model that has not seen its fold."""
        pooled = sum(weight * each for weight, each in zip(self.weights, inputs, strict=True))
        moved = sum(np.outer(*pair) for pair in zip(motion.T, self.by_leaf[2:], strict=True))
        logits = pooled + self.by_leaf[0] * inputs[1] + self.by_leaf[1] + moved
        for fold, other in enumerate(() if folds is None else self.without):
            rows = folds == fold
            logits[rows] = other.logits([each[rows] for each in inputs], motion[rows])
        return logits

    def apply(
        self,
        probabilities: np.ndarray,
        positions: np.ndarray,
        motion: np.ndarray,
        folds: np.ndarray | None = None,
    ) -> np.ndarray:
        """The probabilities (photos, leaves) once each sequence is judged together. A lone photo keeps its own."""
        linked, inputs = self.inputs(probabilities, positions)
        pooled = probabilities.copy()
        pooled[linked] = softmax(
            self.logits(inputs, motion[linked], None if folds is None else folds[linked])
        )
        return pooled
