"""Each format is read back by a reader of its own ecosystem."""

import json
import os
import shutil
import subprocess
from datetime import date, time
from pathlib import Path

import duckdb
import numpy as np
import pytest
from exports.records import FOX, ODD, blank, photo, placed, table, verdict, written
from PIL import Image
from samples import foresift_command
from sources.media import write_wave
from stream import rig

import foresift
from foresift import ForesiftError, UsageError, export
from foresift.records import VERDICT_COLUMNS, Csv
from foresift.sources.labelled.keywords import read_keywords
from foresift.stream.checkpoint import Checkpoint, write_checkpoint


def valid_batch(path, folder):
    oracle = pytest.importorskip("megadetector.postprocessing.validate_batch_results")
    options = oracle.ValidateBatchResultsOptions()
    options.raise_errors = options.check_image_existence = True
    options.relative_path_base = folder
    assert not oracle.validate_batch_results(str(path), options)["validation_results"]["warnings"]
    return json.loads(Path(path).read_text())


def exiftool(*arguments):
    if not shutil.which("exiftool"):
        pytest.skip("exiftool is not on PATH")
    return subprocess.run(["exiftool", *arguments], capture_output=True, text=True, check=True).stdout


def tags(path):
    found = json.loads(exiftool("-json", "-struct", "-XMP:all", "-Warning", path))[0]
    return {name: value for name, value in found.items() if name not in ("SourceFile", "Added")}


@pytest.fixture
def survey():
    """File order is not time order, and two cameras at one station fire together."""
    return written(
        verdict(
            photo("card/north/DCIM/100RECNX/a.jpg", "10:05:00"),
            "fox",
            ODD,
            concepts=["animal/predator/fox", f"odd/{ODD}"],
        ),
        verdict(photo("card/north/DCIM/100RECNX/b.jpg", "10:00:00"), concept="animal", levels=FOX),
        blank(photo("card/north/DCIM/101RECNX/c.jpg", "10:00:40")),
        verdict(
            photo("card/north/DCIM/101RECNX/d.jpg", "10:00:41", camera="Other"),
            unfamiliar=True,
            status="unfamiliar",
        ),
        verdict(photo("card/south/e.jpg", "10:00:01"), ODD, concept=f"odd/{ODD}"),
        verdict(photo("card/south/f.jpg"), error="It is damaged.", status="error", scores={}),
    )


def test_a_table_has_a_row_for_each_item_and_label(survey):
    rows = table(export(survey))
    names = [
        "group",
        "time",
        "sequence",
        "status",
        "label",
        "confidence",
        "level_1",
        "level_3",
        "confidence_2",
    ]
    assert rows[names].values.tolist() == [
        ["north", "10:05:00", "north-3", "labelled", "fox", "0.6", "animal", "fox", "0.95"],
        ["north", "10:05:00", "north-3", "labelled", f"'{ODD}", "0.6", "odd", "", "0.6"],
        ["north", "10:00:00", "north-1", "unsure", "", "0.99", "animal", "", ""],
        ["north", "10:00:40", "north-1", "ignored", "", "0.9", "empty", "", ""],
        ["north", "10:00:41", "north-2", "unfamiliar", "", "", "", "", ""],
        ["south", "10:00:01", "south-1", "labelled", f"'{ODD}", "0.6", "odd", "", "0.6"],
        ["south", "", "", "error", "", "", "", "", ""],
    ]
    assert rows.loc[5, ["file", "date"]].tolist() == ["card/south/e.jpg", "2024-05-01"]
    foresift_command("export", survey, "--to", "table", "-o", "visits.csv", "--gap", "300")
    assert table("visits.csv")["sequence"].tolist()[:4] == ["north-1"] * 4
    assert table(export(survey, gap=39))["sequence"].tolist()[2:4] == ["north-1", "north-2"]


def test_xlsx_and_parquet_hold_typed_cells_and_names_as_text(survey):
    sheet = pytest.importorskip("openpyxl").load_workbook(export(survey, output="out.xlsx")).active
    cells = {top.value: cell for top, cell in zip(sheet[1], sheet[3], strict=True)}
    assert (cells["label"].value, cells["label"].data_type, cells["confidence"].value) == (ODD, "s", 0.6)
    assert (cells["date"].value.date(), cells["time"].value) == (date(2024, 5, 1), time(10, 5))
    export(survey, output="out.parquet")
    rows = duckdb.sql("SELECT label, confidence, date, time FROM 'out.parquet'").fetchall()
    assert rows[1] == (ODD, 0.6, date(2024, 5, 1), time(10, 5)) and rows[6] == (None,) * 4


