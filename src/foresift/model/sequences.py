"""Hold the verdicts on a sequence of photos back until it is complete, and then decide them together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from foresift.model.decision import Beliefs, Policy, pooled
from foresift.model.pooling import LONGEST, motions
from foresift.model.records import ModelParts
from foresift.model.verdict import Verdict, write_verdicts
from foresift.sources.item import Item


def continues(sequence: Sequence[Verdict], verdict: Verdict) -> bool:
    """Whether a verdict belongs with those before it. It depends on nothing else, so a run may resume at any break."""
    if not 0 < len(sequence) < LONGEST:
        return False
    before, after = (each.trace.shot if each.trace else None for each in (sequence[-1], verdict))
    return before is not None and after is not None and after.follows(before)


def judge_together(model: ModelParts, policy: Policy, sequence: Sequence[Verdict]) -> list[Verdict]:
    """Decide anew on a whole sequence, if the model has learned to. Each verdict keeps its stage."""
    traces = [verdict.trace for verdict in sequence if verdict.trace]
    if len(traces) < 2 or model.trained.pooling is None or policy.local:
        return list(sequence)
    probabilities = np.array([trace.probabilities for trace in traces])
    stages = np.array([(verdict.stage or 1) - 1 for verdict in sequence])
    novelty, prices = np.array([(trace.exit_novelty, trace.price) for trace in traces]).T
    alone = Beliefs(stages, probabilities, model.trained.tree.gather(probabilities), novelty)
    motion = motions([trace.shot for trace in traces if trace.shot])
    beliefs = pooled(model.trained, alone, np.arange(len(traces)), motion)
    items = [Item(verdict.id, origin=verdict.origin) for verdict in sequence]
    explain = sequence[0].explanation is not None
    written = write_verdicts(
        model.trained, model.costs, policy, items, beliefs, explain=explain, prices=prices
    )
    verdicts = []
    for old, trace, new in zip(sequence, traces, written, strict=True):
        assert new.trace is not None
        kept = replace(new.trace, scores=trace.scores, novelty=trace.novelty, shot=trace.shot)
        verdicts.append(replace(new, version=old.version, sequence=sequence[0].id, trace=kept))
    return verdicts


def in_sequences(model: ModelParts, policy: Policy, verdicts: Iterable[Verdict]) -> Iterator[Verdict]:
    """Pass a stream of verdicts on in order, each sequence judged together."""
    if model.trained.pooling is None:
        yield from verdicts
        return
    waiting: list[Verdict] = []
    for verdict in verdicts:
        if not continues(waiting, verdict):
            yield from judge_together(model, policy, waiting)
            waiting = []
        waiting.append(verdict)
    yield from judge_together(model, policy, waiting)
