"""What a model says about one item: its labels, the concept to stand behind, and the reasons."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import datetime, timedelta, timezone
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from foresift.model.decision import LIKELY_ENOUGH, Beliefs, Policy, decide
from foresift.model.detections import as_detected
from foresift.model.stages import MISFIT, Trained
from foresift.sources.item import NOWHERE, WHOLE, Item, Origin, Part
from foresift.sources.media.formats import printable
from foresift.sources.media.metadata import split_zone
from foresift.sources.sequences import Shot
from foresift.sources.zones import Zone
from foresift.tree import NONE, BinaryTree, Costs
from foresift.views.columns import unusual_columns

Status = Literal["labelled", "none", "ignored", "unsure", "unfamiliar", "error"]
"""What became of an item. `none` is confidently none of the concepts. Only an `ignored` one is safe to discard."""
SHOWN_SCORES = 5
_WHEN_SET = (
    "sequence",
    "subject",
    "zone",
    "unfamiliar_columns",
    "concepts",
    "leaf_numbers",
    "version",
    "explanation",
)
_DETAILS = [
    pair for pair in enumerate(Origin._fields) if pair[1] not in ("path", "group", "taken", "utc_offset")
]
"""The places and names of what a verdict's JSON holds under `origin`."""


@dataclass(frozen=True)
class Trace:
    """What lay behind a verdict, for metrics, evaluation and drift. It is never written to a sink.

    `probabilities` has one entry per leaf and `passed` one per gate. `price` is the compute spent, as a share of
    the price of all views. `expected_cost` is what the model itself expects its labels to cost. For an audited
    item, `scores` and `novelty` hold one entry for each stage. A photo has a `shot` where sequences matter.
    `views` holds the vectors that the caller asked to keep. An unchanged frame has `reused` another's, at no price.
    """

    probabilities: np.ndarray
    passed: np.ndarray
    price: float
    expected_cost: float = 0.0
    exit_novelty: float = 0.0
    shot: Shot | None = None
    scores: tuple[np.ndarray, ...] = ()
    novelty: tuple[float, ...] = ()
    views: Mapping[str, np.ndarray] = field(default_factory=dict)
    reused: bool = False


