"""The report's figures, against SciPy, scikit-learn and plain counting."""

import numpy as np
import pytest
from report import fabric
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, roc_curve
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

import foresift
from foresift.evaluation.baseline import flat_baseline
from foresift.evaluation.findings import gather_findings
from foresift.training.planning.intervals import Sample

NAMES = ["pet/cat", "pet/dog", "wild/fox", "wild/hare", "wild/owl"]
LEAVES = [name.partition("/")[2] for name in NAMES]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("figures")
    model = foresift.train(fabric.blobs(folder / "train.csv", NAMES, 80, seed=0, spread=2))
    evaluation = model.evaluate(fabric.blobs(folder / "test.csv", NAMES, 200, seed=1, spread=2))
    return folder, evaluation, gather_findings(evaluation)


def independent(items):
    return Sample(np.ones(items), np.arange(items))


@pytest.mark.parametrize("hits", [0, 1, 17, 40])
def test_rates_have_wilson_intervals_and_frames_add_no_evidence(hits):
    expected = stats.binomtest(hits, 40).proportion_ci(method="wilson")
    for frames in (1, 8):
        sample = Sample(np.ones(40 * frames), np.repeat(np.arange(40), frames))
        rate = sample.rate(sample.clusters < hits, np.ones(40 * frames, dtype=bool))
        assert (rate.low, rate.high) == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize("chances", [(0.995, 0.005, 0, 0), (0.88, 0.06, 0.05, 0.01), (0.2, 0.4, 0.4, 0)])
def test_cost_intervals_cover_the_true_cost(chances):
    prices, random = np.array([0.0, 1, 2, 11]), np.random.default_rng(0)
    found = [independent(300).cost(random.choice(prices, 300, p=chances), 2) for _ in range(600)]
    assert np.mean([each.low <= prices @ chances <= each.high for each in found]) >= 0.93


@pytest.mark.parametrize(("groups", "each"), [(3, 100), (8, 40), (60, 5)])
@pytest.mark.parametrize("likeness", [0.5, 5, 500])
def test_intervals_cover_the_truth_when_groups_differ(groups, each, likeness):
    """Each group has its own rate of mistakes, drawn from a beta distribution with a mean of 0.2."""
    random, clusters = np.random.default_rng(0), np.repeat(np.arange(groups), each)
    sample, covered = Sample(np.ones(len(clusters)), clusters), []
    for _ in range(200):
        wrong = random.random(len(clusters)) < random.beta(0.2 * likeness, 0.8 * likeness, groups)[clusters]
        cost, rate = sample.cost(2.0 * wrong, 2), sample.rate(wrong, clusters >= 0)
        covered.append((cost.low <= 0.4 <= cost.high, rate.low <= 0.2 <= rate.high))
    assert np.mean(covered, axis=0).min() >= 0.9


def test_differences_have_the_interval_of_a_paired_test():
    first, second = np.random.default_rng(0).poisson(1, (2, 50)).astype(float)
    found = independent(50).difference(first, second)
    assert (found.low, found.high) == pytest.approx(
        tuple(stats.ttest_rel(first, second).confidence_interval())
    )


def test_confusions_flows_and_broader_concepts_agree_with_the_verdicts(case):
    _, evaluation, findings = case
    truths = [concept[-1] for (concept,) in evaluation.data.truth]
    given = [(verdict.labels or ["-"])[0] for verdict in evaluation.verdicts]
    assert max(len(verdict.labels) for verdict in evaluation.verdicts) == 1
    matrix = confusion_matrix(truths, given, labels=[*LEAVES, "-"])[:5]
    counts = findings.confusions.counts
    assert [[counts[truth, label] for label in [*LEAVES, None]] for truth in LEAVES] == matrix.tolist()
    pet = next(flow for flow in findings.flows if flow.concepts == ["pet"])
    cat = next(flow for flow in pet.below if flow.concepts == ["cat"])
    assert (cat.belong, cat.kept, cat.strays) == (200, matrix[0, 0], matrix[1:, 0].sum())
    assert pet.belong == 400 and pet.kept >= matrix[:2, :2].sum()
    score = findings.inner["pet"]
    named = np.array([(verdict.concept or "").startswith("pet") for verdict in evaluation.verdicts])
    assert named[:400].sum() > matrix[:2, :2].sum()  # Some got no label, only the broader concept.
    assert score.recall.value == pytest.approx(named[:400].mean())
    assert score.precision.value == pytest.approx(named[:400].sum() / named.sum())


def test_det_curves_lie_on_the_roc_curve_and_so_does_the_operating_point(case):
    _, evaluation, findings = case
    assert len(findings.leaf_curves) == 5
    for curve in findings.leaf_curves:
        leaf = evaluation.model.tree.leaves.index(curve.concepts[0])
        scores = [-1 if each.unfamiliar else each.trace.probabilities[leaf] for each in evaluation.verdicts]
        passed, found, _ = roc_curve(evaluation.truth[:, leaf], scores, drop_intermediate=False)
        points = set(zip(passed.round(6), (1 - found).round(6), strict=True))
        assert set(zip(curve.false_alarms.round(6), curve.misses.round(6), strict=True)) <= points
        assert (round(curve.false_alarm, 6), round(curve.miss, 6)) in points and len(curve.misses) > 20


def test_the_mistakes_shown_are_the_costliest(case):
    folder, evaluation, _ = case
    dear = evaluation.model.tune(costs={"owl": {"miss": 3}}).evaluate(folder / "test.csv")
    shown = [mistake.cost for mistake in gather_findings(dear).costliest]
    assert shown == sorted(dear.item_costs, reverse=True)[:12] and shown[0] > 3


@pytest.mark.parametrize("project", [{}, {"costs": {"default": {"miss": 6}}}, {"shares": {"dog": 0.8}}])
def test_the_flat_baseline_costs_what_one_written_by_hand_does(case, project):
    folder, evaluation, _ = case
    model = evaluation.model.tune(project)
    tables = [fabric.read_csv(folder / f"{name}.csv") for name in ("train", "test")]
    truth, test_truth = (np.array([NAMES.index(row.pop("label")) for row in table]) for table in tables)
    train, test = (np.array([list(row.values()) for row in table], dtype=float) for table in tables)
    scaler = StandardScaler().fit(train)
    search = GridSearchCV(LogisticRegression(), {"C": np.logspace(-2, 2, 5)}, scoring="neg_log_loss")
    odds = search.fit(scaler.transform(train), truth).predict_proba(scaler.transform(test))
    shares = np.array([0.05, 0.8, 0.05, 0.05, 0.05]) if "shares" in project else np.ones(5)
    miss = 6 if "costs" in project else 1
    labels = odds * shares / (odds @ shares)[:, None] > 1 / (1 + miss)
    hit = labels[np.arange(len(labels)), test_truth]
    expected = labels.sum(axis=1) - hit + miss * ~hit
    found = flat_baseline(model.evaluate(folder / "test.csv")).item_costs
    assert np.mean(found == expected) > 0.93 and found.mean() == pytest.approx(expected.mean(), rel=0.06)
