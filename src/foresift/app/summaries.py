"""What `train`, `tune`, `eval` and `info` print for people."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from itertools import compress
from pathlib import Path
from typing import Any

from foresift.app.tables import amount, percent, print_table, visible
from foresift.errors import name_some
from foresift.evaluation.description import describe, speed
from foresift.model.model import CoreModel
from foresift.tree import NONE

Figures = Mapping[str, Any]

_WEAKEST = 5
_MOST_GROUPS = 20
_NOUNS = {"image": "pictures", "row": "table rows"}
_LEFT_OUT = {
    "errors": "unreadable",
    "partly_labelled": "labelled only with a broad concept",
    "trained_on": "that are training items, copies of them, or from the same bursts",
    "not_random": "that were not chosen at random",
}


def outline(model: CoreModel) -> str:
    """How many concepts a model has, and what it learned them from."""
    solvers = [
        solver for solver in dict.fromkeys(stage.solver for stage in model.stages) if solver != "words"
    ]
    leaves, items = sum(leaf != NONE for leaf in model.leaves), round(model.trained.counts.sum())
    concepts = f"{leaves:,} concept{'' if leaves == 1 else 's'}"
    if not (items and solvers):
        return f"{concepts}, given by words alone"
    solver = " and ".join(solvers)
    how = {"exact": "", "given": " and their given scores"}.get(solver, f" by the {solver} solver")
    return f"{concepts}, learned from {items:,} {'labels' if model.trained.several else 'items'}{how}"


def print_next_steps(model: CoreModel, file: Path) -> None:
    """The commands that use and measure the model in `file`."""
    name = shlex.quote(str(file))
    source = "TABLE -o verdicts.csv" if model.kind.tabular else "FOLDER -o verdicts.jsonl --sort-into sorted/"
    print(f"\nTo use it:      foresift run {name} {source}")
    print(f"To measure it:  foresift eval {name} LABELLED_DATA --report report.html")
    if model.forecast["cost"] is None:
        print("To make labels: foresift label FOLDER")


def print_forecast(model: CoreModel) -> None:
    """What to expect of a model, and the leaves that cause the most of its cost."""
    _print_expected(model)
    weakest = sorted(model.forecast["leaves"].items(), key=lambda leaf: -leaf[1]["cost"])[:_WEAKEST]
    if weakest := [(name, rates) for name, rates in weakest if rates["cost"] > 1e-9]:
        _print_leaves("Costliest concepts", dict(weakest))


def _print_expected(model: CoreModel) -> None:
    like, new = model.forecast, model.forecast["new_scenes"]
    if like["cost"] is None:
        print(
            "Nothing has measured this model, so check its results by eye. A name that is not in your pictures "
            "can get its look-alikes, so name everything that is common in them."
        )
    else:
        _print_forecasts(model)
    if len(model.stages) > 1:
        more = "" if new["cost"] is None else f"; {new['price']:.0%} on new sites"
        most, price = "", like["price"]
        if not len(model.trained.held_out):  # A run then spends all of a budget that it has a use for.
            most, price = "at most ", max(price, min(model.budget or 0, like["free_price"]))
        print(f"Expected compute: {most}{_compute(model, price)}{more}.")
    if like["cost"] is not None and (dropped := like["dropped"]):
        other = new["dropped"] if new["items"] else None
        more = f"; on new sites {percent(other['ignored'])} and {percent(other['wanted'])}" if other else ""
        print(f"Expected to drop {_dropped(dropped)}{more}.")
    on_new = {(target["concept"], target["measure"]): target["reached"] for target in new["targets"]}
    for target in like["targets"]:
        reached = on_new.get((target["concept"], target["measure"]))
        more = "" if reached is None else f", and {percent(reached)} on new sites"
        print(f"{_target(target)}: expected {percent(target['reached'])}{more}.")


def _print_forecasts(model: CoreModel) -> None:
    like, new = model.forecast, model.forecast["new_scenes"]
    print(
        f"Expected cost {_cost(like)} on items like the training items, accuracy {percent(like['accuracy'])}."
    )
    if new["cost"] is None:
        print(
            "The cost at another site or camera is not measured, and may be several times as high. "
            "To forecast it, train on two or more sites, named in a `group` column."
        )
    else:
        print(f"Expected cost {_cost(new)} on new sites, accuracy {percent(new['accuracy'])}.")
        print(
            f"The first was measured on {like['items']:,} items held out at random, and the second by holding out "
            f"whole {model.trained.scenes}. Its interval is for a single new site."
        )
    scale = f" Giving no label at all would cost {amount(model.priors @ model.costs.miss)}."
    print(_what_mistakes_cost(model) + ("" if model.trained.several else scale))
    if like["tuned_on"]:
        print(f"These forecasts are adjusted for items like those of {visible(like['tuned_on'])}.")
    if unmeasured := list(compress(model.tree.leaves, (model.trained.counts == 0) & model.costs.wanted)):
        print(f"Given by words alone, and not in the forecast: {visible(name_some(unmeasured))}.")


def _what_mistakes_cost(model: CoreModel) -> str:
    costs = model.costs
    if len(prices := {*costs.miss[costs.wanted], *costs.false_alarm[costs.wanted]}) == 1:
        return f"Each missed label and each wrong label costs {prices.pop():g}."
    return "Each missed label and each wrong label costs what your project file says."


def print_evaluation(result: Figures, model: CoreModel) -> None:
    """The result of `Evaluation.to_dict`, with `strategies` if they were compared."""
    f1 = f", micro F1 {amount(result['f1'])}" if model.trained.several else ""
    print(f"Cost {_cost(result)}, accuracy {result['accuracy']:.1%}{f1}, on {result['items']:,} items.")
    print(_what_mistakes_cost(model))
    if (like := model.forecast["cost"]) is not None:
        new = model.forecast["new_scenes"]["cost"]
        print(f"The forecast was {amount(like)}{'' if new is None else f', and {amount(new)} on new sites'}.")
    if unknown := [f"{name} ({count:,})" for name, count in result["unknown"].items()]:
        print(f"Counted as misses, as the model lacks these concepts: {visible(name_some(unknown))}.")
    if unnamed := [f"{name} ({count:,})" for name, count in result["unnamed"].items()]:
        print(f"Counted as none of the concepts: {visible(name_some(unnamed))}.")
    if left_out := [f"{result[key]:,} {why}" for key, why in _LEFT_OUT.items() if result[key]]:
        print(f"Not counted: {'; '.join(left_out)}.")
    if result["pieces_of_evidence"] < result["items"]:
        alike = "the items of a group" if result["groups"] else "near-copies, a burst, or the parts of a file"
        print(
            f"The intervals rest on {result['pieces_of_evidence']:,} independent cases: {alike} count as one."
        )
    print(f"Status: {', '.join(f'{count:,} {status}' for status, count in result['statuses'].items())}.")
    if result["dropped"]:
        print(f"Dropped {_dropped(result['dropped'])}.")
    for target in result["targets"]:
        untested = (
            "too many items are unreadable to test it"
            if target["too_many_unread"]
            else "this data cannot test it"
        )
        reached = untested if target["reached"] is None else f"reached {_rate(target, 'reached')}"
        print(f"{_target(target)}: {reached}.")
    if (rolled := result["roll_up"])["items"]:
        print(
            f"Given only a broad concept: {rolled['items']:,}, of which {rolled['accuracy']:.0%} are right."
        )
    if len(result["stage_shares"]) > 1:
        shares = ", ".join(f"{share:.0%}" for share in result["stage_shares"])
        print(f"Compute: {_compute(model, result['price'])}. Items decided at each stage: {shares}.")
    _print_leaves("Concept", result["leaves"])
    print("In brackets are 95% intervals. A concept's cost is its part of the cost per item.")
    if weighted := result["at_shares"]:
        print(f"\nWeighted to the project's shares, the cost is {_cost(weighted)}.")
        _print_leaves("Concept", weighted["leaves"])
    if result["groups"]:
        _print_groups(result["groups"])
    if (strategies := result.get("strategies")) == []:
        print(
            "\nNo strategy can be compared: they are tuned on labelled training items, and the model has none."
        )
    elif strategies:
        costs = ("model_cost", "held_out_cost", "cost")
        lines = [
            (row["strategy"], *(amount(row[key]) for key in costs), str(row["messages"] or "-"))
            for row in strategies
        ]
        print_table(("Strategy", "Rate model", "Held out", "This data", "Messages"), lines)
        print("Costs per item: in theory, on held-out training items, and here. See docs/method-tree.md.")


def _print_leaves(title: str, leaves: Mapping[str, Figures]) -> None:
    def cells(rates: Figures) -> tuple[str, ...]:
        if rates["ignored"]:
            return "", "", "ignored"
        return _rate(rates, "precision"), _rate(rates, "recall"), amount(rates["cost"])

    rows = [(name, f"{rates['count']:,}", *cells(rates)) for name, rates in leaves.items()]
    print_table((title, "Items", "Precision", "Recall", "Cost"), rows)


def _print_groups(groups: Mapping[str, Figures]) -> None:
    rows = [
        (
            name,
            f"{own['items']:,}",
            percent(own["accuracy"]),
            f"{own['unfamiliar']:,}",
            amount(own["cost"]),
            _interval(own),
        )
        for name, own in groups.items()
    ]
    print_table(("Group", "Items", "Accuracy", "Unfamiliar", "Cost", "95% interval"), rows[:_MOST_GROUPS])
    if len(rows) > _MOST_GROUPS:
        print(f"These are the costliest of {len(rows):,} groups. --json lists them all.")


def _cost(figures: Figures) -> str:
    return f"{amount(figures['cost'])} per item (95% interval {_interval(figures)})"


def _interval(figures: Figures) -> str:
    return f"{amount(figures['cost_low'])} to {amount(figures['cost_high'])}"


def _rate(figures: Figures, key: str) -> str:
    """A share, with its interval if the figures hold one."""
    ends = figures.get(f"{key}_interval")
    return percent(figures[key]) + (f" ({100 * ends[0]:.0f}-{100 * ends[1]:.0f})" if ends else "")


def _dropped(dropped: Figures) -> str:
    kinds = {"ignored": "the items that you ignore", "wanted": "the wanted items"}
    return " and ".join(
        f"{percent(share)} of {kinds[kind]}" for kind, share in dropped.items() if share is not None
    )


def _target(target: Figures) -> str:
    return f"Target for {visible(target['concept'])}, {target['measure']} at least {percent(target['least'])}"


def _compute(model: CoreModel, price: float) -> str:
    milliseconds, share = speed(model, price)["milliseconds"], f"{price:.0%} of running every stage"
    return share if milliseconds is None else f"{milliseconds:,.0f} ms an item on one core, {share}"


def print_description(model: CoreModel) -> None:
    """The result of `describe`, in words and tables."""
    facts = describe(model)
    several = " An item can have several labels." if facts["several_labels"] else ""
    budget = f" Its budget is {facts['budget']}." if facts["budget"] else ""
    print(f"A model of {_NOUNS.get(facts['kind'], facts['kind'])}: {outline(model)}.{several}{budget}")
    _print_expected(model)
    leaves = [
        (
            name,
            f"{leaf['count']:,}",
            percent(leaf["share"]),
            *(("ignored", "", "", "") if leaf["ignored"] else _leaf_cells(leaf)),
        )
        for name, leaf in facts["leaves"].items()
    ]
    print_table(
        ("Concept", "Examples", "Share", "Miss costs", "False alarm costs", "Precision", "Recall"), leaves
    )
    if len(facts["curve"]) > 1:
        _print_curve(facts["curve"], "Photos" if facts["kind"] == "image" else "Items")
    _print_workings(facts)


def _print_workings(facts: Figures) -> None:
    print(
        f"\nHow it works inside: scoring {facts['scoring']}, strategy {facts['strategy']}, seed {facts['seed']}, "
        f"file format {facts['format']}. See docs/views.md and docs/method-tree.md."
    )
    stages = [
        (str(number), own["solver"], ", ".join(own["views"]), percent(own["price"]), percent(own["share"]))
        for number, own in enumerate(facts["stages"], 1)
    ]
    print_table(("Stage", "Solver", "Views", "Compute", "Decided here"), stages, left=3)
    _print_weights(facts["stages"])
    nodes = [(node["name"], _gate(node["yes"]), _gate(node["no"])) for node in facts["nodes"]]
    print_table(("Node", "Yes (threshold)", "No (threshold)"), nodes, left=3)


def _leaf_cells(leaf: Figures) -> tuple[str, ...]:
    return f"{leaf['miss']:g}", f"{leaf['false_alarm']:g}", _rate(leaf, "precision"), _rate(leaf, "recall")


def _gate(gate: Figures) -> str:
    threshold = gate["threshold"]
    return f"{gate.get('next') or gate['leaf']} ({threshold if isinstance(threshold, str) else amount(threshold)})"


def _print_weights(stages: list[Figures]) -> None:
    graphs = list(
        dict.fromkeys(graph for stage in stages for parts in stage["weights"].values() for graph in parts)
    )
    rows = [
        (str(number), view, *(amount(parts.get(graph)) for graph in graphs))
        for number, stage in enumerate(stages, 1)
        for view, parts in stage["weights"].items()
        if any(parts.values())
    ]
    if rows:
        print_table(("Stage", "View", *(f"Weight: {graph}" for graph in graphs)), rows, left=2)


def _print_curve(curve: list[Figures], noun: str) -> None:
    columns = {"Compute": [percent(point["price"]) for point in curve]}
    if timed := all(point["milliseconds"] for point in curve):
        columns["Budget"] = [f"{point['milliseconds']:,.1f}ms" for point in curve]
        columns[f"{noun} a second"] = [f"{point['items_per_second']:,.1f}" for point in curve]
    if curve[0]["cost"] is not None:
        columns["Expected cost"] = [amount(point["cost"]) for point in curve]
    print_table(list(columns), zip(*columns.values(), strict=True), left=0)
    if timed:
        print(
            "`foresift tune --budget` sets one. Speeds are for one reference core, without reading the files."
        )