@dataclass(frozen=True)
class Verdict:
    """One item's labels. `stage` counts from 1, and is None for an error.

    `levels` holds the probability of each concept on the path to the likeliest leaf. Photos that were judged
    together have the id of the first as their `sequence`. `subject` is the box in which the model looked closer.

    So that an export needs no model, several labels have their paths in `concepts`, and a picture has the number
    of each leaf of `scores` in `leaf_numbers`, from 1.
    """

    id: str
    labels: list[str] = field(default_factory=list)
    concept: str | None = None
    scores: dict[str, float] = field(default_factory=dict)
    stage: int | None = None
    unfamiliar: bool = False
    error: str | None = None
    part: Part = WHOLE
    ignored: bool = False
    none: bool = False
    levels: dict[str, float] = field(default_factory=dict)
    unfamiliar_columns: list[str] | None = None
    sequence: str | None = None
    version: int | None = None
    explanation: list[dict[str, Any]] | None = None
    subject: list[float] | None = None
    concepts: list[str] | None = None
    leaf_numbers: list[int] | None = None
    origin: Origin = NOWHERE
    trace: Trace | None = field(default=None, compare=False, repr=False)

    @classmethod
    def failed(cls, item: Item, error: str) -> Verdict:
        return cls(item.id, part=item.part, error=error, origin=item.origin)

    @property
    def status(self) -> Status:
        if self.error is not None:
            return "error"
        if self.unfamiliar:
            return "unfamiliar"
        return "labelled" if self.labels else "ignored" if self.ignored else "none" if self.none else "unsure"

    @property
    def computed(self) -> bool:
        """Whether compute was spent on the item, which is not so for an error or a reused frame."""
        return self.trace is not None and not self.trace.reused

    @property
    def path(self) -> str | None:
        """The item's file."""
        return self.origin.path

    @property
    def group(self) -> str | None:
        """The item's station."""
        return self.origin.group

    @property
    def taken(self) -> datetime | None:
        """When the item was taken, by its device's clock. A frame or a window lies its `time` into its file."""
        start = self.origin.taken
        return start + timedelta(seconds=self.part.time) if start and self.part.time else start

    @property
    def time(self) -> float | None:
        return self.part.time

    @property
    def end(self) -> float | None:
        return self.part.end

    @property
    def zone(self) -> str | None:
        return self.part.zone_name

    @property
    def box(self) -> list[float] | None:
        return list(self.part.box) if self.part.box else None

    def to_dict(self) -> dict[str, Any]:
        """The verdict as it is written to JSON. The part and the keys of `_WHEN_SET` appear only when set."""
        record = {
            "id": self.id,
            **self.part.to_dict(),
            "labels": self.labels,
            "concept": self.concept,
            "scores": self.scores,
            "stage": self.stage,
            "unfamiliar": self.unfamiliar,
            "error": self.error,
            "status": self.status,
            "levels": self.levels,
            **self.origin_keys(),
        }
        for name in _WHEN_SET:
            if (value := getattr(self, name)) is not None:
                record[name] = value
        return record

    def origin_keys(self) -> dict[str, Any]:
        """`path`, `group` and `taken` as JSON has them, and under `origin` whatever else is known."""
        origin, taken = self.origin, self.taken
        if taken and origin.utc_offset is not None:
            taken = taken.replace(tzinfo=timezone(timedelta(seconds=origin.utc_offset)))
        path = origin.path and printable(origin.path)
        keys: dict[str, Any] = {"path": path, "group": origin.group, "taken": taken and taken.isoformat()}
        details = {name: origin[place] for place, name in _DETAILS if origin[place] is not None}
        if origin.source:
            details["source"] = printable(origin.source)
        if not (self.part.box or self.subject):  # A picture's size serves only to place a box.
            details.pop("size", None)
        if details:
            keys["origin"] = details
        return keys

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Verdict:
        """Undo `to_dict`. Keys that a verdict does not have are passed over."""
        get = record.get
        zone = Zone(record["zone"]) if get("zone") else None
        time, end, box = get("time"), get("end"), get("box")
        # A frozen class's own `__init__` sets each field by a call, which would take a tenth of an export's time.
        verdict = object.__new__(cls)
        vars(verdict).update(
            {"labels": [], "scores": {}, "levels": {}}
            | {name: record[name] for name in _PLAIN.intersection(record)},
            part=WHOLE if time is end is box is zone is None else Part(time, end, box and tuple(box), zone),
            ignored=get("status") == "ignored",
            none=get("status") == "none",
            origin=origin_of(record),
        )
        return verdict


_PLAIN = {each.name for each in fields(Verdict)} - {"part", "ignored", "none", "origin", "trace"}
"""The fields that JSON has as they are."""


def origin_of(record: Mapping[str, Any]) -> Origin:
    """Undo `Verdict.origin_keys`."""
    details, start = dict(record.get("origin", ())), None
    for name in ("size", "detection"):
        if name in details:
            details[name] = tuple(details[name])
    if taken := record.get("taken"):
        if (start := datetime.fromisoformat(taken)).tzinfo:
            start, details["utc_offset"] = split_zone(start)
        if start and (time := record.get("time")):
            start -= timedelta(seconds=time)
    return Origin(record.get("path"), record.get("group"), start, **details)


