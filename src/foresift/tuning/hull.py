"""The concave hull of a DET curve."""

from __future__ import annotations

import numpy as np


def concave_points(pf: np.ndarray, pd: np.ndarray) -> list[int]:
    """The indices of the points on the upper hull, by rising pf and then pd. Points on an edge are kept."""
    xs, ys = pf.tolist(), pd.tolist()
    kept: list[int] = []
    for new in np.lexsort((pd, pf)).tolist():
        while len(kept) > 1:
            first, last = kept[-2:]
            turn = (xs[last] - xs[first]) * (ys[new] - ys[first]) - (ys[last] - ys[first]) * (
                xs[new] - xs[first]
            )
            if turn <= 1e-15:
                break
            kept.pop()
        if not kept or (xs[new], ys[new]) != (xs[kept[-1]], ys[kept[-1]]):
            kept.append(new)
    return kept
