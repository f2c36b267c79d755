import pickle
from dataclasses import replace

import numpy as np
import pytest
from tuning.made import actions_of, random_problem

from foresift.tuning import Problem, solve
from foresift.tuning.agent import Agent, carry_in_process, deliver
from foresift.tuning.solver import collect, make_agents

CASES = [
    ("myopic", {}),
    ("exact", {}),
    ("foresighted", {}),
    ("foresighted", {"depth": 1}),
    ("foresighted", {"depth": 2}),
    ("foresighted", {"coalitions": {"n0.yes": ["n1", "n3"], "n2.no": 1}}),
]


def settled_actions(problem, agents):
    assert all(agent.settled for agent in agents.values())
    return actions_of(collect(problem, "", {name: agent.decision for name, agent in agents.items()}, 0))


def with_new_curves(node, other):
    gates = [
        replace(gate, pd=new.pd, miss=new.miss) for gate, new in zip(node.gates, other.gates, strict=True)
    ]
    return replace(node, yes=gates[0], no=gates[1])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("strategy", "options"), CASES)
def test_any_order_with_repeats_updates_and_restarts(seed, strategy, options):
    random, problem = np.random.default_rng(seed), random_problem(seed, 11, 9, balanced=True)
    others = random_problem(seed + 100, 11, 9, balanced=True).named
    agents = make_agents(problem, strategy, **options)
    flying = [message for agent in agents.values() for message in agent.start()]
    for life in range(1, 6):
        for _ in range(int(random.integers(40)) if life < 5 else 10**6):
            if not flying:
                break
            index = int(random.integers(len(flying)))
            message = flying[index] if random.random() < 0.15 else flying.pop(index)
            assert message.sender == problem.parents.get(message.receiver) or (
                message.receiver == problem.parents[message.sender]
            )
            agents[message.receiver] = agent = pickle.loads(pickle.dumps(agents[message.receiver]))
            flying += agent.receive(pickle.loads(pickle.dumps(message)))
        name = str(random.choice(list(agents)))
        if life < 5 and random.random() < 0.5:
            agents[name] = Agent(agents[name].node, agents[name].role)
            flying += agents[name].start(life)
        elif life < 5:
            flying += agents[name].update(with_new_curves(agents[name].node, others[name]))
    now = Problem(tuple(agent.node for agent in agents.values()))
    assert settled_actions(now, agents) == actions_of(solve(now, strategy, **options))


@pytest.mark.parametrize(("strategy", "options"), CASES[:4])
def test_an_update_resends_only_what_it_affects(strategy, options):
    problem = random_problem(0, 64, 9, balanced=True)
    agents = make_agents(problem, strategy, **options)
    _, first = carry_in_process(agents)
    changed = replace(problem.nodes[-1], phi=problem.nodes[-1].phi + 0.001)
    again = deliver(agents, agents[changed.name].update(changed))
    now = Problem((*problem.nodes[:-1], changed))
    assert settled_actions(now, agents) == actions_of(solve(now, strategy, **options))
    assert 0 < again < first / 4


@pytest.mark.parametrize("strategy", ["myopic", "exact"])
def test_an_update_that_changes_nothing_sends_nothing(strategy):
    agents = make_agents(random_problem(0, 8, 9), strategy)
    carry_in_process(agents)
    assert [message for agent in agents.values() for message in agent.update(agent.node)] == []


def test_an_agent_is_built_from_its_own_node_alone():
    sizes = [
        len(pickle.dumps(make_agents(random_problem(0, n, 9, balanced=True), "exact")["n1"]))
        for n in (8, 200)
    ]
    assert sizes[0] == sizes[1]
    assert not make_agents(random_problem(0, 8, 9), "exact")["n0"].settled
