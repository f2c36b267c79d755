"""What a model keeps of its labelled examples, so that it is never tested on them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """One entry per item in each array. They hold no name, and no picture beyond 24 pixels a side.

    `keys` (items, 2) are hashes of the item's file or row, or 0. The other arrays are empty unless the items are
    pictures: `edges` (items, 484) holds the sign of the contrast at each spot, and `levels` (items, 144) coarse grey
    levels. `cameras`, `sequences` and `series` are hashes, or 0 where unknown; a series is a file's name without its
    entry in `numbers`. `times` is in seconds, or NaN.
    """

    keys: np.ndarray
    edges: np.ndarray
    levels: np.ndarray
    cameras: np.ndarray
    times: np.ndarray
    sequences: np.ndarray
    series: np.ndarray
    numbers: np.ndarray