def test_csv_verdicts_of_version_0_1_give_the_same_table_as_their_json(survey):
    records = [{name: row.get(name) for name in VERDICT_COLUMNS} for row in rig.lines(Path(survey))]
    form = Csv(VERDICT_COLUMNS)
    Path("old.csv").write_bytes(form.header + form.encode(records))
    rows = table(export("old.csv"))
    assert rows.equals(table(export(written(*records))))
    assert rows["status"].tolist()[1:] == ["labelled", "unsure", "unsure", "unfamiliar", "labelled", "error"]
    assert rows["label"].tolist()[:2] == ["fox", f"'{ODD}"]


def test_only_the_last_verdicts_on_a_file_count_and_half_a_line_is_left_out(caplog):
    frames = [
        verdict("v.mp4", label, time=second) for label, second in (("a", 0), ("a", 1), ("a", 2), ("b", 0))
    ]
    name = written(
        verdict("p.jpg", "a"), *frames, verdict("p.jpg", "b"), verdict("7", "a"), verdict("7", "b")
    )
    with open(name, "a") as file:
        file.write('{"id": "q.jpg", "lab')
    assert table(export(name))[["id", "label"]].values.tolist() == [
        ["v.mp4", "b"],
        ["p.jpg", "b"],
        ["7", "a"],
        ["7", "b"],
    ]
    assert "half a line" in caplog.text


def test_wrong_input_is_refused_and_nothing_is_lost(survey):
    Path("kept.csv").write_text("earlier")
    for content, cause in (
        (json.dumps(verdict("a")) + "\nnonsense\n", "line 2, is no verdict"),
        (json.dumps(verdict("a") | {"labels": 5}) + "\n", "line 1, is no verdict .labels"),
    ):
        Path("bad.jsonl").write_text(content)
        with pytest.raises(ForesiftError, match=cause):
            export("bad.jsonl", output="kept.csv", overwrite=True)
    assert Path("kept.csv").read_text() == "earlier"
    Path("v.csv").write_bytes(Csv(VERDICT_COLUMNS).header)
    for wrong in (
        {"output": "v.csv"},
        {"output": "kept.csv"},
        {"output": "a.txt"},
        {"to": "rave"},
        {"gap": -1},
        {"to": "xmp", "gap": 1},
    ):
        with pytest.raises(UsageError):
            export(survey, **wrong)
    with pytest.raises(ForesiftError, match="no times"):
        export(survey, "raven")
    with pytest.raises(ForesiftError, match="name no files"):
        export(written(verdict("1", "fox")), "xmp")


def test_whole_pictures_boxes_and_videos_as_megadetector(survey):
    rig.write_video(Path("card/v.mp4"), rig.scenes(["red"], 10), rate=10)
    more = [blank("card/v.mp4", time=0), verdict("card/v.mp4", "person", time=0.5, box=[0, 0, 48, 16])]
    more.append(verdict(photo("card/g.jpg"), "fox", box=[24, 16, 96, 32]))
    document = valid_batch(export(written(*rig.lines(Path(survey)), *more), "megadetector"), "card")
    images = {Path(image["file"]).stem: image for image in document["images"]}
    names = document["classification_categories"]
    tops = {
        name: [names[box["classifications"][0][0]] for box in image["detections"] or ()]
        for name, image in images.items()
    }
    assert tops == {
        "a": ["fox", ODD],
        "b": ["deer"],
        "c": [],
        "d": ["unfamiliar"],
        "e": [ODD],
        "f": [],
        "g": ["fox"],
        "v": ["person"],
    }
    assert images["f"]["failure"] == "It is damaged." and images["e"]["file"] == "south/e.jpg"
    assert images["g"]["detections"][0]["bbox"] == [0.25, 0.25, 0.75, 0.5]
    (seen,) = images["v"]["detections"]
    assert (images["v"]["frames_processed"], seen["frame_number"], seen["category"]) == ([0, 5], 5, "2")
    height, width = rig.draw("red", 1).shape[:2]
    assert seen["bbox"] == pytest.approx([0, 0, 48 / width, 16 / height], abs=1e-6)


