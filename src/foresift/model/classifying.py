"""Take a batch of items up the stages, computing a view only for the items that get that far."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foresift.columnar import with_fields
from foresift.model.decision import Policy, believe, next_stages, risk
from foresift.model.pooling import THUMBNAIL, grey_thumbnail
from foresift.model.stages import Trained
from foresift.model.verdict import Trace, Verdict, write_verdicts
from foresift.sources.item import Item
from foresift.sources.origin import described
from foresift.sources.sequences import Capture
from foresift.tree import Costs
from foresift.views.features import Features
from foresift.views.subject.crop import SubjectView, box_in_pixels
from foresift.views.view import View, with_inputs

_KNUTH = 2654435761
"""The factor of Knuth's multiplicative hash, which spreads the checksums of like ids evenly."""


@dataclass(frozen=True, eq=False)
class ActivePolicy:
    """A policy as a run applies it.

    The share `audit` of the items is also scored at the stages after the one that it leaves. Under drift,
    `version` goes into each verdict, and `priors` are the leaves' shares that the policy was chosen for.
    `captures` asks for each photo's `Trace.capture` even if the model does not judge sequences together, and
    `keep` for these views' vectors in `Trace.views`. With `references`, nothing is classified: a verdict holds only
    the vectors there that a camera's background is made from.
    """

    policy: Policy
    audit: float = 0.0
    version: int | None = None
    priors: np.ndarray | None = None
    captures: bool = False
    keep: tuple[View, ...] = ()
    references: bool = False

    def audits(self, item: Item) -> bool:
        """Whether an item is in the audited sample, which depends on its id and time alone."""
        if not self.audit:
            return False
        key = zlib.crc32(f"{item.id}@{item.time}".encode(errors="replace"))
        return key * _KNUTH % 2**32 < self.audit * 2**32


def classify_features(
    trained: Trained, costs: Costs, active: ActivePolicy, features: Features, explain: bool
) -> list[Verdict]:
    """Give one verdict per item. A bad item gets an error verdict."""
    if active.references and trained.presence_view:
        return _unclassified(features, trained.presence_view.patches)
    items = [described(item) for item in features.items]
    policy, last = active.policy, len(trained.stages) - 1
    audits: dict[int, list[tuple[np.ndarray, float]]] = {
        row: [] for row, item in enumerate(items) if active.audits(item)
    }
    verdicts: dict[int, Verdict] = {}
    # For each item, the stage that it goes to next, and those that it has visited, as bits.
    bound, visits = np.zeros((2, len(items)), np.intp)
    for number, stage in enumerate(trained.stages):
        if number < last and policy.cutoffs[number] == -np.inf:
            bound[bound == number] += 1
        wanted = [row for row in range(len(items)) if row in audits or bound[row] == number]
        rows, views = features.take(trained.views_of(stage), wanted)
        if not rows:
            continue
        scores, novelty = stage.score(views)
        beliefs, here = believe(trained, policy, number, scores, novelty), np.array(rows)
        due = bound[here] == number
        visits[here[due]] |= 1 << number
        if number < last:
            bound[here[due]] = next_stages(policy, number, risk(costs, policy, beliefs))[due]
        leaves = bound[here] == number
        if leaving := here[leaves].tolist():
            own = [items[row] for row in leaving]
            prices = np.array([trained.prices_for(items[row])[visits[row]] for row in leaving])
            written = write_verdicts(
                trained, costs, policy, own, beliefs[leaves], explain=explain, prices=prices
            )
            verdicts |= zip(leaving, written, strict=True)
            for view in [view for view in trained.views_of(stage) if isinstance(view, SubjectView)]:
                looked, boxes = features.take(
                    [view.where], [row for row in leaving if view.applies(items[row])]
                )
                for row, box in zip(looked, boxes[view.where.name], strict=True):
                    verdicts[row] = replace(verdicts[row], subject=box_in_pixels(items[row], box))
        for place, row in enumerate(rows):
            if row in audits:
                audits[row].append((scores[place], float(novelty[place])))
    # An item that has its verdict keeps it, though a view that only its audit asked for has failed.
    for row in [row for row in verdicts if features.errors.pop(row, None)]:
        audits.pop(row, None)
    if (trained.pooling or active.captures) and trained.reading.kind is THUMBNAIL.kind:
        rows, views = features.take([THUMBNAIL], [row for row in verdicts if not items[row].part.to_dict()])
        for row, thumbnail in zip(rows, views[THUMBNAIL.name], strict=True):
            verdicts[row] = _with_trace(
                verdicts[row], capture=Capture(items[row].origin, grey_thumbnail(thumbnail))
            )
    if active.keep:
        rows, views = features.take(active.keep, list(verdicts))
        for place, row in enumerate(rows):
            verdicts[row] = _with_trace(verdicts[row], views={name: views[name][place] for name in views})
    for row, seen in audits.items():
        if row not in features.errors:
            all_scores, all_novelty = zip(*seen, strict=True)
            verdicts[row] = _with_trace(verdicts[row], scores=all_scores, novelty=all_novelty)
    ordered = [
        Verdict.failed(item, features.errors[row]) if row in features.errors else verdicts[row]
        for row, item in enumerate(items)
    ]
    return ordered if active.version is None else [replace(each, version=active.version) for each in ordered]


def _unclassified(features: Features, view: View) -> list[Verdict]:
    rows, views = features.take(with_inputs([view]))
    nothing = np.zeros(0)
    traces = {
        row: Trace(nothing, nothing, 0.0, views={name: views[name][place] for name in views})
        for place, row in enumerate(rows)
    }
    return [Verdict(item.id, trace=traces.get(row)) for row, item in enumerate(features.items)]


def _with_trace(verdict: Verdict, **fields: Any) -> Verdict:
    assert verdict.trace is not None
    return with_fields(verdict, trace=with_fields(verdict.trace, **fields))
