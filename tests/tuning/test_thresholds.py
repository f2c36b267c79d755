from dataclasses import replace

import numpy as np
import pytest
from tuning.made import make_evidence

from foresift.errors import UsageError
from foresift.tree import Costs, least_cost_thresholds, passed_gates
from foresift.tuning import solve
from foresift.tuning.evidence import build_problem, replay
from foresift.tuning.thresholds import STRATEGIES, choose_thresholds

MIXED = Costs(np.array([12, 1, 1, 4, 0.3, 1, 1, 8]), np.ones(8))


def awkward(joint):
    """Weights, withheld items, two ignored leaves, and a leaf with no items."""
    costs = Costs(np.array([0, 0, 1, 4, 1, 1, 2, 1.0]), np.array([0, 0, 1, 1, 1, 1, 2, 1.0]))
    made = make_evidence(0, 400, joint=joint, costs=costs)
    scores = made.scores.astype(np.float32)
    scores[:10] = -np.inf
    weights = 1.0 + made.truth % 3
    return replace(made, scores=scores, truth=np.minimum(made.truth, 6), weights=weights / weights.mean())


def test_replay_counts_what_walking_each_item_down_the_tree_counts():
    evidence = awkward(False)
    tree, thresholds = evidence.tree, np.random.default_rng(0).normal(-0.3, 0.3, 14)
    cost, throughput = 0.0, np.zeros(14)
    for scores, truth, weight in zip(evidence.scores, evidence.truth, evidence.weights / 400, strict=True):
        gates, labels = [0, 1], set()
        for gate in gates:
            if scores[gate] > thresholds[gate]:
                throughput[gate] += weight
                end = tree.feeds[gate]
                labels.add(~end) if end < 0 else gates.extend((2 * end, 2 * end + 1))
        cost += weight * sum(evidence.costs.false_alarm[leaf] for leaf in labels - {truth})
        cost += weight * evidence.costs.miss[truth] * (truth not in labels)
    replayed = replay(evidence, thresholds)
    assert (replayed.cost, replayed.throughput) == (pytest.approx(cost), pytest.approx(throughput))


def test_curves_are_concave_and_their_thresholds_give_their_rates():
    evidence = awkward(False)
    for index, node in enumerate(build_problem(evidence, 20).nodes):
        weights = evidence.weights * (np.isfinite(evidence.scores[:, 0]) | (index == 0))
        for side, gate in enumerate(node.gates):
            own, sibling = (evidence.tree.below[evidence.truth, 2 * index + s] for s in (side, 1 - side))
            passed = evidence.scores[:, 2 * index + side, None] > gate.threshold
            for rates, items in ((gate.pd, own), (gate.pf, sibling), (gate.ps, ~own & ~sibling)):
                if items.any():
                    assert rates == pytest.approx(np.average(passed[items], axis=0, weights=weights[items]))
            assert len(gate.pf) <= 20
            if own.any() and sibling.any():
                assert (np.diff(np.arctan2(np.diff(gate.pd), np.diff(gate.pf))) < 1e-9).all()


def test_the_rate_model_is_right_when_scores_are_independent():
    made, random = make_evidence(0, 40_000, joint=False, costs=MIXED), np.random.default_rng(0)
    below = made.tree.below[made.truth].astype(float)
    signed = below[:, 0::2] - below[:, 1::2] + random.normal(0, 0.7, (40_000, 7))
    evidence = replace(made, scores=np.stack([signed, -signed], axis=2).reshape(-1, 14))
    tuned = choose_thresholds(evidence, "exact")
    assert tuned.model_cost == pytest.approx(tuned.cost, rel=0.02)


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_awkward_evidence_and_ignored_leaves(strategy, joint):
    evidence = awkward(joint)
    tuned = choose_thresholds(evidence, strategy, actions=20)
    assert (tuned.thresholds[evidence.tree.leaf_gates[:2]] == np.inf).all()
    assert not np.isnan(tuned.thresholds).any()
    assert (
        tuned.cost
        == replay(evidence, tuned.thresholds).cost
        < 0.6 * replay(evidence, np.full(14, np.inf)).cost
    )


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_two_items(strategy, joint):
    evidence = make_evidence(1, 2, leaves=3, joint=joint, apart=5)
    assert choose_thresholds(evidence, strategy).cost == 0


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_is_near_the_bayes_rule_with_joint_scores(strategy):
    training, test = (make_evidence(seed, items, costs=MIXED) for seed, items in ((0, 2000), (1, 20_000)))
    best = replay(test, least_cost_thresholds(test.tree, MIXED)).cost
    assert replay(test, choose_thresholds(training, strategy, actions=20).thresholds).cost < 1.12 * best


