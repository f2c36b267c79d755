"""The compute that a run spends: under overload, and against a budget."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from samples import LEAVES, draw_rows, read_items, write_table
from stream import rig

from foresift.model.steering import Steering
from foresift.stream.options import RunOptions
from foresift.stream.overload import Overload
from foresift.stream.run import run

EASY, HARD = {"rough": 0.3, "fine": 1.0}, {"rough": 1.0, "fine": 1.0}


def price(verdicts):
    return np.mean([verdict.trace.price for verdict in verdicts])


def make_stream(path, count, noise):
    labels = np.random.default_rng(count).choice(LEAVES, count)
    return write_table(path, draw_rows(labels, 5, noise))


@pytest.fixture(scope="module")
def thrifty(staged_model, tmp_path_factory):
    """A model whose budget binds, and its file."""
    model, path = staged_model.tune(budget=0.2), tmp_path_factory.mktemp("thrifty") / "m.sift"
    model.save(path)
    assert model.forecast["free_price"] > 0.25
    return model, str(path)


def test_compute_is_lowest_before_any_frame_is_dropped_and_comes_back(staged_model, test_table):
    items = list(read_items(test_table, "row"))[:300]
    steering, clock = Steering(staged_model), itertools.count(0, 11)
    overload = Overload(steering.cheaper)

    def spent(waited):
        policy, _ = steering.policy(0, overload.update(waited, next(clock)))
        return price(staged_model.classify_batch(items, policy))

    usual, strained, lowest = spent(0.1), spent(1.5), spent(3.0)
    assert usual > strained > lowest == pytest.approx(staged_model.stages[0].price)
    recovering = [spent(0.1) for _ in range(40)]
    assert recovering == sorted(recovering) and recovering[0] < strained and recovering[-1] == usual


def test_what_overload_saves_is_not_spent_afterwards(thrifty, tmp_path):
    model, verdicts = thrifty[0], []
    items, steering = list(read_items(make_stream(tmp_path / "s.csv", 1600, HARD), "row")), Steering(model)
    while (count := len(verdicts)) < len(items):
        lowered = steering.cheaper if count < 800 else 0
        batch = items[count : count + steering.room(count, 50)]
        verdicts += model.classify_batch(batch, steering.policy(count, lowered)[0])
        for verdict in verdicts[count:]:
            steering.observe(verdict, hasty=bool(lowered))
    assert price(verdicts[:800]) == pytest.approx(model.stages[0].price)
    assert price(verdicts[850:]) == pytest.approx(0.2, rel=0.1)


@pytest.mark.parametrize(("noise", "count"), [(HARD, 300), (HARD, 3000), ({"rough": 0.45, "fine": 1.0}, 500)])
def test_a_budget_is_met_on_another_stream(thrifty, tmp_path, noise, count):
    (model, path), table, output = (
        thrifty,
        make_stream(tmp_path / "s.csv", count, noise),
        tmp_path / "o.jsonl",
    )
    assert price(model.classify_batch(list(read_items(table, "row")))) != pytest.approx(0.2, rel=0.15)
    summary = run(RunOptions(path, (str(table),), str(output), workers=1)).summary
    spent = np.mean([model.stages[row["stage"] - 1].price for row in rig.lines(output)])
    assert spent == pytest.approx(0.2, rel=0.1) and summary["compute"] == pytest.approx(spent, abs=1e-5)


@pytest.mark.parametrize("count", [500, 1000])
def test_a_stream_that_turns_hard_does_not_overspend(thrifty, test_table, count):
    """The blocks that were planned at the turn cost five times the budget, which takes about 450 items to repay."""
    model, items = thrifty[0], np.array(list(read_items(test_table, "row")))
    first = np.array([verdict.stage == 1 for verdict in model.classify_batch(items)])
    stream = [*np.resize(items[first], 2000), *np.resize(items[~first], count)]
    assert price(model.classify(stream)) < 0.2 * 1.03


def test_compute_that_gains_nothing_is_not_bought(staged_model, tmp_path):
    model, table = staged_model.tune(budget=0.95), make_stream(tmp_path / "s.csv", 400, EASY)
    model.save(tmp_path / "m.sift")
    summary = run(
        RunOptions(str(tmp_path / "m.sift"), (str(table),), str(tmp_path / "o.csv"), workers=1)
    ).summary
    dearest = replace(model, policy=model.policy.at(model.budget_levels[-1]))
    assert summary["compute"] <= price(dearest.classify_batch(list(read_items(table, "row")))) + 1e-6 < 0.8


@pytest.mark.parametrize("adapt", [False, True])
def test_steering_gives_the_same_bytes_for_any_workers_and_after_a_resume(thrifty, tmp_path, adapt):
    labels = ["cat"] * 9 + ["bus"]
    table = write_table(tmp_path / "s.csv", draw_rows(labels * 120, 5, HARD))
    output, whole = tmp_path / "o.jsonl", tmp_path / "whole.jsonl"
    options = RunOptions(thrifty[1], (str(table),), str(output), resume=True, adapt=adapt, workers=1)
    unbroken = run(replace(options, output=str(whole), workers=2))
    assert not run(replace(options, batch_size=5), lambda: len(rig.lines(output)) > 333).finished
    resumed = run(replace(options, summary=str(tmp_path / "summary.json")))
    assert output.read_bytes() == whole.read_bytes() and resumed.fresh < 1200
    assert json.loads((tmp_path / "summary.json").read_text()) == unbroken.summary
    assert unbroken.summary["compute"] == pytest.approx(0.2, rel=0.1)
    assert (rig.lines(output)[-1].get("version", 1) > 1) == adapt
