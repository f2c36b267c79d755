import csv
import json
import os
import unicodedata
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import items_from_bytes, read_items

from foresift.errors import ForesiftError
from foresift.sources.labelled import read_labelled

CLEAN = "label,colour.0,mass\nCafé,0.25,1234.5\nno,-1.125,7\n007,3,1500\n1.10,0.5,0.001\n"
EXPECTED = [("Café", 0.25, 1234.5), ("no", -1.125, 7), ("007", 3, 1500), ("1.10", 0.5, 0.001)]
GERMAN = "label;colour.0;mass\nCafé;0,25;1.234,5\nno;-1,125;7\n007;3;1.500\n1.10;0,5;1E-3\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(content, name="t.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def summary(path):
    found = []
    for example in read_labelled(path).examples:
        row = example.item.content
        cells = {name.lower(): value for name, value in zip(row.columns, row.values, strict=True)}
        assert not row.faults
        assert sorted(cells) == ["colour.0", "mass"]
        found.append(("/".join(*example.labels), cells["colour.0"], cells["mass"]))
    return found


def each_line(text, change):
    return "".join(change(index, line) + "\n" for index, line in enumerate(text.splitlines()))


def workbook(rows, name="t.xlsx", prepare=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    if prepare:
        prepare(book)
    book.save(name)
    return name


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "decimal commas": GERMAN,
    "title over decimal commas": "Messung, März;;\n;;\n" + GERMAN,
    "title with our words": "Label sheet\ngroup,A\n\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("1500", '"1,500"'),
    "spaced thousands": GERMAN.replace("1.234", "1\xa0234")
    .replace("1.500", "1 500")
    .replace("-1,", "\u22121,"),
    "bom": CLEAN.encode("utf-8-sig"),
    "cp1252": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "capitals and padding": CLEAN.replace("label", " Label").replace("mass", "MASS ").replace(",", " , "),
    "reordered": each_line(CLEAN, lambda _, line: ",".join(line.split(",")[::-1])),
    "pandas index": each_line(CLEAN, lambda index, line: f"{index * 7 or ''},{line}"),
    "row numbers": each_line(CLEAN, lambda index, line: f"{index or 'No.'},{line}"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "notes": each_line(
        CLEAN, lambda index, line: f"{line},{['remarks', 'ok', '', 'seen 2 times', ''][index]}"
    ),
    "repeated header": CLEAN.replace("007", "label,colour.0,mass\n007"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_gives_the_clean_result(form):
    assert summary(table(FORMS[form], "t.txt")) == EXPECTED
    assert [item.id for item in read_items("t.txt", "row")] == ["1", "2", "3", "4"]


@pytest.mark.parametrize("last", ["Total,2.625,2741.501", "Source: our survey"])
def test_a_total_or_a_footnote_is_no_concept(last, caplog):
    assert summary(table(CLEAN + last)) == EXPECTED
    assert "row 6" in caplog.text


def test_other_formats_give_the_clean_result():
    header = ["label", "colour.0", "mass"]
    assert summary(workbook([["Title"], [], header, *EXPECTED])) == EXPECTED
    records = [{"label": label, "colour": [colour], "mass": mass} for label, colour, mass in EXPECTED]
    assert summary(table("\n".join(map(json.dumps, records)), "t.jsonl")) == EXPECTED
    duckdb.read_json("t.jsonl").write_parquet("t.parquet")
    assert summary("t.parquet") == EXPECTED
    for name in ("t.xlsx", "t.jsonl", "t.parquet"):
        items = items_from_bytes("upload", Path(name).read_bytes(), "row")
        assert [item.content.values.tolist() for item in items] == [list(row[1:]) for row in EXPECTED]


@pytest.mark.parametrize("label", ["Muñeco", "Größe", "crème brûlée", "blåbær", "São João", "“owl” – €", "é"])  # noqa: RUF001
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_accents_survive_in_short_files(label, encoding):
    labelled = read_labelled(table(f"label,x\n{label},1\n".encode(encoding)))
    assert labelled.examples[0].labels == ((label,),)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_down_a_file_survives(encoding):
    text = "label,x\n" + ("a" * 1000 + ",1\n") * 1200 + "Café,2\n"
    assert read_labelled(table(text.encode(encoding))).examples[-1].labels == (("Café",),)


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1251", "лисица"), ("shift_jis", "きつね"), ("gbk", "狐狸")]
)
def test_another_encoding_is_named_as_the_cause(encoding, label, caplog):
    try:
        read_labelled(table(f"label,x\n{label},1\n{label},2\n".encode(encoding)))
    except ForesiftError as error:
        assert "Save it as CSV UTF-8" in str(error)
    else:
        assert "looks wrong, save it as CSV UTF-8" in caplog.text


@pytest.mark.parametrize("label", ["颈佬津疵", "→", "№", "лисица"])
def test_utf8_is_never_taken_for_another_encoding(label):
    text = "label,x\n" + f"{label},1\nMésange,2.5\n" * 30
    assert read_labelled(table(text)).examples[0].labels == ((label,),)


@pytest.mark.parametrize("name", ["a*.parquet", "[ab].parquet", "it's; --.parquet", "label=x/a?.parquet"])
@pytest.mark.skipif(os.name != "posix", reason="Windows forbids these names")
def test_a_parquet_name_is_no_pattern(name):
    os.mkdir("label=x")
    for other in ("a.parquet", "ab.parquet", "label=x/ab.parquet"):
        duckdb.sql("SELECT 'other' AS label, 2 AS x").write_parquet(other)
    duckdb.sql('SELECT 3.0::DOUBLE AS label, true AS "x""; --"').write_parquet("made")
    os.rename("made", name)
    [example] = read_labelled(name).examples
    assert (*example.labels, example.item.content.columns) == (("3",), ('x"; --',))


def test_a_workbook_is_read_as_it_is_shown(caplog):
    def prepare(book):
        book.active.merge_cells("B3:B4")
        book.create_sheet("Notes", 0).append(["Read me first"])
        book.create_sheet("More").append(["label", "x"])
        book["More"].append(["owl", 1])

    rows = [[], [None, "label", "x"], [None, 3, 1.234], [None, None, "#DIV/0!"]]
    first, second = read_labelled(workbook(rows, prepare=prepare)).examples
    assert (*first.labels, *second.labels, first.item.content.values[0]) == (("3",), ("3",), 1.234)
    assert "t.xlsx, row 4, column 'x': '#DIV/0!'" in second.item.content.faults["x"]
    assert "not 'More'" in caplog.text


def test_one_far_cell_does_not_fill_the_memory():
    with pytest.raises(ForesiftError, match="over the limit"):
        read_labelled(workbook([["label", "x"]], prepare=lambda book: book.active.cell(1_048_576, 16_384, 1)))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("", "is empty"),
        ("n/a", "'n/a'"),
        ("inf", "'inf'"),
        ("1e999", "'1e999'"),
        ("1_0", "'1_0'"),
        ("5%", "'5%'"),
    ],
)
def test_a_bad_cell_is_named_with_the_row_that_a_spreadsheet_shows(cell, message):
    good, bad = read_items(table(f'Title\n\nid,x,y\n"a\nb",1,2\n\nc,{cell},4\n'), "row")
    assert not good.content.faults
    assert np.array_equal(bad.content.values, [np.nan, 4], equal_nan=True)
    assert bad.content.faults["x"].startswith("t.csv, row 6, column 'x': ")
    assert message in bad.content.faults["x"]