def test_boxes_go_back_into_the_detectors_file(model):
    Path("card").mkdir()
    Image.fromarray(np.hstack([rig.draw("red", 1), rig.draw("blue", 2)])).save("card/a.jpg", quality=90)
    boxes = [
        {"category": "1", "conf": conf, "bbox": [x, 0, 0.5, 1]}
        for x, conf in ((0.5, 0.9), (0, 0.01), (0, 0.8))
    ]
    images = [
        {"file": "a.jpg", "detections": boxes},
        {"file": Path(photo("card/b.jpg")).name, "detections": []},
    ]
    before = {"info": {"format_version": "1.4", "detector": "v5a"}, "detection_categories": {"1": "animal"}}
    Path("card/md.json").write_text(original := json.dumps(before | {"images": images}))
    foresift_command("run", model, "card/md.json", "-o", "v.csv", "--workers=1")
    document = valid_batch(export("v.csv", "megadetector"), "card")
    found = [box.pop("classifications", None) for box in document["images"][0]["detections"]]
    assert [each and document["classification_categories"][each[0][0]] for each in found] == [
        "blue",
        None,
        "red",
    ]
    assert document["images"] == images and document["info"]["detector"] == "v5a"
    with pytest.raises(UsageError, match="is an input"):
        export("v.csv", "megadetector", "card/md.json", overwrite=True)
    assert Path("card/md.json").read_text() == original
    images[0]["detections"].reverse()
    Path("card/md.json").write_text(json.dumps(before | {"images": images}))
    with pytest.raises(ForesiftError, match="has changed"):
        export("v.csv", "megadetector")


def test_a_sheets_rows_are_found_again_from_another_folder_and_in_a_copy(model):
    rig.write_photos(Path("project/photos"), 2)
    lines = ["File,Site,sequence", "photos/00001-green.jpg,oak,s1", "photos/00000-red.jpg,elm,s2"]
    Path("project/sheet.csv").write_text("\n".join(lines) + "\n")
    foresift_command(
        "run", model, "sheet.csv", "--column=group=Site", "-o", "v.jsonl", "--workers=1", cwd="project"
    )
    shutil.copytree("project", "copy")
    rows = table(export("copy/v.jsonl"))[["id", "file", "group", "sequence", "likeliest"]]
    assert rows.values.tolist() == [["1", *lines[1].split(","), "green"], ["2", *lines[2].split(","), "red"]]
    export("copy/v.jsonl", "xmp")
    assert not list(Path("project").rglob("*.xmp"))
    assert tags("copy/photos/00000-red.jpg.xmp")["Subject"] == ["red"]
    Path("copy/sheet.csv").write_text("\n".join([lines[0], lines[2], lines[1]]) + "\n")
    assert table(export("copy/v.jsonl"))[rows.columns].equals(rows)


def test_two_sheets_of_version_0_1_number_their_rows_alike():
    for name in "ab":
        rig.write_video(Path(f"{name}.mp4"), rig.scenes(["red"], 2))
        Path(f"{name}.csv").write_text(f"path\n{name}.mp4\n")
    write_checkpoint(Path("v.jsonl.checkpoint"), Checkpoint({"the sources": ["a.csv", "b.csv"]}))
    frames = [verdict("1", name, time=second) for name in "ab" for second in (0, 0.5, 1)]
    assert table(export(written(*frames)))["file"].tolist() == ["a.mp4"] * 3 + ["b.mp4"] * 3


def test_a_selection_table_for_each_recording():
    raven = pytest.importorskip("crowsetta").formats.bbox.Raven
    for name in ("a", "b"):
        Path("in", name).mkdir(parents=True)
        write_wave(Path("in", name, "x.wav"), np.zeros(8000 * 7), 8000)
    windows = [
        verdict("in/a/x.wav", "wren", time=0, end=2),
        verdict("in/a/x.wav", "wren", ODD, time=1, end=3),
    ]
    windows += [blank("in/a/x.wav", time=2, end=4), verdict("in/a/x.wav", "wren", time=4, end=6)]
    name = written(*windows, verdict("in/b/x.wav", "owl", time=0), verdict("in/b/x.wav", "owl", time=5))

    def selections(path):
        return [(box.onset, box.offset, box.high_freq, box.label) for box in raven.from_file(path).to_bbox()]

    folder = export(name, "raven")
    wrens = [(0, 2, 4000, "wren"), (1, 3, 4000, "wren"), (4, 6, 4000, "wren")]
    assert selections(folder / "a/x.selections.txt") == [*wrens[:2], (1, 3, 4000, f"'{ODD}"), wrens[2]]
    assert selections(folder / "b/x.selections.txt") == [(0, 5, 4000, "owl"), (5, 7, 4000, "owl")]
    assert selections(export(name, "raven", gap=0) / "a/x.selections.txt")[::2] == [
        (0, 3, 4000, "wren"),
        wrens[2],
    ]


