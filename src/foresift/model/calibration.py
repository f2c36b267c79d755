"""Blend a stage's scores into leaf probabilities.

Scores have one column per node, then a block of one column per leaf for the trained classifiers, and another for
words if the stage has them. Joint scoring is

    softmax(trust x (path_weight x log path probability + weight x leaf score) + weight x word score + bias)

where a node sends an item to its yes side with probability sigmoid(slope x score), and `trust` falls as the item's
novelty rises. If a leaf means "no subject", two last columns hold the presence, which then moves that leaf's odds.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from foresift.tree import BinaryTree

NEVER = -40.0
"""The log odds of a leaf that a stage knows nothing of."""
_SURE = 10.0
"""Log odds beyond these say no more of whether there is a subject."""


@dataclass(frozen=True, eq=False)
class PerLeafOdds:
    """For items with several labels: each leaf's log odds are `weights` @ `per_leaf_inputs` + its `bias`.

    With `tags`, the word scores are log odds themselves, and serve the leaves that have no examples.
    """

    weights: np.ndarray
    bias: np.ndarray
    tags: bool = False


@dataclass(frozen=True, eq=False)
class Blank:
    """Where a picture's presence is known, the log odds of the `leaves` that mean "no subject" against all others
    are `weights` @ `inputs`."""

    leaves: tuple[int, ...]
    weights: np.ndarray

    def inputs(self, logits: np.ndarray, words: np.ndarray | None, presence: np.ndarray) -> np.ndarray:
        """Give (4, items): those odds by the `logits` and by the `words` alone (items, leaves), presence, and 1."""
        by_words = np.zeros(len(logits)) if words is None else self.odds(words)
        odds = np.clip([self.odds(logits), by_words], -_SURE, _SURE)
        return np.array([*odds, presence, np.ones(len(logits))])

    def odds(self, logits: np.ndarray) -> np.ndarray:
        own = np.isin(np.arange(logits.shape[1]), self.leaves)
        return (log_total(logits[:, own]) - log_total(logits[:, ~own]))[:, 0]

    def are_clear(self, probabilities: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Mark the items that are most likely blank, and in which nothing is new."""
        return np.isin(probabilities.argmax(axis=1), self.leaves) & (columns[:, 1] < 0)

    def apply(self, logits: np.ndarray, words: np.ndarray | None, columns: np.ndarray) -> np.ndarray:
        """Move the logits (items, leaves) by the view's `columns` (items, 2)."""
        odds = sum(map(np.multiply, self.weights, self.inputs(logits, words, columns[:, 1])))
        moved = logits.copy()
        moved[:, self.leaves] += np.where(columns[:, 0] > 0, odds - self.odds(logits), 0)[:, None]
        return moved


