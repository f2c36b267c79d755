"""The compute that a run spends: under overload, and against a budget."""

import itertools

from samples import read_items

from foresift.stream.steering import Steering


def price(model, items, policy):
    return sum(verdict.trace.price for verdict in model.classify_batch(items, policy)) / len(items)


def test_compute_is_lowest_before_any_frame_is_dropped_and_comes_back(staged_model, test_table):
    items = list(read_items(test_table, "row"))[:300]
    steering, clock = Steering(staged_model), itertools.count(0, 11)

    def spent(waited):
        return price(staged_model, items, steering.overload.choose(steering.policy, waited, next(clock)))

    usual, strained, lowest = spent(0.1), spent(1.5), spent(3.0)
    assert usual > strained > lowest and abs(lowest - staged_model.stages[0].price) < 1e-9
    recovering = [spent(0.1) for _ in range(40)]
    assert recovering == sorted(recovering) and recovering[0] < strained and recovering[-1] == usual
