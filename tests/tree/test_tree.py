import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foresift import UsageError
from foresift.tree import Costs, Taxonomy, build_tree, least_cost_thresholds, route

paths = st.lists(
    st.lists(st.sampled_from("abcde"), min_size=1, max_size=4).map(tuple), min_size=2, max_size=25
)
taxonomies = paths.map(Taxonomy.from_labels).filter(lambda taxonomy: len(taxonomy.leaves) > 1)


def walk(tree, scores, thresholds, node=0):
    for gate in (2 * node, 2 * node + 1):
        if scores[gate] > thresholds[gate]:
            fed = tree.feeds[gate]
            yield from [~fed] if fed < 0 else walk(tree, scores, thresholds, fed)


@given(taxonomies, st.integers(0, 99))
def test_routing_is_a_walk_down_the_gates(taxonomy, seed):
    tree, rng = build_tree(taxonomy, taxonomy.leaves), np.random.default_rng(seed)
    scores, thresholds = rng.integers(0, 5, (10, len(tree.gates))), rng.integers(0, 2, len(tree.gates))
    for row, reached in zip(scores, route(tree, scores, thresholds), strict=True):
        assert set(np.flatnonzero(reached)) == set(walk(tree, row, thresholds))


@given(taxonomies, st.integers(0, 99))
def test_every_concept_is_one_gate_and_names_are_unique(taxonomy, seed):
    leaves = taxonomy.leaves
    tree = build_tree(taxonomy, leaves, np.random.default_rng(seed).normal(size=(len(leaves), 3)))
    assert tree.nodes[0] == "root"
    assert len(set(tree.nodes)) == len(leaves) - 1
    gates = {frozenset(np.flatnonzero(column)) for column in tree.below.T} | {frozenset(range(len(leaves)))}
    for concept in taxonomy.concepts:
        assert {i for i, leaf in enumerate(leaves) if leaf[: len(concept)] == concept} in gates
        assert taxonomy.find(taxonomy.name(concept)) == concept


@given(taxonomies, st.integers(0, 99))
def test_least_cost_thresholds_give_each_label_that_pays(taxonomy, seed):
    tree, rng = build_tree(taxonomy, taxonomy.leaves), np.random.default_rng(seed)
    wanted = rng.random(len(tree.leaves)) > 0.2
    costs = Costs(*(rng.lognormal(size=(2, len(wanted))) * wanted))
    p = rng.dirichlet(np.full(len(wanted), 0.3), 20)
    labels = route(tree, tree.gather(p), least_cost_thresholds(tree, costs))
    assert (labels == (costs.miss * p > costs.false_alarm * (1 - p))).all()


def test_a_wide_concept_groups_alike_children_evenly():
    taxonomy = Taxonomy.from_labels(("wide", name) for name in "abcdefgh")
    centres = np.array([[0.0], [100], [10], [110], [1], [101], [11], [111]])
    tree = build_tree(taxonomy, taxonomy.leaves, centres)
    groups = {"".join(np.array(tree.leaves)[column]) for column in tree.below.T}
    assert groups == {"aceg", "bdfh", "ae", "cg", "bf", "dh", *"abcdefgh"}
    assert tree.nodes[:3] == ("root", "root#2", "root#3")


def test_charge():
    costs = Costs(miss=np.array([5.0, 1, 0]), false_alarm=np.array([1.0, 2, 0]))
    labels = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 0], [1, 1, 0]], dtype=bool)
    assert costs.charge(labels, np.array([0, 0, 0, 2, 2])).tolist() == [0, 7, 2, 0, 3]


def test_labels_find_their_concepts():
    taxonomy = Taxonomy.from_labels([("cat", "other"), ("dog", "other"), ("drink", "Café"), ("dog", "pug")])
    assert taxonomy.find(unicodedata.normalize("NFD", " CAFÉ ")) == ("drink", "Café")
    assert taxonomy.find(("anything", "pug")) == ("dog", "pug")
    assert taxonomy.find(("photos", "Dog", "other")) == ("dog", "other")
    assert [taxonomy.name(leaf) for leaf in taxonomy.leaves] == ["cat/other", "dog/other", "pug", "Café"]
    with pytest.raises(UsageError, match="could mean 'cat/other' or 'dog/other'"):
        taxonomy.find("other")
    with pytest.raises(UsageError, match=r"row 4: .*'pugg'.*nearest valid name is 'pug'"):
        taxonomy.find("pugg", "row 4")


def test_the_commonest_spelling_is_kept():
    assert Taxonomy.from_labels([("cat ",), ("Cat",), ("Cat",), ("dog",)]).leaves == (("Cat",), ("dog",))
