"""Cut the training items into folds, twice.

Random folds keep only copies and bursts together, so they forecast items like the training items. Scene folds hold
out whole sites or, where none are named, whole clusters of each leaf, so they forecast new sites and days.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from foresift.model.pooling import THUMBNAIL
from foresift.model.stages import FOLDS
from foresift.sources.item import NOWHERE, Origin
from foresift.sources.origin import described
from foresift.training.data.copies import OUTLINE, find_near_copies, graded_columns
from foresift.training.data.dataset import Dataset
from foresift.training.data.scaling import column_scales
from foresift.training.data.sequences import find_sequences

_SMALL_GROUP = 12
"""A group up to this size is taken for a burst, which no fold cuts. A larger one is a site, which random folds do."""
_LINKED_BY_CHANCE = 0.35
"""The most of a table's independent rows that pass for near-copies of others. About a tenth do on average."""
_HELPERS = (OUTLINE.name, THUMBNAIL.name)
_MOST_CLUSTERED = 1_500
"""Ward's method takes memory for each pair, so further items join the nearest cluster."""

Keys = Sequence[Hashable | None]


@dataclass(frozen=True, eq=False)
class Folds:
    """`numbers` (2, items) holds each item's random fold and scene fold, and `units` each kind's pieces of evidence."""

    numbers: np.ndarray
    units: np.ndarray
    scenes: Literal["groups", "cameras", "clusters"]


def make_folds(
    data: Dataset, classes: np.ndarray, views: Sequence[str], sequences: np.ndarray, seed: int
) -> Folds:
    """Each item has a leaf's number or -1 in `classes`, and one in `sequences`. Likeness is judged in `views`."""
    origins = [described(each.item).origin if each.item.path else NOWHERE for each in data.examples]
    units = _units(data, classes, views, sequences)
    points = np.hstack(
        [data.features[name] * column_scales(data.features[name]).astype("f4") for name in views]
    )
    days = _unless_dominant([each.taken and (each.camera, each.taken.date()) for each in origins], classes)
    scenes: list[Hashable] = list(_clusters(points, classes, join_groups(units.tolist(), days)).tolist())
    basis: Literal["groups", "cameras", "clusters"] = "clusters"
    sites: Keys = [example.group for example in data.examples]
    if not (named := any(sites)):
        sites = _few_recordings(data) or _fixed_cameras(origins)
    # A leaf that lies at one site only cannot be held out by site, so it keeps its clusters.
    spread = Counter(
        leaf for leaf, site in set(zip(classes.tolist(), sites, strict=True)) if site is not None
    )
    real = [row for row, site in enumerate(sites) if site is not None and spread[classes[row]] > 1]
    for row in real:
        scenes[row] = ("site", sites[row])
    if len(real) > len(sites) / 2:
        basis = "groups" if named or _few_recordings(data) else "cameras"
    evidence, at_site = _evidence_units(data, units), set(real)
    by_site = join_groups(
        [scenes[row] if row in at_site else unit for row, unit in enumerate(evidence.tolist())]
    )
    # Items of two sites can look like copies by chance, and a few such pairs would chain all sites into one.
    homes = {units[row]: scenes[row] for row in reversed(real)}
    for row in real:
        scenes[row] = homes[units[row]]
    whole = (units, join_groups(units.tolist(), scenes))
    numbers = np.array([assign_folds(classes, each, seed) for each in whole])
    lost = testable(classes, numbers[0]) & ~testable(classes, numbers[1])
    numbers[1, lost] = numbers[0, lost]
    return Folds(numbers, np.array([evidence, by_site]), basis)


def find_units(data: Dataset, classes: np.ndarray, sequences: np.ndarray | None = None) -> np.ndarray:
    """Number the independent pieces of evidence (items,): copies, bursts, clips and small groups each count once."""
    views = [name for name in data.features if name not in _HELPERS]
    return _units(data, classes, views, find_sequences(data).numbers if sequences is None else sequences)


def _units(data: Dataset, classes: np.ndarray, views: Sequence[str], sequences: np.ndarray) -> np.ndarray:
    """Number the sets of items (items,) that no fold may cut: what is known to belong together, then near-copies."""
    examples = data.examples
    items = [example.item for example in examples]
    files = [each.content if isinstance(each.content, str) and not each.sequence else None for each in items]
    units = join_groups(
        [example.shot for example in examples],
        data.digests,
        [example.item.sequence for example in examples],
        _small_groups(data),
        files if len(set(files)) >= 2 * FOLDS else (),  # A few long recordings must be cut.
        [each.path if each.part.box and each.time is None else None for each in items],
        _unless_dominant(sequences.tolist(), classes),
    )
    copies = find_near_copies(
        [data.features[name] for name in views], data.features.get(OUTLINE.name), classes
    )
    joined = join_groups(units.tolist(), *copies)
    # At a fixed camera, likeness within leaves and sequences across them can chain up most of the photos.
    leaves = np.bincount(np.unique(np.c_[joined, classes], axis=0)[:, 0])
    chained = (leaves > 1) & (np.bincount(joined) > max(len(joined) / (2 * FOLDS), _SMALL_GROUP))
    # Likeness can also join all of a leaf's clips, which would leave nothing to test it on. Neither link is kept.
    lone = np.bincount(np.unique(np.c_[classes + 1, joined], axis=0)[:, 0]) == 1
    chained[joined[lone[classes + 1]]] = True
    return join_groups(units.tolist(), [None if chained[each] else each for each in joined.tolist()])


