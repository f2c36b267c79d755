"""Classify labelled data, and count what the mistakes cost."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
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
from foresift.sources.item import Example, Item
from foresift.sources.labelled import read_labelled
from foresift.training.intervals import Sample
from foresift.training.labels import match_labels
from foresift.training.replay import Scored, leaf_rates
from foresift.tree import Concept, Costs
from foresift.tuning.evidence import Evidence
from foresift.views.cache import ViewCache

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """One entry in `examples`, `concepts` and `verdicts` for each item that was read and has a leaf as its label.

    A video gives an entry for each frame taken, whose example is still the whole file. `failures` are the error
    verdicts, and `partial` counts the items labelled only with an inner concept. Neither is charged for.
    """

    model: Model
    examples: list[Example]
    concepts: list[Concept]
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
        """The model's leaves, then the declared ones that had no examples to learn from."""
        return tuple(dict.fromkeys((*self.model.leaves, *self.model.taxonomy.leaves)))

    @cached_property
    def costs(self) -> Costs:
        return leaf_costs(self.model.project, self.model.taxonomy, self.leaf_concepts)

    @cached_property
    def truth(self) -> np.ndarray:
        """Each item's number in `leaf_concepts`."""
        numbers = {leaf: number for number, leaf in enumerate(self.leaf_concepts)}
        return np.array([numbers[concept] for concept in self.concepts])

    @cached_property
    def labels(self) -> np.ndarray:
        """The labels given (items x `leaf_concepts`)."""
        numbers = {name: number for number, name in enumerate(self.model.tree.leaves)}
        labels = np.zeros((self.items, len(self.leaf_concepts)), dtype=bool)
        for row, verdict in enumerate(self.verdicts):
            labels[row, [numbers[label] for label in verdict.labels]] = True
        return labels

    @cached_property
    def traces(self) -> list[Trace]:
        return [verdict.trace for verdict in self.verdicts if verdict.trace is not None]

    @cached_property
    def item_costs(self) -> np.ndarray:
        return self.costs.charge(self.labels, self.truth)

    @property
    def cost(self) -> float:
        """The mean cost of an item."""
        return float(self.item_costs.mean())

    @property
    def accuracy(self) -> float:
        """How often the likeliest leaf is the true one."""
        return float(np.mean(np.array([trace.probabilities.argmax() for trace in self.traces]) == self.truth))

    @property
    def leaves(self) -> dict[str, LeafRates]:
        """Each leaf's precision, recall and count, and its part of the mean cost."""
        return self._leaf_rates(np.ones(self.items))

    @cached_property
    def scored(self) -> Scored:
        """The items of trained leaves at every stage. It needs `thorough`, unless the model has one stage."""
        model, rows = self.model, np.flatnonzero(self.truth < len(self.model.leaves))
        traces = [self.traces[row] for row in rows]
        if not traces or not all(trace.scores for trace in traces):
            raise ForesiftError(
                "This needs every view of every item: evaluate with thorough=True, on whole rows."
            )
        stages = range(len(model.stages))
        scores = [np.array([trace.scores[stage] for trace in traces]) for stage in stages]
        truth = self.truth[rows, None] == np.arange(len(model.leaves))
        items = HeldOut(
            tuple(scores), np.array([trace.novelty for trace in traces]), truth, np.arange(len(rows)) % 5
        )
        return Scored(model.trained, model.costs, items, np.ones(len(rows)))

    @property
    def evidence(self) -> Evidence:
        """These items' gate scores, on which other thresholds can be replayed."""
        return self.scored.evidence(self.model.policy)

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
            "price": float(stages @ [stage.price for stage in self.model.stages] / self.items),
            "stage_shares": (stages / self.items).tolist(),
            "roll_up": self._roll_up(),
            "leaves": self.leaves,
            "targets": self._targets(),
            "at_shares": self._at_shares(),
        }

    def _leaf_rates(self, weights: np.ndarray) -> dict[str, LeafRates]:
        names = map(self.model.taxonomy.name, self.leaf_concepts)
        return dict(
            zip(
                names,
                leaf_rates(
                    self.labels,
                    self.truth[:, None] == np.arange(len(self.leaf_concepts)),
                    weights,
                    self.costs,
                ),
                strict=True,
            )
        )

    def _roll_up(self) -> dict[str, Any]:
        right = [
            f"{'/'.join(concept)}/".startswith(f"{verdict.concept}/")
            for concept, verdict in zip(self.concepts, self.verdicts, strict=True)
            if verdict.concept and not verdict.labels
        ]
        return {"items": len(right), "accuracy": float(np.mean(right)) if right else None}

    @cached_property
    def stream_weights(self) -> np.ndarray:
        """Weights that give these items the project's shares, if it states any."""
        if not self.model.project.shares:
            return np.ones(self.items)
        shares = np.r_[self.model.priors, np.full(len(self.leaf_concepts) - len(self.model.leaves), 1e-9)]
        weights = shares[self.truth] / np.bincount(self.truth)[self.truth]
        return weights / weights.mean()

    @cached_property
    def sample(self) -> Sample:
        numbers: dict[int, int] = {}
        files = [numbers.setdefault(id(example), len(numbers)) for example in self.examples]
        return Sample(self.stream_weights, np.array(files))

    def _at_shares(self) -> dict[str, Any] | None:
        if not self.model.project.shares:
            return None
        weights = self.stream_weights
        return {"cost": float(np.mean(weights * self.item_costs)), "leaves": self._leaf_rates(weights)}

    def _targets(self) -> list[dict[str, Any]]:
        model, weights, rows = self.model, self.stream_weights, []
        for target in leaf_targets(model.project, model.taxonomy, model.leaves, model.costs):
            given, true = self.labels[:, target.leaves].any(axis=1), np.isin(self.truth, target.leaves)
            base = weights[given if target.measure == "precision" else true].sum()
            reached = float(weights[given & true].sum() / base) if base else None
            rows.append(
                {
                    "concept": target.concept,
                    "measure": target.measure,
                    "least": target.least,
                    "reached": reached,
                }
            )
        return rows


