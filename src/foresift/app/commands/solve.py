"""`foresift solve`: choose operating points for the DET curves in a problem file."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from foresift.app import options

if TYPE_CHECKING:
    from foresift.tuning import Solution


def solve(
    problem: Annotated[
        Path,
        typer.Argument(
            metavar="PROBLEM.json",
            help="The tree of classifiers, with their curves and costs. See docs/method-tree.md.",
        ),
    ],
    strategy: Annotated[
        str, typer.Option(metavar="NAME", help="exact, myopic, foresighted or centralized.")
    ] = "exact",
    depth: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="For foresighted: how many levels to look ahead. [default: down to the leaves]",
        ),
    ] = None,
    coalition: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GATE=DEPTH|GATE=NODE,...",
            help="For foresighted: the nodes that one gate looks ahead to, as in animal.yes=2 or "
            "animal.yes=fox,deer. Repeatable. The other gates take --depth, or are myopic without it.",
        ),
    ] = None,
    starts: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="For centralized: how many random starts. [default: 20]"),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, metavar="N", help="For centralized: the seed of the starts.")
    ] = 0,
    engine: options.Engine = "local",
    address: options.Address = None,
    as_json: options.AsJson = False,
) -> None:
    """Choose thresholds for your own classifiers, from DET curves."""
    from foresift import tuning
    from foresift.errors import UsageError
    from foresift.tuning.centralized import STARTS
    from foresift.tuning.coalitions import parse_coalitions
    from foresift.tuning.solver import NEGOTIATED, RATE_STRATEGIES, check_strategy

    options.check_address(engine, address)
    if starts is not None and strategy != "centralized":
        raise UsageError(f"--starts needs --strategy centralized, not {strategy!r}.")
    read = tuning.Problem.from_json(problem)
    coalitions = parse_coalitions(coalition or [], read.named) or None
    check_strategy(strategy, RATE_STRATEGIES, depth, coalitions)
    if engine == "local":
        solution = tuning.solve(
            read, strategy, depth, coalitions=coalitions, starts=starts or STARTS, seed=seed
        )
    elif strategy in NEGOTIATED:
        from foresift.engines.ray.hosts import solve_on_ray

        solution = solve_on_ray(read, strategy, depth=depth, coalitions=coalitions, address=address)
    else:
        raise UsageError(f"--engine ray runs node agents, so it needs one of {', '.join(NEGOTIATED)}.")
    if as_json:
        print(_as_json(solution))
    else:
        _print_solution(solution)


def _as_json(solution: Solution) -> str:
    """JSON has no infinity, so such a threshold is written as the text `Infinity` or `-Infinity`."""
    gates = {name: dict(vars(point)) for name, point in solution.gates.items()}
    for gate in gates.values():
        if gate["threshold"] is not None and math.isinf(gate["threshold"]):
            gate["threshold"] = json.dumps(gate["threshold"])
    figures = {key: value for key, value in vars(solution).items() if key != "gates"}
    return json.dumps({**figures, "gates": gates})


def _print_solution(solution: Solution) -> None:
    from foresift.app.tables import format_table

    points = solution.gates.values()
    columns = [["gate", *solution.gates]]
    for key in ("action", "pf", "pd", "threshold"):
        values = [getattr(point, key) for point in points]
        if any(value is not None for value in values):
            form = ".4f" if key in ("pf", "pd") else ".6g"
            columns.append([key, *("-" if value is None else format(value, form) for value in values)])
    figures = {
        "cost": solution.cost,
        "lower bound": solution.lower_bound,
        "average start": solution.average_cost,
        "messages": solution.messages,
    }
    summary = [(name, f"{value:.7g}") for name, value in figures.items() if value is not None]
    print(format_table(zip(*columns, strict=True)), end="\n\n")
    print(format_table([("strategy", solution.strategy), *summary], left=2))
