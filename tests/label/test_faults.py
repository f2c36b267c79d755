"""Editing, deciding and narrow windows, in Chromium. Each test stands for a kind of fault."""

import csv
import io
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from label import rig
from label.rig import all_saved, names
from PIL import Image
from stream.rig import draw

from foresift.project.schema import read_project

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def taught(photos, work):
    with rig.served(photos, work, concepts="red,green,blue") as page:
        page.teach()
        yield page


def go(tab, screen):
    tab.get_by_role("link", name=screen, exact=True).click()


def concept(tab, number):
    return tab.get_by_label(f"Concept {number}", exact=True)


def keys(tab):
    tab.wait_for_selector("#palette .concept")
    return {
        each.get_attribute("title"): each.get_attribute("aria-keyshortcuts")
        for each in tab.locator("#palette .concept").all()
    }


def test_a_merge_asks_leaves_no_old_suggestion_and_can_be_undone(tab, taught, work):
    other, before = tab.context.new_page(), rig.saved(work)
    other.goto(taught.url)
    other.get_by_role("button", name=re.compile(r"^red \d")).click()
    expect(other.locator("h1")).to_have_text("Are these red?")
    [card] = taught.cards("concept:red", 1)

    tab.goto(f"{taught.url}#concepts")
    concept(tab, 1).fill("blue")
    expect(tab.locator(".remark").first).to_have_text("Merges with the other “blue”.")
    for answer in ("Cancel", "Merge"):
        assert rig.saved(work) == before
        tab.get_by_role("button", name="Save and go on").click()
        expect(tab.locator("#question")).to_contain_text("“red” (8 labels) and “blue” (8 labels) become one")
        tab.get_by_role("button", name=answer, exact=True).click()
    expect(tab.locator(".line")).to_have_count(2)
    assert "concept:red" not in [group["list"] for group in taught.get("groups")]
    expect(other.locator("h1")).not_to_contain_text("red")
    late = {"id": card["id"], "was": None, "labels": ["red"], "how": "accepted", "may_add": False}
    assert "renamed or removed" in taught.post("labels", changes=[late])["refused"][0]["reason"]
    assert Counter(rig.saved(work).values()) == {"blue": 16, "green": 8}
    assert keys(other) == {"blue": "3", "green": "2"}

    tab.get_by_role("button", name="Undo").click()
    expect(tab.locator(".line")).to_have_count(3)
    assert rig.saved(work) == before

    concept(tab, 1).fill("green")  # A swap, and a new concept in front.
    concept(tab, 2).fill("red")
    concept(tab, 1).press("Enter")
    concept(tab, 2).fill("amber")
    tab.get_by_role("button", name="Save and go on").click()
    tab.wait_for_selector(".screen.groups")
    assert all("red" in card["name"] for card in taught.cards("concept:green"))
    tab.reload()
    assert keys(tab) == {"green": "1", "amber": "4", "red": "2", "blue": "3"}


