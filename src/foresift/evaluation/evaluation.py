"""Classify labelled data, and count what the mistakes cost."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from foresift.cores import in_batches, map_on_threads
from foresift.errors import ForesiftError
from foresift.model.classifying import ActivePolicy
from foresift.model.model import Model
from foresift.model.records import LeafRates
from foresift.model.stages import HeldOut
from foresift.model.verdict import Trace, Verdict
from foresift.progress import progress
from foresift.project.meaning import leaf_costs, leaf_targets
from foresift.sources.item import Item
from foresift.sources.labelled import read_labelled
from foresift.training.dataset import Dataset
from foresift.training.folds import FOLDS, join_groups
from foresift.training.intervals import Sample
from foresift.training.labels import mark_leaves
from foresift.training.replay import Scored, leaf_rates
from foresift.tree import Concept, Costs
from foresift.tuning.evidence import Evidence
from foresift.views.cache import ViewCache

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """One entry in `data` and `verdicts` for each item that was read and is labelled with leaves.

    A video gives an entry for each frame taken. `failures` are the error verdicts, and `partial` counts the items
    labelled with an inner concept. Neither is charged for.
    """

    model: Model
    data: Dataset
    verdicts: list[Verdict]
    failures: list[Verdict]
    partial: int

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
        """The model's leaves, then the declared ones that it could not learn."""
        return tuple(dict.fromkeys((*self.model.leaves, *self.model.taxonomy.leaves)))

    @cached_property
    def names(self) -> list[str]:
        return [self.model.taxonomy.name(leaf) for leaf in self.leaf_concepts]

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
    def learned(self) -> np.ndarray:
        """Which items have only leaves that the model can give."""
        return ~self.truth[:, len(self.model.leaves) :].any(axis=1)

    @cached_property
    def item_costs(self) -> np.ndarray:
        return self.costs.charge(self.labels, self.truth)

    @property
    def cost(self) -> float:
        """The mean cost of an item."""
        return float(self.item_costs.mean())

    @property
    def accuracy(self) -> float:
        """How often the likeliest leaf is a true one."""
        likeliest = [trace.probabilities.argmax() for trace in self.traces]
        return float(self.truth[np.arange(self.items), likeliest].mean())

    @property
    def leaves(self) -> dict[str, LeafRates]:
        """Each leaf's precision, recall and count, and its part of the mean cost."""
        return self._leaf_rates(np.ones(self.items))

    @cached_property
    def sample(self) -> Sample:
        """The items' clusters, and weights that give them the project's shares, if it states any."""
        weights = np.ones(self.items)
        if self.model.project.shares:
            unlearned = np.full(len(self.leaf_concepts) - len(self.model.leaves), 1e-9)
            weights = self.truth @ (
                np.r_[self.model.priors, unlearned] / np.maximum(self.truth.sum(axis=0), 1)
            )
        return Sample(weights / weights.mean(), join_groups([each.shot for each in self.data.examples]))

    @cached_property
    def replayable(self) -> np.ndarray:
        """Which items can be decided anew: those of learned leaves that were scored at every stage."""
        scored = np.array([bool(trace.scores) for trace in self.traces])
        if not scored.any():
            raise ForesiftError("This needs every view of the items: evaluate with thorough=True.")
        return scored & self.learned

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
        items = HeldOut(scores, novelty, truth, np.arange(len(rows)) % FOLDS)
        return Scored(model.trained, model.costs, items, np.ones(len(rows)))

    @property
    def evidence(self) -> Evidence:
        """These items' gate scores, on which other thresholds can be replayed."""
        return self.scored.evidence(self.model.policy)

    def read_again(self, rows: Sequence[int] | np.ndarray) -> Iterator[Item]:
        """The items at these places, with their content. A frame is decoded anew from its video."""
        reading = self.model.reading
        items = (self.data.examples[row].item for row in rows)
        for (id, content), run in groupby(
            items, key=lambda item: (item.id, item.time is not None and item.content)
        ):
            if not content:
                yield from run
                continue
            frames = {each.part: each for each in reading.kind.examples(Item(id, content), reading)}
            gone = Item(id, error=f"{id} has changed since it was evaluated.")
            yield from (frames.get(item.part, gone) for item in run)

    def to_dict(self) -> dict[str, Any]:
        """Everything that `eval --json` prints."""
        stages = np.bincount(
            [(verdict.stage or 1) - 1 for verdict in self.verdicts], minlength=len(self.model.stages)
        )
        return {
            "items": self.items,
            "errors": self.errors,
            "partly_labelled": self.partial,
            "cost": self.cost,
            "cost_error": float(self.item_costs.std() / np.sqrt(self.items)),
            "accuracy": self.accuracy,
            "unfamiliar": sum(verdict.unfamiliar for verdict in self.verdicts),
            "price": float(np.mean([trace.price for trace in self.traces])),
            "stage_shares": (stages / self.items).tolist(),
            "roll_up": self._roll_up(),
            "leaves": self.leaves,
            "targets": self._targets(),
            "at_shares": self._at_shares(),
        }

    def _leaf_rates(self, weights: np.ndarray) -> dict[str, LeafRates]:
        return dict(zip(self.names, leaf_rates(self.labels, self.truth, weights, self.costs), strict=True))

    def _roll_up(self) -> dict[str, Any]:
        right = [
            any(f"{'/'.join(concept)}/".startswith(f"{verdict.concept}/") for concept in concepts)
            for concepts, verdict in zip(self.data.truth, self.verdicts, strict=True)
            if verdict.concept and not verdict.labels
        ]
        return {"items": len(right), "accuracy": float(np.mean(right)) if right else None}

    def _at_shares(self) -> dict[str, Any] | None:
        if not self.model.project.shares:
            return None
        return {"cost": self.sample.mean(self.item_costs), "leaves": self._leaf_rates(self.sample.weights)}

    def _targets(self) -> list[dict[str, Any]]:
        model, rows = self.model, []
        for target in leaf_targets(model.project, model.taxonomy, model.leaves, model.costs):
            given, true = (marks[:, target.leaves].any(axis=1) for marks in (self.labels, self.truth))
            rate = self.sample.rate(given & true, among=given if target.measure == "precision" else true)
            stated = {"concept": target.concept, "measure": target.measure, "least": target.least}
            rows.append(stated | {"reached": rate and rate.value})
        return rows


