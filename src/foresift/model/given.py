"""Scores from the user's own classifiers, given as `score:CONCEPT` columns, in place of trained ones.

A column that stays within 0 to 1 is read as a probability, any other as log odds or a margin. A node's score
sets the concepts on its two sides against each other; a side without a column of its own sums those of the
concepts below it. Each score is then brought to log odds by a logistic fit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from foresift.errors import UsageError
from foresift.tree import BinaryTree, Concept, Taxonomy

_TINY = 1e-7


@dataclass(frozen=True, eq=False)
class GivenScores:
    """For each of `tasks`, the columns that speak for its yes side and for its no side."""

    tasks: np.ndarray
    sides: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]
    is_probability: np.ndarray
    scale: np.ndarray
    offset: np.ndarray

    def scores(self, columns: np.ndarray) -> np.ndarray:
        """Map (items x columns) to (items x `tasks`)."""
        logs = np.where(self.is_probability, np.log(np.clip(columns, _TINY, 1 - _TINY)), columns)
        raw = np.empty((len(columns), len(self.tasks)))
        for task, (yes, no) in enumerate(self.sides):
            first = np.logaddexp.reduce(logs[:, yes or no], axis=1)
            if yes and no:
                first = first - np.logaddexp.reduce(logs[:, no], axis=1)
            elif self.is_probability[list(yes or no)].all():
                first = first - np.log(np.maximum(-np.expm1(first), _TINY))
            raw[:, task] = first if yes else -first
        return np.clip(raw * self.scale + self.offset, -1e6, 1e6)


def fit_given(
    names: Sequence[str],
    columns: np.ndarray,
    taxonomy: Taxonomy,
    leaves: Sequence[Concept],
    tree: BinaryTree,
    targets: np.ndarray,
) -> GivenScores:
    """Match the columns to the nodes and leaves that they can score, and put them on one scale."""
    covered: dict[frozenset[int], int] = {}
    for column, name in enumerate(names):
        concept = taxonomy.find(name.partition(":")[2], f"Column {name!r}")
        if members := frozenset(i for i, leaf in enumerate(leaves) if leaf[: len(concept)] == concept):
            covered.setdefault(members, column)

    # A gate's columns are its concept's own or, failing that, those of both gates below it.
    speakers: dict[int, tuple[int, ...]] = {}
    for gate in reversed(range(len(tree.gates))):
        own, node = covered.get(frozenset(np.flatnonzero(tree.below[:, gate]).tolist())), tree.feeds[gate]
        both = node >= 0 and speakers[2 * node] and speakers[2 * node + 1]
        speakers[gate] = (
            (own,) if own is not None else speakers[2 * node] + speakers[2 * node + 1] if both else ()
        )
    sides = {node: (speakers[2 * node], speakers[2 * node + 1]) for node in range(len(tree.nodes))}
    sides |= {len(tree.nodes) + leaf: (speakers[gate], ()) for leaf, gate in enumerate(tree.leaf_gates)}
    tasks = np.array([task for task, (yes, no) in sides.items() if yes or no], dtype=np.int64)
    if not len(tasks):
        raise UsageError("No score:CONCEPT column tells any two concepts of the data apart.")
    is_probability = (columns.min(axis=0) >= 0) & (columns.max(axis=0) <= 1)
    given = GivenScores(
        tasks, tuple(sides[task] for task in tasks), is_probability, np.ones(len(tasks)), np.zeros(len(tasks))
    )
    raw = given.scores(columns[: len(targets)])
    fits = [_logistic(raw[:, index], targets[:, task]) for index, task in enumerate(tasks)]
    return replace(given, scale=np.array([fit[0] for fit in fits]), offset=np.array([fit[1] for fit in fits]))


def _logistic(scores: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Platt's fit, on the items that take part."""
    from scipy.optimize import minimize
    from scipy.special import expit

    scores, positive = scores[targets != 0], targets[targets != 0] > 0
    centre, spread = scores.mean(), scores.std() or 1.0
    standard = (scores - centre) / spread
    aims = np.where(positive, 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        odds = line[0] * standard + line[1]
        errors = expit(odds) - aims
        return (np.logaddexp(0, odds) - aims * odds).mean(), np.array(
            [(errors * standard).mean(), errors.mean()]
        )

    slope, intercept = minimize(loss, [1.0, 0.0], jac=True, method="L-BFGS-B").x
    return slope / spread, intercept - slope * centre / spread
