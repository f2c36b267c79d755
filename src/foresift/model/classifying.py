"""Take a batch of items up the stages, computing a view only for the items that get that far."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from foresift.errors import ItemError
from foresift.model.features import Features
from foresift.model.policy import Policy
from foresift.model.verdict import Verdict
from foresift.model.wording import Leaving, write_verdicts
from foresift.sources.item import Item
from foresift.views.cache import ViewCache
from foresift.views.view import View

if TYPE_CHECKING:
    from foresift.model.model import Model


def is_audited(id: str, time: float | None, share: float) -> bool:
    """Whether an item is in the sample that goes through every stage. It depends on the id and time alone."""
    return (
        share > 0 and zlib.crc32(f"{id}@{time}".encode(errors="replace")) * 2654435761 % 2**32 < share * 2**32
    )


def classify_items(
    model: Model, items: Sequence[Item], policy: Policy, explain: bool, cache: ViewCache | None
) -> list[Verdict]:
    """Give one verdict per item. A bad item gets an error verdict."""
    trained = model.trained
    climbing = {index: Features(item, trained.kind, trained.size, cache) for index, item in enumerate(items)}
    audits: dict[int, list[tuple[np.ndarray, float]]] = {
        index: [] for index, item in enumerate(items) if is_audited(item.id, item.time, policy.audit)
    }
    verdicts: dict[int, Verdict] = {}
    for number, stage in enumerate(trained.stages):
        last = number == len(trained.stages) - 1
        skipped = not last and policy.cutoffs[number] == -np.inf
        wanted = {index: own for index, own in climbing.items() if not skipped or index in audits}
        indices, features, errors = gather_views(wanted, trained.views_of(stage))
        for index, error in errors.items():
            del climbing[index]
            audits.pop(index, None)
            verdicts.setdefault(index, Verdict(items[index].id, time=items[index].time, error=error))
        if not indices:
            continue
        scores, strangeness = trained.score(stage, features)
        probabilities = policy.probabilities(trained.tree, stage, scores)
        stays = np.array([index not in verdicts for index in indices])
        if not last:
            stays &= policy.risk(number, model.costs, probabilities, strangeness) <= policy.cutoffs[number]
        if len(rows := np.flatnonzero(stays)):
            leaving = Leaving(number, scores[rows], probabilities[rows], strangeness[rows])
            written = write_verdicts(model, policy, [items[indices[row]] for row in rows], leaving, explain)
            verdicts |= zip((indices[row] for row in rows), written, strict=True)
        for row, index in enumerate(indices):
            if index in audits:
                audits[index].append((scores[row], float(strangeness[row])))
            elif stays[row]:
                del climbing[index]
    for index, seen in audits.items():
        verdicts[index] = _with_audit(verdicts[index], seen, trained.stages[-1].price)
    ordered = [verdicts[index] for index in range(len(items))]
    return ordered if policy.version is None else [replace(each, version=policy.version) for each in ordered]


def gather_views(
    items: dict[int, Features], views: Sequence[View]
) -> tuple[list[int], dict[str, np.ndarray], dict[int, str]]:
    """Give the keys of the items that have all these views, the views stacked, and the others' errors."""
    rows: dict[int, list[np.ndarray]] = {}
    errors: dict[int, str] = {}
    for index, features in items.items():
        try:
            rows[index] = [features[view] for view in views]
        except ItemError as error:
            errors[index] = str(error)
    stacked = {view.name: np.array([row[place] for row in rows.values()]) for place, view in enumerate(views)}
    return list(rows), stacked, errors


def _with_audit(verdict: Verdict, seen: list[tuple[np.ndarray, float]], price: float) -> Verdict:
    assert verdict.trace is not None
    scores, strangeness = zip(*seen, strict=True)
    return replace(verdict, trace=replace(verdict.trace, price=price, scores=scores, strangeness=strangeness))