def _small_groups(data: Dataset) -> Keys:
    sizes = Counter(example.group for example in data.examples)
    return [example.group if sizes[example.group] <= _SMALL_GROUP else None for example in data.examples]


def _evidence_units(data: Dataset, units: np.ndarray) -> np.ndarray:
    """The `units`, less the links that chance makes between a table's rows, which would count many as one."""
    if not data.reading.kind.tabular:
        return units
    stated = zip(*((each.item.sequence, each.shot) for each in data.examples), strict=True)
    bursts = join_groups(_small_groups(data), *stated)
    loose = np.bincount(bursts)[bursts] == 1
    copied = loose & (np.bincount(units)[units] > 1)
    are_copies = copied.sum() > _LINKED_BY_CHANCE * loose.sum()
    return join_groups(np.where(copied & are_copies, units, ~bursts).tolist())


def _few_recordings(data: Dataset) -> Keys:
    """Each item's file, if all are spans of so few recordings that random folds must cut those; else nothing."""
    files = [each.item.path if each.item.time is not None else None for each in data.examples]
    return files if all(files) and len(set(files)) < 2 * FOLDS else ()


def _fixed_cameras(origins: Sequence[Origin]) -> Keys:
    """The cameras, if a few of them took nearly all the photos, as in a survey and unlike photos from the web."""
    cameras = [each.camera for each in origins]
    few = len(set(cameras)) <= len(cameras) / 10 and cameras.count(None) <= len(cameras) / 10
    return cameras if few else [None] * len(cameras)


def _unless_dominant(keys: Keys, classes: np.ndarray) -> Keys:
    """Drop the keys that cover over half of any sizeable leaf, as a clock that was never set does."""
    totals, pairs = Counter(classes.tolist()), Counter(zip(keys, classes.tolist(), strict=True))
    dominant = {key for (key, leaf), count in pairs.items() if count > max(totals[leaf] / 2, _SMALL_GROUP)}
    return [None if key in dominant else key for key in keys]


def _clusters(points: np.ndarray, classes: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Cut each leaf into `FOLDS` clusters of whole units by Ward's method, and number them (items,)."""
    from scipy.cluster.hierarchy import fcluster, ward

    # Held out leaf by leaf, a category would seem to mean the others.
    if (graded := graded_columns(points)).any():
        points = points[:, graded]
    firsts, sizes = np.unique(units, return_index=True, return_counts=True)[1:]
    centres = coo_array((1 / sizes[units].astype("f4"), (units, np.arange(len(units))))).tocsr() @ points
    clusters = np.zeros(len(firsts), np.intp)
    for number, leaf in enumerate(np.unique(classes)):
        own = np.flatnonzero(classes[firsts] == leaf)
        parts = np.arange(len(own))
        if len(own) > FOLDS:
            some = centres[own[:: len(own) // _MOST_CLUSTERED + 1]]
            parts = np.unique(fcluster(ward(some), FOLDS, "maxclust"), return_inverse=True)[1]
            if len(some) < len(own):
                means = np.array([some[parts == part].mean(axis=0) for part in range(parts.max() + 1)])
                parts = (np.square(means).sum(axis=1) - 2 * centres[own] @ means.T).argmin(axis=1)
        clusters[own] = number * FOLDS + parts
    return clusters[units]


def join_groups(*keys: Keys) -> np.ndarray:
    """Number the groups that arise when items which share any key belong together. None joins nothing."""
    count = len(keys[0])
    pairs = [(0, 0)]
    for column in keys:
        first: dict[Hashable, int] = {}
        pairs += [(row, first.setdefault(key, row)) for row, key in enumerate(column) if key is not None]
    links = coo_array((np.ones(len(pairs)), np.transpose(pairs)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def assign_folds(classes: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Give each group, largest first, to the fold that has the least of its classes so far."""
    classes = np.unique(classes, return_inverse=True)[1]
    sizes = np.bincount(groups)
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(sizes)[:-1])
    held = np.zeros((min(FOLDS, len(sizes)), classes.max() + 1))
    totals = np.bincount(classes)
    loads = np.zeros(len(held))
    folds = np.empty(len(groups), dtype=np.intp)
    for group in np.lexsort((np.random.default_rng(seed).random(len(sizes)), -sizes)):
        own, counts = np.unique(classes[members[group]], return_counts=True)
        fold = np.lexsort((loads, held[:, own] @ (counts / totals[own] ** 2)))[0]
        folds[members[group]] = fold
        held[fold, own] += counts
        loads[fold] += sizes[group]
    return folds


def testable(classes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Mark the items of a leaf that also has items in another fold. Only their held-out scores mean anything."""
    seen = np.zeros((classes.max() + 2, folds.max() + 1), dtype=bool)
    seen[classes, folds] = True
    return (classes >= 0) & (seen.sum(axis=1) > 1)[classes]
