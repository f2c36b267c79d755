"""Which stages a model gets, and the way of each item through them."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from samples import CONCEPTS, make_table, read_labels

import foresift
from foresift.model.decision import SUSPECT_RISK, Policy
from foresift.sources.item import Example, Item
from foresift.sources.kinds import PICTURES, Reading
from foresift.training.data.dataset import Dataset
from foresift.training.data.sampling import with_views_that_help
from foresift.training.planning.cascade import Cascade, follow
from foresift.tree import Taxonomy
from foresift.views.view import PlainView

PRICES = np.array([0.05, 0.25, 0.7])


def made_cascade(seed, items=40):
    rng = np.random.default_rng(seed)
    hardness = rng.random(items)
    loss = hardness[:, None] ** [1, 3, 8] + 0.03 * rng.random((items, 3))
    risk = loss[:, :2] + 0.05 * rng.random((items, 2))
    paths = np.array([PRICES @ [visits >> stage & 1 for stage in range(3)] for visits in range(8)])
    even, nothing = np.full(items, 1 / items), np.zeros(0)
    return Cascade(risk, loss, loss, even[None], even, paths, Policy(*[nothing] * 6))


def walk(cascade, first, second, skip):
    """The mean loss and price, item by item."""
    totals = []
    for risk, loss in zip(cascade.risk, cascade.loss, strict=True):
        path = (
            [0]
            if risk[0] <= first
            else [0, 2]
            if risk[0] > skip
            else [0, 1]
            if risk[1] <= second
            else [0, 1, 2]
        )
        totals.append((loss[path[-1]], PRICES[path].sum()))
    return np.mean(totals, axis=0)


@pytest.mark.parametrize("seed", range(3))
def test_cut_offs_come_close_to_the_best_of_all(seed):
    cascade = made_cascade(seed, 24)
    first, second = ([0, *risks] for risks in cascade.risk.T)
    every = np.array([walk(cascade, *cuts) for cuts in product(first, second, first) if cuts[2] >= cuts[0]])
    for budget in (0.15, 0.3, 0.45):
        policy = cascade.within(budget)
        loss, price = walk(cascade, *policy.cutoffs, policy.skips[0])
        assert (loss, price) == pytest.approx(cascade.measure(policy))
        assert price <= budget + 1e-9
        assert loss < 1.05 * every[every[:, 1] <= budget, 0].min()


def test_no_budget_keeps_a_novel_item_at_a_weak_stage():
    cascade = made_cascade(0)
    cascade.risk[:4, 0] = SUSPECT_RISK
    assert not follow(cascade.risk, cascade.within(0.05))[0].any()
    for budget in (0.05, 0.08, 0.3):
        assert follow(cascade.risk, replace(cascade, strong=1).within(budget))[0][:4].all()


def test_items_of_one_place_leave_a_weak_stage_only_under_a_budget():
    cascade = made_cascade(0)
    loss = cascade.loss[:, [2, 2, 2]]
    cascade = replace(cascade, loss=loss, expected=loss, strong=1)
    assert not follow(cascade.risk, cascade.free)[0].any()
    one_place = replace(cascade, varied=False)
    assert (follow(cascade.risk, one_place.free)[0] == 1).all()
    assert one_place.measure(one_place.within(0.1))[1] <= 0.1


@pytest.fixture(scope="module")
def three_views(tmp_path_factory):
    folder, noise = tmp_path_factory.mktemp("three"), {"rough": 1.2, "fair": 0.7, "fine": 0.1}
    return [make_table(folder / f"{each}.csv", each, each, noise) for each in (80, 100)]


def test_an_item_that_skips_a_stage_does_not_pay_for_it(three_views):
    model = foresift.train(
        three_views[0], {"concepts": CONCEPTS, "prices": {"rough": 1, "fair": 10, "fine": 60}}
    )
    assert ["fair" in stage.views for stage in model.stages] == [False, True, False]
    model = replace(
        model, policy=replace(model.policy, cutoffs=np.array([0.1, 0.1]), skips=np.array([0.7, np.inf]))
    )
    verdicts = list(model.classify(three_views[1]))
    paid = {(verdict.stage, round(71 * verdict.trace.price)) for verdict in verdicts}
    assert paid == {(1, 1), (2, 11), (3, 61), (3, 71)}
    truth = read_labels(three_views[1])
    assert np.mean([verdict.labels == [label] for verdict, label in zip(verdicts, truth, strict=True)]) > 0.9


def test_a_view_that_does_not_pay_is_no_stage(three_views, tmp_path):
    model = foresift.train(three_views[0], {"prices": {"rough": 1, "fair": 59, "fine": 60}})
    assert ["fair" in stage.views for stage in model.stages] == [False, False]
    useless = make_table(tmp_path / "t.csv", 60, 0, {"rough": 0.6, "noise": 50})
    assert len(foresift.train(useless, {"prices": {"rough": 1, "noise": 9}}).stages) == 1


def test_a_budget_in_milliseconds_is_that_share(staged_model):
    timed, shared = staged_model.tune(budget="2.5 MS"), staged_model.tune(budget=0.25)
    assert (timed.project.budget, timed.budget) == ("2.5ms", 0.25)
    assert timed.policy.cutoffs.tolist() == shared.policy.cutoffs.tolist()
    assert staged_model.tune(budget="1s").budget is None
    with pytest.raises(foresift.UsageError, match="at least 1ms"):
        staged_model.tune(budget="0.5ms")
    with pytest.raises(foresift.UsageError, match="such as 40ms"):
        staged_model.tune(budget=40)


@pytest.mark.parametrize(("width", "computed"), [(4, 600), (1000, 1200)])
def test_a_dear_view_is_computed_while_more_items_still_help(width, computed):
    rng, count = np.random.default_rng(0), 1300
    truth = np.arange(2 * count) % 2
    values = {"cheap": rng.normal(size=(2 * count, 2)), "dear": rng.normal(size=(2 * count, width))}
    values["dear"][:, 0] += 4 * truth
    views = [PlainView(name, PICTURES, name, price, None) for name, price in (("cheap", 1), ("dear", 200))]
    examples = [Example(Item(str(row)), (("ab"[leaf],),), "") for row, leaf in enumerate(truth)]

    def extract(data, views):
        rows = [int(example.item.id) for example in data.examples]
        return replace(data, digests=rows, features={view.name: values[view.name][rows] for view in views})

    data = Dataset.of(examples, Taxonomy((("a",), ("b",))), Reading(PICTURES))
    features = with_views_that_help(data, views, 0, extract).features
    have = np.isfinite(features["dear"][:, 0])
    assert computed <= have.sum() < 2 * computed + 300 * (width > 4)
    assert (features["dear"][have] == values["dear"][have]).all()
    assert (features["cheap"] == values["cheap"]).all()
