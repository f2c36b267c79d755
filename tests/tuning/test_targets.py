from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom, binomtest
from tuning.made import make_evidence

from foresift.errors import UsageError
from foresift.tree import Costs, route
from foresift.tuning.binomial import Clusters, RateTest
from foresift.tuning.support import find_support
from foresift.tuning.targets import Target, holds, meet_targets
from foresift.tuning.thresholds import plain_thresholds


def meet(evidence, *targets):
    return meet_targets(evidence, plain_thresholds(evidence), targets)


def support(evidence, target):
    count = np.isin(evidence.truth, target.leaves).sum()
    return find_support(target, count, lambda tried: meet(evidence, tried) is not None)


def achieved(evidence, thresholds, target):
    named = route(evidence.tree, evidence.scores, thresholds)[:, target.leaves].any(axis=1)
    true = np.isin(evidence.truth, target.leaves)
    return (
        evidence.weights
        @ (named & true)
        / (evidence.weights @ (named if target.measure == "precision" else true))
    )


def reweighted(evidence, by_leaf):
    weights = np.array(by_leaf, dtype=float)[evidence.truth]
    return replace(evidence, weights=weights / weights.mean())


@pytest.mark.parametrize("size", [1, 7])
@pytest.mark.parametrize("recall", [False, True])
def test_clusters_of_copies_give_the_exact_binomial_test_on_the_originals(recall, size):
    rng = np.random.default_rng(0)
    true = rng.random(300) < 0.8
    levels, cuts = rng.normal(size=300) + 3 * true, np.array([3.0, 1.5, 0.5])
    numbers = rng.permutation(np.repeat(np.arange(300), size))
    counted = {"true": true[numbers], "weights": np.ones(len(numbers)), "clusters": Clusters(numbers, size)}
    given = levels >= cuts[:, None]
    right, wrong = (given & true).sum(axis=1), (~given & true if recall else given & ~true).sum(axis=1)
    p_values = RateTest(levels[numbers], cuts, recall=recall, **counted).p_values(0.95)
    assert p_values == pytest.approx(binom.cdf(wrong, right + wrong, 0.05))


@pytest.mark.parametrize(
    ("joint", "target", "weights"),
    [
        (True, Target("a", (0,), "precision", 0.93), (1, 1, 1, 1)),
        (True, Target("a", (0,), "precision", 0.85), (1, 1, 6, 1)),
        (True, Target("a", (0,), "recall", 0.9), (1, 1, 1, 1)),
        (True, Target("ab", (0, 1), "recall", 0.9), (1, 5, 1, 1)),
        (False, Target("a", (0,), "precision", 0.9), (1, 1, 1, 1)),
        (False, Target("ab", (0, 1), "precision", 0.95), (1, 1, 1, 1)),
        (False, Target("a", (0,), "recall", 0.93), (1, 1, 1, 1)),
    ],
)
def test_a_target_is_missed_in_no_more_than_a_tenth_of_200_trials(joint, target, weights):
    def draw(seed, items):
        return reweighted(make_evidence(seed, items, leaves=4, joint=joint, apart=2.2), weights)

    world, outcomes = draw(999, 40_000), []
    assert achieved(world, plain_thresholds(world), target) < target.least
    for seed in range(200):
        if (thresholds := meet(draw(seed, 1200), target)) is not None:
            outcomes.append(achieved(world, thresholds, target))
    assert len(outcomes) > 130
    assert sum(outcome < target.least for outcome in outcomes) <= binom.ppf(0.99, 200, 0.1)
    assert np.quantile(outcomes, 0.1) < target.least + 0.05


@pytest.mark.parametrize("measure", ["precision", "recall"])
def test_with_joint_scores_other_leaves_keep_their_labels(measure):
    evidence = make_evidence(0, 4000)
    thresholds = meet(evidence, Target("a", (0,), measure, 0.92))
    before, after = (
        route(evidence.tree, evidence.scores, t) for t in (plain_thresholds(evidence), thresholds)
    )
    assert (before != after).any(axis=0).tolist() == [True] + [False] * 7


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("measure", ["precision", "recall"])
def test_a_target_that_already_holds_moves_nothing(joint, measure):
    evidence = make_evidence(0, 2000, joint=joint)
    assert (meet(evidence, Target("a", (0,), measure, 0.6)) == plain_thresholds(evidence)).all()


