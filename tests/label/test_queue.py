"""The queue's choice, on blobs whose make-up is known."""

import numpy as np

from foresift.review.queue import choose_queue, find_clusters


def blobs(*sizes):
    """Unit rows around as many axes, and each row's blob."""
    members = np.repeat(np.arange(len(sizes)), sizes)
    rows = np.eye(16)[members] + np.random.default_rng(0).normal(0, 0.02, (len(members), 16))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32), members


def test_without_a_model_each_blob_gets_a_pick_before_any_gets_two():
    rows, members = blobs(10, 30, 20)
    nothing = np.zeros(60, bool)
    assert members[choose_queue(rows, None, nothing, ~nothing, 3)].tolist() == [1, 2, 0]


def test_many_doubtful_items_outweigh_a_lone_one_unless_a_label_is_among_them():
    rows, members = blobs(40, 20, 1)
    costs, labelled = np.array([0.001, 0.2, 0.9])[members], np.zeros(61, bool)
    assert members[choose_queue(rows, costs, labelled, ~labelled, 2)].tolist() == [1, 2]
    labelled[45] = True
    assert members[choose_queue(rows, costs, labelled, ~labelled, 1)].tolist() == [2]


def test_only_free_items_are_picked_and_each_once():
    rows, free = np.tile(blobs(1)[0], (6, 1)), np.array([1, 0, 1, 1, 0, 1], bool)
    assert sorted(choose_queue(rows, np.zeros(6), ~free, free, 10)) == [0, 2, 3, 5]
    assert choose_queue(rows, np.ones(6), free, np.zeros(6, bool), 10) == []


def test_clusters_hold_each_item_once_and_mix_no_blobs():
    rows, members = blobs(30, 12, 8)
    clusters = find_clusters(rows)
    assert sorted(np.concatenate(clusters)) == list(range(50))
    assert all(len(set(members[cluster])) == 1 for cluster in clusters)
    assert len(find_clusters(np.tile(rows[:1], (9, 1)))) == 1 and find_clusters(rows[:0]) == []
