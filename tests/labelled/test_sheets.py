import json
import wave
from dataclasses import replace
from pathlib import Path

import pytest
from labelled_data import files, groups, labels, photos, to_test, to_train, write
from PIL import Image

from foresift.errors import ForesiftError
from foresift.sources.item import Part
from foresift.sources.kinds import PICTURES, SOUND, Reading
from foresift.sources.labelled import read_labelled
from foresift.sources.layout import Layout
from foresift.sources.tables.table import open_table
from foresift.views.view import PlainView


@pytest.fixture
def pictures():
    photos("images/17.jpg", "images/4.JPG")
    write("notes/17.txt", "")


@pytest.mark.usefixtures("pictures")
@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("file_name,class\nimages/17.jpg,fox\nimages/4.JPG,owl", {}),
        ("Survey,2024\nFilename,Species\n17.jpg,fox\n4.jpg,owl", {}),
        (
            "File,RelativePath,DeleteFlag,Label,Count\n17.jpg,images,false,fox,1\n4.JPG,images\\,false,owl,2",
            {},
        ),
        ("image_id,label\n17,fox\n4,owl", {}),
        ("id,count,category\n17,1,fox\n4,2,owl", {}),
        ("Bild;label\n17.jpg;fox\n4.JPG;owl", {}),
        ("images/17.jpg,fox\nimages/4.JPG,owl", {}),
        ("fox\t17.jpg\nowl\t4.JPG", {}),
        ("17,fox\n4,owl", {}),
        ("image,fox,owl\n17.jpg,1,0\n4.JPG,0,1", {}),
        ("image,fox,owl\n17.jpg,x,\n4.JPG,,X", {}),
        ("image,fox,owl,night\n17.jpg,1,0,1\n4.JPG,0,1,0", {"label": "fox,owl"}),
        ("Nr,Art,label\n17,fox,a\n4,owl,b", {"path": "nr", "label": "Art"}),
        ("path,label,split\n17,fox,train\n17,yak,test\n4,owl,val", {}),
    ],
)
def test_a_sheet_as_people_keep_it(text, columns):
    data = to_train(write("s.csv", text), columns=columns)
    assert [name.lower() for name in files(data)] == ["images/17.jpg", "images/4.jpg"]
    assert (labels(data), data.reading.kind) == (["fox", "owl"], PICTURES)


@pytest.mark.usefixtures("pictures")
@pytest.mark.parametrize(
    ("name", "columns"), [("Site", {}), ("camera_id", {}), ("seq_id", {}), ("Ort", {"group": "Ort"})]
)
def test_a_site_is_the_group(name, columns, caplog):
    assert groups(to_train(write("s.csv", f"path,label,{name}\n17,fox,N\n4,owl,S"), columns=columns)) == [
        "N",
        "S",
    ]
    assert f"= {name!r}" in caplog.text


@pytest.mark.usefixtures("pictures")
def test_letter_case_does_not_split_a_site():
    assert groups(to_train(write("s.csv", "path,label,site\n17,fox,North\n4,owl,north"))) == ["North"] * 2


@pytest.mark.usefixtures("pictures")
@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("image_id,count,label\n5,1,fox\n6,2,owl", {}, "seems to list files.*--column id=image_id"),
        ("path,class,species\n17,mammal,fox", {}, "--column label=class"),
        ("path,label,Site\n17,fox,N", {"group": "Sit"}, "no column 'Sit'"),
        ("path,label,Art\n17,a,fox", {"label": "Atr"}, "no column 'Atr'"),
        ("path,label\n17,fox", {"gruop": "x"}, "nearest valid name is 'group'"),
        ("file,label,a,b,c,d,e\n17.jpg,fox,.1,.2,.3,.4,.5", {}, "--column path=file.*--column id=file"),
        ("path,fox,owl\n17,1,0\n4,2,1", {"label": "fox,owl"}, "row 3, column 'fox': '2' is neither"),
        ("mass,fox,owl\n1.5,1,0\n2.5,0,1", {}, "--column label=fox,owl"),
    ],
)
def test_a_sheet_that_is_not_plain_stops_with_the_option(text, columns, message):
    with pytest.raises(ForesiftError, match=message):
        to_train(write("s.csv", text), columns=columns)


