"""Checks that need a driver of their own: python inside.py CHECK ADDRESS ARGUMENT..."""

import os
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1]))

from namespaces import processes_beside
from samples import read_items
from stream import rig
from tuning.made import actions_of, random_problem

import foresift
from foresift.engines.ray.cluster import connect
from foresift.engines.ray.engine import open_ray_engine
from foresift.engines.ray.hosts import ActorTree
from foresift.engines.ray.workers import ray_pool
from foresift.model.classifying import ActivePolicy
from foresift.model.decision import Policy
from foresift.sources.item import Item
from foresift.training.planning.plan import make_plan
from foresift.tuning import solve
from foresift.tuning.agent import Agent

ESTIMATED = {"scores": {}, "concept": None, "levels": {}}


def no_agent_here():
    return mock.patch.multiple(Agent, start=None, receive=None)


def negotiation(address):
    """A tree of 39 nodes, in 8 actors. One is killed between the rounds."""
    problem = random_problem(3, leaves=40, actions=9)
    parents = {node.name: problem.parents.get(node.name) for node in problem.top_down}
    with connect(address, 1), closing(ActorTree(parents, {}, {})) as tree:
        assert len(tree.parts) == 8
        for strategy, depth in (("myopic", None), ("foresighted", 2), ("foresighted", None), ("exact", None)):
            wanted = solve(problem, strategy, depth)
            with no_agent_here():
                found = solve(problem, strategy, depth, carrier=tree.carry)
            assert actions_of(found) == actions_of(wanted) and found == wanted
            if depth:
                processes_beside(os.getpid(), "ray::Host")[3].kill()


def policies(address, path, table):
    """The model's policy, and one as `--adapt` makes it from late labels and restores it from a checkpoint."""
    model = foresift.load(path).tune(capacities=None)  # To price a capacity, the driver runs agents itself.
    items = list(read_items(table, "row"))[:600]
    far = replace(items[0].content, values=items[0].content.values + 40)
    items += [Item("bad", error="Unreadable."), *(Item(f"far{number}", far) for number in range(8))]
    shares, bias = np.array([5, 1, 1, 1, 1, 1]) / 10, np.linspace(-0.5, 0.5, 6)
    plan = make_plan(model.trained, model.project, model.costs, shares, (), sharpness=0.8, bias=bias)
    own = ActivePolicy(model.policy)
    adapted = ActivePolicy(Policy.from_dict(plan.policy.to_dict()), audit=0.2, version=2, priors=shares)
    single = replace(adapted, policy=replace(adapted.policy, one_label=True))
    assert not np.array_equal(adapted.policy.thresholds, model.policy.thresholds)
    with no_agent_here(), closing(open_ray_engine(model, placement="nodes", address=address)) as engine:
        for active in (own, adapted, single):
            blind = replace(active, policy=replace(active.policy, thresholds=active.policy.thresholds * 0))
            found, wanted = engine.submit(items, blind).result(), model.classify_batch(items, active)
            assert np.array_equal(engine.placed.agree(blind).thresholds, active.policy.thresholds)
            assert any(len(each.labels) > 1 for each in wanted) != active.policy.one_label
            assert any(each.unfamiliar for each in wanted)
            for got, due in zip(found, wanted, strict=True):
                compare(model, got, due)
        assert engine.submit(items[600:601], own).result()[0].error == "Unreadable."
        assert engine.submit(items[-1:], own).result()[0].unfamiliar


def compare(model, got, due):
    assert replace(got, **ESTIMATED) == replace(due, **ESTIMATED)
    if due.error:
        return
    assert np.array_equal(got.trace.passed, due.trace.passed)
    reached = np.flatnonzero(due.trace.passed[model.tree.leaf_gates])
    assert set(got.scores) <= {model.tree.leaves[leaf] for leaf in reached} and set(due.labels) <= set(
        got.scores
    )
    assert got.trace.probabilities.min() > 0 and got.trace.probabilities.sum() == pytest.approx(1)
    assert got.trace.novelty == due.trace.novelty[-1:]
    if due.trace.scores:
        assert np.array_equal(got.trace.scores[-1], due.trace.scores[-1][: len(model.tree.nodes)])
        assert np.array_equal(got.trace.probabilities, due.trace.probabilities)
    elif due.version is None and not due.unfamiliar:  # With no shift, the mass behind each gate met is exact.
        met = np.repeat(np.r_[True, due.trace.passed[model.tree.parent_gates[1:]]], 2)
        masses = [model.tree.gather(each.trace.probabilities)[met] for each in (got, due)]
        assert masses[0] == pytest.approx(masses[1])


def workers(address, path):
    """An item that hangs, and workers of another version."""
    model = foresift.load(path)
    items = [
        Item("a", rig.jpeg("red")),
        Item("x", rig.jpeg("red", comment="hang")),
        Item("b", rig.jpeg("blue")),
    ]
    handler = partial(model.classify_batch)
    with connect(address, 1):
        with closing(ray_pool(handler, 2, patience=2)) as pool:
            first, hung, last = pool.submit(items, ActivePolicy(model.policy)).result()
        assert "no answer" in hung.error and [first, last] == model.classify_batch(items[::2])
        real, foresift.__version__ = foresift.__version__, "0.0.1"
        with closing(ray_pool(handler, 1)) as pool, pytest.raises(foresift.ForesiftError) as caught:
            pool.wait_until_ready()
        assert f"runs foresift {real}. Install foresift 0.0.1" in str(caught.value)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
