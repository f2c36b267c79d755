"""An export reads verdicts and nothing else, and counts each item once, whatever became of the files."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from exports.records import photo, placed, table, written

from foresift import ForesiftError, export
from foresift.stream.options import RunOptions
from foresift.stream.run import run

FIXTURES = Path(__file__).parents[1] / "fixtures"


def classify(model, *sources, output="v.jsonl", **options):
    return run(RunOptions(str(model), sources, output, workers=1, **options))


def cells(path, *columns):
    return table(export(path))[list(columns)].values.tolist()


@pytest.mark.parametrize("name", ["v.jsonl", "v.csv"])
def test_mailed_verdicts_give_the_same_table_with_the_card_wiped(model, name, monkeypatch):
    photo("north/cam1/DCIM/100RECNX/1.JPG", "21:00:00")
    photo("south/cam1/1.JPG", "21:00:30", colour="blue")
    classify(model, "north/cam1", "south/cam1", output=name)
    here = export(name).read_bytes()
    assert cells(name, "group", "sequence", "time", "label") == [
        ["north/cam1", "north/cam1-1", "21:00:00", "red"],
        ["south/cam1", "south/cam1-1", "21:00:30", "blue"],
    ]
    os.mkdir("colleague")
    shutil.copy(name, "colleague")
    for card in ("north", "south"):
        shutil.rmtree(card)
    monkeypatch.chdir("colleague")
    assert export(name).read_bytes() == here


def test_a_reused_card_keeps_both_photos_and_a_renamed_folder_doubles_none(model, caplog):
    photo("cards/elm/1.JPG", "21:00:00")
    for number in (1, 2):
        photo(f"cards/oak/{number}.JPG", f"2{number}:00:00", colour="green")
    classify(model, "cards")
    photo("cards/elm/1.JPG", "09:00:00", colour="blue", day="09:09")
    assert cells("v.jsonl", "date", "label")[0] == ["2024-05-01", "red"]
    with pytest.raises(ForesiftError, match=r"elm/1\.JPG \(it has changed"):
        export("v.jsonl", "xmp")
    assert not os.path.exists("cards/elm/1.JPG.xmp") and os.path.exists("cards/oak/1.JPG.xmp")

    os.rename("cards/oak", "cards/Oak01")
    classify(model, "cards", resume=True)
    assert sorted(cells("v.jsonl", "group", "date", "label")) == [
        *[["Oak01", "2024-05-01", "green"]] * 2,
        ["elm", "2024-05-01", "red"],
        ["elm", "2024-09-09", "blue"],
    ]
    export("v.jsonl", "xmp")
    assert "blue" in (keywords := Path("cards/elm/1.JPG.xmp").read_text()) and ">red<" not in keywords
    assert "twice" not in caplog.text

    shutil.copytree("cards/Oak01", "cards/backup")
    classify(model, "cards", resume=True)
    assert len(cells("v.jsonl", "id")) == 6 and "counted twice: cards/Oak01/" in caplog.text


def test_a_copy_is_no_further_visit_unless_both_its_folders_may_be_stations(model, caplog):
    photo("cards/oak/1.JPG", "21:00:00"), photo("cards/elm/1.JPG", "22:00:00", colour="blue")
    shutil.copytree("cards/oak", "cards/backup"), shutil.copy("cards/elm/1.JPG", "cards/elm/1 (copy).JPG")
    classify(model, "cards")
    visits = table(export("v.jsonl", "visits"))[["group", "photos"]].values.tolist()
    assert visits == [["backup", "1"], ["elm", "1"], ["oak", "1"]]
    assert "counts at both: cards/backup/1.JPG and cards/oak/1.JPG" in caplog.text
    rows = (f"{station},2024-05-01,2024-05-09,51,0,UTC" for station in ("oak", "elm"))
    Path("places.csv").write_text("\n".join(["group,start,end,latitude,longitude,timezone", *rows]))
    assert list(table(export("v.jsonl", "visits", deployments="places.csv"))["group"]) == ["elm", "oak"]
    package = export("v.jsonl", "camtrap-dp", "package", deployments="places.csv")
    assert sorted(table(package / "media.csv")["deploymentID"]) == ["elm", "oak"]


def test_a_backup_of_a_listed_station_adds_no_visit(model):
    photo("cards/oak/1.JPG", "21:00:00"), shutil.copytree("cards", "backup")
    photo("cards/oak/2.JPG", "21:01:00"), photo("cards/elm/1.JPG", "22:00:00")
    classify(model, "backup", "cards")
    rows = (f"{station},2024-05-01,2024-05-09,51,0,UTC" for station in ("oak", "elm"))
    Path("places.csv").write_text("\n".join(["group,start,end,latitude,longitude,timezone", *rows]))
    visits = table(export("v.jsonl", "visits", deployments="places.csv"))
    assert visits[["group", "photos"]].values.tolist() == [["cards/elm", "1"], ["cards/oak", "2"]]
    package = export("v.jsonl", "camtrap-dp", "package", deployments="places.csv")
    assert sorted(table(package / "media.csv")["deploymentID"]) == ["elm", "oak", "oak"]


@pytest.mark.parametrize(
    ("first", "second"),
    [({"status": "ignored"}, {"stage": None}), ({"status": "error", "error": "Crashed.", "stage": None}, {})],
    ids=["a person's label", "an error"],
)
def test_of_two_copies_the_better_verdict_counts(first, second):
    about = {"origin": {"stamp": "same"}}
    written(
        placed("oak/1 (copy).JPG", "oak", "2024-05-01T21:00:00", **about, **first),
        placed("oak/1.JPG", "oak", "2024-05-01T21:00:00", "fox", **about, **second),
    )
    assert table(export("v.jsonl", "visits"))[["label", "photos"]].values.tolist() == [["fox", "1"]]


@pytest.mark.parametrize("source", ["logs", "logs/a.csv"])
def test_a_mended_table_counts_once_and_keeps_its_groups(row_model, test_table, source):
    row_model.save("m.sift")
    header, *rows = (line.partition(",")[2] for line in test_table.read_text().splitlines())
    os.mkdir("logs")

    def save(*lines):
        Path("logs/a.csv").write_text("\n".join([f"id,site,{header}", *lines]) + "\n")

    save(f"pump7,north,{rows[0]}", f"pump7,south,{rows[1]}", f"pump8,south,{rows[2]}")
    classify("m.sift", source)
    save(f"pump7,north,{rows[5]}", f"pump7,south,{rows[1]}")
    classify("m.sift", source, resume=True)
    latest = [json.loads(line) for line in Path("v.jsonl").read_text().splitlines()][-2:]
    assert cells("v.jsonl", "id", "group", "likeliest") == [
        ["pump7", group, next(iter(record["scores"]))]
        for group, record in zip(("north", "south"), latest, strict=True)
    ]


def test_an_unfinished_run_is_named_and_added_lines_are_not_cut_off(model, caplog):
    for number in range(40):
        photo(f"card/{number}.JPG")
    assert not run(RunOptions(str(model), ("card",), "v.csv", workers=1), lambda: True).finished
    export("v.csv")
    assert "has not finished" in caplog.text
    classify(model, "card", output="v.csv", resume=True)
    caplog.clear()
    assert len(cells("v.csv", "id")) == 40 and "has not finished" not in caplog.text
    with open("v.csv", "a") as file:
        file.write("a note by hand\n")
    with pytest.raises(ForesiftError, match="lines were added"):
        classify(model, "card", output="v.csv", resume=True)


def test_a_damaged_checkpoint_does_not_stop_an_export(model, caplog):
    photo("card/1.JPG")
    classify(model, "card", output="v.csv")
    checkpoint = Path("v.csv.checkpoint")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-20])
    assert len(cells("v.csv", "id")) == 1 and "cannot be read" in caplog.text


def test_verdicts_that_a_spreadsheet_saved_with_semicolons():
    lines = [
        "id;time;labels;concept;scores;stage;unfamiliar;error;status;path;group;taken",
        'Mühle.mp4;1,5;fox;fox;"{""fox"": 0.99}";1;FALSCH;;labelled;Mühle.mp4;oak;2024-05-01T21:00:01.500000',
    ]
    Path("v.csv").write_text("\r\n".join(lines) + "\r\n", encoding="cp1252")
    assert cells("v.csv", "file", "start", "time", "label") == [["Mühle.mp4", "1.5", "21:00:01", "fox"]]


def test_several_runs_are_joined_and_what_they_share_counts_once():
    may, june = (placed("card/1.JPG", "oak", None, name, origin={"stamp": name}) for name in ("fox", "owl"))
    names = [
        written(may, name="may.jsonl"),
        written(june, name="june.jsonl"),
        written(june, name="again.jsonl"),
    ]
    assert cells(names, "label") == [["fox"], ["owl"]]


@pytest.mark.parametrize("number", [1, 2])
def test_the_runs_of_a_release_finish_and_export_as_todays(number, monkeypatch):
    with tarfile.open(FIXTURES / f"format-{number}/runs.tar.gz") as archive:
        archive.extractall("old", filter="data")
    columns, model = (
        ("id", "file", "group", "start", "likeliest"),
        FIXTURES / f"format-{number}/pictures.sift",
    )
    released = cells("old/whole-folder.jsonl", *columns) if number > 1 else None
    monkeypatch.chdir("old")
    classify(model, "in/", output="folder.jsonl", resume=True)
    classify(model, "in/", output="new.jsonl")
    today = cells("new.jsonl", *columns)
    assert {row[2] for row in today} == {"a", "in", "z"}
    assert (
        cells("folder.jsonl", *columns) == cells("whole-sorted.csv", *columns) == today == (released or today)
    )
    assert len(cells("whole-adapt.csv", "id")) == 600


def test_a_released_run_on_a_sheet_finds_its_rows_unless_the_sheet_has_changed():
    from foresift.stream.checkpoint import Checkpoint, write_checkpoint
    from foresift.stream.sinks import file_state

    lines = ["File,Where", f"{photo('a.jpg', '10:00:00')},oak", f"{photo('b.jpg', '11:00:00')},elm"]
    Path("sheet.csv").write_text("\n".join(lines))
    noted = {"folder": ".", "layout": {"columns": {"group": "Where"}}, "leaves": ["bird/owl", "fox"]}
    noted["tables"] = {"sheet.csv": file_state("sheet.csv", 2**20)}
    write_checkpoint(Path("v.jsonl.checkpoint"), Checkpoint({"the sources": ["sheet.csv"]}, origin=noted))
    old = {"labels": ["fox", "owl"], "scores": {"fox": 0.9, "owl": 0.8}, "unfamiliar": False}
    name = written(old | {"id": "1"}, old | {"id": "2"})
    assert cells(name, "file", "group", "time", "level_1")[1::2] == [
        ["a.jpg", "oak", "10:00:00", "bird"],
        ["b.jpg", "elm", "11:00:00", "bird"],
    ]
    Path("sheet.csv").write_text("\n".join([lines[0], lines[2], lines[1]]))
    with pytest.raises(ForesiftError, match="changed"):
        export(name)