def evaluate(model: Model, data: str | os.PathLike[str], thorough: bool, workers: int | None) -> Evaluation:
    """Run the data through the same `classify_batch` as any stream."""
    examples = read_labelled(data, model.kind).examples
    concepts = [own[0] for own in match_labels(examples, model.taxonomy)]
    leaves = set(model.taxonomy.leaves)
    judged = [
        (example, concept) for example, concept in zip(examples, concepts, strict=True) if concept in leaves
    ]
    if not judged:
        raise ForesiftError(f"No item in {data} is labelled with a leaf, so there is nothing to count.")
    rows, failures = [], []
    for index, verdict in _classify(model, [example for example, _ in judged], thorough, workers):
        if verdict.error is None:
            rows.append((*judged[index], verdict))
        else:
            failures.append(verdict)
    if not rows:
        raise ForesiftError(f"No item in {data} could be read. {failures[0].id}: {failures[0].error}")
    for verdict in failures[:20]:
        log.warning("%s: %s", verdict.id, verdict.error)
    kept, truths, verdicts = map(list, zip(*rows, strict=True))
    return Evaluation(model, kept, truths, verdicts, failures, len(examples) - len(judged))


def _classify(
    model: Model, examples: Sequence[Example], thorough: bool, workers: int | None
) -> Iterator[tuple[int, Verdict]]:
    """Give each verdict with the number of its example."""
    model.prepare()
    policy = ActivePolicy(model.policy, audit=float(thorough or len(model.stages) == 1))

    def work(numbered: list[tuple[int, Example]]) -> list[tuple[int, Verdict]]:
        items = (
            (index, item)
            for index, each in numbered
            for item in model.kind.examples(each.item, model.reading)
        )
        done: list[tuple[int, Verdict]] = []
        for batch in in_batches(items, model.kind.batch):
            verdicts = model.classify_batch([item for _, item in batch], policy, cache=cache)
            done += zip((index for index, _ in batch), verdicts, strict=True)
        return done

    with (
        closing(ViewCache()) as cache,
        threadpool_limits(1),
        progress("Evaluating", len(examples)) as advance,
    ):
        for done in map_on_threads(work, in_batches(enumerate(examples), model.kind.batch), workers):
            yield from done
            advance(len({index for index, _ in done}))


def read_again(evaluation: Evaluation, rows: Sequence[int]) -> Iterator[Item]:
    """The items behind these entries of an evaluation. A frame is decoded anew from its video."""
    model = evaluation.model
    for _, run in groupby(rows, key=lambda row: id(evaluation.examples[row])):
        same = list(run)
        item, times = evaluation.examples[same[0]].item, [evaluation.verdicts[row].time for row in same]
        if times == [None]:
            yield item
            continue
        frames = {each.time: each for each in model.kind.examples(item, model.reading) if not each.error}
        gone = Item(item.id, error=f"{item.id} has changed since it was evaluated.")
        yield from (frames.get(time, gone) for time in times)