@pytest.mark.parametrize("measure", ["precision", "recall"])
def test_holds_turns_at_the_clopper_pearson_bound(measure):
    evidence = replace(make_evidence(0, 600, joint=True), weights=np.ones(600))
    thresholds = plain_thresholds(evidence)
    named, true = route(evidence.tree, evidence.scores, thresholds)[:, 0], evidence.truth == 0
    trials = int((named if measure == "precision" else true).sum())
    bound = binomtest(int((named & true).sum()), trials, alternative="greater").proportion_ci(0.9).low
    assert holds(evidence, thresholds, Target("a", (0,), measure, bound - 1e-4))
    assert not holds(evidence, thresholds, Target("a", (0,), measure, bound + 1e-4))


@pytest.mark.parametrize("joint", [False, True])
def test_several_targets_hold_together(joint):
    evidence = make_evidence(0, 8000, joint=joint)
    targets = [
        Target("a", (0,), "recall", 0.9),
        Target("b", (1,), "precision", 0.9 if joint else 0.8),
        Target("ef", (4, 5), "precision", 0.92),
        Target("g", (6,), "precision", 0.9),
        Target("g", (6,), "recall", 0.4),
        Target("cd", (2, 3), "recall", 0.9),
    ]
    thresholds = meet(evidence, *targets)
    assert all(achieved(evidence, thresholds, target) > target.least for target in targets)


def test_targets_that_conflict_are_refused():
    targets = Target("a", (0,), "recall", 0.95), Target("a", (0,), "precision", 0.95)
    assert meet(make_evidence(0, 8000), *targets) is None


@pytest.mark.parametrize("measure", ["precision", "recall"])
def test_a_refusal_says_how_many_labels_are_needed_and_what_holds_now(measure):
    evidence = make_evidence(0, 160, apart=8)
    count = (evidence.truth == 0).sum()
    found = support(evidence, Target("a", (0,), measure, 0.95))
    assert f"has {count} labelled items, and needs about {45 - count} more" in found.text
    assert found.highest == np.floor(100 * 0.1 ** (1 / count)) / 100
    assert support(evidence, Target("a", (0,), measure, 0.5)).highest == found.highest


def test_a_refusal_says_when_labels_would_not_help():
    evidence = make_evidence(0, 2000)
    withheld = np.where(np.arange(2000)[:, None] % 4, evidence.scores, -np.inf)
    found = support(replace(evidence, scores=withheld), Target("a", (0,), "recall", 0.9))
    assert (found.holds, found.more_labels) == (False, None) and "would not help" in found.text


@pytest.mark.parametrize("measure", ["precision", "recall"])
def test_a_concept_with_no_items(measure):
    evidence = make_evidence(0, 300)
    found = support(replace(evidence, truth=np.maximum(evidence.truth, 1)), Target("a", (0,), measure, 0.9))
    assert (found.highest, found.more_labels) == (None, 22)


def test_ignored_leaves_stay_closed():
    evidence = make_evidence(0, 2000, costs=Costs(*np.ones((2, 8)) * (np.arange(8) > 0)))
    assert meet(evidence, Target("ab", (0, 1), "recall", 0.5))[evidence.tree.leaf_gates[0]] == np.inf
    with pytest.raises(UsageError, match="is ignored"):
        meet(evidence, Target("a", (0,), "recall", 0.5))


def test_flawless_scores_pass_whatever_the_weights():
    for seed in range(20):
        evidence = reweighted(make_evidence(seed, 800, leaves=4, apart=8), (1, 7, 2, 1))
        assert (meet(evidence, Target("ab", (0, 1), "precision", 0.95)) == plain_thresholds(evidence)).all()


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([3, 40, 600]), st.sampled_from([None, 0, 1]))
@pytest.mark.filterwarnings("error")
def test_any_targets_from_any_thresholds_hold_on_the_evidence_or_are_refused(seed, joint, items, decimals):
    random = np.random.default_rng(seed)
    evidence = reweighted(make_evidence(seed, items, 4, joint, apart=3.5), random.uniform(0.5, 2, 4))
    if decimals is not None:
        evidence = replace(evidence, scores=evidence.scores.round(decimals).astype(np.float32))
    targets = [
        Target("c", [(0,), (1,), (0, 1), (3,)][random.integers(4)], measure, random.uniform(0.3, 0.95))
        for measure in random.choice(["precision", "recall"], random.integers(1, 4))
    ]
    thresholds = meet_targets(evidence, random.choice([-np.inf, 0, 0.5, np.inf], 6), targets)
    if thresholds is not None:
        assert all(achieved(evidence, thresholds, target) > target.least for target in targets)
