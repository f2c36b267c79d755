"""Find near-copies, such as a burst or a photo's mirrored and tilted versions, which flatter held-out scores."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from foresift.sources.item import Picture
from foresift.sources.kinds import PICTURES
from foresift.svm.scorer import squared_distances
from foresift.training.data.scaling import column_scales
from foresift.views.view import PlainView

_RANK = 20
_NEAR = 0.3
"""Near-copies lie within this part of the squared distance to their `_RANK`-th neighbour in their own leaf."""
_BY_CHANCE = 0.1
"""In few columns rows lie close by chance, so that part shrinks until a row has this many chance neighbours."""
_BINARY_WEIGHT = 0.02
"""What a two-valued column counts as a dimension: a few categories add none, and a binary image still has many."""
_BLOCK = 2_000
_RINGS, _SPOKES, _SIDE = 4, 32, 32
_TILT = 3
"""Spokes by which one outline is turned against another, each way: 34 degrees."""


def _outline(picture: Picture) -> np.ndarray:
    """Colours on rings around the centre. Mirroring or tilting the picture only reorders them along each ring."""
    width, height = picture.image.size
    side = min(width, height)
    box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    small = picture.image.resize((_SIDE // 2, _SIDE // 2), Image.Resampling.BOX, box)
    pixels = np.asarray(small.resize((2 * _SIDE, 2 * _SIDE), Image.Resampling.BILINEAR), np.float32)
    radii, angles = (np.arange(_RINGS)[:, None] + 1) * 0.22 * _SIDE, np.arange(_SPOKES) * 2 * np.pi / _SPOKES
    rings = pixels[(_SIDE - radii * np.cos(angles)).astype(int), (_SIDE + radii * np.sin(angles)).astype(int)]
    rings -= rings.mean()
    return rings.ravel() / (np.linalg.norm(rings) + 1)


OUTLINE = PlainView("outline", PICTURES, "outline", 0.0, _outline, _SIDE)
"""A view that only serves to find altered copies."""


def find_near_copies(
    views: Sequence[np.ndarray], outlines: np.ndarray | None, classes: np.ndarray
) -> list[list[int]]:
    """Give near-copies within a leaf one key: one list of keys by the views, and one by the outlines.

    Large leaves are searched in runs of consecutive items.
    """
    scales, width = [column_scales(view) for view in views], sum(map(_dimensions, views))
    near = min(_NEAR, (_BY_CHANCE / _RANK) ** (2 / max(width, 1)))
    keys = np.tile(np.arange(len(classes)), (2, 1))
    for leaf in np.unique(classes):
        members = np.flatnonzero(classes == leaf)
        for block in np.array_split(members, -(-len(members) // _BLOCK)):
            if views:
                points = np.hstack([view[block] * scale for view, scale in zip(views, scales, strict=True)])
                points = (points - points.mean(axis=0)).astype(np.float32)
                keys[0, block] = block[_link(squared_distances(points, points), near)]
            if outlines is not None:
                keys[1, block] = block[_link(_outline_distances(outlines[block]), _NEAR)]
    return keys.tolist()


def graded_columns(rows: np.ndarray) -> np.ndarray:
    """Which columns have more than two values. The others, such as a category's, only split the rows."""
    sample = rows[:: len(rows) // _BLOCK + 1]
    low, high = sample.min(axis=0, initial=np.inf), sample.max(axis=0, initial=-np.inf)
    return ((sample > low) & (sample < high)).any(axis=0)


def _dimensions(view: np.ndarray) -> float:
    return float(np.where(graded_columns(view), 1, _BINARY_WEIGHT).sum())


def _outline_distances(outlines: np.ndarray) -> np.ndarray:
    """The least squared distance between each two outlines, over mirroring and tilt (items, items)."""
    rings = outlines.reshape(len(outlines), _RINGS, _SPOKES, 3)
    least = np.full((len(outlines), len(outlines)), np.inf, np.float32)
    for flipped in (rings, np.roll(rings[:, :, ::-1], 1, axis=2)):
        for turn in range(-_TILT, _TILT + 1):
            turned = np.roll(flipped, turn, axis=2).reshape(len(outlines), -1)
            np.minimum(least, squared_distances(outlines, turned), out=least)
    return least


def _link(distances: np.ndarray, near: float) -> np.ndarray:
    """The first member of each item's set of near-copies.

    A chain through a third of a leaf is its shape or its background, so it is searched again more strictly.
    """
    count = len(distances)
    reach = np.partition(distances, rank := min(_RANK, count // 2), axis=1)[:, rank]
    reach, firsts, open_ = np.minimum.outer(reach, reach), np.arange(count), np.arange(count)
    for part in near / 2.0 ** np.arange(4):
        pairs = np.ix_(open_, open_)
        sets = connected_components(csr_array(distances[pairs] < part * reach[pairs]), directed=False)[1]
        starts, sizes = np.unique(sets, return_index=True, return_counts=True)[1:]
        small = sizes[sets] <= max(count / 3, min(count / 2, _RANK / 2))
        firsts[open_[small]] = open_[starts[sets[small]]]
        if not len(open_ := open_[~small]):
            break
    return firsts
