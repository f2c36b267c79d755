"""What every view promises, whatever its kind. A new built-in view is tested here with no further code."""

import pickle

import numpy as np
import pytest
from PIL import Image
from samples import draw_picture

from foresift.sources.item import SAMPLE_RATE, Picture, Row, Sound
from foresift.sources.kinds import PICTURES, SOUND
from foresift.views.backbones.graph import FLOAT, Graph
from foresift.views.catalogue import built_in_views, restore_view, store_view
from foresift.views.columns import ColumnView
from foresift.views.custom import custom_view

COLUMNS = ("a.0", "b.0", "a.1")


def own_network(name, shape, dtype):
    graph = Graph()
    return custom_view(name, graph.serialize("x", shape, graph("Cast", "x", to=FLOAT), dtype))


VIEWS = [
    *built_in_views().values(),
    ColumnView("a", ["a.0", "a.1"]),
    own_network("onnx:picture.onnx crop=0.9", (1, 8, 8, 3), np.uint8),
    own_network("onnx:sound.onnx rate=8000", (1, 400), np.float32),
]
each_view = pytest.mark.parametrize("view", VIEWS, ids=[view.name for view in VIEWS])


def items(kind):
    """An ordinary item, then the smallest and blankest that a decoder can give. Each call makes them anew."""
    rng = np.random.default_rng(0)
    if kind is PICTURES:
        blanks = Image.new("RGB", (1, 1), "black"), Image.new("RGB", (900, 1), "white")
        return [Picture(image) for image in (draw_picture((200, 40, 40), rng), *blanks)]
    if kind is SOUND:
        samples = rng.normal(size=SAMPLE_RATE), np.zeros(1), np.ones(SAMPLE_RATE // 2)
        return [Sound(each.astype(np.float32)) for each in samples]
    return [Row(COLUMNS, values) for values in (rng.normal(size=3), np.zeros(3), np.full(3, 1e20))]


@each_view
def test_an_item_gets_one_finite_vector_whatever_its_batch_and_in_a_worker_too(view):
    vectors = view.extract(items(view.kind))
    assert vectors.ndim == 2
    assert len(vectors) == 3
    assert np.isfinite(vectors).all()
    assert (vectors[0] != vectors[1]).any()
    assert view.kind.tabular or vectors.dtype == np.float32  # As the cache holds them.
    for copy in (restore_view(store_view(view)), pickle.loads(pickle.dumps(view))):
        assert (copy.name, copy.fingerprint, copy.kind) == (view.name, view.fingerprint, view.kind)
        assert (copy.extract(items(view.kind)[1::-1])[::-1] == vectors[:2]).all()


def test_no_two_views_share_a_fingerprint():
    assert len({view.fingerprint for view in VIEWS}) == len(VIEWS)


def test_views_leave_the_item_as_they_found_it():
    for kind in (PICTURES, SOUND):
        views, shared = [view for view in VIEWS if view.kind is kind], items(kind)[:1]
        for view in reversed(views):
            assert (view.extract(shared) == view.extract(items(kind)[:1])).all()
