"""Predict the results of finishing, from a trial of the full model.

What the model does to the tried items is known, and so are the person's labels. How often it is wrong about the
others is measured on its held-out examples. Those were not drawn at random, so they are post-stratified: weighted
until each kind of verdict is as common among them as among the unlabelled items.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from foresift.model.stages import RowKind
from foresift.review.corrections import Corrections
from foresift.review.measuring import concept_figures
from foresift.review.rehearsal import RUN, Trial
from foresift.training.planning.intervals import Estimate, Sample
from foresift.training.planning.replay import Scored
from foresift.tree import NONE

_SURENESS = (0.6, 0.9)
"""The probabilities of the likeliest leaf that part the strata. More parts would leave some with no example."""


def predict(trial: Trial, corrections: Corrections) -> dict[str, Any]:
    """Figures for the whole folder, with 95% intervals. `labels` counts the held-out examples behind them.

    `ignored` and `lost_items` are counts. `dropped` is the share of what is to be ignored that will be, and `lost`
    that of the wanted items. `concepts` are for the items that the person has not labelled.
    """
    model, pairs = trial.model, zip(trial.items, trial.verdicts, strict=True)
    judged = [(verdict, corrections.own_result(item)) for item, verdict in pairs if verdict.trace]
    statuses = Counter((own or verdict).status for verdict, own in judged)
    scored = Scored.held_out(model.trained, model.costs, model.priors).only(RowKind.RANDOM)
    figures: dict[str, Any] = {"labels": len(scored.items), "statuses": statuses, "concepts": []}
    if not (len(scored.items) and judged):
        return figures
    free = [verdict for verdict, own in judged if own is None]
    beliefs, decided = scored.outcome(model.policy)
    weights, truth, wanted = np.ones(len(scored.items)), scored.items.truth, model.costs.wanted
    if free:
        chances = np.array([each.trace.probabilities for each in free if each.trace])
        aim = _strata(chances, np.array([each.status == "ignored" for each in free]), wanted)
        own = _strata(beliefs.probabilities, decided.ignored, wanted)
        # Half an item keeps a stratum that the folder lacks from having no weight at all.
        weights = (np.bincount(aim, minlength=own.max() + 1)[own] + 0.5) / np.bincount(own)[own]
    sample = Sample(weights, scored.items.units)
    named = dict(zip(model.trained.inner_concepts, decided.named.T, strict=True))
    figures |= concept_figures(model, model.leaves, decided.labels, truth, model.costs, sample, named)
    figures["cost"] = {key: value * len(free) / len(judged) for key, value in figures["cost"].items()}
    if all(wanted[number] or leaf == NONE for number, leaf in enumerate(model.leaves)):
        return figures

    is_wanted, count = np.asarray(truth[:, wanted].any(axis=1)), len(judged)
    gone = np.array([own is None and verdict.status == "ignored" for verdict, own in judged])
    known = Counter(own.status for _, own in judged if own)
    runs = Sample(np.ones(count), np.arange(count) // RUN)
    share = Estimate(*[float(gone.mean())] * 3) if trial.scale == 1 else runs.rate(gone, np.ones(count, bool))
    lost, missed = sample.rate(is_wanted, decided.ignored), sample.rate(~is_wanted, ~decided.ignored)

    def outcome(share: float, lost: float, missed: float) -> dict[str, float]:
        ignored, kept = share * count, max(0.0, len(free) - share * count)
        dropped = known["ignored"] + ignored * (1 - lost)
        return {
            "ignored": (known["ignored"] + ignored) * trial.scale,
            "dropped": dropped / (dropped + kept * missed or 1),
            "lost": ignored * lost / (known["labelled"] + ignored * lost + kept * (1 - missed) or 1),
            "lost_items": ignored * lost * trial.scale,
        }

    assert share is not None
    sizes = np.array([gone.sum(), len(free) - gone.sum()]) * trial.scale
    return figures | _propagated(outcome, share, *map(_in_whole_items, (lost, missed), sizes))


def _in_whole_items(share: Estimate | None, items: float) -> Estimate:
    """A share of so many items, with its interval widened to whole ones. One that is not measured may be any."""
    if share is None or not items:
        return Estimate(0.0, 0.0, 1.0)
    return Estimate(
        share.value, math.floor(share.low * items) / items, min(1, math.ceil(share.high * items) / items)
    )


def _strata(probabilities: np.ndarray, ignored: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A number for each item: by whether it is ignored, or kept though likely to be ignored, and by how surely."""
    kind = np.where(ignored, 2, ~wanted[probabilities.argmax(axis=1)])
    return 3 * np.digitize(probabilities.max(axis=1), _SURENESS) + kind


def _propagated(function: Callable[..., dict[str, float]], *inputs: Estimate) -> dict[str, dict[str, float]]:
    """Intervals for what follows from independent estimates. The effects of their ends add in quadrature."""
    values = [each.value for each in inputs]
    ends = [
        function(*values[:place], end, *values[place + 1 :])
        for place, each in enumerate(inputs)
        for end in (each.low, each.high)
    ]
    estimates = {}
    for key, value in function(*values).items():
        down, up = (math.hypot(*(side(each[key] - value, 0) for each in ends)) for side in (min, max))
        most = 1.0 if key in ("dropped", "lost") else math.inf
        estimates[key] = asdict(Estimate(value, max(0.0, value - down), min(most, value + up)))
    return estimates
