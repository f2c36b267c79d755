"""Decide on the photos of one sequence together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foresift.model.decision import Beliefs, Policy, pooled
from foresift.model.pooling import motions
from foresift.model.records import ModelParts
from foresift.model.verdict import Verdict, write_verdicts
from foresift.sources.item import Item
from foresift.sources.sequences import photo_indices


def judge_together(model: ModelParts, policy: Policy, sequence: Sequence[Verdict]) -> list[Verdict]:
    """Decide anew on the photos of each zone, if the model has learned to. Each verdict keeps its stage."""
    if model.trained.pooling is None or not policy.scoring.sees_all_leaves:
        return list(sequence)
    zones = {
        zone: iter(_judge_zone(model, policy, [each for each in sequence if each.zone == zone]))
        for zone in {verdict.zone for verdict in sequence}
    }
    return [next(zones[verdict.zone]) for verdict in sequence]


def _judge_zone(model: ModelParts, policy: Policy, sequence: list[Verdict]) -> list[Verdict]:
    traces = [verdict.trace for verdict in sequence if verdict.trace]
    captures = [trace.capture for trace in traces if trace.capture]
    if not any(indices := photo_indices(captures)):
        return sequence
    probabilities = np.array([trace.probabilities for trace in traces])
    stages = np.array([(verdict.stage or 1) - 1 for verdict in sequence])
    novelty, prices = np.array([(trace.exit_novelty, trace.price) for trace in traces]).T
    alone = Beliefs(stages, probabilities, model.trained.tree.gather(probabilities), novelty)
    motion = motions([capture.thumbnail for capture in captures if capture.thumbnail is not None], indices)
    beliefs = pooled(model.trained, alone, np.array(indices), motion)
    items = [Item(verdict.id, part=verdict.part, origin=verdict.origin) for verdict in sequence]
    explain = sequence[0].explanation is not None
    written = write_verdicts(
        model.trained, model.costs, policy, items, beliefs, explain=explain, prices=prices
    )
    verdicts = []
    for old, trace, new in zip(sequence, traces, written, strict=True):
        assert new.trace is not None
        kept = replace(
            new.trace, scores=trace.scores, novelty=trace.novelty, capture=trace.capture, views=trace.views
        )
        verdicts.append(
            replace(new, version=old.version, subject=old.subject, sequence=sequence[0].id, trace=kept)
        )
    return verdicts