@pytest.mark.parametrize("text", ["id;x\na;1.234\n", "id\tx\na\t1,234\n", 'id,x\na,"1,234"\n'])
def test_an_ambiguous_number_is_not_guessed(text):
    [item] = read_items(table(text), "row")
    assert "could be 1.234 or 1234" in item.content.faults["x"]


def test_a_column_of_quantities_is_not_dropped_as_notes():
    [example] = read_labelled(table("label,x,length\na,1,12 mm\n")).examples
    assert "'12 mm'" in example.item.content.faults["length"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("label,x\n", "no rows"),
        ("sort,x\na,1\n", "no column named 'label'.*'sort'.*--column label=NAME"),
        ("label,x,X\na,1,2\n", "columns 2 and 3 are both named"),
        ("label,x\na,1\nb,1,5\n", "row 3: '5' stands past"),
        ("label,x,,y\na,1,2,3\n", "column 3 holds numbers but has no name"),
        ('label,x\na,1\n"b,2\nc,3\n', "row 3 cannot be split"),
        ("label,file\na,cat.jpg\n", "seems to list files in its column 'file'"),
        ('{"label": "a", "x": 1}\n{"label": \n', "row 2: this is not a JSON object"),
        ('{"label": "a", "x": 1, "x": 2}\n', "twice"),
        ("<!DOCTYPE html>", "web page"),
        ("PAR1 cut", "damaged Parquet"),
        ("PK\x03\x04 cut", "workbook"),
        pytest.param("label," + ",".join(f"x{i}" for i in range(100_001)), "more columns than", id="wide"),
        pytest.param("x" * 16_000_001, "line over the limit", id="long"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(content, message):
    with pytest.raises(ForesiftError, match=message):
        read_labelled(table(content))


def test_a_table_to_run_keeps_columns_that_training_might_leave_out():
    [item] = read_items(table("n,index\n1,0\n"), "row")
    assert item.content.columns == ("n", "index")


def test_a_table_to_run_needs_none_of_our_columns():
    for text in (
        "x;y\n1,5;2,5\n",
        "Site, north\n\nx,y,z\n1.5,2.5,0\n",
        "x\ty\n1.5\t2.5\n",
        "# x y\n1.5 2.5\n",
    ):
        [item] = read_items(table(text), "row")
        assert (item.content.columns[:2], item.content.values[:2].tolist()) == (("x", "y"), [1.5, 2.5])


def test_a_row_that_equals_a_numeric_header_is_data():
    assert [item.content.values.tolist() for item in read_items(table("0,1\n0,1\n"), "row")] == [[0, 1]]


def test_a_label_sheet_finds_its_files(tmp_path, caplog):
    os.makedirs("sheets/photos")
    names = ["a b.jpg", unicodedata.normalize("NFD", "é.jpg"), "c.jpg"]
    for name in names:
        Path("sheets/photos", name).touch()
    rows = [
        ["Path", "Label", "group", "score"],
        ["photos\\a b.jpg", "cat / other", "site 1", "high"],
        ["photos/é.jpg", "'=cat"],
        ["photos/c.jpg", ""],
        [tmp_path / "sheets/photos/c.jpg", "'tis"],
        ["C:\\gone.jpg", "dog"],
    ]
    with open("sheets/labels.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    *found, missing = read_labelled("sheets/labels.csv").examples
    assert [example.labels[0] for example in found] == [("cat", "other"), ("=cat",), ("'tis",)]
    assert all(
        os.path.samefile(e.item.content, f"sheets/photos/{n}") for e, n in zip(found, names, strict=True)
    )
    assert (found[0].group, found[1].group, found[2].place) == ("site 1", None, "sheets/labels.csv, row 5")
    assert "row 6: there is no file C:\\gone.jpg" in missing.item.error
    assert "label is empty: row 4" in caplog.text
    assert [item.id for item in read_items("sheets/labels.csv", "image")] == ["1", "2", "3", "4", "5"]


def test_a_message_is_one_row_and_opens_no_path():
    [item] = items_from_bytes("1-0", b'{\n "x": 1.234, "colour": [1, 2]\n}', "row")
    assert (item.id, item.content.columns) == ("1-0", ("x", "colour.0", "colour.1"))
    assert item.content.values.tolist() == [1.234, 1, 2]
    assert next(items_from_bytes("1-0", b'{"id": "mine", "x": 1}', "row")).id == "mine"
    sheet = f"path\n{table(CLEAN)}\n".encode()
    assert [item.content for item in items_from_bytes("1-0", sheet, "image")] == [sheet]


@pytest.mark.parametrize("content", [b"", b"hello", b"{}", b"[1, 2]", b'{"x": ', b"\xff\x00\x81", b"x,y\n"])
def test_a_message_that_is_no_row_gives_one_error(content):
    [item] = items_from_bytes("1-0", content, "row")
    assert item.id == "1-0"
    assert item.error


@settings(max_examples=60)
@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), max_size=4),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), (",", ","), (";", ".")]),
)
def test_numbers_come_back_exactly(rows, style):
    rows = [*rows, (0.5, 0.25)]
    text = pd.DataFrame(rows, columns=["x", "y"]).to_csv(sep=style[0], decimal=style[1], index=False)
    assert [tuple(item.content.values) for item in items_from_bytes("t", text.encode(), "row")] == rows


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*',;\t\n\r"{}[]:. 01é\0', "label", "path", "x", "1e9999", '"x"', "null"])))
def test_any_text_gives_examples_or_a_message(parts):
    try:
        assert all(example.labels for example in read_labelled(table("".join(parts))).examples)
    except ForesiftError as error:
        assert str(error).startswith("t.csv")