def test_sidecars_keep_all_else_and_change_once(survey):
    first, other = "card/north/DCIM/100RECNX/a.jpg", "card/south/e.jpg"
    theirs = ["-Rating=4", "-Description=two\nlines", "-Subject=Anna", "-HierarchicalSubject=People|Anna"]
    exiftool(*theirs, "-RegionInfo={RegionList=[{Name=Anna}]}", sidecar := f"{first}.xmp")
    exiftool("-overwrite_original", "-XMP:Subject=dusk", other)
    before, photos = tags(sidecar), {path: path.read_bytes() for path in Path("card").rglob("*.jpg")}
    export(survey, "xmp")
    assert tags(sidecar) == before | {
        "HierarchicalSubject": ["People|Anna", "animal|predator|fox", f"odd|{ODD}"],
        "TagsList": ["People/Anna", "animal/predator/fox", f"odd/{ODD}"],
        "Subject": ["Anna", "fox", ODD],
    }
    assert tags(f"{other}.xmp")["HierarchicalSubject"] == ["dusk", f"odd|{ODD}"]
    states = {path: (path.read_bytes(), path.stat().st_ino) for path in Path("card").rglob("*.xmp")}
    assert sorted(path.name for path in states) == ["a.jpg.xmp", "b.jpg.xmp", "e.jpg.xmp"]
    export(survey, "xmp")
    assert states == {path: (path.read_bytes(), path.stat().st_ino) for path in states}
    assert photos == {path: path.read_bytes() for path in photos}

    exiftool("-overwrite_original", "-Subject-=fox", "-HierarchicalSubject-=animal|predator|fox", sidecar)
    export(written(verdict(first, "fox", "Anna")), "xmp")
    assert tags(sidecar)["Subject"] == [
        "Anna"
    ]  # A correction stays, and a keyword that no longer holds goes.
    export(written(verdict(first)), "xmp")
    assert tags(sidecar) == before | {"TagsList": ["People/Anna"]}


def test_sidecars_that_are_shared_damaged_or_wanted_elsewhere():
    Path("a.NEF").write_bytes(b"MM\0*" + bytes(100))
    Path("b.jpg.xmp").write_text("<unfinished")
    name = written(
        verdict(photo("a.jpg"), "fox"), verdict(photo("a.png"), "owl"), verdict(photo("b.jpg"), "owl")
    )
    with pytest.raises(ForesiftError, match=r"Wrote 3 sidecars.*b\.jpg\.xmp"):
        export(name, "xmp", "elsewhere")
    with pytest.raises(ForesiftError, match="left alone"):
        export(name, "xmp")
    assert Path("b.jpg.xmp").read_text() == "<unfinished"
    assert tags("elsewhere/a.xmp")["Subject"] == tags("a.xmp")["Subject"] == ["fox", "owl"]
    with pytest.raises(ForesiftError, match="Wrote 0 sidecars"):
        export(name, "xmp")


@pytest.mark.skipif(os.name != "posix", reason="needs a file name that is not UTF-8")
def test_a_name_that_is_not_utf8_is_found_again():
    photo(os.fsdecode(b"caf\xe9.jpg"), "09:00:00")
    assert table(export(written(verdict("caf\\xe9.jpg", "fox")))).loc[0, "time"] == "09:00:00"


def test_a_new_sidecar_hides_no_keyword_and_our_guess_is_no_truth():
    names = [photo(f"card/{name}.jpg") for name in ("iptc", "lightroom")]
    exiftool("-overwrite_original", "-IPTC:Keywords=deer", "-XMP:Subject=dusk", names[0])
    exiftool("-Subject=deer", "-Rating=3", "card/lightroom.xmp")
    export(written(*(verdict(name, "fox") for name in names)), "xmp")
    assert tags(f"{names[0]}.xmp")["Subject"] == ["dusk", "deer", "fox"]
    assert (tags(f"{names[1]}.xmp")["Subject"], tags(f"{names[1]}.xmp")["Rating"]) == (["deer", "fox"], 3)
    assert list(map(read_keywords, names)) == [(("dusk",), ("deer",)), (("deer",),)]


