"""Visits, deployments and Camtrap DP."""

from datetime import datetime, timedelta
from pathlib import Path

import pytest
from exports.camtrap_rules import valid_package
from exports.records import blank, placed, table, written
from hypothesis import given, settings
from hypothesis import strategies as st
from labelled_data import photos

from foresift import ForesiftError, UsageError, export
from foresift.sources.labelled import read_labelled

MAY = datetime(2024, 5, 1)
PLACES = "group,start,end,latitude,longitude,timezone\noak,2024-05-01,2024-05-21,51.5,-0.1,Europe/London\n"
PLACES += "elm,2024-05-01 12:00,2024-05-11 00:00,51.6,0.2,UTC+1\nash,2024-05-01,2024-05-06,51.7,0.3,UTC\n"


def at(minutes):
    return (MAY + timedelta(minutes=minutes)).isoformat()


@pytest.fixture
def survey():
    Path("places.csv").write_text(PLACES)
    size = {"size": [200, 100]}
    return written(
        placed("c/oak/1.jpg", "oak", at(600), "fox", subject=[50, 25, 100, 50], origin=size),
        blank("c/oak/2.jpg", path="c/oak/2.jpg", group="oak", taken=at(620)),
        placed("c/oak/3.jpg", "oak", at(625), "person"),
        placed("c/oak/4.jpg", "oak", at(640), "fox", stage=None),
        placed("c/oak/5.mp4", "oak", at(650), time=0),
        placed("c/oak/5.mp4", "oak", at(651), "fox", time=60),
        placed("c/oak/6.jpg", "oak", "2019-01-01T00:05:00", "fox"),
        placed("c/oak/7.jpg", "oak", None, "fox"),
        placed("c/elm/1.jpg", "elm", "2024-05-02T10:00:00+00:00", "truck"),
        placed("c/elm/2.jpg", "elm", at(3000), error="It is damaged.", status="error", stage=None),
        placed("c/elm/3.jpg", "elm", at(3001), concept="animal", levels={"animal": 0.9}),
        placed("c/elm/4.jpg", "elm", at(3002), unfamiliar=True, status="unfamiliar"),
    )


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.sampled_from(["fox", "owl"]), st.integers(0, 40)), max_size=30
    )
)
def test_a_visit_begins_where_the_species_has_been_away_for_the_gap(photos):
    """The oracle is camtrapR's rule with `lastRecord`: no earlier record of the species lies within the gap."""
    name = written(
        *(placed(f"{n}.jpg", group, at(10 * step), label) for n, (group, label, step) in enumerate(photos))
    )
    firsts = {
        (g, label, step)
        for g, label, step in photos
        if not any((g, label, step - back) in photos for back in (1, 2))
    }
    visits = table(export(name, "visits"))
    assert {(*row[:2], row[2].replace(" ", "T")) for row in visits.values.tolist()} == {
        (g, label, at(10 * step)) for g, label, step in firsts
    }
    assert len(visits) == len(firsts) and sum(map(int, visits["photos"])) == len(photos)


def test_visits_get_effort_and_rates_and_what_has_no_place_is_named(survey, caplog):
    visits = table(export(survey, "visits", "visits.csv", deployments="places.csv"))
    assert visits[["group", "label", "start", "end", "photos", "trap_nights", "rate"]].values.tolist() == [
        ["elm", "truck", "2024-05-02 11:00:00", "2024-05-02 11:00:00", "1", "9.5", "10.526"],
        ["oak", "fox", "2019-01-01 00:05:00", "2019-01-01 00:05:00", "1", "20.0", "10.0"],
        ["oak", "fox", "2024-05-01 10:00:00", "2024-05-01 10:00:00", "1", "20.0", "10.0"],
        ["oak", "person", "2024-05-01 10:25:00", "2024-05-01 10:25:00", "1", "20.0", "5.0"],
        ["oak", "fox", "2024-05-01 10:40:00", "2024-05-01 10:51:00", "2", "20.0", "10.0"],
    ]
    assert ["ash", "fox", "0", "5.0", "0.0"] in table("visits-stations.csv").values.tolist()
    assert (
        "no visit: c/oak/7.jpg." in caplog.text and "no rate: c/oak/6.jpg (2019-01-01 00:05)." in caplog.text
    )


@pytest.mark.parametrize(
    "text",
    [
        "Survey 2024\n\nStation;Setup date;Retrieval date;Lat\nOAK;01.05.2024;21.05.2024;51,5\n;;;\n",
        "group,start,end\noak,5/1/2024,5/11/2024 12:00 PM\noak,5/11/2024 12:00 PM,5/21/2024\n",
        "deploymentID,locationName,deploymentStart,deploymentEnd\nd1,oak,2024-05-01T08:00:00+02:00,2024-05-21T06:00:00Z\n",
    ],
)
def test_deployments_as_people_save_them(survey, text):
    Path("places.csv").write_text(text)
    export(survey, "visits", "visits.csv", deployments="places.csv")
    assert table("visits-stations.csv").values.tolist()[0][1:] == ["fox", "2", "20.0", "10.0"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",timezone", ",notes", "row 2: it has no timezone"),
        ("51.5,-0.1", ",", "row 2: it has no latitude and no longitude"),
        ("51.6", "516", "row 3: its latitude is '516'"),
        ("UTC+1", "Mars", "its timezone is 'Mars'"),
        ("2024-05-21", "06/05/2024", "the day or the month may come first"),
        ("2024-05-21", "2023-05-21", "end lies before its start"),
        ("elm,", "yew,", "no row for these groups: elm"),
    ],
)
def test_what_a_package_lacks_is_asked_for_by_name(survey, old, new, message):
    Path("places.csv").write_text(PLACES.replace(old, new))
    with pytest.raises(ForesiftError, match=message):
        export(survey, "camtrap-dp", "package", deployments="places.csv")
    assert not list(Path().glob("package/*"))
    with pytest.raises(UsageError, match="latitude, longitude and timezone"):
        export(survey, "camtrap-dp")


