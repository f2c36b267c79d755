"""Strategies on test photos, capacities against shedding at random, and targets over resampled trials.

python benchmarks/tree_thresholds.py SPORTS_FOLDER PROJECT.yaml [PROJECT.yaml ...]

The projects share their concepts and differ in costs. Capacities and targets use the first.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits
from tree_sports import read, scores, table, train

from foresift.tree import route
from foresift.tuning.evidence import replay
from foresift.tuning.targets import Target, meet_targets
from foresift.tuning.thresholds import choose_thresholds, plain_thresholds

STRATEGIES = ("auto", "myopic", "foresighted", "exact")
TRIALS = 200


def strategy_row(training, test):
    plain = replay(test, plain_thresholds(training)).cost
    costs = [replay(test, choose_thresholds(training, strategy).thresholds).cost for strategy in STRATEGIES]
    return [plain, *costs, f"{costs[0] / plain - 1:+.1%}"]


def capacity_row(training, test, node):
    """Both ways are judged at the load that the capacity's thresholds give on the test photos."""
    gate, free = training.tree.parent_gates[node], choose_thresholds(training, "exact").thresholds
    needed = replay(training, free).throughput[gate]
    if not needed:
        return None
    tuned = choose_thresholds(training, "exact", capacities={training.tree.nodes[node]: needed / 2})
    closed = np.where(np.arange(len(free)) == gate, np.inf, free)
    priced, unlimited = replay(test, tuned.thresholds), replay(test, free)
    kept = min(1, priced.throughput[gate] / unlimited.throughput[gate])
    at_random = kept * unlimited.cost + (1 - kept) * replay(test, closed).cost
    return [kept, unlimited.cost, at_random, priced.cost]


def capacity_rows(training, test):
    tree = training.tree
    rows = {name: capacity_row(training, test, node) for node, name in enumerate(tree.nodes) if node}
    found = np.array([row for row in rows.values() if row])
    shown = {tree.nodes[node]: rows[tree.nodes[node]] for node in tree.feeds[:2]}
    shown[f"mean of {len(found)} nodes, {(found[:, 3] < found[:, 2]).sum()} of them better"] = found.mean(
        axis=0
    )
    return [[name, f"{row[0]:.0%}", *row[1:], f"{row[3] / row[2] - 1:+.1%}"] for name, row in shown.items()]


def rates(evidence, thresholds, target):
    given = route(evidence.tree, evidence.scores, thresholds)[:, target.leaves].any(axis=1)
    true = np.isin(evidence.truth, target.leaves)
    return {"precision": true[given].mean(), "recall": given[true].mean()}


def target_row(training, test, target):
    """All photos together stand for the world. A trial tunes on a resample as large as the training set."""
    pooled = {
        key: np.concatenate([getattr(training, key), getattr(test, key)]) for key in ("scores", "truth")
    }
    world, start = replace(training, beliefs=None, **pooled), choose_thresholds(training, "auto").thresholds
    other = "recall" if target.measure == "precision" else "precision"
    before, outcomes, random = rates(world, start, target), [], np.random.default_rng(0)
    for _ in range(TRIALS):
        drawn = random.integers(len(world.truth), size=len(training.truth))
        sample = replace(world, scores=world.scores[drawn], truth=world.truth[drawn])
        if (thresholds := meet_targets(sample, start, [target])) is not None:
            outcomes.append(rates(world, thresholds, target))
    missed = sum(outcome[target.measure] < target.least for outcome in outcomes)
    after = f"{np.mean([outcome[other] for outcome in outcomes]):.2f}" if outcomes else "-"
    name = f"{target.concept}, {target.measure} {target.least}"
    given_up = f"{other} {before[other]:.2f} to {after}"
    return [name, f"{before[target.measure]:.2f}", f"{missed / TRIALS:.1%}", TRIALS - len(outcomes), given_up]


def target_rows(training, test):
    tree = training.tree
    team = tuple(np.flatnonzero(tree.below[:, 0]))
    leaf = (tree.leaves.index("ice_hockey"),)
    targets = [
        Target(tree.nodes[tree.feeds[0]], team, "precision", 0.95),
        Target(tree.nodes[tree.feeds[0]], team, "recall", 0.9),
        Target("ice_hockey", leaf, "precision", 0.95),
        Target("ice_hockey", leaf, "recall", 0.9),
    ]
    return [target_row(training, test, target) for target in targets]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="holds train/ and test/")
    parser.add_argument("projects", nargs="+", type=Path)
    arguments = parser.parse_args()
    strategies, capacities, targets = [], [], []
    for scoring in ("local", "joint"):
        model = train(arguments.data, arguments.projects[0], scoring)
        tuned = [model.tune({**read(project), "scoring": scoring}) for project in arguments.projects]
        evidence = [scores(each, arguments.data) for each in tuned]
        with threadpool_limits(1):
            for project, pair in zip(arguments.projects, evidence, strict=True):
                strategies.append([scoring, project.stem, *strategy_row(*pair)])
            capacities += [[scoring, *row] for row in capacity_rows(*evidence[0])]
            targets += [[scoring, *row] for row in target_rows(*evidence[0])]
    header = ["Scoring", "Costs", "Plain", *STRATEGIES, "auto against plain"]
    table("Cost on test photos; plain is zero (local) or least expected cost (joint)", header, strategies)
    header = ["Scoring", "Node", "Load kept", "Unlimited", "Shed at random", "Priced", "Against random"]
    table("Cost on test photos at half of a node's needed capacity", header, capacities)
    header = ["Scoring", "Target", "Without it", "Missed", "Refused", "Given up"]
    table(f"Targets at 90% confidence over {TRIALS} trials", header, targets)


if __name__ == "__main__":
    main()
