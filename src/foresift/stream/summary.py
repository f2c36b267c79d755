"""Running counts of a run's verdicts, and what they say at its end."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np

from foresift.errors import name_some
from foresift.model.model import CoreModel
from foresift.model.verdict import Status, Verdict

FAR_ABOVE = 1.5
"""A cost this many times the higher forecast is beyond what the forecasts are held to."""
MANY_UNTIMED = 0.1
"""A few stray files have no time anywhere. This share means a device whose clock is not read."""
OVERSPENT = 1.2
"""Steering alone keeps the compute under this many times the budget."""
MANY_UNFAMILIAR = 0.15
"""Tuning withholds about 1% of items like the training items, so this share means another kind of input."""
_IN_WORDS = {"none": "none of the concepts", "unfamiliar": "unfamiliar (unlike the training data)"}


@dataclass
class Tally:
    """The whole run so far, across resumes. One thread adds; any may read.

    `classified` counts the verdicts that took compute: no errors, and no frames that `reused` one. Over those,
    `passed` counts the items through each of the `gates`, `price` sums their shares of the price of all views,
    and `cost` their expected costs. `columns` counts those that made a row unfamiliar. Of the first `uncounted`
    items, which a checkpoint of format 1 stood for, only the errors are known.

    `untimed` counts the items from files that do not say when they were made. Of those, `resized` differ in
    size from the one before, which had `untimed_size`: they are from the web, and from no camera that has a clock.
    `among_ignored` sums the leaves' probabilities over the ignored items.

    `lag` is the seconds from the latest item's arrival to its verdict, and `overload` the steps by which the
    cameras' budget is lowered.
    """

    gates: tuple[str, ...]
    items: int = 0
    uncounted: int = 0
    errors: int = 0
    untimed: int = 0
    resized: int = 0
    untimed_size: list[int] = field(default_factory=list)
    reused: int = 0
    classified: int = 0
    price: float = 0.0
    cost: float = 0.0
    cost_squares: float = 0.0
    first_error: str | None = None
    statuses: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    stages: Counter[str] = field(default_factory=Counter)
    columns: Counter[str] = field(default_factory=Counter)
    passed: np.ndarray = field(init=False)
    among_ignored: np.ndarray = field(init=False)
    lag: float = 0.0
    overload: int = 0

    def __post_init__(self) -> None:
        self.passed = np.zeros(len(self.gates), dtype=np.int64)
        self.among_ignored = np.zeros(len(self.gates) // 2 + 1)

    def add(self, verdict: Verdict) -> None:
        self.items += 1
        if verdict.path and not verdict.error and verdict.origin.taken is None:
            size = sorted(verdict.origin.size or ())
            self.resized += bool(self.untimed and size != self.untimed_size)
            self.untimed, self.untimed_size = self.untimed + 1, size
        self.statuses[verdict.status] += 1
        for label in verdict.labels:
            self.labels[label] += 1
        for column in verdict.unfamiliar_columns or ():
            self.columns[column] += 1
        if verdict.ignored and verdict.trace:
            self.among_ignored += verdict.trace.probabilities
        if verdict.error is not None:
            self.errors += 1
            self.first_error = self.first_error or f"{verdict.id!r}: {verdict.error}"
        elif (trace := verdict.trace) is None or trace.reused:
            self.reused += 1
        else:
            self.classified += 1
            self.stages[str(verdict.stage)] += 1
            self.passed += trace.passed
            self.price += trace.price
            self.cost += trace.expected_cost
            self.cost_squares += trace.expected_cost**2

    def state(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name not in ("gates", "lag", "overload")}
        return kept | {"passed": self.passed.tolist(), "among_ignored": self.among_ignored.tolist()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            own = getattr(self, name)
            setattr(self, name, Counter(value) if isinstance(own, Counter) else value)
        self.passed, self.among_ignored = np.array(self.passed, dtype=np.int64), np.array(self.among_ignored)


def summarise(tally: Tally, model: CoreModel) -> dict[str, Any]:
    """What `--summary` writes. `compute` and `expected_cost` are means over the classified items.

    Both are None without such items, and the cost also if no label has measured the model: it cannot know its own.
    """
    count, forecast = tally.classified, model.forecast
    return {
        "items": tally.items,
        "statuses": {name: tally.statuses[name] for name in get_args(Status)} | {"error": tally.errors},
        "labels": dict(tally.labels.most_common()),
        "wanted_among_ignored": round(_wanted_among_ignored(tally, model), 1),
        "reused": tally.reused,
        "untimed": tally.untimed,
        "untimed_from_one_device": tally.untimed - tally.resized,
        "uncounted": tally.uncounted,
        "compute": round(tally.price / count, 6) if count else None,
        "budget": model.budget,
        "expected_cost": round(tally.cost / count, 6) if count and forecast["cost"] is not None else None,
        "forecast": {"cost": forecast["cost"], "new_scenes": {"cost": forecast["new_scenes"]["cost"]}},
        "unfamiliar_columns": dict(tally.columns.most_common()),
        "warnings": _warnings(tally, model),
    }


def _wanted_among_ignored(tally: Tally, model: CoreModel) -> float:
    """The larger of what the model's probabilities say, and what the held-out items say of as many ignored ones."""
    wanted, counts = model.costs.wanted, []
    share = float(model.priors[wanted].sum())
    for figures in (model.forecast, model.forecast["new_scenes"]):
        if (dropped := figures["dropped"]) and (lost := share * (dropped["wanted"] or 0)):
            counts.append(tally.statuses["ignored"] * lost / (lost + (1 - share) * (dropped["ignored"] or 0)))
    return max([float(tally.among_ignored[wanted].sum()), *counts])