def test_two_folders_with_the_same_names_are_not_guessed_between():
    photos("train/1.jpg", "test/1.jpg")
    text = "file,label\n1.jpg,fox"
    assert files(to_train(write("train_labels.csv", text))) == ["train/1.jpg"]
    with pytest.raises(ForesiftError, match="--column folder=test"):
        to_train(write("s.csv", text))
    assert files(to_train("s.csv", columns={"folder": "test"})) == ["test/1.jpg"]


@pytest.mark.usefixtures("pictures")
def test_several_labels_in_a_row():
    write(
        "s.csv", 'path,label\n17,fox; owl\n17,owl;fox;\n4,"fox, owl"\n4,bird/wren; bird\n4,bird/rook\n4,a;b'
    )
    assert labels(to_train("s.csv")) == ["fox; owl"] * 3 + ["bird/wren", "bird/rook", "a; b"]
    assert labels(to_train("s.csv", concepts=["fox", "owl", "a;b", {"bird": ["wren", "rook"]}]))[-1] == "a;b"
    assert labels(to_train("s.csv", several_labels=False)) == ["fox, owl", "bird/rook"]
    write("deep.csv", "path,label\n17,bird/wren;bird/rook")
    assert labels(to_train("deep.csv", concepts=[{"bird": ["wren", "rook"]}])) == ["bird/rook; bird/wren"]
    write("long.csv", "path,label\n17,fox\n17,owl\n4,owl")
    assert labels(to_train("long.csv", several_labels=True)) == ["fox; owl", "owl"]
    write("hot.csv", "path,fox,owl\n17,1,1\n4,0,0\n4,,")
    assert labels(to_train("hot.csv", concepts=["fox", "owl"])) == ["fox; owl", "background"]


@pytest.mark.usefixtures("pictures")
def test_na_is_a_missing_label_unless_it_is_meant(caplog):
    write("s.csv", "path,label\n17,fox\n4,NA\n4,owl\n4,#N/A")
    assert labels(to_train("s.csv")) == ["fox", "owl"]
    assert "'NA', '#N/A' is likely a missing label" in caplog.text
    assert labels(to_train("s.csv", concepts=["fox", "owl", "NA"])) == ["fox", "NA", "owl"]
    assert labels(to_train(write("s.csv", "path,label\n17,EU\n4,NA\n4,AS"))) == ["EU", "NA", "AS"]


@pytest.mark.usefixtures("pictures")
def test_a_projects_columns_do_not_stand_in_the_way_of_a_review_sheet():
    keys = {"columns": {"path": "Nr", "label": "Art"}}
    data = to_train(write("a.csv", "Nr,Art\n17,fox"), write("b.csv", "path,label\n4,owl"), **keys)
    assert labels(data) == ["fox", "owl"]
    assert labels(to_test("b.csv", data, **keys)) == ["owl"]


def test_the_rows_of_several_tables_can_be_told_apart():
    with open_table(write("a.csv", "id,x\n,1\nmine,2"), layout=Layout(name_tables=True)) as table:
        assert [row.item.id for row in table.features()] == ["a.csv#1", "mine"]


