"""The work folder loses nothing, and the server shows nothing but the folder."""

import csv
import io
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from label import rig
from samples import make_pictures

from foresift.errors import ForesiftError
from foresift.project.schema import read_project
from foresift.sources.labelled import read_labelled


def outline(page, *lines, status=200):
    concepts = [dict(zip(("path", "was", "description"), line, strict=False)) for line in lines]
    return page.post(
        "concepts", status, revision=page.get("state")["revision"], context="", concepts=concepts
    )


def test_other_commands_read_the_labels(page, work):
    one, two, three, four = page.cards("folder", 4)
    page.label([one], ["=1+1"])
    page.label([two], ["animal/fox", "007"])
    page.label([three], ["Animal"])
    page.label([four], [])
    examples = read_labelled(work / "labels.csv").examples
    assert {os.path.basename(each.item.content): set(each.labels) for each in examples} == {
        one["name"]: {("=1+1",)},
        two["name"]: {("animal", "fox"), ("007",)},
        three["name"]: {("animal",)},
    }
    assert rig.saved(work)[one["name"]] == "'=1+1"
    assert read_project(work / "project.yaml").concepts == {
        "=1+1": None,
        "animal": {"fox": None},
        "007": None,
    }
    assert four["id"] not in [card["id"] for card in page.cards("folder")]
    assert [card["id"] for card in page.cards("labelled")] == [three["id"], two["id"], one["id"]]
    assert page.cards("skipped") == [four | {"labels": []}]


def test_a_stale_tab_overwrites_nothing_and_a_repeat_is_harmless(page, work):
    first, second = cards = page.cards("folder", 2)
    assert page.label([first], ["fox"]) == page.label([first], ["fox"]) == []
    [refusal] = page.label(cards, ["empty"])
    assert (refusal["id"], refusal["labels"]) == (first["id"], ["fox"])
    assert rig.saved(work) == {first["name"]: "fox", second["name"]: "empty"}
    steps = [(["fox"], ["cat"]), (["cat"], None)]
    changes = [{"id": first["id"], "was": was, "labels": now, "how": "chosen"} for was, now in steps]
    assert page.post("labels", changes=changes) == page.post("labels", changes=changes) == {"refused": []}
    assert rig.saved(work) == {second["name"]: "empty"}


def test_edits_in_a_spreadsheet_are_kept(page, photos, work):
    first, second = page.cards("folder", 2)
    outline(page, ("Füchse",), ("cat",))
    table = f"Path;Label;Notes\r\n{photos / first['name']};Füchse;très flou\r\n../gone/a.jpg;cat;\r\n"
    (work / "labels.csv").write_bytes(table.encode("cp1252"))
    page.label([second], ["cat"])
    assert [(row["label"], row["Notes"]) for row in rig.read_rows(work)] == [
        ("Füchse", "très flou"),
        ("cat", ""),
        ("cat", ""),
    ]


@pytest.mark.parametrize("newline", ["\n", "\r"])
def test_comments_in_the_project_file_outlive_the_pages_changes(page, work, newline):
    (work / "project.yaml").write_text(
        "# Oak wood\nviews: [color]\nconcepts:\n  fox:  # mostly at night\n  # seen once\n  cat:\n"
        'descriptions: {fox: "the #1 fox"}\n# to do: owls\n',
        newline=newline,
    )
    for number in range(2):
        outline(page, ("fox", "fox", "the #1 fox"), (f"hen{number}",))
        lines = [line.strip() for line in (work / "project.yaml").read_text().splitlines()]
        comments = sorted(line for line in lines if line.startswith("#"))
        assert comments == ["# Oak wood", "# mostly at night", "# seen once", "# to do: owls"]
        assert lines[lines.index("# mostly at night") + 1] == "fox:" and f"hen{number}:" in lines
        assert read_project(work / "project.yaml").to_dict()["descriptions"]["fox"] == ["the #1 fox"]


def test_a_table_that_cannot_be_read_is_never_overwritten(page, work):
    [card] = page.cards("folder", 1)
    (work / "labels.csv").write_text(broken := "path,label,start\na.mp4,fox,soon\n")
    change = {"id": card["id"], "was": None, "labels": ["fox"], "how": "chosen"}
    assert "line 2" in page.post("labels", 500, changes=[change])["detail"]
    assert "line 2" in page.get("state")["problem"]
    assert (work / "labels.csv").read_text() == broken


