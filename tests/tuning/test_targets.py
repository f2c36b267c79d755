import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom, binomtest
from tuning.made import make_evidence

from foresift.errors import UsageError
from foresift.tree import Costs, route
from foresift.tuning.targets import BinomialCounts, Target, UnreachableTarget, holds, meet_targets
from foresift.tuning.thresholds import plain_thresholds


def meet(evidence, *targets):
    return meet_targets(evidence, plain_thresholds(evidence), targets)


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


def test_equal_weights_give_the_exact_binomial_test():
    right, wrong = np.array([45, 76, 200, 3]), np.array([0, 1, 9, 5])
    tally = BinomialCounts(np.array([right, right]), np.array([wrong, wrong]), 1.0, 1.0)
    assert tally.p_values(0.95) == pytest.approx(binom.cdf(wrong, right + wrong, 0.05))
    assert tally.fewest(0.95, 0.1) == 45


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
        try:
            outcomes.append(achieved(world, meet(draw(seed, 1200), target), target))
        except UnreachableTarget:
            continue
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
    with pytest.raises(UnreachableTarget, match="cannot be held together"):
        meet(make_evidence(0, 8000), Target("a", (0,), "recall", 0.95), Target("a", (0,), "precision", 0.95))


@pytest.mark.parametrize("measure", ["precision", "recall"])
def test_a_refusal_says_how_many_labels_are_needed_and_what_holds_now(measure):
    evidence = make_evidence(0, 160, apart=8)
    count = (evidence.truth == 0).sum()
    with pytest.raises(
        UnreachableTarget, match=f"has {count} labelled items, and needs about {45 - count} more"
    ) as error:
        meet(evidence, Target("a", (0,), measure, 0.95))
    promised = float(re.search(r"of ([\d.]+) can be promised", str(error.value))[1])
    assert promised == np.floor(100 * 0.1 ** (1 / count)) / 100
    meet(evidence, Target("a", (0,), measure, promised))


def test_a_refusal_says_when_labels_would_not_help():
    evidence = make_evidence(0, 2000)
    withheld = np.where(np.arange(2000)[:, None] % 4, evidence.scores, -np.inf)
    with pytest.raises(UnreachableTarget, match="would not help"):
        meet(replace(evidence, scores=withheld), Target("a", (0,), "recall", 0.9))


@pytest.mark.parametrize("measure", ["precision", "recall"])
def test_a_concept_with_no_items(measure):
    evidence = make_evidence(0, 300)
    with pytest.raises(UnreachableTarget, match="no labelled items, and needs at least 22 more"):
        meet(replace(evidence, truth=np.maximum(evidence.truth, 1)), Target("a", (0,), measure, 0.9))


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
    try:
        thresholds = meet_targets(evidence, random.choice([-np.inf, 0, 0.5, np.inf], 6), targets)
    except UnreachableTarget as error:
        assert "promised now" in str(error) or "together" in str(error)
    else:
        assert all(achieved(evidence, thresholds, target) > target.least for target in targets)
