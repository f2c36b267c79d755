"""What a model says about one item: its labels, the concept to stand behind, and the reasons."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import datetime, timedelta, timezone
from itertools import compress, pairwise, repeat
from operator import attrgetter
from typing import Any, Literal

import numpy as np

from foresift.columnar import from_columns
from foresift.model.decision import LIKELY_ENOUGH, Beliefs, Decisions, Policy, decide
from foresift.model.detections import as_detected
from foresift.model.stages import MISFIT, Trained
from foresift.sources.item import NOWHERE, WHOLE, Item, Origin, Part
from foresift.sources.media.formats import printable
from foresift.sources.media.metadata import split_zone
from foresift.sources.sequences import Capture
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
_optional_values = attrgetter(*_WHEN_SET)
_DETAILS = [
    pair for pair in enumerate(Origin._fields) if pair[1] not in ("path", "group", "taken", "utc_offset")
]
"""The places and names of what a verdict's JSON holds under `origin`."""


@dataclass(frozen=True)
class Trace:
    """What lay behind a verdict, for metrics, evaluation and drift. It is never written to a sink.

    `probabilities` has one entry per leaf and `passed` one per gate. `price` is the compute spent, as a share of
    the price of all views. `expected_cost` is what the model itself expects its labels to cost. For an audited
    item, `scores` and `novelty` hold one entry for each stage. A photo has a `capture` where sequences matter.
    `views` holds the vectors that the caller asked to keep. An unchanged frame has `reused` another's, at no price.
    """

    probabilities: np.ndarray
    passed: np.ndarray
    price: float
    expected_cost: float = 0.0
    exit_novelty: float = 0.0
    capture: Capture | None = None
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
        if (optional := _optional_values(self)).count(None) < len(_WHEN_SET):
            record |= (pair for pair in zip(_WHEN_SET, optional, strict=True) if pair[1] is not None)
        return record

    def origin_keys(self) -> dict[str, Any]:
        """`path`, `group` and `taken` as JSON has them, and under `origin` whatever else is known."""
        origin = self.origin
        if (taken := origin.taken and self.taken) and origin.utc_offset is not None:
            taken = taken.replace(tzinfo=timezone(timedelta(seconds=origin.utc_offset)))
        path = origin.path and printable(origin.path)
        keys: dict[str, Any] = {"path": path, "group": origin.group, "taken": taken and taken.isoformat()}
        details = {name: origin[place] for place, name in _DETAILS if origin[place] is not None}
        if origin.source:
            details["source"] = printable(origin.source)
        if origin.size and not (
            self.part.box or self.subject
        ):  # A picture's size serves only to place a box.
            del details["size"]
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
    # Whole columns of plain values, since NumPy's overhead for each item would be most of the time.
    names, paths = (
        np.array(tree.leaves, object),
        np.array(["/".join(leaf) for leaf in trained.leaves], object),
    )
    chances = _chosen(rounded(np.take_along_axis(probabilities, ranks, axis=1)), shown)
    given, unfamiliar = _chosen(paths[ranks], is_label), decided.unfamiliar.tolist()
    concepts = [own[0] if own else _deepest(trained, decided.named[row]) for row, own in enumerate(given)]
    prices = np.array([stage.price for stage in trained.stages])[beliefs.stages] if prices is None else prices
    traces = {
        "probabilities": probabilities,
        "passed": decided.passed,
        "price": prices.astype(float).tolist(),
        "expected_cost": costs.expected_for(decided.labels, probabilities).tolist(),
        "exit_novelty": beliefs.novelty.astype(float).tolist(),
        "views": repeat({}),
    }
    columns: dict[str, Any] = {
        "id": [item.id for item in items],
        "labels": _chosen(names[ranks], is_label),
        "concept": concepts,
        "scores": map(dict, map(zip, _chosen(names[ranks], shown), chances)),
        "stage": (beliefs.stages + 1).tolist(),
        "unfamiliar": unfamiliar,
        "part": [item.part for item in items],
        "ignored": decided.ignored.tolist(),
        "none": (none & ~decided.unfamiliar & [concept is None for concept in concepts]).tolist(),
        "levels": _levels(trained, probabilities, ranks[:, 0]),
        "unfamiliar_columns": [
            list(unusual_columns(trained.views, item.content)) or None if is_unfamiliar else None
            for item, is_unfamiliar in zip(items, unfamiliar, strict=True)
        ],
        "concepts": [own if len(own) > 1 else None for own in given],
        "origin": [item.origin for item in items],
        "trace": from_columns(Trace, traces),
    }
    if trained.reading.kind.has_frames:
        columns["leaf_numbers"] = _chosen(ranks + 1, shown)
    if explain:
        columns["explanation"] = [
            _explanation(tree, costs, policy, beliefs, decided, row) for row in range(len(items))
        ]
    verdicts = from_columns(Verdict, columns)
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


def rounded(values: np.ndarray) -> np.ndarray:
    """`round(value, 6)` of each probability. NumPy's own rounding may differ where the next digits are near a half."""
    scaled = values.astype(np.float64) * 1e6
    whole = np.rint(scaled)
    result, doubtful = whole / 1e6, np.abs(scaled - whole) > 0.5 - 1e-6
    result[doubtful] = [round(value, 6) for value in values[doubtful].tolist()]
    return result


def _deepest(trained: Trained, named: np.ndarray) -> str | None:
    """The path of the deepest of the inner concepts that are marked in `named`."""
    deepest = max(compress(trained.inner_concepts, named.tolist()), key=len, default=())
    return "/".join(deepest) or None


def _levels(trained: Trained, probabilities: np.ndarray, likeliest: np.ndarray) -> list[dict[str, float]]:
    """For each item, the probability of each concept on the path to its `likeliest` leaf."""
    places = {concept: place for place, concept in enumerate(trained.inner_concepts)}
    own = probabilities[np.arange(len(likeliest)), likeliest]
    chances, paths = rounded(np.c_[trained.inner_probabilities(probabilities), own]).tolist(), {}
    for number in set(likeliest.tolist()):
        leaf = trained.leaves[number]
        above = [("/".join(leaf[:depth]), places[leaf[:depth]]) for depth in range(1, len(leaf))]
        paths[number] = [*above, ("/".join(leaf), -1)]
    return [
        {name: row[place] for name, place in paths[number]}
        for number, row in zip(likeliest.tolist(), chances, strict=True)
    ]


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


def _explanation(
    tree: BinaryTree, costs: Costs, policy: Policy, beliefs: Beliefs, decided: Decisions, row: int
) -> list[dict[str, Any]]:
    """One step for each gate that the item at `row` reached, from the root down."""
    if decided.unfamiliar[row] and beliefs.novelty[row] == MISFIT:
        return [_step("unfamiliar", beliefs.probabilities[row].max(), np.inf, False, _MISFIT)]
    if decided.unfamiliar[row]:
        return [_step("unfamiliar", beliefs.novelty[row], decided.limits[row], False, _UNFAMILIAR)]
    scores, passed, labels = beliefs.gates[row], decided.passed[row], decided.labels[row]
    thresholds, wanted = policy.thresholds, costs.wanted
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