def test_a_label_that_could_not_be_written_is_not_taken_for_saved(page, work, monkeypatch):
    first, second = page.cards("folder", 2)
    page.label([first], ["fox"])
    change = {"id": second["id"], "was": None, "labels": ["fox"], "how": "chosen"}

    def full(_descriptor):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "No space" in page.post("labels", 500, changes=[change])["detail"]
    assert page.get("state")["labelled"] == len(rig.saved(work)) == 1
    page.post("labels", changes=[change])
    assert len(rig.saved(work)) == 2


def test_labels_and_costs_follow_a_concept_that_moves(photos, work, tmp_path):
    (tmp_path / "p.yaml").write_text("concepts: [fox, vixen, hen, cat]\ncosts: {fox: {miss: 5}, cat: ignore}")
    with rig.opened(photos, work, project=tmp_path / "p.yaml") as page:
        first, second = page.cards("folder", 2)
        page.label([first], ["fox"])
        page.label([second], ["vixen"])
        assert "vixen" in outline(page, ("fox", "fox"), status=422)["detail"]
        outline(page, ("wild/red fox", "fox", "a fox; a cub"), ("wild/Red Fox", "vixen"), ("hen", "hen"))
        assert (
            "changed elsewhere"
            in page.post("concepts", 422, revision="old", context="", concepts=[])["detail"]
        )
    with rig.opened(photos, work, project=tmp_path / "p.yaml", concepts="hen,owl") as page:
        assert set(rig.saved(work).values()) == {"wild/red fox"}
        assert read_project(work / "project.yaml").to_dict() == {
            "concepts": {"wild": {"red fox": None}, "hen": None, "owl": None},
            "costs": {"wild/red fox": {"miss": 5}},
            "descriptions": {"wild/red fox": ["a fox", "a cub", "vixen"]},
            "views": ["color"],
        }


def test_existing_labels_are_taken_once_and_give_way_to_corrections(work, tmp_path):
    tree = make_pictures(tmp_path / "tree", each=2)
    with rig.opened(tree, work, labels=tree) as page:
        assert page.get("state")["labelled"] == 6
        card = page.cards("sample", 1)[0]
        assert card["labels"] == ["blue"]
        page.label([card], ["red"])
    with rig.opened(tree, work, labels=tree) as page:
        assert page.cards("sample", 1)[0]["labels"] == ["red"] and len(rig.read_rows(work)) == 6


def test_what_cannot_start_says_why(page, photos, work, tmp_path):
    (tmp_path / "none").mkdir()
    cases = {
        "Another `foresift label`": (photos, work, {}),
        "among the photos": (photos, photos / "work", {}),
        "holds no photos": (tmp_path / "none", tmp_path / "w", {}),
        "no folder": (tmp_path / "missing", tmp_path / "w", {}),
        "no view": (photos, tmp_path / "w", {"views": "clasic"}),
        "semicolon": (photos, tmp_path / "w", {"concepts": "a;b"}),
    }
    for message, (folder, path, start) in cases.items():
        with pytest.raises(ForesiftError, match=message), rig.opened(folder, path, **start):
            pass
    assert not (tmp_path / "w").exists()


@pytest.mark.parametrize("name", ["model.sift", "verdicts.jsonl"])
def test_a_model_or_results_of_the_users_are_not_replaced(photos, work, name):
    work.mkdir()
    (work / name).write_text("mine")
    with pytest.raises(ForesiftError, match=f"would replace .*{name}"), rig.opened(photos, work):
        pass
    assert {path.name: path.read_text() for path in work.iterdir()} == {name: "mine"}


def test_only_the_folders_own_files_are_served(photos, work, tmp_path):
    folder = rig.write_photos(tmp_path / "own", 3)
    (folder / "link.png").symlink_to(photos / "000-red.png")
    (folder / "linked").symlink_to(photos)
    (folder / "damaged.jpg").write_bytes(b"\xff\xd8\xff")
    with rig.opened(folder, work) as page:
        cards = {card["name"]: card["id"] for card in page.cards("sample")}
        assert list(cards) == ["000-red.png", "001-green.png", "002-blue.png", "damaged.jpg"]
        assert page.settled()["left_out"] == 92
        statuses = [page.client.get(f"/pictures/small/{id}").status_code for id in cards.values()]
        assert statuses == [200, 200, 200, 422]
        (folder / "000-red.png").unlink()
        (folder / "000-red.png").symlink_to(photos / "000-red.png")
        green = cards["001-green.png"]
        for id in (cards["000-red.png"], "0" * 20, "001-green.png", f"{green}_nan_", f"{green}_1"):
            assert page.client.get(f"/pictures/small/{id}").status_code == 404
        for path in ("/static/..%2Fapi.py", "/downloads/project.yaml", "/downloads/..%2Flabels.csv"):
            assert page.client.get(path).status_code == 404


