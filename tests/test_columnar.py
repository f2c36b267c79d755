"""What is done for a whole batch at once gives what doing it item by item gives."""

import pickle
from contextlib import closing
from dataclasses import fields, is_dataclass

import numpy as np
import pytest

import foresift
from foresift.columnar import packed
from foresift.errors import ItemError
from foresift.model.verdict import rounded
from foresift.sources.decoders import Decoders
from foresift.sources.item import Item, Origin, Part, Row
from foresift.sources.kinds import ROWS, Reading
from foresift.sources.tables.cells import row_of
from foresift.views.columns import ColumnView

COLUMNS = ("x", "y", "shade")


def spelled(value):
    """Every field and type, even those that `==` passes over."""
    if is_dataclass(value):
        return type(value), [spelled(getattr(value, each.name)) for each in fields(value)]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, list | tuple):
        return type(value), list(map(spelled, value))
    return type(value), repr(value)


def rows(count, seed):
    random = np.random.default_rng(seed)
    return [
        row_of(
            COLUMNS, [random.normal(4 * (n % 3)), "" if n % 7 == 0 else random.normal(), "rgb"[n % 3] + "!"]
        )
        for n in range(count)
    ]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path, random = tmp_path_factory.mktemp("rows") / "train.csv", np.random.default_rng(0)
    names = ("pet/cat", "pet/dog", "fox")
    lines = (f"{names[n % 3]},{random.normal(4 * (n % 3))},{random.normal()}\n" for n in range(90))
    path.write_text("label,x,y\n" + "".join(lines))
    return foresift.train(path)


def test_items_and_verdicts_arrive_as_they_were_sent(model):
    columns = ("x", "y")
    good = [
        Item(str(n), Row(columns, np.array([n / 2, 0.0])), origin=Origin(group="ab"[n % 2], row=n))
        for n in range(40)
    ]
    mixed = [*good, Item("bad", error="No."), Item("frame", np.zeros((2, 2), "u1"), Part(1.5))]
    ragged = [np.zeros(2)] * 9 + [np.zeros(3)], [np.zeros(2)] * 9 + [np.zeros(2, "f4")]
    verdicts = [model.classify_batch(items, explain=True) for items in (good, mixed)]
    assert {"labelled", "unfamiliar", "error"} <= {each.status for each in verdicts[1]}
    for values in (good, mixed, good[:1] * 10, good[:3], [], *ragged, *verdicts):
        assert spelled(pickle.loads(pickle.dumps(packed(values)))) == spelled(values)
    assert spelled(verdicts[1]) == spelled([model.classify_batch([each], explain=True)[0] for each in mixed])


def test_probabilities_are_rounded_as_python_rounds_them():
    halves = (np.arange(20_000) * 50 + 0.5) / 1e6
    values = np.r_[halves, np.nextafter(halves, 1), np.random.default_rng(0).random(5_000) ** 9, 0, 1]
    expected = [round(value, 6) for value in values.tolist()]
    assert values.round(6).tolist() != expected
    assert rounded(values).tolist() == expected


def test_a_batch_of_rows_gives_each_rows_own_numbers():
    view, batch = ColumnView("features", COLUMNS).fitted(rows(60, 0)), rows(30, 1)
    turned = row_of(COLUMNS[::-1], ["g!", 2.0, 1.0])
    for some in (batch, [*batch, turned]):
        assert np.array_equal(view.extract(some), np.vstack([view.extract([row]) for row in some]))
    assert view.extract([turned])[0, 0] == (1.0 - view.encoding.centre[0]) / view.encoding.spread[0]
    with pytest.raises(ItemError, match="'12 mm'"):
        view.extract([*batch, row_of(COLUMNS, ["12 mm", 0, "r!"])])


def test_a_decoder_gives_an_uploaded_tables_rows_as_they_are_read_here():
    lines = (f"{n},{'' if n % 50 == 0 else n / 7}{',9' * (n == 300)}\n" for n in range(600))
    table, reading = Item("t.csv", ("x,y\n" + "".join(lines)).encode()), Reading(ROWS)
    with closing(Decoders(reading, 1)) as decoders:
        sent = [item for item, _ in decoders.expand(table, skip=3)]
    assert (len(sent), sum(item.error is not None for item in sent)) == (597, 1)
    assert spelled(sent) == spelled(list(reading.expand(table, 3)))
