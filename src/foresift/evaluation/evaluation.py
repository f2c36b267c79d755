"""Count what a model's mistakes on labelled data cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from foresift.columnar import with_fields
from foresift.errors import ForesiftError
from foresift.evaluation.metrics import Score, micro_f1, score_concepts
from foresift.model.model import CoreModel
from foresift.model.records import LeafRates
from foresift.model.stages import HeldOut
from foresift.model.verdict import Trace, Verdict
from foresift.project.meaning import leaf_costs, leaf_targets
from foresift.training.data.dataset import Dataset
from foresift.training.data.folds import find_units, join_groups
from foresift.training.data.labels import Truth, mark_leaves
from foresift.training.data.sequences import Sequences
from foresift.training.planning.intervals import Estimate, Sample
from foresift.training.planning.replay import Scored, dropped_shares, leaf_rates
from foresift.tree import NONE, Concept, Costs
from foresift.tuning.evidence import Evidence
from foresift.tuning.targets import Target

_MOST_UNREAD = 0.05
"""If more of the items, or of a target's own, cannot be read, the rest may be no fair sample of them."""


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """One entry in `data`, `verdicts` and `sequences` for each item that was read and is labelled with leaves.

    A video gives an entry for each frame taken. The rest is not charged for: `failures` are the error verdicts, with
    their labels in `unread`. `partial` counts the items labelled with an inner concept, `trained_on` those that the
    model has learned, and `not_random` those that were picked for labelling. `unnamed` counts the
    examples, by their labels, that are taken for none of the model's concepts.
    """

    model: CoreModel
    data: Dataset
    verdicts: list[Verdict]
    sequences: Sequences
    failures: list[Verdict]
    partial: int
    unread: Sequence[Truth] = ()
    trained_on: int = 0
    not_random: int = 0
    unnamed: Mapping[str, int] = field(default_factory=dict)

    def __repr__(self) -> str:
        return (
            f"<foresift.Evaluation: {self.items} items, cost {self.cost:.3f}, accuracy {self.accuracy:.1%}>"
        )

    @property
    def items(self) -> int:
        return len(self.verdicts)

    @property
    def errors(self) -> int:
        return len(self.failures)

    @cached_property
    def leaf_concepts(self) -> tuple[Concept, ...]:
        """The model's leaves, then those that it cannot give: declared without examples, or only in this data."""
        return tuple(
            dict.fromkeys((*self.model.leaves, *self.model.taxonomy.leaves, *self.data.taxonomy.leaves))
        )

    @cached_property
    def names(self) -> list[str]:
        return list(map(self.name, self.leaf_concepts))

    def name(self, concept: Concept) -> str:
        """A concept keeps the model's name for it, whatever else the data holds."""
        known = concept in self.model.taxonomy.children
        return (self.model.taxonomy if known else self.data.taxonomy).name(concept)

    @cached_property
    def costs(self) -> Costs:
        return leaf_costs(self.model.project, self.model.taxonomy, self.leaf_concepts)

    @cached_property
    def truth(self) -> np.ndarray:
        """The true leaves (items, `leaf_concepts`)."""
        return mark_leaves(self.data.truth, self.leaf_concepts)

    @cached_property
    def labels(self) -> np.ndarray:
        """The labels given (items, `leaf_concepts`)."""
        leaves = dict(zip(self.model.tree.leaves, self.model.leaves, strict=True))
        given = [tuple(leaves[label] for label in verdict.labels) for verdict in self.verdicts]
        return mark_leaves(given, self.leaf_concepts)

    @cached_property
    def traces(self) -> list[Trace]:
        return [verdict.trace for verdict in self.verdicts if verdict.trace is not None]

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Those of the stage where each item left (items, the model's leaves)."""
        return np.array([trace.probabilities for trace in self.traces])

    @cached_property
    def stages(self) -> np.ndarray:
        """The stage where each item left, from 0."""
        return np.array([(verdict.stage or 1) - 1 for verdict in self.verdicts])

    @cached_property
    def statuses(self) -> np.ndarray:
        return np.array([verdict.status for verdict in self.verdicts])

    @cached_property
    def named(self) -> dict[Concept, np.ndarray]:
        """For each inner concept, the items whose verdict's `concept` lies at or below it."""
        paths = np.array([f"{verdict.concept or ''}/" for verdict in self.verdicts])
        distinct, which = np.unique(paths, return_inverse=True)
        inner = self.model.trained.inner_concepts
        return {each: np.char.startswith(distinct, "/".join(each) + "/")[which] for each in inner}

    @cached_property
    def targets(self) -> Sequence[Target]:
        return leaf_targets(self.model.project, self.model.taxonomy, self.model.leaves, self.model.costs)

    @cached_property
    def kept_by_target(self) -> dict[Concept, np.ndarray]:
        """For each inner concept with a recall target, the items that count as kept. Unfamiliar ones do."""
        recalled = (self._concept(each) for each in self.targets if each.measure == "recall")
        return {
            concept: self._given(concept) | (self.statuses == "unfamiliar")
            for concept in recalled
            if concept in self.named
        }

    @cached_property
    def wanted(self) -> np.ndarray:
        """Which items have a leaf that is not ignored."""
        return np.any(self.truth[:, self.costs.wanted], axis=1)

    @cached_property
    def to_ignore(self) -> np.ndarray:
        """Which items have only leaves that the project ignores. What is none of the concepts is not among them."""
        return ~self.wanted & np.array([NONE not in own for own in self.data.truth])

    @cached_property
    def learned(self) -> np.ndarray:
        """Which items have only leaves that the model can give."""
        return ~np.any(self.truth[:, len(self.model.leaves) :], axis=1)

    @cached_property
    def weights(self) -> np.ndarray:
        """How many items each stands for, which is 1 unless a long recording's background was thinned."""
        return np.array([example.stands_for for example in self.data.examples])

    @cached_property
    def item_costs(self) -> np.ndarray:
        return self.costs.charge(self.labels, self.truth)

    @property
    def cost(self) -> float:
        """The mean cost of an item."""
        return float(np.average(self.item_costs, weights=self.weights))

    @property
    def accuracy(self) -> float:
        """How often the likeliest leaf is a true one."""
        return float(np.average(self._likeliest_right, weights=self.weights))

    @property
    def leaves(self) -> dict[str, LeafRates]:
        """Each leaf's precision, recall and count, and its part of the mean cost."""
        return self._leaf_rates(self.weights)

    @cached_property
    def bursts(self) -> np.ndarray:
        """Numbers (items,) that near-copies share, as do the frames, windows or boxes of one file."""
        examples, classes = self.data.examples, np.unique(self.truth, axis=0, return_inverse=True)[1].ravel()
        ungrouped = replace(self.data, examples=[with_fields(each, group=None) for each in examples])
        files = [each.item.content if isinstance(each.item.content, str) else None for each in examples]
        return join_groups(find_units(ungrouped, classes, self.sequences.numbers).tolist(), files)

    @cached_property
    def groups(self) -> dict[str, np.ndarray]:
        """The places of each group's items. A file is no group of its own, and a lone group is left out."""
        places: dict[str, list[int]] = {}
        for row, example in enumerate(self.data.examples):
            if example.group is not None and example.group != example.item.content:
                places.setdefault(example.group, []).append(row)
        return {name: np.array(rows) for name, rows in places.items()} if len(places) > 1 else {}

    @cached_property
    def sample(self) -> Sample:
        """The pieces of evidence, and weights that give the items the project's shares, if it states any."""
        weights, clusters = self.weights, self.bursts.copy()
        if self.model.project.shares:
            shares = np.r_[self.model.priors, np.full(len(self.leaf_concepts) - len(self.model.leaves), 1e-9)]
            weights = self.truth @ (shares / np.maximum(self.truth.sum(axis=0), 1)) / self.truth.sum(axis=1)
        for number, rows in enumerate(self.groups.values(), self.items):
            clusters[rows] = number
        return Sample(weights / weights.mean(), clusters)

    @cached_property
    def replayable(self) -> np.ndarray:
        """Which items can be decided anew: those of learned leaves that were scored at every stage."""
        scored = np.array([bool(trace.scores) for trace in self.traces])
        if not scored.any():
            raise ForesiftError("This needs every view of the items: evaluate with thorough=True.")
        return scored & self.learned & (self.model.trained.several | (self.truth.sum(axis=1) == 1))

    @cached_property
    def scored(self) -> Scored:
        """The `replayable` items at every stage. It needs `thorough`, unless the model has one stage."""
        model, rows = self.model, np.flatnonzero(self.replayable)
        if not len(rows):
            raise ForesiftError(
                "No item belongs to a leaf that the model learned, so nothing can be compared."
            )
        traces, truth = [self.traces[row] for row in rows], self.truth[rows, : len(model.leaves)]
        scores = tuple(map(np.array, zip(*(trace.scores for trace in traces), strict=True)))
        novelty = np.array([trace.novelty for trace in traces])
        items = HeldOut.of(scores, novelty, truth)
        if model.trained.pooling:
            sequences = self.sequences
            items = replace(items, positions=sequences.positions[rows], motion=sequences.motion[rows])
        return Scored(model.trained, model.costs, items, np.ones(len(rows)))

    @cached_property
    def evidence(self) -> Evidence:
        """The replayable items' gate scores where they really left, on which other thresholds can be tried."""
        policy, rows = self.model.policy, self.replayable
        trained, probabilities = self.model.trained, self.probabilities[rows]
        by_stage = [
            policy.scoring.gates(trained, stage.calibration, scores, probabilities)
            for stage, scores in zip(trained.stages, self.scored.items.scores, strict=True)
        ]
        gates = np.choose(self.stages[rows, None], by_stage)
        gates[self.statuses[rows] == "unfamiliar"] = -np.inf
        return replace(self.scored.evidence(policy), scores=gates)

    def scores(self, sample: Sample) -> dict[Concept, Score]:
        """The rates and costs of the wanted concepts, with intervals, the costliest first."""
        named = self.named | self.kept_by_target
        return score_concepts(self.leaf_concepts, self.labels, self.truth, self.costs, sample, named)

    def to_dict(self) -> dict[str, Any]:
        """Everything that `eval --json` prints."""
        model, counts, wanted = self.model, self.truth.sum(axis=0).tolist(), self.costs.wanted
        stages = np.bincount(self.stages, minlength=len(model.stages))
        unknown = (leaf for leaf in range(len(model.leaves), len(counts)) if counts[leaf] and wanted[leaf])
        groups = {name: self._group(rows) for name, rows in self.groups.items()}
        dropped = {
            kind: [int(np.count_nonzero(self.statuses[own] == "ignored")), int(own.sum())]
            for kind, own in (("ignored", self.to_ignore), ("wanted", self.wanted))
        }
        return {
            "items": self.items,
            "errors": self.errors,
            "partly_labelled": self.partial,
            "trained_on": self.trained_on,
            "not_random": self.not_random,
            "pieces_of_evidence": self.sample.size,
            "accuracy": self.accuracy,
            "f1": micro_f1(self.labels[:, wanted], self.truth[:, wanted]),
            "unfamiliar": sum(verdict.unfamiliar for verdict in self.verdicts),
            "statuses": dict(Counter(self.statuses.tolist()).most_common()),
            "unknown": {self.names[leaf]: counts[leaf] for leaf in unknown},
            "unnamed": dict(self.unnamed),
            "price": float(np.mean([trace.price for trace in self.traces])),
            "stage_shares": (stages / self.items).tolist(),
            "roll_up": self._roll_up(),
            **self._figures(replace(self.sample, weights=self.weights / self.weights.mean())),
            "dropped_counts": dropped if self._ignores else None,
            "targets": list(map(self._target, self.targets)),
            "at_shares": self._figures(self.sample) if model.project.shares else None,
            "groups": dict(sorted(groups.items(), key=lambda group: -group[1]["cost"])),
        }

    @cached_property
    def _ignores(self) -> bool:
        """Whether the project ignores any concept."""
        return any(
            not wanted and leaf != NONE
            for leaf, wanted in zip(self.leaf_concepts, self.costs.wanted, strict=True)
        )

    @cached_property
    def _likeliest_right(self) -> np.ndarray:
        return self.truth[np.arange(self.items), self.probabilities.argmax(axis=1)]

    def _leaf_rates(self, weights: np.ndarray) -> dict[str, LeafRates]:
        return dict(zip(self.names, leaf_rates(self.labels, self.truth, weights, self.costs), strict=True))

    def _figures(self, sample: Sample) -> dict[str, Any]:
        """The figures that depend on the items' weights."""
        scores, leaves = self.scores(sample), {}
        by_name = self._leaf_rates(sample.weights)
        for leaf, (name, rates) in zip(self.leaf_concepts, by_name.items(), strict=True):
            score = scores.get(leaf)
            leaves[name] = {
                **rates,
                "precision_interval": _ends(score.precision if score else None),
                "recall_interval": _ends(score.recall if score else None),
            }
        named = self.wanted | self.to_ignore
        dropped = dropped_shares(
            self.statuses[named] == "ignored", self.truth[named], sample.weights[named], self.costs
        )
        return {
            **self._cost(sample, self.item_costs),
            "dropped": dropped if self._ignores else None,
            "leaves": {name: rates for name, rates in leaves.items() if (name,) != NONE},
        }

    def _cost(self, sample: Sample, charges: np.ndarray) -> dict[str, float]:
        cost = sample.cost(charges, self.costs.usual_mistake)
        error = sample.standard_error(charges)
        return {"cost": cost.value, "cost_low": cost.low, "cost_high": cost.high, "cost_error": error}

    def _group(self, rows: np.ndarray) -> dict[str, Any]:
        return {
            "items": len(rows),
            "accuracy": float(self._likeliest_right[rows].mean()),
            "unfamiliar": int(np.count_nonzero(self.statuses[rows] == "unfamiliar")),
            **self._cost(
                Sample(self.weights[rows] / self.weights[rows].mean(), self.bursts[rows]),
                self.item_costs[rows],
            ),
        }

    def _roll_up(self) -> dict[str, Any]:
        right = [
            any(f"{'/'.join(concept)}/".startswith(f"{verdict.concept}/") for concept in concepts)
            for concepts, verdict in zip(self.data.truth, self.verdicts, strict=True)
            if verdict.concept and not verdict.labels
        ]
        return {"items": len(right), "accuracy": float(np.mean(right)) if right else None}

    def _concept(self, target: Target) -> Concept:
        return () if target.everything else self.model.taxonomy.find(target.concept)

    def _below(self, concept: Concept) -> np.ndarray:
        """Mark the wanted `leaf_concepts` at or below a concept."""
        return self.costs.wanted & [leaf[: len(concept)] == concept for leaf in self.leaf_concepts]

    def _given(self, concept: Concept) -> np.ndarray:
        """Mark the items that got a concept, or one below it. Every item that is not dropped gets the root."""
        if not concept:
            return self.statuses != "ignored"
        return np.any(self.labels[:, self._below(concept)], axis=1) | self.named.get(concept, False)

    def _target(self, target: Target) -> dict[str, Any]:
        concept = self._concept(target)
        true, unread = (
            np.any(marks[:, self._below(concept)], axis=1)
            for marks in (self.truth, mark_leaves(self.unread, self.leaf_concepts))
        )
        given = self._given(concept)
        if target.measure == "recall":
            given = self.kept_by_target.get(concept, given)
        rate = self.sample.rate(given & true, among=given if target.measure == "precision" else true)
        lost = any(
            missing > _MOST_UNREAD * (missing + read)
            for missing, read in ((self.errors, self.items), (int(unread.sum()), int(true.sum())))
        )
        rate = None if lost else rate
        stated = {"concept": target.concept, "measure": target.measure, "least": target.least}
        return stated | {
            "reached": rate and rate.value,
            "reached_interval": _ends(rate),
            "too_many_unread": lost,
        }


def _ends(estimate: Estimate | None) -> list[float] | None:
    return [estimate.low, estimate.high] if estimate else None
