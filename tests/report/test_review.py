"""The review sheet: what it lists, and that training takes it back."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image
from report import fabric
from report.fabric import foresift_command, read_csv, write_csv

import foresift
from foresift.errors import ForesiftError, UsageError
from foresift.review.sheet import write_review_sheet
from foresift.sources.media.sound import decode_sound


@pytest.fixture(scope="module")
def rows_model(tmp_path_factory):
    """Leaves named like a number and like a formula, told apart by the sign of the first of 12 columns."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("rows") / "train.csv"
    points = random.normal(size=(400, 12))
    header = ["=x", "reason", "labels", *(f"c{number}" for number in range(9))]
    rows = [["7" if point[0] + random.normal(0, 0.3) > 0 else "=SUM(A1)", *point] for point in points]
    return foresift.train(write_csv(path, [["label", *header], *rows])), header, path


def fill(sheet, labels):
    """Save the sheet as a spreadsheet would, with labels in its first rows."""
    rows = read_csv(sheet)
    for row, label in zip(rows, labels, strict=False):
        row["label"] = label
    write_csv(sheet, [list(rows[0]), *(row.values() for row in rows)])


def test_doubtful_and_unfamiliar_rows_are_listed_but_not_a_burst_of_copies(rows_model, tmp_path):
    model, header, _ = rows_model
    random = np.random.default_rng(1)
    usual, strange = random.normal(size=(600, 12)), 12 * random.normal(size=(40, 12))
    doubt = [min(verdict.scores.values()) * (not verdict.unfamiliar) for verdict in model.classify(usual)]
    burst = usual[np.argmax(doubt)] + random.normal(0, 0.002, (700, 12))
    parts = {"burst": burst, "usual": usual, "strange": strange}
    rows = [[f"{name} {number}", *row] for name, part in parts.items() for number, row in enumerate(part)]
    source = write_csv(tmp_path / "new.csv", [["id", *header], *rows])
    for workers in (1, 3):
        write_review_sheet(model, source, tmp_path / f"{workers}.csv", count=30, workers=workers)
    assert (tmp_path / "1.csv").read_bytes() == (tmp_path / "3.csv").read_bytes()
    listed = read_csv(tmp_path / "1.csv")
    ids = [row["id"].split() for row in listed if row["suggestion"]]
    assert len(listed) == 30 and len(ids) == 18 and sum(name == "burst" for name, _ in ids) <= 1
    assert [row["how"] for row in listed] == ["queue", "queue", "random", "queue", "queue"] * 6
    assert min(doubt[int(number)] for name, number in ids if name == "usual") > np.quantile(doubt, 0.85)


def test_a_sheet_of_rows_holds_no_formula_and_trains_on_just_the_features(rows_model, tmp_path):
    model, header, train = rows_model
    points = np.random.default_rng(2).normal(size=(60, 12))
    source = write_csv(
        tmp_path / "new.csv", [["id", *header], *([f"@{n}", *p] for n, p in enumerate(points))]
    )
    write_review_sheet(model, source, sheet := tmp_path / "sheet.csv", count=40)
    listed = read_csv(sheet)
    assert sheet.read_bytes().startswith(b"\xef\xbb\xbfid,label,suggestion,reason_,how,'=x,reason,labels,")
    for row in listed:
        cells = list(row.values())
        assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells[:4])
        assert list(map(float, cells[5:])) == points[int(row["id"].removeprefix("'@"))].tolist()
    fill(sheet, ["7" if float(row["'=x"]) > 0 else "'=SUM(A1)" for row in listed[:30]])
    for data, items in (([train, sheet], 430), (sheet, 30)):
        again = foresift.train(data)
        assert again.trained.columns == tuple(header) and again.trained.counts.sum() == items


def test_memory_does_not_grow_with_the_source(rows_model, tmp_path):
    model, header, _ = rows_model
    peaks = []
    for size in (2_500, 7_500):
        points = np.random.default_rng(3).normal(size=(size, 12)).round(2)
        source = write_csv(tmp_path / "new.csv", [header, *points])
        tracemalloc.start()
        assert write_review_sheet(model, source, tmp_path / f"{size}.csv", count=20, workers=1).items == size
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1_000_000


def test_the_round_trip_of_photos_from_another_folder(picture_model, tmp_path):
    random, names = np.random.default_rng(4), ["=1+1.png", "猿, 1.png", "'-a.png", " b.png"]
    for name in names:
        fabric.save_picture(tmp_path / "deep" / "new" / name, fabric.pixels((130, 130, 60), random))
    (tmp_path / "deep" / "new" / "broken.jpg").write_bytes(b"no picture")
    (tmp_path / "link").symlink_to(tmp_path / "deep" / "new", target_is_directory=True)
    for output in ("link/sheet.csv", "out/of/the/way.csv"):
        sources = ("deep/new", "link")  # The same files twice.
        done = foresift_command("review", picture_model / "m.sift", *sources, "-o", output, cwd=tmp_path)
        assert done.returncode == 0 and "broken.jpg" in done.stderr and "4 of 8 items" in done.stdout
        sheet = tmp_path / output
        listed = read_csv(sheet)
        assert list(listed[0]) == ["path", "label", "suggestion", "reason", "how"]
        found = {(sheet.parent / row["path"]).resolve() for row in listed}
        assert found == {(tmp_path / "link" / name).resolve() for name in names}
    fill(sheet, ["red", "green", "red"])
    done = foresift_command(
        "train", "train", sheet, "--views", "color", "-o", tmp_path / "2", cwd=picture_model
    )
    assert done.returncode == 0 and "learned from 63 items" in done.stdout


