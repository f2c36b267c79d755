"""Other programs' files. The columns and keys are those of each format's own documentation."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from labelled_data import photos, write
from PIL import Image
from sources.media import tone, write_video, write_wave

from foresift.errors import ForesiftError
from foresift.sources.kinds import PICTURES, SOUND, Reading
from foresift.sources.labelled import read_labelled
from foresift.sources.layout import Layout

BOX, FRACTIONS = (20, 10, 40, 50), [0.1, 0.1, 0.2, 0.5]
"""One box in a photo of 200 x 100."""


def pictures(*paths):
    photos(*paths, size=(200, 100))


def read(path, use="train", **columns):
    """Each example as its file, its labels, and its box or span if it has one."""
    found = []
    for example in read_labelled(path, layout=Layout(columns), use=use).examples:
        item, part = example.item, example.item.part
        about = item.error or item.path.replace(os.sep, "/"), "; ".join(map("/".join, example.labels))
        found.append((*about, *filter(None, [part.box, part.end and (part.time, part.end)])))
    return found


def origins(path, *names, kind=PICTURES):
    """These fields of what `run` gets, as text."""
    return [
        " ".join(str(getattr(item.origin, name)) for name in names) for item in Reading(kind).entries(path)
    ]


MEDIA = """mediaID,deploymentID,timestamp,filePath,fileName
m1,d1,2024-05-01T21:10:00+02:00,media/1.jpg,IMG_1.JPG
m2,d1,2024-05-01T21:10:02+02:00,https://example.org/assets/m2/file,2.jpg
m3,d2,2024-06-01T08:00:00+02:00,media/3.jpg,
m4,d3,2024-06-01T09:00:00Z,media/4.jpg,
m5,d3,2024-06-01T10:00:00Z,https://example.org/assets/m5/file,5.jpg
"""
OBSERVATIONS = """observationID,deploymentID,mediaID,eventID,eventStart,eventEnd,observationLevel,observationType,\
scientificName,bboxX,bboxY,bboxWidth,bboxHeight,classificationMethod
o1,d1,,e1,2024-05-01T19:10:00Z,2024-05-01T19:10:02Z,event,animal,Vulpes vulpes,,,,,human
o2,d1,m1,e1,2024-05-01T19:10:00Z,2024-05-01T19:10:00Z,media,animal,Vulpes vulpes,0.1,0.1,0.2,0.5,human
o3,d1,m2,e1,2024-05-01T19:10:02Z,2024-05-01T19:10:02Z,media,animal,Canis lupus,,,,,machine
o4,d2,m3,e2,2024-06-01T06:00:00Z,2024-06-01T06:00:00Z,media,blank,,,,,,machine
o5,d3,m4,e3,2024-06-01T09:00:00Z,2024-06-01T09:00:00Z,media,unclassified,,,,,,
o6,d3,m5,e4,2024-06-01T10:00:00Z,2024-06-01T10:00:00Z,media,human,Homo sapiens,,,,,human
"""


@pytest.mark.parametrize("given", ["p", "p/datapackage.json", "p/observations.csv"])
def test_a_camtrap_dp_package(given, caplog):
    pictures(*(f"p/media/{number}.jpg" for number in (1, 2, 3, 4)))
    write("p/media.csv", MEDIA)
    write("p/observations.csv", OBSERVATIONS)
    write("p/deployments.csv", "deploymentID,locationName\nd1,Brook\nd2,Brook\nd3,Ridge")
    resources = [{"name": name, "path": f"{name}.csv"} for name in ("deployments", "media", "observations")]
    write("p/datapackage.json", json.dumps({"resources": resources}))
    foxes = [("p/media/1.jpg", "Vulpes vulpes", BOX), ("p/media/2.jpg", "Vulpes vulpes")]
    assert read(given) == [*foxes, ("p/media/3.jpg", "blank")]
    assert "1 of its 5 files are not here" in caplog.text
    assert "1 of its labels are a program's guesses" in caplog.text
    assert origins("p/media.csv", "group", "sequence", "taken", "utc_offset") == [
        "Brook e1 2024-05-01 21:10:00 7200",
        "Brook e1 2024-05-01 21:10:02 7200",
        "Brook e2 2024-06-01 08:00:00 7200",
        "d3 e3 2024-06-01 09:00:00 0",
    ]
    assert read(given, ignore="bboxX,bboxY,bboxWidth,bboxHeight")[0] == foxes[0][:2]


def test_a_packages_folder_gives_its_files_their_stations_and_hides_no_others():
    pictures("p/media/1.jpg", "p/later/9.jpg", "3.jpg")
    resources = json.dumps({"resources": [{"name": "media", "path": "media.csv"}]})
    for folder, media in (
        ("p", MEDIA),
        ("bare", MEDIA.splitlines()[0] + f"\nm,d7,,{Path('3.jpg').absolute().as_uri()},"),
    ):
        write(f"{folder}/media.csv", media)
        write(f"{folder}/datapackage.json", resources)
    assert origins("p", "group", "taken") == ["later None", "d1 2024-05-01 21:10:00"]
    assert origins("bare", "group") == ["d7"]


def test_observations_without_their_media_are_no_features():
    with pytest.raises(ForesiftError, match=r"no media\.csv beside it"):
        read(write("observations.csv", OBSERVATIONS))


INSIGHTS = """project_id,deployment_id,image_id,filename,location,is_blank,genus,species,common_name,timestamp
1,CT1,a,IMG_1.JPG,gs://b/deployment/7/a.jpg,0,Alces,americanus,Moose,2024-05-01 21:10:00
1,CT1,a,IMG_1.JPG,gs://b/deployment/7/a.jpg,0,Vulpes,vulpes,Red Fox,2024-05-01 21:10:00
1,CT2,b,IMG_1.JPG,gs://b/deployment/8/b.jpg,0,Ursus,americanus,Black Bear,2024-05-02 21:10:00
1,CT2,c,IMG_2.JPG,gs://b/deployment/8/c.jpg,1,,,,2024-05-03 21:10:00
1,CT2,d,IMG_3.JPG,gs://b/deployment/8/d.jpg,0,No CV Result,No CV Result,No CV Result,2024-05-04 21:10:00
"""


@pytest.mark.parametrize(
    "files",
    [
        ["cards/CT1/DCIM/IMG_1.JPG", "cards/CT2/DCIM/IMG_1.JPG", "cards/CT2/DCIM/IMG_2.JPG", "CT2/IMG_3.JPG"],
        ["deployment/7/a.jpg", "deployment/8/b.jpg", "deployment/8/c.jpg", "deployment/8/d.jpg"],
    ],
)
def test_wildlife_insights(files):
    pictures(*files)
    write("images.csv", INSIGHTS)
    assert read("images.csv") == list(zip(files, ["Moose; Red Fox", "Black Bear", "Blank"], strict=False))
    binomials = ["Alces americanus; Vulpes vulpes", "Ursus americanus", "Blank"]
    assert [label for _, label in read("images.csv", label="species")] == binomials
    assert origins("images.csv", "group") == ["CT1", "CT2", "CT2", "CT2"]


def test_wildlife_insights_sequences_label_their_photos():
    pictures("a.jpg", "b.jpg")
    write(
        "images.csv",
        "deployment_id,image_id,sequence_id,location\nCT1,a,7,gs://b/a.jpg\nCT1,b,7,gs://b/b.jpg",
    )
    write(
        "sequences.csv", "deployment_id,sequence_id,wi_taxon_id,species,common_name\nCT1,7,x,vulpes,Red Fox"
    )
    assert read("sequences.csv") == read("images.csv") == [("a.jpg", "Red Fox"), ("b.jpg", "Red Fox")]


def test_another_cameras_photo_of_the_same_name_is_not_taken():
    pictures("moved/north/1.jpg", "moved/north/2.jpg", "moved/east/3.jpg", "moved/west/3.jpg")
    names = ["D:\\survey\\north\\1.JPG", "D:\\survey\\south\\2.JPG", "3.jpg"]
    write("md.json", json.dumps({"images": [{"file": name, "detections": []} for name in names]}))
    found, absent, unclear = (path for path, _ in read("md.json"))
    assert found == "moved/north/1.jpg"
    assert "there is no file D:\\survey\\south\\2.JPG" in absent
    assert f"could be {os.path.normpath('moved/east/3.jpg')}, " in unclear
    with pytest.raises(ForesiftError, match=r"none of its files is found.*--column folder="):
        read(write("else/md.json", json.dumps({"images": [{"file": "9.jpg"}]})))


@pytest.mark.parametrize(
    ("column", "cells"),
    [("Episode", ["23:1|2", "23:2|2", "24:1|2", "24:2|2"]), ("Sequence", ["1|2", "2|2"] * 2)],
)
def test_timelapse(column, cells):
    files = ["Site1\\IMG_1.JPG", "Site1\\IMG_2.JPG", "Site1\\IMG_3.JPG", "Site2\\IMG_1.JPG"]
    pictures(*(f"Images/{name}".replace("\\", "/") for name in files))
    rows = [
        f"survey,{name[6:]},Images\\{name[:5]}, 2024-05-01 21:10:0{at},false,true,{at == 2},{species},{cell}\n"
        for at, (name, species, cell) in enumerate(zip(files, ["fox", "fox", "", "deer"], cells, strict=True))
    ]
    header = f"RootFolder,File,RelativePath,DateTime,DeleteFlag,img_dark,img_empty,img_species,{column}\n"
    write("t.csv", header + "".join(rows))
    assert [label for _, label in read("t.csv")] == ["fox", "fox", "empty", "deer"]
    first, second, *others = origins("t.csv", "sequence")
    assert first == second and len({first, *others}) == 3
    assert origins("t.csv", "group", "taken")[2:] == [
        "Site1 2024-05-01 21:10:02",
        "Site2 2024-05-01 21:10:03",
    ]


def test_timelapse_without_a_species_asks_which_columns_are_labels():
    pictures("1.jpg", "2.jpg")
    write("t.csv", "File,RelativePath,DeleteFlag,Dark,Elk,Deer\n1.jpg,,true,false,3,0\n2.jpg,,false,true,0,1")
    with pytest.raises(ForesiftError, match="--column label=NAME"):
        read("t.csv")
    assert read("t.csv", label="Elk,Deer") == [("1.jpg", "Elk"), ("2.jpg", "Deer")]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("01/05/2024 21:10", "21/05/2024 08:00", "2024-05-01 21:10:00"),
        ("5/1/24 9:10:00 PM", "5/21/24 8:00:00 AM", "2024-05-01 21:10:00"),
        ("01.05.2024 21:10", "02.05.2024 08:00", "2024-05-01 21:10:00"),
        ("01-May-2024 21:10:00", "May 2, 2024 8:00", "2024-05-01 21:10:00"),
        ("45413.88194444", "", "2024-05-01 21:10:00"),
        ("01/05/2024 21:10", "02/05/2024 08:00", "None"),
        ("2024-05-01", "", "None"),
    ],
)
def test_times_as_a_spreadsheet_saves_them(first, second, expected, caplog):
    pictures("1.jpg", "2.jpg")
    write("t.csv", f"File;RelativePath;DateTime\n1.jpg;;{first}\n2.jpg;;{second}")
    assert origins("t.csv", "taken")[0] == expected
    assert ("the day or the month may come first" in caplog.text) == second.startswith("02/")


def taxon(name, ranks=";;;;"):
    return f"00000000-0000-4000-8000-000000000000;{ranks};{name}"


FOX = taxon("red fox", "mammalia;carnivora;canidae;vulpes;vulpes")
ANIMAL = {"category": "1", "label": "animal", "conf": 0.9, "bbox": FRACTIONS}
HUMAN = {"category": "2", "label": "human", "conf": 0.5, "bbox": [0, 0, 0.5, 0.5]}


@pytest.mark.parametrize(
    "first",
    [
        {"detections": [ANIMAL, HUMAN], "prediction": FOX},
        {"detections": [ANIMAL | {"processed_classification": {"class": FOX}}, HUMAN]},
    ],
)
def test_speciesnet(first):
    pictures("card/a.jpg", "card/b.jpg")
    blank = {"filepath": "/elsewhere/card/b.jpg", "detections": [ANIMAL | {"conf": 0.02}]}
    write("out/p.json", json.dumps({"predictions": [{"filepath": "card/a.jpg", **first}, blank]}))
    boxes = [("card/a.jpg", "red fox", BOX), ("card/a.jpg", "human", (0, 0, 100, 50))]
    assert read("out/p.json")[:2] == boxes
    assert read("out/p.json", folder="card")[2] == ("card/b.jpg", "blank")
    assert origins("out/p.json", "category") == ["animal", "person", "None"]
    write("s.csv", f"filepath,label\ncard/a.jpg,{FOX}\ncard/b.jpg,{taxon('blank')}")
    assert read("s.csv") == [("card/a.jpg", "red fox"), ("card/b.jpg", "blank")]


def test_megadetectors_boxes_on_a_video_are_cut_from_their_frames():
    write_video(
        "a.mp4", np.arange(20) / 10, picture=lambda time: np.full((100, 200, 3), 100 * time, np.uint8)
    )
    boxes = [ANIMAL | {"frame_number": number} for number in (3, 17)]
    write("md.json", json.dumps({"images": [{"file": "a.mp4", "frame_rate": 10, "detections": boxes}]}))
    items = list(Reading(PICTURES).items("md.json"))
    assert [(item.time, item.part.box, item.origin.detection) for item in items] == [
        (0.3, BOX, (0, 0)),
        (1.7, BOX, (0, 1)),
    ]
    assert [item.content.mean() for item in items] == pytest.approx([30, 170], abs=3)


def coco(path, name, width, height, box):
    images = [{"id": 1, "file_name": name, "width": width, "height": height}]
    notes = [{"image_id": 1, "category_id": 5, "bbox": box}]
    return write(
        path, json.dumps({"images": images, "annotations": notes, "categories": [{"id": 5, "name": "fox"}]})
    )


def test_cocos_own_layout_with_photos_at_half_the_size():
    for split in ("train2017", "test2017"):
        pictures(f"c/{split}/1.jpg")
        coco(f"c/annotations/instances_{split}.json", "1.jpg", 400, 200, [40, 20, 80, 100])
    assert read("c/annotations/instances_train2017.json") == read("c") == [("c/train2017/1.jpg", "fox", BOX)]
    assert read("c", "test") == [("c/test2017/1.jpg", "fox", BOX)]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_coco_box_on_a_photo_that_is_stored_on_its_side(orientation):
    image, exif = Image.new("L", (200, 100)), Image.Exif()
    image.paste(255, (20, 10, 60, 60))
    exif[274] = orientation
    image.save("a.png", exif=exif)
    reading = Reading(PICTURES)
    [crop] = reading.decode(list(reading.items(coco("c.json", "a.png", 200, 100, list(BOX)))))
    assert (crop.image.size, np.min(crop.image)) == ((50, 40), 255)


@pytest.mark.parametrize("layout", ["{split}/{what}", "{what}/{split}"])
@pytest.mark.parametrize(
    ("name", "names"), [("data.yaml", "names:\n  0: fox\n  1: no\n"), ("classes.txt", "fox\nno\n")]
)
def test_yolo(layout, name, names):
    lines = {"train": "0 .2 .35 .2 .5\n", "valid": "1 .1 .1 .3 .2 .2 .6\n", "test": ""}
    images = {split: f"y/{layout.format(split=split, what='images')}/a.jpg" for split in lines}
    for split, text in lines.items():
        pictures(images[split])
        write(f"y/{layout.format(split=split, what='labels')}/a.txt", text)
    write(f"y/{name}", names)
    assert read("y") == [(images["train"], "fox", BOX), (images["valid"], "no", BOX)]
    assert read("y", "test") == [(images["test"], "empty")]


def test_yolos_settings_may_list_the_splits(caplog):
    pictures("y/images/a.jpg", "y/images/b.jpg", "y/images/c.jpg")
    write("y/labels/a.txt", "0 .2 .35 .2 .5 .1 .1 2 .3 .3 2\n7 .5 .5 .1 .1")
    write("y/test.txt", "./images/c.jpg\n")
    write("y/data.yaml", "train: images\ntest: test.txt\nkpt_shape: [2, 3]\nnames: [fox]")
    box, background = read("y/data.yaml")
    assert (box, background) == (("y/images/a.jpg", "fox", BOX), ("y/images/b.jpg", "empty"))
    assert "a.txt, line 2: '7 .5 .5 .1 .1' is not" in caplog.text


def test_yolos_settings_may_lie_apart_from_its_pictures():
    pictures("y/images/a.jpg")
    write("y/labels/a.txt", "0 .2 .35 .2 .5")
    write("y/images/labels.cache", "no picture")
    [(path, *box)] = read(write("settings/y.yaml", "train: ../y/images\nnames: [fox]"))
    assert path.endswith("y/images/a.jpg") and box == ["fox", BOX]


def test_files_that_only_have_a_formats_name_leave_a_folder_ordinary():
    pictures("d/fox/1.jpg", "d/owl/1.jpg")
    for name, text in {
        "images.csv": "",
        "datapackage.json": '{\n"name": "d"}',
        "classes.txt": "fox\nowl",
    }.items():
        write(f"d/{name}", text)
    assert read("d") == [("d/fox/1.jpg", "fox"), ("d/owl/1.jpg", "owl")]


RECTANGLE = {"x": 10, "y": 10, "width": 20, "height": 50, "rotation": 0, "rectanglelabels": ["fox"]}
TURNED = RECTANGLE | {
    "x": 30,
    "width": 25,
    "height": 40,
    "rotation": 90,
    "original_width": 200,
    "original_height": 100,
}


@pytest.mark.parametrize(
    ("address", "cell", "expected"),
    [
        ("/data/upload/1/0a1b2c3d-my_fox.jpg", "fox", ("fox",)),
        ("/data/local-files/?d=photos/my%20fox.jpg", {"choices": ["fox", "deer"]}, ("fox; deer",)),
        ("s3://bucket/photos/my fox.jpg", [{"taxonomy": [["mammal", "fox"]]}], ("mammal/fox",)),
        ("photos/my fox.jpg", [RECTANGLE], ("fox", BOX)),
        ("photos/my fox.jpg", [TURNED], ("fox", BOX)),
    ],
)
def test_label_studio(address, cell, expected):
    pictures("photos/my fox.jpg")
    text = cell if isinstance(cell, str) else json.dumps(cell).replace('"', '""')
    write(
        "l.csv",
        "annotation_id,annotator,Art,created_at,id,image,lead_time,updated_at\n"
        f'2,2,"{text}",,1,{address},1.5,2024-05-02T10:00:00Z\n1,1,owl,,1,{address},2.5,2024-05-01T10:00:00Z\n',
    )
    write("min.json", json.dumps([{"id": 1, "annotation_id": 1, "image": address, "Art": cell}]))
    values = [{"choices": [cell]}] if isinstance(cell, str) else cell if isinstance(cell, list) else [cell]
    results = [{"from_name": "Art", "value": value} for value in values]
    write(
        "all.json", json.dumps([{"id": 1, "data": {"image": address}, "annotations": [{"result": results}]}])
    )
    assert read("l.csv") == read("min.json") == read("all.json") == [("photos/my fox.jpg", *expected)]


def recordings(*paths):
    for path in paths:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        write_wave(path, tone(0.1, 8000), 8000)


def test_a_raven_table_with_measurements_and_a_quotation_mark():
    recordings("d/dawn.wav")
    photos("d/dawn.png")
    write(
        "d/dawn.Table.1.selections.txt",
        "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tDelta Time (s)\t"
        "Delta Freq (Hz)\tAvg Power Density (dB FS/Hz)\tCall Type\tNotes\n"
        '1\tSpectrogram 1\t1\t1.5\t2.25\t400.5\t900.1\t0.75\t499.6\t-61.2\tsong\t"faint, or so\n'
        '2\tSpectrogram 1\t1\t3.5\t4.25\t400.5\t900.1\t0.75\t499.6\t-61.2\t"alarm, short"\t"a" or "b"\n',
    )
    expected = [("d/dawn.wav", "song", (1.5, 2.25)), ("d/dawn.wav", "alarm, short", (3.5, 4.25))]
    assert read("d/dawn.Table.1.selections.txt") == read("d") == expected
    with pytest.raises(ForesiftError, match="--column label=NAME"):
        read(
            write(
                "d/dawn.txt", "Selection\tBegin Time (s)\tEnd Time (s)\tClass\tSpecies\n1\t1\t2\tsong\towl\n"
            )
        )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "BirdNET_SelectionTable.txt",
            "Selection\tBegin Time (s)\tEnd Time (s)\tCommon Name\tSpecies Code\tBegin Path\tFile Offset (s)\n"
            "1\t63\t66\tTawny Owl\ttawowl1\tD:\\survey\\south\\rec.wav\t3\n",
        ),
        (
            "south/rec.BirdNET.results.csv",
            "Start (s),End (s),Scientific name,Common name,Confidence\n3.0,6.0,Strix aluco,Tawny Owl,0.11\n",
        ),
        (
            "BirdNET_RTable.csv",
            "filepath,start,end,scientific_name,common_name,confidence,lat,lon,week,overlap,sensitivity,min_conf\n"
            "/data/south/rec.flac,3.0,6.0,Strix aluco,Tawny Owl,0.9,1.5,2.5,-1,0.5,1.25,0.1\n",
        ),
        (
            "BirdNET_Kaleidoscope.csv",
            "INDIR,FOLDER,IN FILE,OFFSET,DURATION,scientific_name,common_name,confidence\n"
            "/data,south,rec.wav,3.0,3.0,Strix aluco,Tawny Owl,0.9\n",
        ),
        ("south/rec.BirdNET.results.txt", "3.0\t6.0\tStrix aluco, Tawny Owl\t0.9000\n"),
    ],
)
def test_birdnet(name, text):
    recordings("d/north/rec.wav", "d/south/rec.wav")
    assert read(write(f"d/{name}", text)) == [("d/south/rec.wav", "Tawny Owl", (3, 6))]
    assert origins(f"d/{name}", "path", kind=SOUND) == [os.path.normpath("d/south/rec.wav")]
    write(
        "d/north/rec.BirdNET.selection.table.txt",
        "Selection\tBegin Time (s)\tEnd Time (s)\tCommon Name\n1\t0\t3\tnocall\n",
    )
    assert read("d") == [("d/north/rec.wav", "background", (0, 3)), ("d/south/rec.wav", "Tawny Owl", (3, 6))]


@pytest.mark.parametrize("cell", ["https://example.org/{}.jpg?size=large", "gs://bucket/{}"])
def test_a_sheet_of_addresses_is_no_table_of_features(cell):
    rows = "".join(f"{cell.format(at)},fox,1.5,2.5,0.5,0.25,0.75\n" for at in range(3))
    with pytest.raises(ForesiftError, match="seems to list files"):
        read(write("s.csv", f"url,label,latitude,longitude,confidence,bboxX,bboxY\n{rows}"))