def describe(summary: dict[str, Any]) -> list[str]:
    """The findings in a summary as lines of text, without its count of items and its warnings."""
    lines = []
    if summary["uncounted"]:
        lines.append(
            f"The first {summary['uncounted']:,} items came from an older version, and are left out below."
        )
    if statuses := {name: count for name, count in summary["statuses"].items() if count and name != "error"}:
        lines.append(
            ", ".join(f"{count:,} {_IN_WORDS.get(name, name)}" for name, count in statuses.items()) + "."
        )
    if ignored := summary["statuses"]["ignored"]:
        lost = summary["wanted_among_ignored"]
        lines.append(
            f"Expect {f'about {lost:,.0f}' if lost >= 1 else 'less than 1'} wanted among the {ignored:,} ignored, "
            "and more if they show things that the model was not trained on."
        )
    for title, key, most in (
        ("Labels", "labels", 30),
        ("Columns that made rows unfamiliar", "unfamiliar_columns", 5),
    ):
        if counts := summary[key]:
            lines.append(
                f"{title}: {name_some((f'{name} ({count:,})' for name, count in counts.items()), most)}."
            )
    if summary["untimed_from_one_device"] > max(MANY_UNTIMED * summary["items"], summary["untimed"] / 2):
        lines.append(
            f"{summary['untimed']:,} of the {summary['items']:,} items have no time of capture, which exports of "
            "visits and Camtrap DP need."
        )
    if summary["compute"] is not None and (summary["compute"] < 1 or summary["budget"]):
        budget = f", for a budget of {summary['budget']:.0%}" if summary["budget"] else ""
        lines.append(f"Compute: {summary['compute']:.0%} of running every stage{budget}.")
    if summary["expected_cost"] is not None:
        if summary["budget"] and summary["compute"] > OVERSPENT * summary["budget"]:
            lines.append(
                "The run went over its budget, to keep its targets or because many pictures are of a new place. "
                "`foresift tune MODEL --on SOURCE -o NEW` fits the model to this source."
            )
        usual, new = summary["forecast"]["cost"], summary["forecast"]["new_scenes"]["cost"]
        more = "" if new is None else f", or {new:.3f} on new sites"
        lines.append(
            f"The model expects its mistakes here to cost {summary['expected_cost']:.3f} per item; the forecast was "
            f"{usual:.3f}{more}. It cannot see mistakes that it is sure of: `foresift eval` measures those."
        )
    elif summary["compute"] is not None:
        lines.append(
            "This model is unmeasured, so check its results by eye, and delete nothing on its word. "
            "`foresift label FOLDER` makes a model that learns from your corrections, and measures it."
        )
    return lines


def _warnings(tally: Tally, model: CoreModel) -> list[str]:
    """Warn only where the sign is clear by two standard errors, so that a few hard items raise no alarm."""
    count, forecast, signs = tally.classified, model.forecast, []
    if count < 2:
        return []
    highest = max(forecast["cost"] or 0, forecast["new_scenes"]["cost"] or 0)
    mean = tally.cost / count
    error = math.sqrt(max(tally.cost_squares / count - mean**2, 0) / (count - 1))
    usual = max(highest, forecast.get("own_cost") or 0)  # A cautious model expects too much of any item.
    allowed = max(FAR_ABOVE * usual, forecast["cost_high"] or 0, forecast["new_scenes"]["cost_high"] or 0)
    if forecast["cost"] is not None and mean - 2 * error > allowed:
        signs.append(
            f"The expected cost, {mean:.3f} per item, is far above the forecast of at most {highest:.3f}."
        )
    judged, unfamiliar = count + tally.reused, tally.statuses["unfamiliar"]
    if unfamiliar / judged > MANY_UNFAMILIAR + 2 * math.sqrt(MANY_UNFAMILIAR * (1 - MANY_UNFAMILIAR) / count):
        signs.append(f"{unfamiliar / judged:.0%} of the items are unfamiliar, and got no label.")
    advice = (
        "These items differ from the training data. `foresift tune MODEL --on SOURCE -o NEW` tunes the model for "
        "them, and `foresift review MODEL SOURCE` picks those most worth labelling before you train again."
    )
    return [" ".join([*signs, advice])] if signs else []
