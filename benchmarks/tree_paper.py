"""The paper's Figure 3 and Table 1 with real classifiers, and its bound.

python benchmarks/tree_paper.py SPORTS_FOLDER PROJECT.yaml [--starts 500] [--plot PLOT.png]
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import scipy.optimize  # noqa: F401  Imported here so that SQP is not charged for it.
from threadpoolctl import threadpool_limits
from tree_bound import estimate_bounds
from tree_sports import scores, table, train

from foresift.tree import BinaryTree, Costs
from foresift.tuning import solve
from foresift.tuning.evidence import build_problem, replay

ACTIONS = (20, 40, 80, 160)
MISSES = (1, 1.5, 2, 3, 4, 5, 7, 10, 15, 20)


def paper_rows(tree):
    """C1 is the root, C2 the node after its yes gate c1, and C3 the node after its no gate."""
    yes, no = ({tree.gates[gate]: [tree.nodes[tree.feeds[gate]]]} for gate in (0, 1))
    return {
        "Myopic": {"strategy": "myopic"},
        "Foresighted {c1, C2}": {"strategy": "foresighted", "coalitions": yes},
        "Foresighted {c1-bar, C3}": {"strategy": "foresighted", "coalitions": no},
        "Foresighted {C1, C2, C3}": {"strategy": "foresighted", "coalitions": yes | no},
    }


def top_three(evidence):
    """The root and its two children, whose four gates become the leaves."""
    nodes = [0, *evidence.tree.feeds[:2]]
    gates = [2 * node + side for node in nodes for side in (0, 1)]
    names = tuple(evidence.tree.nodes[node] for node in nodes)
    return replace(
        evidence,
        tree=BinaryTree(names, ("a", "b", "c", "d"), (1, 2, ~0, ~1, ~2, ~3)),
        scores=evidence.scores[:, gates],
        truth=evidence.tree.below[:, gates[2:]].argmax(axis=1)[evidence.truth],
        costs=Costs.uniform(4),
    )


def figure_3(training, test):
    rows = {**paper_rows(training.tree), "Exact": {"strategy": "exact"}}

    def cell(actions, options):
        solution = solve(build_problem(training, actions), **options)
        return f"{solution.cost:.4f} / {replay(test, solution.thresholds).cost:.4f}"

    table(
        "Figure 3, the top three nodes: cost in the model / on test photos",
        ["Strategy", *(f"{actions} actions" for actions in ACTIONS)],
        [[name, *(cell(actions, options) for actions in ACTIONS)] for name, options in rows.items()],
    )


def over_misses(training, test, plot):
    """Figure 3 at 80 actions, as a miss grows dearer than a false alarm."""
    rows = {**paper_rows(training.tree), "Exact": {"strategy": "exact"}}
    found = np.empty((2, len(rows), len(MISSES)))
    for column, miss in enumerate(MISSES):
        costs = Costs(np.full(4, float(miss)), np.ones(4))
        problem = build_problem(replace(training, costs=costs), 80)
        for row, options in enumerate(rows.values()):
            solution = solve(problem, **options)
            found[:, row, column] = (
                solution.cost,
                replay(replace(test, costs=costs), solution.thresholds).cost,
            )
    places = ("In the rate model", "On test photos")
    for place, costs in zip(places, found, strict=True):
        header = ["Strategy", *(f"Miss {miss}" for miss in MISSES)]
        table(place, header, [[name, *own] for name, own in zip(rows, costs.tolist(), strict=True)])
    if plot:
        draw(plot, list(rows), dict(zip(places, 100 * (1 - found / found[:, :1]), strict=True)))


def draw(path, names, savings):
    from matplotlib.figure import Figure

    figure = Figure((8, 3.4), dpi=110, layout="constrained")
    for axes, (place, curves) in zip(figure.subplots(1, 2, sharey=True), savings.items(), strict=True):
        axes.axhline(0, color="grey", linewidth=1, label=names[0])
        for name, curve, style in zip(names[1:], curves[1:], ("v:", "^:", "s--", "o-"), strict=True):
            axes.plot(MISSES, curve, style, markersize=7 if "s" in style else 4, label=name)
        axes.set(title=place, xscale="log", xlabel="Cost of a miss, in false alarms")
        axes.set_xticks(ticks := (1, 2, 5, 10, 20), map(str, ticks))
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("Saving over myopic, %")
    figure.axes[0].legend(frameon=False, fontsize="small")
    figure.savefig(path)


def timed(problem, repeats, **options):
    started = time.process_time()
    for _ in range(repeats):
        solution = solve(problem, **options)
    return solution, (time.process_time() - started) / repeats


def table_1(training, test, starts):
    """Returns the seconds of one SQP start."""
    problem = build_problem(training, 80)
    central, central_seconds = timed(problem, 1, strategy="centralized", starts=starts)
    options = paper_rows(training.tree)
    options |= {"Foresighted to the leaves": {"strategy": "foresighted"}, "Exact": {"strategy": "exact"}}
    found = {name: timed(problem, 10, **each) for name, each in options.items()}
    found[f"Centralized, best of {starts}"] = central, central_seconds
    rows = [["Centralized, average", central.average_cost, "0.0%", None, None, None]]
    for name, (solution, seconds) in found.items():
        scale = (central.average_cost - solution.cost) / (central.average_cost - central.cost)
        test_cost = replay(test, solution.thresholds).cost
        rows.append([name, solution.cost, f"{scale:.1%}", test_cost, solution.messages, seconds])
    header = [
        "Strategy",
        "Cost in the model",
        "Paper's scale",
        "Cost on test photos",
        "Messages",
        "CPU seconds",
    ]
    table("Table 1, the whole tree with 80 actions", header, rows)
    print(f"\nExact takes 1/{central_seconds / found['Exact'][1]:,.0f} of the time of the {starts} starts.")
    return central_seconds / starts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="holds train/ and test/")
    parser.add_argument("project", help="gives the concepts; all costs are set to 1")
    parser.add_argument("--starts", type=int, default=500)
    parser.add_argument("--plot")
    arguments = parser.parse_args()
    model = train(arguments.data, arguments.project, "local")
    unit = Costs.uniform(len(model.leaves))
    training, test = (replace(evidence, costs=unit) for evidence in scores(model, arguments.data))
    with threadpool_limits(1):
        figure_3(top_three(training), top_three(test))
        over_misses(top_three(training), top_three(test), arguments.plot)
        one_start = table_1(training, test, arguments.starts)
    print(f"50 starts take {50 * one_start:.2f} s.")
    found = estimate_bounds(2000)
    header = ["Foresight wins", "Foresight loses", "Pr(D < 0)", "Equation 13"]
    table("The bound, on 2,000 random elementary subtrees", header, [vars(found).values()])


if __name__ == "__main__":
    main()
