import os
import shutil
import subprocess

import pytest
from labelled_data import files, groups, labels, photos, to_test, to_train, write

from foresift.errors import ForesiftError, UsageError
from foresift.sources.labelled.keywords import read_keywords
from foresift.sources.labelled.shots import shot_mates


def tree(folders):
    photos(*(f"d/{folder}/1.jpg" for folder in folders.split()))
    return "d"


@pytest.mark.parametrize(
    ("folders", "keys", "expected"),
    [
        ("N/deer N/fox S/deer S/fox", {}, "deer@N fox@N deer@S fox@S"),
        ("N/fox S/fox W/fox W/owl", {}, "fox@N fox@S fox@W owl@W"),
        ("A1/fox A1/owl B2/deer B2/fox", {}, "fox@A1 owl@A1 deer@B2 fox@B2"),
        ("StationA/fox StationB/owl", {}, "fox@StationA owl@StationB"),
        ("Site1/cam1/fox Site1/cam2/owl Site2/cam3/fox", {}, "fox@Site1 owl@Site1 fox@Site2"),
        ("all/N/deer all/N/fox all/S/deer all/S/fox", {}, "deer@N fox@N deer@S fox@S"),
        ("fox/site1 fox/site2 owl/site1", {}, "fox@site1 fox@site2 owl@site1"),
        ("fox/test fox/train owl/test owl/train", {}, "fox owl"),
        ("test/fox train/fox train/owl val/fox", {}, "fox owl fox"),
        ("Testing Training/fox Training/owl", {}, "fox owl"),
        ("test/Site3/fox train/Site1/fox train/Site2/owl", {}, "fox@Site1 owl@Site2"),
        ("cat/other cat/tabby dog/other dog/pug", {}, "cat/other cat/tabby dog/other dog/pug"),
        ("bird/crane bird/wren tool/crane tool/saw", {}, "bird/crane bird/wren tool/crane tool/saw"),
        ("bus/red car/red car/van train/steam", {}, "bus/red car/red car/van train/steam"),
        ("bus car train", {}, "bus car train"),
        ("animal/fox animal/owl", {}, "animal/fox animal/owl"),
        ("cat/a cat/b dog/a dog/b", {"folders": "label"}, "cat/a cat/b dog/a dog/b"),
        (
            "cat/a cat/b dog/a dog/b",
            {"concepts": {"cat": ["a", "b"], "dog": ["a", "b"]}},
            "cat/a cat/b dog/a dog/b",
        ),
        ("cat/a cat/b dog/a dog/b", {"concepts": ["cat", "dog"]}, "cat cat dog dog"),
        ("N/fox S/fox S/owl", {"concepts": ["fox", "owl"]}, "fox@N fox@S owl@S"),
        ("test/fox train/fox train/owl", {"concepts": ["fox", "owl"]}, "fox owl"),
        ("x/N/bird/owl y/S/fox", {"folders": "-/group/label"}, "bird/owl@N fox@S"),
        ("test/fox train/fox train/owl", {"folders": "-/label"}, "fox owl"),
        ("fox/2021 owl/2021", {"folders": "label/group"}, "fox@2021 owl@2021"),
    ],
)
def test_the_meaning_of_each_level_of_folders(folders, keys, expected):
    data = to_train(tree(folders), **keys)
    found = [
        f"{label}@{group}" if group else label
        for label, group in zip(labels(data), groups(data), strict=True)
    ]
    assert found == expected.split()


def test_only_the_test_split_is_tested_on(caplog):
    trained = to_train(tree("test/fox test/owl train/fox train/owl val/fox"))
    assert "test is kept out" in caplog.text
    assert (
        files(to_test("d", trained))
        == files(to_test("d/test", trained))
        == ["d/test/fox/1.jpg", "d/test/owl/1.jpg"]
    )


def test_later_data_need_not_have_the_projects_layout():
    photos("new/fox/1.jpg")
    trained = to_train(tree("N/fox S/owl"), folders="group/label")
    assert labels(to_test("new", trained, folders="group/label")) == ["fox"]


@pytest.mark.parametrize(
    ("folders", "keys", "message"),
    [
        ("fox/2021 fox/2022 owl/2021 owl/2022", {}, "--folders label/group"),
        ("test train", {}, "look like splits"),
        ("fox owl", {"folders": "group/label"}, "as deep as"),
        ("fox owl", {"folders": "site/label"}, "Write 'group' or '-'"),
        ("fox owl", {"keywords": True}, "no photo has"),
    ],
)
def test_folders_that_are_not_plain_stop_with_the_option(folders, keys, message):
    with pytest.raises(ForesiftError, match=message):
        to_train(tree(folders), **keys)


def test_a_still_its_clip_and_its_raw_file_are_one_shot():
    photos("d/fox/1.JPG", "d/fox/1.MOV", "d/fox/1.CR2", "d/fox/2.jpg", "d/fox/2.png", "d/owl/1.JPG")
    data = to_train("d")
    assert files(data) == ["d/fox/1.JPG", "d/fox/1.MOV", "d/fox/2.jpg", "d/fox/2.png", "d/owl/1.JPG"]
    assert [example.shot for example in data.examples] == [os.path.join("d", "fox", "1")] * 2 + [None] * 3
    assert shot_mates("d/fox/1.MOV") == ["d/fox/1.JPG", "d/fox/1.CR2"]


def xmp(*words, tag="lr:hierarchicalSubject"):
    entries = "".join(f"<rdf:li>{word}</rdf:li>" for word in words)
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:lr="http://ns.adobe.com/lightroom/1.0/" xmlns:dc="http://purl.org/dc/elements/1.1/">'
        f"<{tag}><rdf:Bag>{entries}</rdf:Bag></{tag}></rdf:Description></rdf:RDF></x:xmpmeta>"
    )