def write_verdicts(
    trained: Trained,
    costs: Costs,
    policy: Policy,
    items: Sequence[Item],
    beliefs: Beliefs,
    *,
    explain: bool,
    prices: np.ndarray | None = None,
) -> list[Verdict]:
    """Decide on items at the stage where they leave, and give their verdicts.

    `prices` (items,) is the compute spent; by default, that of every stage up to the one where an item leaves.
    """
    beliefs, unnamed = as_detected(trained, items, beliefs)
    tree, probabilities = trained.tree, beliefs.probabilities
    decided = decide(trained, costs, policy, beliefs)
    hidden = np.array([leaf == NONE for leaf in trained.leaves])
    none = probabilities[:, hidden].sum(axis=1) >= LIKELY_ENOUGH
    ranks = np.flatnonzero(~hidden)[np.argsort(-probabilities[:, ~hidden], axis=1, kind="stable")]
    is_label = np.take_along_axis(decided.labels, ranks, axis=1)
    shown = is_label | (np.arange(ranks.shape[1]) < SHOWN_SCORES)
    # Plain lists for the whole batch, since NumPy's overhead for each item would be most of the time.
    orders, all_given = _chosen(ranks, shown), _chosen(ranks, is_label)
    chances = _chosen(np.take_along_axis(probabilities, ranks, axis=1), shown)
    prices = np.array([stage.price for stage in trained.stages])[beliefs.stages] if prices is None else prices
    expected = costs.expected_for(decided.labels, probabilities)
    concepts, levels = list(trained.inner_concepts), _levels(trained, probabilities, ranks[:, 0])
    verdicts = []
    for row, item in enumerate(items):
        order, given, unfamiliar = orders[row], all_given[row], bool(decided.unfamiliar[row])
        if given:
            concept = trained.leaves[given[0]]
        else:
            concept = max(
                (concepts[place] for place in np.flatnonzero(decided.named[row])), key=len, default=()
            )
        explanation = None
        if explain and unfamiliar and beliefs.novelty[row] == MISFIT:
            explanation = [_step("unfamiliar", probabilities[row].max(), np.inf, False, _MISFIT)]
        elif explain and unfamiliar:
            explanation = [_step("unfamiliar", beliefs.novelty[row], decided.limits[row], False, _UNFAMILIAR)]
        elif explain:
            gates, labels = beliefs.gates[row], decided.labels[row]
            explanation = _explain(tree, gates, policy.thresholds, decided.passed[row], labels, costs.wanted)
        scores = zip(order, chances[row], strict=True)
        columns = list(unusual_columns(trained.views, item.content)) if unfamiliar else []
        verdict = Verdict(
            item.id,
            labels=[tree.leaves[leaf] for leaf in given],
            concept="/".join(concept) if concept else None,
            scores={tree.leaves[leaf]: round(probability, 6) for leaf, probability in scores},
            stage=int(beliefs.stages[row]) + 1,
            unfamiliar=unfamiliar,
            part=item.part,
            ignored=bool(decided.ignored[row]),
            none=bool(none[row]) and not (concept or unfamiliar),
            levels=levels[row],
            unfamiliar_columns=columns or None,
            explanation=explanation,
            concepts=["/".join(trained.leaves[leaf]) for leaf in given] if len(given) > 1 else None,
            leaf_numbers=[leaf + 1 for leaf in order] if trained.reading.kind.has_frames else None,
            origin=item.origin,
            trace=Trace(
                probabilities[row],
                decided.passed[row],
                float(prices[row]),
                float(expected[row]),
                float(beliefs.novelty[row]),
            ),
        )
        verdicts.append(verdict)
    for row in unnamed:
        own = verdicts[row]
        trace = own.trace and replace(own.trace, passed=np.zeros_like(own.trace.passed), expected_cost=0.0)
        verdicts[row] = Verdict(
            own.id, stage=own.stage, part=own.part, none=True, origin=own.origin, trace=trace
        )
    return verdicts


def _chosen(values: np.ndarray, mask: np.ndarray) -> list[list[Any]]:
    """Each row's values where `mask` is set. Both are (items, columns)."""
    flat, ends = values[mask].tolist(), np.cumsum(mask.sum(axis=1)).tolist()
    return [flat[start:end] for start, end in pairwise([0, *ends])]


def _levels(trained: Trained, probabilities: np.ndarray, likeliest: np.ndarray) -> list[dict[str, float]]:
    """For each item, the probability of each concept on the path to its `likeliest` leaf."""
    places = {concept: place for place, concept in enumerate(trained.inner_concepts)}
    inner, levels = trained.inner_probabilities(probabilities), []
    for row, number in enumerate(likeliest.tolist()):
        leaf = trained.leaves[number]
        path = {leaf[:depth]: inner[row, places[leaf[:depth]]] for depth in range(1, len(leaf))}
        path[leaf] = probabilities[row, number]
        levels.append({"/".join(concept): round(float(value), 6) for concept, value in path.items()})
    return levels


_MISFIT = "stopped before the first gate: it fits none of the leaves, or is grey where the training pictures are not"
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
        elif names == NONE[0]:
            reason = "stopped: this side is for none of the concepts"
        elif not wanted[below].any():
            reason = f"stopped: ignored ({names})"
        elif thresholds[gate] == np.inf:
            reason = f"stopped: the gate to {names} is closed, as passing never paid"
        else:
            reason = f"stopped: the score for {names} is not above the threshold"
        steps.append(_step(tree.gates[gate], scores[gate], thresholds[gate], bool(passed[gate]), reason))
    return steps
