"""Write the verdicts of the items that leave a stage: labels, the concept to stand behind, and the reasons."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from foresift.model.policy import Policy
from foresift.model.scoring import keep_best_label
from foresift.model.verdict import Trace, Verdict
from foresift.sources.item import Item
from foresift.tree import BinaryTree, Concept, passed_gates

if TYPE_CHECKING:
    from foresift.model.model import Model

LIKELY_ENOUGH = 0.8
"""The probability at which an inner concept is named for an item that got no label."""
SHOWN_SCORES = 5


@dataclass(frozen=True)
class Leaving:
    """Items at the stage, numbered from 0, where they leave."""

    number: int
    scores: np.ndarray
    probabilities: np.ndarray
    strangeness: np.ndarray


def write_verdicts(
    model: Model, policy: Policy, items: Sequence[Item], leaving: Leaving, explain: bool
) -> list[Verdict]:
    """Route the items through the gates, and put the outcome into words."""
    tree, stage, probabilities = model.tree, model.stages[leaving.number], leaving.probabilities
    gates = policy.gate_scores(tree, stage, leaving.scores, probabilities)
    limits = policy.limit(leaving.number, model.costs, probabilities)
    unfamiliar = leaving.strangeness > limits
    passed = passed_gates(tree, gates, policy.thresholds) & ~unfamiliar[:, None]
    labels = passed[:, tree.leaf_gates]
    if policy.one_label:
        labels = keep_best_label(labels, probabilities, model.costs)
    ranks = np.argsort(-probabilities, axis=1, kind="stable")
    shown = np.take_along_axis(labels, ranks, axis=1)
    shown[:, :SHOWN_SCORES] = True
    verdicts = []
    for row, item in enumerate(items):
        order = ranks[row, shown[row]]
        given = order[labels[row, order]].tolist()
        concept = (
            model.leaves[given[0]]
            if given
            else None
            if unfamiliar[row]
            else roll_up(model, probabilities[row])
        )
        explanation = None
        if explain and unfamiliar[row]:
            explanation = [_step("unfamiliar", leaving.strangeness[row], limits[row], False, _UNFAMILIAR)]
        elif explain:
            explanation = _explain(
                tree, gates[row], policy.thresholds, passed[row], labels[row], model.costs.wanted
            )
        verdict = Verdict(
            item.id,
            labels=[tree.leaves[leaf] for leaf in given],
            concept="/".join(concept) if concept else None,
            scores={
                tree.leaves[leaf]: round(p, 6)
                for leaf, p in zip(order, probabilities[row, order].tolist(), strict=True)
            },
            stage=leaving.number + 1,
            unfamiliar=bool(unfamiliar[row]),
            time=item.time,
            explanation=explanation,
            trace=Trace(probabilities[row], passed[row], stage.price),
        )
        verdicts.append(verdict)
    return verdicts


def roll_up(model: Model, probabilities: np.ndarray) -> Concept | None:
    """The most specific inner concept whose wanted leaves are together likely enough."""
    concepts, owners, leaves = model.inner_concepts
    sums = np.bincount(owners, probabilities[leaves], len(concepts))
    return max((concepts[index] for index in np.flatnonzero(sums >= LIKELY_ENOUGH)), key=len, default=None)


_UNFAMILIAR = "stopped before the first gate: its distance from the training items is above the limit"


def _step(gate: str, score: float, threshold: float, passed: bool, reason: str) -> dict[str, Any]:
    shown = round(float(threshold), 6) if np.isfinite(threshold) else None
    return {
        "gate": gate,
        "score": round(float(score), 6),
        "threshold": shown,
        "passed": passed,
        "reason": reason,
    }


def _explain(
    tree: BinaryTree,
    scores: np.ndarray,
    thresholds: np.ndarray,
    passed: np.ndarray,
    labels: np.ndarray,
    wanted: np.ndarray,
) -> list[dict[str, Any]]:
    """One step for each gate that the item reached, from the root down."""
    steps = []
    reached = np.r_[True, passed[tree.parent_gates[1:]]]
    for gate in np.flatnonzero(np.repeat(reached, 2)):
        target, below = tree.feeds[gate], np.flatnonzero(tree.below[:, gate])
        names = ", ".join(tree.leaves[leaf] for leaf in below[:4]) + (", ..." if len(below) > 4 else "")
        if passed[gate] and target >= 0:
            reason = f"goes on towards {names}"
        elif passed[gate]:
            reason = (
                f"labelled {names}" if labels[~target] else f"reached {names}, but only one label is given"
            )
        elif not wanted[below].any():
            reason = f"stopped: ignored ({names})"
        elif thresholds[gate] == np.inf:
            reason = f"stopped: the gate to {names} is closed, as passing never paid"
        else:
            reason = f"stopped: the score for {names} is not above the threshold"
        steps.append(_step(tree.gates[gate], scores[gate], thresholds[gate], bool(passed[gate]), reason))
    return steps