def evaluate(model: Model, data: str | os.PathLike[str], thorough: bool, workers: int | None) -> Evaluation:
    """Run the data through the same `classify_batch` as any stream."""
    whole = Dataset.of(read_labelled(data, model.kind).examples, model.taxonomy, model.reading)
    leaves = set(model.taxonomy.leaves)
    judged = whole[[row for row, concepts in enumerate(whole.truth) if leaves.issuperset(concepts)]]
    if not judged:
        raise ForesiftError(f"No item in {data} is labelled with a leaf, so there is nothing to count.")
    done = list(_classify(model, judged, thorough, workers))
    failures = [verdict for _, verdict in done if verdict.error is not None]
    if len(failures) == len(done):
        raise ForesiftError(f"No item in {data} could be read. {failures[0].id}: {failures[0].error}")
    for verdict in failures[:20]:
        log.warning("%s: %s", verdict.id, verdict.error)
    rows, verdicts = zip(*(pair for pair in done if pair[1].error is None), strict=True)
    items = judged[rows]
    examples = [
        each
        if verdict.part == each.item.part
        else replace(
            each, item=replace(each.item, part=verdict.part), shot=each.shot or f"{each.place}: {verdict.id}"
        )
        for each, verdict in zip(items.examples, verdicts, strict=True)
    ]
    return Evaluation(
        model, replace(items, examples=examples), list(verdicts), failures, len(whole) - len(judged)
    )


def _classify(
    model: Model, data: Dataset, thorough: bool, workers: int | None
) -> Iterator[tuple[int, Verdict]]:
    """Give each verdict with the number of its example."""
    model.prepare()
    plain = ActivePolicy(model.policy, audit=float(len(model.stages) == 1))

    def classify(items: list[Item]) -> list[Verdict]:
        verdicts = model.classify_batch(items, plain, cache=cache)
        if not thorough or plain.audit:
            return verdicts
        audited = model.classify_batch(items, replace(plain, audit=1.0), cache=cache)
        return [  # An audit's compute is not the model's.
            replace(own, trace=replace(full.trace, price=own.trace.price))
            if own.trace and full.trace
            else own
            for own, full in zip(verdicts, audited, strict=True)
        ]

    def work(rows: list[int]) -> list[tuple[int, Verdict]]:
        items = (
            (row, item)
            for row in rows
            for item in model.kind.examples(data.examples[row].item, model.reading)
        )
        done: list[tuple[int, Verdict]] = []
        for batch in in_batches(items, model.kind.batch):
            done += zip((row for row, _ in batch), classify([item for _, item in batch]), strict=True)
        return done

    with closing(ViewCache()) as cache, threadpool_limits(1), progress("Evaluating", len(data)) as advance:
        for done in map_on_threads(work, in_batches(range(len(data)), model.kind.batch), workers):
            yield from done
            advance(len({row for row, _ in done}))