def test_auto_leaves_calibrated_scores_alone_and_mends_tilted_ones():
    for seed in range(10):
        evidence = make_evidence(seed, 600, costs=MIXED)
        assert (
            choose_thresholds(evidence, "auto").thresholds == least_cost_thresholds(evidence.tree, MIXED)
        ).all()
    training, test = (make_evidence(seed, 4000, bias=3) for seed in (0, 1))
    plain = replay(test, least_cost_thresholds(test.tree, test.costs)).cost
    assert replay(test, choose_thresholds(training, "auto").thresholds).cost < 0.92 * plain


def test_auto_beats_zero_on_new_items_and_forecasts_its_cost():
    training, test = (
        make_evidence(seed, n, joint=False, costs=MIXED) for seed, n in ((0, 3000), (1, 20_000))
    )
    tuned = choose_thresholds(training, "auto")
    cost = replay(test, tuned.thresholds).cost
    assert cost < 0.85 * replay(test, np.zeros(14)).cost
    assert tuned.cost < tuned.honest_cost == pytest.approx(cost, rel=0.12)


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("nodes", [(1,), (6,), (1, 3, 6)])
def test_capacities_hold_and_beat_shedding_at_random(joint, nodes):
    evidence = make_evidence(0, 1500, joint=joint, costs=MIXED)
    tree, free = evidence.tree, choose_thresholds(evidence, "exact", actions=30)
    gates = tree.parent_gates[list(nodes)]
    room = replay(evidence, free.thresholds).throughput[gates] / 2
    capacities = {tree.nodes[node]: share for node, share in zip(nodes, room, strict=True)}
    tuned = choose_thresholds(evidence, "auto", capacities=capacities, actions=30)
    assert (passed_gates(tree, evidence.scores, tuned.thresholds).mean(axis=0)[gates] <= room + 1e-9).all()
    shed = evidence.scores.copy()
    shed[::2, gates] = -np.inf
    assert free.cost < tuned.cost < replay(replace(evidence, scores=shed), free.thresholds).cost
    assert tuned.work and tuned.work.keys() <= capacities.keys()
    if not joint:
        assert (
            solve(build_problem(evidence, 30, tuned.work, tuned.pinned)).thresholds == tuned.thresholds
        ).all()


def test_an_ample_capacity_changes_nothing_and_none_closes_the_node():
    evidence = make_evidence(0, 500, joint=False)
    ample = choose_thresholds(evidence, "exact", capacities={"n1": 1.0})
    assert (ample.thresholds == choose_thresholds(evidence, "exact").thresholds).all() and not ample.work
    closed = choose_thresholds(evidence, "exact", capacities={"n1": 0.0})
    assert replay(evidence, closed.thresholds).throughput[0] == 0


@pytest.mark.parametrize(
    ("strategy", "options", "words"),
    [
        ("atuo", {}, "nearest valid name is 'auto'"),
        ("myopic", {"capacities": {"n1": 0.5}}, "need the strategy 'exact'"),
        ("auto", {"capacities": {"n0": 0.5}}, "is the root"),
        ("auto", {"capacities": {"m1": 0.5}}, "nearest valid name is 'n1'"),
        ("auto", {"capacities": {"n1": 50}}, "from 0 to 1"),
        ("foresighted", {"coalitions": {"n0.ys": 1}}, "nearest valid name is 'n0.yes'"),
        ("auto", {"actions": 1}, "actions is 1"),
    ],
)
def test_wrong_calls(strategy, options, words):
    with pytest.raises(UsageError, match=words):
        choose_thresholds(make_evidence(0, 50), strategy, **options)