@dataclass(frozen=True, eq=False)
class Calibration:
    """`leaf_weights` has one entry per block of leaf scores, and `bias` one per leaf.

    Trust is exp(-damping x `excess_novelty`). The leaves numbered in `untaught` had no examples.
    `presence` is set if an item can have several labels. It is stored under that name, and has nothing to do with the
    view `presence`, which `blank` reads.
    """

    slope: float
    path_weight: float
    leaf_weights: tuple[float, ...]
    bias: np.ndarray
    damping: float = 0.0
    usual_novelty: float = 1.0
    untaught: tuple[int, ...] = ()
    presence: PerLeafOdds | None = None
    blank: Blank | None = None

    @property
    def width(self) -> int:
        """The number of columns in the scores."""
        return len(self.bias) * (1 + len(self.leaf_weights)) - 1 + (2 if self.blank else 0)

    @property
    def has_words(self) -> bool:
        return len(self.leaf_weights) > 1

    @property
    def taught(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.bias)), self.untaught)

    def blocks(self, scores: np.ndarray) -> list[np.ndarray]:
        """The blocks of leaf scores, each (items, leaves)."""
        leaves, count = len(self.bias), len(self.leaf_weights)
        return np.split(scores[:, leaves - 1 : leaves * (1 + count) - 1].astype(np.float64), count, axis=1)

    def logits(self, tree: BinaryTree, scores: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        """The leaves' log probabilities up to a constant for each item, or with several labels their log odds."""
        paths = log_paths(tree, self.local_scores(tree, scores))
        trained, *words = self.blocks(scores)
        logits = self.path_weight * paths + self.leaf_weights[0] * trained
        logits *= np.exp(-self.damping * excess_novelty(novelty, self.usual_novelty))[:, None]
        for weight, block in zip(self.leaf_weights[1:], words, strict=True):
            logits += weight * block
        logits += self.bias
        if self.untaught:
            logits = self._with_untaught(logits, words[0] if words else None)
        if self.blank:
            logits = self.blank.apply(logits, words[0] if words else None, scores[:, -2:])
        if self.presence is None:
            return logits
        inputs = per_leaf_inputs(logits, [trained, *words])
        odds = sum(weight * each for weight, each in zip(self.presence.weights, inputs, strict=True))
        return np.where(self.taught, odds + self.presence.bias, logits if self.presence.tags else inputs[0])

    def local_scores(self, tree: BinaryTree, scores: np.ndarray) -> np.ndarray:
        """Each gate's own score (items, gates): its node's log odds for that side."""
        odds = self.slope * scores[:, : len(tree.nodes)].astype(np.float64)
        if self.untaught:
            yes, no = tree.gather(self.taught, np.logical_or).reshape(-1, 2).T
            odds = np.where(yes & no, odds, NEVER * (no.astype(float) - yes))
        return np.stack([odds, -odds], axis=-1).reshape(len(scores), len(tree.gates))

    def _with_untaught(self, logits: np.ndarray, words: np.ndarray | None) -> np.ndarray:
        """Add the leaves that have no examples to the `logits` (items, leaves), by their `words` (items, leaves).

        The words alone weigh such a leaf against the taught ones together. The classifiers would claim its items.
        """
        taught = self.taught
        if not taught.any():
            return np.zeros_like(logits) if words is None else words
        among = logits - log_total(logits[:, taught])
        if words is None:
            return np.where(taught, among, NEVER)
        return np.where(taught, among + log_total(words[:, taught]), words)


def excess_novelty(novelty: np.ndarray, usual: float) -> np.ndarray:
    """How far each novelty score lies above the usual one, as a share of that, within the range that fits show."""
    return np.clip(novelty / usual - 1, -0.5, 1.0)


def per_leaf_inputs(logits: np.ndarray, blocks: list[np.ndarray]) -> list[np.ndarray]:
    """The inputs of `PerLeafOdds`, each (items, leaves): the log odds if leaves were exclusive, and the scores."""
    chances = np.clip(softmax(logits), 1e-9, 1 - 1e-9)
    words = [block - np.ascontiguousarray(block).mean(axis=1, keepdims=True) for block in blocks[1:]]
    return [np.log(chances / (1 - chances)), blocks[0], *words]


def log_paths(tree: BinaryTree, gate_odds: np.ndarray) -> np.ndarray:
    """The log probability of each leaf's path from the root (items, leaves)."""
    return tree.accumulate(-np.logaddexp(0, -gate_odds))[:, tree.leaf_gates]


def log_total(logits: np.ndarray) -> np.ndarray:
    """The log of each row's sum of exponentials (items, 1)."""
    return np.logaddexp.reduce(np.ascontiguousarray(logits), axis=1, keepdims=True)


def softmax(logits: np.ndarray) -> np.ndarray:
    """Normalise each row. The copy in C order makes a row's sum the same in any batch."""
    values = np.ascontiguousarray(logits, dtype=np.float64)
    values = np.exp(values - values.max(axis=1, keepdims=True))
    return values / values.sum(axis=1, keepdims=True)
