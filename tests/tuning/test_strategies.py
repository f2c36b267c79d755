import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from tuning.made import actions_of, brute_force, cost_of, random_problem, step

from foresift.errors import UsageError
from foresift.tuning import Gate, Node, Problem, envelope, solve, solver
from foresift.tuning.centralized import Objective

seeds = st.integers(0, 10**6)
small = st.builds(random_problem, seeds, st.integers(2, 6), st.integers(1, 3), st.booleans())


@settings(max_examples=200)
@given(small)
def test_exact_equals_brute_force(problem):
    solution, best = solve(problem), brute_force(problem)
    assert cost_of(problem, actions_of(solution)) == pytest.approx(best, abs=1e-12)
    assert (solution.cost, solution.lower_bound) == pytest.approx((best, best), abs=1e-12)
    assert solution.messages == 2 * (len(problem.nodes) - 1)


@pytest.mark.parametrize("seed", range(10))
def test_exact_is_optimal_on_a_path_with_many_actions(seed):
    nodes = random_problem(seed, 5, 30).nodes
    path = [
        Node(
            f"p{depth}",
            0.85,
            replace(node.yes, next=f"p{depth + 1}" if depth < 3 else None, leaf=None if depth < 3 else "end"),
            Gate([0], [0], leaf=f"l{depth}"),
        )
        for depth, node in enumerate(nodes)
    ]
    problem = Problem(tuple(path))
    solution = solve(problem)
    assert (solution.cost, solution.lower_bound) == pytest.approx((brute_force(problem),) * 2, abs=1e-12)


@settings(max_examples=40)
@given(st.builds(random_problem, seeds, st.integers(2, 9), st.integers(1, 12), st.booleans()))
def test_no_strategy_beats_exact_and_full_foresight_never_loses_to_myopic(problem):
    exact, full, myopic = (solve(problem, name).cost for name in ("exact", "foresighted", "myopic"))
    assert exact - 1e-12 <= full <= myopic + 1e-12
    assert solve(problem, "foresighted", 1).cost >= exact - 1e-12
    central = solve(problem, "centralized", starts=2)
    assert exact - 1e-12 <= central.cost <= central.average_cost + 1e-12


def test_shallow_foresight_can_lose_to_myopic():
    problems = (random_problem(seed, 8, 20, balanced=True) for seed in range(60))
    assert any(
        solve(p, "foresighted", coalitions={"n0.yes": 1}).cost > solve(p, "myopic").cost for p in problems
    )


def by_definition(problem, holds):
    """Equation 5, by recursion. `holds(gate, node, level)` says who is in a gate's coalition."""

    def derived(gate):
        if gate.next is None:
            return np.array([gate.false_alarm, gate.miss])
        node = problem.named[gate.next]
        return node.phi * derived(node.yes) + (1 - node.phi) * derived(node.no)

    def cost(node, side, action, t, g, inside, level):
        gate = node.gates[side]
        t, g, _ = step(node, side, action, t, g)
        child = problem.named.get(gate.next)
        work = child.work * t if child else 0
        if child is None or not inside(child.name, level):
            return derived(gate) @ [t - g, -g] + work
        return work + sum(cost(child, s, best(child, s, t, g), t, g, inside, level + 1) for s in (0, 1))

    def best(node, side, t, g, inside=lambda *_: False):
        return np.argmin([cost(node, side, a, t, g, inside, 1) for a in range(len(node.gates[side].pf))])

    actions, flows = {}, {problem.nodes[0].name: (problem.rate, problem.rate)}
    for node in problem.nodes:
        for side, name in enumerate(node.gate_names):
            actions[name] = best(node, side, *flows[node.name], lambda *at, name=name: holds(name, *at))
            flows[node.gates[side].next] = step(node, side, actions[name], *flows[node.name])[:2]
    return actions


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("options", "holds"),
    [
        ({"depth": 0}, lambda gate, node, level: False),
        ({"depth": 1}, lambda gate, node, level: level <= 1),
        ({"depth": 2}, lambda gate, node, level: level <= 2),
        ({}, lambda gate, node, level: True),
        ({"coalitions": {"n0.no": 2}}, lambda gate, node, level: gate == "n0.no" and level <= 2),
        (
            {"coalitions": {"n0.yes": ["n0", "n1", "n4"]}, "depth": 1},
            lambda gate, node, level: node in ("n1", "n4") if gate == "n0.yes" else level <= 1,
        ),
    ],
)
def test_coalitions_follow_the_papers_definition(seed, options, holds):
    problem = random_problem(seed, 12, 7, balanced=True)
    problem = Problem(tuple(replace(node, work=0.03 * (i % 3)) for i, node in enumerate(problem.nodes)))
    expected = by_definition(problem, holds)
    assert actions_of(solve(problem, "foresighted", **options)) == expected
    if options == {"depth": 0}:
        assert actions_of(solve(problem, "myopic")) == expected


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("module", "limit"), [(solver, "WHOLE_NODES"), (envelope, "MAX_LINES")])
def test_thinned_envelopes_bracket_the_optimum(monkeypatch, seed, module, limit):
    problem = random_problem(seed, 16, 30, rough=seed % 2)
    best = solve(problem).cost
    monkeypatch.setattr(module, limit, 0)
    monkeypatch.setattr(solver, "RESOLUTIONS", (3, 9, 65, 257))
    thinned = solve(problem)
    assert thinned.lower_bound - 1e-12 <= best <= thinned.cost + 1e-12
    assert thinned.cost <= thinned.lower_bound * 1.001


