"""From no labels to results, through the page's routes."""

import csv
import io
import json
import wave
import zipfile

import numpy as np
import pytest
from label import rig
from PIL import Image
from scipy.stats import binomtest
from stream.rig import scenes, write_video

import foresift
from foresift.model.verdict import Verdict
from foresift.project.schema import read_project
from foresift.review.corrections import Corrections, ResultRow
from foresift.review.labels import Label
from foresift.sources.item import Item
from foresift.sources.labelled import read_labelled


def settings(page, budget=None, **rules):
    return {"revision": page.get("state")["revision"], "rules": rules, "budget": budget}


@pytest.fixture
def taught(page):
    page.teach(12)
    return page


def test_clusters_are_named_and_then_concepts_are_suggested(page, work):
    assert not page.settled()["model"]["version"]
    clusters = [page.cards(group["list"]) for group in page.get("groups") if "title" not in group]
    colours = [{rig.truth_of(card["name"]) for card in cards} for cards in clusters]
    assert all(len(own) == 1 for own in colours) and len(set().union(*colours)) == 3
    for cards in clusters:
        page.label(cards[: len(cards) // 2 + 1], how="accepted")
    assert page.settled()["model"]["labels"] == len(rig.saved(work))
    groups = [group for group in page.get("groups") if "concept" in group]
    assert len(groups) == 3
    for group in groups:
        cards = page.cards(group["list"])
        assert {rig.truth_of(card["name"]) for card in cards} == {group["concept"]}
        assert len(cards) == group["count"] and not any(card["labels"] for card in cards)
    assert len(foresift.load(work / "model.sift").leaves) == 3


def test_only_random_checks_measure_and_they_teach_nothing(taught):
    assert taught.get("figures")["checks"] == 0
    queue, reserved = taught.cards("queue", 20), {card["id"] for card in taught.cards("random")}
    assert [bool(card.get("random")) for card in queue] == [False, False, True, False, False] * 4
    assert all((card["id"] in reserved) == (not card["guesses"]) for card in queue if card.get("random"))
    grouped = {card["id"] for group in taught.get("groups") for card in taught.cards(group["list"])}
    assert grouped and not grouped & reserved
    taught.label([queue[0] | {"random": True}])  # It was not drawn at random, whatever the page says.
    checks = taught.cards("random", 12)
    wrong = next(card for card in checks if "red" in card["name"])
    taught.label([card for card in checks if card != wrong])
    taught.label([wrong], ["green"])
    assert taught.settled()["model"]["labels"] == 37
    figures = taught.get("figures")
    low, high = binomtest(11, 12).proportion_ci(method="wilson")
    assert figures["right"] == pytest.approx({"value": 11 / 12, "low": low, "high": high})
    assert figures["cost"]["value"] == pytest.approx(2 / 12)
    red = next(each for each in figures["concepts"] if each["path"] == "red")
    reds = sum("red" in card["name"] for card in checks)
    assert (red["recall"]["value"], red["precision"]["value"]) == pytest.approx((1, (reds - 1) / reds))
    assert figures["trend"][-1] == pytest.approx(figures["right"] | {"labels": 37})


def test_a_slip_is_doubted_until_it_is_corrected(taught):
    slip = next(card for card in taught.cards("folder") if "red" in card["name"])
    taught.label([slip], ["blue"])
    taught.settled()
    [doubt] = taught.cards("doubts")
    assert (doubt["id"], doubt["labels"], doubt["guesses"][0][0]) == (slip["id"], ["blue"], "red")
    taught.label([doubt])
    assert taught.cards("doubts") == []


def test_settings_show_their_effect_and_are_saved_only_if_they_work(taught, work):
    taught.label(taught.cards("random"))
    effect = taught.effect(settings(taught, blue={"ignore": True}))
    assert all((card["status"] == "ignored") == ("blue" in card["name"]) for card in effect["examples"])
    assert (effect["figures"]["dropped"]["value"], effect["figures"]["lost"]["value"]) == (1, 0)
    for rules in (
        {"red": {"miss": -1}},
        {"pink": {"miss": 2}},
        {"red": {"recall": 1}},
        {"": {"ignore": True}},
    ):
        taught.post("settings", 422, **settings(taught, **rules))
    assert not read_project(work / "project.yaml").costs
    taught.post("settings", **settings(taught, blue={"ignore": True}, red={"miss": 5, "recall": 0.5}))
    stored = read_project(work / "project.yaml").to_dict()
    assert stored["costs"] == {"blue": {"ignore": True}, "red": {"miss": 5}}
    assert stored["targets"] == {"red": {"recall": 0.5}}
    assert taught.get("settings")["rules"]["red"]["recall"] == 0.5
    taught.post("settings", **(early := settings(taught, blue={"ignore": True}, red={"recall": 0.999})))
    effect = taught.effect(early)
    assert "can be promised" in effect["refusal"] and effect["figures"]["dropped"]["value"] == 1
    assert taught.settled()["model"]["version"]


def test_a_budget_is_tried_on_a_model_with_all_its_stages(photos, work, tmp_path):
    (tmp_path / "p.yaml").write_text("prices: {color: 10, pixels: 90}")
    with rig.opened(photos, work, project=tmp_path / "p.yaml", views="color,pixels") as page:
        page.label(page.cards("folder", 45))
        assert page.settled()["price"] == 100
        assert "first stage" in page.post("settings", 422, **settings(page, budget=5))["detail"]
        tried = settings(page, budget=30)
        effect = page.effect(tried)
        assert 10 <= effect["price"] <= 30
        assert all(card["given"] == [rig.truth_of(card["name"])] for card in effect["examples"])


def test_finishing_classifies_everything_and_a_persons_label_wins(photos, work):
    def exported(page):
        table = csv.DictReader(
            io.StringIO(page.client.get("/downloads/results.csv").content.decode("utf-8-sig"))
        )
        return [row for row in table if card["name"] in row["file"]]

    with rig.opened(photos, work, concepts="warm/red,green,blue") as page:
        for card in page.cards("folder", 40):
            page.label([card], [rig.truth_of(card["name"]).replace("red", "warm/red")])
        page.post("settings", **settings(page, blue={"ignore": True}))
        page.settled()
        page.post("finish")
        assert page.settled()["finish"]["changed"] == []
        assert page.results()["statuses"] == {"labelled": 60, "ignored": 30}
        warm = page.results(concept="warm")
        assert warm["total"] == 30 and all("red" in card["name"] for card in warm["cards"])
        card = next(card for card in warm["cards"] if not card["labels"])
        page.label([card], ["blue"])
        after = warm["cards"][warm["cards"].index(card) + 1]
        assert page.results(concept="warm", after=card["id"], count=1)["cards"] == [after]
        assert [row["status"] for row in exported(page)] == ["ignored"]
        assert page.settled()["finish"]["changed"] == ["labels"]
        model = page.client.get("/downloads/model.sift").content
        for name in page.get("state")["downloads"]:
            assert page.client.get(f"/downloads/{name}").status_code == 200
    verdicts = [json.loads(line) for line in (work / "verdicts.jsonl").read_text().splitlines()]
    assert [each["status"] for each in verdicts].count("ignored") == 31
    with rig.opened(photos, work) as page:
        assert page.results(status="ignored")["total"] == 31
        page.post("labels", changes=[{"id": card["id"], "was": ["blue"], "labels": None, "how": "chosen"}])
        assert [row["status"] for row in exported(page)] == ["labelled"]
        page.settled()
    assert (work / "model.sift").read_bytes() == model
    assert next(foresift.load(work / "model.sift").classify([photos / "001-green.png"])).labels == ["green"]


def test_a_concept_that_was_only_kept_is_not_shown_as_likely_and_a_label_keeps_its_sequence(row_model):
    (first, *_), last = row_model.trained.inner_concepts, row_model.leaves[-1]
    item, name = Item("photo"), row_model.taxonomy.name(last)
    kept = Verdict(
        "photo", concept=first[0], scores={name: 0.82}, levels={"/".join(last): 0.82}, sequence="burst"
    )
    corrections = Corrections(row_model, row_model.taxonomy, {"photo": Label(item, (last,), "chosen")})
    assert last[0] != first[0] and corrections.result(kept, item) == ResultRow(item, "unsure", (), last, 0.82)
    assert corrections.verdict(kept, item).sequence == "burst"


def test_costs_that_cannot_be_applied_are_named_and_suggestions_go_on(taught, work):
    with (work / "project.yaml").open("a") as project:
        project.write("costs:\n  default: ignore\n")
    problem = rig.wait_until(lambda: taught.get("state")["problem"])
    assert problem.endswith("ignored. Give at least one a cost.") and "costs" not in problem
    assert taught.cards("concept:red")


def test_frames_are_shown_and_labelled_as_pictures(work, tmp_path):
    (folder := tmp_path / "clips").mkdir()
    write_video(folder / "clip.mp4", scenes(["red", "blue"], 30))
    with rig.opened(folder, work) as page:
        page.settled()
        cards = sorted(page.cards("queue"), key=lambda card: card["time"])
        assert [card["time"] for card in cards] == [step / 2 for step in range(12)]
        for card, channel in ((cards[5], 0), (cards[6], 2)):
            picture = Image.open(io.BytesIO(page.client.get(f"/pictures/large/{card['id']}").content))
            assert np.mean(picture, axis=(0, 1)).argmax() == channel
        assert [each["time"] for each in page.get(f"neighbours/{cards[1]['id']}")] == [0, 0.5, 1, 1.5, 2, 2.5]
        page.label([cards[7]], ["blue"])
    [example] = read_labelled(work / "labels.csv").examples
    assert (example.item.time, example.labels) == (3.5, (("blue",),))


def test_sounds_are_drawn_played_and_exported(work, tmp_path):
    def write(name, pitches):
        seconds = np.arange(8000) / 8000
        tones = [np.sin(2 * np.pi * pitch * rng.uniform(0.9, 1.1) * seconds) for pitch in pitches]
        samples = np.concatenate(tones) + rng.normal(0, 0.1, 8000 * len(tones))
        with wave.open(str(folder / name), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes((9000 * samples).astype("<i2").tobytes())

    rng, folder = np.random.default_rng(0), tmp_path / "sounds"
    folder.mkdir()
    for number in range(24):
        write(f"{number}-{'low' if number % 2 else 'high'}.wav", [300 if number % 2 else 2000])
    write("long.wav", [300, 300, 2000, 2000])
    with rig.opened(folder, work, views=None) as page:
        assert page.settled()["sound"]
        cards = page.cards("queue")
        window = next(card for card in cards if card["time"] == 2)
        assert Image.open(io.BytesIO(page.client.get(f"/pictures/small/{window['id']}").content)).width == 480
        with wave.open(io.BytesIO(page.client.get(f"/sounds/{window['id']}").content)) as file:
            samples = np.frombuffer(file.readframes(10**6), "<i2")
            assert len(samples) == pytest.approx(file.getframerate(), rel=0.01)
        assert np.abs(np.fft.rfft(samples)).argmax() == pytest.approx(2000, rel=0.1)
        page.label([card for card in cards if card["time"] is None])
        page.label([window], ["high"])
        page.post("finish")
        page.settled()
        long = [card for card in page.results()["cards"] if card["name"] == "long.wav"]
        assert [(card["time"], card["given"]) for card in long if card["time"] % 1 == 0] == [
            (0, ["low"]), (1, ["low"]), (2, ["high"]), (3, ["high"])
        ]  # fmt: skip
        assert (
            len(zipfile.ZipFile(io.BytesIO(page.client.get("/downloads/raven.zip").content)).namelist()) == 25
        )
    assert {leaf[0] for leaf in foresift.load(work / "model.sift").leaves} == {"low", "high"}


def test_neighbours_end_where_the_sequence_does(work, tmp_path):
    (folder := tmp_path / "card").mkdir()
    for number, taken in enumerate(["10:00:00", "12:00:00", "12:00:02", "12:00:04", "15:00:00"]):
        exif = Image.Exif()
        exif.get_ifd(0x8769)[0x9003] = f"2024:05:01 {taken}"
        Image.new("RGB", (32, 32)).save(folder / f"{number}.jpg", exif=exif)
    with rig.opened(folder, work) as page:
        around = page.get(f"neighbours/{page.cards('sample')[1]['id']}")
    assert [card["name"] for card in around] == ["1.jpg", "2.jpg", "3.jpg"]
    assert around[1]["taken"] == "2024-05-01 12:00:02"
