"""Fit a stage's novelty score, and what it makes of a new place and of a frame that shows nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from foresift.model.stages import Featureless, Novelty
from foresift.svm.scorer import Scorer, squared_distances

_CHEAPER_SAY = 0.85
"""The weight of cheaper views against the dearest, so that they decide only on what the dearest cannot see."""
_COMPRESSION_MARGIN = 2.0
"""Times the distance that JPEG alone adds, which is never held against an item."""
_ELSEWHERE = {"mobilenet": 1.15, "dinov2": 1.3, "siglip2": 0.45, "subject": 0.45}
"""For each network, the squared distance from the nearest training photos that the same kind of subject keeps within
at another place. Off-topic photos lie beyond 1.3, 1.7 and 0.7. Measured on four camera traps, a shop and sports."""
_FEATURELESS = 0.6
"""A picture shows nothing if it is within this part of the squared distance from such a frame to the training items."""


def fit_novelty(
    levels: Sequence[Sequence[str]], distances: Mapping[str, np.ndarray], compression: Mapping[str, float]
) -> Novelty:
    """One weighted sum for each price level's views, scaled so that 1% of the held-out items lie above 1.

    The dearest views know the most, so the others get a smaller say. `compression` is the distance that compression
    alone adds in a view, which is never held against an item; `for_networks` allows those far more.
    """
    usual = {
        name: float(values.mean()) + _COMPRESSION_MARGIN * compression.get(name, 0)
        for name, values in distances.items()
    }
    floors = {name: usual[name] if name in compression and not _elsewhere(name) else 0.0 for name in usual}
    sums: list[dict[str, float]] = []
    for names in reversed(levels):
        if weights := {name: 1 / usual[name] for name in names if usual.get(name, 0) > 0}:
            seen = Novelty((weights,), floors).score(distances, 1)
            scale = (_CHEAPER_SAY if sums else 1.0) / float(np.quantile(seen, 0.99) or seen.max())
            sums.append({name: scale * weight for name, weight in weights.items()})
    return Novelty(tuple(sums), floors)


def _elsewhere(view: str) -> float:
    return _ELSEWHERE.get(view.partition(":")[0], 0.0)


def for_networks(novelty: Novelty, svms: Scorer, featureless: Mapping[str, np.ndarray]) -> Novelty:
    """Add what is known of the built-in networks among the views in `featureless`, which holds such frames' vectors,
    the dearest view last.

    Photos of one place lie so close together that any other would pass for unfamiliar. A network's own scale says
    how far that is. On that scale a blank frame is not far at all, so it is known by its likeness to others.
    """
    if not (views := [view for name in featureless for view in svms.views if view.name == name]):
        return novelty
    distances = dict.fromkeys(novelty.floors, np.zeros(1))
    for view in svms.views:
        distances[view.name] = _elsewhere(view.name) * np.square(view.scale[:1])
    view, frames = views[-1], featureless[views[-1].name]
    nearest = squared_distances((frames - view.offset) * view.scale, view.anchors.astype(float)).min(axis=1)
    radii = _FEATURELESS * nearest / (np.square(view.scale[0]) or np.inf)
    blank = Featureless(view.name, frames, radii)
    return replace(novelty, elsewhere=float(novelty.score(distances, 1)[0]), featureless=blank)