def recording(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with wave.open(path, "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(1600))


def spans(path):
    found = read_labelled(path)
    assert found.kind is SOUND
    return [
        (Path(e.item.content).stem, e.item.part.time, e.item.part.end, *e.labels[0]) for e in found.examples
    ]


RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tAnnotation\n"
AUDACITY = "1.500000\t2.250000\tbarn owl\n\\\t400.000000\t900.000000\n61.000000\t61.000000\twren\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.csv", "path,start,end,label\ndawn.wav,1.5,2.25,barn owl\ndawn.wav,61,,wren"),
        ("s.csv", "file;start_time;end_time;species\ndawn;1,5;2,250;barn owl\ndawn;1:01;0:01:01.0;wren"),
        ("dawn.txt", AUDACITY),
        ("dawn.txt", AUDACITY.replace(".", ",").replace("\n", "\r\n")),
        (
            "dawn.Table.1.selections.txt",
            RAVEN
            + "1\tWaveform 1\t1\t1.5\t2.25\t400\t900\tbarn owl\n1\tSpectrogram 1\t1\t1.5\t2.25\t400\t900\tbarn owl\n"
            "2\tSpectrogram 1\t1\t61\t61\t400\t900\twren\n",
        ),
        (
            "all.selections.txt",
            "Selection\tBegin Time (s)\tEnd Time (s)\tBegin File\tFile Offset (s)\tSpecies\n"
            "1\t101.5\t102.25\tdawn.wav\t1.5\tbarn owl\n2\t161\t161\tdawn.wav\t61\twren\n",
        ),
    ],
)
def test_spans(name, text):
    recording("dawn.wav")
    assert spans(write(name, text)) == [("dawn", 1.5, 2.25, "barn owl"), ("dawn", 61, 61, "wren")]


def test_a_folder_of_recordings_with_their_tracks(caplog):
    for name in ("dawn", "noon", "night"):
        recording(f"d/audio/{name}.wav")
    write("d/tracks/dawn.txt", AUDACITY)
    write("d/audio/noon.Table.1.selections.txt", RAVEN)
    write("d/audio/night.txt", "Recorded in the rain.\n")
    assert spans("d") == [
        ("dawn", 1.5, 2.25, "barn owl"),
        ("dawn", 61, 61, "wren"),
        ("noon", None, None, "background"),
    ]
    assert "night.wav" in caplog.text
    assert spans("d/tracks/dawn.txt") == spans("d")[:2]
    with pytest.raises(ForesiftError, match="there is no file dusk"):
        read_labelled(write("d/dusk.txt", AUDACITY))


COCO = {
    "images": [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "b.jpg"}],
    "categories": [{"id": 1, "name": "fox"}, {"id": 2, "name": "person"}, {"id": 3, "name": "empty"}],
    "annotations": [
        {"image_id": 7, "category_id": 1, "bbox": [20, 10, 40, 50]},
        {"image_id": 8, "category_id": 3},
        {"image_id": 7, "category_id": 2, "bbox": [0, 0, 9, 9], "score": 0.1},
        {"image_id": 7, "category_id": 2, "bbox": [100, 50, 100, 25]},
    ],
}
MEGADETECTOR = {
    "images": [
        {
            "file": "a.jpg",
            "detections": [
                {"category": "1", "conf": 0.9, "bbox": [0.1, 0.1, 0.2, 0.5], "classifications": [["5", 0.8]]},
                {"category": "2", "conf": 0.1, "bbox": [0, 0, 0.1, 0.1]},
                {"category": "2", "conf": 0.2, "bbox": [0.5, 0.5, 0.5, 0.25]},
            ],
        },
        {"file": "b.jpg", "detections": []},
    ],
    "detection_categories": {"1": "animal", "2": "person"},
    "classification_categories": {"5": "fox"},
}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "s.csv",
            "path,label,x,y,width,height\na.jpg,fox,20,10,40,50\na.jpg,person,100,50,100,25\nb.jpg,empty,,,,",
        ),
        (
            "s.csv",
            "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,fox,20,10,60,60\n"
            "a.jpg,200,100,person,100,50,200,75\nb.jpg,8,6,empty",
        ),
        ("s.json", json.dumps(COCO)),
        ("s.json", json.dumps(MEGADETECTOR, indent=1)),
    ],
    ids=["table", "corners", "coco", "megadetector"],
)
def test_boxes(name, text):
    turned = Image.Exif()
    turned[274] = 6
    photos("a.jpg", size=(100, 200), exif=turned)
    photos("b.jpg")
    data = to_train(write(name, text))
    parts = [Part(box=(20, 10, 40, 50)), Part(box=(100, 50, 100, 25)), Part()]
    assert (labels(data), groups(data)) == (["fox", "person", "empty"], ["a.jpg", "a.jpg", None])
    assert [example.item.part for example in data.examples] == parts
    assert [item.part for item in Reading(PICTURES).items(name)] == parts


