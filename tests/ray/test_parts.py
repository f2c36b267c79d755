"""What can be checked without starting Ray."""

import shlex
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from samples import CONCEPTS, LEAVES, draw_rows, foresift_command, write_table
from tuning.made import random_problem

import foresift
from foresift.engines.ray import workers
from foresift.engines.ray.checks import check_model, read_pins
from foresift.engines.ray.engine import open_ray_engine
from foresift.engines.ray.hosts import pack_subtrees
from foresift.engines.ray.nodes import NodeClassifier
from foresift.errors import ForesiftError, UsageError
from foresift.model.calibration import PerLeafOdds
from foresift.sources.item import Item, Part
from foresift.views.features import Features


@pytest.fixture(autouse=True)
def without_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)


def test_a_missing_extra_names_its_install_command(row_model):
    with pytest.raises(ForesiftError, match=r"pip install 'foresift\[ray\]'"):
        open_ray_engine(row_model)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"scoring": "local", "strategy": "centralized"},
        {"scoring": "local", "strategy": "myopic", "budget": 0.5},
        {"scoring": "local", "strategy": "exact", "targets": {"cat": {"recall": 0.7}}},
    ],
)
def test_the_command_in_a_refusal_mends_the_model(staged_model, tmp_path, changes):
    model = staged_model.tune(**changes)
    model.save(tmp_path / "my model.sift")
    (tmp_path / "project.yaml").write_text("costs: {default: {miss: 2}}\ntargets: {}")
    with pytest.raises(UsageError) as caught:
        check_model(model, "my model.sift")
    foresift_command(*shlex.split(str(caught.value).splitlines()[-1])[1:], cwd=tmp_path)
    check_model(foresift.load(tmp_path / "my model-nodes.sift"))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"presence": PerLeafOdds(np.ones(2), np.zeros(6))}, "several labels"),
        ({"untaught": (2,)}, "fox had no examples"),
    ],
)
def test_a_model_that_no_tuning_fits_for_nodes_is_refused_with_the_reason(local_model, change, said):
    *early, last = local_model.stages
    last = replace(last, calibration=replace(last.calibration, **change))
    with pytest.raises(UsageError, match=f"{said}.*replicas"):
        check_model(replace(local_model, trained=replace(local_model.trained, stages=(*early, last))))


@pytest.mark.parametrize(
    ("texts", "said"),
    [(["root"], "NODE=RESOURCE"), (["vehicel=a"], "'vehicle'"), (["root=a", "root=b"], "both")],
)
def test_a_wrong_pin_is_named(local_model, texts, said):
    with pytest.raises(UsageError, match=said):
        read_pins(local_model, texts)


@pytest.mark.parametrize(("leaves", "most"), [(2, 8), (9, 8), (22, 8), (1000, 64)])
def test_parts_are_connected_and_of_like_size(leaves, most):
    problem = random_problem(leaves, leaves, actions=2)
    parents = {node.name: problem.parents.get(node.name) for node in problem.top_down}
    parts = pack_subtrees(parents, most)
    assert len(parts) == min(most, leaves - 1) and max(map(len, parts)) <= 3 * leaves / len(parts)
    pinned = list(parents)[len(parents) // 3]
    apart = pack_subtrees(parents, most, [pinned])
    assert [pinned] in apart
    for each in (parts, apart):
        assert sorted(node for part in each for node in part) == sorted(parents)
        assert all(parents[node] in part for part in each for node in part[1:])


def test_a_node_alone_gives_the_bits_of_the_whole_with_given_scores_too(tmp_path):
    labels = np.array(LEAVES * 40)
    noise = np.random.default_rng(0).normal(size=len(labels))
    columns = {"label": labels, "score:car": 3 * (labels == "car") + noise, **draw_rows(labels, 0)}
    table = write_table(tmp_path / "t.csv", columns)
    trained = foresift.train(table, {"concepts": CONCEPTS, "scoring": "local"}).trained
    features = Features(list(trained.reading.items(str(table))), trained.reading)
    views = features.take(trained.views_of(trained.stages[-1]))[1]
    whole, rows = trained.stages[-1].score(views)[0], np.arange(0, 240, 7)
    nodes = [NodeClassifier.of(trained, node) for node in range(5)]
    assert len({type(node.scorer) for node in nodes}) == 2
    assert np.array_equal(np.stack([node.scores(views, rows) for node in nodes], axis=1), whole[rows, :5])


def test_a_call_is_bounded_in_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "CALL_BYTES", 250)
    monkeypatch.setattr(workers, "MAX_FILE_BYTES", 150)
    (tmp_path / "small").write_bytes(b"s" * 100)
    (tmp_path / "large").write_bytes(b"l" * 151)
    small, large = (Item(name, str(tmp_path / name)) for name in ("small", "large"))
    copies = [Item("copy", str(shutil.copy(small.content, tmp_path / str(number)))) for number in range(9)]
    assert [item.content for item in workers.pack(copies)] == [b"s" * 100] * 3
    boxes = [replace(small, part=Part(box=(number, 0, 5, 5))) for number in range(9)]
    assert workers.pack(boxes) == [replace(box, content=b"s" * 100) for box in boxes]
    assert len(workers.pack([Item("frame", np.zeros((10, 10, 3), np.uint8))] * 9)) == 1
    assert len(workers.pack([small, large, small])) == 1 and workers.pack([large, small]) == []
