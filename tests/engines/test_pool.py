"""The pool's retries, on workers that fail as scripted; and the view cache in real local workers."""

import threading
from contextlib import closing

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stream import rig

import foresift
from foresift.engines.local import LocalEngine
from foresift.engines.pool import Pool
from foresift.errors import ForesiftError
from foresift.model.classifying import ActivePolicy
from foresift.processes import ChildFailure
from foresift.sources.item import Item


class Scripted:
    """Dies on an item named `bad`, and is killed from outside during its call number `killed`."""

    def __init__(self, depth=1, most=99, killed=None):
        self.depth, self.most, self.killed = depth, most, killed
        self.calls, self.go = [], threading.Event()
        self.go.set()

    def start(self):
        self.dead = False

    def is_healthy(self):
        return not self.dead

    def send(self, items, arguments):
        names, number = [item.id for item in items[: self.most]], len(self.calls)
        self.calls.append(names)

        def receive():
            self.go.wait()
            self.dead = self.dead or "bad" in names or number == self.killed
            if self.dead:
                raise ChildFailure("crashed")
            if "refused" in names:
                raise ForesiftError("No weights.")
            return [name + arguments[0] for name in names]

        return len(names), receive

    def close(self):
        self.go.set()


def items(*names):
    return [Item(name) for name in names]


@settings(max_examples=150)
@given(
    batches=st.lists(st.lists(st.sampled_from(["a", "b", "c", "bad"]), max_size=6), min_size=1, max_size=5),
    count=st.integers(1, 3),
    depth=st.integers(1, 2),
    most=st.integers(1, 6),
    killed=st.integers(0, 12),
)
def test_only_an_item_that_kills_workers_is_blamed(batches, count, depth, most, killed):
    workers = [Scripted(depth, most, None if number else killed) for number in range(count)]
    with closing(Pool(workers)) as pool:
        futures = [pool.submit(items(*names), f"/{number}") for number, names in enumerate(batches)]
        for number, (names, future) in enumerate(zip(batches, futures, strict=True)):
            blamed = "The worker crashed on this item. It may be damaged."
            wanted = [blamed if name == "bad" else f"{name}/{number}" for name in names]
            assert [getattr(result, "error", result) for result in future.result(60)] == wanted


def test_a_refusal_fails_one_batch_and_a_cancelled_batch_is_never_sent():
    worker = Scripted()
    worker.go.clear()
    with closing(Pool([worker])) as pool:
        refused, cancelled, last = (pool.submit(items(name), "!") for name in ("refused", "a", "b"))
        assert cancelled.cancel()
        worker.go.set()
        assert last.result(60) == ["b!"] and str(refused.exception()) == "No weights."
    assert worker.calls == [["refused"], ["b"]]
    assert "shut down" in str(pool.submit(items("c"), "!").exception())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return foresift.load(rig.train_colours(tmp_path_factory.mktemp("colours")))


@pytest.mark.skipif(not psutil.LINUX, reason="reads a worker's memory map")
def test_cached_photos_open_no_network(model, tmp_path, monkeypatch):
    """Night pictures reach the second stage, whose view is a network."""
    night = [Item(colour, rig.jpeg(colour, 7, night=True)) for colour in rig.COLOURS]
    wanted = model.classify_batch(night)
    assert any(verdict.stage == 2 for verdict in wanted)
    monkeypatch.setenv("FORESIFT_CACHE", str(tmp_path))

    def opens_a_network(*, cached):
        others = psutil.Process().children()
        with closing(LocalEngine(model, workers=1)) as engine:
            assert engine.submit(night, ActivePolicy(model.policy), cached).result() == wanted
            (worker,) = set(psutil.Process().children()) - set(others)
            return any("onnxruntime" in mapped.path for mapped in worker.memory_maps())

    assert opens_a_network(cached=False) and not list(tmp_path.iterdir())
    assert opens_a_network(cached=True) and not opens_a_network(cached=True)
    monkeypatch.setenv("FORESIFT_CACHE_MB", "0")
    assert opens_a_network(cached=True)


def test_workers_get_the_model_as_it_was_when_the_engine_opened(model):
    """The run goes on filling the model's cached properties while other threads start workers."""
    own, items = foresift.Model.of(model), [Item("red", rig.jpeg("red"))]
    with closing(LocalEngine(own, workers=1)) as engine:
        vars(own)["filled later"] = threading.Lock()
        assert engine.submit(items, ActivePolicy(model.policy)).result() == model.classify_batch(items)