@pytest.mark.parametrize(("strategy", "depth"), [("exact", None), ("myopic", None), ("foresighted", 3)])
def test_a_chain_2000_deep(strategy, depth):
    """Perfect gates, but for the last leaf's, which misses half of its 1/2001 of the stream."""
    perfect = {"pf": [0, 0, 1], "pd": [0, 1, 1]}
    ends = [Gate(**perfect, next=f"n{i + 1}") for i in range(1999)] + [Gate([0], [0.5], leaf="last")]
    nodes = [Node(f"n{i}", 1 / (2001 - i), Gate(**perfect, leaf=f"l{i}"), end) for i, end in enumerate(ends)]
    assert solve(Problem(tuple(nodes)), strategy, depth).cost == pytest.approx(0.5 / 2001)


def test_centralized_has_the_right_gradient_and_finds_an_easy_optimum():
    problem = random_problem(3, 6, 12)
    problem = Problem(tuple(replace(node, work=0.1) for node in problem.nodes))
    objective, point = Objective(problem), np.random.default_rng(0).uniform(0.05, 0.95, 10)
    assert objective(point)[1] == pytest.approx(approx_fprime(point, lambda x: objective(x)[0]), abs=1e-6)
    easy = random_problem(1, 3, 12)
    found = solve(easy, "centralized")
    assert found.cost == pytest.approx(brute_force(easy), rel=1e-4)
    assert set(actions_of(found).values()) == {None}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"strategy": "exat"}, "nearest valid name is 'exact'"),
        ({"depth": 2}, "need the strategy 'foresighted'"),
        ({"strategy": "foresighted", "depth": -1}, "0 or more"),
        ({"strategy": "foresighted", "coalitions": {"n0.yess": 1}}, "nearest valid name is 'n0.yes'"),
        ({"strategy": "foresighted", "coalitions": {"n0.yes": ["m1"]}}, "nearest valid name is 'n1'"),
        ({"strategy": "foresighted", "coalitions": {"n0.yes": ["n2"]}}, "not joined to the gate"),
        ({"strategy": "foresighted", "coalitions": {"n0.yes": ["n3"]}}, "not joined to the gate"),
        ({"strategy": "centralized", "starts": 0}, "at least 1 start"),
    ],
)
def test_wrong_calls(arguments, words):
    with pytest.raises(UsageError, match=words):
        solve(random_problem(0, 8, 3, balanced=True), **arguments)


def test_importing_loads_no_scipy():
    code = "import sys, foresift.tuning.thresholds, foresift.tuning.targets; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