def test_the_sheet_keeps_groups_and_boxes(picture_model, tmp_path):
    model, random = foresift.load(picture_model / "m.sift"), np.random.default_rng(7)
    halves = {
        site: [fabric.pixels(colour, random) for colour in fabric.COLOURS.values()][:2] for site in "ab"
    }
    for site, pair in halves.items():
        fabric.save_picture(tmp_path / "new" / site / "0.png", np.hstack(pair))
    write_review_sheet(model, tmp_path / "new", tmp_path / "folders.csv", folders="group")
    assert {row["path"]: row["group"] for row in read_csv(tmp_path / "folders.csv")} == {
        "new/a/0.png": "a",
        "new/b/0.png": "b",
    }
    rows = [[f"new/{site}/0.png", site, x, 0, 48, 48] for site in "ab" for x in (0, 48)]
    boxes = write_csv(tmp_path / "boxes.csv", [["path", "Where", "x", "y", "width", "height"], *rows])
    write_review_sheet(model, boxes, sheet := tmp_path / "sheet.csv", columns={"group": "Where"})
    listed = read_csv(sheet)
    for row in listed:
        with Image.open(tmp_path / row["look_at"]) as crop:
            assert np.abs(np.asarray(crop, float) - halves[row["group"]][float(row["x"]) > 0]).mean() < 4
    fill(sheet, ["green" if float(row["x"]) else "red" for row in listed])
    rows = [row | {"how": "random"} for row in read_csv(sheet)]
    result = model.evaluate(write_csv(sheet, [list(rows[0]), *(row.values() for row in rows)])).to_dict()
    assert (result["items"], result["accuracy"], set(result["groups"])) == (4, 1, {"a", "b"})


def test_photos_with_a_concept_among_their_keywords_are_passed_over(picture_model, tmp_path):
    photos = fabric.pictures(tmp_path / "new", 1, seed=9)
    for name, keyword in (("red", "Red"), ("blue", "holiday")):
        (photos / name / "0.png.xmp").write_text(
            '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
            '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/">'
            f"<dc:subject><rdf:Bag><rdf:li>{keyword}</rdf:li></rdf:Bag></dc:subject></rdf:Description></rdf:RDF>"
        )
    write_review_sheet(foresift.load(picture_model / "m.sift"), photos, tmp_path / "s.csv", keywords=True)
    assert {row["path"] for row in read_csv(tmp_path / "s.csv")} == {"new/blue/0.png", "new/green/0.png"}


def test_a_frame_is_cut_out_at_full_size(picture_model, tmp_path):
    random = np.random.default_rng(5)
    frames = [np.kron(fabric.pixels((60, 60, 200), random), np.ones((6, 6, 1), np.uint8)) for _ in range(6)]
    frames[3] = np.kron(fabric.pixels((200, 200, 60), random), np.ones((6, 6, 1), np.uint8))
    fabric.save_video(tmp_path / "clip.mkv", frames)
    model, sheet = foresift.load(picture_model / "m.sift"), tmp_path / "sheet.csv"
    write_review_sheet(model, tmp_path / "clip.mkv", sheet)
    listed = read_csv(sheet)
    assert "1.5" in {row["time"] for row in listed} and {row["group"] for row in listed} == {"clip.mkv"}
    for row in listed:
        with Image.open(tmp_path / row["path"]) as image:
            assert np.abs(np.asarray(image, float) - frames[round(2 * float(row["time"]))]).mean() < 4
    fill(sheet, ["blue"])
    assert foresift.train([picture_model / "train", sheet], views="color").trained.counts.sum() == 61


def test_a_long_sound_is_cut_into_windows_and_a_short_one_is_not(sound_model, tmp_path):
    random = np.random.default_rng(6)
    tones = [fabric.tone(pitch, random) for pitch in (300, 800, 2000, 5000)]
    fabric.save_sound(tmp_path / "new" / "long.wav", np.concatenate(tones[:3]))
    fabric.save_sound(tmp_path / "new" / "short.wav", tones[3])
    sheet = tmp_path / "sheet.csv"
    write_review_sheet(foresift.load(sound_model / "m.sift"), tmp_path / "new", sheet)
    paths = {row["time"]: row["path"] for row in read_csv(sheet)}
    assert paths.pop("") == "new/short.wav" and sorted(paths) == ["0.0", "1.0", "2.0"]
    for time, path in paths.items():
        assert decode_sound(str(tmp_path / path)).samples == pytest.approx(tones[int(float(time))], abs=1e-3)
    fill(sheet, ["low", "high"])
    assert foresift.train([sound_model / "train", sheet]).trained.counts.sum() == 26


def test_refusals_leave_everything_as_it_was(picture_model, tmp_path):
    model, photos = foresift.load(picture_model / "m.sift"), picture_model / "train"
    (tmp_path / "old.csv").write_text("path,label\na.jpg,hours of work\n")
    (tmp_path / "gone-excerpts").mkdir()
    for source, name, count, error, words in (
        (photos, "old.csv", 5, UsageError, "may hold someone's work"),
        (photos, "gone.csv", 5, UsageError, "earlier sheet"),
        (photos, "new.xlsx", 5, UsageError, "ends in .csv"),
        (photos, "new.csv", 0, UsageError, "1 to 2,000"),
        (tmp_path / "nowhere", "new.csv", 5, ForesiftError, "no file or folder"),
        (tmp_path / "gone-excerpts", "new.csv", 5, ForesiftError, "hold no items"),
    ):
        with pytest.raises(error, match=words):
            write_review_sheet(model, source, tmp_path / name, count=count)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gone-excerpts", "old.csv"]
    assert "hours of work" in (tmp_path / "old.csv").read_text()
    write_review_sheet(model, photos, tmp_path / "old.csv", count=5, overwrite=True)
    assert len(read_csv(tmp_path / "old.csv")) == 5