def test_a_package_tells_what_was_seen_and_who_saw_it(survey, caplog):
    Path("about.yaml").write_text("project: {title: Oak wood}\nnames: {Fox: Vulpes vulpes}\n")
    package = export(survey, "camtrap-dp", deployments="places.csv", about="about.yaml")
    media, places = table(package / "media.csv"), table(package / "deployments.csv")
    seen = (
        table(package / "observations.csv")
        .merge(media, on=["mediaID", "deploymentID"], validate="1:1")
        .set_index("filePath")
    )
    assert seen[["observationType", "scientificName", "classificationMethod"]].T.to_dict("list") == {
        "c/oak/1.jpg": ["animal", "Vulpes vulpes", "machine"],
        "c/oak/2.jpg": ["blank", "", "machine"],
        "c/oak/3.jpg": ["human", "", "machine"],
        "c/oak/4.jpg": ["animal", "Vulpes vulpes", "human"],
        "c/oak/5.mp4": ["animal", "Vulpes vulpes", "machine"],
        "c/oak/6.jpg": ["animal", "Vulpes vulpes", "machine"],
        "c/elm/1.jpg": ["vehicle", "", "machine"],
        "c/elm/2.jpg": ["unclassified", "", ""],
        "c/elm/3.jpg": ["animal", "", "machine"],
        "c/elm/4.jpg": ["unknown", "", "machine"],
    }
    assert seen.loc["c/oak/1.jpg", "bboxX":"bboxHeight"].tolist() == ["0.25", "0.25", "0.5", "0.5"]
    assert seen.loc["c/oak/5.mp4", ["timestamp", "eventStart", "fileMediatype"]].tolist() == [
        "2024-05-01T10:50:00+01:00",
        "2024-05-01T10:51:00+01:00",
        "video/mp4",
    ]
    assert seen.loc["c/elm/1.jpg", "timestamp"] == "2024-05-02T11:00:00+01:00"
    assert places[["deploymentID", "longitude", "deploymentEnd", "timestampIssues"]].values.tolist()[0] == [
        "oak",
        "-0.1",
        "2024-05-21T23:59:59+01:00",
        "true",
    ]
    metadata = valid_package(package)
    assert (
        metadata["taxonomic"] == [{"scientificName": "Vulpes vulpes"}]
        and metadata["project"]["title"] == "Oak wood"
    )
    assert (
        "left out: c/oak/7.jpg." in caplog.text
        and "--about: contributors; project.samplingDesign." in caplog.text
    )
    again = export(survey, "camtrap-dp", "again", deployments=package / "deployments.csv", about="about.yaml")
    assert (again / "deployments.csv").read_bytes() == (package / "deployments.csv").read_bytes()


@pytest.mark.parametrize("folder", ["package", "far/away"])
def test_a_package_reads_back(survey, folder):
    photos(*(f"c/oak/{number}.jpg" for number in (1, 2, 3)), "c/elm/3.jpg", "c/elm/4.jpg", size=(200, 100))
    Path("about.yaml").write_text("names: {Fox: Vulpes vulpes}\n")
    export(survey, "camtrap-dp", folder, deployments="places.csv", about="about.yaml")
    found = [each for each in read_labelled(folder).examples if each.item.path]
    assert {(each.group, Path(each.item.path).name): each.labels for each in found} == {
        ("oak", "1.jpg"): (("fox",),),
        ("oak", "2.jpg"): (("empty",),),
        ("oak", "3.jpg"): (("person",),),
        ("elm", "3.jpg"): (("animal",),),
    }
    fox = next(each.item for each in found if each.labels == (("fox",),))
    assert (fox.part.box, fox.origin.taken.isoformat()) == ((50, 25, 100, 50), at(600))


@pytest.mark.parametrize("label", ["Others", "unknown", "bird/other", "bird/other bird"])
def test_a_catch_all_is_no_scientific_name(survey, label):
    package = export(written(placed("1.jpg", "oak", at(600), label)), "camtrap-dp", deployments="places.csv")
    seen = table(package / "observations.csv")
    assert seen[["scientificName", "observationTags"]].values.tolist() == [["", f"label:{label}"]]


def test_two_stations_that_both_have_a_sequence_1_share_no_event(survey):
    photos = (
        placed(f"{site}/1.jpg", site, at(900), "fox", origin={"sequence": "1"}) for site in ("oak", "elm")
    )
    package = export(written(*photos), "camtrap-dp", deployments="places.csv")
    assert table(package / "observations.csv")["eventID"].nunique() == 2