def test_keywords_give_the_species_and_folders_the_stations():
    photos("d/StationA/1.jpg", xmp=xmp("Species|Fox", "Sex|male").encode())
    photos("d/StationA/2.jpg", "d/StationB/3.jpg", xmp=xmp("Species|Deer").encode())
    photos("d/StationB/4.jpg", "d/StationB/5.jpg")
    write("d/StationA/2.jpg.xmp", xmp("Species|Bird|Owl", "Species|Fox"))
    write("d/StationB/4.xmp", xmp("Species|Fox"))
    with pytest.raises(ForesiftError, match=r"look like stations.*give --keywords"):
        to_train("d")
    data = to_train("d", keywords=True)
    assert labels(data) == ["Fox", "Bird/Owl; Fox", "Deer", "Fox"]
    assert groups(data) == ["StationA", "StationA", "StationB", "StationB"]
    assert labels(to_train("d", keywords=True, columns={"label": "sex"})) == ["male"]


def test_our_own_guesses_are_no_keywords():
    guesses = xmp("Bird|Wren", "deer").replace(
        "</rdf:Description>",
        "<dc:subject><rdf:Bag><rdf:li>Bird</rdf:li><rdf:li>Wren</rdf:li></rdf:Bag></dc:subject>"
        '<f:Added xmlns:f="urn:foresift:xmp/1.0/"><rdf:Bag><rdf:li>lr:hierarchicalSubject Bird|Wren</rdf:li>'
        "<rdf:li>dc:subject Wren</rdf:li></rdf:Bag></f:Added></rdf:Description>",
    )
    photos("a.jpg", "b.jpg")
    photos("copied.jpg", xmp=xmp("Bird|Wren").encode())
    write("a.jpg.xmp", guesses)
    write("b.xmp", xmp("fox"))
    for name in ("b.jpg.xmp", "copied.jpg.xmp"):
        write(name, guesses.replace("<rdf:li>deer</rdf:li>", ""))
    assert [read_keywords(f"{name}.jpg") for name in ("a", "b", "copied")] == [(("deer",),), (("fox",),), ()]


def test_flat_keywords_leave_out_what_is_no_concept():
    for number, words in enumerate([("fox", "survey", "night"), ("owl", "survey")]):
        photos(f"d/{number}.jpg", xmp=xmp(*words, tag="dc:subject").encode())
    assert labels(to_train("d", keywords=True)) == ["fox; night", "owl"]
    assert labels(to_train("d", keywords=True, concepts=["fox", "owl"])) == ["fox", "owl"]


@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool")
@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (["-IPTC:Keywords=Mésange", "-IPTC:Keywords=fox"], (("Mésange",), ("fox",))),
        (["-charset", "iptc=UTF8", "-IPTC:Keywords=Mésange"], (("Mésange",),)),
        (
            ["-TagsList=Bird/Owl", "-Subject=Owl", "-Subject=Bird", "-Subject=fox"],
            (("Bird", "Owl"), ("fox",)),
        ),
    ],
)
def test_keywords_as_exiftool_writes_them(tags, expected):
    photos("a.jpg")
    subprocess.run(["exiftool", "-q", *tags, "a.jpg"], check=True)
    assert read_keywords("a.jpg") == expected


def test_a_folder_is_several_labels_only_if_its_parts_are_labels():
    photos("d/Owl/1.jpg", "d/Wren/1.jpg", "d/Owl,Wren/1.jpg", "d/Owl, barn/1.jpg")
    assert labels(to_train("d")) == ["Owl", "Owl, barn", "Owl; Wren", "Wren"]
    assert "Owl,Wren" in labels(to_train("d", several_labels=False))


def test_one_wren_does_not_make_every_bird_a_wren():
    photos(*(f"d/bird/{number}.jpg" for number in range(12)), "d/fox/1.jpg", "w.jpg")
    data = to_train("d", write("review.csv", "path,label\nw.jpg,bird/wren\n"))
    assert labels(data) == ["bird/other bird"] * 12 + ["fox", "bird/wren"]
    assert labels(to_test("d", data)) == labels(data)[:-1]


def test_a_few_unrefined_birds_stay_undecided():
    assert labels(to_train(tree("bird bird/owl bird/wren"))) == ["bird", "bird/owl", "bird/wren"]


def test_two_cranes_stay_apart():
    photos("more/machine/crane/1.jpg")
    trained = to_train(tree("bird/crane bird/wren fox"))
    assert labels(to_train("d", "more"))[-1] == labels(to_test("more", trained))[0] == "machine/crane"
    with pytest.raises(UsageError, match="'machine/crane' is not 'bird/crane'"):
        to_train("d", "more", concepts={"bird": ["crane", "wren"], "fox": None})


def test_test_data_may_have_concepts_that_the_model_lacks(caplog):
    trained = to_train(tree("bird/owl bird/wren badger"))
    photos("new/badgre/1.jpg", "new/bird/rook/1.jpg", "new/owl/1.jpg", "alien/yak/1.jpg")
    data = to_test("new", trained)
    assert labels(data) == ["badgre", "bird/rook", "bird/owl"]
    assert data.taxonomy.leaves == (*trained.taxonomy.leaves, ("badgre",), ("bird", "rook"))
    assert caplog.text.count("misspelling") == caplog.text.count("misspelling of 'badger'") == 1
    with pytest.raises(UsageError, match="no concept 'yak'"):
        to_test("alien", trained)


def test_a_folder_around_test_data_is_no_parent():
    photos("new/batch/owl/1.jpg", "new/batch/wren/1.jpg")
    assert labels(to_test("new", to_train(tree("bird/owl bird/wren fox")))) == ["bird/owl", "bird/wren"]
