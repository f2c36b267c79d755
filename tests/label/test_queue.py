"""The queue's choice, on blobs whose make-up is known."""

import numpy as np

from foresift.model.verdict import Trace, Verdict
from foresift.review.queue import choose_queue, find_clusters


def blobs(*sizes):
    """Unit rows around as many axes, and each row's blob."""
    members = np.repeat(np.arange(len(sizes)), sizes)
    rows = np.eye(16)[members] + np.random.default_rng(0).normal(0, 0.02, (len(members), 16))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32), members


def judged(costs, unfamiliar=()):
    return [
        Verdict("", unfamiliar=row in unfamiliar, trace=Trace(None, None, 0, cost))
        for row, cost in enumerate(costs)
    ]


def test_without_a_model_each_blob_gets_a_pick_before_any_gets_two():
    rows, members = blobs(10, 30, 20)
    assert members[choose_queue(rows, None, rows[:0], 3)].tolist() == [1, 2, 0]


def test_many_doubtful_items_outweigh_a_lone_one_unless_a_label_is_among_them():
    rows, members = blobs(40, 20, 1)
    verdicts, far = (
        judged(np.array([0.001, 0.2, 0.9])[members]),
        np.tile(np.eye(16, dtype="f4")[-1], (2000, 1)),
    )
    assert members[choose_queue(rows, verdicts, far, 2)].tolist() == [1, 2]
    assert members[choose_queue(rows, verdicts, np.r_[far, rows[45:46]], 1)].tolist() == [2]


def test_at_first_even_what_the_model_is_sure_of_is_asked_for():
    rows, members = blobs(40, 20, 1)
    assert 0 in members[choose_queue(rows, judged(np.array([0.001, 0.2, 0.9])[members]), rows[:0], 2)]


def test_each_item_is_picked_once_and_junk_does_not_fill_the_queue():
    rows = np.tile(blobs(1)[0], (6, 1))
    assert sorted(choose_queue(rows, judged(np.zeros(6)), rows[:1], 10)) == list(range(6))
    assert choose_queue(rows[:0], [], rows, 10) == []
    picks = choose_queue(blobs(*[1] * 16)[0], judged([1] * 8 + [0.1] * 8, range(8)), rows[:0], 8)
    assert [pick < 8 for pick in picks] == [False, False, False, True] * 2


def test_clusters_hold_each_item_once_and_mix_no_blobs():
    rows, members = blobs(30, 12, 8)
    clusters = find_clusters(rows)
    assert sorted(np.concatenate(clusters)) == list(range(50))
    assert all(len(set(members[cluster])) == 1 for cluster in clusters)
    assert len(find_clusters(np.tile(rows[:1], (9, 1)))) == 1 and find_clusters(rows[:0]) == []