def test_a_folder_that_takes_no_sidecar_stops_no_other(monkeypatch):
    name = written(verdict(photo("cards/elm/1.jpg"), "fox"), verdict(photo("cards/oak/1.jpg"), "fox"))
    touch = Path.touch

    def barred(path, *arguments, **options):  # Permissions would not hold the superuser back.
        if path.parent.name == "elm":
            raise PermissionError(13, "Permission denied")
        touch(path, *arguments, **options)

    monkeypatch.setattr(Path, "touch", barred)
    with pytest.raises(ForesiftError, match=r"Wrote 1 sidecars.*elm/1\.jpg.*Permission denied"):
        export(name, "xmp")
    assert tags("cards/oak/1.jpg.xmp")["Subject"] == ["fox"]


def test_a_persons_selection_table_stays():
    Path("n").mkdir()
    (own := Path("n/night.selections.txt")).write_text("by hand")
    name = written(*(verdict(f"n/{stem}.wav", "wren", time=0, end=1) for stem in ("dusk", "night")))
    with pytest.raises(UsageError, match="--overwrite"):
        export(name, "raven", "n")
    assert os.listdir("n") == [own.name] and own.read_text() == "by hand"
    export(name, "raven", "n", overwrite=True)
    assert "wren" in (export(name, "raven", "n") / own.name).read_text()


def test_two_cards_number_their_classes_alike_and_a_damaged_clip_is_a_failure(model):
    categories = []
    for colour in ("red", "blue"):
        rig.write_video(Path(f"{colour}.mp4"), rig.scenes([colour], 2))
        frames = [each.to_dict() for each in foresift.load(model).classify(f"{colour}.mp4", workers=1)]
        damaged = frames[0] | {"time": 9.0, "labels": [], "error": "It is cut short.", "status": "error"}
        document = valid_batch(export(written(*frames, damaged), "megadetector"), ".")
        [image] = document["images"]
        assert (image["failure"], image["detections"]) == ("It is cut short.", None)
        categories.append(document["classification_categories"])
    leaves = [leaf[-1] for leaf in foresift.load(model).leaves]
    assert (
        categories[0]
        == categories[1]
        == {str(number): name for number, name in enumerate(["unfamiliar", *leaves])}
    )


def test_a_subjects_box_and_a_detectors_category_are_written():
    origin = {"size": [200, 100]}
    name = written(
        placed("a.jpg", "oak", None, "fox", subject=[50, 25, 100, 50], origin=origin),
        placed("b.jpg", "oak", None, box=[0, 0, 20, 50], origin=origin | {"category": "person"}),
        placed("c.jpg", "Mühle", None, status="none"),
    )
    document = json.loads(export(name, "megadetector").read_text())
    found = [image["detections"][0] for image in document["images"]]
    assert [(each["category"], each["bbox"]) for each in found[:2]] == [
        ("1", [0.25, 0.25, 0.5, 0.5]),
        ("2", [0, 0, 0.1, 0.5]),
    ]
    assert table(path := export(name))["category"].tolist() == ["", "person", ""]
    assert path.read_bytes().startswith(b"\xef\xbb\xbfid,") and "Mühle".encode() in path.read_bytes()


def test_the_manuals_way_into_a_jpeg_keeps_our_keywords_marked():
    exiftool("-overwrite_original", "-XMP:Subject=dusk", name := photo("survey/1.jpg"))
    export(written(verdict(name, "fox")), "xmp")
    page = (Path(__file__).parents[2] / "docs/export.md").read_text()
    exiftool(*next(line for line in page.splitlines() if line.startswith("exiftool")).split()[1:])
    os.remove(f"{name}.xmp")
    assert tags(name)["Subject"] == ["dusk", "fox"] and read_keywords(name) == (("dusk",),)


def test_a_clip_that_names_no_camera_is_in_the_sequence_of_its_still():
    files = {"1.mp4": "10:00:00", "2.jpg": "10:00:02", "3.jpg": "12:00:00", "4.mp4": "12:00:03"}
    records = (
        placed(name, "oak", f"2024-05-01T{clock}", "fox", origin={"camera": "Trap"} if "jpg" in name else {})
        for name, clock in files.items()
    )
    found = table(export(written(*records), "table", "t.csv"))
    assert found["sequence"].tolist() == ["oak-1", "oak-1", "oak-2", "oak-2"]