def test_hand_edits_lose_nothing_and_slips_are_named(tab, taught, work):
    sheet, project = work / "labels.csv", work / "project.yaml"
    opened = sheet.read_text()
    taught.label(taught.cards("folder", 5))
    tab.goto(f"{taught.url}#concepts")
    sheet.write_text(opened.replace("red,", "green,", 1))
    expect(tab.locator("#rescue")).to_contain_text("the 5 labels that changed here since are kept")
    assert len(rig.saved(work)) == 29 and next(iter(rig.saved(work).values())) == "green"
    tab.get_by_role("button", name="Use the file as it was saved").click()
    expect(tab.locator("#rescue")).to_be_hidden()
    assert len(rig.saved(work)) == 24

    good = {file: file.read_text() for file in (sheet, project)}
    for file, slip, words in (
        (
            sheet,
            good[sheet].replace("blue,", "bluee,", 1),
            "labels.csv, line 18: there is no concept 'bluee'",
        ),
        (
            sheet,
            good[sheet].replace(".png,red", ".pngred", 1),
            "labels.csv, line 3: there is no concept 'chosen'",
        ),
        (
            project,
            good[project] + "costs:\n  bleu: ignore\n",
            f"project.yaml, line {len(good[project].splitlines()) + 2}: the taxonomy has no concept 'bleu'",
        ),
    ):
        file.write_text(slip)
        expect(tab.locator("#alarm")).to_contain_text(words)
        assert {each: each.read_text() for each in good} == good | {file: slip}
        file.write_text(good[file])
    expect(tab.locator("#alarm")).to_be_hidden()

    concept(tab, 3).press("Enter")
    tab.keyboard.type("deer, r")
    project.write_text(good[project].replace("  blue:", "  blue:\n  pink:"))
    expect(tab.locator(".line")).to_have_count(5)
    tab.keyboard.type("oe\nN/A")
    expect(tab.locator(".remark:not(:empty)")).to_have_text(
        ["Becomes 2 concepts: “deer”, “roe”.", "Becomes “A” inside “N”."]
    )
    tab.get_by_role("button", name="Save and go on").click()
    tab.wait_for_selector(".screen.groups")
    assert set(read_project(project).concepts) == {"red", "green", "blue", "deer", "roe", "N", "pink"}


def test_decide_shows_the_present_settings_and_finish_keeps_its_word(tab, taught, work):
    def figures():
        expect(tab.locator(".effect:not([aria-busy]) .figure").first).to_be_visible()
        return tab.locator(".effect .figure").all_inner_texts()

    def labels_downloaded():
        table = taught.client.get("/downloads/results.csv").content.decode("utf-8-sig")
        return [row["label"] for row in csv.DictReader(io.StringIO(table))]

    tab.goto(f"{taught.url}#queue")
    tab.wait_for_selector(".answers .primary")
    tab.keyboard.press("Enter")
    all_saved(tab)
    go(tab, "Decide")
    first, labels = figures(), rig.saved(work)
    expect(tab.get_by_role("button", name="Undo")).to_be_disabled()
    tab.get_by_label("Ignore blue").check()
    assert len(figures()) == 4
    tab.keyboard.press("Control+z")
    expect(tab.get_by_label("Ignore blue")).not_to_be_checked()
    assert figures() == first and rig.saved(work) == labels and not read_project(work / "project.yaml").costs

    tab.get_by_label("Ignore blue").check()
    tab.get_by_label("Keep, in percent").fill("99")
    refusal = tab.inner_text(".effect:not([aria-busy]) .warning")
    assert read_project(work / "project.yaml").to_dict()["targets"] == {"wanted": {"recall": 0.99}}
    go(tab, "Finish")
    tab.get_by_role("button", name="Train and classify").click()
    told = tab.inner_text("p.bad:not(:empty)").removesuffix(" Open Decide")
    assert refusal.startswith(told) and "targets" not in told
    go(tab, "Open Decide")
    tab.get_by_label("Keep, in percent").fill("70")
    promised = re.search(r"be dropped\s+(\d+)", figures()[1])[1]
    expect(tab.locator(".effect .warning")).to_have_count(0)
    go(tab, "Finish")
    expect(tab.locator("p.bad:not(:empty)")).to_have_count(0)
    tab.get_by_role("button", name="Train and classify").click()
    expect(tab.get_by_role("button", name=re.compile("^Ignored"))).to_have_text(f"Ignored{promised}")

    expect(tab.locator(".pager")).to_contain_text("of 65")
    assert not set(names(tab)) & set(labels)
    shown = names(tab)
    tab.get_by_title(next(name for name in shown if "blue" not in name)).click()
    tab.keyboard.press("3")
    expect(tab.get_by_role("button", name=f"Ignored {int(promised) + 1}")).to_be_visible()
    tab.keyboard.press("PageDown")
    expect(tab.get_by_title(shown[0])).to_have_count(0)
    tab.keyboard.press("Control+z")
    expect(tab.get_by_role("button", name=f"Ignored {promised}")).to_be_visible()
    assert names(tab) == shown

    before = labels_downloaded()
    go(tab, "Concepts")
    concept(tab, 1).fill("scarlet")
    tab.get_by_role("button", name="Save and go on").click()
    tab.wait_for_selector(".screen.groups")
    rules = {"green": {"ignore": True}}
    taught.post("settings", revision=taught.get("state")["revision"], rules=rules)
    go(tab, "Finish")
    expect(tab.locator(".stale")).to_contain_text("These results are out of date")
    assert "red" in before and labels_downloaded() == [label.replace("red", "scarlet") for label in before]