@pytest.mark.parametrize(
    "row", ['a.jpg,"1,025",0.5,3,4', "a.jpg;1.025,0;0,500;3;4", "a.jpg\t1 025\t0.500\t3\t4"]
)
def test_pixels_with_a_thousands_mark(row):
    photos("a.jpg")
    [item] = Reading(PICTURES).items(
        write("s.csv", f"{row[5].join(['path', 'x', 'y', 'width', 'height'])}\n{row}")
    )
    assert item.part.box == (1025, 0.5, 3, 4)


def test_the_least_confidence_chooses_the_detections():
    photos("a.jpg", "b.jpg")
    items = PICTURES.entries(write("s.json", json.dumps(MEGADETECTOR)), Layout(min_confidence=0.5))
    assert [(item.id, item.origin.detection) for item in items] == [("a.jpg", (0, 0)), ("b.jpg", (1, None))]
    with pytest.raises(ForesiftError, match="cut short"):
        to_train(write("s.json", json.dumps(MEGADETECTOR)[:-9]))
    with pytest.raises(ForesiftError, match="'file' is missing"):
        to_train(write("s.json", '{"images": [{}]}'))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,x,y,width,height\na.jpg,1,2,,4", "row 2: 'width' is ''"),
        ("path,x,y,width,height\na.jpg,.1,.2,.3,.4", "fractions"),
        ("path,x,y,width,height\na.jpg,.8,.5,.3,.2", "fractions"),
        ("path,start,end\na.wav,5,2", "runs from 5 to 2"),
    ],
)
def test_a_bad_part_is_an_error_item(text, message):
    photos("a.jpg")
    recording("a.wav")
    [item] = Reading(PICTURES).items(write("s.csv", text))
    assert message in item.error


def test_each_box_gets_its_own_crop_in_the_sheets_order(caplog):
    for name, left, right in (("a.png", 10, 20), ("b.png", 30, 40)):
        picture = Image.new("L", (80, 40), left)
        picture.paste(right, (40, 0, 80, 40))
        picture.save(name)
    rows = ["a.png,p,45", "b.png,q,5", "a.png,r,500", "a.png,s,5", "b.png,t,45"]
    write("s.csv", "path,label,x,y,width,height\n" + "".join(f"{row},5,30,30\n" for row in rows))
    grey = PlainView("grey", PICTURES, "grey", 0.0, lambda picture: [picture.image.getpixel((15, 15))[0]], 30)
    data = to_train("s.csv")
    data = replace(data, reading=replace(data.reading, size=30)).with_views([grey])
    assert dict(zip(labels(data), data.features["grey"][:, 0], strict=True)) == {
        "p": 20,
        "q": 30,
        "s": 10,
        "t": 40,
    }
    assert labels(data) == ["p", "q", "s", "t"]
    assert "s.csv, row 4" in caplog.text


@pytest.mark.parametrize(
    ("text", "picked"),
    [
        ("label,mass,how\nfox,1.5,random\nowl,2.5,queue\nowl,3.5,", [False, True, True]),
        ("label,mass,suggestion,reason\nfox,1.5,fox,unsure\nowl,2.5,fox,unsure", [True, True]),
        ("label,mass,how\nfox,1.5,random\nowl,2.5,trapped", [False, False]),
    ],
)
def test_only_the_random_checks_of_our_own_sheets_are_a_sample(text, picked):
    examples = read_labelled(write("s.csv", text)).examples
    assert [example.picked for example in examples] == picked
    assert examples[0].item.content.columns == ("mass",)