def test_other_sites_and_other_folders_pages_are_kept_out(page):
    post = {"url": "/api/labels", "json": {"changes": []}}
    assert page.client.get("/api/state", headers={"Host": "other.example"}).status_code == 403
    assert page.client.post(**post, headers={"Origin": "http://other.example"}).status_code == 403
    assert page.client.post(**post, headers={"Foresift-Work": "another"}).status_code == 409
    picture = page.client.get(f"/pictures/small/{page.cards('folder', 1)[0]['id']}")
    assert picture.headers["cross-origin-resource-policy"] == "same-origin"
    assert "count" in page.post("cards", 422, list="folder", count=10**6)["detail"]


def test_the_work_moves_with_the_photos(tmp_path):
    with rig.opened(rig.write_photos(tmp_path / "a" / "photos", 6), tmp_path / "a" / "work") as page:
        page.label(cards := page.cards("sample", 2), ["fox"])
    shutil.move(tmp_path / "a", tmp_path / "b")
    with rig.opened(tmp_path / "b" / "photos", tmp_path / "b" / "work") as page:
        assert page.cards("sample", 2) == [card | {"labels": ["fox"]} for card in cards]


def test_an_older_copy_loses_no_label_even_while_the_page_is_closed(photos, work):
    sheet = work / "labels.csv"
    with rig.opened(photos, work) as page:
        cards = page.cards("folder", 8)
        page.label(cards[:4], ["fox"])
        header, *rows = sheet.read_text().splitlines()
        page.label(cards[4:], ["deer"])
        page.label([cards[3] | {"labels": ["fox"]}], ["deer"])
        outline(page, ("vixen", "fox"), ("deer", "deer"))
    # The editor's copy has a correction and a note, and lacks a row that was deleted.
    edited = [f"{header},note", rows[0].replace("fox", "deer"), f"{rows[2]},blurred", rows[3]]
    expected = dict(
        zip((card["name"] for card in cards), ["deer", None, "vixen", *["deer"] * 5], strict=True)
    )
    del expected[cards[1]["name"]]
    sheet.write_text("\n".join(edited))
    with rig.opened(photos, work) as page:
        assert rig.saved(work) == expected and rig.read_rows(work)[1]["note"] == "blurred"
        page.label([cards[0] | {"labels": ["deer"]}], ["vixen"])
        sheet.write_text("\n".join(edited))  # The editor saves again.
        assert page.get("state")["rescued"] and rig.saved(work) == expected | {cards[0]["name"]: "vixen"}


def downloaded(page):
    table = page.client.get("/downloads/results.csv").raise_for_status().content.decode("utf-8-sig")
    return {Path(row["id"]).name: row for row in csv.DictReader(io.StringIO(table))}


def test_a_released_work_folder_opens_whole_wherever_it_is_moved(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/format-2/work.tar.gz") as archive:
        archive.extractall(tmp_path / "a", filter="data")
    before = {
        name: (tmp_path / "a/work" / name).read_bytes()
        for name in ("labels.csv", "project.yaml", "model.sift")
    }
    for home in (tmp_path / "a", tmp_path / "b"):
        shutil.move(tmp_path / "a", home)
        with rig.opened(home / "photos", home / "work") as page:
            state = page.settled()
            assert (state["labelled"], state["finish"]["changed"]) == (32, ["labels"])
            assert [each["key"] for each in state["concepts"]] == [None, "1", "2", "3"]
            assert page.get("figures")["checks"] == 4 and len(page.cards("skipped")) == 1
            assert page.results()["statuses"] == {"labelled": 32, "ignored": 16}
            rows = downloaded(page)
            assert all(Path(row["id"]).is_relative_to(home) for row in rows.values())
            assert {name: row["label"] or "blue" for name, row in rows.items()} == {
                path.name: rig.truth_of(path) for path in (home / "photos").iterdir()
            }
            assert {name: (home / "work" / name).read_bytes() for name in before} == before
            card = page.results(status="ignored")["cards"][-1]
            page.label([card], ["green"])
            assert downloaded(page)[card["name"]]["label"] == "green"
            page.post(
                "labels", changes=[{"id": card["id"], "was": ["green"], "labels": None, "how": "chosen"}]
            )
