"""The least cost of a subtree as a function of the purity of its input: the heart of `exact`.

Each choice of actions in a subtree is a line (see `rates`), so the least cost of a unit flow is the lower
envelope of lines: concave and piecewise linear in the purity, goodput / throughput. An envelope is sampled at
some purities. The lines found there can all be reached, and the chords between the samples lie below the
true function, which certifies the answer. It is whole when the samples include every corner.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from foresift.tuning.rates import pull, push

MAX_LINES = 8192
"""A whole envelope that grows past this many lines is thinned to the samples found so far."""

_BLOCK = 256  # Purities priced at once, which bounds memory for gates with many actions.
_TINY = 1e-300

Sampler = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Envelope:
    """At each of `purities`, from 0 to 1: a `floor` under the least cost, and a column of `lines`."""

    purities: np.ndarray
    floor: np.ndarray
    lines: np.ndarray
    whole: bool

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Envelope) and all(
            np.array_equal(mine, theirs)
            for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)
        )

    def least(self, throughput: np.ndarray, goodput: np.ndarray) -> np.ndarray:
        """A bound under the cost of each nonzero flow; its least cost if the envelope is whole."""
        return np.interp(goodput / throughput, self.purities, self.floor) * throughput

    def best_lines(self, strays: np.ndarray, goodput: np.ndarray) -> np.ndarray:
        """The better of the two lines around each flow's purity."""
        index = self.purities[1:-1].searchsorted(goodput / (strays + goodput + _TINY))
        left, right = self.lines.take(index, axis=1), self.lines.take(index + 1, axis=1)
        step = right - left
        return np.where(step[0] * strays + step[1] * goodput < 0, right, left)


Outlet = tuple[np.ndarray, Envelope | tuple[float, float]]
"""A gate's matrix, and what its output costs: the envelope of the node below, or a leaf's line."""


def node_envelope(outlets: Sequence[Outlet], work: float, resolution: int, whole: bool) -> Envelope:
    """The envelope of a node: its work plus the best of each gate, at `resolution` purities or `whole`."""

    def sample(purities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(purities) > _BLOCK:
            floors, lines = zip(*map(sample, np.array_split(purities, 2)), strict=True)
            return np.concatenate(floors), np.concatenate(lines, axis=1)
        flows = np.array([1 - purities, purities]).T
        (yes_floor, yes_lines), (no_floor, no_lines) = (sample_gate(outlet, flows) for outlet in outlets)
        return yes_floor + no_floor + work, yes_lines + no_lines + work

    purities = _grid(resolution)
    envelope = Envelope(purities, *sample(purities), whole=False)
    if whole and all(isinstance(below, tuple) or below.whole for _, below in outlets):
        return _complete(envelope, sample)
    return envelope


def sample_gate(outlet: Outlet, flows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each flow into a gate (flows x 2): a floor under its cost, and the line of its best action."""
    matrix, below = outlet
    rows = np.arange(len(flows))
    if isinstance(below, tuple):
        lines = pull(matrix, below)
        costs = flows @ lines
        best = costs.argmin(axis=1)
        return costs[rows, best], lines.take(best, axis=1)
    # Actions x flows: along a row the purity rises slowly, which is the order that np.interp is quick in.
    throughput = np.array([matrix[0], matrix[1] + matrix[2]]).T @ flows.T + _TINY
    goodput = matrix[2, :, None] * flows[:, 1]
    costs = below.least(throughput, goodput)
    best = costs.argmin(axis=0)
    chosen = matrix.take(best, axis=1)
    return costs[best, rows], pull(chosen, below.best_lines(*push(chosen, *flows.T)))


@cache
def _grid(resolution: int) -> np.ndarray:
    """Purities that crowd toward both ends, and most toward 0, where the envelopes of deep nodes bend."""
    steps = np.linspace(0, 1, resolution)
    return steps**1.5 / (steps**1.5 + 5 * (1 - steps) ** 1.5)


def _complete(start: Envelope, sample: Sampler) -> Envelope:
    """Sample wherever two neighbouring lines cross, until no crossing hides a lower line."""
    found = [np.vstack([start.lines, start.purities, start.floor])]  # A column is one sample.
    left, right = found[0][:, :-1], found[0][:, 1:]
    count = 0
    while count <= MAX_LINES:
        crossings = _crossings(left, right)
        inside = np.flatnonzero((crossings > left[2]) & (crossings < right[2]))
        left, right, crossings = left.take(inside, axis=1), right.take(inside, axis=1), crossings[inside]
        floor, lines = sample(crossings)
        strays, goodput = left[0] * (1 - crossings), left[1] * crossings
        saved = strays + goodput - (lines[0] * (1 - crossings) + lines[1] * crossings)
        lower = np.flatnonzero(saved > 1e-14 * (strays + np.abs(goodput)))
        if not len(lower):
            break
        found.append(new := np.array([*lines, crossings, floor]).take(lower, axis=1))
        left = np.concatenate([left.take(lower, axis=1), new], axis=1)
        right = np.concatenate([new, right.take(lower, axis=1)], axis=1)
        count += len(lower)
    samples = np.concatenate(found, axis=1)
    samples = samples.take(samples[2].argsort(), axis=1)
    if count > MAX_LINES:
        return Envelope(samples[2], samples[3], samples[:2], whole=False)
    return _through_corners(samples[:2])


def _crossings(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The purity above which each right line is lower than its left one; 1 if it never is."""
    rise, fall = np.maximum(right[0] - left[0], 0), left[1] - right[1]
    return np.divide(rise, rise + fall, out=np.ones(len(rise)), where=fall > 0)


def _through_corners(lines: np.ndarray) -> Envelope:
    """The whole envelope of lines that are each lowest somewhere, in order of purity."""
    lines = lines[:, np.concatenate([[True], (lines[:, 1:] != lines[:, :-1]).any(axis=0)])]
    while True:  # A line that only touches the envelope, within rounding, would put its corners out of order.
        purities = np.concatenate([[0.0], _crossings(lines[:, :-1], lines[:, 1:]), [1.0]])
        touching = np.flatnonzero(purities[1:] <= purities[:-1])
        if not len(touching):
            break
        lines = np.delete(lines, touching[np.diff(touching, prepend=-2) > 1], axis=1)
    lines = np.concatenate([lines, lines[:, -1:]], axis=1)
    return Envelope(purities, lines[0] * (1 - purities) + lines[1] * purities, lines, whole=True)