def test_the_blanks_are_checked_until_a_promise_holds(tab, work, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for number, colour in enumerate(["red", "green", "blue"] * 30):  # Each has a scene of its own.
        scene = np.kron(np.random.default_rng(number).uniform(0.6, 1, (4, 6, 1)), np.ones((16, 16, 1)))
        Image.fromarray((scene * draw(colour, number)).astype(np.uint8)).save(
            photos / f"{number:03}-{colour}.png"
        )
    with rig.served(photos, work, concepts="red,green,blue") as page:
        page.teach()
        tab.goto(f"{page.url}#blanks")
        tab.get_by_label("The concept for blanks").select_option("blue")
        tab.get_by_role("button", name="Start").click()
        first = re.search(r"do not prove 95% yet. They prove (\d+)%", tab.inner_text(".blanks .warning"))[1]
        go(tab, "Check 20 photos")
        for number in range(1, 21):
            expect(tab.locator(".bar .hint")).to_contain_text(f"{number} of 20")
            tab.keyboard.press(
                str(["red", "green", "blue"].index(rig.truth_of(tab.inner_text(".about .name"))) + 1)
            )
        offer = tab.get_by_role("button", name="instead")
        proven = re.search(r"\d+", offer.inner_text())[0]
        assert proven > first and len(rig.saved(work)) == 44
        offer.click()
        expect(tab.locator(".blanks .good")).to_contain_text(f"at least {proven}% of what you want is kept")
        assert read_project(work / "project.yaml").targets["wanted"].recall == int(proven) / 100
        assert 20 < int(tab.inner_text(".figure b")) <= 30


def test_a_refusal_is_in_sight_and_no_link_leads_to_nothing(tab, taught):
    tab.set_viewport_size({"width": 400, "height": 420})
    tab.goto(f"{taught.url}#concepts")
    concept(tab, 1).fill("a;b")
    tab.get_by_role("button", name="Save and go on").click()
    expect(tab.locator(".submit .bad")).to_be_in_viewport()
    expect(concept(tab, 1)).to_have_attribute("aria-invalid", "true")
    expect(tab.locator("#saved")).to_have_text("Not saved")
    tab.get_by_role("button", name="Discard changes").click()

    go(tab, "Decide")
    tab.get_by_label("Ignore red").check()
    tab.get_by_label("Ignore green").check()
    tab.get_by_label("Ignore blue").check()
    expect(tab.locator("p.bad")).to_have_text("Not saved. Every leaf is ignored. Give at least one a cost.")

    taught.label(taught.cards("random"))
    go(tab, "Quality")
    expect(tab.get_by_text("Every random check has been done")).to_be_visible()
    expect(tab.get_by_role("link", name="Do random checks")).to_have_count(0)


def test_every_screen_fits_a_phone(tab, taught):
    tab.set_viewport_size({"width": 400, "height": 760})
    tab.goto(taught.url)
    ready = {
        "Concepts": ".line",
        "Quality": ".empty h2",
        "Blanks": "select",
        "Decide": ".figure",
        "Queue": ".answers",
        "Groups": ".tile",
    }
    for screen, sign in ready.items():
        go(tab, screen)
        tab.wait_for_selector(f"main {sign}")
        widths = tab.evaluate(
            "[document.documentElement, document.querySelector('main')].map(e => e.scrollWidth)"
        )
        assert max(widths) <= 400, screen
        if screen == "Queue":
            assert tab.eval_on_selector(
                ".answers bdi", "e => e.clientWidth > 15 && e.scrollWidth <= e.clientWidth"
            )
    tab.locator(".tile").first.dblclick()
    assert tab.locator("#viewer .frame").bounding_box()["width"] > 380
    tab.keyboard.press("Escape")
    few = len(names(tab))
    tab.set_viewport_size({"width": 1280, "height": 760})
    expect(tab.locator(".tile")).not_to_have_count(few)


def test_new_photos_appear_and_can_be_found_by_likeness(tab, photos, work, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "photos")
    with rig.served(folder, work, concepts="red,green,blue") as page:
        page.settled()
        tab.goto(page.url)
        tab.wait_for_selector(".tile")
        for number in range(8):
            Image.fromarray(draw((220, 210, 40), number)).save(folder / f"new{number}-yellow.png")
        tab.get_by_role("button", name="8 new files").click()
        new = {card["name"]: card["id"] for card in page.cards("folder") if "yellow" in card["name"]}
        tab.goto(f"{page.url}#groups/like:{next(iter(new.values()))}")
        expect(tab.locator("h1")).to_have_text("More like this")
        tab.wait_for_selector(".tile")
        assert set(names(tab)[: len(new)]) == set(new)
        for name in new:
            tab.get_by_title(name).click()
        tab.keyboard.type("yellow\n")
        all_saved(tab)
        assert rig.saved(work) == dict.fromkeys(new, "yellow")


def test_one_name_gives_suggestions_crops_a_search_and_a_place_for_the_rest(tab, work, tmp_path):
    from sklearn.datasets import load_sample_image

    (folder := tmp_path / "photos").mkdir()
    for shift in range(3):  # A small flower on a plain ground, and a pagoda too small to be cut.
        ground = Image.new("RGB", (800, 600), (110, 110, 100))
        ground.paste(
            Image.fromarray(load_sample_image("flower.jpg")[80:380, 160:460]).resize((130, 130)),
            (90, 100 * shift + 100),
        )
        ground.save(folder / f"{shift}-flower.jpg")
        Image.fromarray(load_sample_image("china.jpg")[:, 30 * shift :]).save(folder / f"{shift}-pagoda.jpg")

    def orange(selector):
        """The share of the picture that has the flower's colour, and of the box's."""
        content = tab.request.get(page.url + tab.get_attribute(selector, "src")).body()
        red, green, blue = np.asarray(Image.open(io.BytesIO(content)), int).transpose(2, 0, 1)
        return np.mean((red > 150) & (green < 170) & (blue < 110)), np.mean(
            (red > 230) & (green > 190) & (blue < 70)
        )

    with rig.served(folder, work, views="subject", concepts="flower") as page:
        page.settled()
        tab.goto(page.url)
        expect(tab.locator("h1")).to_have_text("Are these flower?")
        tab.wait_for_selector(".tile")
        assert set(map(rig.truth_of, names(tab))) == {"flower"}
        close = orange(".tile img")[0]
        tab.keyboard.press("-")
        assert close > 4 * orange(".tile img")[0] > 0
        tab.keyboard.press(" ")
        plain = orange("#viewer .frame img")[1]
        tab.keyboard.press("-")
        assert orange("#viewer .frame img")[1] > plain + 0.001
        for key in ("Escape", "/", *"tower", "Enter"):
            tab.keyboard.press(key)
        expect(tab.locator(".tile").first).to_have_attribute("title", re.compile("pagoda"))

        go(tab, "Decide")
        tab.get_by_label("Least recall in percent: flower").fill("95")
        expect(tab.locator(".effect")).to_contain_text("A promise needs labels")
        tab.get_by_role("button", name="Undo").click()
        expect(tab.locator(".effect")).not_to_contain_text("A promise needs labels")

        go(tab, "Finish")
        tab.get_by_role("button", name="Train and classify").click()
        tab.get_by_role("button", name="None of these 3").click()
        expect(tab.locator(".tile .chip")).to_have_text(["None of these"] * 3)
