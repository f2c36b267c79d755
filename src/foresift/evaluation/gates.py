"""What each gate did with the evaluated items, and what other thresholds would have done."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foresift.evaluation.evaluation import Evaluation
from foresift.model.model import CoreModel
from foresift.tree import Concept

_CURVE_POINTS = 200


@dataclass(frozen=True)
class Flow:
    """One gate. Of the items that `belong` below it, it passed `kept`, and also `strays` that do not belong.

    `concepts` names the fewest concepts that make up what lies below, and `below` holds the next two gates.
    """

    gate: str
    concepts: list[str]
    threshold: float
    ignored: bool
    belong: int
    kept: int
    strays: int
    below: list[Flow]


@dataclass(frozen=True, eq=False)
class Curve:
    """A gate's DET curve: the shares of other items passed and of its own missed, and the model's point."""

    concepts: list[str]
    false_alarms: np.ndarray
    misses: np.ndarray
    false_alarm: float
    miss: float


def gate_concepts(model: CoreModel) -> list[list[Concept]]:
    """For each gate, the fewest concepts whose trained leaves are just those below it."""
    tree, sizes = model.tree, dict.fromkeys(model.taxonomy.concepts, 0)
    for leaf in model.leaves:
        for depth in range(1, len(leaf) + 1):
            sizes[leaf[:depth]] += 1
    found: list[list[Concept]] = [[] for _ in tree.feeds]
    for gate, target in reversed(list(enumerate(tree.feeds))):
        if target < 0:
            found[gate] = [model.leaves[~target]]
            continue
        parts = found[2 * target] + found[2 * target + 1]
        shared = [parts[0][:depth] for depth in range(len(parts[0]), 0, -1)]
        above = (each for each in shared if all(part[: len(each)] == each for part in parts))
        parent = next(above, None)
        found[gate] = [parent] if parent and sizes[parent] == sum(map(sizes.__getitem__, parts)) else parts
    return found


def gate_flows(evaluation: Evaluation) -> list[Flow]:
    """The two gates of the root, with all others below them. Counts are of items, without weights.

    Under a recall target, a concept's gate passes whatever the target counts as kept.
    """
    model, tree, names = evaluation.model, evaluation.model.tree, gate_concepts(evaluation.model)
    belongs = tree.gather(evaluation.truth[:, : len(tree.leaves)], np.logical_or)
    passes = np.array([trace.passed for trace in evaluation.traces])
    for gate, concepts in enumerate(names):
        if len(concepts) == 1 and concepts[0] in evaluation.kept_by_target:
            passes[:, gate] = evaluation.kept_by_target[concepts[0]]
    belong, passed, kept = (marks.sum(axis=0) for marks in (belongs, passes, belongs & passes))
    wanted = tree.gather(model.costs.wanted, np.logical_or)

    def flows(node: int) -> list[Flow]:
        return [
            Flow(
                gate=tree.gates[gate],
                concepts=[model.taxonomy.name(concept) for concept in names[gate]],
                threshold=float(model.policy.thresholds[gate]),
                ignored=not wanted[gate],
                belong=int(belong[gate]),
                kept=int(kept[gate]),
                strays=int(passed[gate] - kept[gate]),
                below=flows(tree.feeds[gate]) if tree.feeds[gate] >= 0 else [],
            )
            for gate in (2 * node, 2 * node + 1)
        ]

    return flows(0)


def top_gates(model: CoreModel) -> list[int]:
    """The inner gates that lead to a wanted leaf, from the root down."""
    tree = model.tree
    wanted = tree.gather(model.costs.wanted, np.logical_or)
    by_depth = np.argsort(tree.accumulate(np.ones(len(tree.gates))), kind="stable")
    return [int(gate) for gate in by_depth if tree.feeds[gate] >= 0 and wanted[gate]]


def det_curves(evaluation: Evaluation, gates: Sequence[int]) -> list[Curve]:
    """The curves of those of `gates` that have items of their own and others, among the replayable items.

    A local score means nothing to an item that a gate above has stopped, so such an item stays stopped.
    """
    model, evidence, rows = evaluation.model, evaluation.evidence, evaluation.replayable
    names, weights, curves = gate_concepts(model), evaluation.sample.weights[rows], []
    passed = np.array([trace.passed for trace in evaluation.traces])[rows]
    for gate in gates:
        belongs = evaluation.scored.items.truth[:, model.tree.below[:, gate]].any(axis=1)
        scores = evidence.scores[:, gate]
        own, other = weights * belongs, weights * ~belongs
        if not (own.any() and other.any()):
            continue
        own, other = own / own.sum(), other / other.sum()
        if not evidence.joint and gate > 1:
            scores = np.where(passed[:, model.tree.parent_gates[gate // 2]], scores, -np.inf)
        point = float(other @ passed[:, gate]), float(own @ ~passed[:, gate])
        concepts = [model.taxonomy.name(concept) for concept in names[gate]]
        curves.append(Curve(concepts, *_sweep(scores, own, other), *point))
    return curves


def drop_curve(evaluation: Evaluation) -> Curve | None:
    """The DET curve of discarding: its own items are the ignored ones, and a false alarm loses a wanted one.

    Items go in the order of their probability of being wanted, and an unfamiliar one never does.
    """
    weights, wanted = evaluation.sample.weights, evaluation.wanted
    own, other = weights * evaluation.to_ignore, weights * wanted
    if not (own.any() and other.any()):
        return None
    own, other, dropped = own / own.sum(), other / other.sum(), evaluation.statuses == "ignored"
    chances = evaluation.probabilities @ evaluation.model.costs.wanted
    scores = np.where(evaluation.statuses == "unfamiliar", -np.inf, -chances)
    return Curve([], *_sweep(scores, own, other), float(other @ dropped), float(own @ ~dropped))


def _sweep(scores: np.ndarray, own: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lower the threshold past each score. Keep the points that can be told apart on a scale of log odds."""
    finite = np.isfinite(scores)
    _, rank = np.unique(-scores[finite], return_inverse=True)
    found, passed = (np.r_[0, np.bincount(rank, part[finite]).cumsum()] for part in (own, other))
    rates = np.clip([passed, found], 1e-5, 1 - 1e-5)
    travelled = np.log(rates / (1 - rates)).sum(axis=0)
    steps = np.unique(travelled.searchsorted(np.linspace(travelled[0], travelled[-1], _CURVE_POINTS)))
    kept = np.unique(np.r_[steps, np.maximum(steps - 1, 0), len(found) - 1])
    return np.clip(passed[kept], 0, 1), np.clip(1 - found[kept], 0, 1)
