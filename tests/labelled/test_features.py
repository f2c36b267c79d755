import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from labelled_data import groups, to_train, write
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import foresift
from foresift.errors import ForesiftError
from foresift.views.columns import cells_of, table_views, unusual_columns

N = 60
RNG = np.random.default_rng(0)


def table(path="t.csv", **columns):
    pd.DataFrame({"label": ["a", "b"] * (N // 2), "mass": np.sin(np.arange(N)), **columns}).to_csv(
        path, index=False
    )
    return path


def encoded(path, **keys):
    data = to_train(path, **keys)
    views = table_views(data.examples)
    return data.with_views(views), views


UNFIT = {
    "logged": 1.7e9 + RNG.permutation(N) * 3600.5,
    "millis": 1.7e12 + np.arange(N) * 7.0,
    "n": np.arange(N),
    "reading": RNG.permutation(N) + 5000,
    "odometer": np.cumsum(RNG.integers(1, 90, N)),
    "time": np.cumsum(RNG.exponential(size=N)),
    "date": 20240100 + RNG.integers(1, 28, N),
    "when": [f"2024-05-{1 + day % 3:02} 10:00" for day in range(N)],
    "seen": ["3 May 2024", "4 May 2024"] * (N // 2),
    "patient_id": RNG.choice(10**6, N, replace=False),
    "name": [f"tree {number}" for number in range(N)],
    "notes": ["check", ""] * (N // 2),
}
FIT = {
    "reaction_time": RNG.exponential(size=N),
    "price": RNG.choice(10**6, N, replace=False),
    "sorted": np.sort(RNG.normal(size=N)),
    "n": RNG.integers(0, 5, N),
    "wave.0": np.arange(N),
    "colour": RNG.choice(["red", "mauve", "market 2"], N),
}


@pytest.mark.parametrize("name", UNFIT)
def test_what_would_not_hold_for_later_rows_is_left_out_unless_asked(name, caplog):
    assert to_train(table(**{name: UNFIT[name]})).columns == ("mass",)
    assert f"--column features={name}" in caplog.text
    assert to_train("t.csv", columns={"features": name}).columns == ("mass", name)


def test_measurements_are_kept_and_a_site_is_the_group():
    data = to_train(table(**FIT, Site=["N", "S", "W"] * (N // 3)))
    assert (data.columns, groups(data)[:3]) == (("mass", *FIT), ["N", "S", "W"])
    assert "price" not in to_train("t.csv", columns={"ignore": "price, n"}).columns


def test_the_encoding_is_scikit_learns():
    table(
        rooms=RNG.choice(["1", "2", "3", "4+"], N),
        size=np.where(RNG.random(N) < 0.2, np.nan, RNG.normal(size=N)),
    )
    oracle = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ["mass", "size"]),
        (MissingIndicator(), ["size"]),
        (OneHotEncoder(sparse_output=False), ["rooms"]),
    )
    assert np.allclose(encoded("t.csv")[0].features["features"], oracle.fit_transform(pd.read_csv("t.csv")))


@pytest.mark.parametrize("cell", ["12 mm", "#DIV/0!", "oops", "inf"])
@pytest.mark.parametrize("others", [RNG.normal(size=N - 1).round(4), RNG.integers(0, 4, N - 1)])
def test_one_slip_among_numbers_is_no_category(cell, others):
    with pytest.raises(ForesiftError, match=f"row 2, column 'size': '{cell}'"):
        encoded(table(size=[cell, *others]))


def test_dates_that_are_asked_for_are_seconds():
    data, _ = encoded(table(when=UNFIT["when"]), columns={"features": "when"})
    assert np.diff(data.features["features"][:3, 1]).tolist() == [86_400] * 2


def test_a_rows_cells_can_be_written_again():
    row = to_train(write("t.csv", "label,a,b,c\nx,4+,,2\ny,4+,1.5,3")).examples[0].item.content
    assert cells_of(row, ["C", "a", "b"]) == [2, "4+", ""]


def survey(rng, start):
    """The label follows from the colour, and from whether there is a depth. Classes were collected in turn."""
    label = np.repeat(["fir", "oak", "yew"], 50)
    return pd.DataFrame(
        {
            "label": label,
            "stamp": start + 60 * np.arange(150),
            "colour": np.where(label == "oak", "Brown", rng.choice(["green", "grey"], 150)),
            "depth": np.where(label == "yew", np.nan, rng.normal(size=150)),
            "height": rng.normal(20, 2, 150),
            "firmware": start % 7,
        }
    )


def test_a_model_of_categories_and_gaps_holds_for_later_rows():
    rng = np.random.default_rng(1)
    survey(rng, 1_700_000_000).to_csv("early.csv", index=False)
    later = survey(rng, 1_800_000_000).sample(frac=1, random_state=0)
    later.to_csv("later.csv", index=False)
    foresift.train("early.csv").save("m.sift")
    model = foresift.load("m.sift")
    given = [list(verdict.labels) for verdict in model.classify("later.csv")]
    assert np.mean([own == [label] for own, label in zip(given, later.label, strict=True)]) > 0.95
    assert [list(verdict.labels) for verdict in model.classify(later)] == given

    write("odd.csv", "label,colour,depth,height,firmware\noak,brown,0.1,2000,99\noak,brown,0.2,tall,1\n")
    far, bad = model.classify("odd.csv")
    assert far.unfamiliar
    assert unusual_columns(model.trained.views, to_train("odd.csv").examples[0].item.content) == ("height",)
    assert "row 3, column 'height': 'tall'" in bad.error

    script = "import sys, foresift as f; list(f.load('m.sift').classify('later.csv')); print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"False"


def test_a_view_left_wholly_empty_is_an_error_only_if_training_never_saw_that():
    dear = {"dear.0": RNG.normal(size=N), "dear.1": RNG.normal(size=N)}
    views = encoded(table(**dear))[1]
    half, empty, _ = (
        e.item.content for e in to_train(write("u.csv", "label,dear.0,dear.1\na,5,\na,,\nb,1,2")).examples
    )
    assert views[0].extract([half]).tolist() == [[5, np.median(dear["dear.1"])]]
    with pytest.raises(ForesiftError, match=r"row 3, column 'dear\.0': the cell is empty"):
        views[0].extract([empty])


def test_rows_of_categories_that_are_equal_by_chance_are_no_copies():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.choice(["p", "q", "r"], 200) for name in ("label", "a", "b", "c", "d")})
    frame.to_csv("t.csv", index=False)
    assert set(encoded("t.csv")[0].digests) == {None}
    pd.concat([frame.assign(e=rng.normal(size=200))] * 2).to_csv("t.csv", index=False)
    assert len(set(encoded("t.csv")[0].digests)) == 200


def test_a_category_and_gaps_that_mean_nothing_cost_next_to_nothing():
    rng = np.random.default_rng(0)
    for path, count in (("early.csv", 450), ("later.csv", 1000)):
        label = rng.integers(0, 3, count)
        noise = {
            "kind": rng.choice(["p", "q", "rare"], count, p=[0.49, 0.49, 0.02]),
            "w": np.where(rng.random(count) < 0.02, np.nan, rng.normal(size=count)),
        }
        signal = {name: rng.normal(size=count) + 2 * (label == own) for name, own in (("u", 1), ("v", 2))}
        pd.DataFrame({"label": label, **signal, **noise}).to_csv(path, index=False)
    noisy, clean = (
        foresift.train("early.csv", {"columns": columns}).evaluate("later.csv").cost
        for columns in ({}, {"ignore": "kind,w"})
    )
    assert noisy < 1.15 * clean


def test_a_sequence_keeps_its_rows_together_and_is_no_feature():
    visits = [f"visit{row // 6}" for row in range(N)]
    data = to_train(table(sequence=visits))
    assert data.examples[0].item.content.columns == ("mass",)
    assert groups(data) == visits
