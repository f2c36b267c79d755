"""What `train`, `tune`, `eval` and `info` print for people."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import compress
from typing import Any

from foresift.app.tables import amount, percent, print_table, visible
from foresift.errors import name_some
from foresift.evaluation.description import describe, speed
from foresift.model.model import Model

Figures = Mapping[str, Any]

_WEAKEST = 5
_MOST_GROUPS = 20
_LEFT_OUT = {
    "errors": "unreadable",
    "partly_labelled": "without a leaf label",
    "trained_on": "that the model was trained on, with their copies and bursts",
    "not_random": "that were not chosen at random",
}


def print_forecast(model: Model) -> None:
    """What to expect of a model, and the leaves that cause the most of its cost."""
    _print_expected(model)
    weakest = sorted(model.forecast["leaves"].items(), key=lambda leaf: -leaf[1]["cost"])[:_WEAKEST]
    if weakest := [(name, rates) for name, rates in weakest if rates["cost"] > 1e-9]:
        _print_leaves("Weakest leaves", dict(weakest))


def _print_expected(model: Model) -> None:
    like, new = model.forecast, model.forecast["new_scenes"]
    if like["cost"] is None:
        print(
            "Nothing has measured this model, so there is no forecast. To measure it, label some items chosen "
            "at random and give them to `foresift eval`, or use `foresift label`."
        )
    else:
        _print_forecasts(model)
    if len(model.stages) > 1:
        more = "" if new["cost"] is None else f", and {new['price']:.0%} on new scenes"
        most = "" if len(model.trained.held_out) else "at most "
        print(
            f"Expected compute: {most}{like['price']:.0%} of the price of all views{_pace(model, like['price'])}{more}."
        )
    if like["cost"] is not None and (dropped := like["dropped"]):
        other = new["dropped"] if new["items"] else None
        more = f"; on new scenes {percent(other['ignored'])} and {percent(other['wanted'])}" if other else ""
        print(f"Expected to drop {_dropped(dropped)}{more}.")
    on_new = {(target["concept"], target["measure"]): target["reached"] for target in new["targets"]}
    for target in like["targets"]:
        reached = on_new.get((target["concept"], target["measure"]))
        more = "" if reached is None else f", and {percent(reached)} on new scenes"
        print(f"{_target(target)}: expected {percent(target['reached'])}{more}.")


def _print_forecasts(model: Model) -> None:
    like, new = model.forecast, model.forecast["new_scenes"]
    print(
        f"Expected cost {_cost(like)} on items like the training items, accuracy {percent(like['accuracy'])}."
    )
    if new["cost"] is None:
        print(
            "Another site, camera or source is not measured, and may cost several times as much: to measure it, "
            "train on two or more, and name each item's in a `group` column."
        )
    else:
        print(f"Expected cost {_cost(new)} on new sites, accuracy {percent(new['accuracy'])}.")
        print(
            f"The first holds out {like['items']:,} items at random. "
            f"The second holds out whole {model.trained.scenes}, and its interval is for one new one."
        )
    if not model.trained.several:
        print(f"For scale, giving no label at all would cost {amount(model.priors @ model.costs.miss)}.")
    if like["tuned_on"]:
        print(f"The held-out items are weighted to resemble {visible(like['tuned_on'])}.")
    if unmeasured := list(compress(model.tree.leaves, (model.trained.counts == 0) & model.costs.wanted)):
        print(f"Given by words alone, and not in the forecast: {visible(name_some(unmeasured))}.")


def print_evaluation(result: Figures, model: Model) -> None:
    """The result of `Evaluation.to_dict`, with `strategies` if they were compared."""
    f1 = f", micro F1 {amount(result['f1'])}" if model.trained.several else ""
    print(f"Cost {_cost(result)}, accuracy {result['accuracy']:.1%}{f1}, on {result['items']:,} items.")
    if result["pieces_of_evidence"] < result["items"]:
        print(
            f"The intervals rest on {result['pieces_of_evidence']:,} pieces of evidence: "
            f"a {'group' if result['groups'] else 'burst, or all parts of one file,'} counts as one."
        )
    if (like := model.forecast["cost"]) is not None:
        new = model.forecast["new_scenes"]["cost"]
        print(
            f"The forecast was {amount(like)}{'' if new is None else f', and {amount(new)} on new scenes'}."
        )
    if unknown := [f"{name} ({count:,})" for name, count in result["unknown"].items()]:
        print(f"Counted as misses, as the model cannot give them: {visible(name_some(unknown))}.")
    if unnamed := [f"{name} ({count:,})" for name, count in result["unnamed"].items()]:
        print(f"Counted as none of the concepts: {visible(name_some(unnamed))}.")
    if left_out := [f"{result[key]:,} {why}" for key, why in _LEFT_OUT.items() if result[key]]:
        print(f"Not counted: {'; '.join(left_out)}.")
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
            f"Given only an inner concept: {rolled['items']:,}, of which {rolled['accuracy']:.0%} are right."
        )
    if len(result["stage_shares"]) > 1:
        shares = ", ".join(f"{share:.0%}" for share in result["stage_shares"])
        print(
            f"Compute: {result['price']:.0%} of the price of all views{_pace(model, result['price'])}. "
            f"Items leaving at each stage: {shares}."
        )
    _print_leaves("Leaf", result["leaves"])
    if weighted := result["at_shares"]:
        print(f"\nWeighted to the project's shares, the cost is {_cost(weighted)}.")
        _print_leaves("Leaf", weighted["leaves"])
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
    known = ((kind, share) for kind, share in dropped.items() if share is not None)
    return " and ".join(f"{percent(share)} of the {kind} items" for kind, share in known)


def _target(target: Figures) -> str:
    return f"Target for {visible(target['concept'])}, {target['measure']} at least {percent(target['least'])}"


def _pace(model: Model, price: float) -> str:
    milliseconds = speed(model, price)["milliseconds"]
    return "" if milliseconds is None else f" ({milliseconds:,.0f} ms an item)"


def print_description(model: Model) -> None:
    """The result of `describe`, in words and tables."""
    facts = describe(model)
    print(
        f"A model of {facts['kind']} items (format {facts['format']}), trained on {facts['items']:,} labelled ones "
        f"in {len(facts['leaves']):,} leaves with seed {facts['seed']}."
    )
    several = ", several labels an item" if facts["several_labels"] else ""
    print(
        f"Scoring {facts['scoring']}, strategy {facts['strategy']}, budget {facts['budget'] or 'none'}{several}."
    )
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
    print_table(("Leaf", "Items", "Share", "Miss", "False alarm", "Precision", "Recall"), leaves)
    nodes = [(node["name"], _gate(node["yes"]), _gate(node["no"])) for node in facts["nodes"]]
    print_table(("Node", "Yes (threshold)", "No (threshold)"), nodes, left=3)
    stages = [
        (str(number), own["solver"], ", ".join(own["views"]), percent(own["price"]), percent(own["share"]))
        for number, own in enumerate(facts["stages"], 1)
    ]
    print_table(("Stage", "Solver", "Views", "Price", "Items leaving"), stages, left=3)
    _print_weights(facts["stages"])
    if len(facts["curve"]) > 1:
        _print_curve(facts["curve"], "Photos" if facts["kind"] == "image" else "Items")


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
        print("Speeds are for one reference core, and leave out reading the files.")
