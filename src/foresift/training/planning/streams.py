"""Make a model's held-out items resemble a stream, from a sample of its unlabelled items."""

from __future__ import annotations

import heapq
from dataclasses import replace
from operator import itemgetter

import numpy as np

from foresift.model.decision import Beliefs, believe
from foresift.model.model import CoreModel
from foresift.model.stages import HeldOut, RowKind, Trained
from foresift.training.data.dataset import Dataset, read_unlabelled

SAMPLE = 500
"""Items enough to know a stream's mean compute within about 5%."""
_SURENESS_BINS = (0.5, 0.75, 0.9, 0.98)
_LOOSENESS = 0.005
"""The penalty on the weights' log odds. Without it, a stream unlike every held-out item would put all on one."""


def match_stream(model: CoreModel, source: str) -> Trained:
    """Add a sample of the source to the held-out rows, and weigh the labelled ones so that they look like it."""
    trained = model.trained
    found = replace(read_unlabelled(source, model.project, model.kind), reading=model.reading)
    model.prepare()
    sample = _sample(found, trained.seed).with_views(trained.used_views)
    scores, novelty = zip(*(stage.score(sample.features) for stage in trained.stages), strict=True)
    stream = HeldOut.of(
        scores, np.column_stack(novelty), np.zeros((len(sample), len(trained.leaves)), bool), RowKind.STREAM
    )

    def last_beliefs(rows: HeldOut) -> Beliefs:
        return believe(
            trained, model.policy.joint, len(trained.stages) - 1, rows.scores[-1], rows.novelty[:, -1]
        )

    beliefs = last_beliefs(stream)
    stream.truth[np.arange(len(stream)), beliefs.probabilities.argmax(axis=1)] = True
    rows = trained.held_out[trained.held_out.origin != RowKind.STREAM]
    emphasis, aim = np.ones(len(rows)), _traits(beliefs).mean(axis=0)
    for origin in np.unique(rows.origin):
        own = rows.origin == origin
        emphasis[own] = _balance(_traits(last_beliefs(rows[own])), rows.weights[own], aim)
    return replace(trained, held_out=replace(rows, emphasis=emphasis) + stream)


def _sample(data: Dataset, seed: int) -> Dataset:
    """Draw files or rows, and from each an equal part of the items that a run would make of it, such as its frames."""
    # Under the seed alone, this would draw the very pictures that training took from the same unlabelled folder.
    random, drawn = np.random.default_rng([seed, 1]), []
    entries = data[np.sort(random.permutation(len(data))[:SAMPLE])].examples
    for entry in entries:
        keyed = ((random.random(), item) for item in data.reading.expand(entry.item))
        drawn += [
            replace(entry, item=item)
            for _, item in heapq.nsmallest(SAMPLE // len(entries), keyed, itemgetter(0))
        ]
    return Dataset.of(drawn, data.taxonomy, data.reading)


def _traits(beliefs: Beliefs) -> np.ndarray:
    """What the model itself can see of how hard each item is, and which leaf it seems to be (items, traits)."""
    sureness = beliefs.probabilities.max(axis=1, keepdims=True)
    return np.c_[
        2 * sureness, sureness > _SURENESS_BINS, np.minimum(beliefs.novelty, 2), beliefs.probabilities / 2
    ]


def _balance(traits: np.ndarray, weights: np.ndarray, aim: np.ndarray) -> np.ndarray:
    """Entropy balancing: the factors, as even as can be, under which the traits' weighted mean is near `aim`."""
    from scipy.optimize import minimize
    from scipy.special import logsumexp, softmax

    def dual(point: np.ndarray) -> tuple[float, np.ndarray]:
        logs = traits @ point + np.log(weights)
        value = logsumexp(logs) - aim @ point + _LOOSENESS * point @ point / 2
        return value, softmax(logs) @ traits - aim + _LOOSENESS * point

    factors = softmax(traits @ minimize(dual, np.zeros(len(aim)), jac=True, method="L-BFGS-B").x)
    return factors * len(factors)
