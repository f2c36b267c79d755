"""The main paths in Chromium, against the real command."""

import re
from contextlib import contextmanager

import pytest
from label import rig
from label.rig import all_saved, names
from stream.rig import started, stop

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

MARKUP = "<img src=x onerror=alert(1)>"


@contextmanager
def labelling(photos, work, *options, port=0):
    with started("label", photos, "--work", work, "--views=color", f"--port={port}", *options) as process:
        yield process, re.search(r"http://\S+", next(line for line in process.stderr if "http" in line))[0]


def type_concept(tab, text, key="Enter"):
    tab.keyboard.type(text)
    tab.keyboard.press(key)


def test_from_no_labels_to_a_download(tab, photos, work):
    with labelling(photos, work) as (process, url):
        tab.goto(url)
        tab.wait_for_selector(".preview .tile img")
        for name in ("warm", "red"):
            type_concept(tab, name, "Enter" if name == "warm" else "Alt+Shift+ArrowRight")
        tab.get_by_label("Concept 3", exact=True).fill("green, blue")
        tab.get_by_role("button", name="Start labelling").click()
        expect(tab.locator("#palette .concept bdi")).to_have_text(["warm", "red", "green", "blue"])

        rig.wait_until(lambda: tab.request.get(f"{url}api/state").json()["views"]["grouped"])
        tab.reload()
        while len(set(rig.saved(work).values())) < 3:  # Name clusters: a key, then Enter.
            expect(tab.locator("h1")).to_have_text("These photos look alike")
            first = names(tab)[0]
            tab.keyboard.press(str(["red", "green", "blue"].index(rig.truth_of(first)) + 1))
            tab.keyboard.press("Enter")
            expect(tab.get_by_title(first)).to_have_count(0)
            all_saved(tab)
        assert all(label.endswith(rig.truth_of(name)) for name, label in rig.saved(work).items())

        shown = names(tab)
        expect(tab.locator("#learning")).to_have_text(f"Learned from {len(rig.saved(work))} labels")
        assert names(tab) == shown

        tab.get_by_role("link", name="Queue").click()
        randoms = 0
        for _ in range(6):
            name = tab.inner_text(".about .name")
            if tab.inner_text("h1") == "Random check":
                randoms += 1
                expect(tab.locator(".answers button")).to_have_count(0)
                type_concept(tab, rig.truth_of(name)[:2])
            else:
                expect(tab.locator(".answers .primary bdi")).to_have_text(rig.truth_of(name))
                tab.keyboard.press("Enter")
            expect(tab.locator(".about .name")).not_to_have_text(name)
        all_saved(tab)
        assert [row["how"] for row in rig.read_rows(work)].count("random") == randoms == 1

        tab.get_by_role("link", name="Quality").click()
        expect(tab.locator(".figure b")).to_have_text(["100%", "0.0", "1"])

        tab.get_by_role("link", name="Decide").click()
        tab.get_by_label("Ignore blue").check()
        expect(tab.locator(".figure:has-text('Can be dropped') b")).to_have_text("30")

        tab.get_by_role("link", name="Finish").click()
        tab.get_by_role("button", name="Train and classify").click()
        tab.get_by_role("button", name="Ignored 30").click()
        tab.get_by_label("Order", exact=True).select_option("folder")
        expect(tab.locator(".pager")).to_contain_text("of 30")
        corrected = names(tab)[0]
        tab.locator(".tile").first.click()
        tab.get_by_role("button", name="green", exact=True).click()
        tab.get_by_role("button", name="Download").click()
        with tab.expect_download() as download:
            tab.get_by_role("button", name="results.csv").click()
        [row] = [line for line in download.value.path().read_text().splitlines() if corrected in line]
        assert ",labelled," in row and ",green," in row
        stop(process)


def test_keys_and_mouse_and_a_server_that_is_killed(tab, work, tmp_path):
    photos = rig.write_photos(tmp_path / MARKUP, 24)
    (photos / "000-red.png").rename(photos / f"000{MARKUP}.png")
    with labelling(photos, work, "--concepts=animal/fox,animal/cat") as (process, url):
        tab.goto(url)
        tab.get_by_role("button", name="Folder order").click()
        expect(tab.locator(".grid")).to_be_focused()
        shown = names(tab)
        for key in [
            "ArrowRight",
            "1",
            "ArrowRight",
            "Shift+1",
            "Shift+2",
            "ArrowRight",
            "Delete",
            "ArrowRight",
        ]:
            tab.keyboard.press(key)
        type_concept(tab, f"a{MARKUP}")
        tab.locator(".tile").nth(4).click()
        tab.get_by_role("button", name="animal", exact=True).click()
        tab.locator(".tile").nth(5).dblclick()
        expect(tab.locator("#viewer .name")).to_have_text(shown[5])
        for key in ("2", "Escape"):
            tab.keyboard.press(key)
        expect(tab.locator(".tile").nth(5)).to_have_text(re.compile("cat$"))
        tab.keyboard.press("Control+z")
        all_saved(tab)
        labels = ["animal/fox", "animal/fox; animal/cat", "", f"a{MARKUP}", "animal"]
        assert rig.saved(work) == dict(zip(shown, labels, strict=False))
        expect(tab.locator("#palette bdi").last).to_have_text(f"a{MARKUP}")

        process.kill()
        process.wait()
        tab.locator(".tile").nth(6).click()
        tab.keyboard.press("2")
        expect(tab.locator("#alarm")).to_contain_text("keeps 1 unsaved label")
        expect(tab.locator(".tile").nth(6).locator(".unsaved")).to_have_text("cat")
        assert len(rig.saved(work)) == 5
        context = tab.context
        tab.close()

    with labelling(photos, work, port=url.split(":")[2].strip("/")) as (process, url):
        first, second = context.new_page(), context.new_page()
        for each in (first, second):
            each.goto(f"{url}#queue/random")
            each.wait_for_selector(".frame img")
            all_saved(each)
        assert rig.saved(work)[shown[6]] == "animal/cat" and len(rig.saved(work)) == 6

        contested = first.inner_text(".about .name")
        first.keyboard.press("1")
        all_saved(first)
        second.keyboard.press("2")
        expect(second.locator("#notice")).to_contain_text("labelled elsewhere")
        assert rig.saved(work)[contested] == "animal/fox"
        first.keyboard.press("Control+z")
        expect(first.locator(".about .name")).to_have_text(contested)
        all_saved(first)
        assert contested not in rig.saved(work)
        stop(process)
