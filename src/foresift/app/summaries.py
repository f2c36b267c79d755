"""What `train`, `tune`, `eval` and `info` print for people."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from foresift.app.tables import amount, percent, print_table

_WEAKEST = 5


def print_forecast(model: Any) -> None:
    """The expected cost, and the leaves that cause the most of it."""
    forecast = getattr(model, "forecast", model)
    _print_expected(forecast, len(forecast["stage_shares"]))
    weakest = sorted(forecast["leaves"].items(), key=lambda leaf: -leaf[1]["cost"])[:_WEAKEST]
    if weakest := [(name, rates) for name, rates in weakest if rates["cost"] > 1e-9]:
        _print_leaves("Weakest leaves", dict(weakest))


def _print_expected(forecast: Mapping[str, Any], stages: int) -> None:
    print(
        f"Expected cost {forecast['cost']:.3f} per item (standard error {forecast['cost_error']:.3f}), "
        f"accuracy {forecast['accuracy']:.1%}, from {forecast['items']:,} held-out items."
    )
    if stages > 1:
        print(f"Expected compute: {forecast['price']:.0%} of the price of all views.")


def _print_leaves(title: str, leaves: Mapping[str, Mapping[str, Any]]) -> None:
    rows = [
        (name, f"{rates['count']:,}", "", "", "ignored")
        if rates["ignored"]
        else (
            name,
            f"{rates['count']:,}",
            percent(rates["precision"]),
            percent(rates["recall"]),
            amount(rates["cost"]),
        )
        for name, rates in leaves.items()
    ]
    print_table((title, "Items", "Precision", "Recall", "Cost"), rows)


def print_evaluation(result: Mapping[str, Any]) -> None:
    """The result of `Evaluation.to_dict`, with `strategies` if they were compared."""
    print(
        f"Cost {result['cost']:.3f} per item (standard error {result['cost_error']:.3f}), "
        f"accuracy {result['accuracy']:.1%}, on {result['items']:,} items."
    )
    if result["errors"] or result["partly_labelled"]:
        print(
            f"Not counted: {result['errors']:,} unreadable, {result['partly_labelled']:,} without a leaf label."
        )
    print(f"Withheld as unfamiliar: {result['unfamiliar']:,}.")
    if (rolled := result["roll_up"])["items"]:
        print(
            f"Given only an inner concept: {rolled['items']:,}, of which {rolled['accuracy']:.0%} are right."
        )
    if len(result["stage_shares"]) > 1:
        shares = ", ".join(f"{share:.0%}" for share in result["stage_shares"])
        print(
            f"Compute: {result['price']:.0%} of the price of all views. Items leaving at each stage: {shares}."
        )
    _print_leaves("Leaf", result["leaves"])
    if weighted := result["at_shares"]:
        print(f"\nWeighted to the project's shares, the cost is {weighted['cost']:.3f} per item.")
        _print_leaves("Leaf", weighted["leaves"])
    if targets := result["targets"]:
        rows = [(t["concept"], t["measure"], percent(t["least"]), percent(t["reached"])) for t in targets]
        print_table(("Target", "Measure", "Least", "Here"), rows, left=2)
    if strategies := result.get("strategies"):
        costs = ("model_cost", "held_out_cost", "cost")
        lines = [
            (row["strategy"], *(amount(row[key]) for key in costs), str(row["messages"] or "-"))
            for row in strategies
        ]
        print_table(("Strategy", "Rate model", "Held out", "This data", "Messages"), lines)


def print_description(model: Mapping[str, Any]) -> None:
    """The result of `describe`."""
    print(
        f"A model of {model['kind']} items (format {model['format']}), trained on {model['items']:,} "
        f"in {len(model['leaves']):,} leaves with seed {model['seed']}."
    )
    print(f"Scoring {model['scoring']}, strategy {model['strategy']}, budget {model['budget'] or 'none'}.")
    _print_expected(model["expected"], len(model["stages"]))
    leaves = [
        (
            name,
            f"{leaf['count']:,}",
            percent(leaf["share"]),
            *(("ignored", "", "", "") if leaf["ignored"] else _leaf_cells(leaf)),
        )
        for name, leaf in model["leaves"].items()
    ]
    print_table(("Leaf", "Items", "Share", "Miss", "False alarm", "Precision", "Recall"), leaves)
    nodes = [(node["name"], _gate(node["yes"]), _gate(node["no"])) for node in model["nodes"]]
    print_table(("Node", "Yes (threshold)", "No (threshold)"), nodes, left=3)
    stages = [
        (
            str(number),
            stage["solver"],
            ", ".join(stage["views"]),
            percent(stage["price"]),
            percent(stage["share"]),
        )
        for number, stage in enumerate(model["stages"], 1)
    ]
    print_table(("Stage", "Solver", "Views", "Price", "Items leaving"), stages, left=3)
    _print_weights(model["stages"])
    if len(model["curve"]) > 1:
        points = [(percent(point["price"]), amount(point["cost"])) for point in model["curve"]]
        print_table(("Compute", "Expected cost"), points, left=0)


def _leaf_cells(leaf: Mapping[str, Any]) -> tuple[str, ...]:
    return (
        f"{leaf['miss']:g}",
        f"{leaf['false_alarm']:g}",
        percent(leaf["precision"]),
        percent(leaf["recall"]),
    )


def _gate(gate: Mapping[str, Any]) -> str:
    threshold = gate["threshold"]
    return f"{gate.get('next') or gate['leaf']} ({threshold if isinstance(threshold, str) else amount(threshold)})"


def _print_weights(stages: list[Mapping[str, Any]]) -> None:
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
