import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from samples import make_pictures

import foresift
from foresift.sources.item import Item, Part
from foresift.sources.kinds import PICTURES, Reading
from foresift.views.cache import ViewCache
from foresift.views.catalogue import choose_views
from foresift.views.features import Features

WRITER = """
import itertools, numpy
from foresift.views.cache import ViewCache
cache = ViewCache()
for number in itertools.count():
    cache.put({b"%d" % number: numpy.full(3000, number)})
    print(number, flush=True)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FORESIFT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_only_new_content_is_extracted_again(tmp_path):
    def computed(*views):
        reading = Reading(PICTURES, 96)
        with closing(ViewCache()) as cache:
            features = Features(list(reading.items(str(data))), reading, cache)
            features.take(choose_views(views, PICTURES))
        return len(features.computed)

    data = make_pictures(tmp_path / "data", each=4)
    assert [computed("classic"), computed("classic")] == [12, 0]
    make_pictures(data, each=10, seed=1, colours={"red": (200, 40, 40)})
    (data / "blue" / "0-0.png").rename(data / "blue" / "renamed.png")
    assert [computed("classic"), computed("pixels")] == [10, 22]


def test_a_file_replaced_while_it_is_read_leaves_no_wrong_vector(tmp_path):
    red, blue = (next(make_pictures(tmp_path / name, each=1).glob(f"{name}/*")) for name in ("red", "blue"))
    views, reading, content = choose_views(["pixels"], PICTURES), Reading(PICTURES, 32), red.read_bytes()
    with closing(ViewCache()) as cache:
        Features([Item("", str(red))], reading, cache).take(choose_views(["classic"], PICTURES))
        features = Features([Item("", str(red))], reading, cache)  # It hashes now, and decodes only later.
        features.take(choose_views(["classic"], PICTURES))
        blue.replace(red)
        features.take(views)
        cached, fresh = (
            Features([Item("", content)], reading, each).take(views)[1] for each in (cache, None)
        )
    assert (cached["pixels"] == fresh["pixels"]).all()


def test_each_part_of_a_file_has_its_own_entry(tmp_path):
    path = str(next(make_pictures(tmp_path, each=1).glob("red/*")))
    items = [Item("", path), *(Item("", path, Part(box=(x, 0, 20, 20))) for x in (0, 30))]
    views, reading = choose_views(["pixels"], PICTURES), Reading(PICTURES, 32)
    with closing(ViewCache()) as cache:
        first, again = Features(items, reading, cache), Features(items, reading, cache)
        assert (first.take(views)[1]["pixels"] == again.take(views)[1]["pixels"]).all()
    assert (len(first.computed), len(again.computed)) == (3, 0)


def test_the_cache_changes_no_model_even_when_damaged(tmp_path, folder, caplog):
    data = make_pictures(tmp_path / "data", each=4)
    digests = [foresift.train(data, views="classic").digest for _ in range(2)]
    (folder / "views-1.sqlite").write_bytes(b"damaged" * 1000)
    assert digests == [foresift.train(data, views="classic").digest] * 2
    assert "without the cache" in caplog.text


def test_zeroed_bytes_inside_a_vector_are_noticed(folder):
    vector = np.arange(1, 301, dtype=np.float32)
    with closing(ViewCache()) as cache:
        cache.put({b"hit": vector, b"spared": -vector})
    path = folder / "views-1.sqlite"
    path.write_bytes(path.read_bytes().replace(vector[100:110].tobytes(), bytes(40)))
    with closing(ViewCache()) as cache:
        assert cache.get(b"hit") is None
        assert (cache.get(b"spared") == -vector).all()
        cache.put({b"hit": vector})
        assert (cache.get(b"hit") == vector).all()


@pytest.mark.parametrize("stored", ["(SELECT features FROM views WHERE rowid = 2)", "NULL", "7", "x''"])
def test_an_entry_that_holds_anything_but_its_own_vector_is_absent(folder, stored):
    with closing(ViewCache()) as cache, closing(sqlite3.connect(folder / "views-1.sqlite")) as store:
        cache.put({b"first": np.ones(3), b"second": np.zeros(3)})
        with store:
            store.execute(f"UPDATE views SET features = {stored} WHERE rowid = 1")
        assert cache.get(b"first") is None


def test_the_oldest_entries_go_when_it_is_full(folder, monkeypatch):
    monkeypatch.setenv("FORESIFT_CACHE_MB", "2")
    with closing(ViewCache()) as cache:
        for number in range(2000):
            cache.put({b"%d" % number: np.full(1000, number)})
        assert cache.get(b"0") is None
        assert cache.get(b"1999")[0] == 1999
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 2_000_000


def test_writers_killed_at_work_leave_it_whole():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER], stdout=subprocess.PIPE) for _ in range(2)]
    for writer in writers:
        with writer:
            while int(writer.stdout.readline()) < 300:
                pass
            writer.kill()
    with closing(ViewCache()) as cache:
        assert all((cache.get(b"%d" % number) == np.full(3000, number)).all() for number in range(301))
